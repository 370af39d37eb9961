"""A table of cumulative-sum tests, with a cell for each group of rows and each thing measured in it.

A cell has a baseline, a normal range around its mean, and a stretch: the latest chunks, for as long as they
have lain beyond that range. A group is judged against its siblings, so that a change in every row is not
blamed on each group in turn.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel, step
from eddyline.icd3.significance import normal_tail, rate_test
from eddyline.monitor.detect.alarms import SUSPICIOUS
from eddyline.monitor.detect.comparison import GROWTH_ERRORS, MIN_GROWING_RATE, RANGE_MARGIN, WOBBLE

# A table has a row for each group and a column for each measure. Each cell holds these.
(
    ROWS,  # in the baseline
    MEAN,
    VARIANCE,
    CHUNKS,  # that the next two are means over
    SCATTER,  # the squared step from one chunk's mean to the next, over what independent rows would give
    CHUNK_ROWS,
    LAST_MEAN,
    LAST_ROWS,
    BELOW,  # the normal range, as distances from the mean
    ABOVE,
    STRETCH_ROWS,
    STRETCH_SUM,  # of offsets from the mean
    STRETCH_REST,  # the same rows' worth of the siblings' gaps, in their own units
    STRETCH_START,  # its first seq
    KEY,  # of its raised alarm, or 0
    GONE,  # the log odds that the change has ended
) = range(16)
STATISTICS = GONE + 1
# The planes of a chunk's tally.
COUNT, SUM, SQUARES = range(3)

# Values are clipped this many standard deviations beyond the normal range.
CLIP = 3.0
# A baseline is tested from the first of these many rows, and learns until it has the second.
MIN_ROWS, FULL_ROWS = 40, 8000
MAX_CHUNKS = 32
# One chunk counts for at most this many times the scatter so far, since it may be the start of a change.
MAX_SCATTER_STEP = 6.0
# A group has changed by itself only if its siblings moved less than this share as far.
MAX_REST = 0.4
RETURNED = 8.0
# A range does not grow towards a mean that is this many standard deviations farther than it could reach.
MAX_CHASED = 0.5


class Layout(NamedTuple):
    """What a table's groups and measures are like."""

    is_share: bool  # its values are 0 or 1
    families: Ints  # by group. Siblings share one, and the whole stream has -1
    # By group: the standard error that no number of rows removes, in standard deviations or as a share.
    wobbles: Floats
    least: Floats  # by measure: the least standard deviation
    times: Floats  # by measure: the correlation time of the whole stream's rows
    tested: Mask  # by cell
    learning: Mask


@step
def unit_of(cell: Floats, layout: Layout, m: int) -> float:
    """The cell's standard deviation, or 1 for a share."""
    return 1.0 if layout.is_share else max(math.sqrt(cell[VARIANCE]), layout.least[m])


@step
def beyond(cell: Floats, offset: float) -> float:
    return float(offset - min(max(offset, -cell[BELOW]), cell[ABOVE]))


@step
def chance(
    cell: Floats, layout: Layout, g: int, m: int, usual: float, share: float
) -> tuple[float, float, float]:
    """A row's variance, how many rows are worth one, and the variance that no number of rows removes."""
    variance = max(usual * (1 - usual), 0.0) if layout.is_share else unit_of(cell, layout, m) ** 2
    time = max(cell[SCATTER], 1 + (layout.times[m] - 1) * share)
    # Chunks that scatter more than chance explains may be wandering, which longer stretches do not average.
    excess = max(cell[SCATTER] - 1 - 3 * math.sqrt(2 / max(cell[CHUNKS], 1.0)), 0.0)
    wander = (
        variance * excess / max(2 * cell[CHUNK_ROWS], 1.0) + (RANGE_MARGIN * (cell[BELOW] + cell[ABOVE])) ** 2
    )
    if layout.is_share:
        return variance, time, wander + (2 * WOBBLE * variance) ** 2 + layout.wobbles[g] ** 2
    return variance, time, wander + variance * layout.wobbles[g] ** 2


