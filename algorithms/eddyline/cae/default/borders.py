"""Whether the border between two groups of nodes is a real gap, judged by the edges that cross it.

An edge's weight in rows is its stored weight times its node's mass. A border's cut is the sum of those.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.default.state import MAX_EDGES
from eddyline.compiled import Record, Records, step

# Contact is the density of rows on a border, relative to that in its groups. Under the first value a border
# is always a gap. Under the second it is one unless a group leaks.
LEAST_CONTACT = 0.04
CONTACT = 0.17
# A group whose total cut is more than this share of its mass leaks: it is a piece of something larger.
LEAK = 0.65
# So are two groups whose cut is this many times what chance would give them.
ABOVE_CHANCE = 2.3
# A narrow border is a gap if its cut is under this share of a typical one: in two dimensions, and from six.
LOW_NECK = 0.38
HIGH_NECK = 0.9
# How far a mature stream's thresholds favour the clusters that it already has.
HYSTERESIS = 0.3

# The columns of `Groups.borders`. Each is a sum over the edges that cross a border: see `add_edge`.
CUT, SQUARES, DENSITY, BLUR, INSIDE = range(5)
SUMS = 5


class Groups(NamedTuple):
    """The sets of nodes that joining turns into clusters. A group has the index of one of its nodes."""

    nodes: Records
    of: Ints  # each node's group
    next_node: Ints  # the next node of the same group, or -1
    mass: Floats  # each group's rows
    total_cut: Floats  # the sum of the cuts of each group's borders
    extent: Floats  # mean squared distance between each group's own nodes
    to_node: Singles  # the same, from a group's nodes to each node
    border_of: NDArray[np.uint16]  # for two groups, their row of `borders`; 0 if they share no edge
    borders: Floats
    projections: Floats  # scratch: each node's place on the line between two groups


class GapCriteria(NamedTuple):
    """How much evidence a gap needs at this point in the stream."""

    total_mass: float
    min_mass: float  # the least mass of a cluster
    maturity: float  # rises from 0 to 1 as the stream goes on
    reliability: float  # below 1 when rows repeat their predecessors, and so are weaker evidence


@step
def add_edge(border: Floats, one: Record, other: Record, rows: float, squared_length: float) -> None:
    width = one.radius**2 + other.radius**2
    border[CUT] += rows
    border[SQUARES] += rows**2
    border[DENSITY] += rows / math.sqrt(squared_length)
    border[BLUR] += rows * width / (width + squared_length)
    border[INSIDE] += rows * (one.cluster == other.cluster)


@step
def mean_squared_distance(groups: Groups, a: int, b: int) -> float:
    """The mean squared distance between the nodes of two groups."""
    lighter, heavier = (a, b) if groups.mass[a] < groups.mass[b] else (b, a)
    k, total = lighter, 0.0
    while k >= 0:
        total += groups.nodes[k].mass * groups.to_node[heavier, k]
        k = groups.next_node[k]
    return float(total / groups.mass[lighter])


@step
def typical_cut(groups: Groups, a: int, b: int, apart: float, span: float) -> float:
    """The mean cut of the planes that lie between the groups' centres, parallel to their border."""
    nodes, projections, start = groups.nodes, groups.projections, groups.extent[a] - apart
    # Project the nodes onto the line from a's centre, at 0, to b's, at 1.
    for k in range(len(projections)):
        along = (groups.to_node[a, k] - groups.to_node[b, k] - start) * (1 / span)
        projections[k] = min(max(along, 0.0), 1.0)
    k, a_side, b_side = a, 0.0, 0.0
    while k >= 0:
        for e in range(MAX_EDGES):
            other = nodes[k].neighbours[e]
            is_inside = (groups.of[other] == a) | (groups.of[other] == b)
            rows = nodes[k].edge_weights[e] * nodes[k].mass * is_inside
            # An edge adds to a typical cut as much of each half of the line as it spans.
            a_side += 2 * rows * abs(min(projections[k], 0.5) - min(projections[other], 0.5))
            b_side += 2 * rows * abs(max(projections[k], 0.5) - max(projections[other], 0.5))
        k = b if groups.next_node[k] < 0 and groups.of[k] == a else groups.next_node[k]
    # The smaller group's side counts for more, or every thin tail would look cut off from its dense core.
    return float((groups.mass[b] * a_side + groups.mass[a] * b_side) / (groups.mass[a] + groups.mass[b]))


@step
def leak(groups: Groups, a: int, total: float) -> float:
    """A group's total cut over its mass, with a discount for small ones, which are mostly border."""
    return float(groups.total_cut[a] / groups.mass[a] / (1 + 0.35 * total / (total + 20 * groups.mass[a])))


@step
def is_gap(groups: Groups, a: int, b: int, apart: float, criteria: GapCriteria) -> bool:
    """The first test that applies decides. `apart` is the two groups' `mean_squared_distance`."""
    border, mass_a, mass_b = groups.borders[groups.border_of[a, b]], groups.mass[a], groups.mass[b]
    cut = border[CUT]
    # Negative within one of the present clusters, and positive between two.
    bias = HYSTERESIS * criteria.maturity * (1 - 2 * border[INSIDE] / cut)
    if min(mass_a, mass_b) < criteria.min_mass * (1 - bias) ** 2:
        return False
    factor = (1 + bias) * criteria.reliability
    span = max(2 * apart - groups.extent[a] - groups.extent[b], 1e-20)  # twice the centres' squared distance
    # The density of rows on the border against that in the groups: near 1 where there is no gap.
    contact = border[DENSITY] * math.sqrt(span / 2) * (1 / mass_a + 1 / mass_b)
    if contact < LEAST_CONTACT * factor:
        return True
    worst_leak = max(leak(groups, a, criteria.total_mass), leak(groups, b, criteria.total_mass))
    if worst_leak > LEAK * math.sqrt(factor):
        return False
    # The nodes' width against their spacing runs from about 0.2 in two dimensions to 1 in hundreds.
    # Wide nodes blur a gap, so the more dimensions the rows fill, the shallower a real one looks.
    blur = border[BLUR] / cut
    if contact < CONTACT * (1 + 2 * blur**2) * factor:
        return True
    if cut * criteria.total_mass > ABOVE_CHANCE * mass_a * mass_b * factor:
        return False
    neck = min(LOW_NECK + 2 * max(blur - 0.18, 0.0), HIGH_NECK)
    noise = math.sqrt(border[SQUARES])  # as large as the cut if that is a single edge
    return bool(cut + 0.65 * noise < neck * typical_cut(groups, a, b, apart, span) * factor)
