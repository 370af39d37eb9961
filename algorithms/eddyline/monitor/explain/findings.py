"""What an explanation is made from, and what it says."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.monitor.detect.detectors import ConceptTests
from eddyline.monitor.events import Kind, Severity
from eddyline.monitor.recent import Recent, Rows

MAX_FEATURES = 5
# A change is critical from this many standard deviations in every row. In a share s it takes 1/√s as many.
CRITICAL_EFFECT = 2.0
# A change of share or of missing rate of this much is critical too.
CRITICAL_RATE = 0.25


class Stream(NamedTuple):
    recent: Recent
    tests: ConceptTests
    names: list[str]
    current_id: Callable[[int], int]
    blamed: Mask  # the features that open episodes have already named


class Change(NamedTuple):
    field: int
    before: float
    after: float
    deviation: float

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
    concepts: list[int] | None  # None for the whole stream
    reference: Traffic
    current: Traffic
    theta: float
    severity: Severity
    first_seq: int
    start: float
    rows: Rows  # the window, or as much of its end as is still held
    drifted: Mask
    typical: Floats  # how good an example each row is; -inf for none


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
