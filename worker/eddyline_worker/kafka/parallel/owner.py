"""The owner's extra work: it gathers the workers' samples for the model, and publishes its versions."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from eddyline.storage import SnapshotError
from eddyline_worker.engine import names
from eddyline_worker.engine.models import Model
from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.kafka.client.admin import Admin, same_topic
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.parallel.channel import Receiver
from eddyline_worker.kafka.parallel.pool import Pool
from eddyline_worker.kafka.parallel.sampler import Quota
from eddyline_worker.state import contents
from eddyline_worker.state.contents import Manifest
from eddyline_worker.state.parallel import Progress, Sample, Version
from eddyline_worker.telemetry.logs import log_throttled

_VALUES_AT_ONCE = 1_000_000
# Each update of the model has a fixed cost, so rows wait this long unless they hold a worker up.
_GATHER_SECONDS = 0.5
# A model that is learning is published this often, even if its clusters stay the same.
_VERSION_SECONDS = 10
_TRAFFIC_ROWS = 20_000  # the partitions' shares are those of about so many rows
_PATIENCE_SECONDS = 10


class Owner:
    def __init__(
        self, admin: Admin, topics: Topics, manifest: Manifest, partitions: int, progress: Progress
    ) -> None:
        self._admin, self._manifest, self._progress = admin, manifest, progress
        self._topic = names.sample_topic(manifest.group, manifest.topic)
        if not same_topic(progress.samples_topic_id, topics.found[self._topic].id):
            progress.samples_topic_id, progress.samples_offset = topics.found[self._topic].id, 0
        self._receiver = Receiver(admin.clients, self._topic, progress.samples_offset)
        self._pool, self._quota = Pool(progress.positions), Quota(manifest.layout.width)
        self._traffic = dict.fromkeys(range(partitions), 1.0)
        # On a thread, since a broker may be slow to answer.
        self._asker = ThreadPoolExecutor(1, "ends")
        self._ends: Future[dict[int, int]] | None = None
        self._published: Version | None = None
        self._revision, self._published_at, self._taken_at = 0, 0.0, time.monotonic()
        self._is_asked = False

    @property
    def is_holding_up(self) -> bool:
        """Whether a worker is near the end of its lead, and learning would help it."""
        version, waiting = self._published, {} if self._pool.is_blocked else self._pool.sizes
        return bool(version and any(4 * rows > self._quota.lead(version, p) for p, rows in waiting.items()))

    def next_rows(self) -> tuple[Batch, float]:
        """The rows to learn now, and their weight. The progress then counts them as learned."""
        self._receive()
        waited = time.monotonic() - self._taken_at
        if not self._pool.sizes:
            self._taken_at = time.monotonic()
        elif waited > _GATHER_SECONDS or self.is_holding_up:
            self._find_ends()
            if (taken := self._pool.take(_VALUES_AT_ONCE // (self._manifest.layout.width + 32))).rows:
                self._count_traffic(taken.batch)
                self._taken_at = time.monotonic()
                return taken.batch, taken.weight
            if waited > _PATIENCE_SECONDS and (late := self._pool.awaited):
                words = f"drift tests of {self._manifest.topic} are waiting for partitions {late[:20]}"
                log_throttled(f"awaited {self._topic}", logging.WARNING, words)
        return Batch.empty(), 1.0

    def note_progress(self) -> None:
        """Call once the rows have been learned, and before the head is written."""
        self._progress.samples_offset = min([self._receiver.next_offset, *self._pool.first_offsets])
        self._progress.positions = self._pool.positions

    def new_version(self, model: Model) -> Version | None:
        """The version to publish now, if one is due."""
        taken, last = {p: position.taken for p, position in self._pool.positions.items()}, self._published
        if (
            last
            and not self._is_asked
            and (model.epoch, model.monitor.revision) == (last.epoch, self._revision)
        ):
            gains = {p: rows - last.taken.get(p, 0) for p, rows in taken.items()}
            is_old = time.monotonic() - self._published_at > _VERSION_SECONDS
            if not any(rows > (0 if is_old else self._quota.lead(last, p) / 4) for p, rows in gains.items()):
                return None
        total, monitor = sum(self._traffic.values()), model.monitor
        traffic = {partition: rows / total for partition, rows in self._traffic.items()}
        number, self._progress.next_version = self._progress.next_version, self._progress.next_version + 1
        self._published = Version(model.epoch, number, monitor.rows_seen, taken, traffic, monitor.labeller())
        self._revision, self._published_at, self._is_asked = monitor.revision, time.monotonic(), False
        return self._published

    def close(self) -> None:
        self._asker.shutdown(wait=False)
        self._receiver.close()

    def _receive(self) -> None:
        for token, offset, value in self._receiver.receive():
            if token == self._manifest.token:
                try:
                    sample = contents.unpack(Sample, value)
                    self._pool.add(sample, offset)
                except SnapshotError as error:
                    raise EddylineError(f"cannot read {self._topic} at offset {offset}: {error}") from error
                self._is_asked |= sample.wants_version

    def _find_ends(self) -> None:
        """Only the input's ends tell a partition that is idle from one whose worker is behind."""
        if self._ends is None and self._pool.needs_ends:
            self._ends = self._asker.submit(self._admin.stable_ends, self._manifest.topic, [*self._traffic])
        if self._ends:
            with suppress(TimeoutError):
                failure = self._ends.exception(0.02)
                ends, self._ends = self._ends, None
                if not isinstance(failure, TryLaterError):
                    self._pool.extend_to(ends.result())

    def _count_traffic(self, batch: Batch) -> None:
        kept = math.exp(-len(batch) / _TRAFFIC_ROWS)
        counts = np.bincount(batch.partitions, minlength=len(self._traffic)).tolist()
        self._traffic = {
            partition: kept * rows + counts[partition] for partition, rows in self._traffic.items()
        }
