"""From a message's content to the records in it, and from a record to its values."""

import math
from collections.abc import Container, Iterator
from typing import Any

from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.layout import BARE, Path, listing
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_ROWS, MAX_VALUES

Record = dict[str, Any]

# The field that lists the records in Telegraf's batches and in KServe v1 or TensorFlow Serving requests,
# with the fields that may stand beside it.
KNOWN_BATCHES = {"metrics": set(), "instances": {"id", "parameters", "signature_name"}}


def split(document: object, rows_field: str | None) -> tuple[list[Record], bool]:
    """The records of a message, and whether it is a list of them rather than one."""
    if document is None:
        return [], False
    if isinstance(document, list):
        if document and isinstance(document[0], list | dict):
            check_size(len(document))
            return [_as_record(row) for row in document], True
        return [_as_record(document)], False
    if not isinstance(document, dict):
        raise BadInput("wrong_shape", f"the message is {kind_of(document)}, not an array or an object")
    found = _named_rows(document, rows_field) if rows_field else _known_rows(document)
    if found is None:
        return [document], False
    key, rows = found
    # Each row inherits the message's other fields, such as its id and time.
    shared = {name: value for name, value in document.items() if name != key or isinstance(value, dict)}
    check_size(len(rows), len(shared))
    return [shared | _as_record(row) for row in rows], True


def check_size(rows: int, values_per_row: int = 1) -> None:
    if rows > MAX_ROWS:
        raise BadInput("too_large", f"the message has {rows:,} rows; the limit is {MAX_ROWS:,}")
    if rows * values_per_row > MAX_VALUES:
        size = f"{rows:,} rows of {values_per_row:,} values"
        raise BadInput("too_large", f"the message has {size}; the limit is {MAX_VALUES:,} values")


def _as_record(row: object) -> Record:
    return row if isinstance(row, dict) else {BARE[0]: row}


def _named_rows(document: Record, rows_field: str) -> tuple[str, list[Any]] | None:
    path = path_in(document, rows_field)
    rows = lookup(document, path)
    if rows is None:
        return None
    if not isinstance(rows, list):
        raise BadInput("wrong_shape", f"{listing([rows_field])} is {kind_of(rows)}, not a list of records")
    return path[0], rows


def _known_rows(document: Record) -> tuple[str, list[Any]] | None:
    for key, others in KNOWN_BATCHES.items():
        rows = document.get(key)
        if _lists_records(rows) and document.keys() <= {key, *others}:
            return key, document[key]
    tensors = document.get("inputs")
    if isinstance(tensors, list) and tensors and all(map(_is_tensor, tensors)):
        return "inputs", _tensor_rows(tensors)
    return None


def _lists_records(value: object) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], list | dict))


def _is_tensor(value: object) -> bool:
    return isinstance(value, dict) and {"name", "shape", "data"} <= value.keys()


def _tensor_rows(tensors: list[Record]) -> list[Record]:
    """The rows of a KServe v2 request. Each tensor becomes a field, and its first axis counts the rows."""
    columns = {str(tensor["name"]): _tensor_column(tensor, alone=len(tensors) == 1) for tensor in tensors}
    if len({len(column) for column in columns.values()}) > 1:
        raise BadInput("wrong_shape", "the tensors differ in their number of rows")
    check_size(max(map(len, columns.values())))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _tensor_column(tensor: Record, alone: bool) -> list[Any]:
    shape, data = tensor["shape"], tensor["data"]
    if not (isinstance(shape, list) and 0 < len(shape) <= MAX_DEPTH and isinstance(data, list)):
        raise BadInput("wrong_shape", "a tensor needs a list as its shape and as its data")
    for _ in shape[1:]:  # the data may be flat or nested
        data = [item for part in data for item in (part if isinstance(part, list) else [part])]
    if not all(type(size) is int and size > 0 for size in shape) or math.prod(shape) != len(data):
        raise BadInput("wrong_length", "a tensor's data does not fit its shape")
    # A lone tensor with one axis is one vector, sent without a batch axis.
    width = len(data) if alone and len(shape) == 1 else math.prod(shape[1:])
    return data if width == 1 else [data[start : start + width] for start in range(0, len(data), width)]


def change_event(record: Record) -> Path | None:
    """Where the new row lies, if this is a Debezium change event."""
    payload = record.get("payload")
    body, path = (payload, ("payload", "after")) if isinstance(payload, dict) else (record, ("after",))
    return path if "op" in body and ("after" in body or "before" in body or "source" in body) else None


def is_deletion(record: Record) -> bool:
    """A Debezium delete or truncate, or a tombstone in Kafka Connect's envelope."""
    if record.keys() == {"schema", "payload"} and record["payload"] is None:
        return True
    after = change_event(record)
    return (
        after is not None
        and lookup(record, after) is None
        and lookup(record, (*after[:-1], "op")) in ("d", "t")
    )


def path_in(keys: Container[str], name: str) -> Path:
    """A dotted name as a path, unless it is a key as it stands."""
    return (name,) if name in keys else tuple(name.split("."))


def lookup(record: Record, path: Path) -> Any:
    """The value at a path, or None."""
    value: Any = record
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def flatten(record: Record, prefix: tuple[str, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Every value that is not an object, down to the depth limit."""
    for key, value in record.items():
        path = (*prefix, key)
        if isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from flatten(value, path)
        else:
            yield path, value


def kind_of(value: object) -> str:
    """What a value is, for messages that must not quote it."""
    kinds = {bool: "true or false", str: "text", list: "a list", dict: "an object", bytes: "bytes"}
    return "a number" if type(value) in (int, float) else kinds.get(type(value), f"a {type(value).__name__}")
