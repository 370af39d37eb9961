"""The default network: it owns the arrays, calls the kernels, and does the upkeep at each review."""

import math
from typing import Self

import numpy as np

from eddyline import storage
from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.assignments import AssignmentArrays
from eddyline.cae.default import grouping, learning, repeats, scaling, search, skew
from eddyline.cae.default.frozen import FrozenNetwork
from eddyline.cae.default.gaps import GapCriteria
from eddyline.cae.default.search import BLOCK, aligned_zeros
from eddyline.cae.default.state import (
    HORIZON,
    MAX_NODES,
    MAX_VALUE,
    MIN_MASS,
    NODE,
    SAMPLE_SIZE,
    TOTALS,
    Graph,
    Scaling,
    StoredNetwork,
)
from eddyline.cae.ids import AT_ONCE, Patience
from eddyline.cae.schedule import FIRST_REVIEW, QUIET_SECONDS, REVIEW_INTERVAL, SETTLING_ROWS
from eddyline.compiled import Records, kernel

# The share of its mass that a node loses at a review. It balances the rows that arrive between two.
DECAY = REVIEW_INTERVAL / HORIZON
# A node that wins under this share of its usual rows is idle. A cluster of mostly idle nodes is quiet.
IDLE_SHARE = 0.25
QUIET_DECAY = DECAY / 64
# Until `QUIET_SECONDS` have passed, quiet clusters decay only to an equal share of this mass. It leaves most
# of the nodes to the rows that are arriving.
QUIET_MASS = HORIZON / 2

# The budget of nodes. A stream with many clusters gets this many for each, up to `MAX_NODES`.
USUAL_NODES = 256
NODES_PER_CLUSTER = 8
# It is at most this many times the root of the distinct rows, or each node would see too few of them. Fitted.
NODES_PER_ROOT = 2.8
# This many repeats count as new rows, so that a stream of only a few distinct rows has clusters. Fitted.
FREE_REPEATS = 64
# A cluster needs this many independent rows, fewer at the very start, and this share once there are many.
MIN_CLUSTER_ROWS = 25
MIN_CLUSTER_SHARE = 1 / 1600

# A count's variance grows by this power of how often rows repeat. Fitted: it is under 1 because repeats,
# though no new evidence, do settle the nodes.
REPEAT_POWER = 0.85

# A merged id never comes back, so on a long stream one odd review must not be enough to change ids.
SETTLED_PATIENCE = Patience(split=3, merge=3)
# A slow stream fills and empties its gaps as it wanders, so it needs more. Fitted to servers' telemetry.
SLOW_PATIENCE = Patience(split=3, merge=10)
SLOW_INDEPENDENCE = 0.95


@kernel
def _chance_of_repeat(nodes: Records) -> float:
    """The chance that two independent rows have the same winner."""
    total = squares = 0.0
    for k in range(len(nodes)):
        total, squares = total + nodes[k].mass, squares + nodes[k].mass ** 2
    return squares / total**2


