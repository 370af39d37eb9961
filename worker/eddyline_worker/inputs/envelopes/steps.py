"""Opens an envelope, one step at a time. Each step turns a record into the records that it stands for."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from eddyline.table import text_of
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.formats.documents import parse_json, unpack_base64
from eddyline_worker.inputs.layout import BARE, Keys, Step, dotted, listing
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_ROWS, MAX_VALUES
from eddyline_worker.inputs.records import Record, lookup, replaced, without
from eddyline_worker.inputs.values import MOMENTS, kind_of, scaled, time_unit

# A key that only states its value's type, as in the JSON of Avro, MongoDB, DynamoDB and OpenTelemetry.
_TYPE_KEY = re.compile(
    r"double|float|int|long|string|boolean|\$(number[A-Za-z]+|oid|date)|N|S|BOOL"
    r"|(double|float|int|integer|string|bool|boolean)(Value|_value)"
)
TIME_KEY = re.compile(r"b?t|ts|.*time.*", re.I)
TENSOR_KEYS = {"data", "values"}
_SHORTEST_PACKED = 170  # characters of base64, which hold 32 floats


def open_envelope(document: object, steps: Sequence[Step]) -> tuple[list[Record], bool]:
    """The records of a message, and whether it is a list of them rather than one."""
    records: list[Any] = [] if document is None else [document]
    several = False
    for step in steps:
        opened: list[Any] = []
        values = 0
        for record in records:
            value = lookup(record, step.path)
            if value is None or (step.beside is not None and not record.keys() <= {*step.beside}):
                opened.append(record)
                continue
            result = _STEPS[step.kind](record, value, step)
            if isinstance(result, _Rows):
                several, values = True, values + sum(map(len, result))
                opened += result
                check_size(len(opened), values // max(len(opened), 1))
            else:
                opened.append(result)
        records = opened
    return records, several


class _Rows(list[Any]):
    """What a step returns for several records, or none. Anything else is one record."""


def check_size(rows: int, values_per_row: int = 1) -> None:
    if rows > MAX_ROWS:
        raise BadInput("too_large", f"the message has {rows:,} rows; the limit is {MAX_ROWS:,}")
    if rows * values_per_row > MAX_VALUES:
        size = f"{rows:,} rows of {values_per_row:,} values"
        raise BadInput("too_large", f"the message has {size}; the limit is {MAX_VALUES:,} values")


def is_deletion(record: Record) -> bool:
    """A Debezium delete or truncate, or a tombstone in Kafka Connect's envelope."""
    if record.keys() == {"schema", "payload"} and record["payload"] is None:
        return True
    body = record["payload"] if isinstance(record.get("payload"), dict) else record
    return is_change_event(body) and body.get("after") is None and body["op"] in ("d", "t")


def is_change_event(body: object) -> bool:
    return (
        isinstance(body, dict) and "op" in body and not body.keys().isdisjoint(("after", "before", "source"))
    )


def lists_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def is_tensor(value: object) -> bool:
    return isinstance(value, dict) and {"name", "shape"} <= value.keys() and bool(TENSOR_KEYS & value.keys())


def _inheriting(shared: Record, rows: list[Any], into: Keys) -> _Rows:
    """Each row inherits the message's other fields, such as its id and time."""
    inner = found if isinstance(found := lookup(shared, into), dict) else {}
    check_size(len(rows), len(shared) + (len(inner) if into else 0))
    return _Rows(
        replaced(shared, into, inner | (row if isinstance(row, dict) else {BARE[0]: row})) for row in rows
    )


def _rows(record: Any, rows: Any, step: Step) -> object:
    """A list of records, or of arrays whose column names may stand beside it."""
    if not step.path and not lists_records(rows):
        if not isinstance(rows, list | dict):
            raise BadInput("wrong_shape", f"the message is {kind_of(rows)}, not an array or an object")
        return rows if isinstance(rows, dict) else {BARE[0]: rows}
    if step.beside is not None and rows != [] and not lists_records(rows):
        return record
    if not isinstance(rows, list):
        raise BadInput(
            "wrong_shape", f"{listing([dotted(step.path)])} is {kind_of(rows)}, not a list of records"
        )
    shared = without(record, step.path)
    if not step.names:
        return _inheriting(shared, rows, step.into)
    names, is_one = lookup(shared, step.names), bool(rows) and not lists_records(rows)
    rows = [rows] if is_one else rows
    header = list(dict.fromkeys(map(str, names))) if isinstance(names, list) else []
    if not header or any(
        not isinstance(row, list) or not len(row) == len(header) == len(names) for row in rows
    ):
        where = listing([dotted(step.names)])
        raise BadInput("wrong_length", f"a row does not fit the names in {where}, or a name comes twice")
    named = [dict(zip(header, row, strict=True)) for row in rows]
    opened = _inheriting(without(shared, step.names), named, step.into)
    return opened[0] if is_one else opened


