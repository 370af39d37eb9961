"""The winner search (Eqs. 12-13), which is most of the cost of a row.

Positions are float32 with one feature to a row, so each loop runs across nodes. The compiler can vectorise
that without reordering any sum, which keeps results the same on every processor.
"""

from typing import Any

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.default.skew import compress
from eddyline.cae.default.state import MAX_NODES, MAX_POSITION, MAX_VALUE, Graph, Scaling
from eddyline.compiled import kernel, step

# The search covers whole blocks of this many slots, because a loop's remainder would not be vectorised.
BLOCK = 32
# A node with under this share of the total mass is too short-lived to label rows.
LIGHT_SHARE = 1 / 4096


@kernel
def aligned_zeros(size: int) -> Singles:
    """An array that starts on a cache line. Vector loads that straddle two lines take twice as long."""
    spare = np.zeros(size + 16, np.float32)
    start = 16 - int(np.int64(spare.ctypes.data % 64)) // 4
    return spare[start : start + size]


@kernel
def scratch_arrays(graph: Graph) -> tuple[Singles, Singles]:
    """Room for a standardised row, and for its loss to each node. One allocation is quicker than two."""
    n_features, slots = graph.positions.shape
    both = aligned_zeros(slots + n_features)
    return both[slots:], both[:slots]


@step
def any_skewed(scaling: Scaling) -> bool:
    found = False
    for j in range(len(scaling.knees)):
        found |= scaling.knees[j] > 0
    return found


@step
def standardise(x: Floats, scaling: Scaling, has_skewed: bool, z: Singles) -> None:
    """Express a row in bandwidths from the centre."""
    for j in range(len(z)):
        z[j] = position_of(min(max(x[j], -MAX_VALUE), MAX_VALUE), scaling, j)
    # The log has a loop of its own, so that the first one vectorises.
    for j in range(len(z) if has_skewed else 0):
        if scaling.knees[j]:
            z[j] = position_of(compress(x[j], scaling.knees[j]), scaling, j)


@kernel
def standardised(x: Floats, scaling: Scaling) -> Singles:
    z = np.empty(len(x), np.float32)
    standardise(x, scaling, True, z)
    return z


@step
def position_of(value: float, scaling: Scaling, j: int) -> float:
    offset: float = (value - scaling.centre[j]) * scaling.inverse_bandwidth[j]
    return min(max(offset, -MAX_POSITION), MAX_POSITION)


@step
def loss(a: np.float32, b: np.float32) -> np.float32:
    """One minus the Epanechnikov kernel. The CIM is the root of its mean over the features."""
    return min((a - b) * (a - b), np.float32(1))


@step
def sum_losses(z: Singles, positions: Singles, n: int, losses: Singles) -> None:
    """Sum the loss between a row and each of the first n nodes."""
    whole = len(z) - len(z) % 4
    # Each pass takes four features. With fewer, loading and storing the sums costs more than the arithmetic.
    for j in range(0, whole, 4):
        z0, z1, z2, z3 = z[j], z[j + 1], z[j + 2], z[j + 3]
        y0, y1, y2, y3 = positions[j], positions[j + 1], positions[j + 2], positions[j + 3]
        for k in range(n):
            more = (loss(z0, y0[k]) + loss(z1, y1[k])) + (loss(z2, y2[k]) + loss(z3, y3[k]))
            losses[k] = losses[k] + more if j else more
    for j in range(whole, len(z), 2):
        last = min(j + 1, len(z) - 1)
        z0, z1, y0, y1 = z[j], z[last], positions[j], positions[last]
        for k in range(n):
            more = loss(z0, y0[k]) + (loss(z1, y1[k]) if last > j else np.float32(0))
            losses[k] = losses[k] + more if j else more


@step
def rank(value: np.float32, k: int) -> np.uint32:
    """A key that sorts like the value, which must not be negative, and has the index k in its last bits.

    The least key then gives an argmin. A loop that finds a minimum vectorises, and an argmin does not.
    """
    return np.uint32((np.float32(value).view(np.uint32) & np.uint32(2**32 - MAX_NODES)) | np.uint32(k))


@step
def index_of(key: np.uint32) -> int:
    """The index that `rank` put in a key."""
    return int(np.int64(key & (MAX_NODES - 1)))


@step
def find_winners(
    z: Singles, positions: Singles, discounts: Singles, n: int, losses: Singles
) -> tuple[int, int]:
    """The two nodes of least discounted loss, which is left in `losses`. A lone node is both winners."""
    # A spare slot never wins, because its discount is infinite.
    padded = (n + BLOCK - 1) // BLOCK * BLOCK
    sum_losses(z, positions, padded, losses)
    first = least_excess = np.uint32(0xFFFFFFFF)
    for k in range(padded):
        losses[k] *= discounts[k]
        first = min(first, rank(losses[k], k))
    # The second key exceeds the first by least. Unsigned subtraction makes the first's own excess huge.
    beyond = np.uint32(first + np.uint32(1))
    for k in range(padded):
        least_excess = min(least_excess, np.uint32(rank(losses[k], k) - beyond))
    return index_of(first), min(index_of(beyond + least_excess), n - 1)


@step
def labelling_node(graph: Graph, first: int, second: int) -> int:
    """Which winner's cluster a row gets. Light nodes come and go, and would make the borders flicker."""
    discounts, total = graph.discounts, graph.totals[0].mass
    # A discount is m / (m + 1), so discounts compare as masses do.
    is_light = discounts[first] < total / (total + 1 / LIGHT_SHARE)
    return second if is_light and discounts[second] > discounts[first] else first


@kernel
def nearest(X: Floats, graph_arrays: tuple[Any, ...], scaling_arrays: tuple[Any, ...]) -> Ints:
    """The node whose cluster each row gets."""
    graph, scaling = Graph(*graph_arrays), Scaling(*scaling_arrays)
    z, losses = scratch_arrays(graph)
    winners, has_skewed = np.empty(len(X), np.int64), any_skewed(scaling)
    for i in range(len(X)):
        standardise(X[i], scaling, has_skewed, z)
        first, second = find_winners(z, graph.positions, graph.discounts, graph.totals[0].n_nodes, losses)
        winners[i] = labelling_node(graph, first, second)
    return winners


@kernel
def pairwise(positions: Singles, n: int) -> Singles:
    """The summed loss between every two nodes."""
    z, losses = np.empty(len(positions), np.float32), np.empty((n, n), np.float32)
    for k in range(n):
        for j in range(len(z)):
            z[j] = positions[j, k]
        sum_losses(z, positions, n, losses[k])
    return losses
