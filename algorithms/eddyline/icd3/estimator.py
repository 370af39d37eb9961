"""ICD3 on chunks that you cut yourself. For a stream, use `Monitor`."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from eddyline.arrays import Floats, Ints, Mask
from eddyline.columns import by_name
from eddyline.icd3.chunk_test import ChunkTest
from eddyline.icd3.concepts import VARIANTS, Concepts
from eddyline.icd3.descriptors import fit_each, slacks
from eddyline.icd3.scaling import LARGEST
from eddyline.icd3.svm import DESCRIPTORS, GAMMA

FEWEST_BASE_ROWS = 20


@dataclass(frozen=True)
class ClusterReport:
    cluster: int
    count: int
    share: float
    theta: float  # the share of its rows that lie outside its descriptor (Eq. 14)
    p_value: float | None  # the paper's rule has none
    drifted: bool


@dataclass(frozen=True)
class Report:
    drifted: bool
    score: float  # higher is stronger evidence: -log p, or the largest θ under the paper's rule
    p_value: float | None
    clusters: list[ClusterReport]
    labels: Ints  # each row's cluster
    outliers: Mask  # the drifted rows: those of a drifted cluster that it does not describe (Eq. 15)
    offsets: Floats  # each drifted row minus its nearest prototype, in the input's units (Eq. 16)


class ICD3(BaseEstimator):  # type: ignore[misc]
    """Learns a base chunk's clusters, and says which of them have drifted in a later chunk.

    >>> from eddyline import ICD3, streams
    >>> base, chunks, drifted = streams.chunks(streams.family("2G-V"), count=2, seed=1)
    >>> detector = ICD3().fit(base)
    >>> [detector.detect(chunk).drifted for chunk in chunks] == list(drifted)
    True

    The default variant alarms when its tests' combined p-value is below `alpha`. The "paper" variant
    alarms when a cluster's θ is above `gamma`. `descriptor` is "ocsvm", "me-svdd" or any scikit-learn
    novelty detector; left out, it is an ellipsoid by default and "ocsvm" for the paper.

    The method is from "Learning Unbiased Cluster Descriptors for Interpretable Imbalanced Concept
    Drift Detection".
    """

    def __init__(
        self, variant: str = "default", descriptor: Any = None, alpha: float = 0.01, gamma: float = GAMMA
    ) -> None:
        self.variant = variant
        self.descriptor = descriptor
        self.alpha = alpha
        self.gamma = gamma

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learn the concepts of a base chunk, and a descriptor for each."""
        self._check_settings()
        rows = self._checked(X, reset=True, ensure_min_samples=FEWEST_BASE_ROWS)
        self._concepts = Concepts.learn(rows, self.variant)
        Z, self.labels_ = self._concepts.locate(rows)
        self.n_clusters_ = self._concepts.count
        self.prototypes_ = self._concepts.origin + self._concepts.unit * self._concepts.prototypes
        self.prototype_labels_ = self._concepts.concept_of
        if self.variant == "paper":
            descriptor = "ocsvm" if self.descriptor is None else self.descriptor
            self._descriptors = fit_each(descriptor, Z, self.labels_, self.n_clusters_)
        else:
            self._test = ChunkTest(rows, Z, self.labels_, self.n_clusters_, self.descriptor)
        return self

    def detect(self, X: ArrayLike) -> Report:
        """Compare a chunk with the base. Nothing is learned from it."""
        check_is_fitted(self)
        rows = self._checked(X, reset=False)
        Z, members = self._concepts.locate(rows)
        counts = np.bincount(members, minlength=self.n_clusters_)
        outcome = None if self.variant == "paper" else self._test.run(rows, Z, members)
        outside = outcome.outside if outcome else slacks(self._descriptors, Z, members) > 0
        theta = np.bincount(members, outside, self.n_clusters_) / np.maximum(counts, 1)
        if outcome:
            score, odd = -math.log(outcome.p_value), outside | outcome.rare
            drifted = (outcome.p_value < self.alpha) & (outcome.blame <= max(self.alpha, outcome.blame.min()))
        else:
            score, odd, drifted = float(theta.max()), outside, theta > self.gamma
        p_values = outcome.blame.tolist() if outcome else [None] * len(counts)
        columns = counts.tolist(), (counts / len(rows)).tolist(), theta.tolist(), p_values, drifted.tolist()
        clusters = [ClusterReport(cluster, *row) for cluster, row in enumerate(zip(*columns, strict=True))]
        outliers = odd & drifted[members]
        p_value, offsets = outcome.p_value if outcome else None, self._concepts.offsets(rows[outliers])
        return Report(bool(drifted.any()), score, p_value, clusters, members, outliers, offsets)

    def detect_then_train(self, X: ArrayLike) -> Report:
        """As `detect`, but a chunk that has drifted becomes the base."""
        report = self.detect(X)
        if report.drifted:
            self.fit(X)
        return report

    def predict(self, X: ArrayLike) -> Ints:
        """Each row's cluster."""
        check_is_fitted(self)
        return self._concepts.locate(self._checked(X, reset=False))[1]

    def _checked(self, X: ArrayLike, **checks: Any) -> Floats:
        X = by_name(X, None if checks["reset"] else getattr(self, "feature_names_in_", None))
        rows: Floats = validate_data(self, X, dtype=np.float64, order="C", **checks)
        return np.clip(rows, -LARGEST, LARGEST)

    def _check_settings(self) -> None:
        if self.variant not in VARIANTS:
            raise ValueError(f"variant must be 'default' or 'paper', not {self.variant!r}")
        is_estimator = hasattr(self.descriptor, "fit") and hasattr(self.descriptor, "predict")
        if not (self.descriptor is None or self.descriptor in DESCRIPTORS or is_estimator):
            raise ValueError(
                f"descriptor must be 'ocsvm', 'me-svdd' or a novelty detector, not {self.descriptor!r}"
            )
        for name in ("alpha", "gamma"):
            if not 0 < getattr(self, name) < 1:
                raise ValueError(f"{name} must lie between 0 and 1, not {getattr(self, name)!r}")
