"""Hands the fetched messages to the shards, within one batch's budget."""

import logging
import time

from eddyline_worker.errors import TryLaterError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.kafka.budgets import Budgets
from eddyline_worker.kafka.group.ownership import Ownership
from eddyline_worker.kafka.reading.command_feed import CommandFeed
from eddyline_worker.kafka.reading.merge import Messages
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.telemetry.logs import log, log_throttled

_REGISTRY_RETRY_SECONDS = 0.5


class Intake:
    def __init__(self, owned: Ownership, commands: CommandFeed, budgets: Budgets) -> None:
        self._owned, self._commands, self._budgets = owned, commands, budgets
        self._left_over: set[str] = (
            set()
        )  # the topics with fetched messages that the last batch had no room for
        self._fetched_in_full = False
        self._first_turn = self._last_count = 0

    @property
    def has_backlog(self) -> bool:
        """Whether more is waiting than the last batch took, so that the next should follow at once."""
        lag = sum(reader.lag() for reader in self._owned.readers.values())
        shards = self._owned.shards.values()
        is_behind = lag > self._last_count and not any(shard.is_held_up for shard in shards)
        return (
            bool(self._left_over) or self._fetched_in_full or is_behind or any(s.has_backlog for s in shards)
        )

    def learn(self) -> int:
        """Fetch and process one batch. Returns its number of messages."""
        began, self._fetched_in_full = time.monotonic(), False
        for topic in self._owned.readers.keys() - self._left_over:
            self._fetch(topic)
        self._left_over.clear()
        for feed in self._owned.versions.values():
            feed.poll()
        budget, used, count = self._budgets.batch.bytes, 0, 0
        shards = list(self._owned.shards.values())
        first = self._first_turn % max(1, len(shards))
        for turn, shard in enumerate(shards[first:] + shards[:first], first + 1):
            if used < budget:
                size, messages = self._give(shard, budget - used)
                used, count = used + size, count + messages
                self._first_turn = turn  # the next batch starts where this one ran out of room
            else:
                self._left_over.add(shard.topic)
        if count:
            models = sum(len(shard.models.by_name) for shard in shards)
            self._budgets.learned(used, count, time.monotonic() - began, models)
        self._last_count = count
        return count

    def _fetch(self, topic: str) -> None:
        try:
            wanted = self._budgets.messages
            self._fetched_in_full |= self._owned.readers[topic].fetch(wanted) == wanted
        except TryLaterError as error:
            log.warning("%s", error)
            self._owned.restore_topic_again(topic)

    def _give(self, shard: Shard, room: float) -> tuple[int, int]:
        """Let a shard process what it can. Returns the bytes and the messages that it took."""
        reader = self._owned.readers[shard.topic]
        messages = shard.admit(reader.peek(shard.partitions))
        batch, size = self._decode(shard, messages, room)
        if batch.messages < len(messages.items) and shard.retry_at is None:
            self._left_over.add(shard.topic)
        reader.advance(shard.partitions, messages.partitions[: batch.messages])
        issued = self._commands.unanswered(shard.command_topic)
        shard.process(messages, batch, reader.next_offsets(shard.partitions), issued)
        return size, batch.messages

    def _decode(self, shard: Shard, messages: Messages, room: float) -> tuple[Batch, int]:
        if not messages.items or time.monotonic() < (shard.retry_at or 0):
            return Batch.empty(), 0
        try:
            decoded = shard.decode(messages, room)
        except TryLaterError as error:
            log_throttled("registry", logging.WARNING, f"{error}; waiting")
            # With more shards each waits longer, so that together they ask the registry no more often.
            shard.retry_at = time.monotonic() + min(_REGISTRY_RETRY_SECONDS * len(self._owned.shards), 30)
            return Batch.empty(), 0
        shard.retry_at = None
        return decoded
