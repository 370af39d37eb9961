"""Reads live models from the snapshot topics, without joining the group."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from eddyline.storage import SnapshotError
from eddyline_worker.engine import names
from eddyline_worker.errors import UsageError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.state.index import Index
from eddyline_worker.state.load import Loaded

# A live owner's writes, or their compaction, can fall across the end of a read and look like damage.
_ATTEMPTS = 5


class NoModelError(UsageError):
    pass


class Match(NamedTuple):
    model: str
    shard: int
    epoch: int
    damage: str | None = None


def topics_with_state(admin: Admin) -> list[str]:
    prefix, suffix = names.snapshot_topic(admin.clients.group, "\0").split("\0")
    ours = [name for name in admin.topic_names() if name.startswith(prefix) and name.endswith(suffix)]
    return sorted(name.removeprefix(prefix).removesuffix(suffix) for name in ours)


def read_models(admin: Admin, topic: str, only: str | None = None) -> Iterator[Loaded]:
    """Each shard as of its last commit. With `only`, no other model is loaded."""
    snapshots = SnapshotTopic(admin, topic)
    with snapshots.explaining():
        for partition, index in snapshots.indexes(snapshots.stable_ends(range(snapshots.partitions))):
            yield from _load_with_retries(snapshots, partition, index, admin.clients.group, only)


def find_model(admin: Admin, name: str) -> Loaded:
    """The shard that holds a model, with that model alone loaded, or listed as unreadable."""
    topic, group = names.topic_of(name), admin.clients.group
    if topic in topics_with_state(admin):
        for shard in read_models(admin, topic, only=name):
            if name in shard.checkpoint.models.by_name or name in shard.unreadable:
                return shard
    raise NoModelError(f"the group {group} has no model named {name}; `eddyline inspect` lists them")


def match_models(admin: Admin, pattern: str) -> list[Match]:
    """The model of exactly this name, since a key may hold a wildcard; or else all that the pattern fits."""
    try:
        return [match for match in _matches(find_model(admin, pattern)) if match.model == pattern]
    except NoModelError:
        if not (wildcard := re.search(r"[*?\[]", pattern)):
            raise
    prefix = pattern[: wildcard.start()]
    topics = [topic for topic in topics_with_state(admin) if f"{topic}/".startswith(prefix[: len(topic) + 1])]
    every = (match for topic in topics for shard in read_models(admin, topic) for match in _matches(shard))
    if matches := sorted(match for match in every if fnmatchcase(match.model, pattern)):
        return matches
    raise NoModelError(
        f"no model of the group {admin.clients.group} fits {pattern}; `eddyline inspect` lists them"
    )


def _matches(shard: Loaded) -> list[Match]:
    number, models = shard.checkpoint.shard, shard.checkpoint.models.by_name
    sound = [
        Match(name, number, model.epoch) for name, model in models.items() if name not in shard.unreadable
    ]
    return sound + [Match(name, number, 0, why) for name, why in shard.unreadable.items()]


def _load_with_retries(
    snapshots: SnapshotTopic, partition: int, index: Index, group: str, only: str | None
) -> list[Loaded]:
    for _ in range(_ATTEMPTS - 1):
        with suppress(SnapshotError):
            shards = _load(snapshots, index, group, only)
            if not any(shard.unreadable for shard in shards):
                return shards
        index = dict(snapshots.indexes(snapshots.stable_ends([partition])))[partition]
    return _load(snapshots, index, group, only)


def _load(snapshots: SnapshotTopic, index: Index, group: str, only: str | None) -> list[Loaded]:
    manifest = index.manifest()
    if manifest is None or manifest.group != group:  # the group "a" also sees the topics of "a.b"
        return []
    heads = {n: index.head(n) for n in index.shards() if only is None or index.has_model(n, only)}
    return [snapshots.load(index, manifest, n, head, only=only) for n, head in heads.items() if head]
