"""What an explanation is made from, and what it says."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.monitor.detect.detectors import ConceptTests
from eddyline.monitor.detect.fields import FieldTests
from eddyline.monitor.detect.segments import SegmentTests
from eddyline.monitor.events import Kind, Severity
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.schema import Schema
from eddyline.monitor.vocabulary import Vocabulary

MAX_FEATURES = 5
# A change is critical from this many standard deviations in every row. In a share s it takes 1/√s as many.
CRITICAL_EFFECT = 2.0
# A change of share or of missing rate of this much is critical too.
CRITICAL_RATE = 0.25


class Stream(NamedTuple):
    recent: Recent
    tests: ConceptTests
    fields: FieldTests | None
    segments: SegmentTests | None
    schema: Schema
    vocabulary: Vocabulary
    current_id: Callable[[int], int]
    blamed: Mask  # the fields that open episodes have already named

    @property
    def names(self) -> list[str]:
        return self.schema.names


class Change(NamedTuple):
    field: int
    before: float
    after: float
    deviation: float
    value: str | None = None  # a category's value, whose shares the figures are

    @property
    def shift_sd(self) -> float:
        """A constant feature has no deviation, so any change in it counts as a thousand."""
        change = self.after - self.before
        return change / (self.deviation if self.deviation > 1e-9 * abs(change) else abs(change) / 1000 or 1)


class Traffic(NamedTuple):
    """The rows that a finding is about, and their share of all rows."""

    rows: float
    share: float


@dataclass
class Finding:
    kind: Kind
    summary: str
    changes: list[Change]  # the most changed first
    cluster: int | None
    clusters: list[int]
    concepts: list[int] | None  # None for the whole stream, and none if no feature has changed
    reference: Traffic
    current: Traffic
    theta: float
    severity: Severity
    first_seq: int
    start: float
    rows: Rows  # the window, or as much of its end as is still held
    drifted: Mask
    typical: Floats  # how good an example each row is; -inf for none
    segment: str | None = None
    totals: tuple[float, float] | None = None  # what changed from what to what, if no field or share did


def severity(effect: float, share: float) -> Severity:
    """From the size of a change in standard deviations, and the share of the traffic that it affects."""
    return "critical" if abs(effect) * np.sqrt(max(share, 0)) >= CRITICAL_EFFECT else "warning"


def rate_severity(before: float, after: float) -> Severity:
    return "critical" if abs(after - before) >= CRITICAL_RATE else "warning"


def clusters_of(rows: Rows, chosen: Mask, stream: Stream) -> list[int]:
    """The clusters that these rows were assigned to."""
    return sorted(
        {stream.current_id(label) for label in np.unique(rows.labels[chosen]).tolist() if label >= 0}
    )


def rate_change(field: int, before: float, after: float) -> Change:
    pooled = (before + after) / 2
    return Change(field, before, float(after), max(pooled * (1 - pooled), 1e-6) ** 0.5)


def whole_stream(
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
        concepts=None if any(change.field < stream.schema.width for change in changes) else [],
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
