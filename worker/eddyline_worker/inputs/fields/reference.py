"""The slow, complete way to read one message. It defines what every message means."""

import math
from collections import Counter, defaultdict
from itertools import compress
from typing import Any

import numpy as np

from eddyline.non_features import names_a_total
from eddyline_worker.inputs.batch import BadInput, Message, Reject
from eddyline_worker.inputs.envelopes.steps import check_size, is_deletion, open_envelope
from eddyline_worker.inputs.fields.columns import Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.documents import DocumentReader, unpacked
from eddyline_worker.inputs.layout import Field, Keys, Path, dotted, listing
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_NAME_LENGTH, MAX_REPEATED_KEY_BYTES, MAX_UNKNOWN
from eddyline_worker.inputs.records import Record, lookup
from eddyline_worker.inputs.values import as_key, as_number, kind_of


class ReferenceReader:
    """Collects the rows of one batch."""

    def __init__(self, roles: Roles, documents: DocumentReader) -> None:
        self._roles, self._documents = roles, documents
        self.rejects: list[Reject] = []
        self.skipped: Counter[str] = Counter()
        self.sources: list[int] = []
        self._rows: list[int | None] = []
        self._features: list[list[float]] = []
        self._misfits: dict[int, Reject] = {}
        self._cells: dict[Path, dict[int, Any]] = defaultdict(dict)
        self._retyped: dict[str, dict[int, Any]] = defaultdict(dict)

    @property
    def columns(self) -> int:
        return len(self._cells) + len(self._retyped)

    def part(self) -> Part:
        count, watched = len(self.sources), self._roles.watched
        columns = {
            path: _cells(found, count, watched[path].field.absent if path in watched else None)
            for path, found in self._cells.items()
        }
        retyped = {name: _cells(found, count, None) for name, found in self._retyped.items()}
        features = np.array(self._features, np.float64).reshape(count, self._roles.width)
        return Part(np.array(self.sources, np.int64), features, columns, self._rows, retyped, self._misfits)

    def read(self, message: Message, source: int) -> None:
        roles = self._roles
        try:
            document = self._documents.read(message) if (wanted := self._documents.wants(message)) else None
            records, several = open_envelope(document, roles.layout.envelope)
            if several:
                self._check_size(records, message)
        except BadInput as bad:
            self.rejects.append(Reject(source, bad.reason, bad.detail))
            return
        if not records:
            self.skipped["tombstone" if wanted and document is None else "filtered"] += 1
        unknown: set[Path | str] = set()
        for place, record in enumerate(records):
            row = place if several else None
            if not all(condition.passes(lookup(record, path)) for path, condition in roles.filters):
                self.skipped["filtered"] += 1
                continue
            try:
                self._read_record(record, source, row, unknown)
            except BadInput as bad:
                if is_deletion(record):
                    self.skipped["tombstone"] += 1
                else:
                    self.rejects.append(Reject(source, bad.reason, bad.detail, row))

    def _check_size(self, records: list[Record], message: Message) -> None:
        check_size(len(records), self._roles.values_per_row)
        path, size = self._roles.key_path, 0
        for record in records:
            size += len((as_key(lookup(record, path)) if path else message.key()) or b"")
            if size > MAX_REPEATED_KEY_BYTES:
                limit = f"the limit of {MAX_REPEATED_KEY_BYTES >> 20} MiB"
                raise BadInput(
                    "too_large", f"the key, repeated for each of {len(records):,} rows, is over {limit}"
                )

    def _read_record(self, record: Record, source: int, row: int | None, unknown: set[Path | str]) -> None:
        cells: dict[Path, Any] = {}
        wrong: dict[str, Any] = {}
        self._find_watched(record, (), cells, unknown)
        features = [
            number for field in self._roles.layout.fields for number in self._numbers(record, field, wrong)
        ]
        misfit = self._check(features, wrong, cells)
        if misfit and is_deletion(record):
            raise misfit
        place = len(self.sources)
        if misfit:
            self._misfits[place] = Reject(source, misfit.reason, misfit.detail, row)
        for path in self._roles.handles:
            if (value := lookup(record, path)) is not None:
                cells[path] = value
        for path, value in cells.items():
            self._cells[path][place] = value
        for name, value in wrong.items():
            if isinstance(value, str | bool) and _admits(unknown, name):
                self._retyped[name][place] = value
        self.sources.append(source)
        self._rows.append(row)
        self._features.append(features)

    def _find_watched(
        self, record: Record, prefix: Keys, cells: dict[Path, Any], unknown: set[Path | str]
    ) -> None:
        for key, value in record.items():
            path = (*prefix, key)
            is_spare = len(unknown) >= MAX_UNKNOWN and not isinstance(value, dict) and path not in unknown
            if len(key) > MAX_NAME_LENGTH or (is_spare and dotted(path) not in self._roles.needed):
                continue  # before the roles work it out, and remember it
            if isinstance(value, dict) and len(path) < MAX_DEPTH and not self._roles.skips(path):
                self._find_watched(value, path, cells, unknown)
            role = self._roles.of(path)
            if role and (role.known or (isinstance(value, str | int | float) and _admits(unknown, path))):
                cells[path] = value

    def _numbers(self, record: Record, field: Field, wrong: dict[str, Any]) -> list[float]:
        """A value of the wrong type is NaN, and is added to `wrong`."""
        value = lookup(record, field.path, field.absent)
        if field.length is None and (value is None or type(value) is float):
            return [math.nan if value is None else value]
        items = [value] if field.length is None else self._items(value, field)
        if set(map(type, items)) == {float}:
            return items
        numbers = [as_number(item, field) for item in items]
        if None in numbers:
            codes, found = self._roles.settings.missing_values, zip(field.names, items, numbers, strict=True)
            wrong |= {name: item for name, item, number in found if number is None and item not in codes}
        return [math.nan if number is None else number for number in numbers]

    def _items(self, value: object, field: Field) -> list[Any]:
        if value is None:
            return [None] * field.width
        value = unpacked(value, base64=self._roles.settings.format == "base64")
        if isinstance(value, list) and len(value) == field.length:
            return value
        name = listing([field.name])
        if isinstance(value, list):
            raise BadInput("wrong_length", f"{name} has {len(value)} values, not {field.length}")
        raise BadInput("wrong_shape", f"{name} is {kind_of(value)}, not an array")

    def _check(self, features: list[float], wrong: dict[str, Any], cells: dict[Path, Any]) -> BadInput | None:
        """Raises for a row that is rejected. Returns the fault of one that may show a change of schema."""
        roles = self._roles
        if not features and all(value is None for value in cells.values()):
            raise BadInput("missing", "every field is missing")
        if math.isfinite(sum(features)) and not any(code in features for code in roles.missing_numbers):
            return None
        if infinite := list(compress(roles.names, map(math.isinf, features))):
            raise BadInput("not_finite", f"infinite: {listing(infinite, most=3)}")
        gaps = [value != value or value in roles.missing_numbers for value in features]
        missing = [name for name in compress(roles.names, gaps) if name not in wrong]
        rejects = roles.settings.missing == "reject"
        if not wrong and all(compress(gaps, roles.required)):
            # An exception that a local variable holds would form a cycle with its frame, and be slow to free.
            detail = f"every feature is missing: {listing(missing, most=3)}"
            if rejects or not self._may_be_renamed(cells):
                raise BadInput("missing", detail)
            return BadInput("missing", detail)
        if missing and rejects:
            raise BadInput("missing", f"missing: {listing(missing, most=3)}")
        for name, value in wrong.items():
            return BadInput("not_numbers", f"{listing([name])} is {kind_of(value)}, not a number")
        return None

    def _may_be_renamed(self, cells: dict[Path, Any]) -> bool:
        """Whether a record without features has a new measurement for each. A heartbeat has not."""
        known = self._roles.watched
        new = [path for path, value in cells.items() if type(value) is float and path not in known]
        measured = sum(not names_a_total(path[-1]) for path in new)
        return measured >= self._roles.width and any(cells.get(path) is not None for path in known)


def _admits(unknown: set[Path | str], field: Path | str) -> bool:
    if len(unknown) < MAX_UNKNOWN:
        unknown.add(field)
    return field in unknown


def _cells(found: dict[int, Any], count: int, absent: object) -> Cells:
    present = np.zeros(count, bool)
    present[list(found)] = True
    return Cells.where(present, list(found.values()), absent)
