"""The promises about cluster ids."""

import numpy as np
import pytest
from scipy.signal import lfilter

from eddyline.cae import Change, Clusterer
from eddyline.cae.ids import MAX_LINEAGE, ClusterIds, Patience
from testkit.cluster_streams import ari, blobs, learned, shapes, usual_id


def test_a_settled_stream_keeps_its_ids_and_its_revision():
    clusterer, probes = learned(shapes(300_000)[0]), shapes(5000, seed=99)[0]
    revision = clusterer.revision
    for seed in range(1, 6):
        before = clusterer.predict(probes)
        clusterer.learn(shapes(100_000, seed)[0])
        assert (clusterer.predict(probes) == before).mean() >= 0.99
    assert clusterer.revision == revision


def test_a_noisy_stream_mints_few_ids_while_it_settles():
    assert learned(shapes(50_000)[0]).predict(shapes(5000, seed=99)[0]).max() < 15


def test_earlier_clusters_keep_their_ids_as_others_arrive():
    X, y = blobs(50_000, 8)
    clusterer, ids = learned(X[y == 0]), []
    for label in range(1, 5):
        ids.append(usual_id(clusterer, X[y == label - 1]))
        clusterer.learn(X[y == label])
    assert [usual_id(clusterer, X[y == label]) for label in range(4)] == ids
    assert ari(clusterer, X, y) >= 0.99


@pytest.mark.parametrize("silent", [1, 2, 4])
def test_a_cluster_that_is_silent_amid_noise_has_its_id_on_return(silent):
    X, y = shapes(200_000)
    clusterer = learned(X)
    before = usual_id(clusterer, X[y == silent])
    later, labels = shapes(1_250_000, seed=1)
    clusterer.learn(later[labels != silent])
    assert (clusterer.learn(X).clusters[y == silent] == before).mean() >= 0.98


@pytest.mark.parametrize("d", [2, 16])
@pytest.mark.parametrize("shift", [1, 3])
def test_a_cluster_that_moves_keeps_its_id(d, shift):
    X, y = blobs(200_000, d, shares=(0.3125,) * 3 + (0.0625,), apart=14)
    clusterer = learned(X[:30_000])
    before = usual_id(clusterer, X[y == 3])
    X[y == 3, 0] += shift
    assert (clusterer.learn(X).clusters[y == 3] == before).mean() >= 0.98


def test_clusters_that_run_together_merge_into_the_larger_and_a_newcomer_is_born():
    X, y = blobs(150_000, 2, shares=(0.7, 0.3))
    clusterer = learned(X)
    large, small = (usual_id(clusterer, X[y == label]) for label in (0, 1))
    way = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    X += np.outer(np.random.default_rng(1).random(len(X)) - y, way)
    # The old peaks have to fade first, which is slow for one that has lost most of its rows.
    clusterer.learn(np.vstack([X, X]))
    assert clusterer.lineage[-1][1:] == ("merged", small, large)
    assert clusterer.current_id(small) == large
    X[::20] += 30
    clusterer.learn(X[:20_000])
    assert clusterer.lineage[-1][1:] == ("born", usual_id(clusterer, X[::20]), None)


def assign(cluster_ids, groups, ids, mass, reviewed_mass=None):
    mass, reviewed_mass = np.array(mass, float), np.array(reviewed_mass or mass, float)
    return cluster_ids.assign(np.array(groups), np.array(ids), mass, reviewed_mass, seq=7).tolist()


def test_the_larger_part_keeps_the_id_and_no_id_is_reused():
    cluster_ids = ClusterIds()
    assert assign(cluster_ids, [0, 0], [-1, -1], [1, 9]) == [0, 0]
    assert assign(cluster_ids, [0, 1], [0, 0], [1, 9]) == [1, 0]
    assert assign(cluster_ids, [0, 0], [1, 0], [20, 9]) == [1, 1]
    assert assign(cluster_ids, [0, 1], [1, 1], [20, 9]) == [1, 2]
    assert assign(cluster_ids, [0, 0], [1, -1], [20, 1]) == [1, 1]
    assert cluster_ids.lineage == [
        Change(7, "born", 0, None),
        Change(7, "split", 1, 0),
        Change(7, "merged", 0, 1),
        Change(7, "split", 2, 1),
        Change(7, "retired", 2, None),
    ]
    assert cluster_ids.revision == 5


