"""A copy of the network that labels rows without learning them, so a label depends on its row alone."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.cae.assignments import AssignmentArrays, Assignments
from eddyline.cae.default.learning import mean_distance, vigilance
from eddyline.cae.default.search import (
    BLOCK,
    aligned_zeros,
    any_skewed,
    find_winners,
    labelling_node,
    loss,
    scratch_arrays,
    standardise,
)
from eddyline.cae.default.state import MAX_POSITION, MAX_VALUE, NODE, TOTALS, Graph, Scaling
from eddyline.compiled import Records, kernel, step
from eddyline.storage import MAX_COUNT, Array, require


@dataclass
class FrozenNetwork:
    totals: Annotated[Records, TOTALS]
    positions: Annotated[Singles, Array("features", "nodes", low=-2 * MAX_POSITION, high=2 * MAX_POSITION)]
    discounts: Annotated[Singles, Array("nodes", low=0, high=1)]
    clusters: Annotated[Ints, Array("nodes", low=-1, high=MAX_COUNT)]
    radii: Annotated[Floats, Array("nodes", low=0, high=MAX_COUNT)]
    knees: Annotated[Floats, Array("features", low=0, high=MAX_VALUE)]
    centre: Annotated[Floats, Array("features", low=-MAX_VALUE, high=MAX_VALUE)]
    inverse_bandwidth: Annotated[Floats, Array("features", low=0, high=MAX_VALUE)]
    _arrays: tuple[tuple[Any, ...], tuple[Any, ...]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        width, n = self.positions.shape
        require(0 < n == self.totals["n_nodes"][0] <= self.totals["budget"][0], "the count of nodes is wrong")
        slots = math.ceil(n / BLOCK) * BLOCK
        positions, discounts = aligned_zeros(width * slots).reshape(width, slots), aligned_zeros(slots)
        positions[:, :n], discounts[:n], discounts[n:] = self.positions, self.discounts, np.inf
        nodes = np.zeros(slots, NODE.dtype)
        nodes["cluster"][:n], nodes["radius"][:n] = self.clusters, self.radii
        scaling = Scaling(np.zeros((width, 0)), self.knees, self.centre, self.inverse_bandwidth, self.centre)
        self._arrays = tuple(Graph(positions, discounts, nodes, self.totals)), tuple(scaling)

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling) -> Self:
        n = graph.totals["n_nodes"][0]
        nodes = (
            graph.positions[:, :n],
            graph.discounts[:n],
            *(graph.nodes[k][:n] for k in ("cluster", "radius")),
        )
        arrays: tuple[Any, ...] = (
            graph.totals,
            *nodes,
            scaling.knees,
            scaling.centre,
            scaling.inverse_bandwidth,
        )
        return cls(*(array.copy() for array in arrays))

    def label(self, X: Floats) -> Assignments:
        """NaN is a missing value."""
        if X.ndim != 2 or X.shape[1] != len(self.positions):
            raise ValueError(f"expected rows of {len(self.positions)} features, not the shape {X.shape}")
        out = np.empty(len(X), np.int64), np.empty(len(X)), np.empty(len(X), np.bool_)
        _label(X, *self._arrays, out)
        return Assignments._make(out)


@step
def fill_from_nearest_node(x: Floats, graph: Graph, z: Singles, losses: Singles) -> None:
    """Give the missing features the position of the node that is nearest in the others."""
    n, nearest = graph.totals[0].n_nodes, 0
    for k in range(n):
        losses[k] = 0
    for j in range(len(z)):
        for k in range(n if x[j] == x[j] else 0):
            losses[k] += loss(z[j], graph.positions[j, k])
    for k in range(n):
        nearest = k if losses[k] < losses[nearest] else nearest
    for j in range(len(z)):
        z[j] = z[j] if x[j] == x[j] else graph.positions[j, nearest]


@step
def label_rows(
    X: Floats, graph: Graph, scaling: Scaling, out: Assignments, z: Singles, losses: Singles
) -> None:
    totals, has_skewed = graph.totals[0], any_skewed(scaling)
    for i in range(len(X)):
        standardise(X[i], scaling, has_skewed, z)
        is_incomplete = False
        for j in range(len(z)):
            is_incomplete |= X[i, j] != X[i, j]
        if is_incomplete:
            fill_from_nearest_node(X[i], graph, z, losses)
        first, second = find_winners(z, graph.positions, graph.discounts, totals.n_nodes, losses)
        out.clusters[i] = graph.nodes[labelling_node(graph, first, second)].cluster
        out.distances[i] = mean_distance(graph, losses, first)
        out.novel[i] = math.sqrt(losses[first]) > vigilance(graph.nodes[first], totals)


@kernel
def _label(X: Floats, graph: tuple[Any, ...], scaling: tuple[Any, ...], out: AssignmentArrays) -> None:
    named_graph = Graph(*graph)
    z, losses = scratch_arrays(named_graph)
    label_rows(X, named_graph, Scaling(*scaling), Assignments(*out), z, losses)
