"""The messages that the workers are timed on: five Gaussian clusters, in each form."""

import io
import json

import fastavro
import msgspec
import numpy as np

from eddyline_worker.inputs.formats.protobuf import ProtobufParser
from testkit.apicurio import register

SENSORS = [f"sensor_{j}" for j in range(20)]
AVRO_SCHEMA = {
    "type": "record",
    "name": "Row",
    "fields": [
        *({"name": name, "type": ["null", "double"]} for name in SENSORS),
        {"name": "site", "type": ["null", "string"]},
    ],
}
_MEMBERS = "".join(f"double {name} = {number}; " for number, name in enumerate(SENSORS, 2))
PROTOBUF_SCHEMA = f'syntax = "proto3"; message Row {{ string site = 1; {_MEMBERS}}}'


def rows(count, width):
    rng = np.random.default_rng(0)
    centres = rng.normal(scale=4, size=(5, width))
    return (centres[rng.integers(5, size=count)] + rng.normal(size=(count, width))).round(4)


def arrays(count, width=16):
    listed = enumerate(rows(count, width).tolist())
    return [msgspec.json.encode({"id": f"r{i}", "features": row}) for i, row in listed]


def ten_arrays(count, width=16):
    tens = rows(10 * count, width).reshape(count, 10, width).tolist()
    return [msgspec.json.encode({"instances": ten}) for ten in tens]


def float32(count, width=384):
    return [row.tobytes() for row in rows(count, width).astype("<f4")]


def records(count):
    """20 numbers, and a category of nine values."""
    sites = np.random.default_rng(1).integers(9, size=count).tolist()
    pairs = zip(rows(count, len(SENSORS)).tolist(), sites, strict=True)
    return [dict(zip(SENSORS, row, strict=True), site=f"s{site}") for row, site in pairs]


def json_records(count):
    return list(map(msgspec.json.encode, records(count)))


def avro_records(count, registry_url):
    frame = register(registry_url, "avro-value", json.dumps(AVRO_SCHEMA))
    schema = fastavro.parse_schema(AVRO_SCHEMA)

    def encode(record):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, record)
        return frame + buffer.getvalue()

    return list(map(encode, records(count)))


def protobuf_records(count, registry_url):
    frame, row = register(registry_url, "protobuf-value", PROTOBUF_SCHEMA, "PROTOBUF"), protobuf_class()
    return [frame + b"\0" + row(**record).SerializeToString() for record in records(count)]


def protobuf_class():
    return ProtobufParser(PROTOBUF_SCHEMA, []).message_type(b"\0")[0]


def avro_parser():
    schema = fastavro.parse_schema(AVRO_SCHEMA)
    return lambda data: fastavro.schemaless_reader(io.BytesIO(data[5:]), schema)


def protobuf_parser():
    """The library makes a Python value only when a field is read, so this reads them all."""
    parse = protobuf_class().FromString
    return lambda data: parse(data[6:]).ListFields()
