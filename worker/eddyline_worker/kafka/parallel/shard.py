"""One partition of a `--parallel` topic. Its assignments and its sample go in the same transaction."""

import logging
import math
import time
from dataclasses import replace

import msgspec
import numpy as np

from eddyline.table import Table
from eddyline_worker.engine import names
from eddyline_worker.engine.effects import Effects
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.clients import close_soon
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.outbox import Outgoing
from eddyline_worker.kafka.parallel.channel import split
from eddyline_worker.kafka.parallel.owner import Owner
from eddyline_worker.kafka.parallel.sampler import OUTAGE_FACTOR, Quota, Sampler
from eddyline_worker.kafka.parallel.texts import Texts
from eddyline_worker.kafka.parallel.version_feed import VersionFeed
from eddyline_worker.kafka.reading.command_feed import Issued
from eddyline_worker.kafka.reading.merge import Messages
from eddyline_worker.kafka.shard import REFRESH_SECONDS, Shard
from eddyline_worker.outputs.assignments import encode_assignments, encode_labels
from eddyline_worker.state import contents
from eddyline_worker.state.load import Loaded
from eddyline_worker.state.parallel import Progress, Sample, Version
from eddyline_worker.telemetry.logs import log_throttled

# After waiting this long for the owner, a worker takes it to be held up, and says again where it stands.
_PATIENCE_SECONDS = 2
_WARNING_SECONDS = 20


class ParallelShard(Shard):
    def __init__(
        self, admin: Admin, versions: VersionFeed, job: Job, topics: Topics, loaded: Loaded, partitions: int
    ) -> None:
        """`partitions` is how many the input topic has."""
        head = loaded.checkpoint.head
        self._progress = head.parallel = head.parallel or Progress()
        super().__init__(job, topics, loaded)
        self._admin, self._versions, self._all_partitions = admin, versions, partitions
        self._quota, self._sampler = Quota(self.checkpoint.layout.width), Sampler()
        self._random = np.random.default_rng([self.number, self._progress.rows_labelled])
        self._version: Version | None = None
        self._owner: Owner | None = None
        self._texts = Texts(admin.clients, self.topic, self._decoder, lambda: self.beat())
        self._taken = 0  # the partition's sampled rows that the version has taken in
        self._waiting_since = self._stopped_since = math.inf
        self._reported_at = -math.inf

    @property
    def has_backlog(self) -> bool:
        return bool(self._owner and self._owner.is_holding_up and not self.is_held_up)

    @property
    def is_held_up(self) -> bool:
        return super().is_held_up or time.monotonic() - self._stopped_since > _PATIENCE_SECONDS

    def close(self) -> None:
        if owner := self._owner:
            close_soon(owner.close)
            close_soon(self._texts.close)

    def admit(self, messages: Messages) -> Messages:
        """Labels would go stale if the worker ran far ahead of the model."""
        version = self._version = self._versions.latest(self._manifest.token)
        now, room = time.monotonic(), 0.0
        if version:
            taken, self._taken = self._taken, version.taken.get(self.number, 0)
            ahead = self._progress.rows_sampled - self._taken
            is_waiting = taken == self._taken and ahead >= self._quota.lead(version, self.number)
            self._waiting_since = min(self._waiting_since, now) if is_waiting else math.inf
            factor = OUTAGE_FACTOR if now - self._waiting_since > _PATIENCE_SECONDS else 1
            room = max(self._quota.lead(version, self.number, factor) - ahead, 0)
        self._stopped_since = min(self._stopped_since, now) if messages.items and not room else math.inf
        if now - self._stopped_since > _WARNING_SECONDS:
            log_throttled("owner", logging.WARNING, f"{self.topic} is waiting for the owner of its model")
        return messages.cut(0, math.ceil(room / self._sampler.share))

    def process(
        self, messages: Messages, batch: Batch, next_offsets: dict[int, int], issued: list[Issued]
    ) -> None:
        head, now = self.checkpoint.head, time.monotonic()
        batch, records = self.engine.sift(batch), []
        moved, head.offsets = head.offsets != next_offsets, next_offsets
        is_stuck = self._version is None or self._stopped_since < math.inf
        labels = self._label(batch)
        if moved or now - self._reported_at > (_PATIENCE_SECONDS if is_stuck else REFRESH_SECONDS):
            self._reject_log.add(batch, messages.partitions, messages.offsets)
            records = self._dead_letters(messages, batch) + self._sample(batch, messages)
            self._reported_at = now
        effects = self._learn(issued, records) if self.number == 0 else Effects()
        if records or effects.steered or effects.answers:
            self._queue(replace(effects, batch=batch), records, labels)

    def _label(self, batch: Batch) -> bytes:
        if not (len(batch) and (version := self._version)):
            return b""
        first_seq = self._progress.rows_labelled
        self._progress.rows_labelled += len(batch)
        labels = version.labeller.label(Table(batch.values, batch.others), first_seq)
        source = {"group": self.group, "model": self.topic, "epoch": version.epoch, "version": version.number}
        return encode_labels(source, batch, first_seq, labels)

    def _sample(self, batch: Batch, messages: Messages) -> list[Outgoing]:
        if len(batch) and self._version:
            rate = self._quota.rows_per_second(self._version, self.number)
            self._sampler.update(batch.times, time.monotonic(), rate)
        priorities, share = self._random.random(len(batch)), self._sampler.share
        rows = batch.take(np.flatnonzero(priorities < share)) if share < 1 else batch
        sample = Sample(
            partition=self.number,
            first=self._progress.rows_sampled,
            next_offset=self.checkpoint.head.offsets[self.number],
            wants_version=self._version is None,
            share=share,
            priorities=priorities[priorities < share],
            values=rows.values,
            columns=rows.others.columns,
            others=rows.others.values,
            times=rows.times,
            timestamps=messages.timestamps[rows.sources],
            offsets=rows.offsets,
            origins=np.frombuffer(msgspec.json.encode((rows.ids, rows.rows)), np.uint8),
        )
        self._progress.rows_sampled += len(rows)
        return self._send(names.sample_topic(self.group, self.topic), sample)

    def _learn(self, issued: list[Issued], records: list[Outgoing]) -> Effects:
        """Adds the owner's own records."""
        if self._owner is None:
            self._owner = Owner(
                self._admin, self._topics, self._manifest, self._all_partitions, self._progress
            )
        rows, weight = self._owner.next_rows()
        self._texts.lend_to(rows)
        effects = self.engine.process_sample(rows, weight, self._take_commands(issued))
        self._owner.note_progress()
        if effects.updates:
            records += self._learned_records(encode_assignments(self.group, effects), weight)
        if version := self._owner.new_version(self.models.by_name[self.topic]):
            records += self._send(names.version_topic(self.group, self.topic), version)
        return effects

    def _learned_records(self, lines: bytes, weight: float) -> list[Outgoing]:
        """The order in which the model learned the rows, which gives an event's seqs their meaning."""
        topic, records = names.learned_topic(self.group, self.topic), []
        while lines:
            size = lines.rindex(b"\n", 0, self._topics.limits[topic]) + 1
            records.append(Outgoing(topic, None, lines[:size], 0, [("weight", repr(weight))]))
            lines = lines[size:]
        return records

    def _send(self, topic: str, value: Sample | Version) -> list[Outgoing]:
        return split(
            topic, self._topics.limits[topic], self._manifest.token, self.number, contents.pack(value)
        )
