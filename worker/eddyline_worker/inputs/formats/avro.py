"""Avro messages. Needs the `registry` extra."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro

from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.values import MOMENTS, scaled, time_unit

# fastavro's own logical types fail on valid values, such as a date after the year 9999. These never do.
OURS = "eddyline."
_READERS: dict[str, Any] = fastavro.read.LOGICAL_READERS
for _type in ("int", "long"):
    for _unit, _moment in MOMENTS.items():
        _READERS[f"{_type}-{OURS}{_unit}"] = lambda value, *_, kind=_moment: kind(value)
for _type in ("bytes", "fixed"):
    _READERS[f"{_type}-{OURS}decimal"] = lambda data, it, _: scaled(data, it.get("scale", 0))


class AvroParser:
    def __init__(self, text: str, references: Sequence[tuple[str, str]]) -> None:
        self.named: dict[str, Any] = {}
        try:
            for _, reference in references:
                fastavro.parse_schema(json.loads(reference, object_hook=_with_our_types), self.named)
            # fastavro finds referenced schemas only from inside a record. One field adds no bytes.
            fields = [{"name": "value", "type": json.loads(text, object_hook=_with_our_types)}]
            wrapper = {"type": "record", "name": "EddylineMessage", "fields": fields}
            self.schema: Any = fastavro.parse_schema(wrapper, self.named)
        except Exception:
            raise BadInput("bad_schema", "the registered Avro schema is not valid") from None

    def __call__(self, payload: bytes) -> object:
        stream = io.BytesIO(payload)
        try:
            wrapper: Any = fastavro.schemaless_reader(
                stream, self.schema, None, handle_unicode_errors="replace"
            )
        except Exception:  # fastavro has no error type of its own for this
            raise BadInput("bad_schema", "the message does not fit its Avro schema") from None
        if stream.tell() != len(payload):
            raise BadInput("bad_schema", "the message is longer than its Avro schema allows")
        return wrapper["value"]


def _with_our_types(schema: dict[str, Any]) -> dict[str, Any]:
    logical = schema.pop("logicalType", None) or schema.get("connect.name")
    if logical == "decimal" and schema.get("type") in ("bytes", "fixed"):
        schema["logicalType"] = f"{OURS}decimal"
    elif schema.get("type") in ("int", "long") and (unit := time_unit(logical)):
        schema["logicalType"] = OURS + unit
    return schema
