"""What a monitor reports."""

import json
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, NamedTuple

from eddyline.arrays import Floats, Mask
from eddyline.storage import Bounds, Count, Json, require

Kind = Literal[
    "shifted", "spread", "share", "appeared", "vanished", "missing", "stuck", "out_of_range", "changed",
    "mix", "new_value", "schema", "volume", "silent", "repeats",
]  # fmt: skip
Status = Literal["started", "reverted", "adopted", "dropped"]
Severity = Literal["warning", "critical"]


@dataclass(frozen=True)
class Event:
    """The start or the end of an episode of drift. Every value is plain JSON, and finite."""

    number: Count
    episode: Count
    cluster: Count | None
    clusters: list[Count]
    segment: str | None
    kind: Kind
    status: Status
    severity: Severity
    theta: Annotated[float, Bounds(0, 1)]
    p_value: Annotated[float, Bounds(0, 1)]
    reference: dict[str, Any]
    current: dict[str, Any]
    features: list[dict[str, Any]]
    examples: list[Json]
    window: dict[str, Any]
    summary: str
    seen_before: bool

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def check_loaded(self) -> None:
        json.dumps([self.reference, self.current, self.features, self.window], allow_nan=False)
        first_seq, start = self.window["first_seq"], self.window["start"]
        require(type(first_seq) is int and isinstance(start, str | None), "an event's window is malformed")


class FieldEvidence(NamedTuple):
    """A field's values, or a category's codes, with NaN for a null."""

    is_category: bool
    before: Floats
    after: Floats


class Evidence(NamedTuple):
    """The rows behind an event, in the user's units (the paper's Fig. 7)."""

    before: Floats  # a sample of the reference
    after: Floats  # the window, or as much of its end as is still held
    drifted: Mask  # which of `after` drifted
    offsets: Floats  # each of `after` minus its nearest prototype
    fields: dict[str, FieldEvidence]  # those that the event names
