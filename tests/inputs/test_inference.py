import random

import msgspec
import numpy as np
import pytest

from eddyline_worker.inputs.inference.infer import SAMPLE_SIZE
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES
from testkit.messages import layout_of, message, noise, why_waiting

RNG = np.random.default_rng(0)
N = np.arange(SAMPLE_SIZE)
ORDERS = [
    {"order_id": 7, "note": "x", "paid": True, "m": {"x10": a, "x2": b}, "price": c, "ts": 1.7e9 + n}
    for n, (a, b, c) in enumerate(noise(30, 3))
]


def test_the_choice_is_explained():
    assert layout_of(ORDERS).describe() == (
        "3 features: m.x2, m.x10, price; categories: note, paid; left out: order_id (id), ts (timestamp)"
    )


def test_field_order_never_matters():
    rng = random.Random(0)
    shuffled = [dict(rng.sample(list(record.items()), len(record))) for record in ORDERS]
    assert layout_of(shuffled) == layout_of(ORDERS)


def beside_a_feature(name, values):
    return layout_of(
        [{name: value, "x": x} for value, [x] in zip(values.tolist(), noise(500, 1), strict=True)]
    )


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        ("userId", RNG.integers(0, 50, 500), "id"),
        ("Machine ID", RNG.integers(0, 50, 500), "id"),
        ("n", N, "counter"),
        ("n", RNG.permutation(3000)[:500], "counter"),
        ("n", np.concatenate([N[part::12] * 977 for part in range(12)]), "counter"),
        ("elapsed", N * 0.02, "counter"),
        ("offset", RNG.permutation(10**6)[:500].cumsum(), "counter"),
        ("event_time", 1.7e12 + RNG.integers(0, 10**7, 500), "timestamp"),
        ("createdAt", 1.7e9 + RNG.random(500), "timestamp"),
        ("ingested", 1.7e9 + RNG.random(500).cumsum(), "timestamp"),
        ("received", 1.7e12 + RNG.integers(0, 9, 500), "timestamp"),
        ("USERID", RNG.integers(0, 50, 500), "id"),
        ("__index_level_0__", RNG.integers(0, 10**6, 500), "counter"),
        ("phone", RNG.integers(10**9, 10**10, 500), "personal"),
        ("booked", 20240100 + RNG.integers(1, 29, 500), "timestamp"),
        ("order_date", 0 * N + 20_513, "timestamp"),
        ("ordered", 45_300 + N // 200, "timestamp"),
        ("month", 0 * N + 1, "timestamp"),
        ("ORDERTIME", 1.7e12 + RNG.integers(0, 10**10, 500), "timestamp"),
        ("period", 202_403 + N // 300, "timestamp"),
        ("orderNo", RNG.integers(10**6, 10**7, 500), "id"),
        ("timestamp_ms", RNG.random(500), "timestamp"),
    ],
)
def test_bookkeeping_is_left_out(name, values, why):
    assert beside_a_feature(name, values).left_out == ((name, why),)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("response_time_ms", RNG.integers(1, 900, 500)),
        ("humid", RNG.random(500)),
        ("order_total", RNG.integers(1, 10**6, 500)),
        ("heat_index", RNG.integers(60, 110, 500)),
        ("memory_bytes", RNG.integers(10**9, 4 * 10**9, 500)),
        ("hour", N % 24),
        ("warming_up", RNG.random(500).cumsum()),
        ("prepaid", RNG.integers(0, 2, 500)),
        ("bid", RNG.integers(0, 200, 500)),
        ("miles_per_day", RNG.integers(17_000, 27_000, 500)),
        ("sorted_hour", 5 + N // 40),
        ("errors", 0 * N),
    ],
)
def test_measurements_are_kept(name, values):
    assert name in beside_a_feature(name, values).names


def test_a_field_that_repeats_the_key_is_left_out():
    keyed = [message({"unit": n % 5, "x": x}, key=b"%d" % (n % 5)) for n, [x] in enumerate(noise(20, 1))]
    assert layout_of(keyed, scope="key").left_out == (("unit", "the key"),)
    assert layout_of(keyed).describe() == "1 feature: x; categories: unit"


@pytest.mark.parametrize(
    ("features", "names"),
    [
        (("price", "m.x2"), ("price", "m.x2")),
        (("m.*",), ("m.x2", "m.x10")),
        (("m",), ("m.x2", "m.x10")),
        (("*.x?", "order_id", "m.x2"), ("m.x2", "order_id")),
        (("*",), ("m.x2", "m.x10", "price")),
    ],
)
def test_features_by_name_path_or_wildcard(features, names):
    assert layout_of(ORDERS, features=features).names == names


def test_an_embedding_stands_alone_and_a_short_array_does_not():
    assert layout_of([{"v": row, "tokens": row[0]} for row in noise(5, 64)]).width == 64
    assert layout_of([{"features": row, "label": 1} for row in noise(5, 2)]).width == 2
    assert layout_of([{"v": row, "t1": row[0]} for row in noise(5, 2)]).names == ("t1", "v[0]", "v[1]")


@pytest.mark.parametrize("odd", [[1.5], {"hello": 1}, {"features": [1, 2]}, b"junk", None, [[1.5]] * 50])
def test_one_odd_first_message_decides_nothing(odd):
    assert why_waiting([odd])
    assert layout_of([odd, *noise(4, 3)]).width == 3


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1.5


@pytest.mark.parametrize(
    ("contents", "settings", "words"),
    [
        (ORDERS[:2], {}, "2 so far"),
        ([{"n": n, "x": 0.5} for n in range(5)], {}, "whether n is a counter"),
        ([b"a,b"] * 5, {}, "not JSON"),
        ([b"\0\0\0\0\1\2"] * 5, {}, "--registry-url"),
        (ORDERS, {"features": ("prize",)}, "prize matches nothing; the fields are order_id, note"),
        (ORDERS, {"features": ("note",)}, "note is not numeric (text)"),
        (ORDERS, {"id_field": "uid"}, "--id-field uid matches nothing"),
        (ORDERS, {"time_field": "note"}, "neither ISO 8601"),
        (ORDERS, {"filter": ("note=y",)}, "no record passes"),
        ([{"a\x1b[2J\n": "x" * 99}] * 5, {}, r"'a\x1b[2J\n' (free text)"),
        ([[0.5] * (MAX_FEATURES + 1)] * 3, {}, "over the limit"),
        ([nested(MAX_DEPTH + 1)] * 3, {}, "over the limit"),
        ([[1.5], [1.5, 2], [1.5, 2, 3], [1.5, 2, 3, 4]], {}, "varies in type or length"),
    ],
)
def test_the_wait_is_explained(contents, settings, words):
    assert words in why_waiting(contents, **settings)


def test_a_layout_survives_json():
    layout = layout_of(ORDERS, time_field="ts", filter=("note=x",))
    assert msgspec.json.decode(msgspec.json.encode(layout), type=Layout) == layout


@pytest.mark.parametrize(
    "fields", [[], [{"path": []}], [{"path": ["a"], "length": 10**9}], [{"path": ["a"], "length": 8000}] * 2]
)
def test_a_stored_layout_is_checked(fields):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"fields": fields}, Layout)
