"""The published rule (Algorithm 2): a concept has drifted when θ > γ."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.scaling import rescale
from eddyline.icd3.significance import normal_tail
from eddyline.icd3.svm import GAMMA, NU, Boundary
from eddyline.monitor.detect.alarms import Alarm, Chunk, ConceptWindow, Ending, Placement
from eddyline.monitor.reference import Reference
from eddyline.storage import Array, Size


@dataclass
class PaperRule:
    """An alarm's key is its concept."""

    boundaries: Annotated[list[Boundary], Size("concepts")]
    # For each concept: its rows in the latest chunk, and how many were outside its boundary.
    counts: Annotated[Floats, Array("concepts", 2, low=0, high=1e18)]
    raised: Annotated[Mask, Array("concepts")]

    @classmethod
    def learn(cls, concepts: Concepts, X: Floats) -> tuple[Self, Ints]:
        """Also returns each row's concept."""
        (Z, members), count = concepts.locate(X), concepts.count
        boundaries = [Boundary.fit(Z[members == c] if c in members else Z) for c in range(count)]
        return cls(boundaries, np.zeros((count, 2)), np.zeros(count, np.bool_)), members

    def place(self, concepts: Concepts, X: Floats) -> Placement:
        (Z, members), depth = concepts.locate(X), np.zeros(len(X), np.int64)
        for concept, boundary in enumerate(self.boundaries):
            depth[members == concept] = 2 * (boundary.slack(Z[members == concept]) > 0)
        return Placement(members, depth)

    def test(self, chunk: Chunk, reference: Reference) -> list[Alarm]:
        members, depth = self.place(reference.concepts, chunk.rows.values)
        for column, weights in enumerate((None, depth > 0)):
            self.counts[:, column] = np.bincount(members, weights, len(self.counts))
        before, self.raised = self.raised, self.counts[:, 1] > GAMMA * self.counts[:, 0]
        reference.follow_ids(members, chunk.rows.labels, ~self.raised)
        fresh = np.flatnonzero(self.raised & ~before).tolist()
        window = self._describe(chunk.rows.values, members, reference) if fresh else None
        alarms = []
        for concept in fresh:
            rows, outside = self.counts[concept]
            # The paper has no p-value. This one takes each row to be outside with chance ν.
            neg_log_p = normal_tail((outside - NU * rows) ** 2 / (rows * NU * (1 - NU)))
            first_seq = chunk.rows.first_seq
            alarms.append(
                Alarm("paper", concept, "outliers", neg_log_p, first_seq, concept=concept, window=window)
            )
        return sorted(alarms, key=lambda alarm: -alarm.neg_log_p)

    def is_raised(self, key: int) -> bool:
        return bool(self.raised[key])

    def end(self, keys: list[int], ending: Ending) -> None:
        self.raised[keys] = False

    def latest(self) -> Floats:
        return self.counts

    def _describe(self, X: Floats, members: Ints, reference: Reference) -> ConceptWindow:
        shifts, widenings = np.zeros((2, *reference.means.shape))
        for concept in np.unique(members).tolist():
            Z = rescale(X[members == concept], *reference.profile(concept))
            shifts[concept], widenings[concept] = Z.mean(axis=0), Z.std(axis=0) - 1
        total, (counts, outside) = float(reference.counts.sum()), self.counts.T
        errors = (
            np.sqrt(1 / np.maximum(counts, 1) + 1 / np.maximum(reference.counts, 1))[:, None] + 0 * shifts
        )
        return ConceptWindow(
            total,
            reference.counts / total,
            counts,
            outside,
            0 * counts,
            0 * shifts,
            shifts,
            errors,
            widenings,
        )
