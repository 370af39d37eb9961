"""Reading clusters from the traffic on the edges, in place of the paper's connected components.

Groups of nodes are joined, the most strongly linked pair first, unless their border is a gap. Noise leaves
edges everywhere but little traffic on them, so it cannot bridge two clusters.
"""

from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.borders import HYSTERESIS, SUMS, TRAFFIC, Groups, Standard, add_edge, is_gap, mean_reach
from eddyline.cae.nodes import MAX_EDGES
from eddyline.cae.search import rank
from eddyline.compiled import Records, kernel, step

# On a settled stream an edge within a cluster pulls this many times harder, to steady the borders.
LOYALTY = 8.0


class Pulls(NamedTuple):
    """The order of joining: by the pull between two groups, over the product of their masses."""

    between: Singles  # the traffic between two groups, weighted by loyalty; negative across a gap
    lightness: Singles  # one over each group's mass
    partner: Ints  # the group that each would join next
    best: Singles  # that partner's pull, times its lightness


def group(nodes: Records, lengths: Singles, standard: Standard) -> Ints:
    """Each node's group, counting from 0. `lengths` holds the squared distances between the nodes."""
    groups, masses = _join_nodes(nodes, lengths, *standard)
    sizes = masses[groups]
    if sizes.min() >= standard.smallest * (1 + HYSTERESIS) ** 2:
        return renumber(groups)
    # A group too light for a cluster, with no edge to leave by, goes to the nearest node of a heavier one.
    clusters = renumber(nodes["cluster"])
    has_own_id = (sizes > np.bincount(clusters, nodes["mass"])[clusters] / 2) & (nodes["cluster"] >= 0)
    lean = HYSTERESIS * standard.settled * np.where(has_own_id, 1, -1)
    stray = sizes < np.minimum(standard.smallest * (1 - lean) ** 2, sizes.max())
    if stray.any():
        groups[stray] = groups[~stray][lengths[stray][:, ~stray].argmin(axis=1)]
    return renumber(groups)


def renumber(labels: Ints) -> Ints:
    """The same partition, counting from 0."""
    ordered = np.sort(labels)
    return np.asarray(ordered[1:][ordered[1:] != ordered[:-1]].searchsorted(labels, side="right"))


@step
def allegiance(nodes: Records, k: int) -> int:
    """A node's own cluster, unless it has wandered into another, where it would grow into a bridge."""
    node = nodes[k]
    best, most = node.cluster, 1.5 * traffic_to(nodes, k, node.cluster)
    for e in range(MAX_EDGES):
        cluster = nodes[node.neighbours[e]].cluster
        traffic = traffic_to(nodes, k, cluster) if cluster != best and node.traffic[e] else 0.0
        if traffic > most:
            best, most = cluster, traffic
    return int(best)


@step
def traffic_to(nodes: Records, k: int, cluster: int) -> float:
    total = 0.0
    for e in range(MAX_EDGES):
        total += nodes[k].traffic[e] * (nodes[nodes[k].neighbours[e]].cluster == cluster)
    return total


@kernel
def _join_nodes(
    nodes: Records, lengths: Singles, total: float, smallest: float, settled: float, trust: float
) -> tuple[Ints, Floats]:
    """Each node's group, and each group's mass."""
    n = len(nodes)
    of, following, sides = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    mass, outflow, extent, places = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    lightness, best = np.empty(n, np.float32), np.empty(n, np.float32)
    for k in range(n):
        of[k], following[k], sides[k] = k, -1, allegiance(nodes, k)
        mass[k], lightness[k] = nodes[k].mass, 1 / nodes[k].mass
    border_of, borders = np.zeros((n, n), np.uint16), np.zeros((n * MAX_EDGES + 1, SUMS))
    groups = Groups(nodes, of, following, mass, outflow, extent, lengths.copy(), border_of, borders, places)
    pulls = Pulls(np.zeros((n, n), np.float32), lightness, np.empty(n, np.int64), best)
    add_up_traffic(groups, pulls.between, sides, LOYALTY * settled)
    join_all(groups, pulls, Standard(total, smallest, settled, trust))
    return of, mass


