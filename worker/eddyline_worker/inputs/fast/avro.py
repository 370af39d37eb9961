"""Reads Avro with a compiled loop over a flat list of the schema's fields.

It supports records, primitives, enums, decimals, unions of one of these with null, and arrays of primitives.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel, step
from eddyline_worker.inputs.fast.schemas import is_read, part_of, supports
from eddyline_worker.inputs.fields.columns import Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.avro import OURS, AvroParser
from eddyline_worker.inputs.layout import Keys, Path
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES
from eddyline_worker.inputs.values import MOMENTS, scaled

RECORD, WHOLE, FLOAT, DOUBLE, TEXT, FIXED = range(6)
_CODES = {"int": WHOLE, "long": WHOLE, "enum": WHOLE, "boolean": FIXED, "fixed": FIXED}
_CODES |= {"record": RECORD, "float": FLOAT, "double": DOUBLE, "string": TEXT, "bytes": TEXT}
_NUMBERS = ("float", "double", "int", "long")


class Instruction(NamedTuple):
    code: int
    null_branch: int  # in a union with null; otherwise -1
    size: int  # the bytes of a fixed value, or the symbols of an enum
    items: int  # 0 for one value, the length of an array that is read, or -1 for another array
    column: int
    next: int  # the instruction that follows a null


class _Unsupported(Exception):
    pass


class AvroReader:
    def __init__(self, roles: Roles, parser: AvroParser) -> None:
        self._roles, self._named = roles, parser.named
        self._program: list[Instruction] = []
        self._leaves: dict[Path, tuple[Instruction, dict[str, Any]]] = {}
        self._width, self._supported = 0, False
        with suppress(_Unsupported):
            self._compile(parser.schema["fields"][0]["type"], ())
            self._supported = self._program[0][:2] == (RECORD, -1) and supports(roles, self._leaves)

    def _definition(self, schema: Any) -> dict[str, Any]:
        schema = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        if not isinstance(schema, dict) or not isinstance(schema["type"], str):
            raise _Unsupported
        return schema

    def _compile(self, schema: Any, path: Keys) -> None:
        null_branch, items, place = -1, 0, len(self._program)
        if isinstance(schema, list) and len(schema) == 2 and "null" in schema:
            null_branch = schema.index("null")
            schema = schema[1 - null_branch]
        schema = self._definition(schema)
        if schema["type"] == "array":
            schema = self._definition(schema["items"])
            is_vector = schema["type"] in _NUMBERS and "logicalType" not in schema
            items = self._roles.arrays.get(path, -1) if is_vector and path not in self._roles.handles else -1
        code = _CODES.get(schema["type"])
        size = len(schema["symbols"]) if schema["type"] == "enum" else schema.get("size", 1) * (code == FIXED)
        is_odd_array = items and (code == RECORD or (code == FIXED and not size))
        if code is None or is_odd_array or len(path) > MAX_DEPTH or place > 2 * MAX_FEATURES:
            raise _Unsupported
        if items < 0 and (
            path in self._roles.features or path in self._roles.arrays or path in self._roles.handles
        ):
            raise _Unsupported
        self._program.append(Instruction(code, null_branch, size, items, self._width, place + 1))
        self._width += max(items, 1)
        if code == RECORD:
            for field in schema["fields"]:
                self._compile(field["type"], (*path, field["name"]))
            self._program[place] = self._program[place]._replace(next=len(self._program))
        elif path:
            self._leaves[path] = self._program[place], schema

    def read(self, payloads: list[bytes]) -> list[Part]:
        if not self._supported:
            return []
        data, ends = b"".join(payloads), np.cumsum(np.fromiter(map(len, payloads), np.int64, len(payloads)))
        numbers = np.full((len(payloads), self._width), np.nan)
        wholes = np.zeros((len(payloads), len(self._program)), np.int64)
        fits = _read_all(np.frombuffer(data, np.uint8), ends, np.array(self._program), numbers, wholes)
        if not fits.all():
            numbers, wholes = numbers[fits], wholes[fits]
        columns = {}
        for path, (it, schema) in self._leaves.items():
            if it.items >= 0 and is_read(self._roles, path):
                place = slice(it.column, it.column + it.items) if it.items else it.column
                columns[path] = self._cells(path, schema, data, numbers[:, place], wholes[:, it.next - 1])
        return [part_of(self._roles, np.flatnonzero(fits), columns)]

    def _cells(self, path: Path, schema: dict[str, Any], data: bytes, numbers: Floats, wholes: Ints) -> Cells:
        """For text and bytes, `wholes` has their starts and `numbers` their lengths."""
        kind, logical = schema["type"], schema.get("logicalType", "").removeprefix(OURS)
        role = self._roles.of(path)
        needs_plain = logical or path in self._roles.handles or (role and role.field.kind == "code")
        if kind in _NUMBERS and not needs_plain:
            return Cells(numbers)
        present = ~np.isnan(numbers)
        values: list[Any] = (numbers if kind in ("float", "double") else wholes)[present].tolist()
        if kind == "enum":
            return Cells([*schema["symbols"], None], np.where(present, wholes, -1))
        if kind == "boolean":
            values = [data[start] != 0 for start in values]
        elif _CODES[kind] in (TEXT, FIXED):
            ends = (wholes[present] + numbers[present].astype(np.int64)).tolist()
            values = [data[start:end] for start, end in zip(values, ends, strict=True)]
            if kind == "string":
                values = [value.decode(errors="replace") for value in values]
            elif logical:
                values = [scaled(value, schema.get("scale", 0)) for value in values]
        elif logical:
            values = list(map(MOMENTS[logical], values))
        return Cells.where(present, values)


@kernel
def _read_all(data: Any, ends: Ints, program: Ints, numbers: Floats, wholes: Ints) -> Mask:
    """Fills a row of `numbers` and `wholes` for each message. Returns which messages fit the schema."""
    fits = np.zeros(len(ends), np.bool_)
    scratch = np.zeros(8, np.uint8)
    single, double = scratch.view(np.float32), scratch.view(np.float64)
    for row in range(len(ends)):
        at, end, place = ends[row - 1] if row else 0, ends[row], 0
        while place < len(program) and at <= end:
            code, null_branch, size = program[place, 0], program[place, 1], program[place, 2]
            items, column, after_null = program[place, 3], program[place, 4], program[place, 5]
            if null_branch >= 0:
                branch, at = _varint(data, at, end)
                at = at if 0 <= branch <= 1 else end + 1
                if branch == null_branch:
                    place = after_null
                    continue
            left, done = int(code != RECORD), 0
            if items:
                left, at = _varint(data, at, end)
            while left > 0 and at <= end:
                whole, length = at, 4 if code == FLOAT else 8 if code == DOUBLE else size
                if code == WHOLE:
                    whole, at = _varint(data, at, end)
                    number, length = float(whole), -1 if size and not 0 <= whole < size else 0
                else:
                    if code == TEXT:
                        length, at = _varint(data, at, end)
                    whole, number = at, float(length)
                if length < 0 or length > end - at:
                    at = end + 1
                    break
                if code in (FLOAT, DOUBLE):
                    for byte in range(length):
                        scratch[byte] = data[at + byte]
                    number = single[0] if code == FLOAT else double[0]
                if done < max(items, 1):
                    numbers[row, column + done], wholes[row, place] = number, whole
                at, left, done = at + length, left - 1, done + 1
                if items and not left:  # an array comes in blocks
                    left, at = _varint(data, at, end)
            if left < 0 or (items > 0 and done != items):
                at = end + 1
            place += 1
        fits[row] = at == end
    return fits


@step
def _varint(data: Any, at: int, end: int) -> tuple[int, int]:
    """A zigzag integer and the place after it, which is past the end if it is cut short or over 63 bits."""
    value = 0
    for shift in range(0, 63, 7):
        if at >= end:
            break
        byte = int(np.int64(data[at]))
        value, at = value | (byte & 127) << shift, at + 1
        if byte < 128:
            return (value >> 1) ^ -(value & 1), at
    return 0, end + 1
