"""The fields that are not features: which are watched, as what, and which never reach a batch."""

import numpy as np
import pytest

from eddyline.table import Table
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape
from eddyline_worker.engine.monitors import monitor_maker
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.limits import MAX_UNKNOWN
from testkit.messages import (
    NO_REGISTRY,
    decode,
    decode_all,
    decoder_for,
    layout_of,
    message,
    messages,
    noise,
    watched,
)

RNG = np.random.default_rng(0)
X = [x for [x] in noise(500, 1)]
LOG = [{"x": x, "y": -x, "site": "ab"[n % 2], "score": abs(x)} for n, x in enumerate(X[:40])]
FIRST, LAST = ["Ana", "Bo", "Chidi", "Dara", "Eli"], ["Ito", "Khan", "Lund", "Moss"]


def beside_x(name, value):
    return [{"x": x, name: value(n)} for n, x in enumerate(X)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dest", lambda n: "".join(np.random.default_rng(RNG.integers(100)).choice(list("ABCDEFGH"), 3))),
        ("path", lambda n: f"/api/v1/items/{n % 30}"),
        ("host", lambda n: f"web-{n % 40:02}.example.org"),
        ("city", lambda n: f"{FIRST[n % 5]} {LAST[n % 4]}"),
        ("http", lambda n: ["200", "404", "503"][n % 3]),
        ("network", lambda n: ["4G", "5G", "LTE"][n % 3]),
        ("mixed", lambda n: [1, 2, "other"][n % 3]),
        ("flag", lambda n: n % 2 == 0),
    ],
)
def test_categories(name, value):
    assert layout_of(beside_x(name, value)).describe() == f"1 feature: x; categories: {name}"


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [
        ("contact", lambda n: f"p{n % 5}@example.org", "id or personal"),
        ("from", lambda n: f"10.0.0.{n % 9}", "id or personal"),
        ("ship_to", lambda n: f"{n % 9} Mill Road", "id or personal"),
        ("tel", lambda n: f"0{7 * 10**9 + n % 9}", "id or personal"),
        ("buyer", lambda n: f"{FIRST[n % 5]} {LAST[n % 4]}", "personal"),
        ("first_name", lambda n: FIRST[n % 5], "personal"),
        ("ref", lambda n: f"R-{n * 7919:x}", "id"),
        ("review", lambda n: f"it broke after {n % 200} days of use", "free text"),
        ("seen", lambda n: f"2024-03-{1 + n % 3:02}", "timestamp"),
        ("seen", lambda n: f"3 Mar 2024 1{n % 3}:00", "timestamp"),
        ("by_word", lambda n: {f"w{n % 90}": 1, f"v{n % 70}": 2}, "its keys are data"),
    ],
)
def test_private_fields_never_reach_a_batch(name, value, why):
    contents = beside_x(name, value)
    assert layout_of(contents).left_out == ((name, why),)
    assert decode(contents).others[::2] == ((), {})


def test_categories_alone_are_a_stream():
    decoded = decode([{"site": "a", "ok": True}, {"site": "b"}, {"site": "a"}, {}])
    assert (decoded.values.shape, watched(decoded)[0]) == ((3, 0), {"ok": "true", "site": "a"})
    assert [reject.reason for reject in decoded.rejects] == ["missing"]


def test_numbers_that_are_only_watched():
    contents = [
        {"features": {"x": x, "rare": x if n % 3 == 0 else None}, "score": x, "late": None}
        | ({"retries": 1 + n % 3} if n % 4 == 0 else {})
        for n, x in enumerate(X)
    ]
    assert (
        layout_of(contents).describe() == "1 feature: features.x; also watched: features.rare, retries, score"
    )
    assert watched(decode(contents))[1] == {"retries": 0, "score": X[1]}


def test_unknown_fields_are_typed_by_their_own_values():
    news = {"late": 2, "on": True, "in": {"tag": "t"}, "site": 5, "list": [1], "user_id": 7, "email": "e"}
    decoded = decoder_for(LOG).decode(messages([LOG[0] | news, LOG[0] | {"late": "soon"}]))
    assert watched(decoded) == [
        {"late": 2, "on": "true", "in.tag": "t", "site": 5},
        {"late": "soon", "site": "a"},
    ]


