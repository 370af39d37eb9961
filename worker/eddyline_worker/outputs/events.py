"""The message that a drift event is published as, and how it is read back."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from eddyline_worker.engine.models import ModelEvent
from eddyline_worker.engine.refs import origin

SCHEMA = 1  # of assignments and events

EventMessage = dict[str, Any]


class Window(Struct):
    first_seq: int
    last_seq: int
    start: datetime | None = None
    end: datetime | None = None


class Traffic(Struct):
    count: int = 0
    share: float = 0.0


class Feature(Struct):
    name: str
    before: float
    after: float
    shift_sd: float
    value: str | None = None  # of a category; `before` and `after` are then its shares


class Example(Struct, frozen=True):
    partition: int
    offset: int
    id: str | int | None = None
    row: int | None = None


class PublishedEvent(Struct, kw_only=True):
    """An event of any release. What release 0.1.0 did not write has a default."""

    id: str
    group: str
    model: str
    epoch: int
    episode: int
    kind: str
    status: str
    summary: str
    window: Window
    severity: str = "warning"
    cluster: int | None = None
    clusters: list[int] = []
    segment: str | None = None
    theta: float = 0.0
    p_value: float = 1.0
    reference: Traffic = msgspec.field(default_factory=Traffic)
    current: Traffic = msgspec.field(default_factory=Traffic)
    features: list[Feature] = []
    examples: list[Example] = []

    @property
    def field(self) -> str:
        """The field that changed most, or "" if the event names none."""
        return self.features[0].name if self.features else ""

    @property
    def has_shares(self) -> bool:
        """Whether the figures of its features are shares of the rows."""
        return self.kind in ("missing", "schema", "mix", "new_value")


def event_message(group: str, model_event: ModelEvent) -> EventMessage:
    model, epoch, event = model_event
    fields = event.to_dict()
    fields.pop("number", None)
    fields["examples"] = [origin(ref) for ref in event.examples]
    identity = f"{group}/{model}/{epoch}/{event.number}"
    return {"schema": SCHEMA, "id": identity, "group": group, "model": model, "epoch": epoch} | fields


def as_published(message: EventMessage) -> PublishedEvent:
    return msgspec.convert(message, PublishedEvent)


def decode_event(value: bytes | None) -> PublishedEvent | None:
    """None for anything else that was sent to the topic."""
    try:
        return msgspec.json.decode(value or b"", type=PublishedEvent)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def describe_event(message: EventMessage) -> str:
    """One line for a person."""
    window = describe_window(msgspec.convert(message["window"], Window))
    return f"{message['model']}  {message['status']} {message['kind']}  {message['summary']}  ({window})"


def describe_window(window: Window) -> str:
    """The records' own times, if they have any, and the rows."""
    rows = f"rows {window.first_seq}-{window.last_seq}"
    if not (window.start and window.end):
        return rows
    (first_day, first), (last_day, last) = (clock_time(at).split()[:2] for at in (window.start, window.end))
    return f"{first_day} {first} to {last if first_day == last_day else f'{last_day} {last}'} UTC, {rows}"


def describe_outcome(ended: PublishedEvent | None) -> str:
    return f"{ended.status} at {describe_end(ended.window)}" if ended else "still open"


def describe_end(window: Window) -> str:
    return clock_time(window.end) if window.end else f"row {window.last_seq:,}"


def clock_time(moment: datetime | float) -> str:
    moment = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
