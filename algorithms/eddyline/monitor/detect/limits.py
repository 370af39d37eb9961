"""The history tests' limits. Theory sets their floor, and the stream's own past raises it."""

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Records
from eddyline.monitor.detect.signals import LEVELS, PRODUCTS, RESIDUAL, SIGNALS, VOLATILITY, WEIGHTS
from eddyline.monitor.ticks import LARGEST

# The extreme of a block in which nothing was learned.
NEVER = -float(np.finfo(np.float32).max)
MIN_TICKS = 4
IS_LEVEL = np.isin(np.arange(SIGNALS), LEVELS)

# The figures from here to `RIDGE` are fitted on servers' telemetry and simulated plants.
# A usual limit is the median of the blocks' extremes, and at least this many standard deviations...
USUAL_DEVIATIONS = 7.5
# ...and this share of the largest. A field that is mostly at rest, with a median under the second share of
# its largest, has no usual size, so only a new record counts.
SHARE_OF_LARGEST, AT_REST = 0.35, 0.05
# A mean of magnitudes varies about this much less than a signed signal of the same size.
MAGNITUDE = 0.4
# A deviation measured on n ticks may be too small, so it is raised by this over n.
YOUNG_TICKS = 30.0
# An extreme limit is the largest of the blocks' extremes, times a margin for each signal...
MARGINS = np.array([1.3, 1.5, 1.3, 1.75, 2.5, 2.5])
# ...and times the ratio of that largest to the median, up to these. A heavy tail has more to come.
MAX_TAILS = np.array([2.0, 2.0, 2.0, 1.0, 1.2, 2.0])
# A level changes slowly, so chance has fewer tries than there are ticks, and this share of the floor will do.
LEVEL_DEVIATIONS = 0.87
# The pooled sum's limit, for one field that has a tick a minute. More fields, or more ticks a day, give
# chance more tries, so the limit grows with these powers of them.
POOLED_LIMIT, FIELDS_POWER, RATE_POWER = 1.05, 0.3, 0.4
SLOWEST_TICK_MINUTES = 5

RIDGE = 0.05
TICKS_PER_REGRESSOR = 4
# Of a field's variance. With more, its residual is mostly itself, which the other signals watch.
MAX_UNEXPLAINED = 0.5


def pooled_limit(fields: int, seconds_per_tick: float) -> float:
    minutes = min(max(seconds_per_tick / 60, 1), SLOWEST_TICK_MINUTES)
    return float(POOLED_LIMIT * fields**FIELDS_POWER / minutes**RATE_POWER)


def set_limits(fields: Records, blocks: Singles, deviations: float, rows_per_tick: float) -> None:
    """`deviations` is how far out a Gaussian signal must be to meet the false event rate."""
    counts = fields["counts"]
    centres = fields["centres"] = fields["means"] * IS_LEVEL
    spread = np.sqrt(fields["squares"] + (fields["means"] - centres) ** 2)
    spread *= 1 + YOUNG_TICKS / np.maximum(counts, 1)
    spread[:, [VOLATILITY, RESIDUAL]] *= MAGNITUDE
    # A residual smaller than a single row's is a matter for the cluster tests.
    spread[:, RESIDUAL] *= max(np.sqrt(rows_per_tick) / USUAL_DEVIATIONS, 1)
    spread = np.where((spread > 1 / LARGEST) & (counts >= MIN_TICKS), spread, np.inf)[..., None]

    reach = np.sort(blocks, axis=0) - np.stack([centres, -centres], axis=-1)
    unused = (blocks == NEVER).sum(axis=0)
    middle = np.minimum(unused + (len(blocks) - unused) // 2, len(blocks) - 1)
    median, largest = np.take_along_axis(reach, middle[None], axis=0)[0], reach[-1]
    tail = np.clip(largest / np.maximum(median, 2 * spread), 1, MAX_TAILS[:, None])
    fields["usual"] = np.maximum(
        np.maximum(median, np.where(median < AT_REST * largest, 1, SHARE_OF_LARGEST) * largest),
        USUAL_DEVIATIONS * spread,
    )
    fields["extreme"] = np.maximum(
        MARGINS[:, None] * tail * largest,
        deviations * spread * np.where(IS_LEVEL, LEVEL_DEVIATIONS, 1)[:, None],
    )


def fit_regression(regression: Floats, ticks: float, fields: Records) -> bool:
    """Predict each field from the others, by ridge regression. Returns whether there were ticks enough."""
    width = regression.shape[2]
    if width < 2 or ticks < TICKS_PER_REGRESSOR * width + 50:
        return False
    products, means = regression[PRODUCTS, :width], regression[PRODUCTS, width]
    scale = np.sqrt(np.abs(products.diagonal()))
    inverse_scale = 1 / np.where(scale > 1e-30, scale, np.inf)
    correlations = np.clip(products * inverse_scale * inverse_scale[:, None], -1, 1)
    np.fill_diagonal(correlations, 1 + RIDGE)
    precision = np.linalg.inv(correlations)
    weights = (np.eye(width) - precision / precision.diagonal()) * inverse_scale[:, None] * scale
    regression[WEIGHTS] = np.vstack([weights, means - means @ weights])
    fields["predictable"] = 1 / precision.diagonal() < MAX_UNEXPLAINED
    return True
