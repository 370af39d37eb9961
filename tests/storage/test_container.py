"""The bytes of a snapshot, and migrations between its formats."""

import struct

import numpy as np
import pytest

from eddyline import storage
from eddyline.storage import FORMAT_VERSION, Migrations, NewerFormatError, SnapshotError


def packed_as(version, tree):
    data = storage.pack(tree)
    return data[:4] + struct.pack("<I", version) + data[8:]


def test_unpacking_gives_the_version_and_the_tree():
    tree = {"a": [1, None, {"b": np.arange(6).reshape(2, 3).T}], "c": np.zeros((0, 4), np.float32)}
    np.testing.assert_equal(storage.unpack(storage.pack(tree)), (FORMAT_VERSION, tree))
    assert storage.unpack(packed_as(1, tree)).version == 1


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
