"""The slow, complete way to read one message. It defines what every message means."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from eddyline_worker.config.filters import Condition
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.inputs.batch import BadInput, Message, RecordId, Reject
from eddyline_worker.inputs.documents import DocumentReader
from eddyline_worker.inputs.layout import Field, Layout, dotted, listing
from eddyline_worker.inputs.limits import MAX_REPEATED_KEY_BYTES
from eddyline_worker.inputs.records import Record, check_size, is_deletion, kind_of, lookup, split
from eddyline_worker.inputs.values import as_id, as_number, as_seconds, unpacked


class Vector(NamedTuple):
    source: int
    row: int | None
    values: list[float]
    id: RecordId
    time: float


@dataclass
class Findings:
    vectors: list[Vector] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


class CarefulReader:
    def __init__(self, layout: Layout, settings: InputSettings, registry: RegistrySettings) -> None:
        self._layout = layout
        self._names = layout.names
        self._settings = settings
        self.documents = DocumentReader(settings, registry, layout)
        self.filters = list(zip(layout.filter_paths, map(Condition.parse, settings.filter), strict=True))

    def read(self, message: Message, source: int, findings: Findings) -> None:
        """Add what the message holds to `findings`."""
        try:
            document = self.documents.read(message)
            records, several = split(document, self._settings.rows_field)
            if several:
                self._check_size(len(records), message)
        except BadInput as bad:
            findings.rejects.append(Reject(source, bad.reason, bad.detail))
            return
        if not records:
            findings.skipped["tombstone" if document is None else "filtered"] += 1
        for row, record in enumerate(records):
            self._read_record(record, source, row if several else None, findings)

    def _check_size(self, rows: int, message: Message) -> None:
        check_size(rows, len(self._names))
        if rows * len(message.key() or b"") > MAX_REPEATED_KEY_BYTES:
            limit = f"the limit of {MAX_REPEATED_KEY_BYTES >> 20} MiB"
            raise BadInput("too_large", f"the key, repeated for each of {rows:,} rows, is over {limit}")

    def _read_record(self, record: Record, source: int, row: int | None, findings: Findings) -> None:
        if not all(condition.passes(lookup(record, path)) for path, condition in self.filters):
            findings.skipped["filtered"] += 1
            return
        try:
            values = list(chain.from_iterable(self._numbers(record, field) for field in self._layout.fields))
            self._check(values)
        except BadInput as bad:
            if is_deletion(record):
                findings.skipped["tombstone"] += 1
            else:
                findings.rejects.append(Reject(source, bad.reason, bad.detail, row))
            return
        id_path, time_path = self._layout.id_path, self._layout.time_path
        record_id = as_id(lookup(record, id_path)) if id_path else None
        time = as_seconds(lookup(record, time_path)) if time_path else math.nan
        findings.vectors.append(Vector(source, row, values, record_id, time))

    def _numbers(self, record: Record, field: Field) -> list[float]:
        value = lookup(record, field.path)
        if field.length is None and type(value) is float:
            return [value]
        items = [value] if field.length is None else self._items(value, field)
        if set(map(type, items)) == {float}:
            return items
        numbers = [number for number in map(as_number, items) if number is not None]
        if len(numbers) < len(items):
            place = next(place for place, item in enumerate(items) if as_number(item) is None)
            name = listing([field.names[place]])
            raise BadInput("not_numbers", f"{name} is {kind_of(items[place])}, not a number")
        return numbers

    def _items(self, value: object, field: Field) -> list[Any]:
        if value is None:
            return [None] * field.width
        value = unpacked(value, base64=self._settings.format == "base64")
        if isinstance(value, list) and len(value) == field.length:
            return value
        name = listing([dotted(field.path)])
        if isinstance(value, list):
            raise BadInput("wrong_length", f"{name} has {len(value)} values, not {field.length}")
        raise BadInput("wrong_shape", f"{name} is {kind_of(value)}, not an array")

    def _check(self, values: list[float]) -> None:
        if math.isfinite(sum(values)):
            return
        if infinite := [name for name, value in zip(self._names, values, strict=True) if math.isinf(value)]:
            raise BadInput("not_finite", f"infinite: {listing(infinite, most=3)}")
        missing = [name for name, value in zip(self._names, values, strict=True) if math.isnan(value)]
        if len(missing) == len(values):
            raise BadInput("missing", f"every feature is missing: {listing(missing, most=3)}")
        if missing and self._settings.missing == "reject":
            raise BadInput("missing", f"missing: {listing(missing, most=3)}")