def _columns(record: Record, holder: Any, step: Step) -> object:
    """An object with a list for each field, all of one length."""
    columns = {key: holder[key] for (key,) in step.values if isinstance(holder, dict) and key in holder}
    if not columns or not all(isinstance(column, list) for column in columns.values()):
        return record
    shared = replaced(record, step.path, {key: value for key, value in holder.items() if key not in columns})
    return _inheriting(shared, _transposed(columns), step.path)


def _transposed(columns: dict[str, list[Any]]) -> list[Record]:
    if len({len(column) for column in columns.values()}) > 1:
        raise BadInput("wrong_shape", "the columns or tensors differ in their number of rows")
    check_size(max(map(len, columns.values())))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _tensors(record: Record, tensors: Any, step: Step) -> object:
    """KServe v2. Each tensor becomes a field, and its first axis counts the rows."""
    if not (lists_records(tensors) and all(map(is_tensor, tensors))):
        return record
    columns = {}
    for tensor in tensors:
        shape = tensor["shape"]
        rows = _reshaped(shape, tensor.get("data", tensor.get("values")))
        if len(tensors) == 1 == len(shape):  # one vector, sent without a batch axis
            rows = [_flattened(rows)]
        columns[str(tensor["name"])] = [row[0] if len(row) == 1 else row for row in rows]
    return _inheriting(without(record, step.path), _transposed(columns), step.into)


def _shaped(record: Record, data: Any, step: Step) -> object:
    """Values beside their shape, which `names` leads to, become a vector or a list of rows at `into`."""
    shape = lookup(record, step.names)
    rows = _reshaped(shape, data)
    return replaced(without(record, step.names), step.into, rows if len(shape) > 1 else _flattened(rows))


def _reshaped(shape: Any, data: Any) -> list[list[Any]]:
    """A row for each place on the first axis. The data may be flat or nested."""
    if not (isinstance(shape, list) and 0 < len(shape) <= MAX_DEPTH and isinstance(data, list)):
        raise BadInput("wrong_shape", "a tensor needs a list as its shape and as its data")
    data = _flattened(data)
    if not all(type(size) is int and size > 0 for size in shape) or math.prod(shape) != len(data):
        raise BadInput("wrong_length", "a tensor's data does not fit its shape")
    width = math.prod(shape[1:])
    return [data[start : start + width] for start in range(0, len(data), width)]


def _flattened(items: Any) -> Any:
    while isinstance(items, list) and items and all(isinstance(item, list) for item in items):
        items = [item for part in items for item in part]
    return items


def _pairs(record: Any, items: Any, step: Step) -> object:
    """A list of names with values becomes an object. A name that comes again starts the next row."""
    if not (lists_records(items) and all(isinstance(item, dict) for item in items)):
        return record
    keys = [key for (key,) in step.values]
    rows: list[tuple[Record, Record]] = []
    for item in items:
        name = lookup(item, step.names)
        if not rows or (isinstance(name, str) and name in rows[-1][1]):
            # Texts and times beside the first value hold until an item gives them again.
            rest = {key: it for key, it in item.items() if isinstance(it, str) or TIME_KEY.fullmatch(key)}
            rows.append(((rows[-1][0] if rows else {}) | rest, {}))
            check_size(len(rows), len(rows[-1][0]) + len(record if step.path else ()))
        if isinstance(name, str):
            rows[-1][1][name] = next((item[key] for key in keys if item.get(key) is not None), None)
    spent = {*keys, *step.names}
    objects = [
        {key: value for key, value in rest.items() if key not in spent} | named for rest, named in rows
    ]
    opened = [replaced(record, step.path, each) for each in objects]
    return _Rows(opened) if len(opened) > 1 else opened[0]


def _named(record: Record, name: Any, step: Step) -> object:
    """A record that holds one name and its value gets a field of that name."""
    for path in step.values if isinstance(name, str) else ():
        if (value := lookup(record, path)) is not None:
            return replaced(without(record, path), (*step.into, name), value)
    return record


