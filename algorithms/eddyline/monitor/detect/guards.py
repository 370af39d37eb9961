"""Field guards: values far out of range, a spike at one value, and a stuck, missing or new field."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import Record, Records, kernel, step
from eddyline.monitor import ticks
from eddyline.monitor.detect.alarms import Alarm, Ending, Test
from eddyline.monitor.schema import CATEGORY, LEFT_OUT, NUMBER
from eddyline.monitor.ticks import CALM_TICKS, LARGEST, pace
from eddyline.storage import MAX_COUNT, Array, Table

RANGE, STUCK, MISSING, SPIKE, NEW = range(5)
TESTS: tuple[Test, ...] = ("range", "stuck", "missing", "spike", "new_field")
GUARDS = len(TESTS)

# A field is guarded once it has had this many values.
MIN_VALUES = 200
# A fence is this many times as far from the mean as the farthest value so far on its side.
FENCE = 10.0
# Fewer values outside than this are glitches, not a drift. They are counted over about `WINDOW` rows.
MIN_OUTSIDE = 2.5
WINDOW = 128
FORGOTTEN = 0.1
VALUES_DUE = 8.0
# A field is stuck after this many times its longest run of one value, and at least `MIN_RUN` rows.
RUN_FACTOR = 3.0
MIN_RUN = 20
# A run longer than any of n others is common while n is small, so the factor is raised by this over n.
YOUNG_RUNS = 300.0
# A field with fewer runs than this is as good as constant.
MIN_RUNS = 20
# The missing rate that any field is allowed.
MIN_MISSING_RATE = 0.005
# A missing rate is learned this many rows later, so that a rise cannot lift its own limit.
MISSING_DELAY = 500
# The share of the highest missing rate that is forgotten in that many rows.
MISSING_DECAY = 0.01
# A category that changes in fewer of its rows than this may rest at one value for good reason.
MIN_CHANGING = 0.04
# A spike is one value, such as a default or a cap, in this share of a trial's values, plus twice the highest
# share so far. The first trials only learn.
MIN_SPIKE, TRIAL_VALUES, FIRST_TRIALS = 0.1, 200, 3
# A field is new once it has had this many values, unless it is in fewer of the rows than this.
NEW_VALUES, MIN_NEW_SHARE = 20, 0.01

_REAL, _VALUE = Array(low=0, high=MAX_COUNT), Array(low=-2 * LARGEST, high=2 * LARGEST)
_RATE = Array(low=0, high=1)
GUARD = Table(
    "fields",
    role=Array(dtype=np.int64, low=NUMBER, high=LEFT_OUT),
    rows=_REAL,  # since its first value
    is_news=Array(dtype=np.bool_),  # it has yet to be announced
    sightings=_REAL,  # of a new field
    absence=_REAL,  # rows since the last
    values=_REAL,  # how many it has learned
    mean=_VALUE,
    low=_VALUE,
    high=_VALUE,
    outside=_REAL,  # recent values beyond the fences
    outside_low=_VALUE,  # the extremes of the ticks that had any
    outside_high=_VALUE,
    outside_count=_REAL,  # since they began, and the rows that they were spread over
    outside_rows=_REAL,
    pause=_REAL,  # rows since the last
    runs=_REAL,
    longest_run=_REAL,
    stuck_for=_REAL,  # the rows in the run that last raised the alarm
    trials=_REAL,
    trial_values=_REAL,
    trial_hits=_REAL,
    trial_changes=_REAL,
    spike=_RATE,  # the candidate's share in the last trial
    highest_spike=_RATE,
    missing=_RATE,  # over about `WINDOW` rows
    usual_missing=_RATE,
    highest_missing=_RATE,
    alarm_rows=_REAL,  # since the alarm was raised, and the missing ones among them
    alarm_missing=_REAL,
    pending_missing=Array(2, low=0, high=1),  # the highest in this delay, and in the one before
    pending_rows=_REAL,
    raised=Array(GUARDS, dtype=np.uint8),
    fresh=Array(GUARDS, dtype=np.uint8),  # raised, and not yet reported
    calm=Array(GUARDS, low=0, high=MAX_COUNT),
)


@step
def latch(field: Record, guard: int, alarming: bool, calm: bool, rows: float) -> bool:
    """Raise an alarm at once, and lower it after a calm. Returns whether it changed."""
    was = field.raised[guard] > 0
    field.calm[guard] = field.calm[guard] + pace(rows) if calm and not alarming else 0
    field.raised[guard] = alarming or (was and field.calm[guard] < CALM_TICKS)
    field.fresh[guard] |= alarming and not was
    return bool(field.raised[guard] != was)


@step
def guard_range(field: Record, summary: Floats, j: int, rows: float, threshold: float, held: bool) -> bool:
    outside, present = summary[ticks.OUTSIDE, j], summary[ticks.PRESENT, j]
    is_constant, changed = field.low == field.high, False
    if outside + field.outside + field.raised[RANGE] > 0:
        if field.outside == 0:
            field.outside_low = field.outside_high = field.mean
            field.outside_count = field.outside_rows = 0
        if outside > 0:
            field.outside_low = min(field.outside_low, summary[ticks.LOWEST, j])
            field.outside_high = max(field.outside_high, summary[ticks.HIGHEST, j])
            field.outside_count, field.outside_rows = (
                field.outside_count + outside,
                field.outside_rows + field.pause + rows,
            )
        field.pause = 0 if outside > 0 else field.pause + rows
        field.outside = max(field.outside * math.exp(-rows / WINDOW), 1e-300) + outside
        # A constant field may be a rare flag. By chance, a value falls in the window this often.
        by_chance = threshold / math.log1p(field.values / max(rows, WINDOW)) if is_constant else 0.0
        alarming = outside > 0 and field.outside >= max(MIN_OUTSIDE, by_chance)
        # Sporadic values have stopped only once many more of them were due.
        has_stopped = field.pause * field.outside_count > VALUES_DUE * (field.outside_rows + WINDOW / 2)
        changed = latch(field, RANGE, alarming, has_stopped, rows)
        if not field.raised[RANGE] and (changed or field.outside < FORGOTTEN):
            field.outside = field.pause = 0
            if is_constant:  # nothing is impossible for a field that has no scale yet
                field.low, field.high = field.outside_low, field.outside_high
    if present > 0 and outside == 0 and not (held and field.values >= MIN_VALUES):
        lowest, highest = summary[ticks.LOWEST, j], summary[ticks.HIGHEST, j]
        field.low = min(field.low, lowest) if field.values else lowest
        field.high = max(field.high, highest) if field.values else highest
        field.values += present
        if summary[ticks.SOUND, j]:
            field.mean += (
                (summary[ticks.SUM, j] / summary[ticks.SOUND, j] - field.mean) * present / field.values
            )
        field.mean = min(max(field.mean, field.low), field.high)
    set_fences(field, summary, j, threshold < math.inf)
    return changed


@step
def set_fences(field: Record, summary: Floats, j: int, testing: bool) -> None:
    if field.role != NUMBER:  # with no sound values, it has no history
        summary[ticks.LOW_FENCE, j], summary[ticks.HIGH_FENCE, j] = LARGEST, -LARGEST
        return
    below, above, is_guarded = field.mean - field.low, field.high - field.mean, field.values >= MIN_VALUES
    low = field.mean - max(FENCE * below, above)
    if 0 <= field.low < field.high:  # a plainly negative count or amount is a code for an error
        low = max(low, (field.low - field.high) / FENCE)
    summary[ticks.LOW_FENCE, j] = low if testing and is_guarded else -LARGEST
    summary[ticks.HIGH_FENCE, j] = (
        field.mean + max(FENCE * above, below) if testing and is_guarded else LARGEST
    )


@kernel
def run_limit(longest: float, runs: float) -> float:
    return max(longest * (RUN_FACTOR + YOUNG_RUNS / max(runs, 1.0)), MIN_RUN)


@step
def guard_runs(field: Record, summary: Floats, j: int, rows: float, threshold: float) -> bool:
    run = max(summary[ticks.RUN, j], summary[ticks.LONGEST_RUN, j])
    is_guarded = threshold < math.inf and field.runs >= MIN_RUNS and field.values >= MIN_VALUES
    is_guarded &= field.role == NUMBER or field.runs >= MIN_CHANGING * field.values
    alarming = is_guarded and run > run_limit(field.longest_run, field.runs)
    field.stuck_for = run if alarming else field.stuck_for
    changed = (alarming or field.raised[STUCK] > 0) and latch(field, STUCK, alarming, True, rows)
    if not field.raised[STUCK]:
        # The count of runs starts again when a stuck value is accepted, so that its run is not learned.
        field.longest_run = max(field.longest_run, summary[ticks.LONGEST_RUN, j] * (field.runs > 0))
        field.runs += summary[ticks.CHANGES, j] if field.runs else min(summary[ticks.CHANGES, j], 1)
    is_armed = is_guarded and not field.raised[STUCK]
    summary[ticks.RUN_LIMIT, j] = run_limit(field.longest_run, field.runs) if is_armed else LARGEST
    return bool(changed)


@step
def guard_spike(field: Record, summary: Floats, j: int, testing: bool, held: bool) -> bool:
    """A common value is likely to come twice in a row, so each trial measures the latest that did."""
    field.trial_values += summary[ticks.PRESENT, j]
    field.trial_hits += summary[ticks.HITS, j]
    field.trial_changes += summary[ticks.CHANGES, j]
    if field.trial_values < TRIAL_VALUES:
        return False
    was, limit = field.raised[SPIKE] > 0, MIN_SPIKE + 2 * field.highest_spike
    field.spike, repeats = (
        min(field.trial_hits / field.trial_values, 1.0),
        1 - field.trial_changes / field.trial_values,
    )
    field.trial_values = field.trial_hits = field.trial_changes = 0
    # Scattered hits follow each other only by chance. Runs of them are a field at rest, or a stuck one.
    is_scattered = repeats < (field.spike + field.spike**2) / 2
    is_free = not (held or field.raised[STUCK] or field.raised[RANGE])
    may_raise = testing and is_free and is_scattered and field.trials >= FIRST_TRIALS
    field.raised[SPIKE] = field.spike > limit / 2 if was else may_raise and field.spike > limit
    field.fresh[SPIKE] |= field.raised[SPIKE] > was
    if not field.raised[SPIKE]:
        summary[ticks.CANDIDATE, j] = summary[ticks.REPEATED, j]
        if is_free and not was:
            field.highest_spike, field.trials = (
                max(0.999 * field.highest_spike, field.spike),
                field.trials + 1,
            )
    return bool(field.raised[SPIKE] != was)


@step
def divergence(rate: float, usual: float) -> float:
    """Kullback and Leibler's. Times the number of rows, it is the -log p of a rate so high."""
    usual = min(max(usual, MIN_MISSING_RATE), 1 - 1e-9)
    if rate <= usual:
        return 0.0
    return rate * math.log(rate / usual) + (1 - rate) * math.log(max(1 - rate, 1e-300) / (1 - usual))


