"""A bandwidth for each feature, in place of Eq. 10's single one, so that units do not matter."""

import math

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.cae.search import FARTHEST, LARGEST
from eddyline.compiled import Records, kernel, step

# About how many of the latest rows the network describes.
MEMORY = 65536
SAMPLE_SIZE = 256
# The next two are in units of a feature's scale. The kernel is wide: it only bounds the harm of a wild value.
KERNEL_WIDTH = 16.0
FINEST_RADIUS = 0.09
# The most that a feature is sharpened because the clusters differ in it.
MOST_FOCUS = 3.0
MOST_GROWTH = math.exp(5)  # of a radius, in one review


@step
def keep_sample(x: Floats, sample: Floats, seq: int) -> None:
    """Reservoir sampling that favours the last `MEMORY` rows. A hash of `seq` is the random number."""
    slot = seq - 1
    if seq > SAMPLE_SIZE:
        bits = np.uint64(seq) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = int(np.int64(bits >> np.uint64(32))) * min(seq, MEMORY) >> 32
    if slot < SAMPLE_SIZE:
        for j in range(len(x)):
            sample[j, slot] = min(max(x[j], -LARGEST), LARGEST)


def rescale(sample: Floats, frame: Floats, positions: Singles, nodes: Records, seq: int) -> float:
    """Take new bandwidths from the sample, leaving the nodes where they are in the input's units.

    `frame` holds each feature's centre, weight (its reciprocal bandwidth) and residual (the mean distance
    from a row to its winner). Returns the finest radius.
    """
    ordered = np.sort(sample)
    stride = max(sample.shape[1] // 20, 2)
    spans = np.sort(ordered[:, stride:] - ordered[:, :-stride])
    return _rescale(ordered, spans, frame, positions, nodes, seq)


@kernel
def _rescale(
    ordered: Floats, spans: Floats, frame: Floats, positions: Singles, nodes: Records, seq: int
) -> float:
    width = len(ordered)
    scales, steps, weights, scratch = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for j in range(width):
        scales[j], steps[j] = scale_of(ordered[j], spans[j]), step_of(ordered[j])
    choose_weights(scales, steps, frame[1], frame[2], seq, weights, scratch)
    carry_over(frame[1], weights, frame[2], nodes, scratch)
    # Nodes stay wider than the step of a discrete feature, or each of its values would become a cluster.
    finest = FINEST_RADIUS / KERNEL_WIDTH
    for j in range(width):
        centre = ordered[j, ordered.shape[1] // 2]
        for k in range(len(nodes)):
            offset = positions[j, k] / frame[1, j] + (frame[0, j] - centre) if frame[1, j] else 0.0
            positions[j, k] = min(max(offset * weights[j], -FARTHEST), FARTHEST)
        frame[0, j], frame[1, j], finest = centre, weights[j], max(finest, steps[j] * weights[j])
    return min(finest, 1 / KERNEL_WIDTH)


@step
def scale_of(ordered: Floats, spans: Floats) -> float:
    """From how closely a feature's sorted values lie: for a Gaussian, its standard deviation.

    It ignores outliers and the gaps between clusters, and is 0 for a constant feature.
    """
    n, ties = len(ordered), 0
    for k in range(len(spans)):
        ties += spans[k] == 0
    middle = min((ties + len(spans) + 1) // 2, len(spans) - 1)
    scale = spans[middle] * (0.33 * n / (n - len(spans)))
    # A spike of nearly equal values must not push the others beyond the kernel's reach.
    return float(max(scale, (ordered[n - n // 10] - ordered[n // 10]) / 200))


@step
def step_of(ordered: Floats) -> float:
    """The least difference between the values of a discrete feature, and 0 for others."""
    values, least = 1, math.inf
    for k in range(1, len(ordered)):
        if ordered[k] > ordered[k - 1]:
            values, least = values + 1, min(least, ordered[k] - ordered[k - 1])
        if values >= len(ordered) // 4:
            return 0.0
    return least if values > 2 else 0.0


@step
def choose_weights(
    scales: Floats, steps: Floats, old: Floats, residual: Floats, seq: int, new: Floats, misfits: Floats
) -> None:
    """A constant feature keeps its weight, which is 0 until it first varies. `misfits` is scratch."""
    count = 0
    for j in range(len(new)):
        new[j] = 1 / KERNEL_WIDTH / scales[j] if scales[j] > 1 / LARGEST else old[j]
        if is_near(scales[j], old[j], new[j]):
            misfits[count], count = residual[j] / (old[j] / new[j]) + 1e-9, count + 1
    usual, rate = median(misfits[:count]), 0.7 * min(max((MEMORY / 2 / seq) ** 1.5, 1 / 128), 1.0)
    for j in range(len(new)):
        if is_near(scales[j], old[j], new[j]):
            # A feature that the nodes fit better than most is one in which the clusters differ.
            focus = old[j] / new[j]
            wanted = 1.0 if steps[j] > 0 else min(max(usual / (residual[j] / focus + 1e-9), 1.0), MOST_FOCUS)
            new[j] *= focus * (wanted / focus) ** rate


@step
def is_near(scale: float, old: float, plain: float) -> bool:
    """A weight that is far out starts afresh. The others move ever more gently, to keep ids steady."""
    return scale > 1 / LARGEST and plain / 3 < old < plain * 3 * MOST_FOCUS


@step
def carry_over(old: Floats, new: Floats, residual: Floats, nodes: Records, growths: Floats) -> None:
    """Express the residuals and the nodes' radii under the new weights. `growths` is scratch."""
    count = 0
    for j in range(len(new)):
        if old[j] > 0:
            growths[count] = min(max(new[j] / old[j], 1 / MOST_GROWTH), MOST_GROWTH)
            residual[j], count = min(residual[j] * growths[count], 1.0), count + 1
        else:
            residual[j] = 1 / KERNEL_WIDTH
    growth = median(growths[:count])
    for k in range(len(nodes)):
        nodes[k].radius = min(nodes[k].radius * growth, len(new))


@step
def median(values: Floats) -> float:
    """Or 1 if there are none. Sorts them by Shell's method, since numba's own takes seconds to compile."""
    gap = len(values)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for end in range(gap, len(values)):
            k = end
            while k >= gap and values[k - gap] > values[k]:
                values[k - gap], values[k], k = values[k], values[k - gap], k - gap
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2 if len(values) else 1.0
