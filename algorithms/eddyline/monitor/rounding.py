"""Rounds the rows that a wide model keeps, so that its snapshots take about a byte for each value.

Each feature has its own step, a power of two that is far below the least spread that a test measures it by.
So a large offset, clusters that lie far apart and features that move together cost no precision. The
clusterer, the guards and the history tests see each row as it came.
"""

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel, step
from eddyline.icd3.scaling import LARGEST, SMALLEST

# At least. Rounding then adds under 1/3,000 to a variance, and moves no mean by over 1/32 of a deviation.
STEPS_PER_DEVIATION = 16
# The range of this many rows is nearly always over two deviations, so a smaller one shows a narrower spread.
RANGE_ROWS = 32


def choose_steps(spread: Floats, latest: Floats) -> Floats:
    """From each feature's deviation and the latest rows. A step of 0 leaves a feature as it is."""
    if len(latest):
        spread = np.minimum(spread, np.ptp(latest, axis=0) / 2)
    steps = np.ldexp(0.5, np.frexp(spread / STEPS_PER_DEVIATION)[1])
    return np.where(spread > SMALLEST, steps, 0.0)


@step
def round_row(row: Floats, steps: Floats) -> None:
    """In place. `steps` may be empty, and the row may have missing values."""
    for j in range(len(steps)):
        rounded = np.rint(row[j] / steps[j]) * steps[j] + 0.0  # the sum turns -0 into 0
        row[j] = rounded if abs(rounded) <= LARGEST else row[j]


@kernel
def round_rows(X: Floats, steps: Floats) -> None:
    for r in range(len(X)):
        round_row(X[r], steps)
