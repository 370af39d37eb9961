"""Density-guided concept distribution learning (DCDL), and how later rows reach a concept."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.icd3 import scaling
from eddyline.icd3.fusion import default_fusion, paper_fusion
from eddyline.icd3.labels import MOST_CELLS, majority, split_by_label, usable_labels
from eddyline.icd3.prototypes import default_prototypes, nearest, paper_prototypes
from eddyline.storage import Array, require

VARIANTS = ("default", "paper")
_LARGEST, _FARTHEST = 4 * scaling.LARGEST, 1e6 * scaling.FARTHEST


@dataclass(frozen=True)
class Concepts:
    """Frozen prototypes, in scaled units, and the concept that each was fused into."""

    origin: Annotated[Floats, Array("features", low=-_LARGEST, high=_LARGEST)]
    unit: Annotated[Floats, Array("features", low=scaling.SMALLEST, high=_LARGEST)]
    prototypes: Annotated[Floats, Array("prototypes", "features", low=-_FARTHEST, high=_FARTHEST)]
    concept_of: Annotated[Ints, Array("prototypes", low=0, high=MOST_CELLS - 1)]

    def check_loaded(self) -> None:
        require(0 < len(self.concept_of) <= MOST_CELLS, "it has the wrong number of prototypes")

    @classmethod
    def learn(cls, X: Floats, variant: str, labels: Ints | None = None) -> Self:
        """The default variant keeps rows with different `labels` in different concepts, where it can."""
        origin, unit = scaling.min_max(X) if variant == "paper" else scaling.cluster_width(X)
        Z = scaling.rescale(X, origin, unit)
        if variant == "paper":
            return cls(origin, unit, *_paper_concepts(Z))
        usable = np.zeros(len(X), np.int64) if labels is None else usable_labels(Z, labels)
        return cls(origin, unit, *_default_concepts(Z, usable))

    @property
    def count(self) -> int:
        return int(self.concept_of.max()) + 1

    def scale(self, X: Floats) -> Floats:
        return scaling.rescale(X, self.origin, self.unit)

    def locate(self, X: Floats) -> tuple[Floats, Ints]:
        """The scaled rows, and the concept of each (Eqs. 6 and 12)."""
        Z = self.scale(X)
        if not np.count_nonzero(self.concept_of):
            return Z, np.zeros(len(Z), np.int64)
        return Z, self.concept_of[nearest(Z, self.prototypes)]

    def offsets(self, X: Floats) -> Floats:
        """Eq. 16: each row minus its nearest prototype, in the user's units."""
        winners = nearest(self.scale(X), self.prototypes)
        return X - (self.origin + self.unit * self.prototypes[winners])


def _paper_concepts(Z: Floats) -> tuple[Floats, Ints]:
    prototypes, cells = _occupied(Z, paper_prototypes(Z))
    return prototypes, paper_fusion(Z, cells)


def _default_concepts(Z: Floats, labels: Ints) -> tuple[Floats, Ints]:
    axes = scaling.principal_axes(Z) if Z.shape[1] > scaling.NARROW else None
    view = Z if axes is None else Z @ axes
    prototypes, cells = _occupied(view, split_by_label(view, default_prototypes(view), labels))
    blur = scaling.resolution(view) ** 2 / 8
    concept_of = default_fusion(view, cells, blur, majority(cells, labels))
    if axes is not None:
        # Off the axes, every prototype sits at the mean, so a row's winner is the one it had in the view.
        centre = Z.mean(axis=0)
        prototypes = centre + (prototypes - centre @ axes) @ axes.T
    return prototypes, concept_of


def _occupied(Z: Floats, prototypes: Floats) -> tuple[Floats, Ints]:
    """The prototypes that win a row, and each row's winner among them."""
    used, cells = np.unique(nearest(Z, prototypes), return_inverse=True)
    return prototypes[used], cells
