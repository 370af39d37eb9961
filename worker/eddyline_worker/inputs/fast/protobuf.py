"""Reads Protobuf a field at a time. It supports no map or Struct, unless the layout leaves it out."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, compress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from eddyline.arrays import Mask
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.fast.packed import each_that_works
from eddyline_worker.inputs.fast.schemas import UNREAD, is_read, part_of, supports
from eddyline_worker.inputs.fields.columns import Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.protobuf import ProtobufParser, is_one_value, plain_value
from eddyline_worker.inputs.layout import Keys, Path


class _Unsupported(Exception):
    pass


class ProtobufReader:
    def __init__(self, roles: Roles, parser: ProtobufParser) -> None:
        self._roles, self._parser = roles, parser

    def read(self, payloads: list[bytes]) -> list[Part]:
        # The indexes of the message's type start with their count, doubled. Zero stands for the first type.
        groups = defaultdict(list)
        for place, payload in enumerate(payloads):
            groups[payload[: 1 + payload[0] // 2] if payload else b""].append(place)
        parts = []
        for indexes, places in groups.items():
            with suppress(BadInput, _Unsupported):
                kind, start = self._parser.message_type(indexes)
                messages, read = each_that_works(kind.FromString, [payloads[at][start:] for at in places])
                columns = dict(self._columns(kind.DESCRIPTOR, (), messages, np.ones(len(messages), bool), ()))
                if supports(self._roles, columns) and not is_one_value(kind.DESCRIPTOR):
                    wanted = {path: cells for path, cells in columns.items() if cells}
                    parts.append(part_of(self._roles, np.array(places)[read], wanted))
        return parts

    def _columns(
        self, descriptor: Any, prefix: Keys, messages: list[Any], present: Mask, parents: tuple[Any, ...]
    ) -> Iterator[tuple[Path, Cells | None]]:
        for field in descriptor.fields:
            path, inner = (*prefix, field.name), field.message_type
            is_object = inner and not field.is_repeated and not is_one_value(inner)
            if self._roles.skips(path):
                yield path, None
                continue
            if inner and (inner in parents or inner.GetOptions().map_entry or "struct" in inner.file.name):
                raise _Unsupported
            values, has = list(map(attrgetter(field.name), messages)), present
            if field.has_presence:
                has = has & np.fromiter(map(methodcaller("HasField", field.name), messages), bool, len(has))
            if is_object:
                yield from self._columns(inner, path, values, has, (*parents, inner))
            else:
                yield path, self._cells(field, path, values, has) if is_read(self._roles, path) else None

    def _cells(self, field: Any, path: Path, values: list[Any], present: Mask) -> Cells:
        feature, is_plain = self._roles.features.get(path), not (field.message_type or field.enum_type)
        is_number = is_plain and field.cpp_type not in (field.CPPTYPE_BOOL, field.CPPTYPE_STRING)
        if feature and is_number and path not in self._roles.handles:
            if not field.is_repeated:
                return Cells(np.where(present, np.fromiter(values, np.float64, len(values)), np.nan))
            unread = [UNREAD] * feature.width
            items = chain.from_iterable(value if len(value) == feature.width else unread for value in values)
            return Cells(np.fromiter(items, np.float64).reshape(-1, feature.width))
        if field.is_repeated or not is_plain:
            values = [plain_value(field, value) for value in values]
        return Cells.where(present, values if present.all() else list(compress(values, present)))
