"""Looks at the topics every few seconds, on a thread, since a broker may be slow to answer."""

import threading
from contextlib import suppress

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.admin import Admin, TopicInfo

_SECONDS = 3


class TopicWatcher:
    def __init__(self, admin: Admin, topics: list[str]) -> None:
        self.latest: dict[str, TopicInfo | None] = {}  # None for a topic that does not exist
        self._admin, self._topics = admin, topics
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            for topic in self._topics:
                # The clients that use a topic report its errors.
                with suppress(TryLaterError, EddylineError):
                    self.latest = self.latest | {topic: self._admin.find(topic)}
            self._stopped.wait(_SECONDS)
