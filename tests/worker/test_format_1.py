"""State written by release 0.1.0 must open, whole, in every later release. Never regenerate the archive.

It holds the live records of three snapshot topics, with snapshots in several parts and a journal, and
`expected.json` says what they held. Two have key models of three features, one for each variant. The third
has one model for the topic, wide enough to have a scout.
"""

import json
import zipfile
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest

from eddyline.table import Column, Others, encode_categories
from testkit.rig import Rig, batch_of, index_of

ARCHIVE = Path(__file__).with_name("format_1.zip")


@pytest.mark.parametrize(
    ("case", "variant", "scope", "width"),
    [("default", "default", "key", 3), ("paper", "paper", "key", 3), ("wide", "default", "topic", 36)],
)
def test_released_state_opens_and_goes_on(case, variant, scope, width):
    with zipfile.ZipFile(ARCHIVE) as archive:
        expected = json.loads(archive.read("expected.json"))[case]
        files = [name.split("/") for name in archive.namelist() if name.startswith(f"{case}/")]
        topic = {unquote_to_bytes(key): archive.read(f"{case}/{key}") for _, key in files}
    assert any(b"/journal/" in key for key in topic)
    manifest = index_of(topic).manifest()
    assert (manifest.shape.variant, manifest.layout.width) == (variant, width)

    rig = Rig(scope, width, sizes=(50, 400), topic=topic, variant=variant)
    assert rig.checkpoint.head.offsets == {0: expected["offset"]}
    assert (rig.events, rig.unreadable) == ([], {})
    assert rig.models.by_name.keys() == expected["models"].keys()
    for name, model in rig.models.by_name.items():
        was, status = expected["models"][name], model.monitor.status()
        assert (model.epoch, model.monitor.rows_seen, status.pinned) == (
            was["epoch"],
            was["seq"],
            was["pinned"],
        )
        assert model.monitor.clusterer.predict(np.array(expected["probes"])).tolist() == was["clusters"]
        assert [event.summary for event in status.open_episodes] == was["open_episodes"]

    # The first model drifted before it was saved. Now its data comes back.
    name, rng = min(expected["models"]), np.random.default_rng(0)
    was, normal = expected["models"][name], rng.normal(size=(1000, width)) + 8 * (rng.random((1000, 1)) < 0.3)
    batch, texts = batch_of(normal, [b"m0"] * 1000), {}
    modes = encode_categories(rng.choice(["idle", "busy"], 1000).tolist(), texts)
    batch.others = Others((Column("mode", "category"),), modes[:, None], texts)
    rig.process(batch)
    # It gains the fields that it never read, and they are no news.
    assert set(rig.models.by_name[name].monitor.shown_values("mode").values()) == {"idle", "busy"}
    assert not {"schema", "new_value", "repeats"} & {event["kind"] for event in rig.events}
    assert json.loads(rig.assignments.splitlines()[0])["seq"] == was["seq"]
    assert rig.events[0]["id"] == f"g/{name}/{was['epoch']}/{was['events']}"
    assert set(was["episodes"]) & {event["episode"] for event in rig.events if event["status"] != "started"}
