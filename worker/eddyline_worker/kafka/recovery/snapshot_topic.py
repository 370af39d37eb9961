"""Reads one input topic's snapshot topic."""

import shlex
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from eddyline.storage import NewerFormatError, SnapshotError
from eddyline_worker.engine import names
from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.admin import REQUEST_SECONDS, Admin
from eddyline_worker.kafka.client.scan import offset_of, scan
from eddyline_worker.kafka.outbox import offset_mark
from eddyline_worker.kafka.recovery.positions import StateError, recover_command
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import MANIFEST, Head, Manifest
from eddyline_worker.state.index import Index
from eddyline_worker.state.load import Loaded, load_shard

# Making a consumer takes longer than reading a small partition, so one reads many.
_PARTITIONS_AT_ONCE = 32
# What they may hold between them, to save a second pass.
_KEPT_BYTES = 128 << 20
_LARGEST_PART = 512 << 10


class SnapshotTopic:
    def __init__(self, admin: Admin, topic: str, beat: Callable[[], None] = lambda: None) -> None:
        self.topic = topic
        self.name = names.snapshot_topic(admin.clients.group, topic)
        self.partitions = admin.require(self.name).partitions
        self._admin, self._beat = admin, beat

    def settled_ends(self, partitions: Collection[int]) -> Iterator[dict[int, int]]:
        """The partitions' true ends as of now, each given once the transactions before it have ended.

        An owner must read this far: an open transaction can hide newer committed state.
        """
        waiting, since = self._admin.ends(self.name, partitions), time.monotonic()
        while waiting:
            stable = self._admin.stable_ends(self.name, waiting)
            if settled := {p: waiting.pop(p) for p, end in stable.items() if end >= waiting[p]}:
                yield settled
                since = time.monotonic()
            elif time.monotonic() - since > REQUEST_SECONDS:
                raise TryLaterError(f"{self.name} partition {min(waiting)} has an open transaction")
            else:
                self._beat()
                time.sleep(0.05)

    def stable_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """For a reader that owns nothing, and so may stop short of open transactions."""
        return self._admin.stable_ends(self.name, partitions)

    def indexes(self, ends: dict[int, int]) -> Iterator[tuple[int, Index]]:
        """Each of these partitions, read up to the given offset."""
        partitions = sorted(ends)
        for first in range(0, len(partitions), _PARTITIONS_AT_ONCE):
            spans = {p: range(ends[p]) for p in partitions[first : first + _PARTITIONS_AT_ONCE]}
            indexes = {p: Index(_KEPT_BYTES / len(spans)) for p in spans}
            for message in scan(self._admin.clients, self.name, spans, self._beat):
                indexes[message.partition() or 0].add(
                    offset_of(message), message.key() or b"", message.value()
                )
            for partition in spans:
                yield partition, indexes.pop(partition)

    def index(self, partition: int) -> Index:
        """One partition, to its true end."""
        return dict(self.indexes(self._admin.ends(self.name, [partition])))[partition]

    def current_manifest(self) -> Manifest | None:
        """It is near the start of partition 0, so this seldom reads far.

        Manifests from before a `start-over` may precede it. The group's offsets name the right one.
        """
        committed = self._admin.committed(self.topic, [0]).get(0)
        index, span = Index(), range(self.stable_ends([0])[0])
        for message in scan(self._admin.clients, self.name, {0: span}, self._beat):
            key = message.key() or b""
            index.add(offset_of(message), key, message.value())
            if committed and key.startswith(MANIFEST.encode()):
                with suppress(SnapshotError):  # more parts may follow
                    manifest = index.manifest()
                    if manifest and offset_mark(manifest.first_epoch) == committed.metadata:
                        return manifest
        return index.manifest()

    def load(
        self,
        index: Index,
        manifest: Manifest,
        shard: int,
        head: Head,
        message_limit: int = _LARGEST_PART,
        only: str | None = None,
    ) -> Loaded:
        keys, blobs = index.keys_of(shard), BlobStore(min(_LARGEST_PART, message_limit))
        offsets = {index.offsets[key]: key for key in keys}
        records = (
            index.take_records(keys) if index.has_values else self._read(manifest.home_of(shard), offsets)
        )
        return load_shard(keys, records, manifest, shard, head, blobs, self._beat, only)

    def _read(self, partition: int, keys: dict[int, bytes]) -> Iterator[tuple[bytes, bytes]]:
        span = range(min(keys, default=0), max(keys, default=-1) + 1)
        for message in scan(self._admin.clients, self.name, {partition: span}, self._beat):
            if offset_of(message) in keys:
                yield keys[offset_of(message)], message.value() or b""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns a SnapshotError into a refusal that says what to run."""
        try:
            yield
        except NewerFormatError as error:
            raise StateError(f"{self.name} is from a newer Eddyline: {error}; run that release") from error
        except SnapshotError as error:
            raise StateError(
                f"{self.name} is damaged: {error}; run {self._start_over} to learn new models"
            ) from error

    def require_readable(self, loaded: Loaded) -> None:
        for model, why in loaded.unreadable.items():
            more = f", and {len(loaded.unreadable) - 1} more that `eddyline inspect` lists" * (
                len(loaded.unreadable) > 1
            )
            reset = f"`eddyline reset {shlex.quote(model)} --group {self._admin.clients.group}`"
            raise StateError(
                f"the model {model} is damaged ({why}){more}; run {reset} to drop it alone, "
                f"or {self._start_over} to drop every model"
            )

    @property
    def _start_over(self) -> str:
        return recover_command(self._admin.clients.group, self.topic, "start-over")