def test_a_burst_of_new_rows_does_not_take_an_old_id():
    cluster_ids = ClusterIds()
    assign(cluster_ids, [0, 0], [-1, -1], [10, 1])
    assert assign(cluster_ids, [0, 1], [0, 0], [10, 500], reviewed_mass=[10, 1]) == [0, 1]


def test_splits_and_merges_each_wait_for_their_own_count_of_reviews():
    cluster_ids, mass, seen = ClusterIds(), np.array([9.0, 1.0]), []
    ids = np.array(assign(cluster_ids, [0, 0], [-1, -1], [9, 1]))
    for groups in [[0, 1]] * 2 + [[0, 0]] * 3:
        ids = cluster_ids.assign(np.array(groups), ids, mass, mass, 7, Patience(split=2, merge=3))
        seen.append(ids[1])
    assert seen == [0, 1, 1, 1, 0]


def test_a_stream_that_wanders_goes_through_few_ids():
    minted = in_use = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        wander = lfilter([1], [1, -0.998], rng.normal(size=(30_000, 6)), axis=0) / 8
        clusterer = Clusterer(6)
        minted += clusterer.learn(wander + rng.normal(size=wander.shape) / 4).clusters.max() + 1
        in_use += clusterer.n_clusters
    assert minted <= 2 * in_use


def test_a_quiet_cluster_fades_only_after_a_week_of_record_time():
    X, y = blobs(100_000, 2, shares=(0.99, 0.01), apart=30)
    clusterer, others = Clusterer(2), X[y == 0]
    clusterer.learn(X, np.zeros(len(X)))
    small, masses = usual_id(clusterer, X[y == 1]), []
    for days in [0.001] * 2 + [0.7] * 10 + [2, 0.001]:
        clusterer.learn(others, np.full(len(others), days * 86_400 / len(others)))
        nodes = clusterer.state()["network"]["nodes"]
        masses.append(nodes["mass"][nodes["cluster"] == small].sum())
    assert masses[11] > 0.9 * masses[1]  # by rows alone it would be 0.8
    assert masses[13] < 0.98 * masses[11]


def test_quiet_clusters_leave_most_nodes_to_the_rows_that_arrive():
    X, clusterer = blobs(500_000, 2, shares=(0.5, 0.5))[0], Clusterer(2)
    clusterer.learn(X[:100_000] + 100, np.zeros(100_000))
    for _ in range(8):
        clusterer.learn(X, np.zeros(len(X)))
    assert clusterer.n_clusters == 4
    assert (clusterer.nodes()[:, 0] < 50).mean() > 0.5


def test_the_lineage_is_bounded():
    cluster_ids, ids = ClusterIds(), [-1, -1]
    for turn in range(2 * MAX_LINEAGE):
        ids = assign(cluster_ids, [0, turn % 2], ids, [2, 1])
    assert len(cluster_ids.lineage) == MAX_LINEAGE < cluster_ids.revision


def test_a_cluster_that_fades_away_retires_once():
    X, y = blobs(150_000, 2, shares=(0.99, 0.01), apart=30)
    clusterer = learned(X)
    small, state = usual_id(clusterer, X[y == 1]), clusterer.state()
    # Stand in for the millions of rows that the fading would take.
    nodes = state["network"]["nodes"]
    fading = nodes["cluster"] == small
    nodes["mass"][fading] = nodes["reviewed_mass"][fading] = 25 / fading.sum()
    clusterer, revision = Clusterer.from_state(state), clusterer.revision
    clusterer.learn(X[y == 0])
    assert clusterer.lineage[-1][1:] == ("retired", small, None)
    assert clusterer.revision == revision + 1
