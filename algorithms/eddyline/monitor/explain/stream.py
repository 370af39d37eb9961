"""Explains changes in the stream itself: its fields, its volume, and rows that repeat."""

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.monitor import ticks, wording
from eddyline.monitor.detect import repeats
from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.events import Severity
from eddyline.monitor.explain.findings import (
    Change,
    Finding,
    Stream,
    rate_change,
    rate_severity,
    whole_stream,
)
from eddyline.monitor.recent import Rows, from_onset
from eddyline.monitor.schema import CATEGORY, LEFT_OUT

# A field has come or gone if it is this many times as common on one side of the onset.
ABRUPT = 20
# So many rows that are all the same show a frozen source.
FROZEN_ROWS = 12
# A change of volume by this factor is critical.
CRITICAL_RATIO = 4.0


def explain_new_field(alarm: Alarm, onset: int, stream: Stream) -> Finding:
    """A field's figures are the share of rows that have it."""
    rows, before, later = _presence(onset, stream)
    after, has_come = later.mean(axis=0), _have_come(before, later, stream)
    has_come[alarm.fields] |= alarm.test == "new_field"
    with_new = np.asarray(later[:, has_come].any(axis=1))
    has_gone = (before * with_new.sum() > ABRUPT * later[with_new].sum(axis=0)) & (
        before * with_new.sum() >= 3
    )
    has_gone[alarm.fields] |= alarm.test == "missing"
    came, gone = np.flatnonzero(has_come).tolist(), np.flatnonzero(has_gone).tolist()
    changes = [rate_change(j, float(before[j]), float(after[j])) for j in gone + came]
    level: Severity = "critical" if gone else "warning"
    summary = _schema_words(came, gone, float(with_new.mean()), stream)
    return whole_stream("schema", summary, changes, level, rows, with_new.astype(np.float64), stream)


def explain_replaced_field(alarm: Alarm, onset: int, stream: Stream) -> Finding | None:
    """None unless another field came just as this one went missing."""
    _, before, later = _presence(onset, stream)
    return explain_new_field(alarm, onset, stream) if _have_come(before, later, stream).any() else None


def _presence(onset: int, stream: Stream) -> tuple[Rows, Floats, Mask]:
    """The rows since the onset, how often each field was present before, and where it has been since."""
    held = stream.recent.rows(0)
    rows, present = held.since(onset), ~np.isnan(np.hstack([held.raw, held.others]))
    earlier = present[: -len(rows.labels)]
    return rows, earlier.sum(axis=0) / max(len(earlier), 1), present[-len(rows.labels) :]


def _have_come(before: Floats, later: Mask, stream: Stream) -> Mask:
    has_come: Mask = (later.mean(axis=0) > ABRUPT * before) & (later.sum(axis=0) >= 3) & before.any()
    has_come[: stream.schema.width] = False
    return has_come


def _schema_words(came: list[int], gone: list[int], share: float, stream: Stream) -> str:
    new, old = ([stream.names[j] for j in fields] for fields in (came, gone))
    where = f"in {wording.percent(share)} of rows"
    if not old:
        return f"{wording.listed(new)} {'is a new field' if len(new) == 1 else 'are new fields'}, {where}"
    if sorted(old) == sorted(new):
        is_text = (
            came[0] >= stream.schema.width
            and stream.schema.columns[came[0] - stream.schema.width].kind == "category"
        )
        types = "a number to text" if is_text else "a category to a number"
        return f"{wording.listed(old)} changed from {types}, {where}"
    return f"{wording.listed(old)} gave way to {wording.listed(new)}, {where}, as in a rename"


def explain_frozen(stream: Stream) -> Finding | None:
    """None unless the latest rows are all the same, in two or more fields that used to vary."""
    held = stream.recent.rows(0)
    values = _comparable(held, stream)
    differs = (values != values[-1]).any(axis=1)
    count = int(differs[::-1].argmax()) if differs.any() else len(values)
    fields = np.flatnonzero((values != values[-1]).any(axis=0) & (values[-1] != np.inf)).tolist()
    if count < FROZEN_ROWS or len(fields) < 2:
        return None
    rows = held.since(stream.recent.seen - count)
    summary = f"the source is frozen: its last {count:,} rows are the same in every field"
    changes = [stuck_change(j, rows, stream) for j in fields]
    return whole_stream("stuck", summary, changes, "critical", rows, np.ones(count), stream)


def stuck_change(j: int, rows: Rows, stream: Stream) -> Change:
    """For a field that has one value in these rows."""
    column, held = rows.raw_column(j), stream.recent.rows(0).raw_column(j)
    earlier = held[: -len(column)][~np.isnan(held[: -len(column)])]
    value = float(column[~np.isnan(column)][-1]) if not np.isnan(column).all() else 0.0
    if stream.fields and stream.recent.error(j):
        value = float(np.nan_to_num(stream.fields.summary[ticks.LAST, j], nan=value))
    if stream.schema.roles[j] == CATEGORY:
        share = float((earlier == value).mean()) if len(earlier) else 0.0
        return rate_change(j, share, 1.0)._replace(value=stream.vocabulary.texts(j).get(int(value)))
    return (
        Change(j, float(earlier.mean()), value, float(earlier.std()))
        if len(earlier)
        else Change(j, value, value, 0.0)
    )


def explain_repeats(alarm: Alarm, stream: Stream) -> Finding:
    usual, rate, _ = alarm.figures[0].tolist()
    rows, scores = stream.recent.rows(alarm.first_seq), None
    if alarm.key == repeats.ROWS:
        values = _comparable(stream.recent.rows(0), stream)
        is_repeat = np.ones(len(values))
        is_repeat[np.unique(values, axis=0, return_index=True)[1]] = 0
        if is_repeat[-len(rows.labels) :].any():  # the rows that they repeat may no longer be held
            rows = from_onset(rows, is_repeat[-len(rows.labels) :] - rate / 2)
            scores = is_repeat[-len(rows.labels) :]
            rate = max(rate, float(scores.mean()))
    old, new = wording.percents(usual, rate)
    what = "repeat an earlier row" if alarm.key == repeats.ROWS else "have the id of an earlier one"
    summary, scores = (
        f"{new} of rows {what}, up from {old}",
        np.ones(len(rows.labels)) if scores is None else scores,
    )
    return whole_stream("repeats", summary, [], rate_severity(usual, rate), rows, scores, stream)


def explain_volume(alarm: Alarm, stream: Stream) -> Finding:
    usual, now, _ = alarm.figures[0].tolist()
    rows, (old, new, unit) = stream.recent.rows(alarm.first_seq), wording.rates(usual, now)
    verb, bound = ("rose", "at most") if now > usual else ("fell", "at least")
    summary = f"the volume {verb} to {new} rows a {unit}, where {bound} {old} is usual at this hour"
    level: Severity = "critical" if max(usual, now) >= CRITICAL_RATIO * min(usual, now) else "warning"
    finding = whole_stream(
        "volume", summary.replace("a hour", "an hour"), [], level, rows, np.zeros(len(rows.labels)), stream
    )
    finding.totals = usual, now
    return finding


def _comparable(rows: Rows, stream: Stream) -> Floats:
    """Every field's values, in a form in which nulls are equal and the fields left out never differ."""
    values = np.hstack([rows.raw, rows.others])
    return np.where(np.isnan(values) | (stream.schema.roles == LEFT_OUT), np.inf, values)
