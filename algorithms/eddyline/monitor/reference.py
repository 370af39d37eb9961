"""The reference as people see it: its concepts in the user's units, under the clusterer's ids."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.ellipsoids import LEAST_SPREAD
from eddyline.icd3.scaling import LARGEST, winsorize

SAMPLE_ROWS = 200
SAMPLE_ROWS_PER_CONCEPT = 24
LONGEST_LEAD = 12


class Profile(NamedTuple):
    """A group of rows."""

    mean: Floats
    deviation: Floats
    share: float

    @classmethod
    def of(cls, rows: Floats, share: float) -> Self:
        tame = winsorize(np.asfortranarray(rows))
        return cls(tame.mean(axis=0), tame.std(axis=0), share)


@dataclass(frozen=True)
class Reference:
    concepts: Concepts
    counts: Ints
    means: Floats
    deviations: Floats
    sample: Floats  # for pictures, and for filling a feature that has gone missing
    votes: Ints  # for each concept: the id that most of its rows carry, and that id's lead

    @classmethod
    def describe(cls, concepts: Concepts, X: Floats, members: Ints, labels: Ints) -> Self:
        groups = [np.flatnonzero(members == concept) for concept in range(concepts.count)]
        profiles = [Profile.of(X[rows] if len(rows) else X, 0) for rows in groups]
        picks = [rows[:: len(rows) // SAMPLE_ROWS_PER_CONCEPT + 1] for rows in groups]
        reference = cls(
            concepts,
            np.array([len(rows) for rows in groups]),
            np.array([profile.mean for profile in profiles]),
            np.array([profile.deviation for profile in profiles]),
            X[np.unique(np.concatenate([*picks, np.arange(0, len(X), len(X) // SAMPLE_ROWS + 1)]))],
            np.tile([-1, 0], (concepts.count, 1)),
        )
        reference.follow(members, labels)
        return reference

    def profile(self, concept: int) -> Profile:
        deviation = np.maximum(self.deviations[concept], LEAST_SPREAD * self.concepts.unit)
        return Profile(self.means[concept], deviation, float(self.counts[concept] / self.counts.sum()))

    def follow(self, members: Ints, labels: Ints) -> None:
        """Keep up with the ids that each concept's rows are given, through merges and splits."""
        _vote(members, labels, self.votes)

    def state(self) -> snapshot.State:
        return {**vars(self), "concepts": vars(self.concepts)}

    @classmethod
    def from_state(cls, state: snapshot.State, width: int) -> Self:
        concepts = Concepts.from_state(state["concepts"], width)
        shape, limit = (concepts.count, width), 2 * LARGEST
        reference = cls(
            concepts,
            snapshot.array(state, "counts", np.int64, shape[:1], 0, 2**40),
            snapshot.array(state, "means", np.float64, shape, -limit, limit),
            snapshot.array(state, "deviations", np.float64, shape, 0, limit),
            snapshot.array(state, "sample", np.float64, (None, width), -limit, limit),
            snapshot.array(state, "votes", np.int64, (concepts.count, 2), -1),
        )
        snapshot.require(reference.counts.any(), "its reference is empty")
        return reference


@kernel
def _vote(members: Ints, labels: Ints, votes: Ints) -> None:
    """Boyer and Moore's majority vote, with the lead capped so that a new majority soon takes over."""
    for row in range(len(members)):
        c, label = members[row], labels[row]
        if label < 0:
            continue
        if votes[c, 1] <= 0:
            votes[c, 0] = label
        votes[c, 1] = min(votes[c, 1] + 1, LONGEST_LEAD) if votes[c, 0] == label else votes[c, 1] - 1
