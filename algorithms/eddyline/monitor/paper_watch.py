"""The published rule (Algorithm 2): a concept has drifted when θ > γ, and that chunk is the next base."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3 import snapshot
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.scaling import rescale
from eddyline.icd3.svm import GAMMA, NU, Boundary
from eddyline.monitor.diagnosis import Alarm, Scene, diagnose
from eddyline.monitor.episodes import Episodes, Window
from eddyline.monitor.recent import Rows
from eddyline.monitor.reference import Reference
from eddyline.monitor.review import Review
from eddyline.monitor.settings import Settings
from eddyline.monitor.surprise import STRAYS, normal_surprise


@dataclass
class PaperWatch:
    reference: Reference
    boundaries: list[Boundary]
    counts: Floats  # for each concept: its rows in the latest chunk, and how many were outside

    @classmethod
    def learn(cls, rows: Rows, next_seq: int, settings: Settings) -> Self:
        concepts = Concepts.learn(rows.values, "paper")
        Z, members = concepts.locate(rows.values)
        boundaries = [Boundary.fit(Z[members == c] if c in members else Z) for c in range(concepts.count)]
        reference = Reference.describe(concepts, rows.values, members, rows.labels)
        return cls(reference, boundaries, np.zeros((concepts.count, 2)))

    def review(self, review: Review) -> int | None:
        episodes, moment = review.episodes, review.moment
        chunk = review.rows
        Z, members = self.reference.concepts.locate(chunk.values)
        outside = np.zeros(len(Z), np.bool_)
        for concept, boundary in enumerate(self.boundaries):
            own = members == concept
            outside[own] = boundary.slack(Z[own]) > 0
            self.counts[concept] = own.sum(), outside[own].sum()
        drifted = self.counts[:, 1] > GAMMA * self.counts[:, 0]
        for episode in list(episodes.open):
            if not drifted[episode.concepts].any():
                episodes.close(episode, "reverted", moment)
        for concept in np.flatnonzero(drifted).tolist():
            if not any(concept in episode.concepts for episode in episodes.open):
                self._report(
                    concept, Scene(self.reference, chunk, members, 2 * outside.astype(np.int64)), review
                )
        if not drifted.any():
            self.reference.follow(members, chunk.labels)
        return review.settings.chunk_size if drifted.any() and not review.pinned else None

    def latest(self) -> Floats:
        return self.counts

    def _report(self, concept: int, scene: Scene, review: Review) -> None:
        if episode := review.episodes.of_cluster(int(self.reference.votes[concept, 0])):
            episode.concepts.append(concept)
            return
        before = self.reference.profile(concept)
        Z = rescale(scene.rows.values[scene.members == concept], before.mean, before.deviation)
        rows, outside = self.counts[concept]
        # The paper has no p-value. This one takes each row to be outside with chance ν.
        surprise = normal_surprise((outside - NU * rows) ** 2 / (rows * NU * (1 - NU)))
        alarm = Alarm(concept, STRAYS, surprise, Z.mean(axis=0), Z.std(axis=0) - 1, np.ones(Z.shape[1]))
        start = review.moment.chunk.span()[0]
        window = Window(scene.rows.first_seq, start, self.reference.counts.tolist(), *self.counts.T.tolist())
        review.episodes.start(diagnose(scene, alarm), scene, window, review.moment)

    def state(self) -> snapshot.State:
        boundaries = [vars(boundary) for boundary in self.boundaries]
        return {"reference": self.reference.state(), "boundaries": boundaries, "counts": self.counts}

    @classmethod
    def from_state(
        cls, state: snapshot.State, reference: Reference, episodes: Episodes, chunk_start: int
    ) -> Self:
        count, width = reference.means.shape
        boundaries = [Boundary.from_state(saved, width) for saved in state["boundaries"]]
        snapshot.require(len(boundaries) == count, "it has the wrong number of descriptors")
        return cls(reference, boundaries, snapshot.array(state, "counts", np.float64, (count, 2), 0, 1e18))
