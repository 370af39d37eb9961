"""Messages as other systems write them, with no settings unless the test gives some."""

import pytest

from testkit.messages import decode, decoder_for, layout_of, messages, noise, why_waiting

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


def test_mixed_measurements_ask_for_a_filter():
    contents = [metric(name, **{name: a}) for a, _ in ROWS for name in ("cpu", "mem", "disk")]
    assert "--filter" in why_waiting(contents)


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
    assert (decoded.values.tolist(), decoded.ids) == (ROWS, ["m"] * 12)
    assert [(reject.row, reject.reason) for reject in decoded.rejects] == [(12, "not_numbers")]


def test_a_record_with_a_list_inside_is_not_a_batch():
    assert layout_of([{"a": a, "metrics": [{"b": b}]} for a, b in ROWS]).names == ("a",)
