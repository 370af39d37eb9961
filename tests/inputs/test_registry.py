"""A registry's failures, and ids that only Confluent's has, against a stand-in on a loopback port."""

import base64
import io
import json
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import numba
import numpy as np
import pytest
from msgspec.structs import replace

from eddyline_worker.cli.warm_up import compile_avro
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import TryLaterError, UsageError
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.fast import avro as fast_avro
from testkit.messages import (
    NO_REGISTRY,
    assert_readers_agree,
    decode,
    decoder_for,
    layout_of,
    message,
    messages,
    noise,
    why_waiting,
)


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


PLAIN = record("Plain", a="double", b=["null", "double"])
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
RICH = record("Rich", at={"type": "long", "logicalType": "timestamp-millis"}, price=MONEY, vector="bytes")
VECTOR = {"type": "array", "items": "double"}
SCORED = record("Scored", features=VECTOR, scores=VECTOR)
GUID = uuid.UUID(int=7)
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(PLAIN)},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(PLAIN)},
    "/schemas/ids/2": {"schema": '{"type": "object"}', "schemaType": "JSON"},
    "/schemas/ids/3": {"schema": json.dumps(RICH)},
    "/schemas/ids/4": {"schema": "not a schema", "schemaType": "PROTOBUF"},
    "/schemas/ids/5": {
        "schema": json.dumps(record("Outer", inner="Plain")),
        "references": [{"name": "Plain", "subject": "plain", "version": 1}],
    },
    "/schemas/ids/6": {"schema": json.dumps(SCORED)},
    "/subjects/plain/versions/1": {"schema": json.dumps(PLAIN), "id": 1, "subject": "plain", "version": 1},
}
ROWS = noise(6, 2)
RECORDS = [{"a": a, "b": b} for a, b in ROWS]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers.get("Authorization"))
        self.server.paths.append(self.path)
        answer = None if self.server.hiding else ANSWERS.get(self.path.partition("?")[0])
        status, body = (200, answer) if answer else (404, {"error_code": 40403, "message": "not found"})
        if self.server.trouble:
            status, body = self.server.trouble, {"error_code": self.server.trouble, "message": "trouble"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.trouble, server.hiding, server.requests, server.paths = None, False, [], []
        url = f"http://127.0.0.1:{server.server_port}"
        server.settings = RegistrySettings(registry_url=url, registry_auth="me:hunter2")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def avro(schema, datum):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, datum)
    return buffer.getvalue()


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4, "big") + payload


AVRO = [framed(1, avro(PLAIN, datum)) for datum in RECORDS]


@pytest.mark.parametrize(
    "build",
    [
        lambda datum: framed(1, avro(PLAIN, datum)),
        lambda datum: framed(2, json.dumps(datum).encode()),
        lambda datum: framed(5, avro(PLAIN, datum)),
        lambda datum: message(avro(PLAIN, datum), headers=[("__value_schema_id", b"\1" + GUID.bytes)]),
    ],
    ids=["avro", "json", "references", "header"],
)
def test_framed_messages(server, build):
    assert decode([build(datum) for datum in RECORDS], server.settings).values.tolist() == ROWS
    assert set(server.requests) == {"Basic " + base64.b64encode(b"me:hunter2").decode()}
    assert len(server.requests) <= 4  # schemas are fetched once, not for each message


def test_warm_up_compiles_the_avro_kernel_for_real_messages(server, monkeypatch):
    kernel, calls = fast_avro._read_all, []
    monkeypatch.setattr(fast_avro, "_read_all", lambda *it: calls.append(it) or kernel(*it))
    compile_avro()
    decode(AVRO, server.settings)
    warm, real = ([numba.typeof(argument) for argument in call] for call in calls)
    assert warm == real


def test_an_array_beside_the_features_is_watched(server):
    rows = [{"features": row, "scores": row[:size]} for row in ROWS for size in (2, 2, 1)]
    contents = [framed(6, avro(SCORED, row)) for row in rows]
    result = assert_readers_agree(decoder_for(contents, server.settings), contents)
    assert result["vectors"][0][5] == {"scores[0]": ROWS[0][0], "scores[1]": ROWS[0][1]}


