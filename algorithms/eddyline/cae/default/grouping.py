"""Finding clusters from the edges' weights, in place of the paper's connected components.

This is agglomerative clustering: the most strongly linked pair of groups is joined first, unless their border
is a gap. Noise leaves edges everywhere but little weight on them, so it cannot bridge two clusters.
"""

from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.default.borders import BORDER, Groups, add_border, measure_edge, start_border
from eddyline.cae.default.gaps import HYSTERESIS, GapCriteria, is_gap
from eddyline.cae.default.profiles import Profiles, fit_kernels
from eddyline.cae.default.search import index_of, rank
from eddyline.cae.default.state import MAX_EDGES
from eddyline.compiled import Records, kernel, step

# On a mature stream an edge within a cluster gets this many times more weight, to keep borders steady.
SAME_CLUSTER_BONUS = 8.0


class Links(NamedTuple):
    """The order of joining. A link's strength is its weight over the product of the groups' masses."""

    between: Singles  # the weight of the link between two groups; negative if their border is a gap
    inverse_mass: Singles
    partner: Ints  # the group that each would join next
    best: Singles  # the weight of the link to that partner, over the partner's mass


def group(nodes: Records, squared_distances: Singles, criteria: GapCriteria) -> Ints:
    """Each node's group, counting from 0."""
    groups, masses = _join_nodes(nodes, squared_distances, criteria)
    sizes = masses[groups]
    if sizes.min() >= criteria.min_mass * (1 + HYSTERESIS) ** 2:
        return _number_groups(groups)
    # A group that is still too light has no edges out. Each of its nodes joins the nearest heavy group.
    clusters = renumber(nodes["cluster"])
    has_own_id = (sizes > np.bincount(clusters, nodes["mass"])[clusters] / 2) & (nodes["cluster"] >= 0)
    bias = HYSTERESIS * criteria.maturity * np.where(has_own_id, 1, -1)
    too_light = sizes < np.minimum(criteria.min_mass * (1 - bias) ** 2, sizes.max())
    if too_light.any():
        groups[too_light] = groups[~too_light][squared_distances[too_light][:, ~too_light].argmin(axis=1)]
    return _number_groups(groups)


@kernel
def _number_groups(groups: Ints) -> Ints:
    """A quicker `renumber`, for labels that are indices of nodes."""
    numbers, numbered, count = np.zeros(len(groups), np.int64), np.empty(len(groups), np.int64), 0
    for k in range(len(groups)):
        numbers[groups[k]] = 1
    for k in range(len(groups)):
        numbers[k], count = count, count + numbers[k]
    for k in range(len(groups)):
        numbered[k] = numbers[groups[k]]
    return numbered


def renumber(labels: Ints) -> Ints:
    """The same partition, counting from 0."""
    ordered = np.sort(labels)
    return np.asarray(ordered[1:][ordered[1:] != ordered[:-1]].searchsorted(labels, side="right"))


@step
def dominant_cluster(nodes: Records, k: int) -> int:
    """The cluster that a node's edges mostly lead to, with a preference for its own.

    A node that has moved into another cluster must count as part of it, or it would join the two.
    """
    node = nodes[k]
    best, most = node.cluster, 1.5 * weight_to(nodes, k, node.cluster)
    for e in range(MAX_EDGES):
        cluster = nodes[node.neighbours[e]].cluster
        weight = weight_to(nodes, k, cluster) if cluster != best and node.edge_weights[e] else 0.0
        if weight > most:
            best, most = cluster, weight
    return int(best)


@step
def weight_to(nodes: Records, k: int, cluster: int) -> float:
    total = 0.0
    for e in range(MAX_EDGES):
        total += nodes[k].edge_weights[e] * (nodes[nodes[k].neighbours[e]].cluster == cluster)
    return total


