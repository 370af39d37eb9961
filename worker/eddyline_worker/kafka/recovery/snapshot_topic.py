"""Reads one input topic's snapshot topic."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from eddyline.storage import NewerFormatError, SnapshotError
from eddyline_worker.engine import names
from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.admin import REQUEST_SECONDS, Admin
from eddyline_worker.kafka.client.scan import offset_of, scan
from eddyline_worker.kafka.recovery.positions import StateError, recover_command
from eddyline_worker.state.contents import Manifest
from eddyline_worker.state.index import Index


class SnapshotTopic:
    def __init__(self, admin: Admin, topic: str, beat: Callable[[], None] = lambda: None) -> None:
        self.topic = topic
        self.name = names.snapshot_topic(admin.clients.group, topic)
        self.partitions = admin.require(self.name).partitions
        self._admin, self._beat = admin, beat

    def index(self, partition: int, wait_for_open: bool = True) -> Index:
        """An owner must wait out open transactions. An onlooker may stop short of them."""
        ends = self._admin.ends if wait_for_open else self._admin.stable_ends
        end = ends(self.name, [partition])[partition]
        messages = scan(self._admin.clients, self.name, partition, end, self._beat)
        return Index((offset_of(message), message.key() or b"", message.value()) for message in messages)

    def wait_for_open_transactions(self, shard: int) -> None:
        """Those that are open now. A scan would wait for them too, but with a consumer held meanwhile."""
        home, deadline = shard % self.partitions, time.monotonic() + REQUEST_SECONDS
        end = self._admin.ends(self.name, [home])[home]
        while self._admin.stable_ends(self.name, [home])[home] < end:
            if time.monotonic() > deadline:
                raise TryLaterError(f"{self.name} partition {home} has an open transaction")
            self._beat()
            time.sleep(0.05)

    def index_for(self, shard: int) -> tuple[Manifest | None, Index]:
        guess = shard % self.partitions
        index = self.index(guess)
        manifest = own = index.manifest()
        # If partitions were added to this topic, the shard is still where it was.
        if manifest is None and guess != 0:
            manifest = self.index(0).manifest()
        if manifest and (manifest.home_of(shard) != guess or own is None):
            index = self.index(min(manifest.home_of(shard), self.partitions - 1))
        return manifest, index

    def records(self, partition: int, offsets: set[int]) -> Iterator[tuple[bytes, bytes]]:
        first, end = min(offsets, default=0), max(offsets, default=-1) + 1
        for message in scan(self._admin.clients, self.name, partition, end, self._beat, first):
            if offset_of(message) in offsets:
                yield message.key() or b"", message.value() or b""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except NewerFormatError as error:
            raise StateError(f"{self.name} is from a newer Eddyline: {error}; run that release") from error
        except SnapshotError as error:
            start_over = recover_command(self._admin.clients.group, self.topic, "start-over")
            advice = f"run {start_over} to learn new models"
            raise StateError(f"{self.name} is damaged: {error}; {advice}") from error
