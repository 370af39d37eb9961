"""Whether a border is a gap: whether the density of rows dips there by more than sampling error explains.

The density is that of the two groups' `profile`s, in rows per unit of distance from the border. It dips alike
where the border is empty, where two modes overlap, and where they touch by a narrow neck. The test is

    sqrt(density on the border) + error < limit * sqrt(density at the peaks)

The roots make a count's error the same at any level. The constants are fitted, mostly to the families in
`benchmarks/clustering/families.py`, and each comment names a case that fails without its constant.
"""

import math
from typing import NamedTuple

from eddyline.cae.default.borders import PLANE_BLUR, Groups
from eddyline.cae.default.profiles import Profiles, profile
from eddyline.compiled import Record, step

# In a plane, a gap has under about half the density of the peaks. Any more cuts up a uniform region.
LIMIT = 0.68
# The limit rises this fast with blur beyond a plane's, since wide nodes hide a dip: handwritten digits.
LIMIT_PER_BLUR = 0.7
# The margin for sampling error, in roots of rows: a small sample of one Gaussian.
MARGIN = 1.15
# The margin grows by this power as blur falls, since a thin shape has many places to dip by chance: a ring.
MARGIN_POWER = 1 / 3
MIN_BLUR = 0.02  # nodes on a few repeated rows have none
# Nodes move, divide and merge, so their masses and edges have this relative error at any count of rows: a
# thick ring on a long stream. It counts in full only among this many nodes: a hundred clusters in a row.
MASS_ERROR = 0.125
MANY_NODES = 16
# The higher peak's weight in the geometric mean of the two: a sparse cluster beside a dense one.
HIGHER_PEAK_WEIGHT = 0.4
# A profile is scaled down to at most this many times the other: a patch of noise beside a dense cluster.
MAX_CONTRAST = 4.0

# Popular items make sharp peaks of their own, where nodes crowd. So when rows repeat, the density on a border
# is multiplied by a power of its edges' length against the usual, up to a cap: the colours of pixels.
USUAL_LENGTH = 0.79  # in kernel half-widths
MAX_STRETCH = 3.0
STRETCH_POWER = 2.0

# How far a mature stream favours the clusters that it has. Without it, ids come and go.
HYSTERESIS = 0.3
# A quiet cluster's nodes decay and merge unevenly, which makes false dips. It gets this share of the limit.
QUIET_SHARE = 0.5
# A border whose edges are shorter than this many least radii is no gap: the values of a count.
MIN_LENGTH = 1.5


class GapCriteria(NamedTuple):
    """How much evidence a gap needs at this point in the stream."""

    min_mass: float  # the least mass of a cluster
    maturity: float  # rises from 0 to 1 as the stream goes on
    independence: float  # below 1 when rows stay near their predecessors, and so are weaker evidence
    row_worth: float  # what a row counts for: less than 1 when rows repeat, or are not independent
    dispersion: float  # a count's variance over its mean: above 1 for the same reasons
    node_mass: float  # the mean
    min_radius: float


@step
def is_gap(groups: Groups, profiles: Profiles, a: int, b: int, criteria: GapCriteria) -> bool:
    index = groups.border_of[a, b]
    border = groups.borders[index]
    length, blur = border.cut / border.flux, border.blur / border.cut
    # Negative within one of the present clusters, and positive between two.
    bias = HYSTERESIS * criteria.maturity * (1 - 2 * border.inside / border.cut)
    lighter = min(groups.mass[a], groups.mass[b])
    if lighter < criteria.min_mass * (1 - bias) ** 2 or length < MIN_LENGTH * criteria.min_radius:
        return False
    limit = LIMIT + LIMIT_PER_BLUR * max(blur - PLANE_BLUR, 0.0)
    limit *= caution(groups.nodes[a], groups.nodes[b], bias, criteria)
    # An edge counts about half of the rows along its length, so twice the flux is a density. The profiles
    # give a second estimate, which gets more weight as the edges get more blurred.
    from_edges = (1 - blur) * 2 * border.flux * stretch(groups, profiles, a, b, length, criteria.row_worth)
    # Most borders fail even against the highest peaks that their groups could have, and need no profiles.
    if from_edges >= limit**2 * max(profiles.ceilings[a], profiles.ceilings[b]):
        return False
    from_a, peak_a = profile(groups, profiles, a, index)
    from_b, peak_b = profile(groups, profiles, b, index)
    lower = min(peak_a, peak_b)
    higher = min(max(peak_a, peak_b), MAX_CONTRAST * lower)
    peak = lower * (higher / lower) ** HIGHER_PEAK_WEIGHT
    from_profiles = from_a * min(higher / peak_a, 1.0) + from_b * min(higher / peak_b, 1.0)
    margin = MARGIN * (PLANE_BLUR / max(blur, MIN_BLUR)) ** MARGIN_POWER
    dispersion = criteria.dispersion + MASS_ERROR**2 * min(criteria.node_mass, lighter / MANY_NODES)
    error = margin * math.sqrt(dispersion / length)
    return bool(math.sqrt(from_edges + blur * from_profiles) + error < limit * math.sqrt(peak))


@step
def stretch(groups: Groups, profiles: Profiles, a: int, b: int, length: float, row_worth: float) -> float:
    """The factor on a border's density when rows repeat. `length` is that of its edges."""
    if row_worth >= 1:
        return 1.0
    width = (groups.mass[a] + groups.mass[b]) / (profiles.ceilings[a] + profiles.ceilings[b])
    return float(min(length / (USUAL_LENGTH * width), MAX_STRETCH) ** (STRETCH_POWER * (1 - row_worth)))


@step
def caution(one: Record, other: Record, bias: float, criteria: GapCriteria) -> float:
    """The factor on the limit where a dip is less to be trusted. The nodes are one from each group."""
    is_quiet = one.rows_to_skip > 0 and other.rows_to_skip > 0 and one.cluster == other.cluster
    # Hysteresis comes late, since a shallow dip takes many rows to show, and never keeps a false gap open.
    hysteresis = 1 + min(bias, 0.0) * criteria.maturity**3
    # The root of independence suits a ratio of densities, and the limit is on the root of that. Fitted.
    return hysteresis * math.sqrt(math.sqrt(criteria.independence)) * (QUIET_SHARE if is_quiet else 1.0)
