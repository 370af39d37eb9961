"""A run of a file's rows, which can be decoded or turned into messages."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eddyline.arrays import Floats
from eddyline_worker.inputs.batch import Batch, Payload, Reject
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.fast.schemas import UNREAD, is_read, part_of, supports
from eddyline_worker.inputs.fields.columns import Cells
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.documents import parse_json
from eddyline_worker.inputs.layout import Keys, Path


@dataclass
class MessageBlock:
    """Rows that are messages already."""

    values: list[bytes]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, values=self.values[rows])

    def messages(self) -> list[Payload]:
        """What `feed` sends for these rows."""
        return list(map(Payload, self.values))

    def decode(self, decoder: Decoder) -> Batch:
        """It may stop early, as `Decoder.decode` does."""
        return decoder.decode(self.messages())


@dataclass
class BrokenRow(MessageBlock):
    """A line with the wrong number of cells. It travels as a JSON string, which a worker rejects too."""

    detail: str

    def decode(self, decoder: Decoder) -> Batch:
        return replace(decoder.decode([]), messages=1, rejects=[Reject(0, "wrong_shape", self.detail)])


@dataclass
class ColumnBlock:
    """Rows held in typed columns. A row's message is an object with a field for each column."""

    batch: pa.RecordBatch

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, batch=self.batch[rows])

    def plain(self, name: str, column: pa.Array) -> list[Any]:
        """A column's values as they go into messages."""
        values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
        return values

    def numbers(self, name: str, column: pa.Array) -> Floats | None:
        """A column as floats, if it holds nothing but numbers and nulls."""
        return floats(column) if _is_numeric(column.type) else None

    def messages(self) -> list[Payload]:
        names = self.batch.schema.names
        rows = zip(*map(self.plain, names, self.batch.columns), strict=True)
        return [Payload(encode(dict(zip(names, row, strict=True)))) for row in rows]

    def decode(self, decoder: Decoder) -> Batch:
        roles, parts = decoder.roles, []
        leaves = dict(_leaves(self.batch.schema.names, self.batch.columns, ()))
        has_maps = any(pa.types.is_map(it.type) and not roles.skips(path) for path, it in leaves.items())
        if supports(roles, leaves) and not has_maps and not roles.settings.header_conditions:
            columns = {
                path: self._cells(path, it, roles) for path, it in leaves.items() if is_read(roles, path)
            }
            parts.append(part_of(roles, np.arange(len(self)), columns))
        return decoder.complete(
            parts, len(self), lambda rows: replace(self, batch=self.batch.take(rows)).messages()
        )

    def _cells(self, path: Path, column: pa.Array, roles: Roles) -> Cells:
        feature, role, kind = roles.features.get(path), roles.of(path), column.type
        if path not in roles.handles and not (role and role.field.kind == "code"):
            if (numbers := self.numbers(path[0], column)) is not None:
                return Cells(numbers)
            if feature and feature.length and pa.types.is_list(kind) and _is_numeric(kind.value_type):
                matrix = np.full((len(self), feature.length), UNREAD)
                fits = pc.equal(pc.list_value_length(column), feature.length).fill_null(False)
                matrix[np.asarray(fits)] = floats(column.filter(fits).flatten()).reshape(-1, feature.length)
                return Cells(matrix)
        at = None
        if pa.types.is_string(kind):
            coded = column.dictionary_encode(null_encoding="encode")
            column, at = coded.dictionary, coded.indices.to_numpy().astype(np.int64)
        # The trip through JSON gives what a reader of the messages would see, such as null for NaN.
        return Cells(parse_json(encode(self.plain(path[0], column))), at)


Block = MessageBlock | ColumnBlock


def _leaves(names: list[str], columns: list[pa.Array], prefix: Keys) -> Iterator[tuple[Path, pa.Array]]:
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from _leaves([field.name for field in column.type], column.flatten(), (*prefix, name))
        else:
            yield (*prefix, name), column


def floats(column: pa.Array) -> Floats:
    """Null becomes NaN."""
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def encode(value: object) -> bytes:
    with suppress(UnicodeError):  # half of a surrogate pair
        data = msgspec.json.encode(value)
        # msgspec writes null for infinity, which would turn a bad value into a missing one.
        if b"null" not in data or not _has_infinity(value):
            return data
    return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def _has_infinity(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_infinity, value.values() if isinstance(value, dict) else value))
    return value in (math.inf, -math.inf)
