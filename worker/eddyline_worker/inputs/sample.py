"""What a topic's first messages have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import median_high
from typing import Any

import numpy as np

from eddyline.arrays import Floats
from eddyline_worker.config.filters import Condition
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.inputs.batch import BadInput, Message
from eddyline_worker.inputs.documents import DocumentReader, schema_frame, with_schema_id
from eddyline_worker.inputs.layout import Field, Path, dotted, listing
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES, MAX_NAME_LENGTH
from eddyline_worker.inputs.records import Record, change_event, flatten, is_deletion, kind_of, lookup, split
from eddyline_worker.inputs.values import as_key, as_number, unpacked

MOST_RECORDS = 5000  # 500 messages that each hold a large batch need not all be studied
MOST_FIELDS = 4 * MAX_FEATURES


class Unsettled(Exception):
    """The sample does not show a layout. The message says why."""

    def __init__(self, why: str, may_pass: bool = False) -> None:
        super().__init__(why)
        self.may_pass = may_pass  # the sample had no records at all, so the rest of a file is worth a look


class Sample:
    """The records that pass the filter, and their values field by field."""

    def __init__(self, messages: Sequence[Message], settings: InputSettings, registry: RegistrySettings):
        self._settings = settings
        self.faults: Counter[str] = Counter()
        self.messages = self.bare_arrays = self.framed = 0
        self.known_schema: str | None = None
        self._keyed: list[tuple[object, Record]] = []
        has_registry = registry.registry_url is not None and settings.format != "float32"
        records = self._read(messages, DocumentReader(settings, registry), has_registry)
        if not records:
            why = self.faults.most_common(1)[0][0] if self.faults else "there are none, or only tombstones"
            raise Unsettled(f"no message can be read: {why}", may_pass=True)
        self.values = _by_field(records)
        conditions = [Condition.parse(text) for text in settings.filter]
        self.filter_paths = tuple(self._filter_path(condition) for condition in conditions)
        for path, condition in zip(self.filter_paths, conditions, strict=True):
            records = [record for record in records if condition.passes(lookup(record, path))]
        if not records:
            raise Unsettled(f"no record passes --filter {listing(settings.filter)}", may_pass=True)
        self.records = records
        if conditions:
            self.values = _by_field(records)

    def _read(self, messages: Sequence[Message], reader: DocumentReader, has_registry: bool) -> list[Record]:
        batches = []
        for message in messages:
            try:
                document = reader.read(message)
                records, several = split(document, self._settings.rows_field)
            except BadInput as bad:
                self.faults[bad.detail] += 1
                continue
            if records := [record for record in records[:MOST_RECORDS] if not is_deletion(record)]:
                batches.append(records)
                self._keyed.append((message.key(), records[0]))
                self.bare_arrays += isinstance(document, list) and not several
                if has_registry and (framed := with_schema_id(message)):
                    self.framed, self.known_schema = self.framed + 1, schema_frame(framed).hex()
            if len(batches) >= 10 and sum(map(len, batches)) >= MOST_RECORDS:
                break
        self.messages = len(batches)
        usual = median_high(map(len, batches)) if batches else 0  # one large batch must not outvote the rest
        return [record for records in batches for record in records[:usual]]

    def _filter_path(self, condition: Condition) -> Path:
        # `debug!=true` is worth having even though no message has that field yet.
        path = tuple(condition.field.split("."))
        unseen = all(dotted(known) != condition.field for known in self.values)
        if unseen and condition.negated and _within_limits(path):
            return path
        return self.find(condition.field, "--filter")

    def find(self, name: str, setting: str) -> Path:
        for path in self.values:
            if dotted(path) == name:
                return path
        raise self.no_match(name, setting)

    def no_match(self, name: str, setting: str) -> Unsettled:
        known = listing([dotted(path) for path in self.values], most=20)
        return Unsettled(f"{setting} {listing([name])} matches nothing; the fields are {known}")

    def body(self) -> tuple[str, ...]:
        """The path inside an envelope under which the user's own fields lie."""
        roots = Counter(
            change_event(record) or (("payload",) if record.keys() == {"schema", "payload"} else ())
            for record in self.records
        )
        return roots.most_common(1)[0][0]

    def shape(self, path: Path, base64: bool = False) -> Field | str:
        """The field as a feature, or else the reason why it cannot be one."""
        shapes = Counter(_shape_of(value, base64) for value in self.values[path] if value is not None)
        if not shapes:
            return "always empty"
        shape, count = shapes.most_common(1)[0]
        if 2 * count <= shapes.total():
            return "varies in type or length"
        if isinstance(shape, str):
            return shape
        if shape is not None and shape > MAX_FEATURES:
            raise too_wide(shape)
        return Field(path, shape)

    def is_common(self, path: Path) -> bool:
        return 2 * len(self.values[path]) > len(self.records)

    def is_the_key(self, path: Path) -> bool:
        """Whether the field repeats each message's Kafka key."""
        return all(key is not None and key == as_key(lookup(record, path)) for key, record in self._keyed)

    def numbers(self, path: Path) -> Floats:
        numbers = map(as_number, self.values[path])
        return np.array([number for number in numbers if number is not None and math.isfinite(number)])


def too_wide(count: int) -> Unsettled:
    return Unsettled(f"{count} features are over the limit of {MAX_FEATURES}")


def _by_field(records: list[Record]) -> dict[Path, list[Any]]:
    values = defaultdict(list)
    for record in records:
        fields = list(flatten(record))
        if len(fields) > MOST_FIELDS:
            continue
        for path, value in fields:
            values[path].append(value)
    if not values:
        raise Unsettled(f"the records have no fields, or too many for the limit of {MAX_FEATURES} features")
    return {path: found for path, found in values.items() if _within_limits(path)}


def _within_limits(path: Path) -> bool:
    name = dotted(path)
    is_text = name.encode(errors="replace").decode() == name  # JSON can spell half of a surrogate pair
    return is_text and len(name) <= MAX_NAME_LENGTH and len(path) <= MAX_DEPTH


def _shape_of(value: object, base64: bool) -> int | str | None:
    """None for a number, the length of an array of numbers, or a word for anything else."""
    if base64:
        with suppress(BadInput):
            value = unpacked(value, base64=True)
    if isinstance(value, dict):
        return f"nested over the limit of {MAX_DEPTH} levels"
    if not isinstance(value, list):
        return kind_of(value) if as_number(value) is None else None
    one_of_each_type = dict(zip(map(type, value), value, strict=True)).values()
    numeric = value and all(as_number(item) is not None for item in one_of_each_type)
    return len(value) if numeric else "not a list of numbers"
