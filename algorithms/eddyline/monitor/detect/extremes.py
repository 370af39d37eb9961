"""Learns the moments and extremes of the history tests' signals, from which their limits are set."""

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import Record, step
from eddyline.monitor import ticks
from eddyline.monitor.detect.signals import (
    DOWN,
    JUMP,
    POOLED,
    RESIDUAL,
    SIGNALS,
    UP,
    HistoryArrays,
    any_in_episode,
)
from eddyline.monitor.ticks import pace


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
