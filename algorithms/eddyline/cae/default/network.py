"""The default network: it owns the arrays, calls the kernels, and does the upkeep at each review."""

import math
from typing import Self

import numpy as np

from eddyline import storage
from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.assignments import AssignmentArrays
from eddyline.cae.default import grouping, learning, scaling, search
from eddyline.cae.default.borders import GapCriteria
from eddyline.cae.default.search import BLOCK, aligned_zeros
from eddyline.cae.default.state import (
    HORIZON,
    MAX_NODES,
    MAX_POSITION,
    MAX_VALUE,
    MIN_MASS,
    NODE,
    SAMPLE_SIZE,
    TOTALS,
    Graph,
    Scaling,
    StoredNetwork,
)
from eddyline.cae.schedule import FIRST_REVIEW, REVIEW_INTERVAL, SETTLING_ROWS
from eddyline.compiled import Records

# The share of its mass that a node loses at a review. It balances the rows that arrive between two.
DECAY = REVIEW_INTERVAL / HORIZON
# A node that wins under this share of its usual rows is idle. A cluster of mostly idle nodes is quiet.
IDLE_SHARE = 0.25
QUIET_DECAY = DECAY / 64


class Network:
    """At most `MAX_NODES` nodes, which share the rows about evenly and follow the stream as it changes."""

    def __init__(self, graph: Graph, scaling: Scaling, n_rows: int) -> None:
        """The arrays describe the first `n_rows` rows of a stream, and need no spare slots or discounts."""
        self._graph, self._scaling = graph, scaling
        self._reserve(n_rows)

    @classmethod
    def empty(cls, n_features: int) -> Self:
        positions, discounts = np.zeros((n_features, 0), np.float32), np.zeros(0, np.float32)
        graph = Graph(positions, discounts, np.zeros(0, NODE.dtype), np.zeros(1, TOTALS.dtype))
        centre, inverse_bandwidth, residual = np.zeros((3, n_features))
        return cls(graph, Scaling(np.zeros((n_features, 0)), centre, inverse_bandwidth, residual), 0)

    def _reserve(self, n_rows: int) -> None:
        """Grow the arrays to suit this many rows. A row adds at most one node and one row of the sample."""
        rows = 1 << max(n_rows - 1, 0).bit_length()
        slots = min(math.ceil(rows / BLOCK) * BLOCK, MAX_NODES) if rows >= FIRST_REVIEW else 0
        old, sample, n = self._graph, self._scaling.sample, self._graph.totals["n_nodes"][0]
        n_features = len(sample)

        positions = aligned_zeros(n_features * slots).reshape(n_features, slots)
        self._graph = Graph(positions, aligned_zeros(slots), np.zeros(slots, NODE.dtype), old.totals)
        self._graph.positions[:, :n] = old.positions[:, :n]
        # NumPy copies records field by field, which is far slower than copying their bytes.
        self._graph.nodes[:n].view(np.uint8)[:] = old.nodes[:n].view(np.uint8)
        self._graph.discounts[:] = np.inf
        self._set_discounts()

        self._scaling = self._scaling._replace(sample=np.zeros((n_features, min(rows, SAMPLE_SIZE))))
        self._scaling.sample[:, : sample.shape[1]] = sample

        self._rows_reserved = rows if rows < max(MAX_NODES, SAMPLE_SIZE) else math.inf
        self._graph_arrays, self._scaling_arrays = tuple(self._graph), tuple(self._scaling)

    @property
    def nodes(self) -> Records:
        return self._graph.nodes[: self._graph.totals["n_nodes"][0]]

    def learn(self, X: Floats, seq: int, out: AssignmentArrays) -> None:
        if seq + len(X) > self._rows_reserved:
            self._reserve(seq + len(X))
        learning.learn(X, seq, self._graph_arrays, self._scaling_arrays, out)

    def nearest(self, X: Floats) -> Ints:
        return search.nearest(X, self._graph_arrays, self._scaling_arrays)

    def review(self, seq: int) -> Ints:
        """Bring the bandwidths up to date, decay the masses, and return each node's group."""
        scaling.rescale(self._graph, self._scaling, seq)
        if not len(self.nodes):
            self._learn_first_rows(seq)
        criteria = self._gap_criteria(seq)
        if seq > HORIZON:
            self._decay(criteria.min_mass)
        self._graph.totals["mass"] = self.nodes["mass"].sum()
        return grouping.group(self.nodes, search.pairwise(self._graph.positions, len(self.nodes)), criteria)

    def _gap_criteria(self, seq: int) -> GapCriteria:
        mass = self.nodes["mass"]
        total = float(mass.sum())
        # A slow sensor stays with one node for many rows, which then count for less than independent ones.
        by_chance = float(((mass / total) ** 2).sum())
        independence = min((1.01 - float(self._graph.totals["repeat_rate"][0])) / (1.01 - by_chance), 1.0)
        # A cluster needs 30 rows: fewer at the very start, and a few more once the stream fills the horizon.
        min_mass = max(min(30 / independence**2, total / 12), min(total, HORIZON) / 1600)
        return GapCriteria(total, min_mass, seq**2 / (seq**2 + SETTLING_ROWS**2), independence**0.5)

    def _learn_first_rows(self, seq: int) -> None:
        """The first rows wait in the sample until there are enough of them to choose bandwidths from."""
        rows = self._scaling.sample[:, :seq].T.copy()
        self._graph.totals["n_nodes"] = 1
        self.nodes["mass"], self.nodes["cluster"] = 1, -1
        with np.errstate(over="ignore"):
            position = (rows[0] - self._scaling.centre) * self._scaling.inverse_bandwidth
        self._graph.positions[:, 0] = position.clip(-MAX_POSITION, MAX_POSITION)
        self._set_discounts()
        n = len(rows)
        self.learn(rows[1:], 1, (np.empty(n, np.int64), np.empty(n), np.empty(n, np.bool_)))

    def _decay(self, min_mass: float) -> None:
        """Forget old rows as fast as new ones came. Quiet clusters decay slowly, because they may return."""
        nodes = self.nodes
        mass, before, clusters = nodes["mass"], nodes["reviewed_mass"], grouping.renumber(nodes["cluster"])
        idle_limit = IDLE_SHARE * DECAY * before
        idle = mass - before < idle_limit
        quiet = (np.bincount(clusters, before * idle) > np.bincount(clusters, before) / 2)[clusters]
        # The few rows that a quiet cluster wins are noise, and learning them would pull its nodes apart.
        nodes["rows_to_skip"] = idle_limit * quiet
        mass[:] = np.maximum(mass * (1 - np.where(quiet & idle, QUIET_DECAY, DECAY)), MIN_MASS)
        nodes["wins"] = np.minimum(nodes["wins"], 32 * mass)
        # A quiet cluster that has become too light gives up its id, which is then retired.
        nodes["cluster"][quiet & (np.bincount(clusters, mass)[clusters] < min_mass * 0.6)] = -1
        self._set_discounts()

    def _set_discounts(self) -> None:
        """What `nodes.set_mass` does, for every node at once."""
        mass = np.maximum(self.nodes["mass"], 1)
        self._graph.discounts[: len(mass)] = mass / (mass + 1)

    def positions(self) -> Floats:
        offsets = self._in_input_units(self._graph.positions[:, : len(self.nodes)].T)
        return np.clip(self._scaling.centre + offsets, -MAX_VALUE, MAX_VALUE)

    def spreads(self) -> Floats:
        """About how far each node's rows lie from it, in each feature."""
        residual = self._scaling.residual
        direction = residual / max(float(np.hypot.reduce(residual)), 1e-30)
        return self._in_input_units(np.outer(self.nodes["radius"], direction))

    def _in_input_units(self, offsets: Floats | Singles) -> Floats:
        inverse_bandwidth = self._scaling.inverse_bandwidth
        with np.errstate(over="ignore"):
            offsets = offsets / np.where(inverse_bandwidth > 0, inverse_bandwidth, np.inf)
        return offsets.clip(-2 * MAX_VALUE, 2 * MAX_VALUE)

    def edges(self) -> Ints:
        """The pairs of nodes whose edge weighs more than half a row."""
        nodes = self.nodes
        ends, slots = np.nonzero(nodes["edge_weights"] * nodes["mass"][:, None] > 0.5)
        return np.column_stack([ends, nodes["neighbours"][ends, slots]])

    def state(self, n_rows: int) -> storage.Tree:
        nodes, (sample, centre, inverse_bandwidth, residual) = self.nodes, self._scaling
        stored = StoredNetwork(
            totals=self._graph.totals,
            nodes=nodes,
            positions=self._graph.positions[:, : len(nodes)].copy(),
            sample=sample[:, :n_rows].copy(),
            centre=centre.copy(),
            inverse_bandwidth=inverse_bandwidth.copy(),
            residual=residual.copy(),
        )
        return storage.save(stored)

    @classmethod
    def from_state(cls, state: storage.Tree, n_features: int, n_rows: int) -> Self:
        stored = storage.load(StoredNetwork, state, features=n_features, sampled=min(n_rows, SAMPLE_SIZE))
        # The arrays are sized by the rows, and the kernels do not check their indices.
        most_nodes = n_rows if n_rows >= FIRST_REVIEW else 0
        storage.require(len(stored.nodes) <= most_nodes, "there are too many nodes for the rows")
        graph = Graph(stored.positions, np.zeros(0, np.float32), stored.nodes, stored.totals)
        statistics = stored.centre.copy(), stored.inverse_bandwidth.copy(), stored.residual.copy()
        return cls(graph, Scaling(stored.sample, *statistics), n_rows)