@kernel
def highest_burst(usual: float) -> float:
    """The highest missing rate that a field with this usual one is ever allowed."""
    return 1 - (1 - usual) ** 20


@step
def guard_missing(field: Record, present: float, rows: float, threshold: float, held: bool) -> bool:
    seen = field.rows
    if present == rows and field.missing == 0 and field.raised[MISSING] + field.highest_missing == 0:
        return False
    rate = 1 - present / rows
    field.missing += (rate - field.missing) * max(-math.expm1(-rows / WINDOW), rows / seen)
    field.missing *= field.missing > 1e-6
    evidence = max(rows, WINDOW) * divergence(field.missing, field.highest_missing)
    changed = latch(field, MISSING, evidence > threshold, evidence < threshold / 8, rows)
    pending = field.pending_missing
    if field.raised[MISSING]:
        pending[0] = pending[1] = 0
        field.alarm_rows, field.alarm_missing = field.alarm_rows + rows, field.alarm_missing + rows - present
        return changed
    field.alarm_rows = field.alarm_missing = 0
    if held and threshold < math.inf:
        return changed
    field.usual_missing += (rate - field.usual_missing) * rows / max(min(seen, 100.0 * WINDOW), rows)
    pending[0], field.pending_rows = max(pending[0], field.missing), field.pending_rows + rows
    if threshold == math.inf:
        field.highest_missing = max(
            field.highest_missing, field.missing * (seen >= WINDOW), field.usual_missing
        )
    elif field.pending_rows >= MISSING_DELAY:
        # A field that starts out empty must not be free to vanish for as long as the decay takes.
        ceiling = highest_burst(field.usual_missing)
        field.highest_missing = min(max(field.highest_missing * (1 - MISSING_DECAY), pending[1]), ceiling)
        pending[0], pending[1], field.pending_rows = 0, pending[0], 0
    return changed


