"""A run of a file's rows, which can be decoded or turned into messages."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eddyline.arrays import Floats
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput, Batch, Payload, Reject
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.documents import parse_json
from eddyline_worker.inputs.layout import Field, Path, listing
from eddyline_worker.inputs.quick import Columns, other_paths
from eddyline_worker.inputs.records import lookup, path_in
from eddyline_worker.inputs.values import as_key

# An infinite value sends its row to the careful reader, which finds the real fault, if there is one.
UNREAD = math.inf


class Block(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def messages(self, rows: list[int] | None = None) -> Sequence[Payload]:
        """What `feed` sends for these rows, or for all."""

    @abstractmethod
    def decode(self, decoder: Decoder) -> Batch: ...


class MessageBlock(Block):
    """Rows that are messages already."""

    def __init__(self, values: list[bytes], key_field: str | None = None) -> None:
        self._values = values
        self._keys = None if key_field is None else [_key_in(value, key_field) for value in values]

    def __len__(self) -> int:
        return len(self._values)

    def has_keys(self) -> bool:
        return any(key is not None for key in self._keys or ())

    def messages(self, rows: list[int] | None = None) -> list[Payload]:
        wanted = range(len(self)) if rows is None else rows
        return [Payload(self._keys[row] if self._keys else None, self._values[row]) for row in wanted]

    def decode(self, decoder: Decoder) -> Batch:
        decoded = decoder.complete(decoder.read_quickly(self._values), len(self), self.messages)
        return _with_keys(decoded, self._keys)


class BrokenRow(MessageBlock):
    """A line with the wrong number of cells. It travels as a JSON string, which a worker rejects too."""

    def __init__(self, text: str, detail: str) -> None:
        super().__init__([msgspec.json.encode(text)])
        self._detail = detail

    def decode(self, decoder: Decoder) -> Batch:
        decoded = decoder.complete(None, 0, self.messages)
        decoded.messages, decoded.rejects = 1, [Reject(0, "wrong_shape", self._detail)]
        return decoded


@dataclass
class ColumnBlock(Block):
    """Rows held in typed columns. A row's message is an object with a field for each column."""

    batch: pa.RecordBatch
    key_field: str | None

    def __len__(self) -> int:
        return len(self.batch)

    def cells(self, name: str) -> list[Any]:
        """A column's values as they go into messages."""
        values: list[Any] = self.batch[name].to_pylist(maps_as_pydicts="lossy")
        return values

    def numbers(self, field: Field) -> Floats:
        """A field's values as (rows, width)."""
        values = np.full((len(self), field.width), UNREAD)
        column = self._nested(field.path)
        if field.length is None and _is_numeric(column.type):
            values[:, 0] = floats(column)
        elif field.length and pa.types.is_list(column.type) and _is_numeric(column.type.value_type):
            fits = pc.equal(pc.list_value_length(column), field.length).fill_null(False)
            values[np.asarray(fits)] = floats(column.filter(fits).flatten()).reshape(-1, field.length)
        return values

    def _nested(self, path: Path) -> pa.Array:
        column = self.batch[path[0]] if path[0] in self.batch.schema.names else pa.nulls(len(self))
        for key in path[1:]:
            if not pa.types.is_struct(column.type) or column.type.get_field_index(key) < 0:
                return pa.nulls(len(self))
            column = pc.struct_field(column, [column.type.get_field_index(key)])
        return column

    def messages(self, rows: list[int] | None = None) -> list[Payload]:
        if rows is not None:
            return replace(self, batch=self.batch.take(rows)).messages()
        names = self.batch.schema.names
        records = (dict(zip(names, row, strict=True)) for row in zip(*map(self.cells, names), strict=True))
        return list(map(Payload, self._keys() or [None] * len(self), map(_encode, records)))

    def decode(self, decoder: Decoder) -> Batch:
        blocks = [self.numbers(field).T for field in decoder.layout.fields]
        values = np.ascontiguousarray(np.concatenate(blocks).T)
        others = {path: self._at(path) for path in other_paths(decoder.layout)}
        decoded = decoder.complete(Columns(np.arange(len(self)), values, others), len(self), self.messages)
        return _with_keys(decoded, self._keys())

    def _at(self, path: Path) -> list[Any]:
        if path[0] not in self.batch.schema.names:
            return [None] * len(self)
        # The trip through JSON gives what a reader of the messages would see, such as null for NaN.
        cells: list[Any] = msgspec.json.decode(msgspec.json.encode(self.cells(path[0])))
        return cells if len(path) == 1 else [lookup(cell, path[1:]) for cell in cells]

    def _keys(self) -> list[bytes | None] | None:
        if self.key_field is None:
            return None
        names = self.batch.schema.names
        path = path_in(names, self.key_field)
        if path[0] not in names:
            raise UsageError(f"--key-field {listing([self.key_field])} is none of {listing(names, most=20)}")
        return list(map(as_key, self._at(path)))


def floats(column: pa.Array) -> Floats:
    """Null becomes NaN."""
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _encode(record: dict[str, Any]) -> bytes:
    data = msgspec.json.encode(record)
    # msgspec writes null for infinity, which would turn a bad value into a missing one.
    if b"null" in data and _has_infinity(record):
        return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode()
    return data


def _has_infinity(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_infinity, value.values() if isinstance(value, dict) else value))
    return value in (math.inf, -math.inf)


def _key_in(data: bytes, key_field: str) -> bytes | None:
    try:
        document = parse_json(data)
    except BadInput:
        return None
    return as_key(lookup(document, path_in(document, key_field))) if isinstance(document, dict) else None


def _with_keys(decoded: Batch, keys: list[bytes | None] | None) -> Batch:
    if keys is not None:
        decoded.keys = [keys[source] for source in decoded.sources.tolist()]
    return decoded