@step
def add_up_traffic(groups: Groups, pulls: Singles, sides: Ints, loyalty: float) -> None:
    nodes, count = groups.nodes, 0
    for k in range(len(nodes)):
        for e in range(MAX_EDGES):
            other, rows = nodes[k].neighbours[e], nodes[k].traffic[e] * nodes[k].mass
            if other == k or rows == 0:
                continue
            if not groups.border_of[k, other]:
                count += 1
                groups.border_of[k, other] = groups.border_of[other, k] = count
            border = groups.borders[groups.border_of[k, other]]
            add_edge(border, nodes[k], nodes[other], rows, groups.reach[k, other] + 1e-20)
            pulls[k, other] += rows * (1 + loyalty * (sides[k] == sides[other]))
            pulls[other, k] = pulls[k, other]
            groups.outflow[k] += rows
            groups.outflow[other] += rows


@step
def join_all(groups: Groups, pulls: Pulls, standard: Standard) -> None:
    """Join groups until only gaps are left."""
    for k in range(len(groups.of)):
        choose_partner(pulls, k)
    while True:
        a = strongest(pulls.best, pulls.lightness)
        b = pulls.partner[a]
        if a == b or not pulls.between[a, b] > 0:
            return
        reach = mean_reach(groups, a, b)
        if is_gap(groups, a, b, reach, standard):
            pulls.between[a, b] = pulls.between[b, a] = -pulls.between[a, b]
        else:
            join_groups(groups, a, b, reach)
            join_borders(groups, pulls, a, b)
        choose_partner(pulls, a)
        choose_partner(pulls, b)


@step
def strongest(pulls: Singles, lightness: Singles) -> int:
    """The index of the largest pull for its mass."""
    best = np.uint32(0)
    for k in range(len(pulls)):
        strength = pulls[k] * lightness[k]
        best = max(best, rank(strength if strength > 0 else np.float32(0), k))
    return int(np.int64(best & 0xFF))


@step
def choose_partner(pulls: Pulls, a: int) -> None:
    b = pulls.partner[a] = strongest(pulls.between[a], pulls.lightness)
    pulls.best[a] = pulls.between[a, b] * pulls.lightness[b]


@step
def join_groups(groups: Groups, a: int, b: int, reach: float) -> None:
    """Fold b into a."""
    groups.mass[a] += groups.mass[b]
    groups.outflow[a] += groups.outflow[b] - 2 * groups.borders[groups.border_of[a, b], TRAFFIC]
    share, extent = groups.mass[b] / groups.mass[a], groups.extent
    extent[a] = (1 - share) ** 2 * extent[a] + 2 * share * (1 - share) * reach + share**2 * extent[b]
    kept, added = groups.reach[a], groups.reach[b]
    for k in range(len(kept)):
        kept[k] += np.float32(share) * (added[k] - kept[k])
    last = k = b
    while k >= 0:
        groups.of[k], last, k = a, k, groups.following[k]
    groups.following[last], groups.following[a] = groups.following[a], b


@step
def join_borders(groups: Groups, pulls: Pulls, a: int, b: int) -> None:
    """Give b's borders to a. The gaps around the joined group are open to question again."""
    between, border_of = pulls.between, groups.border_of
    pulls.lightness[a] = 1 / groups.mass[a]
    between[a, b] = between[b, a] = border_of[a, b] = border_of[b, a] = 0
    for k in range(len(between)):
        kept, added = border_of[a, k], border_of[b, k]
        if not kept | added:
            continue
        # Row 0 is all zeros, so a missing border adds nothing.
        kept, added = max(kept, added), min(kept, added)
        for column in range(SUMS):
            groups.borders[kept, column] += groups.borders[added, column]
        border_of[a, k] = border_of[k, a] = kept
        between[a, k] = between[k, a] = abs(between[a, k]) + abs(between[b, k])
        between[b, k] = between[k, b] = border_of[b, k] = border_of[k, b] = 0
        if (pulls.partner[k] == a) | (pulls.partner[k] == b):
            choose_partner(pulls, k)
