"""What the history tests do at each tick.

A tick gives every field six signals, each with two limits from `limits.py`. Past its usual limit, a signal
is pooled with those of other fields, since an incident moves several at once. Past its extreme limit, it is
enough alone.
"""

import math
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Record, Records, step
from eddyline.monitor import ticks
from eddyline.monitor.clock import HOUR
from eddyline.monitor.ticks import CALM_TICKS, LARGEST, pace
from eddyline.storage import MAX_COUNT, Array, Table

(
    JUMP,  # this tick against the five before the last
    STEP,  # the last ten against the last 150
    VOLATILITY,  # the mean size of the last five changes from tick to tick
    LEVEL,  # the last three against the long-run mean
    LONG_LEVEL,  # the last 50 against it, which averages away a field's usual spikes
    RESIDUAL,  # how far the last eight are from what the other fields predict
) = range(6)
SIGNALS = 6
LEVELS = [LEVEL, LONG_LEVEL]
POOLED = 3  # the first so many. A level or a residual wanders too much in a healthy stream to be pooled.
UP, DOWN = range(2)

RECENT, FAST, SLOW = range(3)  # the filters behind a jump and a step
# Each mean is exponential, over about so many ticks.
RECENT_SPAN, FAST_SPAN, SLOW_SPAN = 5.0, 10.0, 150.0
VOLATILITY_SPAN, LEVEL_SPAN, LONG_LEVEL_SPAN, RESIDUAL_SPAN = 5.0, 3.0, 50.0, 8.0

# A field adds the logs of how far its signals are past their usual limits to the pooled sum, up to this.
MAX_CONTRIBUTION = 1.0
# A field stops adding this many ticks after its alarm, or it would lower the bar for the rest.
POOLED_TICKS = 30
# A jump this many times any so far in a field's episode raises its alarm again.
GROSS = 3.0
# A mean of this many rows or more may move as far as one step between rows. That of fewer may move more.
NOISE_ROWS = 4.0
# A few ticks cannot show how far a correlated field's means stray, so theory allows this many errors.
SERIAL_ERRORS = 5.0
# An extreme limit is at least this many times that floor, and the hour's own limit.
EXTREME_MARGIN = 1.25
# One odd row is a glitch. A field is out alone only if both its last ticks are this share as far out.
SUSTAINED = 0.3
# A tick of this pace averages so many rows that it is never one odd row.
AVERAGED_PACE = 2
# After this many glitches in all fields at once, the pooled sum too counts only what is sustained.
MANY_GLITCHES = 4.5
# Nearly one day in two passes an hour's second highest maximum, so its limit is this much more...
HOURLY_MARGIN = 1.15
# ...and its maxima lose this share a day.
HOURLY_DECAY = 0.02
# A faulty field's residual understates its fault, since the others have been led to expect some of it.
DOUBT = 3.0

