"""The default network: its arrays, and the upkeep that it gets at each review."""

import numpy as np

from eddyline.arrays import Floats, Ints, Mask, Singles
from eddyline.cae import grouping, scaling, search, steps
from eddyline.cae.borders import Standard
from eddyline.cae.nodes import NODE, TOTALS
from eddyline.cae.records import COUNT, load_records, save_records
from eddyline.cae.scaling import MEMORY, SAMPLE_SIZE
from eddyline.cae.search import FARTHEST, LARGEST, MAX_NODES, aligned_zeros
from eddyline.compiled import Records
from eddyline.icd3 import snapshot
from eddyline.icd3.snapshot import State

REVIEW_INTERVAL = 4096
FADING = REVIEW_INTERVAL / MEMORY
# A cluster that gets under this share of its usual traffic is quiet, and fades this much more slowly.
QUIET = 0.25
QUIET_FADING = FADING / 64
LIGHTEST = 1e-3
# The row by which the stream is half settled.
SETTLING = 20_000


class Network:
    """At most `MAX_NODES` nodes, which share the rows about evenly and follow the stream as it changes."""

    def __init__(self, n_features: int) -> None:
        self._sample = np.zeros((n_features, SAMPLE_SIZE))
        self._frame = np.zeros((3, n_features))
        self._centre, self._weight, self._residual = self._frame  # one array, as each argument costs time
        self._positions = aligned_zeros(n_features * MAX_NODES).reshape(n_features, MAX_NODES)
        self._allowance = aligned_zeros(MAX_NODES)
        self._allowance[:] = np.inf
        self._slots = np.zeros(MAX_NODES, NODE)
        self._totals = np.zeros(1, TOTALS)

    @property
    def nodes(self) -> Records:
        return self._slots[: self._totals["n_nodes"][0]]

    def learn(self, X: Floats, seq: int, clusters: Ints, distances: Floats, novel: Mask) -> None:
        steps.learn(
            X,
            seq,
            self._sample,
            self._frame,
            self._positions,
            self._allowance,
            self._slots,
            self._totals,
            clusters,
            distances,
            novel,
        )

    def nearest(self, X: Floats) -> Ints:
        return search.nearest(
            X,
            self._centre,
            self._weight,
            self._positions,
            self._allowance,
            len(self.nodes),
            self._totals["mass"][0],
        )

    def review(self, seq: int) -> Ints:
        """Bring the bandwidths up to date, forget a little, and return each node's group."""
        sample = self._sample[:, :seq]
        self._totals["finest"] = scaling.rescale(sample, self._frame, self._positions, self.nodes, seq)
        if not len(self.nodes):
            self._begin(seq)
        standard = self._standard(seq)
        if seq > MEMORY:
            self._forget(standard.smallest)
        self._totals["mass"] = self.nodes["mass"].sum()
        return grouping.group(self.nodes, search.pairwise(self._positions, len(self.nodes)), standard)

    def _standard(self, seq: int) -> Standard:
        mass = self.nodes["mass"]
        total = float(mass.sum())
        # A slow sensor stays with one node for many rows, which then count for less than independent ones.
        by_chance = float(((mass / total) ** 2).sum())
        independence = min((1.01 - float(self._totals["repeats"][0])) / (1.01 - by_chance), 1.0)
        # A cluster needs 30 rows, fewer at the very start, and a few more once memory is full.
        smallest = max(min(30 / independence**2, total / 12), min(total, MEMORY) / 1600)
        return Standard(total, smallest, seq**2 / (seq**2 + SETTLING**2), independence**0.5)

    def _begin(self, seq: int) -> None:
        """Learn the first rows, which waited in the sample until there were enough to scale them by."""
        rows = self._sample[:, :seq].T.copy()
        self._totals["n_nodes"] = 1
        self.nodes["mass"], self.nodes["cluster"] = 1, -1
        with np.errstate(over="ignore"):
            self._positions[:, 0] = np.clip((rows[0] - self._centre) * self._weight, -FARTHEST, FARTHEST)
        self._set_allowances()
        n = len(rows)
        self.learn(rows[1:], 1, np.empty(n, np.int64), np.empty(n), np.empty(n, np.bool_))

    def _forget(self, smallest: float) -> None:
        """Fade old rows as fast as new ones came, but spare quiet clusters: they may come back."""
        nodes = self.nodes
        mass, held, members = nodes["mass"], nodes["held"], grouping.renumber(nodes["cluster"])
        trickle = QUIET * FADING * held
        idle = mass - held < trickle
        quiet = (np.bincount(members, held * idle) > np.bincount(members, held) / 2)[members]
        # A trickle of noise is all that a quiet cluster gets, and learning it would undo the cluster.
        nodes["sleep"] = trickle * quiet
        mass[:] = np.maximum(mass * (1 - np.where(quiet & idle, QUIET_FADING, FADING)), LIGHTEST)
        nodes["wins"] = np.minimum(nodes["wins"], 32 * mass)
        # Once it has faded away, its id retires.
        nodes["cluster"][quiet & (np.bincount(members, mass)[members] < smallest * 0.6)] = -1
        self._set_allowances()

    def _set_allowances(self) -> None:
        mass = np.maximum(self.nodes["mass"], 1)
        self._allowance[: len(mass)] = mass / (mass + 1)

    def positions(self) -> Floats:
        return np.clip(
            self._centre + self._in_input_units(self._positions[:, : len(self.nodes)].T), -LARGEST, LARGEST
        )

    def spreads(self) -> Floats:
        """About how far each node's rows lie from it, in each feature."""
        profile = self._residual / max(float(np.hypot.reduce(self._residual)), 1e-30)
        return self._in_input_units(np.outer(self.nodes["radius"], profile))

    def _in_input_units(self, offsets: Floats | Singles) -> Floats:
        with np.errstate(over="ignore"):
            offsets = offsets / np.where(self._weight > 0, self._weight, np.inf)
        return offsets.clip(-2 * LARGEST, 2 * LARGEST)

    def edges(self) -> Ints:
        nodes = self.nodes
        ends, slots = np.nonzero(nodes["traffic"] * nodes["mass"][:, None] > 0.5)
        return np.column_stack([ends, nodes["neighbours"][ends, slots]])

    def state(self) -> State:
        return {
            "totals": save_records(self._totals),
            "nodes": save_records(self.nodes),
            "positions": self._positions[:, : len(self.nodes)].copy(),
            "sample": self._sample.copy(),
            "centre": self._centre.copy(),
            "weight": self._weight.copy(),
            "residual": self._residual.copy(),
        }

    def load(self, state: State) -> None:
        self._totals = load_records(state["totals"], TOTALS, 1, n_nodes=(0, MAX_NODES), repeats=(0, 1))
        d, n = len(self._centre), len(self.nodes)
        limits = {"cluster": (-1, COUNT), "mass": (LIGHTEST, COUNT), "neighbours": (0, n - 1)}
        self._slots[:n] = load_records(state["nodes"], NODE, n, traffic=(0, 1e6), **limits)
        self._positions[:, :n] = snapshot.array(
            state, "positions", np.float32, (d, n), -2 * FARTHEST, 2 * FARTHEST
        )
        self._sample[:] = snapshot.array(state, "sample", np.float64, (d, SAMPLE_SIZE), -LARGEST, LARGEST)
        self._centre[:] = snapshot.array(state, "centre", np.float64, (d,), -LARGEST, LARGEST)
        self._weight[:] = snapshot.array(state, "weight", np.float64, (d,), 0, LARGEST)
        self._residual[:] = snapshot.array(state, "residual", np.float64, (d,), 0, 1)
        self._set_allowances()
