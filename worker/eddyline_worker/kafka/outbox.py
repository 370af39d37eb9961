"""The records and offsets that one transaction commits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from confluent_kafka import TopicPartition

from eddyline_worker.engine.models import ModelEvent
from eddyline_worker.inputs.batch import Headers
from eddyline_worker.outputs.events import event_message

MARK_PREFIX = "eddyline:"


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = -1  # chosen by the key
    headers: Headers | None = None

    @property
    def size(self) -> int:
        return len(self.key or b"") + len(self.value or b"")


class AssignmentColumns(NamedTuple):
    """Records held as columns, since an object for each would cost as much as sending it."""

    topic: str
    keys: list[bytes | None]
    values: list[bytes]
    partitions: list[int]
    size: int


@dataclass
class Outbox:
    offsets: list[TopicPartition]
    records: list[Outgoing] = field(default_factory=list)
    assignments: AssignmentColumns | None = None

    @property
    def size(self) -> int:
        """About how many bytes it sends."""
        size = sum(record.size for record in self.records)
        return size + (self.assignments.size if self.assignments else 0)

    @property
    def topics(self) -> set[str]:
        return {part.topic for part in (*self.records, self.assignments) if part}


def offset_mark(first_epoch: int) -> str:
    """The metadata of each committed offset. It proves that state was stored with the offset."""
    return f"{MARK_PREFIX}{first_epoch}"


def marked_offsets(topic: str, offsets: dict[int, int], first_epoch: int) -> list[TopicPartition]:
    return [TopicPartition(topic, p, offset, offset_mark(first_epoch)) for p, offset in offsets.items()]


def event_record(topic: str, group: str, event: ModelEvent) -> Outgoing:
    return Outgoing(topic, event.model.encode(), msgspec.json.encode(event_message(group, event)))