_REAL, _FINITE = Array(low=0, high=MAX_COUNT), 1e150
_VALUE = Array(low=-_FINITE, high=_FINITE)
_SIDES = Array(SIGNALS, 2, dtype=np.float32, low=-float(np.finfo(np.float32).max))
FIELD = Table(
    "fields",
    origin=_VALUE,  # its first tick. The rest are offsets from it, so that they fit in a float32.
    last=_VALUE,
    run=_REAL,  # ticks since the last break in the stream
    filters=Array(3, low=-_FINITE, high=_FINITE),
    signals=Array(SIGNALS, low=-_FINITE, high=_FINITE),
    sustained=Array(SIGNALS, low=0, high=_FINITE),  # how far out both of the last two ticks were
    residual=_VALUE,  # less what the other fields predict
    doubt=Array(low=0, high=_FINITE),  # how much of that the fields in episodes may have caused
    predictable=Array(dtype=np.bool_),  # they explain enough of it for a residual to say something new
    noise=Array(low=0, high=_FINITE),  # the mean squared step from row to row
    within=Array(low=0, high=_FINITE),  # the mean variance within a tick
    counts=Array(SIGNALS, low=0, high=MAX_COUNT),  # of the ticks that each signal has learned
    means=Array(SIGNALS, low=-_FINITE, high=_FINITE),
    squares=Array(SIGNALS, low=0, high=_FINITE),  # mean squared offsets from those
    block=_SIDES,  # each signal's extremes in this block. `DOWN` holds the negated minimum.
    hour=_SIDES,
    peak=_SIDES,  # since its alarm or episode began
    centres=Array(SIGNALS, low=-_FINITE, high=_FINITE),
    usual=_SIDES,  # the limits, as distances from the centres. Infinite while there are none.
    extreme=_SIDES,
    cause=Array(dtype=np.int64, low=0, high=SIGNALS - 1),  # the signal that is most out
    excess=Array(low=0, high=_FINITE),  # how many times its usual limit
    alone=Array(dtype=np.bool_),  # whether it is past its extreme limit
    unconfirmed=Array(dtype=np.bool_),  # it is, for one tick so far
    waits=Array(dtype=np.bool_),  # the last tick was unconfirmed, so it is learned only if this one is sound
    waiting=Array(SIGNALS, low=-_FINITE, high=_FINITE),  # that tick's signals
    raised=Array(dtype=np.bool_),
    moved=Array(dtype=np.bool_),  # it was raised for a move, and not for its volatility or residual
    fresh=Array(dtype=np.bool_),  # raised, and not yet reported
    held=Array(dtype=np.bool_),  # it is in an open episode, so nothing is learned from it
    age=_REAL,  # ticks since it was raised or held
    calm=_REAL,
)
TOTALS = Table(
    1,
    ticks=_REAL,
    pooled_limit=Array(low=0),
    ticks_over=_REAL,  # for so many in a row the pooled sum has been past that
    glitches=_REAL,  # times lately that it was for a single odd tick
    rows_per_tick=_REAL,
    hour=Array(dtype=np.int64, low=0, high=23),
    block_ticks=_REAL,
    block_seconds=_REAL,
    ticks_per_block=Array(low=1, high=MAX_COUNT),
    frozen=Array(dtype=np.bool_),  # levels and residuals are no longer learned
    covaried=_REAL,  # the weight of the ticks in the covariance
    residual_pause=_REAL,  # blocks for which residuals are learned and not tested
    fitted=Array(dtype=np.bool_),  # whether there are residuals
)
HOURLY = Array(24, "fields", POOLED, 2, 2, low=0)  # the two highest of each hour's maxima

# The planes of the regression, which is empty for wide rows. The last row of each holds the means.
PRODUCTS, WEIGHTS = range(2)


class HistoryArrays(NamedTuple):
    fields: Records  # of `FIELD`
    totals: Records  # one record of `TOTALS`
    hourly: Singles
    regression: Floats


@step
def follow(mean: float, value: float, rate: float) -> float:
    return mean + (value - mean) * min(rate, 1.0)


@step
def is_move(signal: int) -> bool:
    """Whether it tells of a move from one value to another."""
    return signal != VOLATILITY and signal != RESIDUAL


@step
def filter_field(field: Record, value: float, speed: float, restart: bool) -> None:
    filters, signals = field.filters, field.signals
    if restart:
        field.last, field.run = value, 0
        filters[RECENT] = filters[FAST] = filters[SLOW] = value
    # Until a filter has had its span of ticks, it is their plain mean.
    field.run += speed
    least = speed / field.run
    for signal in range(RESIDUAL):
        centre = filters[SLOW] if signal < POOLED else field.centres[signal]
        field.sustained[signal] = min(abs(value - centre), abs(field.last - centre))
    signals[JUMP] = value - filters[RECENT]
    filters[RECENT] = follow(filters[RECENT], field.last, max(speed / RECENT_SPAN, least))
    filters[FAST] = follow(filters[FAST], value, max(speed / FAST_SPAN, least))
    signals[STEP] = filters[FAST] - filters[SLOW]
    if not field.raised:  # if it followed a fault, the fault would seem to end
        reach = max(field.usual[STEP, UP], field.usual[STEP, DOWN]) if field.run > SLOW_SPAN else math.inf
        tame = min(max(field.last, filters[SLOW] - reach), filters[SLOW] + reach)
        filters[SLOW] = follow(filters[SLOW], tame, 1 / min(field.run / speed, SLOW_SPAN))
    signals[VOLATILITY] = follow(signals[VOLATILITY], abs(value - field.last), 1 / VOLATILITY_SPAN)
    signals[LEVEL] = follow(signals[LEVEL], value, speed / LEVEL_SPAN)
    rate = max(speed / LONG_LEVEL_SPAN, 1 / (field.counts[JUMP] + 1))
    signals[LONG_LEVEL] = follow(signals[LONG_LEVEL], value, rate)
    field.last = value