@step
def evidence(cell: Floats, layout: Layout, g: int, m: int, rows: float, total: float, share: float) -> float:
    """The -log p of so many rows with this sum of offsets. It is 0 for a gap too small ever to matter."""
    gap = beyond(cell, total / rows)
    mean = cell[MEAN] + total / rows
    variance, time, wander = chance(cell, layout, g, m, mean - gap, share)
    if gap * gap < 4 * wander:
        return 0.0
    if layout.is_share:
        usual, of = min(max(mean - gap, 0.0), 1.0), cell[ROWS]
        by_count = abs(rate_test(min(max(mean, 0.0), 1.0) * rows, rows, usual * of, of, time, 1e9, 0.0))
        # The two sources of error add, so their evidence combines as a harmonic sum.
        return 1 / (1 / max(by_count, 1e-9) + 1 / normal_tail(gap * gap / wander))
    # Bernstein's bound, since clipped values may be as skewed as they like.
    spread = variance + abs(gap) * math.sqrt(variance) * CLIP / 3
    return normal_tail(gap * gap / (spread * time * (1 / rows + 1 / cell[ROWS]) + wander))


@step
def stands_out(cell: Floats, layout: Layout, m: int, rows: float, total: float, rest: float) -> bool:
    gap = beyond(cell, total / rows) / unit_of(cell, layout, m)
    return bool(rest / rows * gap < MAX_REST * gap * gap)


@step
def learn(cell: Floats, rows: float, total: float, squares: float) -> None:
    step_of_mean = total / (cell[ROWS] + rows)
    scatter = cell[ROWS] * cell[VARIANCE] + squares - step_of_mean * total
    cell[ROWS], cell[MEAN] = cell[ROWS] + rows, cell[MEAN] + step_of_mean
    cell[VARIANCE] = max(scatter / cell[ROWS], 0.0)


@step
def learn_scatter(cell: Floats, layout: Layout, m: int, rows: float, total: float, is_live: bool) -> None:
    mean = cell[MEAN] + total / (cell[ROWS] + rows)
    variance = mean * (1 - mean) + 1 / rows if layout.is_share else unit_of(cell, layout, m) ** 2
    now = cell[MEAN] + total / rows
    if cell[LAST_ROWS]:
        scatter = (now - cell[LAST_MEAN]) ** 2 / (variance * (1 / rows + 1 / cell[LAST_ROWS]))
        limit = MAX_SCATTER_STEP * max(cell[SCATTER], 1.0) if is_live else math.inf
        cell[CHUNKS] += 1
        cell[SCATTER] += (min(scatter, limit) - cell[SCATTER]) / cell[CHUNKS]
        cell[CHUNK_ROWS] += (rows - cell[CHUNK_ROWS]) / cell[CHUNKS]
    cell[LAST_MEAN], cell[LAST_ROWS] = now, rows


@step
def grow(cell: Floats, layout: Layout, m: int, rows: float, total: float, most: float) -> None:
    """Stretch the range towards a mean, by at most `most` standard deviations or widths."""
    gap, mean = beyond(cell, total / rows), cell[MEAN]
    unit = max(min(mean, 1 - mean), MIN_GROWING_RATE) if layout.is_share else unit_of(cell, layout, m)
    error = math.sqrt(unit / rows) if layout.is_share else unit / math.sqrt(rows)
    wanted, allowed = abs(gap) - GROWTH_ERRORS * error, most * max(unit, cell[BELOW] + cell[ABOVE])
    # A small group takes several chunks to show a fault, and the range must not catch up with it meanwhile.
    if 0 < wanted < 2 * allowed + MAX_CHASED * error * math.sqrt(rows):
        cell[ABOVE if gap > 0 else BELOW] += min(wanted, allowed)


@step
def clear_stretch(cell: Floats) -> None:
    cell[STRETCH_ROWS] = cell[STRETCH_SUM] = cell[STRETCH_REST] = cell[KEY] = cell[GONE] = 0


@step
def follow(cell: Floats, layout: Layout, g: int, m: int, rows: float, total: float, share: float) -> None:
    """Page's cumulative sum for the end of a change, between its own mean and the normal one."""
    offset = cell[STRETCH_SUM] / max(cell[STRETCH_ROWS], 1.0)
    drift, gap = beyond(cell, offset), beyond(cell, total / rows)
    variance, time, _ = chance(cell, layout, g, m, cell[MEAN] + offset - drift / 2, share)
    odds = rows * (drift / 2 - gap) * drift / (time * variance + 1e-300)
    cell[GONE] = min(max(cell[GONE] + odds, 0.0), 2 * RETURNED) if drift else 2 * RETURNED
    if cell[GONE] > RETURNED and evidence(cell, layout, g, m, rows, total, share) < SUSPICIOUS / 2:
        clear_stretch(cell)
    elif cell[GONE] == 0 or cell[GONE] > RETURNED:
        kept = 1 - 1 / 8
        cell[STRETCH_ROWS], cell[STRETCH_SUM] = (
            kept * cell[STRETCH_ROWS] + rows,
            kept * cell[STRETCH_SUM] + total,
        )


