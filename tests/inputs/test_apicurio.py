"""Avro, Protobuf and JSON through a real Schema Registry."""

import io
import json
import random

import fastavro
import pytest

from eddyline_worker.config.input_settings import RegistrySettings
from eddyline_worker.inputs.fields.reference import ReferenceReader
from eddyline_worker.inputs.formats.protobuf import ProtobufParser
from testkit.apicurio import register, running_registry
from testkit.messages import assert_readers_agree, decode, decoder_for, layout_of, messages, noise, watched

ROWS = noise(300, 2)


@pytest.fixture(scope="module")
def registry():
    with running_registry() as url:
        yield RegistrySettings(registry_url=url)


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def avro(schema, datum):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, datum)
    return buffer.getvalue()


def with_damage(sound):
    rng, damaged = random.Random(0), []
    for data in map(bytearray, sound * 3):
        for _ in range(rng.choice([0, 1, 1, 2])):
            data[rng.randrange(5, len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        damaged.append(bytes(data[: rng.randrange(5, len(data))] if rng.random() < 0.05 else data))
    return damaged


def check_fast_reader(registry, sound, monkeypatch, **settings):
    decoder = decoder_for(sound, registry, **settings)
    result = assert_readers_agree(decoder, with_damage(sound))
    assert min(len(result["vectors"]), len(result["rejects"])) > 50
    monkeypatch.delattr(ReferenceReader, "read")
    return decoder.layout, decoder.decode(messages(sound))


def test_avro_of_every_type(registry, monkeypatch):
    types = {
        "id": "long",
        "a": ["null", "double"],
        "inner": [record("Inner", b="float", n="int"), "null"],
        "pair": {"type": "array", "items": "double"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "site": ["null", "string"],
        "ok": "boolean",
        "level": {"type": "enum", "name": "Level", "symbols": ["LOW", "HIGH"]},
        "tags": {"type": "array", "items": "string"},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "expires": {"type": "long", "logicalType": "timestamp-micros"},
        "due": {"type": "int", "connect.name": "io.debezium.time.Date"},
        "trace": {"type": "string", "logicalType": "uuid"},
    }
    frame = register(registry.registry_url, "every-value", record("Every", **types))
    plain = record("Every", **types | {"price": "bytes", "at": "long", "expires": "long", "trace": "string"})
    rows = [
        {"id": 2**60 + n, "a": a, "inner": {"b": 0.5, "n": n % 7} if n % 5 < 4 else None, "pair": [a, b]}
        | {"price": bytes([n % 9, 1]), "site": "ü" if n % 3 == 0 else None, "ok": a > 0, "level": "HIGH"}
        | {"tags": ["t"] * (n % 3), "at": 1000 * n + 5, "expires": 2**61, "due": 20_000, "trace": f"no {n}"}
        for n, (a, b) in enumerate(ROWS)
    ]
    layout, batch = check_fast_reader(
        registry, [frame + avro(plain, row) for row in rows], monkeypatch, time_field="at"
    )
    assert layout.names == ("a", "inner.b", "inner.n", "pair[0]", "pair[1]", "price")
    assert (dict(layout.left_out)["due"], dict(layout.left_out)["expires"]) == ("timestamp", "timestamp")
    assert (batch.values[3].tolist(), batch.ids[3], batch.times[3]) == (
        [ROWS[3][0], 0.5, 3, *ROWS[3], 7.69],
        2**60 + 3,
        3.005,
    )
    assert watched(batch)[0] == {"level": "HIGH", "ok": "true", "site": "ü"}


def test_an_avro_union_of_references(registry):
    url, kinds = registry.registry_url, [record("Buy", a="double"), record("Sell", a="double", why="string")]
    for kind in kinds:
        register(url, kind["name"], kind)
    frame = register(url, "union-value", ["Buy", "Sell"], references=[("Buy", "Buy"), ("Sell", "Sell")])
    data = [("Sell", {"a": a, "why": "w"}) if b > 0 else ("Buy", {"a": a}) for a, b in ROWS]
    decoded = decode([frame + avro(kinds, datum) for datum in data], registry)
    assert decoded.values.tolist() == [row[:1] for row in ROWS]


def test_json_with_a_schema(registry):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    frame = register(registry.registry_url, "json-value", schema, "JSON")
    sound = [frame + json.dumps({"a": a, "b": b}).encode() for a, b in ROWS]
    assert decode(sound, registry).values.tolist() == ROWS
    assert assert_readers_agree(decoder_for(sound, registry), with_damage(sound))["rejects"]


PLACE = 'syntax = "proto3"; package plant; message Place { string site = 1; float height = 2; }'
READING = """
syntax = "proto3";
package plant;
import "place.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Batch { repeated Place places = 1; }
message Reading {
  enum Level { LOW = 0; HIGH = 1; }
  double a = 1;
  int32 retries = 2;
  optional double b = 3;
  google.protobuf.DoubleValue c = 4;
  repeated double pair = 5;
  Level level = 6;
  bool ok = 7;
  Place place = 8;
  google.protobuf.Timestamp at = 9;
}
"""


@pytest.fixture(scope="module")
def protobuf(registry):
    """Makes a message of the type that the indexes choose."""
    register(registry.registry_url, "place", PLACE, "PROTOBUF")
    frame = register(registry.registry_url, "reading-value", READING, "PROTOBUF", [("place.proto", "place")])
    parser = ProtobufParser(READING, [("place.proto", PLACE)])
    return lambda indexes, **fields: (
        frame + indexes + parser.message_type(indexes)[0](**fields).SerializeToString()
    )


def test_protobuf_of_every_type(registry, protobuf, monkeypatch):
    sound = [
        protobuf(
            b"\2\2",
            **{"a": a, "retries": n % 4 // 3, "pair": [a, b], "at": {"seconds": n}},
            **({"b": b, "c": {"value": 0}, "place": {"site": "s"}, "level": 1, "ok": True} if n % 3 else {}),
        )
        for n, (a, b) in enumerate(ROWS)
    ]
    layout, batch = check_fast_reader(registry, sound, monkeypatch, time_field="at")
    assert layout.names == ("a", "b", "c", "pair[0]", "pair[1]", "place.height", "retries")
    assert (batch.values[1].tolist(), batch.times[1]) == ([*ROWS[1], 0, *ROWS[1], 0, 0], 1)
    assert [value == value for value in batch.values[0]] == [True, False, False, True, True, False, True]
    assert watched(batch)[:2] == [
        {"level": "LOW", "ok": "false"},
        {"level": "HIGH", "ok": "true", "place.site": "s"},
    ]


def test_a_batch_in_protobuf(registry, protobuf):
    sound = [protobuf(b"\0", places=[{"height": n % 7}, {"height": 0.5}]) for n in range(20)]
    assert layout_of(sound, registry).names == ("height",)
    assert decode(sound, registry).values[:4, 0].tolist() == [0, 0.5, 1, 0.5]
