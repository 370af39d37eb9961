"""CAE as a scikit-learn estimator."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from eddyline.arrays import Floats, Ints
from eddyline.cae.clusterer import Clusterer, Summary
from eddyline.cae.ids import Change
from eddyline.columns import by_name


class CAE(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Clusters rows in one pass, with nothing to tune and no cluster count to give.

    Each row either moves its nearest node or, if it fails a vigilance test, becomes a node. Edges join
    nodes that share rows, and the clusters are the well-connected parts of that network. The result depends
    on the order of the rows, but not on how they are divided among calls to `partial_fit`.

    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(5000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> CAE().fit(X).n_clusters_
    3

    Parameters
    ----------
    variant : "default" or "paper"
        "paper" is the algorithm as published by Masuyama et al. in "A Parameter-free Adaptive Resonance
        Theory-based Topological Clustering Algorithm Capable of Continual Learning". The default is
        built for endless streams, any number of features and mixed units.

    Attributes
    ----------
    labels_ : the cluster of each row. After `fit` it is `predict(X)`; after `partial_fit`, the id that each
        row of that call had on arrival. Ids are never reused, so they may have gaps. -1 means that there
        were no clusters yet: the first appear after 32 rows.
    n_nodes_, n_clusters_, nodes_, node_clusters_, edges_, summaries_, lineage_ : see `Clusterer`.
    """

    def __init__(self, variant: str = "default") -> None:
        self.variant = variant

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Start afresh and learn the rows in order."""
        rows = self._learn(X, reset=True)
        self.labels_ = self._current().predict(rows)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn more rows."""
        self._learn(X, reset=not hasattr(self, "clusterer_"))
        return self

    def predict(self, X: ArrayLike) -> Ints:
        """The cluster of each row's nearest node, without learning."""
        return self._current().predict(self._validate(X, reset=False))

    def _validate(self, X: ArrayLike, reset: bool) -> Floats:
        # scikit-learn's checks take as long as learning 2,000 rows, so a plain array skips them.
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.flags.carray and X.size > 0
        if is_plain and not reset and not hasattr(self, "feature_names_in_"):
            rows = np.asarray(X)
            if rows.shape[1:] == (self.n_features_in_,) and np.isfinite(rows).all():
                return rows
        X = by_name(X, None if reset else getattr(self, "feature_names_in_", None))
        return np.asarray(validate_data(self, X, reset=reset, dtype=np.float64, order="C"))

    def _learn(self, X: ArrayLike, reset: bool) -> Floats:
        rows = self._validate(X, reset)
        if reset:
            self.clusterer_ = Clusterer(rows.shape[1], self.variant)
        self.labels_ = self.clusterer_.learn(rows).clusters
        return rows

    def _current(self) -> Clusterer:
        """The paper's clusters are the components as they stand, not as they stood at the last review."""
        check_is_fitted(self)
        return self.clusterer_.reviewed() if self.clusterer_.variant == "paper" else self.clusterer_

    @property
    def n_nodes_(self) -> int:
        return self._current().n_nodes

    @property
    def n_clusters_(self) -> int:
        return self._current().n_clusters

    @property
    def nodes_(self) -> Floats:
        return self._current().nodes()

    @property
    def node_clusters_(self) -> Ints:
        return self._current().node_clusters()

    @property
    def edges_(self) -> Ints:
        return self._current().edges()

    @property
    def summaries_(self) -> list[Summary]:
        return self._current().summaries()

    @property
    def lineage_(self) -> list[Change]:
        return self._current().lineage
