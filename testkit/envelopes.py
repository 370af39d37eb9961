"""Rows of two numbers, in the messages that other systems write."""

import base64
import json
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple


class Envelope(NamedTuple):
    names: tuple[str, str]
    build: Callable  # takes one row's two numbers, or a list of rows if it holds several
    rows: int = 1  # every other message has one more

    def messages(self, rows):
        if self.rows == 1:
            built = [self.build(*row) for row in rows]
        else:
            starts = [at for at in range(len(rows)) if at % (2 * self.rows + 1) in (0, self.rows)]
            built = [self.build(rows[start:end]) for start, end in pairwise([*starts, None])]
        return [it for each in built for it in (each if isinstance(each, tuple) else [each])]


def objects(rows):
    return [{"a": a, "b": b, "site": "north"} for a, b in rows]


def decimal(value):
    return base64.b64encode(round(100 * value).to_bytes(2, "big", signed=True)).decode()


def change(after):
    return {"before": None, "after": after, "op": "c", "source": {"lsn": 5.5, "table": "t"}}


def connect_decimal(a, b):
    column = {"field": "a", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    return {
        "schema": {"fields": [{"field": "after", "fields": [column]}]},
        "payload": change({"a": decimal(a), "b": b}),
    }


def cloud_event(**body):
    return {"specversion": "1.0", "type": "reading", "source": "/plant", "id": "e1", "sequence": 1.5, **body}


def tensors(key, rows):
    return {key: [{"name": "x", "shape": [len(rows), 2], "datatype": "FP64", "data": rows}]}


def shaped(rows):
    return {"shape": [len(rows), 2], "values": [value for row in rows for value in row]}


AB, ARRAY = ("a", "b"), ("features[0]", "features[1]")
AFTER, DATA = ("after.a", "after.b"), ("data.a", "data.b")

ENVELOPES = {
    "array": Envelope(ARRAY, lambda a, b: [a, b]),
    "record": Envelope(
        ("a", "in.b"), lambda a, b: {"id": "r", "a": a, "in": {"b": b, "on": a > 0}, "tags": []}
    ),
    "score beside features": Envelope(ARRAY, lambda a, b: {"features": [a, b], "score": a, "email": "x@y.z"}),
    "omitted when zero": Envelope(AB, lambda a, b: {"a": a, "b": b} | ({"retries": 1} if a > 0.5 else {})),
    "list of records": Envelope(AB, objects, 3),
    "list of arrays": Envelope(ARRAY, list, 3),
    "batch beside a number": Envelope(
        AB, lambda rows: {"instances": objects(rows), "parameters": {"t": 0.5}}, 5
    ),
    "arrays beside an id": Envelope(ARRAY, lambda rows: {"id": "q", "instances": rows}, 5),
    "batch beside its length": Envelope(
        AB, lambda rows: {"n": len(rows), "body": {"items": objects(rows)}}, 7
    ),
    "batch in a CloudEvent": Envelope(DATA, lambda rows: cloud_event(data={"instances": objects(rows)}), 4),
    "CloudEvent of a list": Envelope(DATA, lambda rows: cloud_event(data=objects(rows)), 4),
    "embeddings": Envelope(
        ("embedding[0]", "embedding[1]"),
        lambda rows: {
            "data": [{"index": n, "embedding": row} for n, row in enumerate(rows)],
            "usage": {"tokens": round(9 * abs(rows[0][0]))},
        },
        3,
    ),
    "requests and responses": Envelope(
        ARRAY, lambda rows: ({"instances": rows}, {"predictions": rows[0]}), 2
    ),
    "tensors and responses": Envelope(
        ("x[0]", "x[1]"), lambda rows: (tensors("inputs", rows), tensors("outputs", rows)), 2
    ),
    "Seldon": Envelope(AB, lambda rows: {"data": {"names": ["a", "b"], "tensor": shaped(rows)}}, 2),
    "Seldon without names": Envelope(ARRAY, lambda a, b: {"data": {"names": [], "tensor": shaped([[a, b]])}}),
    "shape beside values": Envelope(ARRAY, lambda rows: {"id": "q", **shaped(rows)}, 2),
    "shape of a vector": Envelope(("x[0]", "x[1]"), lambda a, b: {"x": {"shape": [2], "data": [a, b]}}),
    "two tensors": Envelope(
        ("x[0]", "y[0]"),
        lambda rows: {
            k: {"dims": [len(rows), 1], "data": [it[n] for it in rows]} for n, k in enumerate("xy")
        },
        2,
    ),
    "probabilities": Envelope(ARRAY, lambda a, b: {"features": [a, b], "probabilities": [b, a]}),
    "names beside rows": Envelope(AB, lambda rows: {"split": {"columns": ["a", "b"], "data": rows}}, 2),
    "names beside one row": Envelope(AB, lambda a, b: {"dsnames": ["b", "a"], "values": [b, a]}),
    "a list for each field": Envelope(
        ("inputs.a", "inputs.b"),
        lambda rows: {"inputs": dict(zip("ab", map(list, zip(*rows, strict=True)), strict=True))},
        7,
    ),
    "SenML": Envelope(AB, lambda a, b: [{"bn": "dev:", "n": "a", "v": a}, {"n": "b", "u": "Pa", "v": b}]),
    "SenML series": Envelope(
        AB, lambda rows: [{"n": name, "v": v} for row in rows for name, v in zip("ab", row, strict=True)], 3
    ),
    "names and values": Envelope(
        ("m.a", "m.b"), lambda a, b: {"m": [{"key": "b", "value": b}, {"key": "a", "value": a}]}
    ),
    "Debezium": Envelope(AFTER, lambda a, b: change({"a": a, "b": b})),
    "Connect decimal": Envelope(("payload.after.a", "payload.after.b"), connect_decimal),
    "variable scale": Envelope(AFTER, lambda a, b: change({"a": {"scale": 2, "value": decimal(a)}, "b": b})),
    "typed values": Envelope(AB, lambda a, b: {"a": {"double": a}, "b": {"$numberDecimal": str(b)}}),
    "numbers in quotes": Envelope(AB, lambda a, b: {"a": f"{a} kg", "b": str(b).replace(".", ",")}),
    "array in quotes": Envelope(ARRAY, lambda a, b: [str(a), str(b)]),
    "record in a string": Envelope(AFTER, lambda a, b: change(json.dumps({"a": a, "b": b}))),
    "message in a string": Envelope(AB, lambda a, b: json.dumps({"a": a, "b": b})),
    "record in base64": Envelope(
        DATA, lambda a, b: {"data": base64.b64encode(json.dumps({"a": a, "b": b}).encode()).decode()}
    ),
    "vector in a string": Envelope(ARRAY, lambda a, b: {"features": f"[{a} {b}]"}),
    "numbers beside text": Envelope(("features[0]", "features[2]"), lambda a, b: [a, "north", b]),
    "a time in an array": Envelope(("features[1]", "features[2]"), lambda a, b: [1.7e9 + abs(a), a, b]),
    "rows that are matrices": Envelope(ARRAY, lambda rows: {"instances": [[[a], [b]] for a, b in rows]}, 2),
    "sparse": Envelope(
        ("v[0]", "v[1]"), lambda a, b: {"v": {"type": 0, "size": 2, "indices": [1, 0], "values": [b, a]}}
    ),
    "line protocol": Envelope(("fields.a", "fields.b"), lambda a, b: f"m,host=h a={a},b={b} 17".encode()),
}
