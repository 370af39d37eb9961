"""Reads JSON through msgspec types that are built from the keys of the messages seen so far.

It supports a record, an array, or one list of either. A message with a new key fails once, and its type is
then built again.
"""

import struct
from collections.abc import Callable, Iterable
from itertools import chain, starmap
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline_worker.inputs.batch import pick
from eddyline_worker.inputs.envelopes.steps import lists_records
from eddyline_worker.inputs.fast.json_types import MessageType
from eddyline_worker.inputs.fast.packed import VALUES_AT_ONCE, each_that_works
from eddyline_worker.inputs.fields.columns import Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import CONNECT, ROOT, Path, Step
from eddyline_worker.inputs.records import lookup

_EXAMPLES = 8  # of the messages that no type fits, this many are studied in each batch
_MOST_TYPES = 16


class JsonReader:
    def __init__(self, roles: Roles) -> None:
        self._roles, self._width = roles, roles.values_per_row
        self._types: dict[tuple[Step | None, bool, bytes], MessageType] = {}

    def read(self, payloads: list[Any], most_rows: float) -> tuple[list[Part], int]:
        """The rows found, and how many of the messages were tried."""
        parts: list[Part] = []
        rest, count = np.arange(len(payloads)), len(payloads)
        if any(not step.path for step in self._roles.layout.envelope if step != ROOT):
            return parts, count
        kinds = sorted(self._types.values(), key=lambda kind: -kind.last_read)
        for may_learn in (True, False):
            for kind in (kind for kind in kinds if kind.decode and len(rest)):
                some = payloads if len(rest) == len(payloads) else pick(payloads, rest)
                part, tried = self._read(kind, some, most_rows)
                count = count if tried == len(rest) else int(rest[tried])
                part.sources, rest = rest[part.sources], np.delete(rest[:tried], part.sources)
                kind.last_read = len(part.sources)
                parts += [part] if kind.last_read else []
            kinds = self._learn(pick(payloads, rest[:: len(rest) // _EXAMPLES | 1])) if may_learn else []
        return parts, count

    def _learn(self, payloads: list[Any]) -> list[MessageType]:
        """The types that these messages add keys to."""
        steps = [step for step in self._roles.layout.envelope if step.kind == "rows" and not step.names]
        grown = {}
        if len(self._types) > _MOST_TYPES:
            self._types.clear()
        for document, schema in each_that_works(self._with_schema, payloads)[0]:
            step = next((step for step in steps if lists_records(lookup(document, step.path))), None)
            rows = lookup(document, step.path)[:_EXAMPLES] if step else [document]
            key = step, isinstance(rows[0], list), schema
            kind = self._types.get(key) or self._types.setdefault(key, MessageType(self._roles, *key))
            if kind.learn(document, rows):
                grown[key] = kind
        for kind in grown.values():
            kind.build()
        return list(grown.values())

    def _with_schema(self, payload: bytes) -> tuple[object, bytes]:
        """The document, and the text of its Kafka Connect schema if the envelope reads that."""
        document = msgspec.json.decode(payload)
        if CONNECT not in self._roles.layout.envelope or lookup(document, CONNECT.path) is None:
            return document, b""
        return document, bytes(msgspec.json.decode(payload, type=dict[str, msgspec.Raw])["schema"])

    def _read(self, kind: MessageType, payloads: list[Any], most_rows: float) -> tuple[Part, int]:
        if kind.step:
            payloads = [data if len(data or b"") <= kind.most_bytes else None for data in payloads]
        paths = [path for path in kind.row_routes | kind.outer_routes if path not in self._roles.features]
        columns = {path: Cells([]) for path in paths}
        sources: list[Ints] = []
        blocks, tried, total = [], 0, 0
        size = 1 if kind.step else max(1, VALUES_AT_ONCE // (self._width or 1))
        while not sources or (tried < len(payloads) and total < most_rows):
            rows, places = each_that_works(kind.decode, payloads[tried : tried + size])
            outers, places, tried = rows, places + tried, min(tried + size, len(payloads))
            if kind.step:
                lists = list(map(attrgetter(kind.rows_route), outers)) if kind.step.path else outers
                owners = np.arange(len(lists)).repeat(np.fromiter(map(len, lists), np.int64, len(lists)))
                rows, places = list(chain.from_iterable(lists)), places[owners]
                outers = pick(outers, owners) if kind.outer_routes else []
                size = max(1, min(4 * size, VALUES_AT_ONCE * size // (self._width * len(rows) or 1)))
            for path, cells in columns.items():
                cells.values.extend(_values(kind, path, rows, outers))
            sources.append(places)
            blocks.append(self._features(kind, rows, outers))
            total += len(rows)
        part = Part(np.concatenate(sources), np.concatenate(blocks), columns)
        if kind.step:
            part.rows = (np.arange(total) - np.searchsorted(part.sources, part.sources)).tolist()
        return part, tried

    def _features(self, kind: MessageType, rows: list[Any], outers: list[Any]) -> Floats:
        fields, routes = self._roles.layout.fields, kind.row_routes
        if len(fields) > 1 and all(field.length is None and field.path in routes for field in fields):
            return _matrix(rows, len(fields), attrgetter(*(routes[field.path] for field in fields)))
        blocks = [np.empty((len(rows), 0))]
        for field in fields:
            if field.path in routes or field.path in kind.outer_routes:
                values = _values(kind, field.path, rows, outers)
                blocks.append(_matrix(list(values if field.length else zip(values)), field.width))
            else:
                blocks.append(np.full((len(rows), field.width), field.absent, np.float64))
        return blocks[1] if len(blocks) == 2 else np.hstack(blocks)


def _values(kind: MessageType, path: Path, rows: list[Any], outers: list[Any]) -> Iterable[Any]:
    if path in kind.outer_routes:
        return map(attrgetter(kind.outer_routes[path]), outers)
    return rows if kind.bare else map(attrgetter(kind.row_routes[path]), rows)


def _matrix(rows: list[Any], width: int, numbers_of: Callable[[Any], Any] | None = None) -> Floats:
    def numbers() -> Iterable[Iterable[float | None]]:
        return map(numbers_of, rows) if numbers_of else rows

    try:
        values = np.frombuffer(bytearray().join(starmap(struct.Struct(f"{width}d").pack, numbers())))
    except struct.error:  # a null, which only this slower way can take
        values = np.fromiter(chain.from_iterable(numbers()), np.float64, len(rows) * width)
    return values.reshape(len(rows), width)
