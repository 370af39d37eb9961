"""The default verdict on one chunk: several exact tests, combined into one p-value.

Base rows are scored by fits that left them out, so that under no drift they score as later rows do.
"""

from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.descriptors import fit_each, slacks
from eddyline.icd3.ellipsoids import CLIP, FOLDS, Ellipsoids, correlation_time
from eddyline.icd3.rarity import Mixture, Vocabulary
from eddyline.icd3.scaling import NARROW, WIDE, principal_axes
from eddyline.icd3.two_sample import level_test, mean_test, sum_test, tail_weights

# Each test's part of the false alarms. A concept's tests get 1 / its rows: a large one has power to spare.
RARITY_WEIGHT = 1 / 300
MINOR_WEIGHT = 0.05  # of a concept's, for its share and for its shrinking
TESTABLE_ROWS = 30


class Outcome(NamedTuple):
    p_value: float
    blame: Floats  # for each concept, a p-value: the chunk's, were this concept's tests the only evidence
    outside: Mask  # its concept's descriptor
    rare: Mask


class ChunkTest:
    def __init__(self, X: Floats, Z: Floats, members: Ints, count: int, descriptor: Any) -> None:
        self.members, self.sizes = members, np.bincount(members, minlength=count)
        self.ellipsoids, radii = Ellipsoids.fit(Z, members, count)
        self.offsets = self._offsets(Z, members)
        self.correlation_times = [_longest_time(self.offsets[members == concept]) for concept in range(count)]
        self.share_time = _longest_time((members[:, None] == np.arange(count)).astype(np.float64))
        folds = _folds(members)
        self.descriptors = None if descriptor is None else fit_each(descriptor, Z, members, count)
        self.distances = radii**2
        if descriptor is not None:
            for fold in np.unique(folds):
                fits = fit_each(descriptor, Z[folds != fold], members[folds != fold], count)
                self.distances[folds == fold] = slacks(fits, Z[folds == fold], members[folds == fold])
        self.axes = principal_axes(Z, NARROW) if Z.shape[1] > WIDE else np.eye(Z.shape[1])
        rng = np.random.default_rng(0)
        self.mixtures = [
            Mixture.fit(Z[folds != f] @ self.axes, members[folds != f], rng) for f in range(FOLDS)
        ]
        self.rarities = self._rarities(Z, folds)
        self.vocabulary = Vocabulary(X)

    def run(self, X: Floats, Z: Floats, members: Ints) -> Outcome:
        if self.descriptors is None:
            distances = self.ellipsoids.radii(Z, members) ** 2
            outside = distances > self.ellipsoids.shells[members, 0] ** 2
        else:
            distances = slacks(self.descriptors, Z, members)
            outside = distances > 0
        # The p-values are combined by their weighted harmonic mean, which holds however they depend on
        # each other. So each test adds weight / p to the evidence.
        evidence, weights = np.zeros(len(self.sizes)), 0.0
        offsets, rarities = self._offsets(Z, members), self._rarities(Z, np.arange(len(Z)) % FOLDS)
        for concept, size in enumerate(self.sizes):
            for weight, p in self._test_concept(concept, members, offsets, distances, rarities):
                weight /= size if size >= TESTABLE_ROWS else len(self.members)
                evidence[concept], weights = evidence[concept] + weight / max(p, 1e-300), weights + weight
        rare = np.zeros(len(Z), np.bool_)
        for base, chunk in self._rarity_scores(X, rarities):
            tail = tail_weights(base, chunk)
            p = sum_test(tail, len(chunk), float(np.average(self.correlation_times, weights=self.sizes)))
            excess = np.bincount(members, tail[len(base) :] - tail[: len(base)].mean(), len(self.sizes))
            evidence[excess.argmax()] += RARITY_WEIGHT / max(p, 1e-300)
            weights += RARITY_WEIGHT
            rare |= chunk > np.quantile(base, 0.995)
        return Outcome(min(weights / evidence.sum(), 1.0), np.minimum(weights / evidence, 1), outside, rare)

    def _test_concept(
        self, concept: int, members: Ints, offsets: Floats, distances: Floats, rarities: Floats
    ) -> list[tuple[float, float]]:
        """The weight and p-value of each test: its share, its mean, its widening or shrinking, its shape."""
        old, new, time = self.members == concept, members == concept, self.correlation_times[concept]
        belongs = np.concatenate([old, new]).astype(np.float64)
        share = 2 * min(sum_test(sign * belongs, len(new), self.share_time) for sign in (1, -1))
        # A concept that gains share takes it from the rest. The largest is the least to blame.
        share = 1.0 if concept == self.sizes.argmax() else share
        mean = wider = narrower = rarer = 1.0
        if old.any() and new.any():
            mean = mean_test(self.offsets[old], offsets[new], time)
            wider, narrower = (
                level_test(sign * self.distances[old], sign * distances[new], time) for sign in (1, -1)
            )
            rarer = level_test(self.rarities[old], rarities[new], time)
        return [(MINOR_WEIGHT, share), (1, mean), (0.6, wider), (MINOR_WEIGHT, narrower), (0.3, rarer)]

    def _rarity_scores(self, X: Floats, rarities: Floats) -> list[tuple[Floats, Floats]]:
        scores = [(self.rarities, rarities)]
        if self.vocabulary.features:
            scores.append((self.vocabulary.held_out, self.vocabulary.rarity(X)))
        return scores

    def _rarities(self, Z: Floats, folds: Ints) -> Floats:
        rarities = np.zeros(len(Z))
        for fold, mixture in enumerate(self.mixtures):
            rarities[folds == fold] = mixture.rarity(Z[folds == fold] @ self.axes)
        return rarities

    def _offsets(self, Z: Floats, members: Ints) -> Floats:
        offsets: Floats = (Z - self.ellipsoids.centre[members]) / self.ellipsoids.spread[members]
        return np.clip(offsets, -CLIP - 1, CLIP + 1)


def _folds(members: Ints) -> Ints:
    """Each concept's rows, cut into stretches of time."""
    folds = np.zeros(len(members), np.int64)
    for concept in np.unique(members):
        size = int((members == concept).sum())
        folds[members == concept] = np.arange(size) * FOLDS // size
    return folds


def _longest_time(rows: Floats) -> float:
    """The longest correlation time, unless chance explains it; raised by the error in it."""
    longest = float(correlation_time(rows).max())
    if longest < 1 + 9 / np.sqrt(max(len(rows), 1)):
        return 1.0
    return longest * (1 + 2 * float(np.sqrt(longest / len(rows))))
