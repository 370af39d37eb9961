"""Looks for a small new group among wide rows, such as a new subject in text embeddings.

In hundreds of dimensions such a group lies no farther from its concept's centre than ordinary rows do,
but its rows lean the same way. So each block of rows proposes probes: directions in which it holds more
rows than the reference. A probe is then judged on later rows only, against a yardstick of ordinary rows
that had no part in choosing it, so the test is as exact as if the direction had been given.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Singles
from eddyline.compiled import kernel, summing_kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.scaling import principal_axes
from eddyline.monitor.directions import candidates, draw
from eddyline.monitor.surprise import rate_surprise

BLOCK = 2000  # rows
FEWEST_ROWS = 400  # in a reference, for a scout to be of use
GUIDE_ROWS = 1000
YARDSTICK_ROWS = 7000
PROBES = 8
RANKS = np.array([0, 3, 10, 30])  # a probe's levels: so many of the yardstick's rows lie beyond each
STEPS_PER_UNIT = 16  # rows are kept as single bytes
RETURNED = 10.0  # the log odds at which a group has gone

Bytes = NDArray[np.int8]


@dataclass
class Probe:
    pull: Singles  # its direction among whitened rows
    direction: Singles  # the same, among plain ones
    levels: Singles
    yardstick: int  # how many of the yardstick's rows came before it was proposed

    hits: Floats = field(default_factory=lambda: np.zeros(len(RANKS)))
    rows: int = 0

    def surprises(self, memory: float) -> list[float]:
        rows, of = float(self.rows), float(self.yardstick)
        return [
            rate_surprise(hit, rows, float(rank), of, memory, of, 0.0)
            for hit, rank in zip(self.hits, RANKS, strict=True)
        ]

    @classmethod
    def from_state(cls, state: snapshot.State, width: int, yardstick: int) -> Self:
        return cls(
            snapshot.array(state, "pull", np.float32, (width,), -1e12, 1e12),
            snapshot.array(state, "direction", np.float32, (width,), -1e12, 1e12),
            snapshot.array(state, "levels", np.float32, RANKS.shape),
            snapshot.integer(state, "yardstick", int(RANKS[-1]) + 1, yardstick),
            snapshot.array(state, "hits", np.float64, RANKS.shape, 0, 1e18),
            snapshot.integer(state, "rows"),
        )


@dataclass
class Scout:
    guide: Bytes  # reference rows that steer the probes away from what is already known
    yardstick: Bytes
    axes: Singles  # the directions of most variance, scaled by how much whitening takes from each
    probes: list[Probe] = field(default_factory=list)
    waited: int = 0  # rows since the last block, or since its episode began
    episode: int | None = None  # while it is open, its probe is the only one
    gone: float = 0.0  # the log odds that its group has gone

    @classmethod
    def learn(cls, Z: Floats) -> Self:
        rows = _compact(Z[:: -(-len(Z) // (GUIDE_ROWS + YARDSTICK_ROWS))].copy())
        is_guide = np.arange(len(rows)) % max(2, len(rows) // GUIDE_ROWS) == 0
        guide = rows[is_guide] / STEPS_PER_UNIT
        axes = principal_axes(guide, 8)
        variances, turn = np.linalg.eigh(np.cov((guide @ axes).T))
        rest = max(guide.var(axis=0).sum() - variances.sum(), 0) / Z.shape[1]
        taken = 1 - np.sqrt(rest / np.maximum(variances, rest + 1e-9))
        return cls(rows[is_guide], rows[~is_guide], (axes @ turn * np.sqrt(taken)).astype(np.float32))

    def count(self, Z: Floats) -> None:
        """Add a chunk's rows to each probe's evidence."""
        self.waited += len(Z)
        along = _project(_compact(Z), [probe.direction for probe in self.probes])
        levels = np.array([probe.levels for probe in self.probes]).reshape(-1, len(RANKS), 1)
        for probe, hits in zip(self.probes, (along[:, None] > levels).sum(axis=2), strict=True):
            if self.episode is None:
                probe.hits, probe.rows = probe.hits + hits, probe.rows + len(Z)
            else:
                level = int(np.argmax(probe.surprises(1.0)))
                usual, found = (
                    (RANKS[level] + 1) / probe.yardstick,
                    (probe.hits[level] + 1) / (probe.rows + 1),
                )
                self.gone = max(
                    self.gone + hits[level] * math.log(usual / found) + len(Z) * (found - usual), 0.0
                )

    def restart(self, probes: list[Probe], episode: int | None) -> None:
        self.probes, self.episode, self.waited, self.gone = probes, episode, 0, 0.0

    def has_lasted(self, rows: int) -> bool:
        return self.waited >= rows and self.gone < RETURNED / 5

    def strongest(self, memory: float) -> tuple[float, Probe | None]:
        found = [(max(probe.surprises(memory)), probe) for probe in self.probes]
        return max(found, key=lambda pair: pair[0], default=(0.0, None))

    def lean(self, probe: Probe, Z: Floats) -> tuple[Floats, float]:
        """How far each row lies along a probe, and the level that best sets its group apart."""
        along = _project(_compact(Z), [probe.direction])[0].astype(np.float64)
        return along, float(probe.levels[np.argmax(probe.surprises(1.0))])

    def propose(self, Z: Floats, memory: float, grow: bool) -> None:
        """At the end of a block: refine the promising probes, and replace the rest."""
        self.waited = 0
        rows, guide = _compact(Z), self.guide.astype(np.float32)
        centre = np.ones(len(guide), np.float32) @ guide / len(guide)
        block, guide = self._whiten(rows.astype(np.float32), centre), self._whiten(guide, centre)
        ranked = sorted(self.probes, key=lambda probe: -max(probe.surprises(memory)))
        self.probes = [probe for probe in ranked[: PROBES // 2] if max(probe.surprises(memory)) > 2]
        for probe in self.probes:
            probe.pull = 0.8 * probe.pull + draw(probe.pull[None], block, guide)[0]
        for pull in candidates(block, guide):
            if len(self.probes) < PROBES and all(_cosine(pull, probe.pull) < 0.6 for probe in self.probes):
                self.probes.append(Probe(pull, pull, pull[:0], len(self.yardstick)))
        directions = self._whiten(np.array([probe.pull for probe in self.probes]), 0 * centre)
        along = _project(self.yardstick, list(directions))
        for probe, direction, values in zip(self.probes, directions, along, strict=True):
            # The margin keeps a copy of a yardstick row on the same side, whatever the rounding.
            levels = np.sort(values[: probe.yardstick])[::-1][RANKS]
            probe.direction, probe.levels = direction, levels + np.float32(1e-4) * np.abs(values).max()
        if grow and len(self.yardstick) < YARDSTICK_ROWS:
            self.yardstick = np.vstack([self.yardstick, rows])[:YARDSTICK_ROWS]

    def _whiten(self, rows: Singles, centre: Singles) -> Singles:
        """In place."""
        _take_out(rows, centre, self.axes.T.copy())
        return rows

    def state(self) -> snapshot.State:
        return {**vars(self), "probes": [vars(probe) for probe in self.probes]}

    @classmethod
    def from_state(cls, state: snapshot.State, width: int) -> Self:
        guide, yardstick = (
            snapshot.array(state, name, np.int8, (None, width)) for name in ("guide", "yardstick")
        )
        enough = min(len(guide), len(yardstick)) >= FEWEST_ROWS // 2
        snapshot.require(enough and len(state["probes"]) <= PROBES, "its scout is malformed")
        return cls(
            guide,
            yardstick,
            snapshot.array(state, "axes", np.float32, (width, 8), -2, 2),
            [Probe.from_state(probe, width, len(yardstick)) for probe in state["probes"]],
            snapshot.integer(state, "waited"),
            None if state["episode"] is None else snapshot.integer(state, "episode"),
            snapshot.number(state, "gone", 0),
        )


@kernel
def _compact(Z: Floats) -> Bytes:
    rows = np.empty(Z.shape, np.int8)
    for r in range(len(Z)):
        for j in range(Z.shape[1]):
            rows[r, j] = np.int32(np.rint(min(max(Z[r, j] * STEPS_PER_UNIT, -127.0), 127.0)))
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
