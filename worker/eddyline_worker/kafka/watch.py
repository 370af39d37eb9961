"""Looks at the topics every few seconds, on a thread, since a broker may be slow to answer."""

import threading
from contextlib import suppress

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.cluster import Cluster, TopicInfo

_SECONDS = 3


class Watch:
    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self.latest: dict[str, TopicInfo | None] = {}  # None for a topic that does not exist
        self._cluster, self._topics = cluster, topics
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            for topic in self._topics:
                # The clients that use a topic report its errors.
                with suppress(TryLaterError, EddylineError):
                    self.latest = self.latest | {topic: self._cluster.find(topic)}
            self._stopped.wait(_SECONDS)
