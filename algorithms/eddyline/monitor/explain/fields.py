"""Explains the alarms of the guards and the history tests, which are about whole fields."""

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.icd3.prototypes import FEWEST_ROWS
from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.detect.guards import FENCE
from eddyline.monitor.events import Kind, Severity
from eddyline.monitor.explain import wording
from eddyline.monitor.explain.concepts import explain_group
from eddyline.monitor.explain.findings import (
    MAX_FEATURES,
    Change,
    Finding,
    Stream,
    Traffic,
    clusters_of,
    rate_severity,
    severity,
)
from eddyline.monitor.recent import Rows

# Fewer rows than this cannot show whether all of them moved.
ROWS_TO_TELL = 40


def explain_guard(alarm: Alarm, stream: Stream) -> Finding:
    rows, changes = stream.recent.rows(alarm.first_seq), _changes(alarm)
    j, (low, high) = changes[0].field, alarm.bounds
    values, name = rows.raw_column(j), stream.names[j]
    if alarm.test == "missing":
        is_missing = np.isnan(values).astype(np.float64)
        rows = _from_onset(rows, is_missing - (changes[0].before + changes[0].after) / 2)
        rates = rows.missing.mean(axis=0)
        changes = [_rate_change(c.field, c.before, max(c.after, rates[c.field])) for c in changes]
        before, after = wording.percents(changes[0].before, changes[0].after)
        summary = f"{name} is missing from {after} of rows, up from {before}"
        level = rate_severity(changes[0].before, changes[0].after)
        return _finding("missing", summary, changes, level, rows, is_missing[-len(rows.labels) :], stream)
    if alarm.test == "stuck":
        changes = [c._replace(after=_commonest(rows.raw_column(c.field), c.before)) for c in changes]
        summary = f"{name} is stuck at {wording.number(changes[0].after)}, for {high:,.0f} rows so far"
        summary += f"; its longest run was {low:,.0f}" if low > 1 else "; it had never repeated a value"
        return _finding(
            "stuck", summary, changes, "critical", rows, (values == changes[0].after) * 1.0, stream
        )
    return _explain_range(alarm, rows, changes, stream)


def _explain_range(alarm: Alarm, rows: Rows, changes: list[Change], stream: Stream) -> Finding:
    (j, usual, extreme, deviation), (low, high) = changes[0], alarm.bounds
    name = stream.names[j]
    beyond = np.nan_to_num(rows.raw_column(j) - high if extreme > high else low - rows.raw_column(j))
    is_out = beyond > (high - low) / FENCE
    first = int(is_out.argmax())
    rows, beyond, is_out = rows.since(rows.first_seq + first), beyond[first:], is_out[first:]
    values = rows.values[is_out, j] if is_out.any() else np.array([extreme])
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
    return _finding("out_of_range", summary, changes, level, rows, beyond * is_out, stream)


def explain_history(alarm: Alarm, stream: Stream) -> Finding:
    rows, changes = _history_window(alarm, stream)
    (j, before, after, deviation), level = changes[0], severity(changes[0].shift_sd, 1.0)
    name, values = stream.names[j], rows.values[:, j]
    if alarm.test == "volatility":
        summary = "the whole stream: " + wording.moved(f"the usual step of {name}", before, after)
        return _finding(
            "spread", summary, changes, level, rows, np.abs(np.diff(values, prepend=values[0])), stream
        )
    distances = (values - before) * np.sign(after - before) * ~rows.missing[:, j]
    if alarm.test == "residual":
        expected, found = wording.numbers(before, after)
        summary = f"the whole stream: {name} is {found}, where the other fields suggest {expected}"
        return _finding("changed", summary, changes, level, rows, distances, stream)
    if not _moved_every_row(alarm, rows, changes, stream):
        outliers = stream.tests.place(rows.values).depth >= 2
        group = outliers & (distances > abs(after - before))
        if group.sum() >= FEWEST_ROWS and distances[group].sum() > 0.5 * distances.sum():
            return explain_group(rows, group, stream)
        name = f"the mean of {name}"
    summary = (
        f"the whole stream: {wording.moved(name, before, after)}{wording.multiple(before, after, deviation)}"
    )
    return _finding("shifted", summary, changes, level, rows, distances, stream)


