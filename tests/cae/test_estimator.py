import doctest

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from eddyline import CAE
from eddyline.cae import estimator
from testkit.cluster_streams import blobs


def expected_failures(cae):
    return {"check_clustering": "ids are never reused, so they have gaps"} if cae.variant == "paper" else {}


@parametrize_with_checks([CAE(), CAE("paper")], expected_failed_checks=expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_partial_fits_add_up_to_a_fit(variant):
    X = blobs(3000, 3)[0]
    pieces = CAE(variant)
    for batch in np.array_split(X, 7):
        pieces.partial_fit(batch).predict(batch)
    np.testing.assert_array_equal(pieces.predict(X), CAE(variant).fit_predict(X))


def test_data_frames_and_the_learned_attributes():
    frame = pd.DataFrame(blobs(5000, 2)[0], columns=["speed", "load"])
    cae = CAE().fit(frame)
    assert list(cae.feature_names_in_) == ["speed", "load"]
    assert cae.n_clusters_ == len(cae.summaries_) == len(set(cae.labels_)) == 5
    assert cae.nodes_.shape == (cae.n_nodes_, 2)
    assert set(cae.node_clusters_) <= {change.cluster for change in cae.lineage_}
    assert cae.edges_.max() < cae.n_nodes_
    np.testing.assert_array_equal(cae.predict(frame[["load", "speed"]]), cae.labels_)
    with pytest.raises(ValueError, match="feature names"):
        cae.predict(frame.rename(columns={"load": "weight"}))


def test_attributes_wait_for_a_fit():
    with pytest.raises(NotFittedError):
        _ = CAE().n_nodes_


def test_the_docstrings_example():
    assert doctest.testmod(estimator) == (0, 3)
