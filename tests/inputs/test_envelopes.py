"""Messages as other systems write them, with no settings unless the test gives some."""

import base64

import numpy as np
import pytest

from eddyline_worker.inputs.formats.influx import parse_lines
from testkit.envelopes import ENVELOPES
from testkit.messages import decode, decoder_for, layout_of, message, messages, noise, watched, why_waiting

ROWS = noise(12, 2)


def test_kafka_connect():
    schema = {"type": "struct", "version": 1, "fields": [{"field": "a", "type": "double"}]}
    contents = [{"schema": schema, "payload": {"id": n, "a": a, "b": b}} for n, (a, b) in enumerate(ROWS)]
    assert layout_of(contents).names == ("payload.a", "payload.b")
    assert decode(contents).ids == list(range(12))


@pytest.mark.parametrize("wrap", [lambda event: event, lambda event: {"schema": {}, "payload": event}])
def test_debezium_reads_the_new_row_and_skips_deletes(wrap):
    def event(op, before, after):
        return wrap({"before": before, "after": after, "source": {"lsn": 5.5}, "op": op, "ts_ms": 1.7e12})

    updates = [event("u", {"id": 1, "a": 9.5, "b": 9.5}, {"id": 1, "a": a, "b": b}) for a, b in ROWS]
    decoded = decode([event("d", {"id": 1, "a": 0, "b": 0}, None), None, *updates])
    assert (decoded.values.tolist(), decoded.ids) == (ROWS, [1] * 12)
    assert (decoded.skipped, decoded.rejects) == ({"tombstone": 2}, [])


def metric(name, **fields):
    return {"fields": fields, "name": name, "tags": {"host": "h1"}, "timestamp": 1_700_000_000}


def test_telegraf_batches_with_a_filter():
    contents = [{"metrics": [metric("mem", free=3), metric("cpu", idle=a, user=b)]} for a, b in ROWS]
    decoded = decode(contents, filter=("name=cpu",), time_field="timestamp")
    assert (decoded.values.tolist(), decoded.rows) == (ROWS, [1] * 12)
    assert (decoded.skipped, set(decoded.times)) == ({"filtered": 12}, {1_700_000_000})


def test_mixed_measurements_are_each_watched_under_their_own_name():
    contents = [it for a, b in ROWS for it in (metric("mem", used=a), metric("disk", used=b, free=a))]
    decoded = decode(contents)
    assert (decoded.values.shape, decoded.rejects, decoded.misfits) == ((24, 0), [], {})
    assert watched(decoded)[0] == {"mem.used": ROWS[0][0], "name": "mem", "tags.host": "h1"}
    assert watched(decoded)[1]["disk.used"] == ROWS[0][1]


def test_line_protocol_means_what_telegraf_writes_as_json():
    line = rb'my\ cpu,host=h\,1 idle=-1.5e1,cores=4i,up=t,note="a \"b\", c=1" 1700000000000000000'
    fields = {"idle": -15.0, "cores": 4, "up": True, "note": 'a "b", c=1'}
    expected = {"name": "my cpu", "tags": {"host": "h,1"}, "fields": fields, "timestamp": 17 * 10**17}
    assert parse_lines(b"# two\n" + line + b"\n" + line + b"\n") == [expected] * 2


def tensor(name, shape, data):
    return {"name": name, "shape": shape, "datatype": "FP64", "data": data}


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows,
        lambda rows: [{"a": a, "b": b} for a, b in rows],
        lambda rows: {"instances": rows},
        lambda rows: {"inputs": [tensor("x", [3, 2], rows)]},
        lambda rows: {"inputs": [tensor("x", [3, 2], [value for row in rows for value in row])]},
        lambda rows: {
            "inputs": [tensor("b", [3], [b for _, b in rows]), tensor("a", [3, 1], [a for a, _ in rows])]
        },
    ],
)
def test_several_rows_in_a_message(build):
    decoded = decode([build(ROWS[start : start + 3]) for start in range(0, 12, 3)])
    assert decoded.values.tolist() == ROWS
    assert decoded.rows == [0, 1, 2] * 4
    assert decoded.sources.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_a_lone_flat_tensor_is_one_vector():
    decoded = decode([{"id": "q", "inputs": [tensor("x", [2], row)]} for row in ROWS])
    assert (decoded.values.tolist(), decoded.ids) == (ROWS, ["q"] * 12)


