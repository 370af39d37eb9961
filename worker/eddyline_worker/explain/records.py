"""Reads records of the input topic back, by their offsets."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from eddyline.arrays import Floats
from eddyline.storage import SnapshotError
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import EddylineError
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.envelopes.steps import open_envelope
from eddyline_worker.inputs.formats.documents import DocumentReader
from eddyline_worker.inputs.inference.envelope import find_envelope
from eddyline_worker.inputs.inference.sample import Document
from eddyline_worker.inputs.layout import Path, dotted
from eddyline_worker.inputs.records import flatten
from eddyline_worker.inputs.values import as_number
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.scan import offset_of, scan
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.outputs.events import Example
from eddyline_worker.telemetry.logs import log


class Record(NamedTuple):
    fields: dict[str, Any]  # by dotted name; empty if it cannot be read
    timestamp: float | None = None  # Kafka's
    problem: str | None = None

    def get(self, name: str) -> Any:
        """A field's value, or that of an element such as `embedding[41]`. None if there is none."""
        array, _, index = name.removesuffix("]").rpartition("[")
        items = self.fields.get(array)
        if name not in self.fields and isinstance(items, list) and index.isdecimal():
            return items[int(index)] if int(index) < len(items) else None
        return self.fields.get(name)


GONE = Record({}, problem="it is no longer on the topic")


class InputTopic:
    def __init__(self, admin: Admin, topic: str, registry: RegistrySettings) -> None:
        self._admin, self._topic = admin, topic
        self._ends = admin.stable_ends(topic, range(admin.require(topic).partitions))
        try:
            manifest = SnapshotTopic(admin, topic).current_manifest()
        except (EddylineError, SnapshotError) as error:
            log.warning("reading %s as JSON, since the group's settings cannot be read: %s", topic, error)
            manifest = None
        self._inputs = manifest.inputs if manifest else InputSettings()
        self.time_field = (
            dotted(manifest.layout.time_path) if manifest and manifest.layout.time_path else None
        )
        self.is_parallel = bool(manifest and manifest.shape.parallel)
        self.counters = manifest.layout.counters if manifest else {}
        self._features = manifest.layout.names if manifest else ()
        self._envelope = manifest.layout.envelope if manifest else None
        fields = (*manifest.layout.fields, *manifest.layout.watched) if manifest else ()
        self._numbers = {field.path: field for field in fields if field.is_number}
        self._documents = DocumentReader(self._inputs, registry)

    def read(self, places: Iterable[Example]) -> dict[Example, Record]:
        wanted: dict[int, dict[int, list[Example]]] = defaultdict(lambda: defaultdict(list))
        records = dict.fromkeys(places, GONE)
        for place in records:
            if 0 <= place.offset < self._ends.get(place.partition, 0):
                wanted[place.partition][place.offset].append(place)
        spans = {partition: range(min(offsets), max(offsets) + 1) for partition, offsets in wanted.items()}
        for message in scan(self._admin.clients, self._topic, spans):
            if here := wanted[message.partition() or 0].get(offset_of(message)):
                records.update(zip(here, self._decode(message, here), strict=True))
        return records

    def features(self, records: list[Record], like: Record) -> Floats:
        """The records' features; without the group's settings, all of the numbers in `like`."""
        names = dict.fromkeys(re.sub(r"\[\d+\]$", "", name) for name in self._features or like.fields)
        columns = [np.empty((len(records), 0))]
        for name in names:
            usual = like.fields.get(name)
            width = len(usual) if isinstance(usual, list) else 1
            columns.append(
                np.array([_numbers(r.fields.get(name), width) for r in records]).reshape(-1, width)
            )
        return np.hstack(columns)

    def _decode(self, message: Message, places: list[Example]) -> list[Record]:
        timestamp = message.timestamp()[1] / 1000
        try:
            content = self._documents.read(message)
            self._envelope = (
                self._envelope or find_envelope([Document(message, content)], self._inputs).envelope
            )
            rows, _ = open_envelope(content, self._envelope)
        except BadInput as bad:
            return [Record({}, timestamp, bad.detail)] * len(places)
        return [
            Record(
                {dotted(path): self._plain(path, value) for path, value in flatten(rows[place.row or 0])},
                timestamp,
            )
            if (place.row or 0) < len(rows)
            else GONE
            for place in places
        ]

    def _plain(self, path: Path, value: object) -> object:
        """A number that came as text is given as the model read it."""
        field = self._numbers.get(path)
        number = as_number(value, field) if field and isinstance(value, str) else None
        return value if number is None else number


def _numbers(value: object, width: int) -> Floats:
    try:
        return np.array(value, np.float64).reshape(width)
    except (TypeError, ValueError, OverflowError):
        return np.full(width, np.nan)
