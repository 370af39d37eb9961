"""Makes the events of an episode."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from eddyline.arrays import Floats
from eddyline.monitor.clock import iso_time
from eddyline.monitor.events import Event, Evidence, Status
from eddyline.monitor.explain import Finding, Stream
from eddyline.monitor.explain.findings import Traffic

EXAMPLES = 5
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
            for c in finding.changes
        ],
        examples=_examples(finding.typical, refs, stream.recent.seen),
        window=_window(finding.first_seq, iso_time(finding.start), stream),
        summary=finding.summary + " (seen before)" * seen_before,
        seen_before=seen_before,
    )


def later_event(started: Event, status: Status, words: str | None, stream: Stream) -> Event:
    """It repeats the figures of the first, over a window that reaches to now."""
    window = _window(started.window["first_seq"], started.window["start"], stream)
    summary = f"{words or ENDINGS[status]}: {started.summary}"
    examples = started.examples if status == "started" else []
    return replace(started, status=status, examples=examples, window=window, summary=summary)


def evidence_of(finding: Finding, stream: Stream) -> Evidence:
    reference, after = stream.tests.reference, finding.rows.values.copy()
    return Evidence(reference.sample.copy(), after, finding.drifted, reference.concepts.offsets(after))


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


def _window(first_seq: int, start: str | None, stream: Stream) -> dict[str, Any]:
    end = iso_time(stream.recent.now)
    if start is not None and end is not None:
        start, end = min(start, end), max(start, end)
    return {"first_seq": first_seq, "last_seq": stream.recent.seen - 1, "start": start, "end": end}