@pytest.mark.parametrize("shape", [[2, 2], [-1, -2], "2", [], [1, True, 2]])
def test_a_tensor_that_does_not_fit_its_shape(shape):
    decoder = decoder_for([{"inputs": [tensor("x", [1, 2], row)]} for row in ROWS])
    decoded = decoder.decode(messages([{"inputs": [tensor("x", shape, [1, 2])]}]))
    assert (len(decoded.values), len(decoded.rejects)) == (0, 1)


def test_rows_field_with_one_bad_row():
    contents = [{"id": "m", "body": {"items": [{"a": a, "b": b} for a, b in ROWS] + [{"a": "x"}]}}]
    decoded = decoder_for(contents * 3, rows_field="body.items").decode(messages(contents))
    assert (decoded.values[:12].tolist(), decoded.ids) == (ROWS, ["m"] * 13)
    assert [(reject.row, reject.reason) for reject in decoded.misfits.values()] == [(12, "not_numbers")]


def test_a_record_with_a_list_inside_is_not_a_batch():
    assert layout_of([{"a": a, "metrics": [{"b": b}]} for a, b in ROWS]).names == ("a",)


@pytest.mark.parametrize("name", ENVELOPES)
def test_each_envelope_gives_its_rows_and_names(name):
    envelope, rows = ENVELOPES[name], np.round(noise(60, 2), 2).tolist()
    decoded = decode(envelope.messages(rows))
    assert layout_of(envelope.messages(rows)).names == envelope.names
    assert (decoded.values.tolist(), decoded.rejects, decoded.misfits) == (rows, [], {})


def test_a_number_beside_a_batch_is_watched_in_each_row():
    contents = [{"records": [{"a": a}, {"a": b}], "latency": a} for a, b in ROWS]
    assert watched(decode(contents))[:2] == [{"latency": ROWS[0][0]}] * 2


def long_rows(key, **extra):
    return [
        {key: name, "value": value, **extra} for a, b in ROWS for name, value in (("t", a), ("p", 900 + b))
    ]


@pytest.mark.parametrize("key", ["_field", "name", "sensor_id"])
def test_one_measurement_in_each_record_is_not_pooled(key):
    first, second = watched(decode(long_rows(key)))[:2]
    assert (first["t"], second["p"], "p" in first) == (ROWS[0][0], 900 + ROWS[0][1], False)
    assert layout_of(long_rows(key), scope="key", key_field=key).names == ("value",)
    assert layout_of(long_rows(key), features=("value",)).names == ("value",)


def test_one_quantity_from_several_devices_is_one_feature():
    contents = [{"sensor": f"s{n % 3}", "value": a} for n, (a, _) in enumerate(ROWS)]
    assert layout_of(contents).describe() == "1 feature: value; categories: sensor"


def test_a_value_beside_another_measurement_is_an_ordinary_field():
    rows = [{"name": f"pump {n % 2}", "state": n % 3, "rpm": 900 + n * n % 11} for n in range(40)]
    assert layout_of(rows).names == layout_of([rows[:4], rows[4:8], rows[8:12]]).names == ("rpm", "state")


def test_opentelemetry_metrics():
    def export(a, sent):
        host = [{"key": "host", "value": {"stringValue": "h1"}}]
        time = {"timeUnixNano": "1700000000000000000"}
        metrics = [
            {"name": "load", "gauge": {"dataPoints": [{"asDouble": a, **time}]}},
            {
                "name": "sent",
                "sum": {"dataPoints": [{"asInt": str(sent), **time}], "aggregationTemporality": 2},
            },
        ]
        return {
            "resourceMetrics": [{"resource": {"attributes": host}, "scopeMetrics": [{"metrics": metrics}]}]
        }

    contents = [export(a, 100 * n * n) for n, (a, _) in enumerate(ROWS)]
    load, sent = watched(decode(contents, time_field="timeUnixNano"))[2:4]
    assert load == {"load": ROWS[1][0], "name": "load", "resource.attributes.host": "h1"}
    assert (sent["sent"], layout_of(contents).counters) == (100, {"sent": "row"})