class Network:
    """A budget of nodes, which share the rows about evenly and follow the stream as it changes."""

    def __init__(self, graph: Graph, scaling: Scaling, n_rows: int) -> None:
        """The arrays describe the first `n_rows` rows of a stream, and need no spare slots or discounts."""
        self._graph, self._scaling = graph, scaling
        self._reserve_nodes()
        self._reserve_sample(n_rows)

    @classmethod
    def empty(cls, n_features: int) -> Self:
        positions, discounts = np.zeros((n_features, 0), np.float32), np.zeros(0, np.float32)
        graph = Graph(positions, discounts, np.zeros(0, NODE.dtype), np.zeros(1, TOTALS.dtype))
        return cls(graph, Scaling(np.zeros((n_features, 0)), *np.zeros((4, n_features))), 0)

    def _reserve_nodes(self) -> None:
        """Make a slot for each node of the budget."""
        old, n_features = self._graph, len(self._graph.positions)
        n, slots = old.totals["n_nodes"][0], math.ceil(old.totals["budget"][0] / BLOCK) * BLOCK
        positions = aligned_zeros(n_features * slots).reshape(n_features, slots)
        self._graph = Graph(positions, aligned_zeros(slots), np.zeros(slots, NODE.dtype), old.totals)
        self._graph.positions[:, :n] = old.positions[:, :n]
        # NumPy copies records field by field, which is far slower than copying their bytes.
        self._graph.nodes[:n].view(np.uint8)[:] = old.nodes[:n].view(np.uint8)
        self._graph.discounts[:] = np.inf
        self._set_discounts()
        self._graph_arrays = tuple(self._graph)

    def _reserve_sample(self, n_rows: int) -> None:
        old, rows = self._scaling.sample, 1 << max(n_rows - 1, 0).bit_length()
        self._scaling = self._scaling._replace(sample=np.zeros((len(old), min(rows, SAMPLE_SIZE))))
        self._scaling.sample[:, : old.shape[1]] = old
        self._rows_reserved = rows if rows < SAMPLE_SIZE else math.inf
        self._scaling_arrays = tuple(self._scaling)

    @property
    def nodes(self) -> Records:
        return self._graph.nodes[: self._graph.totals["n_nodes"][0]]

    def learn(self, X: Floats, seq: int, out: AssignmentArrays) -> None:
        if seq + len(X) > self._rows_reserved:
            self._reserve_sample(seq + len(X))
        learning.learn(X, seq, self._graph_arrays, self._scaling_arrays, out)

    def nearest(self, X: Floats) -> Ints:
        return search.nearest(X, self._graph_arrays, self._scaling_arrays)

    def frozen(self) -> FrozenNetwork:
        return FrozenNetwork.of(self._graph, self._scaling)

    def review(self, seq: int, seconds: float, n_clusters: int) -> Ints:
        """Bring the bandwidths and the budget up to date, decay the masses, and return each node's group."""
        scaling.rescale(self._graph, self._scaling, seq)
        rows = min(seq, HORIZON)
        distinct = repeats.distinct_rows(self._scaling.sample, min(seq, SAMPLE_SIZE), rows)
        distinct = min(distinct + FREE_REPEATS, rows)
        self._raise_budget(distinct, n_clusters)
        if not len(self.nodes):
            self._learn_first_rows(seq)
        criteria = self._gap_criteria(seq, distinct / rows)
        if seq > HORIZON:
            self._decay(criteria.min_mass, seconds)
        self._graph.totals["mass"] = self.nodes["mass"].sum()
        return grouping.group(self.nodes, search.pairwise(self._graph.positions, len(self.nodes)), criteria)

    def patience(self, seq: int) -> Patience:
        if self._independence() < SLOW_INDEPENDENCE:
            return SLOW_PATIENCE
        return SETTLED_PATIENCE if seq > 2 * SETTLING_ROWS else AT_ONCE

    def _raise_budget(self, distinct_rows: float, n_clusters: int) -> None:
        needed = min(max(NODES_PER_CLUSTER * n_clusters, USUAL_NODES), MAX_NODES)
        budget = min(int(NODES_PER_ROOT * math.sqrt(distinct_rows)), needed)
        if budget > self._graph.totals["budget"][0]:
            self._graph.totals["budget"] = budget
            if budget > len(self._graph.nodes):
                self._reserve_nodes()

    def _independence(self) -> float:
        """Below 1 for a slow sensor, which stays with one node for many rows."""
        by_chance = _chance_of_repeat(self.nodes)
        return min((1.01 - float(self._graph.totals["repeat_rate"][0])) / (1.01 - by_chance), 1.0)

    def _gap_criteria(self, seq: int, distinct_share: float) -> GapCriteria:
        total, independence = float(self.nodes["mass"].sum()), self._independence()
        least_rows = min(MIN_CLUSTER_ROWS / independence**2, total / 12)
        return GapCriteria(
            min_mass=max(least_rows, MIN_CLUSTER_SHARE * min(total, HORIZON)),
            maturity=seq**2 / (seq**2 + SETTLING_ROWS**2),
            independence=independence,
            row_worth=distinct_share * independence**2,
            dispersion=distinct_share**-REPEAT_POWER / independence**2,
            node_mass=total / len(self.nodes),
            min_radius=float(self._graph.totals["min_radius"][0]),
        )

    def _learn_first_rows(self, seq: int) -> None:
        """The first rows wait in the sample until there are enough of them to choose bandwidths from."""
        rows = self._scaling.sample[:, :seq].T.copy()
        self._graph.totals["n_nodes"] = 1
        self.nodes["mass"], self.nodes["cluster"] = 1, -1
        self._graph.positions[:, 0] = search.standardised(rows[0], self._scaling)
        self._set_discounts()
        n = len(rows)
        self.learn(rows[1:], 1, (np.empty(n, np.int64), np.empty(n), np.empty(n, np.bool_)))

    def _decay(self, min_mass: float, seconds: float) -> None:
        """Forget old rows as fast as new ones came. Quiet clusters decay slowly, because they may return."""
        nodes = self.nodes
        mass, before, clusters = nodes["mass"], nodes["reviewed_mass"], grouping.renumber(nodes["cluster"])
        idle_limit = IDLE_SHARE * DECAY * before
        idle = mass - before < idle_limit
        quiet = (np.bincount(clusters, before * idle) > np.bincount(clusters, before) / 2)[clusters]
        # The few rows that a quiet cluster wins are noise, and learning them would pull its nodes apart.
        nodes["rows_to_skip"] = idle_limit * quiet
        nodes["quiet_seconds"] = np.minimum(nodes["quiet_seconds"] + seconds, QUIET_SECONDS) * quiet
        rates = np.where(quiet & idle, QUIET_DECAY, DECAY)
        nodes["reprieve"] = 0
        if (awaited := quiet & (nodes["cluster"] >= 0) & (nodes["quiet_seconds"] < QUIET_SECONDS)).any():
            masses = np.bincount(clusters, mass * awaited)
            rates[awaited & idle & (masses[clusters] <= QUIET_MASS / np.count_nonzero(masses))] = 0
            heaviest = np.zeros(len(masses))
            np.maximum.at(heaviest, clusters, mass)
            nodes["reprieve"][awaited & (mass == heaviest[clusters])] = storage.MAX_COUNT
        mass[:] = np.maximum(mass * (1 - rates), MIN_MASS)
        nodes["wins"] = np.minimum(nodes["wins"], 32 * mass)
        # A quiet cluster that has become too light gives up its id, which is then retired.
        nodes["cluster"][quiet & (np.bincount(clusters, mass)[clusters] < min_mass * 0.6)] = -1
        self._set_discounts()

    def _set_discounts(self) -> None:
        """What `nodes.set_mass` does, for every node at once."""
        mass = np.maximum(self.nodes["mass"], 1)
        self._graph.discounts[: len(mass)] = mass / (mass + 1)

    def positions(self) -> Floats:
        offsets = self._unstandardised(self._graph.positions[:, : len(self.nodes)].T)
        return skew.expanded(self._scaling.centre + offsets, self._scaling.knees)

    def spreads(self) -> Floats:
        """About how far each node's rows lie from it, in each feature."""
        residual = self._scaling.residual
        direction = residual / max(float(np.hypot.reduce(residual)), 1e-30)
        spreads, knees = self._unstandardised(np.outer(self.nodes["radius"], direction)), self._scaling.knees
        # On a log scale a spread is relative to the level.
        with np.errstate(over="ignore"):
            return np.minimum(spreads * np.where(knees > 0, abs(self.positions()) + knees, 1), 2 * MAX_VALUE)

    def _unstandardised(self, offsets: Floats | Singles) -> Floats:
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
        nodes, (sample, knees, centre, inverse_bandwidth, residual) = self.nodes, self._scaling
        stored = StoredNetwork(
            totals=self._graph.totals,
            nodes=nodes,
            positions=self._graph.positions[:, : len(nodes)].copy(),
            sample=sample[:, :n_rows].copy(),
            knees=knees.copy(),
            centre=centre.copy(),
            inverse_bandwidth=inverse_bandwidth.copy(),
            residual=residual.copy(),
        )
        return storage.save(stored)

    @classmethod
    def from_state(cls, state: storage.Tree, n_features: int, n_rows: int) -> Self:
        stored = storage.load(StoredNetwork, state, features=n_features, sampled=min(n_rows, SAMPLE_SIZE))
        storage.require(n_rows >= FIRST_REVIEW or not len(stored.nodes), "its nodes came too early")
        # Making room in a network of one node would remove the winner.
        storage.require(not len(stored.nodes) or stored.totals["budget"][0] > 1, "its budget is too small")
        graph = Graph(stored.positions, np.zeros(0, np.float32), stored.nodes, stored.totals)
        statistics = stored.knees, stored.centre, stored.inverse_bandwidth, stored.residual
        return cls(graph, Scaling(stored.sample, *(values.copy() for values in statistics)), n_rows)
