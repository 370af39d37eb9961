"""The bytes of a snapshot, and migrations between its formats."""

import struct

import numpy as np
import pytest

from eddyline import storage
from eddyline.storage import FORMAT_VERSION, Migrations, NewerFormatError, SnapshotError
from eddyline.storage.bit_packing import pack_bits


def packed_as(version, tree):
    data = storage.pack(tree)
    return data[:4] + struct.pack("<I", version) + data[8:]


def test_unpacking_gives_the_version_and_the_tree():
    tree = {"a": [1, None, {"b": np.arange(6).reshape(2, 3).T}], "c": np.zeros((0, 4), np.float32)}
    np.testing.assert_equal(storage.unpack(storage.pack(tree)), (FORMAT_VERSION, tree))
    assert storage.unpack(packed_as(1, tree)).version == 1


@pytest.mark.filterwarnings("error")
def test_columns_on_a_grid_are_packed_and_come_back_to_the_last_bit():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2, 150, 60))
    rows = np.rint(noise * 16) / 16 * 2.0 ** rng.integers(-300, 300, 60) + 0.0
    rows[..., 0], rows[..., 1], rows[..., 2] = 0.1, noise[..., 1], 1e12 + np.rint(noise[..., 2] * 16) / 64
    rows[1, 99, 3:9] = np.nan, np.inf, -0.0, 1e308, -1e308, 5e-324
    for array in rows, rng.integers(-7, 8, (300, 60), np.int8):
        data = storage.pack({"a": array})
        back = storage.unpack(data).tree["a"]
        assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert len(data) < 0.6 * array.nbytes


def test_a_packed_array_whose_parts_disagree_is_refused():
    packed = pack_bits(np.eye(100))
    damage = {"shape": (10**12, 100), "bits": packed.bits + 99, "words": packed.words[:-1], "lows": None}
    for part, value in damage.items():
        with pytest.raises(SnapshotError):
            storage.unpack(storage.pack({"a": {"\0packed": packed._replace(**{part: value})}}))


def test_a_later_format_is_told_from_damage():
    with pytest.raises(NewerFormatError):
        storage.unpack(packed_as(FORMAT_VERSION + 1, {}))


def test_every_cut_and_every_changed_byte_is_refused():
    data = storage.pack({"a": np.arange(3), "b": "text"})
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]:
            with pytest.raises(SnapshotError):
                storage.unpack(damaged)


def test_a_step_sees_its_parts_in_the_format_that_it_writes():
    inner = Migrations({1: lambda tree: {"n": tree["n"] + 1}, 2: lambda tree: {"n": tree["n"] * 10}})
    middle = Migrations({1: lambda tree: {**tree, "saw": tree["inner"]["n"]}}, parts={"inner": inner})
    outer = Migrations(parts={"middle": middle, "absent": middle})
    tree = {"middle": {"inner": {"n": 1}}, "absent": None}
    assert outer.upgrade(tree, 1, target=3) == {"middle": {"inner": {"n": 20}, "saw": 2}, "absent": None}
    assert outer.upgrade(tree, 2, target=3) == {"middle": {"inner": {"n": 10}}, "absent": None}
    assert tree == {"middle": {"inner": {"n": 1}}, "absent": None}


def test_only_an_earlier_format_is_migrated():
    renaming = Migrations({1: lambda tree: {"new": tree["old"]}})
    assert renaming.unpack(packed_as(1, {"old": 5})) == {"new": 5}
    assert renaming.unpack(storage.pack({"new": 5})) == {"new": 5}
    with pytest.raises(SnapshotError, match="malformed"):
        renaming.unpack(packed_as(1, {}))
