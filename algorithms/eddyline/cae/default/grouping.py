"""Finding clusters from the edges' weights, in place of the paper's connected components.

This is agglomerative clustering: the most strongly linked pair of groups is joined first, unless their border
is a gap. Noise leaves edges everywhere but little weight on them, so it cannot bridge two clusters.
"""

from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.default.borders import (
    COLUMNS,
    CUT,
    SADDLE,
    Groups,
    add_border,
    add_edge,
    mean_squared_distance,
)
from eddyline.cae.default.density import Kernels, fit_kernels, sum_midway
from eddyline.cae.default.gaps import HYSTERESIS, GapCriteria, is_gap
from eddyline.cae.default.search import index_of, rank
from eddyline.cae.default.state import MAX_EDGES
from eddyline.compiled import Records, kernel, step

# On a mature stream an edge within a cluster gets this many times more weight, to keep borders steady.
SAME_CLUSTER_BONUS = 8.0
# An edge that is lighter than this is left from before its nodes moved, and says nothing about density.
STALE_WEIGHT = 0.002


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
        return renumber(groups)
    # A group that is still too light has no edges out. Each of its nodes joins the nearest heavy group.
    clusters = renumber(nodes["cluster"])
    has_own_id = (sizes > np.bincount(clusters, nodes["mass"])[clusters] / 2) & (nodes["cluster"] >= 0)
    bias = HYSTERESIS * criteria.maturity * np.where(has_own_id, 1, -1)
    too_light = sizes < np.minimum(criteria.min_mass * (1 - bias) ** 2, sizes.max())
    if too_light.any():
        groups[too_light] = groups[~too_light][squared_distances[too_light][:, ~too_light].argmin(axis=1)]
    return renumber(groups)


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
    mass, total_cut, extent, projections = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    inverse_mass, best = np.empty(n, np.float32), np.empty(n, np.float32)
    kernels = fit_kernels(nodes, squared_distances, criteria.min_radius)
    peak, peak_share = np.empty(n), np.empty(n)
    for k in range(n):
        peak[k] = sum_midway(kernels, kernels.heights, squared_distances, k, k)
        peak_share[k] = sum_midway(kernels, kernels.masses, squared_distances, k, k)
        of[k], next_node[k], clusters[k] = k, -1, dominant_cluster(nodes, k)
        mass[k], inverse_mass[k] = nodes[k].mass, 1 / nodes[k].mass
    border_of, borders = np.zeros((n, n), np.uint16), np.empty((n * MAX_EDGES + 1, COLUMNS))
    borders[0] = 0
    to_node = squared_distances.copy()
    groups = Groups(
        nodes,
        of,
        next_node,
        mass,
        total_cut,
        extent,
        peak,
        peak_share,
        to_node,
        border_of,
        borders,
        projections,
    )
    links = Links(np.zeros((n, n), np.float32), inverse_mass, np.empty(n, np.int64), best)
    add_up_edges(groups, kernels, links.between, clusters, SAME_CLUSTER_BONUS * criteria.maturity)
    join_all(groups, links, criteria)
    return of, mass


@step
def add_up_edges(groups: Groups, kernels: Kernels, between: Singles, clusters: Ints, bonus: float) -> None:
    """Fill in the borders and links, while each node is still a group of its own."""
    nodes, count = groups.nodes, 0
    for k in range(len(nodes)):
        for e in range(MAX_EDGES):
            other, rows = nodes[k].neighbours[e], nodes[k].edge_weights[e] * nodes[k].mass
            if other == k or rows == 0:
                continue
            if not groups.border_of[k, other]:
                count += 1
                groups.border_of[k, other] = groups.border_of[other, k] = count
                for column in range(COLUMNS):
                    groups.borders[count, column] = 0
            border = groups.borders[groups.border_of[k, other]]
            if not border[SADDLE] and nodes[k].edge_weights[e] > STALE_WEIGHT:
                midway = sum_midway(kernels, kernels.heights, groups.to_node, k, int(np.int64(other)))
                border[SADDLE] = min(midway, groups.peak[k], groups.peak[other])
            add_edge(border, nodes[k], nodes[other], rows, groups.to_node[k, other] + 1e-20)
            between[k, other] += rows * (1 + bonus * (clusters[k] == clusters[other]))
            between[other, k] = between[k, other]
            groups.total_cut[k] += rows
            groups.total_cut[other] += rows


@step
def join_all(groups: Groups, links: Links, criteria: GapCriteria) -> None:
    """Join groups until only gaps are left."""
    for k in range(len(groups.of)):
        choose_partner(links, k)
    while True:
        a = strongest(links.best, links.inverse_mass)
        b = links.partner[a]
        if a == b or not links.between[a, b] > 0:
            return
        apart = mean_squared_distance(groups, a, b)
        if is_gap(groups, a, b, apart, criteria):
            links.between[a, b] = links.between[b, a] = -links.between[a, b]
        else:
            join_groups(groups, a, b, apart)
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
def join_groups(groups: Groups, a: int, b: int, apart: float) -> None:
    """Merge group b into group a."""
    groups.mass[a] += groups.mass[b]
    groups.total_cut[a] += groups.total_cut[b] - 2 * groups.borders[groups.border_of[a, b], CUT]
    if groups.peak[b] > groups.peak[a]:
        groups.peak[a], groups.peak_share[a] = groups.peak[b], groups.peak_share[b]
    share, extent = groups.mass[b] / groups.mass[a], groups.extent
    extent[a] = (1 - share) ** 2 * extent[a] + 2 * share * (1 - share) * apart + share**2 * extent[b]
    kept, added = groups.to_node[a], groups.to_node[b]
    for k in range(len(kept)):
        kept[k] += np.float32(share) * (added[k] - kept[k])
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
        # Row 0 is all zeros, so a missing border adds nothing.
        kept, added = max(kept, added), min(kept, added)
        add_border(groups.borders[kept], groups.borders[added])
        border_of[a, k] = border_of[k, a] = kept
        between[a, k] = between[k, a] = abs(between[a, k]) + abs(between[b, k])
        between[b, k] = between[k, b] = border_of[b, k] = border_of[k, b] = 0
        if (links.partner[k] == a) | (links.partner[k] == b):
            choose_partner(links, k)
