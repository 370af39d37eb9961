"""Whether a border is a gap: whether rows are scarcer on it than within its groups, beyond sampling error.

They can be scarcer in three ways. The border is empty, or its density is low (a valley), or it is narrow
(a neck). Every threshold here is fitted, and its comment names a case that fails without it.
"""

import math
from typing import NamedTuple

from eddyline.arrays import Floats
from eddyline.cae.default.borders import (
    BLUR,
    CUT,
    DENSITY,
    FLUX,
    INSIDE,
    SADDLE,
    SQUARES,
    Groups,
    typical_cut,
)
from eddyline.cae.default.density import PLANE_BLUR
from eddyline.compiled import step

# How far a mature stream's thresholds favour the clusters that it has. Without it, ids come and go.
HYSTERESIS = 0.3

# A border whose edges are shorter than this many least radii is no gap: the values of a count.
MIN_LENGTH = 1.5
# A border's density is its mean, moved this far towards its saddle. The mean alone cuts off a cluster's tail.
SADDLE_WEIGHT = 0.3

# An empty border has under this share of its groups' density. A cluster of one node has no other measure.
EMPTY = 0.05

# The root of a valley's depth, with the margins below, is under this. It parts modes that overlap.
VALLEY = 1.03
# The limit falls this fast with blur, since radii say ever less about density: one Gaussian in 16 dimensions.
VALLEY_PER_BLUR = 4.0
# Margins for the errors of that root. One is for the count of rows at the peak: a small uniform sample.
COUNT_ERROR = 1.85
# One is for a group of only a node or two, whose masses may be young: background noise.
NODE_ERROR = 0.17
# One is for a long group and a border of few edges, since some link of a chain is always the weakest: a ring.
CHAIN_ERROR = 0.45

# A neck's cut is under this share of a typical cut through its groups: two diamonds that touch at a corner.
NECK = 0.41
# The limit rises this fast with blur, since wide nodes hide a gap: handwritten digits.
NECK_PER_BLUR = 1.6
# A cut counts as larger by this many of its standard errors: a small sample of a thin shape.
NECK_ERROR = 0.35
# A neck that is also lower counts as narrower, by this power of its density: modes that overlap in a row.
NECK_DEPTH = 0.2
# A group whose borders' cuts exceed this share of its mass is a piece of something larger, as are two groups
# whose cut is this many times what chance would give: one Gaussian in many dimensions.
LEAK = 0.44
ABOVE_CHANCE = 2.0


class GapCriteria(NamedTuple):
    """How much evidence a gap needs at this point in the stream."""

    total_mass: float
    min_mass: float  # the least mass of a cluster
    maturity: float  # rises from 0 to 1 as the stream goes on
    independence: float  # below 1 when rows stay near their predecessors, and so are weaker evidence
    row_worth: float  # what a row counts for: less than 1 when rows repeat, or are not independent
    min_radius: float
    is_steady: bool  # whether the latest rows fell where the earlier ones did, as a valley needs


class Border(NamedTuple):
    """The border between groups a and b."""

    a: int
    b: int
    sums: Floats  # its row of `Groups.borders`
    apart: float  # the groups' `mean_squared_distance`
    span: float  # twice the squared distance between their centres
    lower: int  # the group with the lower peak
    depth: float  # its density, as a share of that peak
    blur: float  # how far its nodes' blur exceeds a plane's


@step
def is_gap(groups: Groups, a: int, b: int, apart: float, criteria: GapCriteria) -> bool:
    """`apart` is the two groups' `mean_squared_distance`."""
    sums = groups.borders[groups.border_of[a, b]]
    # Negative within one of the present clusters, and positive between two.
    bias = HYSTERESIS * criteria.maturity * (1 - 2 * sums[INSIDE] / sums[CUT])
    if min(groups.mass[a], groups.mass[b]) < criteria.min_mass * (1 - bias) ** 2:
        return False
    if sums[CUT] / sums[FLUX] < MIN_LENGTH * criteria.min_radius:
        return False
    density = (1 - SADDLE_WEIGHT) * sums[DENSITY] / sums[CUT] + SADDLE_WEIGHT * sums[SADDLE]
    lower = a if groups.peak[a] < groups.peak[b] else b
    # A popular item or a pause makes a peak of its own, so peaks count for less when rows repeat.
    depth = (density / groups.peak[lower]) ** math.sqrt(criteria.row_worth)
    span = max(2 * apart - groups.extent[a] - groups.extent[b], 1e-20)
    border = Border(a, b, sums, apart, span, lower, depth, max(sums[BLUR] / sums[CUT] - PLANE_BLUR, 0.0))
    leniency = (1 + bias) * math.sqrt(criteria.independence)
    one, other = groups.nodes[a], groups.nodes[b]
    if criteria.is_steady and one.rows_to_skip > 0 and one.cluster == other.cluster:
        # A quiet cluster's nodes decay and merge unevenly, which makes valleys and necks that its rows lack.
        return is_empty(groups, border, leniency)
    # Hysteresis comes later to a valley, which takes many rows to show, and never keeps a false one open.
    valley_leniency = 1 + min(bias, 0.0) * criteria.maturity**3
    return (
        is_empty(groups, border, leniency)
        or (criteria.is_steady and is_valley(groups, border, criteria, valley_leniency))
        or is_neck(groups, border, criteria, leniency)
    )


@step
def is_empty(groups: Groups, border: Border, leniency: float) -> bool:
    """Compares the rows on the border with those in the groups, per unit of distance between the centres."""
    inverse_mass = 1 / groups.mass[border.a] + 1 / groups.mass[border.b]
    return bool(border.sums[FLUX] * math.sqrt(border.span / 2) * inverse_mass < EMPTY * leniency)


@step
def is_valley(groups: Groups, border: Border, criteria: GapCriteria, leniency: float) -> bool:
    """The persistence of the lower peak, as in ToMATo. Roots make a count's error the same at any level."""
    mass = groups.mass[border.lower]
    peak_rows = min(groups.peak_share[border.lower] * criteria.total_mass, mass)
    narrowness = math.sqrt(border.sums[SQUARES]) / border.sums[CUT]  # 1 for a single edge
    error = (
        COUNT_ERROR / math.sqrt(peak_rows * criteria.row_worth)
        + NODE_ERROR * criteria.total_mass / len(groups.of) / mass
        + CHAIN_ERROR * narrowness * max(math.log(mass / peak_rows) - 1, 0.0)
    )
    return bool(math.sqrt(border.depth) + error < (VALLEY - VALLEY_PER_BLUR * border.blur) * leniency)


@step
def is_neck(groups: Groups, border: Border, criteria: GapCriteria, leniency: float) -> bool:
    a, b, cut, mass = border.a, border.b, border.sums[CUT], groups.mass
    if max(groups.total_cut[a] / mass[a], groups.total_cut[b] / mass[b]) > LEAK * math.sqrt(leniency):
        return False
    if cut * criteria.total_mass > ABOVE_CHANCE * mass[a] * mass[b] * leniency:
        return False
    width = (cut + NECK_ERROR * math.sqrt(border.sums[SQUARES])) * border.depth**NECK_DEPTH
    limit = (NECK + NECK_PER_BLUR * border.blur) * leniency
    return bool(width < limit * typical_cut(groups, a, b, border.apart, border.span))
