"""Declared parts come back as they were saved, and anything that the declaration rules out is refused."""

import doctest
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pytest

from eddyline import storage
from eddyline.arrays import Floats, Ints
from eddyline.compiled import Records
from eddyline.storage import Array, Bounds, Count, Json, Size, SnapshotError, Table, parts

LINK = Table("links", target=Array(dtype=np.uint8, below="links"), weights=Array(2, low=0))


class Window(NamedTuple):
    rows: Annotated[Floats, Array("rows", "features")]
    labels: Annotated[Ints, Array("rows", low=-1)]


@dataclass
class Model:
    names: Annotated[list[str], Size("features")]
    variant: Literal["default", "paper"]
    pinned: bool
    seen: Count
    rate: Annotated[float, Bounds(0, 1)]
    started: float
    worst: Annotated[int, Bounds(below="features")]
    shares: Annotated[Floats, Array("features", low=0, high=1, nan=True)]
    windows: list[Window]
    reference: Window | None
    spans: dict[int, tuple[float, str]]
    path: tuple[int, ...]
    links: Annotated[Records, LINK]
    refs: Json
    cache: dict = field(init=False, default_factory=dict)

    def check_loaded(self):
        storage.require(self.seen >= len(self.windows), "too many windows")


def window(rows, features=2):
    return Window(np.resize([np.nan, np.inf, -np.inf, 1.5], (rows, features)), np.arange(rows) - 1)


def model():
    return Model(
        names=["speed", "load"],
        variant="paper",
        pinned=np.True_,
        seen=np.int64(9),
        rate=1,
        started=np.nan,
        worst=1,
        shares=np.array([np.nan, 0.5]),
        windows=[window(3), window(0)],
        reference=None,
        spans={4: (np.inf, "open"), 2: (0.5, "closed")},
        path=(3, 1),
        links=np.array([(1, [0.5, 2]), (0, [0, 1])], LINK.dtype),
        refs=[{"offset": 10**30}, None, "x"],
    )


def stored():
    return storage.unpack(storage.pack(storage.save(model()))).tree


def test_a_part_comes_back_as_it_was():
    original, loaded = model(), storage.load(Model, stored())
    np.testing.assert_equal(vars(loaded), vars(original))
    assert list(loaded.spans) == [4, 2]
    types = [type(value) for value in (loaded.seen, loaded.rate, loaded.path, loaded.windows[0])]
    assert types == [int, float, tuple, Window]
    assert "cache" not in stored()


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("names", "ab", "names: not a list"),
        ("names", ["a", 1], "names: not a str"),
        ("names", ["a", "b", "c"], "shares: size features is 2 instead of 3"),
        ("variant", "other", "variant: not 'default' or 'paper'"),
        ("pinned", 1, "pinned: not a bool"),
        ("seen", True, "seen: not an integer"),
        ("seen", 9.0, "seen: not an integer"),
        ("seen", 2**63, "seen: not an integer"),
        ("seen", -1, "seen: out of the range"),
        ("seen", 1, "too many windows"),
        ("rate", np.nan, "rate: out of the range"),
        ("rate", 1.5, "rate: out of the range"),
        ("started", None, "started: not a number"),
        ("worst", 2, "worst: out of the range from 0 to 1"),
        ("worst", -1, "worst: out of the range from 0 to 1"),
        ("shares", np.array([np.nan, 2]), "shares: out of the range"),
        ("shares", np.zeros(2, np.float32), "shares: not an array of float64"),
        ("shares", np.zeros((2, 1)), "shares: not an array of float64"),
        ("reference", window(2, features=3)._asdict(), "reference: rows: size features is 3"),
        ("reference", {"rows": np.zeros((2, 2)), "labels": np.arange(3)}, "reference: labels: size rows"),
        ("reference", {}, "reference: missing or unknown keys"),
        ("spans", [[1, [0.5]]], "spans: not a list of the right length"),
        ("links", {"target": np.uint8([1]), "weights": np.zeros((1, 2))}, "links: target: out of the range"),
        ("links", {"target": np.uint8([0]), "weights": np.zeros((1, 3))}, "links: weights: size 2 is 3"),
        ("links", {"target": np.uint8([0]), "weights": np.array([[1, np.nan]])}, "links: weights: out of"),
        ("refs", [{"a": np.zeros(1)}], "refs: not plain JSON"),
        ("extra", 1, "missing or unknown keys: .'extra'"),
    ],
)
def test_what_is_not_as_declared_is_refused_by_name(key, value, problem):
    with pytest.raises(SnapshotError, match=f"^{problem}"):
        storage.load(Model, {**stored(), key: value})


def test_an_array_of_another_type_is_not_silently_rounded():
    with pytest.raises(TypeError):
        storage.save(Window(np.zeros((1, 1)), np.array([0.5])))


def test_an_array_must_declare_its_shape():
    class Vague(NamedTuple):
        values: Floats

    with pytest.raises(TypeError, match="no stored form"):
        storage.save(Vague(np.zeros(1)))


def test_a_part_describes_its_stored_form():
    assert storage.describe(Window) == "{\n  rows: float64[rows, features]\n  labels: int64[rows] from -1\n}"


def test_the_docstrings_example():
    failed, tried = doctest.testmod(parts)
    assert tried and not failed
