"""Compares the history tests' signals with their limits, and raises and lowers the fields' alarms.

Past its usual limit, a signal is pooled with those of other fields, since an incident moves several at once.
Past its extreme limit, it is enough alone.
"""

import math

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Record, step
from eddyline.monitor import ticks
from eddyline.monitor.detect.signals import (
    DOWN,
    FAST,
    JUMP,
    LEVEL,
    LONG_LEVEL,
    POOLED,
    RESIDUAL,
    SIGNALS,
    SLOW,
    UP,
    VOLATILITY,
    VOLATILITY_SPAN,
    HistoryArrays,
)
from eddyline.monitor.ticks import CALM_TICKS, LARGEST, pace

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
# Nearly one day in two passes an hour's second highest maximum, so its limit is this much more.
HOURLY_MARGIN = 1.15


@step
def is_move(signal: int) -> bool:
    """Whether it tells of a move from one value to another."""
    return signal != VOLATILITY and signal != RESIDUAL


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
