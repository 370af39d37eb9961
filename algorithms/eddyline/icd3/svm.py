"""The published descriptors (OCCL): a one-class SVM, and ME-SVDD. Once fitted they are plain arrays."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3.scaling import FARTHEST
from eddyline.storage import Array, Bounds

DESCRIPTORS = ("ocsvm", "me-svdd")
GAMMA = 0.2  # the published limit on θ
NU = 0.05
REWEIGHTINGS = 4


@dataclass(frozen=True)
class Boundary:
    """Rows are inside where a weighted sum of Gaussian kernels reaches a level."""

    vectors: Annotated[Floats, Array("vectors", "features", low=-FARTHEST, high=FARTHEST)]
    weights: Annotated[Floats, Array("vectors", low=0, high=1e12)]
    sharpness: Annotated[float, Bounds(0, 1e13)]
    level: Annotated[float, Bounds(0, 1e13)]

    @classmethod
    def fit(cls, Z: Floats, descriptor: str = "ocsvm") -> Self:
        boundary = cls._solve(Z, np.ones(len(Z)))
        for _ in range(REWEIGHTINGS if descriptor == "me-svdd" else 0):
            boundary = cls._solve(Z, _mixed_exponential_weights(np.maximum(boundary.slack(Z), 0)))
        return boundary

    def slack(self, Z: Floats) -> Floats:
        """ξ: positive outside (Eq. 13). The margin keeps copies of a support vector inside."""
        squared = (Z**2).sum(axis=1)[:, None] - 2 * Z @ self.vectors.T + (self.vectors**2).sum(axis=1)
        density: Floats = np.exp(-self.sharpness * np.maximum(squared, 0)) @ self.weights
        return self.level - 1e-9 - density

    @classmethod
    def _solve(cls, Z: Floats, weights: Floats) -> Self:
        from sklearn.svm import OneClassSVM  # slow to import, and the default variant never needs it

        sharpness = 1 / max(Z.shape[1] * float(Z.var()), 1e-12)
        svm = OneClassSVM(gamma=sharpness, nu=min(NU / weights.mean(), 0.9)).fit(Z, sample_weight=weights)
        return cls(svm.support_vectors_, svm.dual_coef_[0].copy(), sharpness, float(svm.offset_[0]))


def _mixed_exponential_weights(slack: Floats) -> Floats:
    """One half-quadratic step: the loss's slope at each row's slack, relative to its slope at zero.

    The loss is a reconstruction, ½(1 - exp(-aξ)) + ½(1 - exp(-bξ)), with a and b set by the typical slack.
    """
    typical = np.median(slack[slack > 0]) if slack.any() else 1.0
    a, b = 1 / typical, 0.1 / typical
    slopes: Floats = (a * np.exp(-a * slack) + b * np.exp(-b * slack)) / (a + b)
    return np.maximum(slopes, 1e-3)