@step
def extend(
    cell: Floats, layout: Layout, g: int, m: int, chunk: tuple[float, float, float], share: float, seq: int
) -> float:
    """Add a chunk's rows, sum and siblings' gap to the stretch, or start again. Returns its -log p."""
    rows, total, rest = chunk
    found = evidence(cell, layout, g, m, rows, total, share)
    if cell[STRETCH_ROWS]:
        joint = evidence(cell, layout, g, m, cell[STRETCH_ROWS] + rows, cell[STRETCH_SUM] + total, share)
        if joint > 0 and joint + 1 > found:
            found = joint
        else:
            clear_stretch(cell)
    if found > 0:
        cell[STRETCH_START] = cell[STRETCH_START] if cell[STRETCH_ROWS] else seq
        cell[STRETCH_ROWS], cell[STRETCH_SUM] = cell[STRETCH_ROWS] + rows, cell[STRETCH_SUM] + total
        cell[STRETCH_REST] += rest
    return found


@kernel
def siblings_gaps(table: Floats, tally: Floats, layout: Layout) -> Floats:
    """For each cell, its siblings' mean gap in their own units, times its rows. NaN if they have few."""
    groups, measures = tally[COUNT].shape
    own, sums = np.zeros((groups, measures, 2)), np.zeros((layout.families.max() + 2, measures, 2))
    for g in range(groups):
        for m in range(measures):
            cell, rows = table[g, m], tally[COUNT, g, m]
            if rows and cell[ROWS] >= MIN_ROWS:
                own[g, m, 0] = rows
                own[g, m, 1] = rows * beyond(cell, tally[SUM, g, m] / rows) / unit_of(cell, layout, m)
                sums[layout.families[g], m, 0] += rows
                sums[layout.families[g], m, 1] += own[g, m, 1]
    rest = np.zeros((groups, measures))
    for g in range(1, groups):
        for m in range(measures):
            rows = sums[layout.families[g], m, 0] - own[g, m, 0]
            total = sums[layout.families[g], m, 1] - own[g, m, 1]
            rest[g, m] = own[g, m, 0] * total / rows if 2 * rows > own[g, m, 0] else math.nan
    return rest


@kernel
def judge(
    table: Floats, tally: Floats, arrays: tuple[Any, ...], seq: int, growth: float, pinned: bool
) -> Floats:
    """Take in a chunk. Returns the -log p of each cell that stands out and has no alarm yet."""
    layout = Layout(*arrays)
    rest, found = siblings_gaps(table, tally, layout), np.zeros(tally[COUNT].shape)
    for g in range(found.shape[0]):
        for m in range(found.shape[1]):
            cell, rows, total = table[g, m], tally[COUNT, g, m], tally[SUM, g, m]
            if not rows or not (layout.tested[g, m] or layout.learning[g, m] or cell[KEY]):
                continue
            share, own = rows / max(tally[COUNT, 0, m], rows), 0.0
            if cell[KEY]:
                follow(cell, layout, g, m, rows, total, share)
                continue
            if cell[ROWS] >= MIN_ROWS:
                if layout.learning[g, m] and growth:
                    grow(cell, layout, m, rows, total, growth)
                gap = rest[g, m] if rest[g, m] == rest[g, m] else total / unit_of(cell, layout, m)
                own = extend(cell, layout, g, m, (rows, total, gap), share, seq)
            stretch_rows, stretch_sum = cell[STRETCH_ROWS], cell[STRETCH_SUM]
            if own and layout.tested[g, m]:
                found[g, m] = own * stands_out(cell, layout, m, stretch_rows, stretch_sum, cell[STRETCH_REST])
            if not layout.learning[g, m]:
                continue
            if stretch_rows > rows and growth:
                grow(cell, layout, m, stretch_rows, stretch_sum, growth)
            if own < SUSPICIOUS and cell[ROWS] >= MIN_ROWS and cell[CHUNKS] < MAX_CHUNKS:
                learn_scatter(cell, layout, m, rows, total, True)
            if own < SUSPICIOUS / 2 and cell[ROWS] < (5 * MIN_ROWS if pinned else FULL_ROWS):
                before = cell[MEAN]
                learn(cell, rows, total, tally[SQUARES, g, m])
                moved = cell[MEAN] - before  # the stretch and the range's ends stay where they are
                cell[STRETCH_SUM] -= moved * stretch_rows
                cell[BELOW] = max(cell[BELOW] + moved, 0.0) if cell[BELOW] else 0.0
                cell[ABOVE] = max(cell[ABOVE] - moved, 0.0) if cell[ABOVE] else 0.0
    return found