@step
def guard_new(field: Record, present: float, rows: float) -> bool:
    was = field.raised[NEW] > 0
    if not (field.is_news or was):
        return False
    field.sightings, field.absence = field.sightings + present, 0 if present else field.absence + rows
    if field.is_news and field.sightings >= NEW_VALUES:
        field.is_news, field.raised[NEW] = False, field.sightings >= MIN_NEW_SHARE * field.rows
        field.fresh[NEW] = field.raised[NEW]
    elif field.absence * field.sightings > NEW_VALUES * (field.rows - field.absence):
        # It has gone again, which is not a fault, and it will be news if it comes back.
        field.raised[NEW], field.is_news = 0, True
        field.rows = field.sightings = field.absence = 0
    return bool(field.raised[NEW] != was)


@step
def guard_fields(fields: Records, summary: Floats, tick: Record, threshold: float, held: Mask) -> bool:
    """Take in a tick. Returns whether any alarm was raised or lowered. An infinite threshold only learns."""
    changed = False
    for j in range(len(fields)):
        field, present = fields[j], summary[ticks.PRESENT, j]
        field.rows += tick.rows if field.rows or present else 0
        changed |= guard_new(field, present, tick.rows)
        if field.role == LEFT_OUT or not field.rows:
            continue
        if field.role == CATEGORY:
            field.values += 0 if field.raised[STUCK] else present
        else:
            changed |= guard_range(field, summary, j, tick.rows, threshold, held[j])
        changed |= guard_runs(field, summary, j, tick.rows, threshold)
        if field.role == NUMBER:
            changed |= guard_spike(field, summary, j, threshold < math.inf, held[j])
        # A field that came after the reference needs rows of its own to show how often it is missing.
        is_young = field.rows < min(MISSING_DELAY + 1, tick.rows_seen)
        limit = math.inf if is_young else 1e300 if field.raised[NEW] else threshold
        changed |= guard_missing(field, present, tick.rows, limit, held[j])
    return changed


