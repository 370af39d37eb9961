"""Groups of nodes, and measures of the borders between them, from the edges that cross those.

An edge's weight in rows is its stored weight times its node's mass. A border's cut is the sum of those.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.default.density import blur
from eddyline.cae.default.state import MAX_EDGES
from eddyline.compiled import Record, Records, step

# The columns of `Groups.borders`. Each is a sum over the edges that cross a border, except the saddle, which
# is their highest density: see `add_edge`.
CUT, SQUARES, FLUX, BLUR, INSIDE, DENSITY, SADDLE = range(7)
COLUMNS = 7


class Groups(NamedTuple):
    """The sets of nodes that joining turns into clusters. A group has the index of one of its nodes."""

    nodes: Records
    of: Ints  # each node's group
    next_node: Ints  # the next node of the same group, or -1
    mass: Floats  # each group's rows
    total_cut: Floats  # the sum of the cuts of each group's borders
    extent: Floats  # mean squared distance between each group's own nodes
    peak: Floats  # the highest density at any of each group's nodes
    peak_share: Floats  # the share of all rows that this density was estimated from
    to_node: Singles  # the same, from a group's nodes to each node
    border_of: NDArray[np.uint16]  # for two groups, their row of `borders`; 0 if they share no edge
    borders: Floats
    projections: Floats  # scratch: each node's place on the line between two groups


@step
def add_edge(border: Floats, one: Record, other: Record, rows: float, squared_length: float) -> None:
    """The border is between two single nodes, and already has the density midway as its saddle."""
    border[CUT] += rows
    border[SQUARES] += rows**2
    border[FLUX] += rows / math.sqrt(squared_length)
    border[BLUR] += rows * blur(one, other, squared_length)
    border[INSIDE] += rows * (one.cluster == other.cluster)
    border[DENSITY] += rows * border[SADDLE]


@step
def add_border(kept: Floats, added: Floats) -> None:
    for column in range(SADDLE):
        kept[column] += added[column]
    kept[SADDLE] = max(kept[SADDLE], added[SADDLE])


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
