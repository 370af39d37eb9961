"""Clusterers that release 0.1.0 saved must open whole in every later release. Never regenerate the archive.

It holds snapshots that 0.1.0 wrote from seeded streams, and `expected.json` says what they held. 0.1.0 could
not load "negative-gain" or "monitor" itself, because a node's gain in each is negative.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from eddyline import Monitor, storage
from eddyline.cae import Clusterer

ARCHIVE = zipfile.Path(Path(__file__).with_name("cae_format_1.zip"))
EXPECTED = json.loads((ARCHIVE / "expected.json").read_text())


def assert_is_as_saved(clusterer, name):
    was = EXPECTED[name]
    for count in "n_rows", "n_nodes", "n_edges", "revision":
        assert getattr(clusterer, count) == was[count]
    assert [list(change) for change in clusterer.lineage] == was["lineage"]
    assert clusterer.predict(np.array(was["probes"])).tolist() == was["clusters"]
    np.testing.assert_allclose(clusterer.nodes().sum(axis=0), was["node_sum"])


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "monitor"])
def test_a_released_clusterer_opens_and_goes_on(name):
    version, tree = storage.unpack((ARCHIVE / name).read_bytes())
    before = storage.pack(tree)
    clusterer = Clusterer.from_state(storage.CLUSTERER.upgrade(tree, version))
    assert_is_as_saved(clusterer, name)
    assert clusterer.learn(np.array(EXPECTED[name]["probes"] * 3)).clusters[-1] >= 0
    assert Clusterer.from_state(clusterer.state()).n_rows == EXPECTED[name]["n_rows"] + 60
    assert (version, storage.pack(tree)) == (1, before)


def test_a_released_monitor_with_a_negative_gain_opens():
    data = (ARCHIVE / "monitor").read_bytes()
    assert storage.unpack(data).tree["clusterer"]["network"]["nodes"]["gain"].min() < 0
    monitor = Monitor.from_bytes(data)
    assert monitor.rows_seen == 3000
    assert_is_as_saved(monitor.clusterer, "monitor")


def test_a_negative_gain_keeps_its_size_up_to_1_and_the_others_are_untouched():
    tree = storage.unpack((ARCHIVE / "negative-gain").read_bytes()).tree
    gains = tree["network"]["nodes"]["gain"]
    assert gains.min() < -1
    gains[:2] = -0.25, -1e9
    repaired = storage.CLUSTERER.upgrade(tree, 1, target=2)["network"]["nodes"]["gain"]
    assert repaired[:2].tolist() == [0.25, 1]
    np.testing.assert_array_equal(repaired[gains >= 0], gains[gains >= 0])
