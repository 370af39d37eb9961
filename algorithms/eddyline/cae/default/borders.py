"""Groups of nodes, and the borders between them, which are made of the edges that cross them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Singles
from eddyline.compiled import Record, Records, step

# A border starts as one edge. When two groups join, the lists of their borders' edges are joined too.
BORDER = np.dtype(
    [
        ("one", np.int32),  # the nodes at the ends of its first edge
        ("other", np.int32),
        ("rows", np.float64),  # that edge's weight, in rows
        ("next_edge", np.int32),  # the border whose first edge comes next in the list, or 0
        ("last_edge", np.int32),
        ("heaviest", np.float64),  # the greatest weight of any of its edges
        ("cut", np.float64),  # the sum of their weights
        ("flux", np.float64),  # the sum of their weights over their lengths
        ("blur", np.float64),  # the sum of their weights times their `blur`
        ("inside", np.float64),  # the part of the cut that lies within one of the present clusters
    ]
)
# `blur` where the rows fill a plane. It is 1/9 on a line, and nears 1 in hundreds of dimensions.
PLANE_BLUR = 0.2


class Groups(NamedTuple):
    """The sets of nodes that joining turns into clusters. A group has the index of its first node."""

    nodes: Records
    squared_distances: Singles  # between nodes
    of: Ints  # each node's group
    next_node: Ints  # the next node of the same group, or -1
    mass: Floats  # each group's rows
    border_of: NDArray[np.uint16]  # for two groups, their index in `borders`; 0 if they share no edge
    borders: Records  # of `BORDER`


@step
def blur(one: Record, other: Record, squared_length: float) -> float:
    """Two nodes' width against their spacing, which rises with the dimensions that the rows fill."""
    width: float = one.radius**2 + other.radius**2
    return width / (width + squared_length)


@step
def start_border(border: Record, index: int, one: int, other: int) -> None:
    border.one, border.other, border.rows, border.next_edge, border.last_edge = one, other, 0, 0, index


@step
def measure_edge(groups: Groups, border: Record) -> None:
    """Fill in the sums of a border that is still one edge."""
    one, other = groups.nodes[border.one], groups.nodes[border.other]
    squared_length = groups.squared_distances[border.one, border.other] + 1e-20
    border.heaviest = border.cut = border.rows
    border.flux = border.rows / math.sqrt(squared_length)
    border.blur = border.rows * blur(one, other, squared_length)
    border.inside = border.rows * (one.cluster == other.cluster)


@step
def add_border(borders: Records, kept_index: int, added_index: int) -> None:
    kept, added = borders[kept_index], borders[added_index]
    borders[kept.last_edge].next_edge = added_index
    kept.last_edge = added.last_edge
    kept.heaviest = max(kept.heaviest, added.heaviest)
    kept.cut += added.cut
    kept.flux += added.flux
    kept.blur += added.blur
    kept.inside += added.inside
