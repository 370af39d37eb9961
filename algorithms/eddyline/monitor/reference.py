"""The reference as people see it: its concepts in the user's units, under the clusterer's ids."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.ellipsoids import LEAST_SPREAD
from eddyline.icd3.scaling import LARGEST, winsorize
from eddyline.monitor.imputation import Spare
from eddyline.storage import MAX_COUNT, Array, require

SAMPLE_ROWS = 200
SAMPLE_ROWS_PER_CONCEPT = 24
IDS_PER_CONCEPT = 8
# What is kept of a concept's counts of ids, each time that a chunk adds to them.
ID_DECAY = 0.7

_VALUES = Array("concepts", "features", low=-2 * LARGEST, high=2 * LARGEST)


class Profile(NamedTuple):
    """A group of rows."""

    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, rows: Floats) -> Self:
        tame = winsorize(np.asfortranarray(rows))
        return cls(tame.mean(axis=0), tame.std(axis=0))


@dataclass(frozen=True)
class Reference:
    concepts: Concepts
    counts: Annotated[Ints, Array("concepts", low=0, high=2**40)]
    means: Annotated[Floats, _VALUES]
    deviations: Annotated[Floats, _VALUES]
    # For pictures, and for filling a feature that has gone missing.
    sample: Annotated[Floats, Array(None, "features", low=-2 * LARGEST, high=2 * LARGEST)]
    # The cluster ids that each concept's rows have been given lately, and how many rows had each.
    ids: Annotated[Ints, Array("concepts", IDS_PER_CONCEPT, low=-1)]
    id_counts: Annotated[Floats, Array("concepts", IDS_PER_CONCEPT, low=0, high=MAX_COUNT)]

    def check_loaded(self) -> None:
        require(len(self.counts) == self.concepts.count and self.counts.any(), "its concepts do not add up")

    @classmethod
    def describe(cls, concepts: Concepts, X: Floats, members: Ints, labels: Ints) -> Self:
        groups = [np.flatnonzero(members == concept) for concept in range(concepts.count)]
        profiles = [Profile.of(X[rows] if len(rows) else X) for rows in groups]
        picks = [rows[:: len(rows) // SAMPLE_ROWS_PER_CONCEPT + 1] for rows in groups]
        reference = cls(
            concepts,
            np.array([len(rows) for rows in groups]),
            np.array([profile.mean for profile in profiles]),
            np.array([profile.deviation for profile in profiles]),
            X[np.unique(np.concatenate([*picks, np.arange(0, len(X), len(X) // SAMPLE_ROWS + 1)]))],
            np.full((concepts.count, IDS_PER_CONCEPT), -1),
            np.zeros((concepts.count, IDS_PER_CONCEPT)),
        )
        reference.follow_ids(members, labels, np.ones(concepts.count, np.bool_))
        # A long reference must not outweigh the chunks that follow it.
        reference.id_counts[:] *= min(1, 500 / len(X))
        return reference

    @property
    def ignored(self) -> Mask:
        """The features that the concepts leave out, by giving them a huge unit."""
        return self.concepts.unit >= LARGEST

    @cached_property
    def spare(self) -> Spare:
        return Spare.of(self.sample)

    def profile(self, concept: int) -> Profile:
        least = LEAST_SPREAD * np.where(self.ignored, 1, self.concepts.unit)
        return Profile(self.means[concept], np.maximum(self.deviations[concept], least))

    def follow_ids(self, members: Ints, labels: Ints, steady: Mask) -> None:
        """Keep up with merges and splits. A drifting concept keeps the ids that it had before."""
        _count_ids(members, labels, steady, self.ids, self.id_counts)

    def by_id(self, current_id: Callable[[int], int]) -> dict[int, Floats]:
        """For each cluster id, the share of each concept's rows that carry it."""
        shares = self.id_counts / np.maximum(self.id_counts.sum(axis=1, keepdims=True), 1e-300)
        table: dict[int, Floats] = defaultdict(lambda: np.zeros(len(shares)))
        for concept, slot in np.argwhere((shares > 1e-3) & (self.ids >= 0)).tolist():
            table[current_id(int(self.ids[concept, slot]))][concept] += shares[concept, slot]
        return dict(table)


@kernel
def _count_ids(members: Ints, labels: Ints, steady: Mask, ids: Ints, counts: Floats) -> None:
    """A new id takes the place of the concept's rarest."""
    decayed = np.zeros(len(ids), np.bool_)
    for row in range(len(members)):
        c, label, slot = members[row], labels[row], 0
        if label < 0 or not steady[c]:
            continue
        if not decayed[c]:
            decayed[c] = True
            for k in range(IDS_PER_CONCEPT):
                counts[c, k] *= ID_DECAY
        while slot < IDS_PER_CONCEPT and ids[c, slot] != label:
            slot += 1
        if slot == IDS_PER_CONCEPT:
            slot = 0
            for k in range(IDS_PER_CONCEPT):
                slot = k if counts[c, k] < counts[c, slot] else slot
            ids[c, slot], counts[c, slot] = label, 0
        counts[c, slot] += 1