def test_names_and_addresses_in_a_new_field_are_hidden():
    news = {"buyer": "Ana Ito", "to": "12 Mill Road", "city": "New York", "stage": "in transit"}
    layout, contents = layout_of(LOG), messages([LOG[0] | news])
    [hidden] = watched(Decoder(layout, InputSettings(), NO_REGISTRY).decode(contents))
    [named] = watched(Decoder(layout, InputSettings(categories=("buyer",)), NO_REGISTRY).decode(contents))
    assert hidden == news | {"site": "a", "buyer": "(personal)", "to": "(personal)"}
    assert named["buyer"] == "Ana Ito"


def test_a_category_can_always_be_written_as_json():
    assert watched(decode([*LOG, LOG[0] | {"site": "a\ud800"}]))[-1] == {"site": "a?"}


def test_the_columns_are_the_same_object_until_they_change():
    decoder = decoder_for(LOG)
    assert (
        decoder.decode(messages(LOG)).others.columns is decoder.decode(messages([b"?", *LOG])).others.columns
    )


def test_unknown_fields_are_bounded():
    contents = [LOG[0] | {f"k{n}.{key}": 1 for key in range(100)} for n in range(20)]
    batches = decode_all(decoder_for(LOG), messages(contents))
    assert {len(row) for batch in batches for row in watched(batch)} == {MAX_UNKNOWN + 1}
    assert sum(map(len, batches)) == 20 and max(len(batch.others.columns) for batch in batches) < 400


@pytest.mark.parametrize(
    ("value", "category"), [("secret", {"y": "secret"}), (True, {"y": "true"}), ([1], {}), ({}, {})]
)
def test_a_feature_of_the_wrong_type_is_a_misfit(value, category):
    decoded = decoder_for(LOG).decode(messages([LOG[0], {"x": 1, "y": value}]))
    np.testing.assert_equal(decoded.values[1], [np.nan, 1, np.nan])
    assert (watched(decoded)[1], decoded.misfits[1][:2], decoded.rejects) == (
        category,
        (1, "not_numbers"),
        [],
    )
    assert "secret" not in decoded.misfits[1].detail


@pytest.mark.parametrize("beats", [1, 3])
@pytest.mark.parametrize(
    "extra", [lambda n: {}, lambda n: {"uptime": n * n}, lambda n: {"x": None, "every": 30}]
)
def test_a_heartbeat_is_never_a_row(beats, extra):
    contents = [
        {"type": "heartbeat", **extra(n)} if n % 4 < beats else {"type": "reading", "x": x}
        for n, x in enumerate(X)
    ]
    decoded = decode(contents)
    assert (decoded.values[:, 0].tolist(), decoded.misfits) == (
        [it["x"] for it in contents if it.get("x")],
        {},
    )
    assert [reject.reason for reject in decoded.rejects] == ["missing"] * 125 * beats


def test_a_row_with_no_feature_is_a_misfit_only_if_they_may_have_been_renamed():
    decoder = decoder_for([{"x": x, "site": "a"} for x in X])
    decoded = decoder.decode(messages([{"site": "a", "y": 1.5}, {"site": "a", "uptime": 1.5}, {"y": 1.5}]))
    assert (list(decoded.misfits), [reject.source for reject in decoded.rejects]) == ([0], [1, 2])


def test_a_short_array_beside_the_features_is_watched():
    contents = [{"features": [x], "probabilities": [x, 1 - x], "item_ids": [1, 2]} for x in X]
    contents = [it | {"span": [1.7e9 + n, 1.7e9 + n + 1]} for n, it in enumerate(contents)]
    assert layout_of(contents).left_out == (("item_ids", "id"), ("span", "timestamp"))
    decoded = decode([*contents, {"features": [1], "probabilities": [1]}])
    assert watched(decoded)[-2:] == [{"probabilities[0]": X[-1], "probabilities[1]": 1 - X[-1]}, {}]


