"""What the default variant finds."""

from itertools import product

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_moons

from eddyline.cae import Clusterer
from eddyline.cae.default.network import USUAL_NODES
from eddyline.cae.default.state import MAX_NODES
from testkit.cluster_streams import HAZARDS, ari, blobs, grid, learned, log_normal, shapes, usual_id


@pytest.mark.parametrize("d", [2, 16, 64, 384])
def test_five_blobs_are_found(d):
    X, y = blobs(20_000, d)
    clusterer = learned(X)
    assert clusterer.n_clusters == 5
    assert ari(clusterer, X, y) >= 0.95


@pytest.mark.parametrize("d", [16, 384])
def test_blobs_that_differ_in_only_two_features_are_found(d):
    X, y = blobs(20_000, 2)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(len(X), d - 2))])
    assert ari(learned(X), X, y) >= 0.95


@pytest.mark.parametrize("d", [1, 2, 16, 64, 384])
def test_one_gaussian_is_one_cluster(d):
    X = np.random.default_rng(d).normal(size=(20_000, d))
    assert learned(X).n_clusters == 1


def test_counts_are_not_a_cluster_for_each_value():
    X = np.random.default_rng(0).poisson(3, (20_000, 2)).astype(float)
    assert np.bincount(learned(X).predict(X)).max() >= 0.95 * len(X)


def test_a_few_repeated_rows_are_a_cluster_each():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=3000)
    X = rng.normal(size=(4, 6))[y]
    assert ari(learned(X), X, y) == 1


def test_modes_that_overlap_are_parted_at_the_dip():
    X, y = grid(8000, 4, 4, apart=4.5)
    assert ari(learned(X), X, y) >= 0.85


@pytest.mark.parametrize("seed", range(3))
def test_a_shallow_dip_parts_two_modes_and_none_does_not(seed):
    assert learned(grid(8000, 2, 1, apart=4, seed=seed)[0]).n_clusters == 2
    assert learned(grid(8000, 2, 1, apart=2, seed=seed)[0]).n_clusters == 1


@pytest.mark.parametrize("n", [2000, 50_000])
def test_a_uniform_square_is_one_cluster(n):
    assert learned(np.random.default_rng(n).random((n, 2))).n_clusters == 1


def test_repeated_rows_do_not_shatter_their_clusters():
    X, y = blobs(200, 3)
    clusterer = learned(X[np.random.default_rng(0).integers(len(X), size=100_000)])
    assert ari(clusterer, X, y) >= 0.95
    assert clusterer.n_nodes < 60


@pytest.mark.parametrize("along_a_wave", [False, True])
def test_a_hundred_clusters_get_the_nodes_that_they_need(along_a_wave):
    X, y = grid(60_000, 100, 1, apart=8) if along_a_wave else grid(60_000, 10, 10, apart=8)
    X[:, 1] += along_a_wave * 30 * np.sin(y / 3)
    clusterer = learned(X)
    assert ari(clusterer, X, y) >= 0.9
    assert USUAL_NODES < clusterer.n_nodes <= MAX_NODES


def test_the_budget_stops_at_its_cap():
    clusterer = learned(grid(100_000, 16, 16, apart=12)[0])
    assert clusterer.n_clusters > MAX_NODES / 8
    assert clusterer.n_nodes <= MAX_NODES


def test_skewed_clusters_are_found_and_described_in_their_own_units():
    X, y = log_normal(20_000)
    clusterer = learned(X)
    assert ari(clusterer, X, y) >= 0.95
    summaries = {summary.id: summary for summary in clusterer.summaries()}
    for rows in (X[y == label] for label in range(4)):
        summary = summaries[usual_id(clusterer, rows)]
        np.testing.assert_allclose(summary.centre, rows.mean(axis=0), rtol=0.2)
        np.testing.assert_allclose(summary.spread, rows.std(axis=0), rtol=0.4)


def test_moons_and_digits():
    X, y = make_moons(5000, noise=0.06, random_state=0)
    assert ari(learned(X), X, y) >= 0.98
    X, y = load_digits(return_X_y=True)
    assert ari(learned(np.ascontiguousarray(X)), X, y) >= 0.45


def test_noise_never_bridges_the_clusters_and_the_network_stays_bounded():
    clusterer, probes = Clusterer(2), shapes(10_000, seed=99)
    for seed in range(10):
        clusterer.learn(shapes(200_000, seed)[0])
        assert ari(clusterer, *probes) >= 0.98
        assert clusterer.n_clusters <= 7
    assert clusterer.n_nodes == USUAL_NODES


@pytest.mark.parametrize(("d", "earlier"), [*product([2, 16, 64], [0, 150_000]), (384, 0)])
def test_a_one_percent_cluster_gets_its_own_id(d, earlier):
    X, y = blobs(earlier + 20_000, d, shares=(0.33, 0.33, 0.33, 0.01))
    clusterer = learned(X[(y < 3) | (np.arange(len(y)) >= earlier)])
    own = clusterer.predict(X) == usual_id(clusterer, X[y == 3])
    assert own[y == 3].mean() >= 0.9
    assert (y[own] == 3).mean() >= 0.9


@pytest.mark.parametrize("name", HAZARDS)
def test_awkward_columns_do_no_harm(name):
    X, y = blobs(20_000, 8)
    X = HAZARDS[name](X)
    assert ari(learned(X), X[-5000:], y[-5000:]) >= 0.95


@pytest.mark.parametrize("factor", [1e-290, 1e290])
def test_the_size_of_the_numbers_does_not_matter(factor):
    X, y = blobs(20_000, 8)
    assert ari(learned(X * factor), X * factor, y) >= 0.95


def test_novel_marks_rows_from_somewhere_new():
    X, y = blobs(30_000, 8)
    clusterer = learned(X[:20_000][y[:20_000] < 4])
    assert clusterer.learn(X[20_000:][y[20_000:] < 4]).novel.mean() < 0.03
    assert clusterer.learn(X[y == 4][:1]).novel[0]


def test_nodes_edges_and_summaries_are_in_the_users_units():
    X, y = blobs(20_000, 3, shares=(0.7, 0.3))
    units = np.array([1e-3, 1, 1e4])
    X = X * units + 50
    clusterer = learned(X)
    assert clusterer.nodes().shape == (clusterer.n_nodes, 3)
    assert (clusterer.predict(clusterer.nodes()) == clusterer.node_clusters()).all()
    first, second = clusterer.node_clusters()[clusterer.edges().T]
    assert (first == second).mean() > 0.95
    summaries = {summary.id: summary for summary in clusterer.summaries()}
    assert len(summaries) == clusterer.n_clusters == 2
    for label in 0, 1:
        rows = X[y == label]
        summary = summaries[usual_id(clusterer, rows)]
        assert summary.share == pytest.approx(len(rows) / len(X), abs=0.02)
        assert np.all(abs(summary.centre - rows.mean(axis=0)) < 0.2 * units)
        np.testing.assert_allclose(summary.spread, units, rtol=0.2)
