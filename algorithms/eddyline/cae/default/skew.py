"""A log scale for skewed features, such as amounts and durations, whose clusters widen with their level.

A feature with a knee k > 0 is clustered as sign(x) log(1 + |x| / k), which is linear below the knee.
"""

import math

from eddyline.arrays import Floats
from eddyline.cae.default.state import MAX_POSITION, MAX_VALUE, Graph, Scaling
from eddyline.compiled import kernel, step

# How many quantiles of the positive values stand for them. The outermost 1/64 are left out as outliers.
QUANTILES = 32
# The log-likelihood a row that the log must gain. Fitted: a log-normal with sigma 0.4 gains about this much.
MIN_GAIN = 0.1
# The knee is at least this many of a rounded feature's steps, or the log would part 1, 2 and 3 with gaps.
MIN_STEPS = 16.0
MAX_LOG = math.log(MAX_VALUE)


@step
def compress(x: float, knee: float) -> float:
    return math.copysign(math.log(1 + min(abs(x) / knee, MAX_VALUE)), x) if knee else x


@step
def expand(value: float, knee: float) -> float:
    """Undo `compress`."""
    size = knee * math.expm1(min(abs(value), MAX_LOG)) if knee else abs(value)
    return math.copysign(min(size, MAX_VALUE), value)


@kernel
def expanded(values: Floats, knees: Floats) -> Floats:
    """Rows in the input's units."""
    rows = values.copy()
    for i in range(len(rows)):
        for j in range(len(knees)):
            rows[i, j] = expand(values[i, j], knees[j])
    return rows


@step
def choose_knee(ordered: Floats, old: float) -> float:
    """Box and Cox's choice between the log and the identity: whichever makes the sample more Gaussian."""
    n, first, least_step = len(ordered), 0, math.inf
    if ordered[n // (2 * QUANTILES)] < 0:
        return 0.0
    for k in range(n):
        first += ordered[k] <= 0
        if k and ordered[k] > ordered[k - 1]:
            least_step = min(least_step, ordered[k] - ordered[k - 1])
    if n - first < QUANTILES or least_step == math.inf:
        return 0.0
    knee = max(ordered[first + (n - first) // (2 * QUANTILES)] / 4, MIN_STEPS * least_step)
    if not 1 / MAX_VALUE < knee < MAX_VALUE:
        return 0.0
    # A feature keeps its scale on half the evidence, and its knee while that is about right.
    if not log_gain(ordered[first:], knee) > (MIN_GAIN / 2 if old else MIN_GAIN):
        return 0.0
    return old if old / 2 < knee < old * 2 else knee


@step
def log_gain(ordered: Floats, knee: float) -> float:
    """How much higher a Gaussian's log-likelihood is, for each row, after the log."""
    middle = ordered[len(ordered) // 2] + knee
    total = squares = log_total = log_squares = 0.0
    for q in range(QUANTILES):
        ratio = (ordered[(2 * q + 1) * len(ordered) // (2 * QUANTILES)] + knee) / middle
        log = math.log(ratio)
        total, squares = total + (ratio - 1), squares + (ratio - 1) ** 2
        log_total, log_squares = log_total + log, log_squares + log**2
    variance, log_variance = squares - total**2 / QUANTILES, log_squares - log_total**2 / QUANTILES
    return math.log(variance / log_variance) / 2 - log_total / QUANTILES if log_variance > 1e-9 else 0.0


@step
def set_knee(graph: Graph, scaling: Scaling, j: int, knee: float) -> None:
    """Change a feature's scale. The nodes stay where they are, and distances at the centre stay the same."""
    old_knee, old_centre, old = scaling.knees[j], scaling.centre[j], scaling.inverse_bandwidth[j]
    middle = expand(old_centre, old_knee)
    stretch = (abs(middle) + knee if knee else 1.0) / (abs(middle) + old_knee if old_knee else 1.0)
    centre, new = compress(middle, knee), min(old * stretch, MAX_VALUE) if old else 0.0
    for k in range(graph.totals[0].n_nodes if old else 0):
        offset = compress(expand(old_centre + graph.positions[j, k] / old, old_knee), knee) - centre
        graph.positions[j, k] = min(max(offset * new, -MAX_POSITION), MAX_POSITION)
    scaling.knees[j], scaling.centre[j], scaling.inverse_bandwidth[j] = knee, centre, new


@kernel
def compress_sample(graph: Graph, scaling: Scaling, ordered: Floats, may_change: bool) -> None:
    """Put each feature's sorted sample on its scale, after choosing that anew if it may still change."""
    for j in range(len(ordered)):
        knee = scaling.knees[j]
        if may_change:
            knee = choose_knee(ordered[j], knee)
        elif knee and ordered[j, 0] >= 0 and log_gain(ordered[j], knee) < -MIN_GAIN / 2:
            knee = 0.0  # the first rows were not typical
        if knee != scaling.knees[j]:
            set_knee(graph, scaling, j, knee)
        for k in range(ordered.shape[1] if knee else 0):
            ordered[j, k] = compress(ordered[j, k], knee)