@kernel
def compare(table: Floats, tally: Floats, arrays: tuple[Any, ...]) -> Floats:
    """The -log p of each cell that stands out in these rows alone. Nothing is changed."""
    layout = Layout(*arrays)
    rest, found = siblings_gaps(table, tally, layout), np.zeros(tally[COUNT].shape)
    for g in range(found.shape[0]):
        for m in range(found.shape[1]):
            cell, rows, total = table[g, m], tally[COUNT, g, m], tally[SUM, g, m]
            if rows and cell[ROWS] >= MIN_ROWS and stands_out(cell, layout, m, rows, total, rest[g, m]):
                found[g, m] = evidence(cell, layout, g, m, rows, total, rows / max(tally[COUNT, 0, m], rows))
    return found


@kernel
def absorb(table: Floats, tally: Floats, arrays: tuple[Any, ...], is_chunk: bool) -> None:
    """Learn from normal rows: first the means from all of them, and then how each chunk varies."""
    layout = Layout(*arrays)
    for g in range(table.shape[0]):
        for m in range(table.shape[1]):
            cell, rows, total = table[g, m], tally[COUNT, g, m], tally[SUM, g, m]
            if rows and not is_chunk:
                learn(cell, rows, total, tally[SQUARES, g, m])
            elif rows and cell[ROWS] >= MIN_ROWS:
                learn_scatter(cell, layout, m, rows, total, False)
                grow(cell, layout, m, rows, total, math.inf)


@step
def add_values(tally: Floats, bounds: Floats, values: Floats, g: int) -> None:
    """`bounds` are each cell's mean, and the least and greatest offsets from it."""
    counts, sums, squares = tally[COUNT, g], tally[SUM, g], tally[SQUARES, g]
    centres, lows, highs = bounds[0, g], bounds[1, g], bounds[2, g]
    for m in range(len(values)):
        offset = min(max(values[m] - centres[m], lows[m]), highs[m])
        present = values[m] == values[m]
        offset = offset if present else 0.0
        counts[m], sums[m], squares[m] = counts[m] + present, sums[m] + offset, squares[m] + offset * offset


@kernel
def _bounds(table: Floats, least: Floats) -> Floats:
    bounds = np.empty((3, table.shape[0], table.shape[1]))
    for g in range(table.shape[0]):
        for m in range(table.shape[1]):
            cell = table[g, m]
            reach = CLIP * max(math.sqrt(cell[VARIANCE]), least[m]) if cell[ROWS] >= MIN_ROWS else math.inf
            bounds[0, g, m], bounds[1, g, m], bounds[2, g, m] = (
                cell[MEAN],
                -cell[BELOW] - reach,
                cell[ABOVE] + reach,
            )
    return bounds


@kernel
def tally_values(table: Floats, least: Floats, values: Floats, groups: Ints) -> Floats:
    """`groups` lists each row's groups, with -1 for none. NaN values are left out."""
    bounds, tally = _bounds(table, least), np.zeros((3, table.shape[0], table.shape[1]))
    _add_rows(tally, bounds, values, groups)
    return tally


@step
def _add_rows(tally: Floats, bounds: Floats, values: Floats, groups: Ints) -> None:
    for row in range(len(values)):
        for k in range(groups.shape[1]):
            if groups[row, k] >= 0:
                add_values(tally, bounds, values[row], groups[row, k])


@kernel
def tally_deviations(table: Floats, means: Floats, least: Floats, values: Floats) -> Floats:
    """Of the values' distances from the whole stream's means, where those are known."""
    centres, distances = np.empty(len(least)), np.empty(values.shape)
    for m in range(len(least)):
        centres[m] = means[0, m, MEAN] if means[0, m, ROWS] >= MIN_ROWS else math.nan
    for row in range(len(values)):
        for m in range(len(least)):
            distances[row, m] = abs(values[row, m] - centres[m])
    return tally_values(table, least, distances, np.zeros((len(values), 1), np.int64))


@kernel
def tally_shares(table: Floats, hits: Floats, rows: Floats) -> Floats:
    tally = np.empty((3, table.shape[0], table.shape[1]))
    for g in range(table.shape[0]):
        for m in range(table.shape[1]):
            mean, hit, count = table[g, m, MEAN], hits[g, m], rows[g, m]
            tally[COUNT, g, m], tally[SUM, g, m] = count, hit - count * mean
            tally[SQUARES, g, m] = hit * (1 - 2 * mean) + count * mean**2
    return tally