@pytest.mark.parametrize("value", [1.5, "north"])
@pytest.mark.parametrize("was_null", [True, False])
def test_the_first_value_of_a_null_field_is_no_news(value, was_null):
    early = [{"x": x, "late": None} if was_null else {"x": x} for [x] in noise(1500, 1)]
    decoder = decoder_for(early)
    batch = decoder.decode(messages(early + [{"x": x, "late": value} for x in X]))
    monitor = monitor_maker(ModelShape(reference_size=400, chunk_size=100), ModelPolicy(), decoder.layout)()
    events = monitor.update(Table(batch.values, batch.others)).events
    assert any("late" in repr(event) for event in events) != was_null


def test_null_keys_that_are_data_are_not_stored():
    assert layout_of(
        [{"x": x, "late": None, f"{FIRST[n % 5]} Ito": None} for n, x in enumerate(X)]
    ).empty == ("late",)


def test_another_unit_is_not_read_as_the_usual_one():
    decoder = decoder_for([{"t": f"{x} °C"} for x in X])
    decoded = decoder.decode(messages([{"t": "(1,200.5 °C)"}, {"t": "NaN", "u": 1}, {"t": "70 °F"}]))
    assert (decoded.values[0, 0], decoded.misfits[1].reason) == (-1200.5, "not_numbers")


def test_listed_features_exclude_other_numbers_but_not_outputs_or_categories():
    described = "1 feature: x; also watched: score; categories: site; left out: y (not in --features)"
    assert layout_of(LOG, features=("x",)).describe() == described


def test_the_settings_for_watched_fields_may_change():
    def first_row(layout, **settings):
        return watched(Decoder(layout, InputSettings(**settings), NO_REGISTRY).decode(messages(LOG[:1])))[0]

    layout = layout_of(LOG, features=("x",), ignore=("site",))
    assert dict(layout.left_out)["site"] == "--ignore"
    assert first_row(layout, ignore=("s*",), watch=("y*",)) == {"y": -X[0]}
    assert first_row(layout, categories=("score",)) == {"site": "a", "score": str(abs(X[0]))}
    with pytest.raises(UsageError, match="--ignore names x, which the models already have as a feature"):
        first_row(layout, ignore=("?",))


def traffic(hosts):
    totals = np.cumsum(RNG.integers(1, 9000, (500, hosts)), axis=0) + 10**7 * RNG.permutation(hosts)
    rows = [
        {"host": f"h{n % hosts}", "sent": int(totals[n, n % hosts]), "x": x, "at": n} for n, x in enumerate(X)
    ]
    return [message(row, key=row["host"].encode()) for row in rows]


def test_a_counter_is_a_rate_where_a_model_has_one_series_of_it():
    assert (layout_of(traffic(1)).counters, layout_of(traffic(1)).names) == ({"sent": "row"}, ("x",))
    assert layout_of(traffic(1), ignore=("x",)).names == ("sent",)
    assert layout_of(traffic(5), scope="key", time_field="at").counters == {"sent": "second"}
    assert "--model-per key" in dict(layout_of(traffic(5)).left_out)["sent"]


@pytest.mark.parametrize(
    ("hosts", "name"), [(300, "sent"), (470, "sent"), (2000, "bytes_sent"), (2000, "uptime")]
)
def test_a_counter_among_many_keys(hosts, name):
    starts = RNG.integers(10**6, 10**8, hosts).tolist()
    rows = [{name: starts[n % hosts] + 40 * n, "load": int(1000 * abs(x))} for n, x in enumerate(X)]
    keyed = [message(row, key=b"%d" % (n % hosts)) for n, row in enumerate(rows)]
    layout = layout_of(keyed, scope="key")
    assert (layout.names, layout.counters) == (("load",), {name: "row"})
    # Where every key is new, the bytes may be those of one request.
    assert (name in layout_of(keyed).names) == (name == "bytes_sent")


def test_the_key_may_come_from_a_field_of_each_row():
    decoded = decode([{"instances": LOG[at : at + 2]} for at in range(0, 40, 2)], key_field="site")
    assert decoded.keys == [b"a", b"b"] * 20
