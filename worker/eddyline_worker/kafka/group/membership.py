"""The worker's place in the consumer group. This consumer owns partitions, and never reads them."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.kafka.client.fence import is_checked
from eddyline_worker.telemetry.logs import log_throttled

Place = tuple[str, int]  # a topic and a partition


class Membership:
    """The callbacks run inside `poll`, on the caller's thread."""

    def __init__(
        self,
        clients: Clients,
        topics: list[str],
        on_gained: Callable[[list[Place]], None],
        on_leaving: Callable[[list[Place]], None],
        on_lost: Callable[[list[Place]], None],
    ) -> None:
        self._out_since: float | None = time.monotonic()
        self._has_been_assigned = False
        self._gained, self._leaving, self._lost = on_gained, on_leaving, on_lost
        self._failure: BaseException | None = None
        self._consumer = clients.consumer(auto_offset_reset="latest")
        # Without on_lost, on_revoke would be called for partitions that already have another owner.
        self._consumer.subscribe(topics, self._on_assign, self._on_revoke, self._on_lost)

    @property
    def joined(self) -> bool:
        return self._out_since is None

    @property
    def seconds_out(self) -> float:
        return 0 if self._out_since is None else time.monotonic() - self._out_since

    def poll(self) -> None:
        # The fence is checked as well as the callbacks, because a member that owns nothing gets no on_lost.
        if not self.fence():
            self._out_since = self._out_since or time.monotonic()
        elif self._has_been_assigned:
            self._out_since = None
        while message := self._consumer.consume(1, 0):
            error = message[0].error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise_if_permanent(error, message[0].topic() or "")
                log_throttled("group", logging.WARNING, f"the consumer group: {tidy(error)}")
        if self._failure:
            raise self._failure

    def fence(self) -> bytes | None:
        """The fence for one transaction. None while the worker is out of the group."""
        fence: bytes = self._consumer.consumer_group_metadata()
        return fence if is_checked(fence) else None

    def leave(self) -> None:
        self._leaving = self._lost = self._gained = lambda _: None
        self._consumer.close()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        idle = [TopicPartition(place.topic, place.partition, OFFSET_END) for place in partitions]
        consumer.incremental_assign(idle)
        consumer.pause(idle)
        self._out_since, self._has_been_assigned = None, True
        self._notify(self._gained, partitions)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._notify(self._leaving, partitions)

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._out_since, self._has_been_assigned = time.monotonic(), False
        self._notify(self._lost, partitions)

    def _notify(self, listener: Callable[[list[Place]], None], partitions: list[TopicPartition]) -> None:
        try:
            listener([(place.topic, place.partition) for place in partitions])
        except BaseException as failure:  # raised from poll instead, so that the rebalance is completed
            self._failure = failure
