"""Connects one engine to Kafka: messages go in, and an outbox for the next transaction comes out.

A shard is what one worker owns: a whole topic, or one partition when models are per partition or key.
"""

import time
from collections.abc import Sequence

import msgspec
from confluent_kafka import Message

from eddyline_worker.engine import names
from eddyline_worker.engine.effects import Effects
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.steering import Command
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.outbox import Assignments, Outbox, Outgoing, event_record, marked_offsets
from eddyline_worker.kafka.reading.command_feed import Issued
from eddyline_worker.kafka.reading.merge import Messages
from eddyline_worker.outputs.assignments import encode_assignments
from eddyline_worker.outputs.dead_letters import dead_letters
from eddyline_worker.state import contents
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import Manifest
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.reject_log import RejectLog

# Kafka may drop the offsets of a group that commits nothing for days.
_REFRESH_SECONDS = 3600


class Shard:
    def __init__(self, job: Job, topics: Topics, manifest: Manifest, loaded: Loaded) -> None:
        self.topic, self.checkpoint = manifest.topic, loaded.checkpoint
        self.number, self.models = self.checkpoint.shard, self.checkpoint.models
        self.partitions = list(self.checkpoint.head.offsets)
        self.command_topic = names.command_topic(job.group, self.topic)
        # The models are ahead of Kafka until this is committed, so no more is read meanwhile.
        self.unsent: tuple[Outbox, Effects] | None = None
        for model in self.models.by_name.values():
            model.monitor.false_event_rate = job.policy.false_event_rate
        new_monitor = job.monitor_maker(manifest.layout)
        self.engine = Engine(
            self.topic, self.number, job.shape.model_per, job.policy, self.models, new_monitor
        )
        self._group, self._manifest, self._topics = job.group, manifest, topics
        self._snapshot_topic = names.snapshot_topic(job.group, self.topic)
        self._decoder = Decoder(manifest.layout, job.inputs, job.registry)
        self._reject_log = RejectLog(self.topic, job.outputs.dead_letters_topic)
        self._queued_at = time.monotonic()
        if loaded.unpublished:
            self._queue(Effects(events=loaded.unpublished, steered=list(self.models.by_name.values())))

    def publish_manifest(self) -> None:
        blobs = BlobStore(self.checkpoint.blobs.part_size)
        blobs.put(contents.MANIFEST, contents.pack_struct(self._manifest))
        records, homes = blobs.take_records(), range(self._manifest.snapshot_partitions)
        self._queue(
            Effects(), [Outgoing(self._snapshot_topic, k, v, home) for home in homes for k, v in records]
        )

    def process(self, messages: Messages, next_offsets: dict[int, int], issued: list[Issued]) -> None:
        """Fill `unsent`, if there is anything to commit. After a TryLaterError, nothing has changed."""
        batch = self._decoder.decode(messages.items)
        batch.locate(
            messages.partitions, messages.offsets, messages.timestamps, list(map(Message.key, messages.items))
        )
        effects = self.engine.process(batch, self._take_commands(issued))
        head = self.checkpoint.head
        moved, head.offsets = head.offsets != next_offsets, next_offsets
        if moved or effects.answers or time.monotonic() - self._queued_at > _REFRESH_SECONDS:
            self._reject_log.add(effects.batch, messages.partitions, messages.offsets)
            self._queue(effects, self._dead_letters(messages, effects))

    def snapshot_more(self) -> None:
        """Fill `unsent` with snapshots, so that the next owner has less of the journal to replay."""
        if self.unsent is None and self.checkpoint.needs_journal:
            self._queue(Effects(), everything=True)

    def _take_commands(self, issued: list[Issued]) -> list[Command]:
        """This shard's commands that have not been applied yet. The head now counts them as applied."""
        head, commands = self.checkpoint.head, []
        for command, topic_id, offset in issued:
            applied = topic_id == head.command_topic_id and offset < head.next_command
            if command.shard == self.number and not applied:
                head.command_topic_id, head.next_command = topic_id, offset + 1
                commands.append(command)
        return commands

    def _dead_letters(self, messages: Messages, effects: Effects) -> list[Outgoing]:
        topic, rejects = self._topics.outputs.dead_letters_topic, effects.batch.rejects
        letters = dead_letters(self._group, self.topic, messages.items, rejects, self._topics.limits[topic])
        return [Outgoing(topic, key, value, headers=headers) for key, value, headers in letters]

    def _queue(self, effects: Effects, others: Sequence[Outgoing] = (), everything: bool = False) -> None:
        outputs, home = self._topics.outputs, self._manifest.home_of(self.number)
        state = self.checkpoint.write(effects, everything)
        records = [
            *(event_record(outputs.events_topic, self._group, event) for event in effects.events),
            *others,
            *(
                Outgoing(self.command_topic, a.id.encode(), msgspec.json.encode(a), 0)
                for a in effects.answers
            ),
            *(Outgoing(self._snapshot_topic, key, value, home) for key, value in state),
        ]
        offsets = marked_offsets(self.topic, self.checkpoint.head.offsets, self._manifest.first_epoch)
        self.unsent = Outbox(offsets, records, self._assignments(effects)), effects
        self._queued_at = time.monotonic()

    def _assignments(self, effects: Effects) -> Assignments | None:
        if not effects.updates:
            return None
        lines = encode_assignments(self._group, effects).split(b"\n")[:-1]
        # By input partition, not by key: that keeps each partition's records in order.
        partitions = (effects.batch.partitions % self._topics.assignment_partitions).tolist()
        return Assignments(self._topics.outputs.assignments_topic, effects.batch.keys, lines, partitions)
