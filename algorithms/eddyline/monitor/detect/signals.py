"""The history tests' state, and the six signals that each tick gives every field."""

import math
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Record, Records, step
from eddyline.monitor import ticks
from eddyline.monitor.clock import HOUR
from eddyline.monitor.ticks import pace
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

# An hour's maxima lose this share a day.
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