def moved_every_row(alarm: Alarm, stream: Stream) -> bool:
    return _moved_every_row(alarm, *_history_window(alarm, stream), stream)


def _moved_every_row(alarm: Alarm, rows: Rows, changes: list[Change], stream: Stream) -> bool:
    """A mean also moves when only some rows do. Then moving all of them back fits the concepts no better."""
    if len(rows.values) < ROWS_TO_TELL:
        return True
    if alarm.test in ("volatility", "residual"):
        return False
    undone = rows.values.copy()
    for change in changes:
        undone[:, change.field] -= change.after - change.before
    as_they_are, moved_back = (stream.tests.place(X).depth.clip(0, 2).mean() for X in (rows.values, undone))
    return bool(moved_back <= as_they_are and moved_back < 0.5)


def _history_window(alarm: Alarm, stream: Stream) -> tuple[Rows, list[Change]]:
    """The rows since the change began, and each field's change over them."""
    rows, changes = stream.recent.rows(alarm.first_seq), _changes(alarm)
    if alarm.test in ("volatility", "residual"):
        return rows, changes
    j, before, after, _ = changes[0]
    excess = (rows.raw_column(j) - (before + after) / 2) * np.sign(after - before)
    rows = _from_onset(rows, np.nan_to_num(excess))
    return rows, [_measured(change, rows.raw_column(change.field)) for change in changes]


def _measured(change: Change, values: Floats) -> Change:
    """The alarm saw a whole tick, which may have begun before the change did."""
    present = values[~np.isnan(values)]
    mean = float(present.mean()) if len(present) else change.after
    is_farther = (mean - change.after) * (change.after - change.before) > 0
    return change._replace(after=mean) if is_farther else change


def _from_onset(rows: Rows, excess: Floats) -> Rows:
    """The last rows, as many as give the largest sum. Each `excess` is negative before the change."""
    return rows.since(rows.first_seq + len(excess) - 1 - int(np.cumsum(excess[::-1]).argmax()))


def _changes(alarm: Alarm) -> list[Change]:
    count = None if alarm.test == "missing" else MAX_FEATURES
    return [Change(j, *figures) for j, figures in zip(alarm.fields, alarm.figures.tolist(), strict=True)][
        :count
    ]


def _rate_change(field: int, before: float, after: float) -> Change:
    pooled = (before + after) / 2
    return Change(field, before, float(after), max(pooled * (1 - pooled), 1e-6) ** 0.5)


def _commonest(values: Floats, otherwise: float) -> float:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else otherwise


def _finding(
    kind: Kind,
    summary: str,
    changes: list[Change],
    level: Severity,
    rows: Rows,
    scores: Floats,
    stream: Stream,
) -> Finding:
    """The rows with a positive score are those that drifted."""
    drifted: Mask = scores > 0
    reference, present = stream.tests.reference, clusters_of(rows, np.ones_like(drifted), stream)
    # A stream that has a single cluster has nothing else to blame.
    is_only = (
        kind in ("shifted", "spread", "changed")
        and present == list(reference.by_id(stream.current_id)) == present[:1]
    )
    return Finding(
        kind,
        summary,
        changes,
        cluster=present[0] if is_only and present else None,
        clusters=clusters_of(rows, drifted, stream),
        concepts=None,
        reference=Traffic(float(reference.counts.sum()), 1.0),
        current=Traffic(len(drifted), 1.0),
        theta=float((stream.tests.place(rows.values).depth > 0).mean()),
        severity=level,
        first_seq=rows.first_seq,
        start=float(rows.times[0]),
        rows=rows,
        drifted=drifted,
        typical=np.where(drifted, scores, -np.inf),
    )
