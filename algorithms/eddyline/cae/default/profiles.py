"""A group's profile: the density of its rows by their distance from one of its borders.

The rows are not kept, so each node stands for its own with a biweight kernel. Distance from the border,
unlike a projection on a line, follows a cluster that bends.
"""

import math
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats
from eddyline.cae.default.borders import PLANE_BLUR, Groups
from eddyline.compiled import Records, kernel, step

# A kernel's squared half-width, in squared radii, where the rows fill a plane. Fitted: narrower kernels leave
# ripples in a uniform region, and wider ones fill the dips.
SQUARED_WIDTH = 20.0
# A node on one value of a discrete feature has no radius, so each gets this share of the resolution. Fitted.
RESOLUTION_SHARE = 0.22
# An edge with under this share of the heaviest one's weight does not say where the border lies. Fitted: a few
# stray rows link the turns of a spiral.
STRAY_SHARE = 1 / 3
# A profile's peak is looked for at this many distances.
POINTS = 8


class Profiles(NamedTuple):
    """What profiles are computed from. Densities are in rows per unit of distance."""

    heights: Floats  # of each node's kernel
    inverse_widths: Floats
    ceilings: Floats  # the sum of each group's heights, which none of its profiles can exceed
    distances: Floats  # scratch: each node's distance from the border
    densities: Floats  # scratch: the profile at `POINTS` distances


@kernel
def fit_kernels(nodes: Records, borders: Records, min_radius: float) -> Profiles:
    """A kernel's width follows its node's radius, so dense and sparse clusters are resolved alike."""
    total_cut = total_blur = 1e-9
    for e in range(len(borders)):
        total_cut, total_blur = total_cut + borders[e].cut, total_blur + borders[e].blur
    # The squared length of a typical edge, in radii, against that in a plane. It is 2 on a line.
    spacing = min((total_cut / total_blur - 1) / (1 / PLANE_BLUR - 1), 2.0)
    n = len(nodes)
    profiles = Profiles(np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(POINTS))
    for k in range(n):
        squared_radius = nodes[k].radius ** 2 + (RESOLUTION_SHARE * min_radius) ** 2
        inverse_width = 1 / math.sqrt(max(SQUARED_WIDTH * spacing * squared_radius, 1e-12))
        profiles.inverse_widths[k] = inverse_width
        profiles.heights[k] = profiles.ceilings[k] = 15 / 16 * nodes[k].mass * inverse_width
    return profiles


@step
def profile(groups: Groups, profiles: Profiles, group: int, border: int) -> tuple[float, float]:
    """The density that a group's nodes put on a border, and its peak on the way from there to their mean."""
    nearest, mean = measure_distances(groups, profiles.distances, group, border)
    densities, stride = profiles.densities, (mean - nearest) / (POINTS - 1)
    for point in range(len(densities)):
        densities[point] = 0
    k, on_border, peak = group, 0.0, 1e-9
    while k >= 0:
        distance, height, inverse_width = (
            profiles.distances[k],
            profiles.heights[k],
            profiles.inverse_widths[k],
        )
        on_border += height * biweight(distance * inverse_width)
        for point in range(len(densities)):
            densities[point] += height * biweight((nearest + point * stride - distance) * inverse_width)
        k = groups.next_node[k]
    for point in range(len(densities)):
        peak = max(peak, densities[point])
    return on_border, peak


@step
def biweight(offset: float) -> float:
    return max(1 - offset * offset, 0.0) ** 2


@step
def measure_distances(groups: Groups, distances: Floats, group: int, border: int) -> tuple[float, float]:
    """Write each node's distance from the border's nearest edge, and return their least and their mean."""
    k = group
    while k >= 0:
        distances[k], k = math.inf, groups.next_node[k]
    e, least_rows = border, STRAY_SHARE * groups.borders[border].heaviest
    while e:
        edge = groups.borders[e]
        from_one, from_other = groups.squared_distances[edge.one], groups.squared_distances[edge.other]
        k = group if edge.rows >= least_rows else -1
        while k >= 0:
            distances[k] = min(distances[k], (math.sqrt(from_one[k]) + math.sqrt(from_other[k])) / 2)
            k = groups.next_node[k]
        e = edge.next_edge
    k, least, total = group, math.inf, 0.0
    while k >= 0:
        least, total = min(least, distances[k]), total + groups.nodes[k].mass * distances[k]
        k = groups.next_node[k]
    return least, total / groups.mass[group]