@step
def regress(fields: Records, regression: Floats, totals: Record, scratch: Floats) -> None:
    """Find each field's residual, and learn how the fields move together."""
    width, offsets, residuals = len(fields), scratch[0], scratch[1]
    if totals.fitted:
        weights = regression[WEIGHTS]
        for j in range(width):
            residuals[j] = fields[j].last - weights[width, j]
        for k in range(width):
            value = fields[k].last
            for j in range(width):
                residuals[j] -= weights[k, j] * value
        for j in range(width):
            field = fields[j]
            field.sustained[RESIDUAL] = min(abs(residuals[j]), abs(field.residual))
            field.residual = residuals[j]
            field.signals[RESIDUAL] = follow(field.signals[RESIDUAL], abs(residuals[j]), 1 / RESIDUAL_SPAN)
    # One faulty field upsets the residuals of all that it helps to predict.
    for j in range(width):
        fields[j].doubt = 0
    if any_in_episode(fields):
        for k in range(width):
            size = max(fields[k].signals[RESIDUAL], abs(fields[k].residual))
            for j in range(width if fields[k].raised or fields[k].held else 0):
                fields[j].doubt += DOUBT * abs(regression[WEIGHTS, k, j]) * size
        return
    if totals.frozen:
        return
    products = regression[PRODUCTS]
    totals.covaried += 1
    for j in range(width):
        offsets[j] = fields[j].last - products[width, j]
        products[width, j] += offsets[j] / totals.covaried
    for k in range(width):
        factor = offsets[k] * (1 - 1 / totals.covaried)
        for j in range(width):
            products[k, j] += factor * offsets[j]


@step
def any_in_episode(fields: Records) -> bool:
    found = False
    for j in range(len(fields)):
        found |= fields[j].raised | fields[j].held
    return found


@step
def serial_noise(field: Record, values: float) -> float:
    """The square of how far serial correlation alone may carry the mean of so many values."""
    extra_time = min(max(4 * field.within / (field.noise + 1e-300) - 2, 0.0), values)
    return float(SERIAL_ERRORS**2 * field.within * extra_time / values)


