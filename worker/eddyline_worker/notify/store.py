"""The notifier's state, in a compacted topic. An episode may stay open after its event has expired."""

import msgspec

from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import scan
from eddyline_worker.notify.alerts import Alert, Alerts

_POSITION = b"position"  # an alert's key always has a slash
_SMALL_SEGMENTS = {"segment.bytes": str(16 << 20), "segment.ms": "86400000"}  # only closed ones are compacted


class Position(msgspec.Struct):
    """How far the events have been read."""

    group: str | None  # whose events are wanted
    topic_id: str
    offsets: dict[int, int]


class Store:
    def __init__(self, admin: Admin, events_topic: str) -> None:
        self.topic = f"{admin.clients.group}.{events_topic}.alerts"
        self._admin = admin
        self._publisher: Publisher | None = None
        self._saved_position = b""
        admin.ensure(self.topic, 1, {"cleanup.policy": "compact"}, _SMALL_SEGMENTS)

    def load(self) -> tuple[list[Alert], Position | None]:
        spans = {0: range(self._admin.ends(self.topic, [0])[0])}
        records = {}
        for message in scan(self._admin.clients, self.topic, spans):
            if value := message.value():
                records[message.key()] = value
            else:
                records.pop(message.key(), None)
        self._saved_position = records.pop(_POSITION, b"")
        try:
            position = msgspec.json.decode(self._saved_position or b"null", type=Position | None)
            return [msgspec.json.decode(value, type=Alert) for value in records.values()], position
        except (msgspec.DecodeError, ValueError) as error:
            raise EddylineError(f"{self.topic} is damaged ({error}); delete it to start afresh") from None

    def save(self, alerts: Alerts, position: Position) -> None:
        """The position goes last, so that after a crash events are read again and never skipped."""
        encoded = msgspec.json.encode(position)
        if not alerts.unsaved and encoded == self._saved_position:
            return
        changed = ((key, alerts.by_key.get(key)) for key in alerts.unsaved)
        # A publisher that has failed is not used again.
        publisher, self._publisher = self._publisher or Publisher(self._admin.clients, self.topic, 0), None
        publisher.send(
            (key.encode(), msgspec.json.encode(alert) if alert else None) for key, alert in changed
        )
        publisher.flush()
        publisher.send([(_POSITION, encoded)])
        publisher.flush()
        self._publisher, self._saved_position = publisher, encoded
        alerts.unsaved.clear()
