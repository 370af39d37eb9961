"""The engine and its snapshots and journal, with no broker."""

import json
import struct
import zlib
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from eddyline import SnapshotError, storage
from eddyline_worker.engine import names
from eddyline_worker.engine.effects import Effects
from eddyline_worker.outputs.events import event_message
from eddyline_worker.state import checkpoint, contents, journal
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import whole_record
from testkit.rig import Rig, batch_of, batches, fleet


def by_id(events):
    return sorted(events, key=lambda event: event["id"])


@pytest.mark.parametrize("seed", range(6))
def test_neither_batching_nor_restores_change_the_output(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:  # so that snapshots which are due must wait their turn
        monkeypatch.setattr(checkpoint, "SNAPSHOT_BYTES_PER_BATCH", 1)
    options = {"scope": "topic"} if seed < 2 else {"expire_seconds": 500}
    vectors, at_once, in_pieces = fleet(rng, 6000), Rig(**options), Rig(**options)
    at_once.process(vectors)
    for batch in batches(rng, vectors, 120):
        in_pieces.process(batch)
        if rng.random() < 0.3:
            in_pieces.restore()
    assert in_pieces.assignments == at_once.assignments
    assert json.dumps(by_id(in_pieces.events)) == json.dumps(by_id(at_once.events)) != "[]"
    assert (b'"epoch":1' in at_once.assignments) == (seed >= 2)


def test_a_trickle_into_a_large_model_writes_little():
    rng = np.random.default_rng(0)
    rig = Rig("topic", width=384, part_size=500_000, sizes=(500, 2000))
    rig.process(batch_of(rng.normal(size=(6000, 384))))
    assert rig.checkpoint.snapshot_size > 3_000_000
    rig.bytes_written = 0
    for _ in range(1500):
        rig.process(batch_of(rng.normal(size=(1, 384))))
    assert rig.bytes_written < 8 * (1500 * 384 * 8)


def test_the_live_topic_and_its_keys_stay_bounded():
    rng, rig, keys = np.random.default_rng(0), Rig(), []
    for _ in range(4):
        for batch in batches(rng, fleet(rng, 3000), 30):
            rig.process(batch)
        assert sum(map(len, rig.topic.values())) < 1.7 * rig.checkpoint.snapshot_size
        keys.append(len(rig.keys_ever))
    assert keys[-1] < 1.5 * keys[1]


def test_snapshots_of_everything_leave_no_journal():
    rng, rig = np.random.default_rng(0), Rig()
    for batch in batches(rng, fleet(rng, 1000), 30):
        rig.process(batch)
    assert any(b"journal" in key for key in rig.topic)
    rig.store(rig.checkpoint.write(Effects(), everything=True))
    assert not any(b"journal" in key for key in rig.topic)


def test_an_event_that_only_the_replay_finds_is_published(monkeypatch):
    """As if the release that wrote the journal had missed it."""
    rng, rig = np.random.default_rng(0), Rig("topic")
    rig.process(batch_of(rng.normal(size=(1000, 3))))
    monkeypatch.setattr(checkpoint.Checkpoint, "_snapshot_within", lambda *_: None)
    effects = rig.engine.process(batch_of(rng.normal(9, size=(100, 3))))
    rig.models.by_name["t"].events_published = 0
    rig.store(rig.checkpoint.write(effects))
    rig.restore()
    assert rig.events == [event_message("g", event) for event in effects.events] != []


@pytest.fixture(scope="module")
def stored():
    rng, rig = np.random.default_rng(1), Rig(part_size=1 << 20)
    for batch in batches(rng, fleet(rng, 1500, machines=2), 40):
        rig.process(batch)
    assert any(b"journal" in key for key in rig.topic)
    return rig.topic


def test_a_missing_record_is_noticed_and_harms_only_its_own_model(stored):
    for key in stored:
        rest = {other: value for other, value in stored.items() if other != key}
        if b"/model/" in key:
            rig, name = Rig(topic=rest), key.decode().removeprefix("0/model/").rpartition("#")[0]
            assert (list(rig.unreadable), len(rig.models.by_name)) == ([name], 1)
        else:
            with pytest.raises(SnapshotError):
                Rig(topic=rest)


def test_an_upload_that_was_never_finished_changes_nothing_and_is_cleared_away(stored):
    rng, rig = np.random.default_rng(2), Rig(topic=dict(stored), part_size=5000)
    before = {name: model.monitor.to_bytes() for name, model in rig.models.by_name.items()}
    uploads, _ = rig.checkpoint.write(rig.engine.process(fleet(rng, 2000, machines=3)), everything=True)
    for count in (1, len(uploads) // 2, len(uploads)):
        successor = Rig(topic=stored | dict(uploads[:count]))
        assert {name: model.monitor.to_bytes() for name, model in successor.models.by_name.items()} == before
        successor.process(fleet(rng, 10, machines=2))
        assert sum(map(len, successor.topic.values())) == successor.checkpoint.blobs.size + len(
            successor.topic[b"0/head#0"]
        )
        successor.restore()
        assert successor.models.by_name.keys() == before.keys()


def test_the_stored_form_changes_only_on_purpose():
    """Once a format is released, a change to this text needs a new format and a migration."""
    kinds = [*contents.MIGRATIONS, journal.StoredEntryRows]
    described = "".join(f"{kind.__name__} {storage.describe(kind)}\n" for kind in kinds)
    assert described == Path(__file__).with_name("stored_form.txt").read_text()


def blobs_of(topic):
    return dict(BlobStore(1).read(topic, topic.items()))


def resealed(blobs):
    """A topic with every checksum made right again, as someone who can write to it would."""
    blobs = {name: b[:8] + struct.pack("<I", zlib.crc32(b[12:])) + b[12:] for name, b in blobs.items()}
    head, store = contents.unpack(contents.Head, blobs.pop("0/head")), BlobStore(1 << 20)
    for name, blob in blobs.items():
        store.put(name, blob)
    head.digest = store.digest
    return dict([*chain(*store.take_writes()), whole_record("0/head", head)])


def test_tampered_state_is_refused_or_works(stored):
    rng, refused = np.random.default_rng(0), 0
    more, stored = fleet(rng, 120, machines=2), blobs_of(stored)
    for _ in range(600):
        key = list(stored)[rng.integers(len(stored))]
        blob = bytearray(stored[key])
        # Mostly near the ends, where the descriptions are.
        at = rng.choice([12 + rng.integers(150), len(blob) - 1 - rng.integers(150), rng.integers(len(blob))])
        blob[min(at, len(blob) - 1)] = rng.choice([*b'0159-.e"[', 0, 0x7F, 0xFF])
        try:
            rig = Rig(topic=resealed(stored | {key: bytes(blob)}), part_size=1 << 20, expire_seconds=500)
        except SnapshotError:
            refused += 1
        else:
            refused += bool(rig.unreadable)
            assert len(rig.process(more).batch) == len(more)
    assert 100 < refused < 600


@pytest.mark.parametrize(
    "tree",
    [b'{"a":{"\\u0000array":["<f8",[99999999999]]}}', b'{"a":{"\\u0000array":["|O",[1]]}}', b"[" * 99_999],
)
def test_a_snapshot_cannot_ask_for_memory_objects_or_depth(tree):
    body = struct.pack("<I", len(tree)) + tree + bytes(8)
    with pytest.raises(SnapshotError):
        storage.unpack(b"EDDY" + struct.pack("<II", 1, zlib.crc32(body)) + body)


def test_every_key_has_its_own_printable_name():
    rng = np.random.default_rng(0)
    pieces = [b"%", b"1B", b"\x1b", b"\xff", b"FF", b"25", "é".encode(), b"/", b"#0", b"\n"]
    keys = {b"".join(pieces[i] for i in rng.integers(len(pieces), size=3)) for _ in range(2000)}
    models = {names.key_model("t", key) for key in keys}
    assert len(models) == len(keys) and all(model.isprintable() for model in models)
    assert names.key_model("t", "pompe-é 42".encode()) == "t/key/pompe-é 42"
