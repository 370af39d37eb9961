"""Compares a shard's stored offsets with the group's and the topic's. No record is skipped silently."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin, Committed, TopicInfo, same_topic
from eddyline_worker.kafka.outbox import MARK_PREFIX, offset_mark
from eddyline_worker.state.contents import Head
from eddyline_worker.telemetry.logs import log_throttled


class StateError(EddylineError):
    """Going on could skip or repeat records, or lose models. An operator must choose."""


def recover_command(group: str, topic: str, action: str) -> str:
    return f"`eddyline recover {action} --topic {topic} --group {group}`"


@dataclass(frozen=True)
class Positions:
    group: str
    topic: str
    info: TopicInfo
    starts: dict[int, int]
    ends: dict[int, int]
    committed: dict[int, Committed]

    @classmethod
    def read(cls, admin: Admin, topic: str, info: TopicInfo, partitions: Sequence[int]) -> Self:
        # First: this waits until the last owner's transaction has ended, one way or the other.
        committed = admin.committed(topic, partitions)
        starts, ends = admin.starts(topic, partitions), admin.ends(topic, partitions)
        return cls(admin.clients.group, topic, info, starts, ends, committed)

    def only(self, partition: int) -> Self:
        committed = {p: offset for p, offset in self.committed.items() if p == partition}
        return replace(self, starts={partition: self.starts[partition]}, committed=committed)

    def for_new_shard(self, first_epoch: int | None) -> dict[int, int]:
        """`first_epoch` is None if the snapshot topic says nothing at all."""
        for committed in self.committed.values():
            ours = committed.metadata.startswith(MARK_PREFIX)
            if ours and (first_epoch is None or committed.metadata == offset_mark(first_epoch)):
                raise StateError(
                    f"the group {self.group} has read {self.topic} before, but its snapshots are gone; "
                    f"bring the snapshot topic back, or run {self._run('start-over')} to learn new models"
                )
        offsets = self.of_group(self.starts)
        self._check_range(offsets)
        return offsets

    def for_stored_shard(self, head: Head) -> dict[int, int]:
        if not same_topic(head.topic_id, self.info.id):
            raise StateError(
                f"{self.topic} was deleted and created again; run {self._run('use-group-offsets')} to read "
                f"it with the same models, or {self._run('start-over')} to learn new ones"
            )
        for partition, offset in head.offsets.items():
            committed = self.committed.get(partition)
            if committed and committed.offset != offset:
                raise StateError(
                    f"the group's offset for {self.topic} partition {partition} was moved to "
                    f"{committed.offset}, but the models are at {offset}; run "
                    f"{self._run('use-state-offsets')} to undo that, "
                    f"or {self._run('use-group-offsets')} to go on from there"
                )
        if not head.offsets.keys() <= self.committed.keys():
            message = f"the group's offsets for {self.topic} have expired; going on from the snapshots' own"
            log_throttled(f"expired {self.topic}", logging.WARNING, message)
        # A partition that the state does not know was added since, and is read from its start.
        offsets = {partition: head.offsets.get(partition, start) for partition, start in self.starts.items()}
        self._check_range(offsets)
        return offsets

    def of_group(self, otherwise: dict[int, int]) -> dict[int, int]:
        return {p: self.committed[p].offset if p in self.committed else otherwise[p] for p in otherwise}

    def _check_range(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            start, end = self.starts[partition], self.ends[partition]
            if offset < start:
                lost = f"offsets {offset} to {start - 1} were deleted before they were read"
            elif offset > end:
                lost = f"it ends at offset {end}, but was read up to {offset}"
            else:
                continue
            raise StateError(
                f"{self.topic} partition {partition}: {lost}; run {self._run('use-group-offsets')} "
                "to go on from the nearest record"
            )

    def _run(self, action: str) -> str:
        return recover_command(self.group, self.topic, action)
