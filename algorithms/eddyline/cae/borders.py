"""Whether the border between two groups of nodes is a real gap, judged by the traffic that crosses it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.nodes import MAX_EDGES
from eddyline.compiled import Record, Records, step

# Groups with less contact than the first are apart whatever else holds. The second is for whole groups.
LEAST_CONTACT = 0.04
CONTACT = 0.17
# A group with more traffic than this on its borders, for each of its rows, is a piece of something larger.
LEAK = 0.65
# So are two groups that share this many times the traffic that chance would give them.
ABOVE_CHANCE = 2.3
# A neck is a gap if it has under this share of the usual traffic: in two dimensions, and from about six.
LOW_NECK = 0.38
HIGH_NECK = 0.9
# How far a settled stream's thresholds lean towards the clusters that it already has.
HYSTERESIS = 0.3

# The sums that describe a border, over the edges that cross it. Each edge counts by its rows.
TRAFFIC, SQUARES, DENSITY, BLUR, INSIDE = range(5)
SUMS = 5


class Groups(NamedTuple):
    """Nodes on their way to being clusters. A group goes by the index of one of its nodes."""

    nodes: Records
    of: Ints  # each node's group
    following: Ints  # the next node of the same group, or -1
    mass: Floats  # each group's rows
    outflow: Floats  # the traffic on all of each group's borders
    extent: Floats  # mean squared distance between each group's own nodes
    reach: Singles  # the same, from a group's nodes to each node
    border_of: NDArray[np.uint16]  # for two groups, their row of `borders`; 0 if they share no edge
    borders: Floats
    places: Floats  # scratch: each node's place on the line between two groups


class Standard(NamedTuple):
    """How much evidence a gap needs at this point in the stream."""

    total: float  # the mass of all nodes
    smallest: float  # the least mass of a cluster
    settled: float  # rises from 0 to 1 as the stream goes on
    trust: float  # below 1 when rows repeat their predecessors, and so are weaker evidence


@step
def add_edge(border: Floats, one: Record, other: Record, rows: float, squared_length: float) -> None:
    width = one.radius**2 + other.radius**2
    border[TRAFFIC] += rows
    border[SQUARES] += rows**2
    border[DENSITY] += rows / math.sqrt(squared_length)
    border[BLUR] += rows * width / (width + squared_length)
    border[INSIDE] += rows * (one.cluster == other.cluster)


@step
def mean_reach(groups: Groups, a: int, b: int) -> float:
    """The mean squared distance between the nodes of two groups."""
    lighter, heavier = (a, b) if groups.mass[a] < groups.mass[b] else (b, a)
    k, total = lighter, 0.0
    while k >= 0:
        total += groups.nodes[k].mass * groups.reach[heavier, k]
        k = groups.following[k]
    return float(total / groups.mass[lighter])


@step
def usual_traffic(groups: Groups, a: int, b: int, reach: float, span: float) -> float:
    """The traffic across a typical cut between the groups' centres, parallel to their border."""
    nodes, places, start = groups.nodes, groups.places, groups.extent[a] - reach
    # Project the nodes onto the line from a's centre, at 0, to b's, at 1.
    for k in range(len(places)):
        places[k] = min(max((groups.reach[a, k] - groups.reach[b, k] - start) * (1 / span), 0.0), 1.0)
    k, a_side, b_side = a, 0.0, 0.0
    while k >= 0:
        for e in range(MAX_EDGES):
            other = nodes[k].neighbours[e]
            rows = nodes[k].traffic[e] * nodes[k].mass * ((groups.of[other] == a) | (groups.of[other] == b))
            # An edge adds to a typical cut as much of each half of the line as it spans.
            a_side += 2 * rows * abs(min(places[k], 0.5) - min(places[other], 0.5))
            b_side += 2 * rows * abs(max(places[k], 0.5) - max(places[other], 0.5))
        k = b if groups.following[k] < 0 and groups.of[k] == a else groups.following[k]
    # The smaller group's side counts for more, or every thin tail would look cut off from its dense core.
    return float((groups.mass[b] * a_side + groups.mass[a] * b_side) / (groups.mass[a] + groups.mass[b]))


@step
def leak(groups: Groups, a: int, total: float) -> float:
    """A group's border traffic for each row, with a discount for small ones, which are mostly border."""
    return float(groups.outflow[a] / groups.mass[a] / (1 + 0.35 * total / (total + 20 * groups.mass[a])))


@step
def is_gap(groups: Groups, a: int, b: int, reach: float, standard: Standard) -> bool:
    """The first test that applies decides. `reach` is the two groups' `mean_reach`."""
    border, mass_a, mass_b = groups.borders[groups.border_of[a, b]], groups.mass[a], groups.mass[b]
    traffic = border[TRAFFIC]
    # Negative within one of the present clusters, and positive between two.
    lean = HYSTERESIS * standard.settled * (1 - 2 * border[INSIDE] / traffic)
    if min(mass_a, mass_b) < standard.smallest * (1 - lean) ** 2:
        return False
    bar = (1 + lean) * standard.trust
    span = max(2 * reach - groups.extent[a] - groups.extent[b], 1e-20)  # twice the centres' squared distance
    # The density of rows on the border against that in the groups: near 1 where there is no gap.
    contact = border[DENSITY] * math.sqrt(span / 2) * (1 / mass_a + 1 / mass_b)
    if contact < LEAST_CONTACT * bar:
        return True
    if max(leak(groups, a, standard.total), leak(groups, b, standard.total)) > LEAK * math.sqrt(bar):
        return False
    # The nodes' width against their spacing runs from about 0.2 in two dimensions to 1 in hundreds.
    # Wide nodes blur a gap, so the more dimensions the rows fill, the shallower a real one looks.
    blur = border[BLUR] / traffic
    if contact < CONTACT * (1 + 2 * blur**2) * bar:
        return True
    if traffic * standard.total > ABOVE_CHANCE * mass_a * mass_b * bar:
        return False
    neck = min(LOW_NECK + 2 * max(blur - 0.18, 0.0), HIGH_NECK)
    noise = math.sqrt(border[SQUARES])  # as much as the traffic itself if one edge carries it all
    return bool(traffic + 0.65 * noise < neck * usual_traffic(groups, a, b, reach, span) * bar)
