"""Layouts as release 0.1.0 stored them keep their features, and gain the other fields."""

import msgspec
import pytest

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.state.layout_migration import layout_from_1
from testkit.messages import NO_REGISTRY, assert_readers_agree, messages, watched


def upgraded(*paths, left_out=(), **inputs):
    stored = {"fields": [{"path": path} for path in paths], "id_path": ["id"], "left_out": left_out}
    return Decoder(
        msgspec.convert(layout_from_1(stored, inputs), Layout), InputSettings(**inputs), NO_REGISTRY
    )


def test_what_was_left_out_is_watched_unless_it_is_private_or_metadata():
    left_out = [["after.site", "text"], ["after.email", "text"], ["after.n", "counter"]]
    row = {"x": 1, "site": "a", "email": "e", "n": 5, "rare": 2, "order_id": 3}
    event = {"before": row, "after": row, "op": "u", "ts_ms": 1, "source": {"lsn": 2}}
    decoded = upgraded(["after", "x"], left_out=left_out).decode(messages([event]))
    assert watched(decoded) == [{"after.site": "a", "after.rare": 2}]


def test_numbers_that_the_features_excluded_stay_excluded():
    decoded = upgraded(["x"], features=("x",)).decode(messages([{"x": 1, "y": 2, "score": 3, "site": "a"}]))
    assert watched(decoded) == [{"score": 3, "site": "a"}]


@pytest.mark.parametrize(
    ("content", "inputs", "rows"),
    [
        ([{"x": 1}, {"x": 2}], {}, [1, 2]),
        ({"metrics": [{"x": 1}, {"x": 2}]}, {}, [1, 2]),
        ({"id": 1, "instances": [{"x": 1}, {"x": 2}]}, {}, [1, 2]),
        ({"inputs": [{"name": "x", "shape": [2, 1], "data": [1, 2]}]}, {}, [1, 2]),
        ({"x": 3, "metrics": [{"x": 1}, {"x": 2}]}, {}, [3]),
        ({"a": {"b": [{"x": 1}, {"x": 2}]}}, {"rows_field": "a.b"}, [1, 2]),
    ],
)
def test_the_envelopes_of_that_release(content, inputs, rows):
    result = assert_readers_agree(upgraded(["x"], **inputs), [content, {"x": 9}])
    assert [float(vector[2][0]) for vector in result["vectors"]] == [*rows, 9]