@kernel
def _join_nodes(nodes: Records, squared_distances: Singles, criteria: GapCriteria) -> tuple[Ints, Floats]:
    """Each node's group, and each group's mass."""
    n = len(nodes)
    of, next_node, clusters = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    mass, inverse_mass, best = np.empty(n), np.empty(n, np.float32), np.empty(n, np.float32)
    for k in range(n):
        of[k], next_node[k], clusters[k] = k, -1, dominant_cluster(nodes, k)
        mass[k], inverse_mass[k] = nodes[k].mass, 1 / nodes[k].mass
    border_of, borders = np.zeros((n, n), np.uint16), np.empty(n * MAX_EDGES + 1, BORDER)
    groups = Groups(nodes, squared_distances, of, next_node, mass, border_of, borders)
    edges = borders[1 : add_up_edges(groups) + 1]
    links = Links(np.zeros((n, n), np.float32), inverse_mass, np.empty(n, np.int64), best)
    link_nodes(edges, links.between, clusters, SAME_CLUSTER_BONUS * criteria.maturity)
    join_all(groups, links, fit_kernels(nodes, edges, criteria.min_radius), criteria)
    return of, mass


@step
def add_up_edges(groups: Groups) -> int:
    """Make a border of each pair of nodes that either has an edge to the other, and return their count."""
    nodes, border_of, count = groups.nodes, groups.border_of, 0
    for k in range(len(nodes)):
        for e in range(MAX_EDGES):
            other, rows = nodes[k].neighbours[e], nodes[k].edge_weights[e] * nodes[k].mass
            if other == k or rows == 0:
                continue
            if not border_of[k, other]:
                count += 1
                border_of[k, other] = border_of[other, k] = count
                start_border(groups.borders[count], count, k, other)
            groups.borders[border_of[k, other]].rows += rows
    for index in range(1, count + 1):
        measure_edge(groups, groups.borders[index])
    return count


@step
def link_nodes(edges: Records, between: Singles, clusters: Ints, bonus: float) -> None:
    """A link is an edge's weight over its squared length, so that one which spans a gap comes late."""
    for e in range(len(edges)):
        one, other = edges[e].one, edges[e].other
        weight = edges[e].flux ** 2 / edges[e].cut * (1 + bonus * (clusters[one] == clusters[other]))
        between[one, other] = between[other, one] = weight


@step
def join_all(groups: Groups, links: Links, profiles: Profiles, criteria: GapCriteria) -> None:
    """Join groups until only gaps are left."""
    for k in range(len(groups.of)):
        choose_partner(links, k)
    while True:
        a = strongest(links.best, links.inverse_mass)
        b = links.partner[a]
        if a == b or not links.between[a, b] > 0:
            return
        if is_gap(groups, profiles, a, b, criteria):
            links.between[a, b] = links.between[b, a] = -links.between[a, b]
        else:
            join_groups(groups, profiles, a, b)
            join_borders(groups, links, a, b)
        choose_partner(links, a)
        choose_partner(links, b)


@step
def strongest(weights: Singles, inverse_mass: Singles) -> int:
    """The index of the largest weight relative to its mass."""
    best = np.uint32(0)
    for k in range(len(weights)):
        strength = weights[k] * inverse_mass[k]
        best = max(best, rank(strength if strength > 0 else np.float32(0), k))
    return index_of(best)


@step
def choose_partner(links: Links, a: int) -> None:
    b = links.partner[a] = strongest(links.between[a], links.inverse_mass)
    links.best[a] = links.between[a, b] * links.inverse_mass[b]


@step
def join_groups(groups: Groups, profiles: Profiles, a: int, b: int) -> None:
    """Merge group b into group a."""
    groups.mass[a] += groups.mass[b]
    profiles.ceilings[a] += profiles.ceilings[b]
    last = k = b
    while k >= 0:
        groups.of[k], last, k = a, k, groups.next_node[k]
    groups.next_node[last], groups.next_node[a] = groups.next_node[a], b


@step
def join_borders(groups: Groups, links: Links, a: int, b: int) -> None:
    """Give b's borders to a. Any that were judged to be gaps will be judged again."""
    between, border_of = links.between, groups.border_of
    links.inverse_mass[a] = 1 / groups.mass[a]
    between[a, b] = between[b, a] = border_of[a, b] = border_of[b, a] = 0
    for k in range(len(between)):
        kept, added = border_of[a, k], border_of[b, k]
        if not kept | added:
            continue
        kept, added = max(kept, added), min(kept, added)
        if added:
            add_border(groups.borders, kept, added)
        border_of[a, k] = border_of[k, a] = kept
        between[a, k] = between[k, a] = abs(between[a, k]) + abs(between[b, k])
        between[b, k] = between[k, b] = border_of[b, k] = border_of[k, b] = 0
        if (links.partner[k] == a) | (links.partner[k] == b):
            choose_partner(links, k)