def test_requests_or_responses_by_their_header():
    def logged(kind, content):
        return message(content, headers=[("ce_type", kind)])

    contents = [it for a, b in ROWS for it in (logged(b"in", {"x": a}), logged(b"out", {"y": b}))]
    decoded = decode(contents, filter=("header:ce_type=out",))
    assert (decoded.values[:, 0].tolist(), decoded.skipped) == ([b for _, b in ROWS], {"filtered": 12})


@pytest.mark.parametrize("digits", [20240131, "20240131", 20240131000000])
def test_a_time_field_of_calendar_digits(digits):
    assert decode([{"day": digits, "a": a} for a, _ in ROWS], time_field="day").times[0] == 1_706_659_200


def test_an_embedding_in_base64():
    vectors = np.float32(noise(5, 40))
    contents = [
        {"data": [{"embedding": base64.b64encode(it).decode()}], "tokens": n % 2}
        for n, it in enumerate(vectors)
    ]
    assert decode(contents).values.tolist() == vectors.tolist()


def test_a_date_that_only_its_schema_shows():
    columns = [{"field": "due", "type": "int32", "name": "io.debezium.time.Date"}]
    contents = [{"schema": {"fields": columns}, "payload": {"due": 20_000, "a": a}} for a, _ in ROWS]
    assert ("payload.due", "timestamp") in layout_of(contents).left_out
    assert decode(contents, time_field="payload.due").times[0] == 20_000 * 86_400


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda n, a: {"op": "c", "after": {"price": "AQ" + "AEIM"[n % 4] + "="}}, "decimal.handling.mode"),
        (lambda n, a: {"indices": [n, 90], "values": [a, a], "kind": "x"}, "without its size"),
        (lambda n, a: {"took": f"{a} {'ms' if n % 2 else 's'}", "kind": "x"}, "several units"),
        (lambda n, a: {"sum": f"{n + 1},{n * 37 % 900 + 100}", "kind": "x"}, "--decimal"),
    ],
)
def test_an_ambiguous_shape_names_its_cause(build, words):
    assert words in why_waiting([build(n, a) for n, (a, _) in enumerate(noise(40, 2))])


def test_each_message_is_read_by_its_own_schema():
    def priced(scale):
        column = {
            "field": "a",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": scale},
        }
        return {"schema": {"fields": [column]}, "payload": {"a": "AGQ="}}

    decoded = decoder_for([priced("2")] * 3).decode(messages([priced(str(n % 30)) for n in range(60)]))
    assert decoded.values[:, 0].tolist() == [float(f"100e-{n % 30}") for n in range(60)]


def test_a_shape_is_never_a_feature():
    assert "shape of a tensor" in why_waiting([{"shape": [1, 2], "content": "AAAA"}] * 5)


def test_a_tensor_of_one_shape_beside_a_measurement_is_one_vector():
    contents = [{"image": {"shape": [2, 1], "values": [a, b]}, "t": a} for a, b in ROWS]
    assert decode(contents).values.tolist() == [[a, b, a] for a, b in ROWS]


def test_a_second_list_does_not_multiply_the_rows():
    contents = [{"rows": [[a, b]] * 2, "records": [[a], [b], [a]]} for a, b in ROWS]
    assert len(decode(contents)) == 3 * len(ROWS)
    assert "--rows-field" in dict(layout_of(contents).left_out)["rows"]


@pytest.mark.parametrize(
    ("names", "row"), [(["a", "a"], [1, 2]), ("ab", [1, 2]), (["a", "b"], {"1": 5, "2": 6})]
)
def test_a_row_that_does_not_fit_its_names(names, row):
    decoder = decoder_for([{"columns": ["a", "b"], "data": [it]} for it in ROWS])
    decoded = decoder.decode(messages([{"columns": names, "data": [row]}]))
    assert [reject.reason for reject in decoded.rejects] == ["wrong_length"]
