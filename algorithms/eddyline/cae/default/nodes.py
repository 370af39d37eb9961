"""Changes to the default network's nodes and edges, and how room is made for a new node."""

import math

import numpy as np

from eddyline.cae.default.search import index_of, rank
from eddyline.cae.default.state import HORIZON, MAX_EDGES, Graph
from eddyline.compiled import Record, step

# Added to edge weights in `connect`, so that an unused edge ranks after the one being looked for.
TINY = np.float32(1e-30)


@step
def set_mass(graph: Graph, k: int, mass: float) -> None:
    """Set a node's mass, and the discount on its loss that follows from it.

    The mean of m rows has an error of 1/m of their variance, which inflates its loss by (m + 1) / m. Without
    the discount a new node would never win in many dimensions, where any two rows are far apart.
    """
    graph.nodes[k].mass = mass
    graph.discounts[k] = max(mass, 1.0) / (max(mass, 1.0) + 1.0)


@step
def clipped_difference(a: np.float32, b: np.float32) -> np.float32:
    """a - b, limited to one bandwidth so that an outlier cannot drag a node away."""
    return min(max(a - b, np.float32(-1)), np.float32(1))


@step
def connect(node: Record, other: int, weight: float) -> None:
    """Add weight to an edge. A new edge replaces the weakest and inherits its weight, to keep the total."""
    least = np.uint32(0xFFFFFFFF)
    for e in range(MAX_EDGES):
        is_wanted = node.neighbours[e] == other
        least = min(least, rank(np.float32(0) if is_wanted else node.edge_weights[e] + TINY, e))
    slot = index_of(least)
    node.neighbours[slot] = other
    node.edge_weights[slot] += weight


@step
def age_edges(node: Record, rate: float) -> None:
    """Eq. 21 and Algorithm 5. Edges decay only when their node wins, so a quiet region keeps them."""
    for e in range(MAX_EDGES):
        decayed = node.edge_weights[e] * np.float32(1 - rate)
        node.edge_weights[e] = decayed if decayed > np.float32(1e-9) else np.float32(0)


@step
def redirect(node: Record, old: int, new: int, keep_weight: bool) -> None:
    """Point a node's edges to `old` at `new` instead."""
    # Most nodes have no such edge. This first loop has no branch, so it vectorises and finds that quickly.
    found = False
    for e in range(MAX_EDGES):
        found |= node.neighbours[e] == np.int16(old)
    for e in range(MAX_EDGES if found else 0):
        if node.neighbours[e] == old:
            node.neighbours[e] = new
            node.edge_weights[e] *= keep_weight


@step
def least_useful(graph: Graph, seq: int, protected: int) -> int:
    """The node whose removal would add least error. A young node's utility is scaled up for its age."""
    chosen, least = 0, math.inf
    for k in range(graph.totals[0].n_nodes):
        node = graph.nodes[k]
        utility = (node.mass * node.gain) ** 2 + node.reprieve
        # The age can only raise the utility, so most nodes need no division.
        if utility < least and k != protected:
            utility *= max(1.0, min(seq, HORIZON) / (seq - node.created_at + 1))
            if utility < least:
                chosen, least = k, utility
    return chosen


@step
def remove_node(graph: Graph, removed: int) -> None:
    """Merge a node and its edges into its most strongly linked neighbour in the same cluster, if any."""
    nodes, positions = graph.nodes, graph.positions
    old = nodes[removed]
    target, most = removed, np.float32(0)
    for e in range(MAX_EDGES):
        if old.edge_weights[e] > most and nodes[old.neighbours[e]].cluster == old.cluster:
            target, most = int(np.int64(old.neighbours[e])), old.edge_weights[e]
    if target != removed:
        new = nodes[target]
        share = old.mass / (old.mass + new.mass)
        age_edges(new, share)
        for e in range(MAX_EDGES):
            if old.edge_weights[e] > 0 and old.neighbours[e] != target:
                connect(new, int(np.int64(old.neighbours[e])), share * old.edge_weights[e])
        squared_distance = 0.0
        for j in range(len(positions)):
            difference = clipped_difference(positions[j, removed], positions[j, target])
            positions[j, target] += share * difference
            squared_distance += float(difference) ** 2
        # The radius has to cover both nodes' rows, or the merged node would look like a peak of density.
        within = (1 - share) * new.radius**2 + share * old.radius**2
        new.radius = math.sqrt(within + share * (1 - share) * squared_distance)
        new.reviewed_mass += old.reviewed_mass
        set_mass(graph, target, new.mass + old.mass)
    for k in range(graph.totals[0].n_nodes):
        redirect(nodes[k], removed, target, k != target and target != removed)


@step
def make_room(graph: Graph, seq: int, protected: int) -> int:
    """The slot for a new node: the next spare one, or else that of the least useful node.

    The protected node keeps its slot, but the removed node may be merged into it. That changes its position,
    mass, radius and edges.
    """
    totals = graph.totals[0]
    n: int = totals.n_nodes
    if n < totals.budget:
        totals.n_nodes += 1
        return n
    removed = least_useful(graph, seq, protected)
    remove_node(graph, removed)
    return removed
