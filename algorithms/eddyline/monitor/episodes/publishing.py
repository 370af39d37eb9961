"""Makes the events of an episode."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from eddyline.arrays import Floats
from eddyline.monitor.clock import iso_time
from eddyline.monitor.detect import cells
from eddyline.monitor.events import Event, Evidence, FieldEvidence, Status
from eddyline.monitor.explain import Finding, Stream
from eddyline.monitor.explain.findings import MAX_FEATURES, Traffic
from eddyline.monitor.recent import Recent
from eddyline.monitor.schema import CATEGORY, LEFT_OUT

EXAMPLES = 5
ROWS_TO_DRAW = 100
ENDINGS = {"reverted": "back to normal", "adopted": "now the new normal", "dropped": "no longer watched"}


def started_event(
    finding: Finding, neg_log_p: float, seen_before: bool, stream: Stream, refs: list[Any]
) -> Event:
    """It has no numbers until it is published. `refs` are those of the latest rows."""
    return Event(
        number=0,
        episode=0,
        cluster=finding.cluster,
        clusters=finding.clusters,
        segment=finding.segment,
        kind=finding.kind,
        status="started",
        severity=finding.severity,
        theta=_fraction(finding.theta),
        p_value=math.exp(-min(max(neg_log_p, 0), 690)),
        reference=_traffic(finding.reference),
        current=_traffic(finding.current),
        features=[
            {
                "name": stream.names[c.field],
                "before": float(c.before),
                "after": float(c.after),
                "shift_sd": float(c.shift_sd),
            }
            | ({} if c.value is None else {"value": c.value})
            for c in finding.changes[: None if finding.kind in ("missing", "schema") else MAX_FEATURES]
        ],
        examples=_examples(finding.typical, refs, stream.recent.seen),
        window=_window(finding.first_seq, iso_time(finding.start), stream.recent.seen - 1, stream.recent.now),
        summary=finding.summary + " (seen before)" * seen_before,
        seen_before=seen_before,
    )


def later_event(started: Event, status: Status, words: str | None, seq: int, now: float) -> Event:
    """It repeats the figures of the first, over a window that reaches to now."""
    window = _window(started.window["first_seq"], started.window["start"], seq, now)
    summary = f"{words or ENDINGS[status]}: {started.summary}"
    examples = started.examples if status == "started" else []
    return replace(started, status=status, examples=examples, window=window, summary=summary)


def evidence_of(finding: Finding, stream: Stream) -> Evidence:
    reference, after = stream.tests.reference, finding.rows.values.copy()
    named = [c.field for c in finding.changes[:MAX_FEATURES] if stream.schema.roles[c.field] != LEFT_OUT]
    fields = {stream.names[j]: _field_evidence(j, finding, stream) for j in reversed(named)}
    return Evidence(
        reference.sample.copy(), after, finding.drifted, reference.concepts.offsets(after), fields
    )


def silence_event(summary: str, recent: Recent) -> Event:
    nothing = {"count": 0, "share": 0.0}
    window = _window(recent.seen - 1, iso_time(recent.now), recent.seen - 1, recent.now)
    before = {"count": recent.seen, "share": 1.0}
    return Event(
        0,
        0,
        None,
        [],
        None,
        "silent",
        "started",
        "critical",
        0.0,
        0.0,
        before,
        nothing,
        [],
        [],
        window,
        summary,
        False,
    )


def _field_evidence(j: int, finding: Finding, stream: Stream) -> FieldEvidence:
    """The rows before a long window are no longer held. Then the reference or the baseline stands in."""
    is_category, after = stream.schema.roles[j] == CATEGORY, finding.rows.raw_column(j).copy()
    before = stream.recent.rows(0).raw_column(j)[: -len(after)].copy()
    if len(before) < ROWS_TO_DRAW and j < stream.schema.width:
        before = stream.tests.reference.sample[:, j].copy()
    elif len(before) < ROWS_TO_DRAW and is_category and stream.segments:
        shares = stream.segments.tables["mix"][0, :, cells.MEAN].clip(0, 1)
        own = [slot for slot, value in enumerate(stream.vocabulary.values) if value.field == j]
        codes = [float(stream.vocabulary.values[slot].code) for slot in own]
        before = np.repeat(codes, np.rint(1000 * shares[own]).astype(np.int64))
    return FieldEvidence(bool(is_category), before, after)


def _fraction(value: float) -> float:
    return min(max(float(value), 0.0), 1.0)


def _traffic(traffic: Traffic) -> dict[str, Any]:
    return {"count": max(round(traffic.rows), 0), "share": _fraction(traffic.share)}


def _examples(typical: Floats, refs: list[Any], next_seq: int) -> list[Any]:
    """From the rows whose refs are still kept. A row with no ref is named by its seq."""
    count = min(len(refs), len(typical))
    refs, typical = refs[len(refs) - count :], typical[len(typical) - count :]
    best = [row for row in np.argsort(-typical, kind="stable")[:EXAMPLES].tolist() if typical[row] > -np.inf]
    return [{"seq": next_seq - count + row} if refs[row] is None else refs[row] for row in best]


def _window(first_seq: int, start: str | None, last_seq: int, now: float) -> dict[str, Any]:
    end = iso_time(now)
    if start is not None and end is not None:
        start, end = min(start, end), max(start, end)
    return {"first_seq": first_seq, "last_seq": last_seq, "start": start, "end": end}
