import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from eddyline import CAE
from eddyline.cae import Clusterer
from eddyline.cae.paper.state import MAX_ACTIVE
from testkit.cluster_streams import blobs, shapes
from tests.cae.transcription import Transcription

STREAMS = {
    "shapes": lambda: shapes(4000)[0],
    "blobs": lambda: blobs(2000, 6)[0],
    "mixed units": lambda: np.random.default_rng(0).permutation(load_wine().data),
    "a constant column": lambda: np.column_stack([blobs(1000, 3)[0], np.ones(1000)]),
}


@pytest.mark.parametrize("name", STREAMS)
def test_the_kernels_decide_as_the_transcription_does(name):
    X = STREAMS[name]()
    plain, compiled = Transcription(X.shape[1]), Clusterer(X.shape[1], "paper")
    for x in X:
        distance, labels = plain.learn(x), compiled.learn(x[None])
        assert compiled.n_nodes == len(plain.Y)
        if distance is not None:
            assert labels.distances[0] == pytest.approx(distance, abs=1e-7)
            assert labels.novel[0] == (distance > plain.threshold)
    np.testing.assert_allclose(compiled.nodes(), plain.Y, rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(compiled.edges(), np.argwhere(np.triu(plain.ages)))
    components = connected_components(plain.ages, directed=False)[1]
    assert adjusted_rand_score(components, CAE("paper").fit(X).node_clusters_) == 1


def test_iris_agrees_with_table_ix():
    X, y = load_iris(return_X_y=True)
    orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(20)]
    fits = [CAE("paper").fit(X[order]) for order in orders]
    # Two standard errors of the difference between two means of 20 runs, in the table's standard deviations.
    tolerance = 2 * np.sqrt(2 / 20)
    assert np.mean([cae.n_nodes_ for cae in fits]) == pytest.approx(52.0, abs=tolerance * 20.0)
    scores = [adjusted_rand_score(y, cae.predict(X)) for cae in fits]
    assert np.mean(scores) == pytest.approx(0.217, abs=tolerance * 0.162)


def test_starting_ends_even_where_the_determinant_never_falls():
    X = np.random.default_rng(0).normal(size=(MAX_ACTIVE + 100, 48))
    clusterer = Clusterer(48, "paper")
    # No row is tested for novelty until the start has ended.
    assert not clusterer.learn(X[:MAX_ACTIVE]).novel.any()
    assert clusterer.n_nodes == MAX_ACTIVE
    novel = clusterer.learn(X[MAX_ACTIVE:]).novel
    assert 0 < novel.sum() == clusterer.n_nodes - MAX_ACTIVE < 100
