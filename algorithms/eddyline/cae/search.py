"""The winner search (Eqs. 12-13), which is most of the cost of a row.

Nodes are stored one feature to a row in float32, so each loop runs across nodes. The compiler
vectorises that without reordering any sum, which keeps results the same on every processor.
"""

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.compiled import kernel, step

# A node's index has to fit in the last byte of a ranking key.
MAX_NODES = 256
# Inputs are clipped to this, so that their differences are finite.
LARGEST = 1e300
FARTHEST = 1e15


@kernel
def aligned_zeros(size: int) -> Singles:
    """Starts on a cache line: vector loads that straddle two take twice as long."""
    spare = np.zeros(size + 16, np.float32)
    start = 16 - int(np.int64(spare.ctypes.data % 64)) // 4
    return spare[start : start + size]


@step
def standardise(x: Floats, centre: Floats, weight: Floats, z: Singles) -> None:
    """Express a row in kernel widths from the centre."""
    for j in range(len(z)):
        offset = min(max(x[j], -LARGEST), LARGEST) - centre[j]
        z[j] = min(max(offset * weight[j], -FARTHEST), FARTHEST)


@step
def loss(a: np.float32, b: np.float32) -> np.float32:
    """One minus the Epanechnikov kernel. The CIM is the root of its mean over the features."""
    return min((a - b) * (a - b), np.float32(1))


@step
def measure(z: Singles, positions: Singles, n: int, losses: Singles) -> None:
    """Sum the loss between a row and each of the first n nodes."""
    whole = len(z) - len(z) % 4
    # Four features a pass, or loading and storing the sums would cost more than the arithmetic.
    for j in range(0, whole, 4):
        z0, z1, z2, z3 = z[j], z[j + 1], z[j + 2], z[j + 3]
        y0, y1, y2, y3 = positions[j], positions[j + 1], positions[j + 2], positions[j + 3]
        for k in range(n):
            more = (loss(z0, y0[k]) + loss(z1, y1[k])) + (loss(z2, y2[k]) + loss(z3, y3[k]))
            losses[k] = losses[k] + more if j else more
    for j in range(whole, len(z), 2):
        twin = min(j + 1, len(z) - 1)
        z0, z1, y0, y1 = z[j], z[twin], positions[j], positions[twin]
        for k in range(n):
            more = loss(z0, y0[k]) + (loss(z1, y1[k]) if twin > j else np.float32(0))
            losses[k] = losses[k] + more if j else more


@step
def rank(value: np.float32, k: int) -> np.uint32:
    """A key that sorts like the value and ends in the index: a minimum vectorises, an argmin does not."""
    return np.uint32((np.float32(value).view(np.uint32) & np.uint32(0xFFFFFF00)) | np.uint32(k))


@step
def find_winners(
    z: Singles, positions: Singles, allowance: Singles, n: int, losses: Singles
) -> tuple[int, int]:
    """The two nodes of least loss, leaving each node's loss in `losses`. A lone node is both."""
    # Whole vectors are quicker than a remainder. A node that does not exist has an infinite allowance.
    padded = (n + 31) // 32 * 32
    measure(z, positions, padded, losses)
    first = gap = np.uint32(0xFFFFFFFF)
    for k in range(padded):
        losses[k] *= allowance[k]
        first = min(first, rank(losses[k], k))
    # Unsigned subtraction wraps the first winner round to the largest gap.
    beyond = np.uint32(first + np.uint32(1))
    for k in range(padded):
        gap = min(gap, np.uint32(rank(losses[k], k) - beyond))
    return int(np.int64(first & 0xFF)), min(int(np.int64((beyond + gap) & 0xFF)), n - 1)


@step
def speaker(allowance: Singles, first: int, second: int, total_mass: float) -> int:
    """The winner whose id a row gets. Very light nodes come and go, and would make the borders flicker."""
    light = allowance[first] < total_mass / (total_mass + 4096)
    return second if light and allowance[second] > allowance[first] else first


@kernel
def nearest(
    X: Floats,
    centre: Floats,
    weight: Floats,
    positions: Singles,
    allowance: Singles,
    n: int,
    total_mass: float,
) -> Ints:
    z, losses = np.empty(X.shape[1], np.float32), aligned_zeros(MAX_NODES)
    winners = np.empty(len(X), np.int64)
    for i in range(len(X)):
        standardise(X[i], centre, weight, z)
        first, second = find_winners(z, positions, allowance, n, losses)
        winners[i] = speaker(allowance, first, second, total_mass)
    return winners


@kernel
def pairwise(positions: Singles, n: int) -> Singles:
    """The summed loss between every two nodes."""
    z, losses = np.empty(len(positions), np.float32), np.empty((n, n), np.float32)
    for k in range(n):
        for j in range(len(z)):
            z[j] = positions[j, k]
        measure(z, positions, n, losses[k])
    return losses
