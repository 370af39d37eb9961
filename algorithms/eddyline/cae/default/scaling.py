"""A bandwidth for each feature, in place of Eq. 10's single one, so that units do not matter."""

import math

import numpy as np

from eddyline.arrays import Floats
from eddyline.cae.default.skew import compress_sample
from eddyline.cae.default.state import HORIZON, MAX_POSITION, MAX_VALUE, SAMPLE_SIZE, Graph, Scaling
from eddyline.cae.schedule import SETTLING_ROWS
from eddyline.compiled import kernel, step

# A feature's bandwidth, in units of its scale. It is wide because the kernel's only job is to cap outliers.
KERNEL_WIDTH = 16.0
# The least radius that is worth resolving, in the same units. Fitted: it parts 100 clusters in a row.
MIN_RADIUS = 0.012
# A feature in which the clusters differ gets a narrower bandwidth. Its relevance is the factor, up to this.
MAX_RELEVANCE = 3.0
# A multimodal feature is weighted up until there is, in effect, one in this many. Fitted: five blobs that
# differ in 2 features of 64 are found unaided.
FEATURES_PER_TELLING = 16
# How many times more thinly the values between two modes must be spread. Fitted: noise rarely reaches it.
MODE_CONTRAST = 3.0
# The most that one review can multiply or divide a radius by.
MAX_GROWTH = math.exp(5)


@step
def update_sample(x: Floats, sample: Floats, seq: int) -> None:
    """Reservoir sampling that favours the last `HORIZON` rows. A hash of `seq` is the random number."""
    slot = seq - 1
    if seq > SAMPLE_SIZE:
        bits = np.uint64(seq) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = int(np.int64(bits >> np.uint64(32))) * min(seq, HORIZON) >> 32
    if slot < SAMPLE_SIZE:
        for j in range(len(x)):
            sample[j, slot] = min(max(x[j], -MAX_VALUE), MAX_VALUE)


