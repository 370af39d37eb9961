"""The density of rows at the nodes and on the edges, from a biweight kernel on each node.

A kernel's width follows its node's radius, so dense and sparse clusters are each resolved as finely as
their nodes allow.
"""

import math
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Singles
from eddyline.cae.default.state import MAX_EDGES
from eddyline.compiled import Record, Records, kernel, step

# A kernel's squared width, in squared radii, where the rows fill a plane. Fitted: it just reaches the next
# node. Narrower kernels leave ripples in a uniform region, and wider ones fill the valleys.
SQUARED_WIDTH = 8.3
# `blur` where the rows fill a plane. It is 1/9 on a line, and nears 1 in hundreds of dimensions.
PLANE_BLUR = 0.2
# A node on one value of a discrete feature has no radius, so each gets this share of the resolution. Fitted.
RESOLUTION_SHARE = 0.22
# Sums are taken in integers, up to this. They vectorise, and do not depend on the order of their terms.
FULL_SCALE = 2.0**30


class Kernels(NamedTuple):
    """One for each node. The heights and the masses each add up to `FULL_SCALE`."""

    heights: Singles
    masses: Singles
    inverse_squared_widths: Singles


@step
def blur(one: Record, other: Record, squared_length: float) -> float:
    """Two nodes' width against their spacing, which rises with the dimensions that the rows fill."""
    width: float = one.radius**2 + other.radius**2
    return width / (width + squared_length)


@step
def relative_spacing(nodes: Records, squared_distances: Singles) -> float:
    """The squared length of a typical edge, in radii, against that in a plane. It is 2 on a line."""
    total_cut = total_blur = 1e-9
    for k in range(len(nodes)):
        for e in range(MAX_EDGES):
            other = nodes[k].neighbours[e]
            rows = nodes[k].edge_weights[e] * nodes[k].mass * (other != k)
            total_cut += rows
            total_blur += rows * blur(nodes[k], nodes[other], squared_distances[k, other] + 1e-20)
    return min((total_cut / total_blur - 1) / (1 / PLANE_BLUR - 1), 2.0)


@kernel
def fit_kernels(nodes: Records, squared_distances: Singles, min_radius: float) -> Kernels:
    n, scale = len(nodes), SQUARED_WIDTH * relative_spacing(nodes, squared_distances)
    kernels = Kernels(np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.float32))
    heights, total_height, total_mass = np.empty(n), 0.0, 0.0
    for k in range(n):
        squared_width = max(scale * (nodes[k].radius ** 2 + (RESOLUTION_SHARE * min_radius) ** 2), 1e-12)
        kernels.inverse_squared_widths[k] = 1 / squared_width
        # The true power of the width is the dimension, but that would magnify the error of each radius.
        heights[k] = nodes[k].mass / math.sqrt(squared_width)
        total_height, total_mass = total_height + heights[k], total_mass + nodes[k].mass
    for k in range(n):
        kernels.heights[k] = heights[k] * FULL_SCALE / total_height
        kernels.masses[k] = nodes[k].mass * FULL_SCALE / total_mass
    return kernels


@step
def sum_midway(kernels: Kernels, weights: Singles, squared_distances: Singles, a: int, b: int) -> float:
    """The weighted sum of the kernels halfway between two nodes, as a share of all the weights."""
    from_a, from_b, total = squared_distances[a], squared_distances[b], np.int32(0)
    half_squared = from_a[b] * np.float32(0.25)
    for k in range(len(weights)):
        # Apollonius's theorem gives the squared distance from the midpoint.
        squared = max((from_a[k] + from_b[k]) * np.float32(0.5) - half_squared, np.float32(0))
        inside = max(np.float32(1) - squared * kernels.inverse_squared_widths[k], np.float32(0))
        total = np.int32(total + np.int32(weights[k] * inside * inside))
    return float(total + 1) / FULL_SCALE