@dataclass
class Guards:
    """An alarm's key is its field times `GUARDS`, plus its guard."""

    fields: Annotated[Records, GUARD]

    @classmethod
    def of(cls, roles: Ints) -> Self:
        fields = np.zeros(len(roles), GUARD.dtype)
        fields["role"] = roles
        return cls(fields)

    def allow_for_order(self, X: Floats) -> None:
        """These rows were learned in an unknown order, which hides their runs and their bursts of nulls."""
        for field, column in zip(self.fields, X.T, strict=True):
            commonest = np.unique(column[~np.isnan(column)], return_counts=True)[1].max(initial=0)
            if 2 * commonest > len(column):  # it mostly rests at one value, and may do so for long
                field["longest_run"] = commonest
            field["runs"], field["values"] = 0, field["values"] * (field["role"] == NUMBER)
            field["trials"] = 0
            field["highest_missing"] = max(field["highest_missing"], highest_burst(field["usual_missing"]))

    def take_alarms(self, next_seq: int, tick_rows: int, deviations: Floats) -> list[Alarm]:
        """The new ones. Fields that one guard has caught together share their figures."""
        alarms = []
        for guard in np.flatnonzero(self.fields["fresh"].any(axis=0)).tolist():
            caught = np.flatnonzero(self.fields["fresh"][:, guard])
            figures = np.column_stack([*self._figures(guard, self.fields[caught]), deviations[caught]])
            for k, j in enumerate(caught.tolist()):
                alarm = self._alarm(guard, j, next_seq, tick_rows)
                alarm.fields, alarm.figures = np.roll(caught, -k).tolist(), np.roll(figures, -k, axis=0)
                alarm.size = abs(figures[k, 1] - figures[k, 0]) / max(figures[k, 2], 1e-30)
                alarms.append(alarm)
        self.fields["fresh"] = 0
        return alarms

    def resume(self, keys: list[int]) -> None:
        """Take over these alarms for missing values, which were raised by other tests."""
        for j, guard in (divmod(key, GUARDS) for key in keys):
            self.fields["raised"][j, guard], self.fields["missing"][j] = 1, 0.5

    def is_raised(self, key: int) -> bool:
        return bool(self.fields["raised"][divmod(key, GUARDS)])

    def end(self, keys: list[int], ending: Ending) -> None:
        for j, guard in (divmod(key, GUARDS) for key in keys if ending.adopted):
            field = self.fields[j]
            if guard == RANGE:
                field["values"] = field["outside"] = field["pause"] = 0  # its range is learned anew
            elif guard == MISSING:
                rows = max(field["alarm_rows"], 1)
                rate = min(max(field["alarm_missing"] / rows, field["missing"]), 1)
                field["usual_missing"], field["highest_missing"] = rate, min(rate + 1 / math.sqrt(rows), 1)
            elif guard == SPIKE:
                field["highest_spike"] = field["spike"]
            elif guard == STUCK and field["raised"][STUCK]:
                field["runs"] = 0
            field["raised"][guard] = 0

    def _alarm(self, guard: int, j: int, next_seq: int, tick_rows: int) -> Alarm:
        field = self.fields[j]
        rows = {STUCK: max(int(field["stuck_for"]), 1), NEW: int(field["rows"])}.get(
            guard, max(tick_rows, 2 * WINDOW)
        )
        # All that is known of a value or a run beyond any before is its rank.
        neg_log_p, bounds = math.log1p(field["values"]), (float(field["low"]), float(field["high"]))
        if guard == SPIKE:
            rows = 2 * max(tick_rows, TRIAL_VALUES)
        if guard == STUCK:
            bounds = (float(field["longest_run"]), float(field["stuck_for"]))
        first_seq = max(next_seq - rows, 0)
        key = j * GUARDS + guard
        return Alarm("guards", key, TESTS[guard], neg_log_p, first_seq, absent_at=first_seq, bounds=bounds)

    @staticmethod
    def _figures(guard: int, fields: Records) -> tuple[Floats, Floats]:
        if guard == SPIKE:
            return fields["highest_spike"], fields["spike"]
        if guard == NEW:
            return 0 * fields["rows"], fields["sightings"] / np.maximum(fields["rows"], 1)
        if guard == MISSING:
            # The highest rate is learned late, so the fault's first rows are not in it.
            return np.minimum(fields["usual_missing"], fields["highest_missing"]), fields["missing"]
        is_low = fields["mean"] - fields["outside_low"] > fields["outside_high"] - fields["mean"]
        return fields["mean"], np.where(is_low, fields["outside_low"], fields["outside_high"])