def parse_text(text: object) -> object:
    """The object or list that a string holds: as JSON, as numbers, or as either in base64."""
    if not isinstance(text, str) or len(text := text.strip()) < 2:
        return None
    with suppress(BadInput, ValueError):
        if text[0] in "{[" or text.startswith(("ey", "W")):
            found = parse_json(text if text[0] in "{[" else base64.b64decode(text, validate=True).decode())
            return found if isinstance(found, list | dict) else None
    with suppress(BadInput):  # random bytes would soon make a huge float
        if len(text) > _SHORTEST_PACKED and max(map(abs, packed := unpack_base64(text))) < 1e4:
            return packed
    with suppress(ValueError):  # as NumPy and PostgreSQL print arrays, or with nothing around them
        numbers = [float(item) for item in re.split(r"\s*[,;]\s*|\s+", text.strip("[]{}() \n"))]
        return numbers if text[0] in "[{" or text.count(".") > 1 else None
    return None


def _text(record: Any, text: Any, step: Step) -> object:
    return record if (found := parse_text(text)) is None else replaced(record, step.path, found)


def _cells(record: Record, items: Any, step: Step) -> object:
    """An array of numbers beside text becomes a field for each place."""
    if not isinstance(items, list) or len(items) != step.length:
        return record
    cells = {f"{step.path[-1]}[{place}]": item for place, item in enumerate(items)}
    return replaced(record, step.path[:-1], lookup(without(record, step.path), step.path[:-1]) | cells)


def _date(record: Record, digits: Any, step: Step) -> object:
    """20240131 or 20240131235959 as ISO 8601."""
    text = text_of(digits).ljust(14, "0")
    return replaced(record, step.path, f"{text[:8]}T{text[8:]}") if text.isdigit() else record


def _sparse(record: Record, indices: Any, step: Step) -> object:
    """Indices beside values become an array, at `into`. `names` leads to its size."""
    size, [path] = step.length or 0, step.values
    dense = [0.0] * size
    try:
        for index, value in zip(indices, lookup(record, path), strict=True):
            dense[index if index >= 0 else size] = value
    except (TypeError, ValueError, IndexError):
        raise BadInput(
            "wrong_length", f"{listing([dotted(step.path)])} do not fit a vector of {size}"
        ) from None
    rest = without(record, step.path)
    rest = rest if lookup(rest, step.names) is None else without(rest, step.names)
    return replaced(rest, step.into, dense)


def unwrapped(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Puts each value in the place of the object that states its type or its scale."""
    if isinstance(value, list) and value and isinstance(value[0], dict) and depth:
        return [unwrapped(item, depth - 1) for item in value]
    if not isinstance(value, dict) or not depth:
        return value
    if value.keys() == {"scale", "value"} and type(value["scale"]) is int:
        return _decimal(value["value"], value["scale"], value)
    inner = {key: unwrapped(item, depth - 1) for key, item in value.items()}
    if len(inner) == 1 and depth < MAX_DEPTH and _TYPE_KEY.fullmatch(key := next(iter(inner))):
        return inner[key]
    return inner


def _decimal(digits: Any, scale: Any, otherwise: object) -> object:
    with suppress(TypeError, ValueError, OverflowError):
        return scaled(
            digits if isinstance(digits, bytes) else base64.b64decode(digits, validate=True), int(scale)
        )
    return otherwise


def converters(schema: Any, path: Keys = ("payload",)) -> Iterator[tuple[Keys, Callable[[Any], object]]]:
    """How to read each field that a Kafka Connect schema calls a decimal, a date or a time."""
    name, fields = lookup(schema, ("name",)), lookup(schema, ("fields",))
    if isinstance(fields, list) and len(path) < MAX_DEPTH:
        types = {key: field for field in fields if isinstance(key := lookup(field, ("field",)), str)}
        for key, field in types.items():
            yield from converters(field, (*path, key))
    elif name == "org.apache.kafka.connect.data.Decimal":
        scale = lookup(schema, ("parameters", "scale"))
        yield path, lambda value: _decimal(value, scale, value)
    elif name and (unit := time_unit(name)):
        yield path, lambda value: MOMENTS[unit](value) if type(value) is int else value


def _connect(record: Record, schema: Any, step: Step) -> object:
    for path, convert in converters(schema):
        if (value := lookup(record, path)) is not None:
            record = replaced(record, path, convert(value))
    return record


_STEPS: dict[str, Callable[[Any, Any, Step], object]] = {
    "rows": _rows,
    "tensors": _tensors,
    "columns": _columns,
    "pairs": _pairs,
    "named": _named,
    "text": _text,
    "cells": _cells,
    "flat": lambda record, items, step: replaced(record, step.path, _flattened(items)),
    "shaped": _shaped,
    "date": _date,
    "sparse": _sparse,
    "typed": lambda record, _, step: found if isinstance(found := unwrapped(record), dict) else record,
    "connect": _connect,
    # A model's response, unless it also holds the request.
    "skip": lambda record, _, step: _Rows() if lookup(record, step.names) is None else record,
}
