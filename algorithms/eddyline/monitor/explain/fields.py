"""Explains the alarms of the guards and the history tests, which are about whole fields."""

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3.prototypes import FEWEST_ROWS
from eddyline.monitor import ticks, wording
from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.detect.guards import FENCE
from eddyline.monitor.events import Severity
from eddyline.monitor.explain.concepts import explain_group
from eddyline.monitor.explain.findings import (
    MAX_FEATURES,
    Change,
    Finding,
    Stream,
    rate_change,
    rate_severity,
    severity,
    whole_stream,
)
from eddyline.monitor.explain.stream import (
    FROZEN_ROWS,
    explain_frozen,
    explain_new_field,
    explain_replaced_field,
    stuck_change,
)
from eddyline.monitor.recent import Rows, from_onset

# Fewer rows than this cannot show whether all of them moved.
ROWS_TO_TELL = 40


def explain_guard(alarm: Alarm, stream: Stream) -> Finding:
    rows, changes = stream.recent.rows(alarm.first_seq), _changes(alarm)
    j = changes[0].field
    values, name = rows.raw_column(j), stream.names[j]
    if alarm.test == "new_field":
        return explain_new_field(alarm, rows.first_seq + int(np.isnan(values).argmin()), stream)
    if alarm.test == "missing":
        is_missing = np.isnan(values).astype(np.float64)
        rows = from_onset(rows, is_missing - (changes[0].before + changes[0].after) / 2)
        if finding := explain_replaced_field(alarm, rows.first_seq, stream):
            return finding
        rates = {c.field: float(np.isnan(rows.raw_column(c.field)).mean()) for c in changes}
        changes = [rate_change(c.field, c.before, max(c.after, rates[c.field])) for c in changes]
        before, after = wording.percents(changes[0].before, changes[0].after)
        summary = f"{name} is missing from {after} of rows, up from {before}"
        level = rate_severity(changes[0].before, changes[0].after)
        return whole_stream("missing", summary, changes, level, rows, is_missing[-len(rows.labels) :], stream)
    if alarm.test == "spike":
        return _explain_spike(changes[0], rows, stream)
    if alarm.test == "stuck":
        return explain_frozen(stream) or _explain_run(changes, rows, *alarm.bounds, stream)
    return _explain_range(alarm, rows, changes, stream)


def explain_stuck(stream: Stream) -> Finding | None:
    """Rows may repeat because fields are stuck, before any run is long enough to say so."""
    assert stream.fields
    runs, longest = stream.fields.summary[ticks.RUN], stream.fields.guards.fields["longest_run"]
    stuck = np.flatnonzero(
        (runs > np.maximum(longest, FROZEN_ROWS)) & (longest > 0) & stream.schema.is_number
    )
    if (frozen := explain_frozen(stream)) or not len(stuck):
        return frozen
    j = int(stuck[0])
    rows = stream.recent.latest(int(runs[j]))
    return _explain_run([stuck_change(j, rows, stream)], rows, longest[j], runs[j], stream)


def _explain_spike(shares: Change, rows: Rows, stream: Stream) -> Finding:
    assert stream.fields
    j, highest, share = shares[:3]
    value = float(stream.fields.summary[ticks.CANDIDATE, j])
    old, new = wording.percents(highest, share)
    summary = f"{stream.names[j]} is exactly {wording.number(value)} in {new} of rows"
    summary += f"; no value had been in over {old}"
    change = rate_change(j, highest, share)
    is_hit = (np.abs(rows.raw_column(j) - value) <= stream.recent.error(j)).astype(np.float64)
    return whole_stream("changed", summary, [change], rate_severity(highest, share), rows, is_hit, stream)


def _explain_run(changes: list[Change], rows: Rows, longest: float, run: float, stream: Stream) -> Finding:
    for k, change in enumerate(changes):
        held = stuck_change(change.field, rows, stream)
        changes[k] = change._replace(after=held.after) if stream.schema.is_number[change.field] else held
    first = changes[0]
    value = (
        wording.number(first.after) if stream.schema.is_number[first.field] else first.value or "one value"
    )
    summary = f"{stream.names[first.field]} is stuck at {value}, for {run:,.0f} rows so far"
    summary += f"; its longest run was {longest:,.0f}" if longest > 1 else "; it had never repeated a value"
    return whole_stream(
        "stuck", summary, changes, "critical", rows, ~np.isnan(rows.raw_column(first.field)) * 1.0, stream
    )


