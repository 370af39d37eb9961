"""Reads live models from the snapshot topics, without joining the group."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from eddyline.storage import SnapshotError
from eddyline_worker.engine import names
from eddyline_worker.errors import UsageError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.checkpoint import Checkpoint
from eddyline_worker.state.contents import Manifest
from eddyline_worker.state.load import load_shard

# A live owner's writes, or the compaction of them, can fall across the end of our read.
_ATTEMPTS = 5


class StoredShard(NamedTuple):
    manifest: Manifest
    checkpoint: Checkpoint


def topics_with_state(admin: Admin) -> list[str]:
    prefix, suffix = names.snapshot_topic(admin.clients.group, "\0").split("\0")
    ours = [name for name in admin.topic_names() if name.startswith(prefix) and name.endswith(suffix)]
    return sorted(name.removeprefix(prefix).removesuffix(suffix) for name in ours)


def read_models(admin: Admin, topic: str, only: str | None = None) -> Iterator[StoredShard]:
    """Each shard as of its last commit. With `only`, no other model is loaded."""
    stored = SnapshotTopic(admin, topic)
    for partition in range(stored.partitions):
        with stored.explaining():
            yield from _read_steadily(stored, partition, admin.clients.group, only)


def find_model(admin: Admin, name: str) -> StoredShard:
    """The shard that holds a model, with that model alone loaded."""
    topic, group = names.topic_of(name), admin.clients.group
    if topic in topics_with_state(admin):
        for shard in read_models(admin, topic, only=name):
            if name in shard.checkpoint.models.by_name:
                return shard
    raise UsageError(f"the group {group} has no model named {name}; `eddyline inspect` lists them")


def _read_steadily(stored: SnapshotTopic, partition: int, group: str, only: str | None) -> list[StoredShard]:
    for _ in range(_ATTEMPTS - 1):
        with suppress(SnapshotError):
            return _read(stored, partition, group, only)
    return _read(stored, partition, group, only)


def _read(stored: SnapshotTopic, partition: int, group: str, only: str | None) -> list[StoredShard]:
    index, shards = stored.index(partition, wait_for_open=False), []
    manifest = index.manifest()
    if manifest is None or manifest.group != group:  # the group "a" also sees the topics of "a.b"
        return []
    for number in index.shards():
        head = index.head(number)
        if head and (only is None or index.has_model(number, only)):
            records = stored.records(partition, index.bulky_offsets(number))
            loaded = load_shard(records, manifest, number, head, BlobStore(1), only=only)
            shards.append(StoredShard(manifest, loaded.checkpoint))
    return shards
