"""Neither a fast reader nor the batching may change what the reference makes of a message."""

import json
import math
import random
from contextlib import suppress

import msgspec
import numpy as np
import pytest

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.fields.reference import ReferenceReader
from eddyline_worker.inputs.inference.sample import Unsettled
from eddyline_worker.inputs.layout import Layout
from testkit.envelopes import ENVELOPES
from testkit.messages import NO_REGISTRY, assert_readers_agree, decoder_for, layout_of, messages, noise

ODD = [
    None,
    True,
    "1",
    "north",
    "",
    "null",
    "-NaN",
    "1e999",
    " 2",
    "1_0",
    "true",
    math.nan,
    math.inf,
    2**63 + 1025,
    10**400,
    -0.0,
    7,
    -200,
    [],
    {},
    [1, 2],
]
ODD += [{"a": 1.5}, [{"a": 1.5}], "x" * 300, "\ud800", [[]], [None]]
KEYS = ["new", "a", "id", "in.b", "site", "instances", "metrics", "inputs", "features", "after", "data"]
ROWS = np.round(noise(420, 2), 2).tolist()


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def damaged(content, rng):
    """As it is, with a value changed, added or removed, or with a byte changed."""
    if not isinstance(content, bytes):
        content = json.loads(json.dumps(content))
        for _ in range(rng.choice([0, 0, 1, 2])):
            holder = rng.choice([it for it in containers(content) if it] or [[0]])
            key, action = (
                rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder))),
                rng.random(),
            )
            if action < 0.2:
                del holder[key]
            else:
                key = rng.choice(KEYS) if action < 0.5 and isinstance(holder, dict) else key
                holder[key] = json.loads(json.dumps(rng.choice(ODD)))
        content = json.dumps(content).encode()
    data = bytearray(content)
    if rng.random() < 0.15:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


@pytest.mark.parametrize("name", ENVELOPES)
def test_every_envelope(name):
    sound, rng = ENVELOPES[name].messages(ROWS), random.Random(name)
    result = assert_readers_agree(decoder_for(sound), [damaged(content, rng) for content in sound])
    assert len(result["vectors"]) > 100 and result["rejects"]


@pytest.mark.parametrize(
    "settings",
    [
        {"missing": "reject", "time_field": "at", "filter": ("on!=false",)},
        {"key_field": "site", "categories": ("n",), "ignore": ("in",), "missing_values": ("-200", "north")},
        {"watch": ("a", "in", "pair")},
        {"features": ("a", "id"), "rows_field": "instances"},
    ],
    ids=["filter", "key", "no features", "listed"],
)
@pytest.mark.parametrize("size", [1, 3])
def test_every_setting(settings, size):
    rows = [
        {
            "id": n,
            "at": 1.7e9 + n,
            "on": n % 4 > 0,
            "a": a,
            "in": {"b": b},
            "pair": [a, b],
            "site": f"s{n % 3}",
        }
        | {"n": n % 5}
        for n, (a, b) in enumerate(ROWS)
    ]
    sound = rows if size == 1 else [{"instances": rows[at : at + size]} for at in range(0, len(rows), size)]
    rng = random.Random(size)
    result = assert_readers_agree(
        decoder_for(sound, **settings), [damaged(content, rng) for content in sound]
    )
    assert len(result["vectors"]) > 100 and result["rejects"]


FAST = ["array", "record", "omitted when zero", "list of records", "list of arrays", "batch beside a number"]
FAST += ["Connect decimal", "probabilities"]


@pytest.mark.parametrize(
    "name", [*FAST, "arrays beside an id", "batch in a CloudEvent", "Debezium", "array in quotes"]
)
def test_usual_messages_never_reach_the_reference(name, monkeypatch):
    sound = ENVELOPES[name].messages(ROWS)
    monkeypatch.delattr(ReferenceReader, "read")
    assert decoder_for(sound).decode(messages(sound)).values.tolist() == ROWS


def test_a_new_field_is_read_fast_too(monkeypatch):
    decoder = Decoder(layout_of([{"a": a} for a, _ in ROWS]), InputSettings(), NO_REGISTRY)
    monkeypatch.delattr(ReferenceReader, "read")
    decoder.decode(messages([{"a": 1}]))
    assert decoder.decode(messages([{"a": 1, "b": 2.5}])).others.values.tolist() == [[2.5]]


@pytest.mark.parametrize("name", ENVELOPES)
def test_a_damaged_sample_gives_a_layout_that_works_or_a_reason(name):
    rng, layouts = random.Random(name), 0
    for size in (1, 3, 5, 8, 30) * 3:
        sample = [damaged(content, rng) for content in ENVELOPES[name].messages(ROWS[:60])[:size]]
        with suppress(Unsettled):
            layout = layout_of(sample * rng.choice([1, 3]))
            assert msgspec.json.decode(msgspec.json.encode(layout), type=Layout) == layout
            assert_readers_agree(Decoder(layout, InputSettings(), NO_REGISTRY), sample)
            layouts += 1
    assert layouts