def test_an_id_is_asked_for_under_the_topics_subject(server):
    decode(AVRO, server.settings)
    assert set(server.paths) == {"/schemas/ids/1?subject=t-value"}


def test_logical_types_and_packed_bytes(server):
    at = datetime(2024, 1, 1, tzinfo=UTC)
    datum = {"at": at, "price": Decimal("12.50"), "vector": np.float32([1, 2]).tobytes()}
    contents = [framed(3, avro(RICH, datum))] * 3
    decoded = decode(contents, server.settings, features=("price", "vector"), time_field="at")
    assert (decoded.values[0].tolist(), decoded.times[0]) == ([12.5, 1, 2], at.timestamp())


@pytest.mark.parametrize("bad", [framed(99, b"x"), framed(4, b"x"), AVRO[0][:-3], AVRO[0] + b"x", b"\0\0"])
def test_messages_that_can_never_be_read(server, bad):
    decoded = decode([*AVRO, bad], server.settings)
    assert [(reject.source, reject.reason) for reject in decoded.rejects] == [(6, "bad_schema")]


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_an_outage_is_waited_out(server, status):
    decoder = decoder_for(AVRO, server.settings)
    server.trouble = status
    with pytest.raises(TryLaterError, match=str(status)) as error:
        decoder.decode(messages(AVRO))
    assert "hunter2" not in str(error.value)
    server.trouble = None
    assert decoder.decode(messages(AVRO)).values.tolist() == ROWS


def test_a_registry_that_hides_every_schema_is_waited_for(server):
    restarted, running = decoder_for(AVRO, server.settings), decoder_for(AVRO, server.settings)
    running.decode(messages(AVRO))
    new_version = messages([framed(2, json.dumps(datum).encode()) for datum in RECORDS])
    server.hiding = True
    for decoder in (restarted, running):
        with pytest.raises(TryLaterError, match="may read them"):
            decoder.decode(new_version)
    assert "hides it" in why_waiting(AVRO, server.settings)
    server.hiding = False
    assert (
        restarted.decode(new_version).values.tolist() == running.decode(new_version).values.tolist() == ROWS
    )


@pytest.mark.parametrize("remembered", [True, False], ids=["format 2", "format 1"])
def test_an_unknown_id_is_asked_for_once_and_blocks_nothing_after_a_restart(server, remembered):
    layout = layout_of(AVRO, server.settings)
    layout = layout if remembered else replace(layout, known_schema=None)
    decoder, server.requests = Decoder(layout, InputSettings(), server.settings), []
    for _ in range(3):
        batch = decoder.decode(messages([framed(99, b"x")] * 100 + ([] if remembered else AVRO)))
        assert [reject.reason for reject in batch.rejects] == ["bad_schema"] * 100
    assert len(server.requests) <= 6


def test_a_registry_that_is_down(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(TryLaterError, match="no answer"):
        layout_of(AVRO, server.settings)


def test_forgetting_the_registry_does_not_reject_the_topic(server):
    with pytest.raises(UsageError, match="--registry-url"):
        Decoder(layout_of(AVRO, server.settings), InputSettings(), NO_REGISTRY)


def test_a_worker_waits_for_the_registry_and_then_reads_avro(server, trial):
    server.trouble = 503
    trial.create().send([*AVRO, framed(99, b"x")])
    settings = server.settings
    worker = trial.start(
        "--registry-url", settings.registry_url, EDDYLINE_REGISTRY_AUTH=settings.registry_auth
    )
    worker.wait_for_log("answered HTTP 503")
    server.trouble = None
    trial.wait_until_done(worker)
    assert [assignment["offset"] for assignment in trial.assignments()] == list(range(6))
    assert [value for value, _ in trial.dead_letters()] == [framed(99, b"x")]

    server.trouble = 429
    trial.send([framed(2, json.dumps(RECORDS[0]).encode())])
    worker.wait_until_unready("schema_registry")
    server.trouble = None
    trial.wait_until_done(worker.wait_until_ready())
    assert len(trial.assignments()) == 7 and "hunter2" not in worker.log
