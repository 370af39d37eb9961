"""The published network: its arrays, which grow as it does, and its connected components."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eddyline import storage
from eddyline.arrays import Floats, Ints
from eddyline.cae.assignments import AssignmentArrays
from eddyline.cae.ids import AT_ONCE, Patience
from eddyline.cae.paper import learning
from eddyline.cae.paper.state import EDGE, MAX_VALUE, NODE, TOTALS, Graph
from eddyline.compiled import Records

# The most rows in one kernel call. Each may add a node and an edge, so this bounds the spare slots.
BLOCK = 128


class PaperNetwork:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @classmethod
    def empty(cls, n_features: int) -> Self:
        totals = np.zeros(1, TOTALS.dtype)
        totals["bandwidth"] = 1
        nodes, edges = np.zeros(0, NODE.dtype), np.zeros(0, EDGE.dtype)
        return cls(Graph(totals, nodes, edges, np.zeros((0, n_features)), np.zeros((0, 0))))

    @property
    def nodes(self) -> Records:
        return self._graph.nodes[: self._count("n_nodes")]

    def _count(self, name: str) -> int:
        return int(self._graph.totals[name][0])

    def learn(self, X: Floats, seq: int, out: AssignmentArrays) -> None:
        clusters, distances, novel = out
        for start in range(0, len(X), BLOCK):
            rows = slice(start, start + BLOCK)
            block = X[rows].clip(-MAX_VALUE, MAX_VALUE)
            self._reserve(len(block))
            learning.learn(block, seq + start, self._graph[:], (clusters[rows], distances[rows], novel[rows]))

    def _reserve(self, n_rows: int) -> None:
        """Make sure of a spare node and a spare edge for each of this many rows."""
        totals, nodes, edges, positions, cholesky = self._graph
        n, n_edges = self._count("n_nodes") + n_rows, self._count("n_edges") + n_rows
        n_factored = 0 if self._count("n_active") else n
        if len(cholesky) and not n_factored:
            cholesky = np.zeros((0, 0))
        elif len(nodes) >= n and len(edges) >= n_edges and len(cholesky) >= n_factored:
            return
        nodes, positions, edges = _at_least(nodes, n), _at_least(positions, n), _at_least(edges, n_edges)
        if len(cholesky) < n_factored:
            cholesky = np.pad(cholesky, (0, len(nodes) - len(cholesky)))
        self._graph = Graph(totals, nodes, edges, positions, cholesky)

    def nearest(self, X: Floats) -> Ints:
        bandwidth = self._graph.totals["bandwidth"][0]
        return learning.nearest(X.clip(-MAX_VALUE, MAX_VALUE), self.positions(), bandwidth)

    def review(self, seq: int, seconds: float, n_clusters: int) -> Ints:
        """Each node's connected component. An isolated node is one too."""
        n, edges = len(self.nodes), self.edges()
        graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n, n))
        return np.asarray(connected_components(graph, directed=False)[1], np.int64)

    def patience(self, seq: int) -> Patience:
        return AT_ONCE

    def positions(self) -> Floats:
        return self._graph.positions[: len(self.nodes)].clip(-MAX_VALUE, MAX_VALUE)

    def spreads(self) -> Floats:
        """The paper's nodes are points."""
        return np.zeros_like(self.positions())

    def edges(self) -> Ints:
        edges = self._graph.edges[: self._count("n_edges")]
        return np.column_stack([edges["first"], edges["second"]])

    def state(self, n_rows: int) -> storage.Tree:
        n_factored = 0 if self._count("n_active") else len(self.nodes)
        edges = self._graph.edges[: self._count("n_edges")]
        cholesky = self._graph.cholesky[:n_factored, :n_factored].copy()
        return storage.save(Graph(self._graph.totals, self.nodes, edges, self.positions(), cholesky))

    @classmethod
    def from_state(cls, state: storage.Tree, n_features: int, n_rows: int) -> Self:
        graph = storage.load(Graph, state, features=n_features)
        return cls(graph._replace(positions=graph.positions.copy(), cholesky=graph.cholesky.copy()))


def _at_least(array: NDArray[Any], length: int) -> NDArray[Any]:
    """The array, or a longer copy. A copy has slots to spare, so that the next rows need no new one."""
    if len(array) >= length:
        return array
    extra = length + min(length, BLOCK) - len(array)
    return np.concatenate([array, np.zeros((extra, *array.shape[1:]), array.dtype)])
