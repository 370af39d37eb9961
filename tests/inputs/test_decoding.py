import base64
import math
import struct

import numpy as np
import orjson
import pytest

from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.limits import MAX_ID_LENGTH, MAX_MESSAGE_BYTES
from eddyline_worker.inputs.values import as_seconds
from testkit.messages import decode, decode_all, decoder_for, message, messages, noise, outcome

ROWS = noise(12, 3)
NAMED = [dict(zip("abc", row, strict=True)) for row in ROWS]


@pytest.mark.parametrize("contents", [ROWS, [{"features": row} for row in ROWS], NAMED])
def test_the_three_plain_forms(contents):
    decoded = decode(contents)
    assert decoded.values.tolist() == ROWS
    assert decoded.sources.tolist() == list(range(12))
    assert (decoded.rejects, set(decoded.rows)) == ([], {None})


def test_a_topic_may_mix_bare_and_wrapped_arrays():
    decoded = decode([*ROWS, {"id": "r1", "features": [1, 2, 3]}])
    assert (decoded.values[-1].tolist(), decoded.ids[-1]) == ([1, 2, 3], "r1")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"{oops", "not_json"),
        (b"", "not_json"),
        (b"\xff\xfe\xfd", "not_json"),
        (b"\0\0\0\0\1abc", "not_json"),
        (b"[1,2,3] x", "not_json"),
        pytest.param(b"[" * 100_000, "too_large", id="deep"),
        pytest.param(b"[1,2,3]" + b" " * MAX_MESSAGE_BYTES, "too_large", id="huge"),
        ("secret", "wrong_shape"),
        (7, "wrong_shape"),
        ({"features": "secret"}, "wrong_shape"),
        ([1, 2], "wrong_length"),
        ([], "wrong_length"),
        (b"[1,Infinity,3]", "not_finite"),
        (b"[1,-1e999,3]", "not_finite"),
        ([1, 10**400, 3], "not_finite"),
        ([None, math.nan, None], "missing"),
        ({"other": 1}, "missing"),
    ],
)
def test_a_bad_message_is_rejected_alone(bad, reason):
    decoded = decoder_for(ROWS).decode(messages([ROWS[0], bad, ROWS[1]]))
    [reject] = decoded.rejects
    assert (reject.source, reject.reason) == (1, reason)
    assert "secret" not in reject.detail
    assert (decoded.values.tolist(), decoded.sources.tolist()) == (ROWS[:2], [0, 2])


@pytest.mark.parametrize(
    "gap", [{"a": 1, "c": 3}, {"a": 1, "b": None, "c": 3}, {"a": 1, "b": math.nan, "c": 3}]
)
def test_a_missing_value_is_nan_unless_told_to_reject(gap):
    np.testing.assert_equal(decode([*NAMED, gap]).values[-1], [1, np.nan, 3])
    [reject] = decode([*NAMED, gap], missing="reject").rejects
    assert (reject.reason, reject.detail) == ("missing", "missing: b")


def test_tombstones_are_skipped():
    decoded = decode([None, *NAMED, b"null", {"schema": None, "payload": None}])
    assert (decoded.skipped, decoded.rejects, len(decoded.values)) == ({"tombstone": 3}, [], 12)


def test_any_id_can_be_written_as_json():
    given = ["r1", 7, 2**70, 1.5, {"a": 1}, None, "x" * 9999, "\ud800"]
    decoded = decode([{"id": record_id, "features": ROWS[0]} for record_id in given])
    assert decoded.ids == ["r1", 7, str(2**70), "1.5", None, None, "x" * MAX_ID_LENGTH, "?"]
    assert orjson.loads(orjson.dumps(decoded.ids)) == decoded.ids


@pytest.mark.parametrize(
    "time",
    [
        *(1_700_101_012 * unit for unit in (1, 10**3, 10**6, 10**9)),
        "1700101012",
        "2023-11-16T02:16:52Z",
        "2023-11-16 02:16:52",
        "2023-11-16T04:16:52+02:00",
    ],
)
def test_times_in_any_usual_form(time):
    decoded = decode([{**record, "meta": {"at": time}} for record in NAMED], time_field="meta.at")
    assert decoded.times.tolist() == [1_700_101_012] * 12


@pytest.mark.parametrize("time", [None, True, "01/02/2024", 1e300, math.inf, [1]])
def test_an_unreadable_time_is_nan(time):
    assert math.isnan(as_seconds(time))