def _explain_range(alarm: Alarm, rows: Rows, changes: list[Change], stream: Stream) -> Finding:
    (j, usual, extreme, deviation, _), (low, high) = changes[0], alarm.bounds
    name = stream.names[j]
    beyond = np.nan_to_num(rows.raw_column(j) - high if extreme > high else low - rows.raw_column(j))
    is_out = beyond > (high - low) / FENCE
    first = int(is_out.argmax())
    rows, beyond, is_out = rows.since(rows.first_seq + first), beyond[first:], is_out[first:]
    values = rows.raw_column(j)[is_out] if is_out.any() else np.array([extreme])
    changes[0] = changes[0]._replace(after=float(values.mean()) if np.ptp(values) else float(values[0]))
    after = changes[0].after
    where = f"in {len(values):,} of the last {len(is_out):,} rows"
    if len(is_out) >= ROWS_TO_TELL:
        where += f" ({wording.percent(is_out.mean())})"
    bounds = " to ".join(wording.numbers(low, high))
    if low == high:
        summary = f"{name} is no longer always {wording.number(low)}: it is {wording.number(after)} {where}"
    elif not np.ptp(values):
        summary = f"{name} is {wording.number(after)} {where}, far outside its range of {bounds}"
    else:
        summary = wording.moved(name, usual, after) + wording.multiple(usual, after, deviation)
        summary += f" {where}; its range was {bounds}"
    level: Severity = "warning" if low == high else "critical"
    return whole_stream("out_of_range", summary, changes, level, rows, beyond * is_out, stream)


def explain_history(alarm: Alarm, stream: Stream) -> Finding:
    rows, changes = _history_window(alarm, stream)
    (j, before, after, deviation, _), level = changes[0], severity(changes[0].shift_sd, 1.0)
    name, values = stream.names[j], rows.raw_column(j)
    if alarm.test == "volatility":
        summary = "the whole stream: " + wording.moved(f"the usual step of {name}", before, after)
        steps = np.nan_to_num(np.abs(np.diff(values, prepend=values[0])))
        return whole_stream("spread", summary, changes, level, rows, steps, stream)
    distances = np.nan_to_num((values - before) * np.sign(after - before))
    if alarm.test == "residual":
        expected, found = wording.numbers(before, after)
        summary = f"the whole stream: {name} is {found}, where the other fields suggest {expected}"
        return whole_stream("changed", summary, changes, level, rows, distances, stream)
    if not _moved_every_row(alarm, rows, changes, stream):
        outliers = stream.tests.place(rows.values).depth >= 2
        group = outliers & (distances > abs(after - before))
        if group.sum() >= FEWEST_ROWS and distances[group].sum() > 0.5 * distances.sum():
            return explain_group(rows, group, stream)
        name = f"the mean of {name}"
    summary = (
        f"the whole stream: {wording.moved(name, before, after)}{wording.multiple(before, after, deviation)}"
    )
    return whole_stream("shifted", summary, changes, level, rows, distances, stream)


def moved_every_row(alarm: Alarm, stream: Stream) -> bool:
    return _moved_every_row(alarm, *_history_window(alarm, stream), stream)


def _moved_every_row(alarm: Alarm, rows: Rows, changes: list[Change], stream: Stream) -> bool:
    """A mean also moves when only some rows do. Then moving all of them back fits the concepts no better."""
    features = [change for change in changes if change.field < stream.schema.width]
    if len(rows.values) < ROWS_TO_TELL or not features:
        return True
    if alarm.test in ("volatility", "residual"):
        return False
    undone = rows.values.copy()
    for change in features:
        undone[:, change.field] -= change.after - change.before
    as_they_are, moved_back = (stream.tests.place(X).depth.clip(0, 2).mean() for X in (rows.values, undone))
    return bool(moved_back <= as_they_are and moved_back < 0.5)


def _history_window(alarm: Alarm, stream: Stream) -> tuple[Rows, list[Change]]:
    """The rows since the change began, and each field's change over them."""
    rows, changes = stream.recent.rows(alarm.first_seq), _changes(alarm)
    if alarm.test in ("volatility", "residual"):
        return rows, changes
    j, before, after = changes[0][:3]
    excess = (rows.raw_column(j) - (before + after) / 2) * np.sign(after - before)
    rows = from_onset(rows, np.nan_to_num(excess))
    return rows, [_measured(change, rows.raw_column(change.field)) for change in changes]


def _measured(change: Change, values: Floats) -> Change:
    """The alarm saw a whole tick, which may have begun before the change did."""
    present = values[~np.isnan(values)]
    mean = float(present.mean()) if len(present) else change.after
    is_farther = (mean - change.after) * (change.after - change.before) > 0
    return change._replace(after=mean) if is_farther else change


def _changes(alarm: Alarm) -> list[Change]:
    changes = [Change(j, *figures) for j, figures in zip(alarm.fields, alarm.figures.tolist(), strict=True)]
    return changes if alarm.test == "missing" else changes[:MAX_FEATURES]