def rescale(graph: Graph, scaling: Scaling, seq: int) -> None:
    """Take new centres and bandwidths from the sample. The nodes stay where they are in the input's units."""
    # NumPy sorts much faster than numba does.
    ordered = np.sort(scaling.sample[:, :seq])
    # A change of scale moves every border, so a settled stream keeps the scales that it has.
    compress_sample(graph, scaling, ordered, seq <= SETTLING_ROWS)
    stride = max(ordered.shape[1] // 20, 2)
    spacings = np.sort(ordered[:, stride:] - ordered[:, :-stride])
    _rescale(graph, scaling, ordered, spacings, seq)


@kernel
def _rescale(graph: Graph, scaling: Scaling, ordered: Floats, spacings: Floats, seq: int) -> None:
    """`ordered` is each feature's sorted sample. `spacings` are the sorted widths of its runs of values."""
    d, positions, totals = len(ordered), graph.positions, graph.totals[0]
    scales, resolutions, new, scratch = np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for j in range(d):
        scales[j], resolutions[j] = scale_of(ordered[j], spacings[j]), resolution_of(ordered[j])
    floors = least_relevances(ordered)
    choose_inverse_bandwidths(scaling, scales, resolutions, floors, seq, new, scratch)
    rescale_distances(graph, scaling, new, scratch)
    # Nodes stay wider than a discrete feature's resolution, or each of its values would become a cluster.
    min_radius = MIN_RADIUS / KERNEL_WIDTH
    for j in range(d):
        old, centre = scaling.inverse_bandwidth[j], ordered[j, ordered.shape[1] // 2]
        shift = scaling.centre[j] - centre
        for k in range(totals.n_nodes):
            offset = positions[j, k] / old + shift if old else 0.0
            positions[j, k] = min(max(offset * new[j], -MAX_POSITION), MAX_POSITION)
        scaling.centre[j], scaling.inverse_bandwidth[j] = centre, new[j]
        min_radius = max(min_radius, resolutions[j] * new[j])
    totals.min_radius = min(min_radius, 1 / KERNEL_WIDTH)


@step
def scale_of(ordered: Floats, spacings: Floats) -> float:
    """A feature's spread, from the median spacing of its values. For a Gaussian it is the standard deviation.

    Outliers and the gaps between clusters do not affect it, and it is 0 for a constant feature.
    """
    n, ties = len(ordered), 0
    for k in range(len(spacings)):
        ties += spacings[k] == 0
    middle = min((ties + len(spacings) + 1) // 2, len(spacings) - 1)
    scale = spacings[middle] * (0.33 * n / (n - len(spacings)))
    # Many nearly equal values would give a tiny scale, and make all the others look like outliers.
    return float(max(scale, (ordered[n - n // 10] - ordered[n // 10]) / 200))


@step
def resolution_of(ordered: Floats) -> float:
    """The least difference between the values of a discrete feature, and 0 for others."""
    values, least = 1, math.inf
    for k in range(1, len(ordered)):
        if ordered[k] > ordered[k - 1]:
            values, least = values + 1, min(least, ordered[k] - ordered[k - 1])
        if values >= len(ordered) // 4:
            return 0.0
    return least if values > 2 else 0.0


@kernel
def least_relevances(ordered: Floats) -> Floats:
    """1 for most features, and more for a few multimodal ones among many.

    Nodes cannot show that they fit such a feature well while the noise of all the others decides the winners.
    """
    d, count = len(ordered), 0
    floors = np.ones(d)
    if d <= FEATURES_PER_TELLING or ordered.shape[1] < SAMPLE_SIZE:
        return floors
    is_telling, scratch = np.empty(d, np.bool_), np.empty(SAMPLE_SIZE)
    for j in range(d):
        is_telling[j] = is_multimodal(ordered[j], scratch)
        count += is_telling[j]
    for j in range(d):
        if is_telling[j]:
            floors[j] = max(math.sqrt(d / count / FEATURES_PER_TELLING), 1.0)
    return floors


@step
def is_multimodal(ordered: Floats, narrowest_before: Floats) -> bool:
    """Whether some tenth of the values is spread far more thinly than a tenth on each side of it."""
    run, narrowest = len(ordered) // 10, math.inf
    starts = range(0, len(ordered) - run, run // 4)
    for k in starts:
        narrowest_before[k] = narrowest = min(narrowest, ordered[k + run] - ordered[k])
    if narrowest == 0:  # a discrete feature has gaps between all its values
        return False
    narrowest = math.inf
    for k in range((len(starts) - 1) * starts.step, -1, -starts.step):
        width = ordered[k + run] - ordered[k]
        narrowest = min(narrowest, width)
        if width > MODE_CONTRAST * max(narrowest, narrowest_before[k]):
            return True
    return False


@step
def choose_inverse_bandwidths(
    scaling: Scaling,
    scales: Floats,
    resolutions: Floats,
    floors: Floats,
    seq: int,
    new: Floats,
    scratch: Floats,
) -> None:
    """Write each feature's next inverse bandwidth to `new`: its relevance, over its scale's bandwidth.

    A constant feature keeps the one that it has. Relevance changes ever more slowly, to keep ids steady.
    """
    old, residual, count = scaling.inverse_bandwidth, scaling.residual, 0
    for j in range(len(new)):
        new[j] = 1 / KERNEL_WIDTH / scales[j] if scales[j] > 1 / MAX_VALUE else old[j]
        if is_stable(scales[j], old[j], new[j]):
            scratch[count], count = residual[j] / (old[j] / new[j]) + 1e-9, count + 1
    usual_residual = median(scratch[:count])
    rate = 0.7 * min(max((HORIZON / 2 / seq) ** 1.5, 1 / 128), 1.0)
    for j in range(len(new)):
        if is_stable(scales[j], old[j], new[j]):
            # A feature that the nodes fit better than most is one in which the clusters differ.
            relevance = old[j] / new[j]
            fit = usual_residual / (residual[j] / relevance + 1e-9)
            target = 1.0 if resolutions[j] > 0 else min(max(fit, floors[j]), MAX_RELEVANCE)
            new[j] *= relevance * (target / relevance) ** rate


@step
def is_stable(scale: float, old: float, unweighted: float) -> bool:
    """Whether the old inverse bandwidth still suits the scale. If it does not, relevance restarts at 1."""
    return scale > 1 / MAX_VALUE and unweighted / 3 < old < unweighted * 3 * MAX_RELEVANCE


@step
def rescale_distances(graph: Graph, scaling: Scaling, new: Floats, scratch: Floats) -> None:
    """Express the residuals and the nodes' radii under the new inverse bandwidths."""
    old, residual, count = scaling.inverse_bandwidth, scaling.residual, 0
    for j in range(len(new)):
        if old[j] > 0:
            scratch[count] = min(max(new[j] / old[j], 1 / MAX_GROWTH), MAX_GROWTH)
            residual[j], count = min(residual[j] * scratch[count], 1.0), count + 1
        else:
            residual[j] = 1 / KERNEL_WIDTH
    growth = median(scratch[:count])
    for k in range(graph.totals[0].n_nodes):
        graph.nodes[k].radius = min(graph.nodes[k].radius * growth, len(new))


@step
def median(values: Floats) -> float:
    """The median, or 1 if there are no values. It Shell-sorts them, as numba's sort is slow to compile."""
    gap = len(values)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for end in range(gap, len(values)):
            k = end
            while k >= gap and values[k - gap] > values[k]:
                values[k - gap], values[k], k = values[k], values[k - gap], k - gap
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2 if len(values) else 1.0
