"""Connects one engine to Kafka: messages go in, and an outbox for the next transaction comes out.

A shard is what one worker owns: a whole topic, or one partition when models are per partition or key.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeVar

import msgspec
import numpy as np
from confluent_kafka import Message

from eddyline_worker.engine import names
from eddyline_worker.engine.effects import Effects
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.steering import Command
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.inputs.inference.infer import SAMPLE_SIZE
from eddyline_worker.inputs.inference.probation import SETTLED, Probation
from eddyline_worker.inputs.layout import IGNORED
from eddyline_worker.inputs.limits import MAX_KEY_BYTES
from eddyline_worker.inputs.records import Matching
from eddyline_worker.kafka.budgets import row_bytes
from eddyline_worker.kafka.client.admin import same_topic
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.outbox import AssignmentColumns, Outbox, Outgoing, event_record, marked_offsets
from eddyline_worker.kafka.reading.command_feed import Issued
from eddyline_worker.kafka.reading.merge import Messages
from eddyline_worker.kafka.unsent import Unsent
from eddyline_worker.outputs.assignments import encode_assignments
from eddyline_worker.outputs.dead_letters import dead_letters
from eddyline_worker.state import contents
from eddyline_worker.state.blobs import BlobStore, Record
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.reject_log import RejectLog

# Kafka may drop the offsets of a group that commits nothing for days.
REFRESH_SECONDS = 3600

T = TypeVar("T")


class Shard:
    def __init__(self, job: Job, topics: Topics, loaded: Loaded) -> None:
        manifest, self.checkpoint = loaded.manifest, loaded.checkpoint
        self.group, self.topic = job.group, manifest.topic
        self.number, self.models = self.checkpoint.shard, self.checkpoint.models
        self.partitions = list(self.checkpoint.head.offsets)
        self.command_topic = names.command_topic(job.group, self.topic)
        # The models are ahead of Kafka until this is committed, so no more is read meanwhile.
        self.unsent: Unsent | None = None
        self.retry_at: float | None = None  # set while its next messages wait for a Schema Registry
        self.beat: Callable[[], None] = lambda: None
        adopt_after = job.policy.adopt_after_seconds
        for model in self.models.by_name.values():
            model.monitor.false_event_rate = job.policy.false_event_rate
            model.monitor.adopt_after = adopt_after
        new_monitor = job.monitor_maker(self.checkpoint.layout)
        self.engine = Engine(
            self.topic, self.number, job.shape.model_per, job.policy, self.models, new_monitor
        )
        self.engine.on_update = lambda _: self.beat()
        self._job, self._manifest, self._topics = job, manifest, topics
        self._decoder = job.decoder(self.checkpoint.layout)
        self._probation = Probation(job.infer_layout, job.decoder) if manifest.provisional else None
        self._reject_log = RejectLog(self.topic, job.outputs.dead_letters_topic)
        self._unchanged = self._outbox(self._state_records([self.checkpoint.head_record()]))
        self._queued_at = time.monotonic()
        models, ignored = list(self.models.by_name.values()), Matching(job.inputs.ignore)
        changed = [model for model in models if model.monitor.leave_out(ignored, IGNORED)]
        if loaded.unpublished or changed:
            self._queue(Effects(events=loaded.unpublished, steered=models if loaded.unpublished else changed))

    @property
    def has_backlog(self) -> bool:
        """Whether it has work besides its input."""
        return False

    @property
    def is_held_up(self) -> bool:
        """Whether its input is waiting for something that may take long."""
        return self.retry_at is not None

    def close(self) -> None:
        """Let go of any clients of its own."""

    def admit(self, messages: Messages) -> Messages:
        """The first of the waiting messages, as many as it may take now."""
        return messages

    def publish_manifest(self) -> None:
        blobs = BlobStore(self.checkpoint.blobs.part_size)
        blobs.put(contents.MANIFEST, contents.pack(self._manifest))
        parts, homes = [*chain(*blobs.take_writes())], range(self._manifest.snapshot_partitions)
        self._queue(Effects(), [record for home in homes for record in self._state_records(parts, home)])

    def decode(self, messages: Messages, room: float) -> tuple[Batch, int]:
        """The first messages, as many as fit in `room` bytes but at least one, and the bytes that they take.

        It may raise TryLaterError, and can then be called again.
        """
        items = self._review_layout(messages.items)
        width = self._decoder.roles.values_per_row
        items = _first(items, 1 + int(room // row_bytes(width, 0)))
        keys = list(map(Message.key, items))
        per_row = row_bytes(width, min(MAX_KEY_BYTES, max(map(len, filter(None, keys)), default=0)))
        sizes = np.cumsum(np.fromiter(map(len, items), np.int64, len(items)) + per_row)
        batch = self._decoder.decode(_first(items, max(1, int(np.searchsorted(sizes, room)))), room / per_row)
        kafka_keys = None if self._job.inputs.key_field else _first(keys, batch.messages)
        batch.locate(messages.partitions, messages.offsets, messages.timestamps, kafka_keys)
        extra_rows = max(0, len(batch) + len(batch.rejects) - batch.messages)
        return batch, int(sizes[batch.messages - 1]) + extra_rows * per_row

    def process(
        self, messages: Messages, batch: Batch, next_offsets: dict[int, int], issued: list[Issued]
    ) -> None:
        """Learn the batch and apply the commands. Fills `unsent`, if there is anything to commit."""
        layout, head = self._decoder.layout, self.checkpoint.head
        if new_layout := self._probation is not None and layout != self.checkpoint.layout:
            log.warning(
                "%s does not fit the features of its first few messages; it now has %s",
                self.topic,
                layout.describe(),
            )
            self.checkpoint.replace_layout(layout)
            self.engine.new_monitor = self._job.monitor_maker(layout)
        effects = self.engine.process(batch, self._take_commands(issued), start_over=new_layout)
        moved, head.offsets = head.offsets != next_offsets, next_offsets
        if moved or new_layout or effects.answers or time.monotonic() - self._queued_at > REFRESH_SECONDS:
            self._reject_log.add(effects.batch, messages.partitions, messages.offsets)
            lines = encode_assignments(self.group, effects)
            self._queue(effects, self._dead_letters(messages, effects.batch), lines)

    def snapshot_more(self) -> None:
        """Fill `unsent` with snapshots, so that the next owner has less of the journal to replay."""
        if self.unsent is None and self.checkpoint.needs_journal:
            self._queue(Effects(), everything=True)

    def _review_layout(self, items: list[Message]) -> list[Message]:
        """Change decoders if a hardly used layout should give way. Returns the messages that it reviewed."""
        rows_assigned = self.checkpoint.head.rows_assigned
        if self._probation is None or rows_assigned >= SETTLED:
            self._probation = None
            return items
        items = items[:SAMPLE_SIZE]
        with suppress(UsageError):  # it does not match --reference-file, so the present one stands
            if layout := self._probation.better_layout(self._decoder, items, rows_assigned):
                self._job.monitor_maker(layout)
                self._decoder = self._job.decoder(layout)
        return items

    def _take_commands(self, issued: list[Issued]) -> list[Command]:
        """This shard's commands that have not been applied yet. The head now counts them as applied."""
        head, commands = self.checkpoint.head, []
        for command, topic_id, offset in issued:
            applied = same_topic(topic_id, head.command_topic_id) and offset < head.next_command
            if command.shard == self.number and not applied:
                head.command_topic_id, head.next_command = topic_id, offset + 1
                commands.append(command)
        return commands

    def _dead_letters(self, messages: Messages, batch: Batch) -> list[Outgoing]:
        topic, rejects = self._topics.outputs.dead_letters_topic, batch.rejects
        letters = dead_letters(self.group, self.topic, messages.items, rejects, self._topics.limits[topic])
        return [Outgoing(topic, key, value, headers=headers) for key, value, headers in letters]

    def _queue(
        self,
        effects: Effects,
        others: Sequence[Outgoing] = (),
        assignments: bytes = b"",
        everything: bool = False,
    ) -> None:
        uploads, state = map(self._state_records, self.checkpoint.write(effects, everything))
        records = [
            *(event_record(self._topics.outputs.events_topic, self.group, event) for event in effects.events),
            *others,
            *(
                Outgoing(self.command_topic, a.id.encode(), msgspec.json.encode(a), 0)
                for a in effects.answers
            ),
            *state,
        ]
        last = self._outbox(records, self._assignments(assignments, effects.batch))
        self.unsent = Unsent(effects, deque(uploads), last, self._unchanged)
        # No more is queued until this is committed. The head is the last record of the state.
        self._unchanged, self._queued_at = self._outbox(state[-1:]), time.monotonic()

    def _state_records(self, records: list[Record], home: int | None = None) -> list[Outgoing]:
        topic = names.snapshot_topic(self.group, self.topic)
        home = self._manifest.home_of(self.number) if home is None else home
        return [Outgoing(topic, key, value, home) for key, value in records]

    def _outbox(self, records: list[Outgoing], assignments: AssignmentColumns | None = None) -> Outbox:
        offsets = marked_offsets(self.topic, self.checkpoint.head.offsets, self._manifest.first_epoch)
        return Outbox(offsets, records, assignments)

    def _assignments(self, text: bytes, batch: Batch) -> AssignmentColumns | None:
        if not text:
            return None
        keys = batch.keys
        size = len(text) + sum(map(len, filter(None, keys)))
        # By input partition, not by key: that keeps each partition's records in order.
        partitions = (batch.partitions % self._topics.assignment_partitions).tolist()
        return AssignmentColumns(
            self._topics.outputs.assignments_topic, keys, text.split(b"\n")[:-1], partitions, size
        )


def _first(items: list[T], count: int) -> list[T]:
    """Avoids a copy, which would touch every message."""
    return items if count >= len(items) else items[:count]