@pytest.mark.parametrize(
    ("tests", "kept"),
    [
        (("tags.site=a",), [0, 3]),
        (("tags.site=a|b", "version!=2"), [0, 1]),
        (("version=2.0",), [3]),
        (("live=true",), [1]),
        (("debug!=true",), [0, 1, 2, 3]),
    ],
)
def test_filters(tests, kept):
    extras = [("a", 1, False), ("b", 1, True), ("c", 1, False), ("a", 2, False)]
    contents = [
        {"features": ROWS[0], "tags": {"site": s}, "version": v, "live": live} for s, v, live in extras
    ]
    decoded = decoder_for(contents * 3, filter=tests).decode(messages(contents))
    assert decoded.sources.tolist() == kept
    assert decoded.skipped["filtered"] == 4 - len(kept)


def test_float32_may_start_with_a_zero_byte():
    rows = [[1.0, 2.5], [0.0, -4.0], [8.0, 0.5]]
    contents = [struct.pack("<2f", *row) for row in rows]
    decoded = decode([*contents, b"abc", b"abcd", None, struct.pack("<2f", math.inf, 0)], format="float32")
    assert decoded.values.tolist() == rows
    assert [reject.reason for reject in decoded.rejects] == ["not_float32", "wrong_length", "not_finite"]


def test_base64_as_the_message_or_in_a_field():
    rows = np.float32(ROWS)
    texts = [base64.b64encode(row.tobytes()) for row in rows]
    whole = decode([*texts, b"!!"], format="base64")
    inside = decode([{"vector": text.decode()} for text in texts], format="base64", features=("vector",))
    assert whole.values.tolist() == inside.values.tolist() == rows.tolist()
    assert [reject.reason for reject in whole.rejects] == ["not_float32"]


@pytest.mark.parametrize("name", ['say "hi"', "a\\b", "a.b", "new\nline", "", "温度", "__class__"])
def test_any_field_name(name):
    assert decode([{name: row[0]} for row in ROWS]).values.tolist() == [row[:1] for row in ROWS]


def test_a_feature_may_also_be_the_id():
    decoded = decode([{"id": n, "x": 0.5} for n in (5, 3, 9)], features=("id", "x"))
    assert (decoded.values[:, 0].tolist(), repr(decoded.ids)) == ([5, 3, 9], "[5, 3, 9]")


def test_an_empty_batch():
    assert decoder_for(NAMED).decode([]).values.shape == (0, 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: InputSettings(filter=("temp>=3",)),
        lambda: InputSettings(format="float32", features=("a",)),
        lambda: RegistrySettings(registry_url="https://me:hunter2@registry.example"),
        lambda: RegistrySettings(registry_url="https://registry.example", registry_auth="hunter2"),
    ],
)
def test_settings_that_cannot_work(build):
    with pytest.raises(UsageError) as error:
        build()
    assert "hunter2" not in str(error.value)


def test_a_large_batch_keeps_each_vector_with_its_own_id_and_place():
    X = np.random.default_rng(0).normal(size=(3000, 16))
    values = [{"id": i, "features": row} if i % 700 else b"bad" for i, row in enumerate(X.tolist())]
    decoded = decode(values)
    assert decoded.ids == decoded.sources.tolist() == [i for i in range(3000) if i % 700]
    assert np.array_equal(decoded.values, X[decoded.sources])


@pytest.mark.parametrize("most_rows", [1, 7, 25, 1000])
def test_a_batch_stops_soon_after_its_most_rows_and_the_rest_follows(most_rows):
    rows = noise(10, 2)
    contents = [rows if i % 3 == 0 else b"junk" if i % 7 == 0 else rows[0] for i in range(40)]
    decoder = decoder_for(contents)
    batches = decode_all(decoder, messages(contents), most_rows)
    assert all(len(batch) < most_rows + 20 for batch in batches)
    assert outcome(batches) == outcome([decoder.decode(messages(contents))])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([[1]] * 100_001, "100,001 rows"),
        ([{"x0": 1}] * 50_000, "50,000 rows of 100 values"),
        ({"rows": [{"x0": 1}] * 3000} | dict.fromkeys(map(str, range(2000))), "3,000 rows of 2,000 values"),
        (message([{"x0": 1}] * 2000, key=b"k" * 30_000), "the key, repeated"),
    ],
    ids=["rows", "values", "inherited", "key"],
)
def test_a_message_that_expands_too_far_is_one_reject(content, cause):
    usual = [{f"x{j}": value for j, value in enumerate(row)} for row in noise(50, 100)]
    batch = decoder_for(usual, rows_field="rows").decode(messages([content, usual[0]]))
    (reject,) = batch.rejects
    assert (reject.reason, len(batch)) == ("too_large", 1) and cause in reject.detail
