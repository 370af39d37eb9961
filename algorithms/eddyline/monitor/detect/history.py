"""History tests: has a field ever moved like this, or been here, at this time of day?

`signals.py`, `excesses.py` and `extremes.py` have what is done at each tick. This is the upkeep between
ticks, and the alarms.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Record, Records, step
from eddyline.icd3.scaling import WIDE
from eddyline.monitor.clock import DAY
from eddyline.monitor.detect import limits
from eddyline.monitor.detect import signals as s
from eddyline.monitor.detect.alarms import Alarm, Ending, Test, threshold
from eddyline.monitor.detect.excesses import POOLED_TICKS
from eddyline.monitor.detect.limits import NEVER
from eddyline.monitor.ticks import CALM_TICKS, ROWS_PER_PACE
from eddyline.storage import Array, require

TESTS: tuple[Test, ...] = ("jump", "step", "volatility", "level", "level", "residual")

# The past is kept as each signal's extremes in this many blocks of ticks. Blocks double in length as the
# stream goes on, until each is a day. On a very slow stream that is too few ticks, so they are longer.
BLOCKS = 24
FIRST_BLOCK_TICKS = 4
MIN_FULL_BLOCK_TICKS = 256
# After an adoption, the regression needs this many blocks to learn how the fields now move together.
RESIDUAL_PAUSE = 3
# This many times the usual limit is a fault in its own right, even just after another.
GROSS_EXCESS = 10.0


@step
def is_block_due(totals: Record) -> bool:
    is_full = totals.block_ticks >= MIN_FULL_BLOCK_TICKS and totals.block_seconds >= DAY
    return bool(is_full or totals.block_ticks >= totals.ticks_per_block)


@dataclass
class History:
    """An alarm's key is its field."""

    fields: Annotated[Records, s.FIELD]
    totals: Annotated[Records, s.TOTALS]
    hourly: Annotated[Singles, s.HOURLY]
    regression: Annotated[Floats, Array(2, None, None, low=-1e150, high=1e150)]
    blocks: Annotated[Singles, Array(None, "fields", s.SIGNALS, 2, low=NEVER, high=-NEVER)]

    @classmethod
    def empty(cls, width: int) -> Self:
        side = width if width <= WIDE else 0
        history = cls(
            np.zeros(width, s.FIELD.dtype),
            np.zeros(1, s.TOTALS.dtype),
            np.zeros((24, width, s.POOLED, 2, 2), np.float32),
            np.zeros((2, side + 1, side)),
            np.zeros((0, width, s.SIGNALS, 2), np.float32),
        )
        history.totals["ticks_per_block"] = FIRST_BLOCK_TICKS
        history._forget(slice(None), slice(None))
        return history

    def check_loaded(self) -> None:
        width = len(self.fields)
        require(self.regression.shape[1:] in ((1, 0), (width + 1, width)), "its regression is malformed")
        require(len(self.blocks) <= BLOCKS, "it has too many blocks")

    def widened(self) -> Self:
        """With one more field."""
        new, side = self.empty(1), self.regression.shape[2]
        regression = (
            np.insert(np.insert(self.regression, side, 0, axis=1), side, 0, axis=2)
            if side
            else self.regression
        )
        blank = np.full((len(self.blocks), *new.blocks.shape[1:]), NEVER, np.float32)
        fields, hourly = (
            np.concatenate([self.fields, new.fields]),
            np.concatenate([self.hourly, new.hourly], axis=1),
        )
        return type(self)(
            fields, self.totals, hourly, regression, np.concatenate([self.blocks, blank], axis=1)
        )

    @property
    def deviations(self) -> Floats:
        """About each field's standard deviation from row to row: its slow movement, and its noise."""
        within = np.maximum(self.fields["within"], self.fields["noise"] / 2)
        deviations: Floats = np.sqrt(self.fields["squares"][:, s.LEVEL] + within)
        return deviations

    def close_block(self) -> None:
        totals = self.totals[0]
        self.blocks = np.concatenate([self.blocks, self.fields["block"][None]])
        if len(self.blocks) > BLOCKS:
            if totals["block_ticks"] >= MIN_FULL_BLOCK_TICKS and totals["block_seconds"] >= 0.7 * DAY:
                self._drop_oldest_block()
            else:
                pairs = np.maximum(self.blocks[:-1:2], self.blocks[1::2])
                self.blocks = np.concatenate([pairs, self.blocks[-1:]])
                totals["ticks_per_block"] = 2 * totals["block_ticks"]
        self.fields["block"], totals["block_ticks"], totals["block_seconds"] = NEVER, 0, 0
        totals["residual_pause"] = max(totals["residual_pause"] - 1, 0)
        totals["fitted"] |= limits.fit_regression(self.regression, totals["covaried"], self.fields)

    def set_limits(self, false_event_rate: float, seconds_per_row: float, numbers: int) -> None:
        rows = max(float(self.totals["rows_per_tick"][0]), 1.0)
        neg_log_p = threshold(false_event_rate, rows, rows * seconds_per_row)
        deviations = math.sqrt(2 * (neg_log_p + math.log(s.SIGNALS * numbers)))
        blocks = np.concatenate([self.blocks, self.fields["block"][None]])
        self.totals["pooled_limit"] = limits.pooled_limit(numbers, rows * seconds_per_row)
        limits.set_limits(self.fields, blocks, deviations, rows)

    def take_alarms(self, next_seq: int) -> list[Alarm]:
        """The new ones, the plainest first. Fields that were raised together share their figures."""
        fields = self.fields
        caught = np.flatnonzero(fields["fresh"])
        if not len(caught):
            return []
        fields["fresh"] = False
        own = fields[caught]
        figures = np.array([self._figures(fields[j]) for j in caught])
        figures = np.column_stack([figures, self.deviations[caught]])
        sizes = np.abs(figures[:, 1] - figures[:, 0]) / np.maximum(figures[:, 2], 1e-30)
        # The plainest change is both large and far past its limit.
        order = np.lexsort((-sizes * own["excess"], own["cause"] == s.RESIDUAL))
        caught, figures, sizes = caught[order], figures[order], sizes[order]
        alarms = [self._alarm(j, next_seq) for j in caught.tolist()]
        for k, alarm in enumerate(alarms):
            alike = [i for i in np.roll(np.arange(len(alarms)), -k)[:20] if _alike(alarms[i], alarm)]
            alarm.fields, alarm.figures = caught[alike].tolist(), figures[alike]
            alarm.size = float(sizes[k])
        return alarms

    def is_raised(self, key: int) -> bool:
        return bool(self.fields["raised"][key])

    def end(self, keys: list[int], ending: Ending) -> None:
        # A field that is still out on its own account will raise its alarm again, under its own name.
        self.fields["raised"][keys] = False
        changed = [j for j in sorted({*keys, *ending.fields}) if self.fields["counts"][j, s.JUMP]]
        if ending.adopted and changed:
            for j in changed:
                self._settle(self.fields[j])
            self._relearn_regression()

    @staticmethod
    def _settle(field: Record) -> None:
        """Its new level is normal now, and so are moves as large as those of its episode."""
        block, level = field["block"], field["last"]
        block[s.LEVELS] = np.maximum(block[s.LEVELS], [level, -level])
        block[: s.RESIDUAL] = np.maximum(block[: s.RESIDUAL], field["peak"][: s.RESIDUAL])
        field["filters"] = field["signals"][s.LEVELS] = level
        field["raised"] = False

    def forget_field(self, j: int) -> None:
        """For a field whose scale has changed altogether."""
        self._forget(j, slice(None))
        self.hourly[:, j], self.fields["hour"][j] = 0, 0
        self.fields["raised"][j] = self.fields["unconfirmed"][j] = False
        self._relearn_regression()

    def _relearn_regression(self) -> None:
        totals = self.totals[0]
        kept = min(totals["ticks_per_block"] / max(totals["covaried"], 1), 0.5)
        self.regression[s.PRODUCTS, :-1] *= kept
        totals["covaried"], totals["residual_pause"] = totals["covaried"] * kept, RESIDUAL_PAUSE

    def _forget(self, fields: int | slice, signals: int | slice) -> None:
        for name, value in (("counts", 0), ("block", NEVER), ("usual", np.inf), ("extreme", np.inf)):
            self.fields[name][fields, signals] = value
        self.blocks[:, fields, signals] = NEVER

    def _drop_oldest_block(self) -> None:
        kept, oldest = 1 - 1 / BLOCKS, self.blocks[0]
        self.blocks = self.blocks[1:]
        self.totals["glitches"] *= kept
        learning = slice(s.POOLED if self.totals["frozen"][0] else s.SIGNALS)
        self.fields["counts"][:, learning] *= kept
        if self.totals["frozen"][0]:
            self.blocks[-1, :, s.POOLED :] = oldest[:, s.POOLED :]
        else:
            self.regression[s.PRODUCTS, :-1] *= kept
            self.totals["covaried"] *= kept

    def _alarm(self, j: int, next_seq: int) -> Alarm:
        field, rows = self.fields[j], max(float(self.totals["rows_per_tick"][0]), 1.0)
        # A tick of many rows counts as several, so a span of such ticks is never under two of them.
        rows_per_span = max(rows * 2 / CALM_TICKS, min(rows, ROWS_PER_PACE))
        recently = CALM_TICKS / 2 if field["excess"] > GROSS_EXCESS else POOLED_TICKS
        return Alarm(
            "history",
            j,
            TESTS[field["cause"]],
            math.log1p(field["counts"][field["cause"]]),  # all that is known of a new extreme is its rank
            max(next_seq - round(CALM_TICKS * rows_per_span), 0),
            absent_at=next_seq - round(recently * rows_per_span),
        )

    @staticmethod
    def _figures(field: Record) -> tuple[float, float]:
        """The normal value that the signal which fired was measured from, and the value now."""
        if field["cause"] == s.VOLATILITY:
            return field["means"][s.VOLATILITY], field["signals"][s.VOLATILITY]
        normal = {
            s.JUMP: field["last"] - field["signals"][s.JUMP],
            s.STEP: field["filters"][s.SLOW],
            s.LEVEL: field["centres"][s.LEVEL],
            s.LONG_LEVEL: field["centres"][s.LONG_LEVEL],
            s.RESIDUAL: field["last"] - field["residual"],
        }[field["cause"]]
        return field["origin"] + normal, field["origin"] + field["last"]


def _alike(one: Alarm, other: Alarm) -> bool:
    """Whether their figures are of one kind, and so can be listed in one event."""
    return one.test == other.test or {one.test, other.test} <= {"jump", "step", "level"}