@step
def judge_field(
    field: Record, hourly: Singles, values: float, speed: float, with_residual: bool
) -> tuple[float, bool]:
    """Compare its signals with their limits. Returns its share of the pooled sum, and whether it is calm."""
    # A change smaller than the steps between rows is a matter for the cluster tests.
    noise = math.sqrt(max(field.noise * max(1.0, NOISE_ROWS / values), serial_noise(field, values)))
    product, calm = 1.0, True
    field.excess, field.alone, field.unconfirmed = 0, False, False
    for signal in range(SIGNALS if with_residual else RESIDUAL):
        offset = field.signals[signal] - field.centres[signal]
        side, size = UP if offset >= 0 else DOWN, abs(offset)
        floor = noise if signal != RESIDUAL else 0.0 if field.raised else field.doubt
        if size <= floor or size <= min(field.usual[signal, side], field.extreme[signal, side] / 2):
            continue
        if signal < POOLED:
            floor = max(floor, HOURLY_MARGIN * hourly[signal, side, 1])
        usual = max(field.usual[signal, side], floor)
        extreme = max(field.extreme[signal, side], EXTREME_MARGIN * floor)
        is_sustained = speed >= AVERAGED_PACE or field.sustained[signal] > SUSTAINED * size
        alone, excess = size > extreme and is_sustained, size / min(usual, extreme)
        field.unconfirmed |= size > extreme
        # Means lag behind the end of a fault, so the latest values can show it to be over.
        if signal < POOLED:
            latest = min(size, field.sustained[signal]) if speed >= AVERAGED_PACE and field.moved else size
            calm &= latest <= min(usual, extreme / EXTREME_MARGIN)
        elif is_sustained:
            latest = (
                min(size, field.sustained[signal]) if signal == LONG_LEVEL or speed >= AVERAGED_PACE else size
            )
            calm &= latest <= max(floor, extreme / 2)
        product *= max(size / usual, 1.0) if signal < POOLED else 1.0
        if not (alone or (signal < POOLED and excess > 1)):
            continue
        # A move from one value to another is the easiest to understand, so it is the cause if there is one.
        moves, moved = is_move(signal), is_move(field.cause)
        if field.excess == 0 or moves > moved or (moves == moved and excess > field.excess):
            field.cause = signal
        field.excess, field.alone = max(field.excess, min(excess, LARGEST)), field.alone or alone
    return math.log(product) if product > 1 else 0.0, calm


@step
def note_peaks(field: Record, signals: int) -> None:
    for signal in range(signals):
        for side in range(2):
            value = np.float32(field.signals[signal] if side == UP else -field.signals[signal])
            field.peak[signal, side] = max(field.peak[signal, side], value) if field.age else value


@step
def learn_signals(field: Record, values: Floats, signals: int) -> None:
    for signal in range(signals):
        value = values[signal]
        field.counts[signal] += 1
        rate, offset = 1 / field.counts[signal], value - field.means[signal]
        field.means[signal] += rate * offset
        field.squares[signal] += rate * ((1 - rate) * offset**2 - field.squares[signal])
        up, down = np.float32(value), np.float32(-value)
        block, hour = field.block[signal], field.hour[signal]
        block[UP], block[DOWN] = max(block[UP], up), max(block[DOWN], down)
        hour[UP], hour[DOWN] = max(hour[UP], up), max(hour[DOWN], down)


@step
def close_hour(fields: Records, hourly: Singles) -> None:
    for j in range(len(fields)):
        for signal in range(POOLED):
            for side in range(2):
                top, latest = hourly[j, signal, side], fields[j].hour[signal, side]
                first, second = top[0] * (1 - HOURLY_DECAY), top[1] * (1 - HOURLY_DECAY)
                top[0], top[1] = max(first, latest), max(second, min(first, latest))
                fields[j].hour[signal, side] = 0


