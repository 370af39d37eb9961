"""What one owner works on: a whole topic, or one partition when models are per partition or key."""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import Message, TopicPartition

from eddyline_worker import messages, names, steering
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.rows import Decoded, Reject
from eddyline_worker.job import Job
from eddyline_worker.kafka.command_feed import Issued
from eddyline_worker.kafka.dead_letters import MAX_KEY_BYTES, DeadLetters
from eddyline_worker.kafka.merge import Fetched
from eddyline_worker.kafka.positions import offset_mark
from eddyline_worker.kafka.topics import Topics
from eddyline_worker.kafka.transactions import Bulk, Outbox, Outgoing
from eddyline_worker.models import EventMessage, Model
from eddyline_worker.pipeline import Output, Pipeline
from eddyline_worker.state import contents
from eddyline_worker.state.blobs import Blobs
from eddyline_worker.state.contents import Manifest
from eddyline_worker.state.load import Loaded
from eddyline_worker.vectors import Vectors

# Kafka may drop the offsets of a group that commits nothing for days.
_REFRESH_SECONDS = 3600


@dataclass
class Tally:
    """What an outbox holds, to be counted and logged once it is committed."""

    assigned: int = 0
    chunks_tested: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    events: list[EventMessage] = field(default_factory=list)


class Shard:
    def __init__(self, job: Job, topics: Topics, manifest: Manifest, loaded: Loaded) -> None:
        self.topic, self.checkpoint = manifest.topic, loaded.checkpoint
        self.number, self.models = self.checkpoint.shard, self.checkpoint.models
        self.partitions = list(self.checkpoint.head.offsets)
        self.command_topic = names.command_topic(job.group, self.topic)
        # The models are ahead of Kafka until this is committed, so no more is read meanwhile.
        self.unsent: tuple[Outbox, Tally] | None = None
        for model in self.models.by_name.values():
            model.monitor.false_event_rate = job.policy.false_event_rate
        new_monitor = job.monitor_maker(manifest.layout)
        self.pipeline = Pipeline(
            self.topic, self.number, job.shape.model_per, job.policy, self.models, new_monitor
        )
        self._manifest, self._topics = manifest, topics
        self._snapshot_topic = names.snapshot_topic(job.group, self.topic)
        self._decoder = Decoder(manifest.layout, job.inputs, job.registry)
        letters = job.outputs.dead_letters_topic
        self._dead_letters = DeadLetters(job.group, self.topic, letters, topics.limits[letters])
        self._sealed_at = time.monotonic()
        if loaded.unpublished:
            self._seal(Output(events=loaded.unpublished), [], list(self.models.by_name.values()))

    def publish_manifest(self) -> None:
        blobs = Blobs(self.checkpoint.blobs.part_size)
        blobs.put(contents.MANIFEST, contents.pack_struct(self._manifest))
        records, homes = blobs.take_records(), range(self._manifest.snapshot_partitions)
        self._seal(
            Output(), [Outgoing(self._snapshot_topic, k, v, home) for home in homes for k, v in records]
        )

    def decode(self, fetched: Fetched) -> Decoded:
        """Changes nothing, so it can be tried again if a Schema Registry is away."""
        return self._decoder.decode(fetched.messages)

    def advance(
        self, fetched: Fetched, decoded: Decoded, offsets: dict[int, int], issued: list[Issued]
    ) -> None:
        """Learn a batch, apply any commands, and fill `unsent` unless there is nothing to commit."""
        head = self.checkpoint.head
        moved, head.offsets = head.offsets != offsets, offsets
        vectors = self._vectors(fetched, decoded)
        output = self.pipeline.process(vectors)
        answers, steered = self._steer(issued, output)
        if not (moved or answers or time.monotonic() - self._sealed_at > _REFRESH_SECONDS):
            return
        rejects = sorted(decoded.rejects + output.rejects, key=lambda reject: reject.source)
        letters = self._dead_letters.wrap(fetched, rejects, sum(map(len, output.assigned)))
        tally = self._seal(output, letters + answers, steered)
        tally.rejects, tally.skipped = Counter(reject.reason for reject in rejects), decoded.skipped

    def snapshot_more(self) -> None:
        """Fill `unsent` with snapshots, so that the next owner, perhaps a new release, replays less."""
        if self.unsent is None and self.checkpoint.needs_journal:
            self._seal(Output(), [], everything=True)

    def _vectors(self, fetched: Fetched, decoded: Decoded) -> Vectors:
        keys = list(map(Message.key, fetched.messages))
        vectors = Vectors.join(decoded, fetched.partitions, fetched.offsets, fetched.stamps, keys)
        if max(map(len, filter(None, keys)), default=0) <= MAX_KEY_BYTES:
            return vectors
        too_long = np.array([len(key or b"") > MAX_KEY_BYTES for key in vectors.keys], bool)
        for source in np.unique(vectors.sources[too_long]).tolist():
            decoded.rejects.append(Reject(source, "bad_key", f"the key is over {MAX_KEY_BYTES} bytes"))
        return vectors.take(np.flatnonzero(~too_long))

    def _steer(self, issued: list[Issued], output: Output) -> tuple[list[Outgoing], list[Model]]:
        head, answers, steered = self.checkpoint.head, [], []
        for command, topic_id, offset in issued:
            applied_before = topic_id == head.command_topic_id and offset < head.next_command
            if command.shard == self.number and not applied_before:
                head.command_topic_id, head.next_command = topic_id, offset + 1
                answer, model = steering.apply(command, self.pipeline, output)
                answers.append(Outgoing(self.command_topic, command.id.encode(), messages.encode(answer), 0))
                steered += [model] if model else []
        return answers, steered

    def _seal(
        self,
        output: Output,
        others: list[Outgoing],
        steered: list[Model] | None = None,
        everything: bool = False,
    ) -> Tally:
        outputs, home = self._topics.outputs, self._manifest.home_of(self.number)
        mark = offset_mark(self._manifest.first_epoch)
        outbox = Outbox(
            [TopicPartition(self.topic, p, at, mark) for p, at in self.checkpoint.head.offsets.items()]
        )
        for vectors, lines in zip(output.assigned, output.assignments, strict=True):
            # By input partition, not by key: that keeps each partition's messages in order.
            partitions = (vectors.partitions % self._topics.assignment_partitions).tolist()
            outbox.bulks.append(
                Bulk(outputs.assignments_topic, vectors.keys, lines.split(b"\n")[:-1], partitions)
            )
        outbox.messages += [event_record(outputs.events_topic, event) for event in output.events]
        outbox.messages += others
        state = self.checkpoint.write(output, steered or (), everything)
        outbox.messages += [Outgoing(self._snapshot_topic, key, value, home) for key, value in state]
        tally = Tally(sum(map(len, output.assigned)), output.chunks_tested, events=output.events)
        self.unsent, self._sealed_at = (outbox, tally), time.monotonic()
        return tally


def event_record(topic: str, event: EventMessage) -> Outgoing:
    return Outgoing(topic, event["model"].encode(), messages.encode(event))
