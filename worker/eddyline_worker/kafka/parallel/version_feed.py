"""Follows the versions of one topic's model, for all of a worker's partitions."""

from confluent_kafka import OFFSET_END

from eddyline.storage import SnapshotError
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.clients import Clients
from eddyline_worker.kafka.parallel.channel import Receiver
from eddyline_worker.state import contents
from eddyline_worker.state.parallel import Version


class VersionFeed:
    """It starts at the end of the topic. A worker that has no version yet asks the owner for one."""

    def __init__(self, clients: Clients, topic: str) -> None:
        self._topic, self._receiver = topic, Receiver(clients, topic, OFFSET_END)
        self._token: str | None = None
        self._latest: Version | None = None

    def poll(self) -> None:
        for token, _, value in list(self._receiver.receive())[-1:]:
            try:
                self._token, self._latest = token, contents.unpack(Version, value)
            except SnapshotError as error:
                raise EddylineError(f"cannot read the latest model in {self._topic}: {error}") from error

    def latest(self, token: str) -> Version | None:
        return self._latest if token == self._token else None

    def close(self) -> None:
        self._receiver.close()