@step
def update_signals(history: HistoryArrays, summary: Floats, tick: Record, scratch: Floats) -> None:
    fields, totals, speed = history.fields, history.totals[0], pace(tick.rows)
    hour = 0 if math.isnan(tick.now) else int(tick.now // HOUR) % 24
    if hour != totals.hour:
        close_hour(fields, history.hourly[totals.hour])
        totals.hour = hour
    totals.ticks, totals.block_ticks = totals.ticks + 1, totals.block_ticks + 1
    totals.block_seconds += tick.seconds
    totals.rows_per_tick += (tick.rows - totals.rows_per_tick) / min(totals.ticks, SLOW_SPAN)
    for j in range(len(fields)):
        field, values = fields[j], summary[ticks.SOUND, j]
        if values > 0:
            mean, is_first = summary[ticks.SUM, j] / values, field.counts[JUMP] == 0
            if is_first:
                field.origin, field.signals[LEVEL], field.signals[LONG_LEVEL] = mean, 0, 0
            filter_field(
                field, mean - field.origin, speed, is_first or (tick.after_break > 0 and not field.raised)
            )
    if history.regression.shape[2] > 1:
        regress(fields, history.regression, totals, scratch)


@step
def is_lasting(field: Record, speed: float) -> bool:
    """Whether both of its last ticks were far out, beside the size of its latest changes."""
    return bool(
        speed >= AVERAGED_PACE
        or field.sustained[JUMP] > SUSTAINED * field.signals[VOLATILITY] * VOLATILITY_SPAN / 2
    )


@step
def lower(field: Record) -> None:
    """The longer means forget the fault, or they would raise it again."""
    field.raised, field.alone, field.excess = False, False, 0
    filters, level = field.filters, field.signals[LEVEL]
    if abs(level - filters[SLOW]) < abs(filters[FAST] - filters[SLOW]):
        filters[FAST] = level
    field.signals[LONG_LEVEL] = filters[FAST]
    field.signals[VOLATILITY] = min(field.signals[VOLATILITY], field.means[VOLATILITY])


@step
def judge_fields(history: HistoryArrays, summary: Floats, tick: Record) -> bool:
    """Raise and lower the fields' alarms. Returns whether any changed."""
    fields, totals, speed = history.fields, history.totals[0], pace(tick.rows)
    pooled, lasting, any_alone, changed = 0.0, 0.0, False, False
    for j in range(len(fields)):
        field, values = fields[j], summary[ticks.SOUND, j]
        with_residual = field.predictable and totals.residual_pause == 0
        share, calm = judge_field(
            field, history.hourly[totals.hour, j], max(values, 1.0), speed, with_residual
        )
        field.calm = field.calm + speed if calm or values == 0 else 0
        if field.raised and field.calm >= 1.5 * CALM_TICKS:
            lower(field)
            changed = True
        elif values > 0 and field.age < POOLED_TICKS:
            pooled += min(share, MAX_CONTRIBUTION)
            lasting += min(share, MAX_CONTRIBUTION) * is_lasting(field, speed)
            any_alone |= field.alone and not field.raised
    totals.glitches += totals.ticks_over == 1 and lasting <= totals.pooled_limit / 2
    totals.ticks_over = totals.ticks_over + 1 if pooled > totals.pooled_limit else 0
    together = any_alone or (pooled if totals.glitches < MANY_GLITCHES else lasting) > totals.pooled_limit
    for j in range(len(fields)):
        field = fields[j]
        if field.raised:
            largest = max(field.peak[JUMP, UP], field.peak[JUMP, DOWN], field.usual[JUMP, UP])
            fires = field.age > POOLED_TICKS and abs(field.signals[JUMP]) > GROSS * largest
        else:
            fires = field.alone or (together and field.excess > 1 and not field.held)
        is_stuck = field.held and summary[ticks.CHANGES, j] == 0  # its episode has said so
        if fires and summary[ticks.SOUND, j] > 0 and not is_stuck:
            field.raised, field.fresh, field.calm, changed = True, True, 0, True
            field.moved = is_move(field.cause)
    return changed


@step
def learn_fields(history: HistoryArrays, summary: Floats, tick: Record) -> None:
    fields, totals = history.fields, history.totals[0]
    signals = SIGNALS if totals.fitted else RESIDUAL
    learned = POOLED if totals.frozen else RESIDUAL if any_in_episode(fields) else signals
    for j in range(len(fields)):
        field, values = fields[j], summary[ticks.SOUND, j]
        if field.raised or field.held:
            note_peaks(field, signals)
            field.age, field.waits = field.age + pace(tick.rows), False
        elif values > 0:
            if field.waits:
                learn_signals(field, field.waiting, learned)
            field.age, field.waits = 0, field.unconfirmed
            if field.waits:
                for signal in range(SIGNALS):
                    field.waiting[signal] = field.signals[signal]
                continue
            learn_signals(field, field.signals, learned)
            field.noise += (summary[ticks.SQUARED_STEPS, j] / values - field.noise) / field.counts[JUMP]
            field.within += (ticks.variance(summary, j) - field.within) / field.counts[JUMP]
