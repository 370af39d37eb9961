"""Looks for a small new group among wide rows, such as a new subject in text embeddings.

In hundreds of dimensions such a group lies no farther from its concept's centre than ordinary rows do, but
its rows lie in a common direction. So each block of rows proposes probes: directions in which it holds more
rows than the reference. A probe is then judged on later rows only, against held-out rows that had no part in
choosing it, so the test is as exact as if the direction had been given.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Singles
from eddyline.compiled import kernel, summing_kernel
from eddyline.icd3.scaling import principal_axes
from eddyline.icd3.significance import rate_test
from eddyline.monitor.detect.alarms import SUSPICIOUS, Alarm, Chunk, Ending
from eddyline.monitor.detect.comparison import WOBBLE
from eddyline.monitor.detect.direction_search import candidates, draw
from eddyline.monitor.recent import Recent
from eddyline.storage import Array, Bounds, Count, require

BLOCK = 2000  # rows
FEWEST_ROWS = 400  # in a reference, for probes to be of use
GUIDE_ROWS = 1000
HELD_OUT_ROWS = 7000
PROBES = 8
AXES = 8
RANKS = np.array([0, 3, 10, 30])  # a probe's levels: so many of the held-out rows lie beyond each
# Rows are kept as whole numbers of steps, up to this many units from the origin.
REACH = 8
MOST_STEPS_PER_UNIT = 16  # so that they fit in a byte
# Of what whitening leaves. Rounding then adds under 4% to that variance, and a value takes about four bits.
STEPS_PER_DEVIATION = 1.5
RETURNED = 10.0  # the log odds at which a group has gone

Bytes = NDArray[np.int8]
_DIRECTION = Array("features", low=-1e12, high=1e12)


@dataclass
class Probe:
    whitened: Annotated[Singles, _DIRECTION]  # its direction among whitened rows
    direction: Annotated[Singles, _DIRECTION]
    levels: Annotated[Singles, Array(len(RANKS))]
    held_out: Annotated[int, Bounds(int(RANKS[-1]) + 1)]  # how many of those rows came before it was proposed
    hits: Annotated[Floats, Array(len(RANKS), low=0, high=1e18)]  # the rows beyond each level since then
    rows: Count = 0

    def neg_log_p(self, correlation_time: float) -> list[float]:
        """For each level."""
        rows, of = float(self.rows), float(self.held_out)
        return [
            rate_test(
                hit,
                rows,
                float(rank),
                of,
                correlation_time,
                of,
                (2 * WOBBLE * (hit + rank) / (rows + of)) ** 2,
            )
            for hit, rank in zip(self.hits, RANKS, strict=True)
        ]


@dataclass
class DirectionTests:
    """It has one alarm at a time, whose key is 0."""

    steps_per_unit: Annotated[float, Bounds(0, MOST_STEPS_PER_UNIT)]
    guide: Annotated[Bytes, Array(None, "features")]  # rows that steer the probes away from what is known
    held_out: Annotated[Bytes, Array(None, "features")]
    # The directions of most variance, scaled by how much whitening takes from each.
    axes: Annotated[Singles, Array("features", AXES, low=-2, high=2)]
    probes: list[Probe] = field(default_factory=list)
    waited: Count = 0  # rows since the last block
    raised: bool = False  # then the alarm's probe is the only one
    gone: Annotated[float, Bounds(0)] = 0.0  # the log odds that the alarm's group has gone

    def check_loaded(self) -> None:
        require(
            min(len(self.guide), len(self.held_out)) >= FEWEST_ROWS // 2, "it has too few rows to probe by"
        )
        fits = all(probe.held_out <= len(self.held_out) for probe in self.probes)
        require(fits and self.raised <= len(self.probes) <= PROBES, "its probes are malformed")

    @classmethod
    def learn(cls, Z: Floats) -> Self:
        Z = Z[:: -(-len(Z) // (GUIDE_ROWS + HELD_OUT_ROWS))].copy()
        is_guide = np.arange(len(Z)) % max(2, len(Z) // GUIDE_ROWS) == 0
        guide = Z[is_guide].clip(-REACH, REACH)
        axes = principal_axes(guide, AXES)
        variances, turn = np.linalg.eigh(np.cov((guide @ axes).T))
        rest = max(guide.var(axis=0).sum() - variances.sum(), 0) / Z.shape[1]
        taken = 1 - np.sqrt(rest / np.maximum(variances, rest + 1e-9))
        steps = min(STEPS_PER_DEVIATION / min(math.sqrt(rest) + 1e-9, 1), MOST_STEPS_PER_UNIT)
        rows = _compact(Z, float(steps))
        return cls(
            float(steps), rows[is_guide], rows[~is_guide], (axes @ turn * np.sqrt(taken)).astype(np.float32)
        )

    @property
    def deviation(self) -> float:
        """About what whitening leaves of a feature, in units, or 0 if that is too little to measure."""
        is_measured = 0 < self.steps_per_unit < MOST_STEPS_PER_UNIT
        return STEPS_PER_DEVIATION / self.steps_per_unit if is_measured else 0.0

    def test(
        self, chunk: Chunk, recent: Recent, scale: Callable[[Floats], Floats], correlation_time: float
    ) -> list[Alarm]:
        rows = _compact(scale(chunk.rows.values), self.steps_per_unit)
        levels = np.array([probe.levels for probe in self.probes]).reshape(-1, len(RANKS), 1)
        hits = (_project(rows, [probe.direction for probe in self.probes])[:, None] > levels).sum(axis=2)
        if self.raised:
            self._follow(self.probes[0], hits[0], len(rows))
            return []
        self.waited += len(rows)
        for probe, own in zip(self.probes, hits, strict=True):
            probe.hits, probe.rows = probe.hits + own, probe.rows + len(rows)
        found = [max(probe.neg_log_p(correlation_time)) - math.log(PROBES) for probe in self.probes]
        if (best := max(found, default=0)) > chunk.threshold:
            probe = self.probes[found.index(best)]
            self._restart([probe])
            level = float(probe.levels[np.argmax(probe.neg_log_p(1.0))])

            def beyond(X: Floats) -> Floats:
                along = _project(_compact(scale(X), self.steps_per_unit), [probe.direction])[0]
                return np.asarray(along - level, np.float64)

            return [Alarm("directions", 0, "direction", best, recent.seen - BLOCK, beyond=beyond)]
        if self.waited >= min(BLOCK, recent.capacity):
            is_quiet = best < SUSPICIOUS and not (chunk.pinned or chunk.in_episodes.any())
            self._propose(scale(recent.latest(self.waited).values), correlation_time, grow=is_quiet)
        return []

    def is_raised(self, key: int) -> bool:
        return self.raised

    def end(self, keys: list[int], ending: Ending) -> None:
        # An adopted group keeps its alarm, so that it is not found again before the reference is relearned.
        if not ending.adopted and (keys or not self.raised):
            self._restart([])

    def _follow(self, probe: Probe, hits: Floats, rows: int) -> None:
        """Page's cumulative sum, between the rate that was found and the usual one."""
        level = int(np.argmax(probe.neg_log_p(1.0)))
        usual, found = (RANKS[level] + 1) / probe.held_out, (probe.hits[level] + 1) / (probe.rows + 1)
        self.gone = max(self.gone + hits[level] * math.log(usual / found) + rows * (found - usual), 0.0)
        if self.gone > RETURNED:
            self._restart([])

    def _restart(self, raised: list[Probe]) -> None:
        self.probes, self.raised, self.waited, self.gone = raised, bool(raised), 0, 0.0

    def _propose(self, Z: Floats, correlation_time: float, grow: bool) -> None:
        """At the end of a block: refine the promising probes, and replace the rest."""
        self.waited = 0
        rows, guide = _compact(Z, self.steps_per_unit), self.guide.astype(np.float32)
        centre = np.ones(len(guide), np.float32) @ guide / len(guide)
        block, guide = self._whiten(rows.astype(np.float32), centre), self._whiten(guide, centre)
        ranked = sorted(self.probes, key=lambda probe: -max(probe.neg_log_p(correlation_time)))
        self.probes = [probe for probe in ranked[: PROBES // 2] if max(probe.neg_log_p(correlation_time)) > 2]
        for probe in self.probes:
            probe.whitened = 0.8 * probe.whitened + draw(probe.whitened[None], block, guide)[0]
        for start in candidates(block, guide):
            if len(self.probes) < PROBES and all(
                _cosine(start, probe.whitened) < 0.6 for probe in self.probes
            ):
                self.probes.append(Probe(start, start, start[:0], len(self.held_out), np.zeros(len(RANKS))))
        directions = self._whiten(np.array([probe.whitened for probe in self.probes]), 0 * centre)
        along = _project(self.held_out, list(directions))
        for probe, direction, values in zip(self.probes, directions, along, strict=True):
            # The margin keeps a copy of a held-out row on the same side, whatever the rounding.
            levels = np.sort(values[: probe.held_out])[::-1][RANKS]
            probe.direction, probe.levels = direction, levels + np.float32(1e-4) * np.abs(values).max()
        if grow and len(self.held_out) < HELD_OUT_ROWS:
            self.held_out = np.vstack([self.held_out, rows])[:HELD_OUT_ROWS]

    def _whiten(self, rows: Singles, centre: Singles) -> Singles:
        """In place."""
        _take_out(rows, centre, self.axes.T.copy())
        return rows


@kernel
def _compact(Z: Floats, steps_per_unit: float) -> Bytes:
    rows, most = np.empty(Z.shape, np.int8), min(REACH * steps_per_unit, 127.0)
    for r in range(len(Z)):
        for j in range(Z.shape[1]):
            rows[r, j] = np.int32(np.rint(min(max(Z[r, j] * steps_per_unit, -most), most)))
    return rows


def _project(rows: Bytes, directions: list[Singles]) -> Singles:
    """How far each row lies along each direction."""
    along = np.empty((len(directions), len(rows)), np.float32)
    _fill_products(rows, np.array(directions, np.float32).reshape(len(along), rows.shape[1]), along)
    return along


@summing_kernel
def _fill_products(rows: Bytes, directions: Singles, along: Singles) -> None:
    for r in range(len(rows)):
        for p in range(len(directions)):
            total = np.float32(0)
            for j in range(rows.shape[1]):
                total += np.float32(rows[r, j]) * directions[p, j]
            along[p, r] = total


@summing_kernel
def _take_out(rows: Singles, centre: Singles, axes: Singles) -> None:
    """The axes are at right angles, so they can be taken out one after another."""
    for r in range(len(rows)):
        for j in range(len(centre)):
            rows[r, j] -= centre[j]
        for a in range(len(axes)):
            along = np.float32(0)
            for j in range(len(centre)):
                along += rows[r, j] * axes[a, j]
            for j in range(len(centre)):
                rows[r, j] -= along * axes[a, j]


def _cosine(a: Singles, b: Singles) -> float:
    return float(a @ b) / (float(np.linalg.norm(a)) * float(np.linalg.norm(b)) + 1e-9)
