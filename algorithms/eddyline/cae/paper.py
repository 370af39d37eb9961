"""The published network: its arrays, which grow as it does, and its connected components."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae import paper_steps as steps
from eddyline.cae.paper_steps import FEWEST_ACTIVE, LARGEST, MOST_ACTIVE, MOST_NODES
from eddyline.cae.records import COUNT, load_records, save_records
from eddyline.compiled import Records
from eddyline.icd3 import snapshot
from eddyline.icd3.snapshot import State

# Rows to a kernel call, and so the spare room that the arrays keep.
BLOCK = 128
BANDWIDTH = (1e-200, 1e200)


class PaperNetwork:
    def __init__(self, n_features: int) -> None:
        self._positions = np.zeros((0, n_features))
        self._cholesky = np.zeros((0, 0))
        self._slots = np.zeros(0, steps.NODE)
        self._edges = np.zeros(0, steps.EDGE)
        self._totals = np.zeros(1, steps.TOTALS)
        self._totals["bandwidth"] = 1

    @property
    def nodes(self) -> Records:
        return self._slots[: self._count("n_nodes")]

    def _count(self, name: str) -> int:
        return int(self._totals[name][0])

    def learn(self, X: Floats, seq: int, clusters: Ints, distances: Floats, novel: Mask) -> None:
        for start in range(0, len(X), BLOCK):
            rows = slice(start, start + BLOCK)
            self._make_room()
            arrays = self._positions, self._cholesky, self._slots, self._edges, self._totals
            steps.learn(
                X[rows].clip(-LARGEST, LARGEST),
                seq + start,
                *arrays,
                clusters[rows],
                distances[rows],
                novel[rows],
            )

    def _make_room(self) -> None:
        n = self._count("n_nodes") + BLOCK
        self._positions = _at_least(self._positions, n)
        self._slots = _at_least(self._slots, n)
        self._edges = _at_least(self._edges, self._count("n_edges") + BLOCK)
        if self._count("n_active"):
            self._cholesky = np.zeros((0, 0))
        elif len(self._cholesky) < n:
            self._cholesky = np.pad(self._cholesky, (0, n + BLOCK - len(self._cholesky)))

    def nearest(self, X: Floats) -> Ints:
        return steps.nearest(X.clip(-LARGEST, LARGEST), self.positions(), self._totals["bandwidth"][0])

    def review(self, seq: int) -> Ints:
        """Each node's connected component. An isolated node is one too."""
        n, edges = len(self.nodes), self.edges()
        graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n, n))
        return np.asarray(connected_components(graph, directed=False)[1], np.int64)

    def positions(self) -> Floats:
        return self._positions[: len(self.nodes)].clip(-LARGEST, LARGEST)

    def spreads(self) -> Floats:
        """The paper's nodes are points."""
        return np.zeros_like(self.positions())

    def edges(self) -> Ints:
        edges = self._edges[: self._count("n_edges")]
        return np.column_stack([edges["first"], edges["second"]])

    def state(self) -> State:
        n_factored = 0 if self._count("n_active") else len(self.nodes)
        return {
            "totals": save_records(self._totals),
            "nodes": save_records(self.nodes),
            "edges": save_records(self._edges[: self._count("n_edges")]),
            "positions": self.positions(),
            "cholesky": self._cholesky[:n_factored, :n_factored].copy(),
        }

    def load(self, state: State) -> None:
        limits = {"n_nodes": (0, MOST_NODES), "n_active": (0, MOST_ACTIVE), "log_diversity": (-COUNT, COUNT)}
        self._totals = load_records(state["totals"], steps.TOTALS, 1, bandwidth=BANDWIDTH, **limits)
        n, n_active = self._count("n_nodes"), self._count("n_active")
        snapshot.require(n_active >= FEWEST_ACTIVE if n_active else n < MOST_ACTIVE, "λ is out of range")
        self._slots = load_records(
            state["nodes"], steps.NODE, n, cluster=(-1, COUNT), mass=(1, COUNT), bandwidth=BANDWIDTH
        )
        self._edges = load_records(
            state["edges"], steps.EDGE, self._count("n_edges"), first=(0, n - 1), second=(0, n - 1)
        )
        shape, n_factored = (n, self._positions.shape[1]), 0 if n_active else n
        self._positions = snapshot.array(state, "positions", np.float64, shape, -LARGEST, LARGEST).copy()
        self._cholesky = snapshot.array(state, "cholesky", np.float64, (n_factored, n_factored), -2, 2).copy()


def _at_least(array: NDArray[Any], length: int) -> NDArray[Any]:
    if len(array) >= length:
        return array
    return np.concatenate([array, np.zeros((length + BLOCK - len(array), *array.shape[1:]), array.dtype)])
