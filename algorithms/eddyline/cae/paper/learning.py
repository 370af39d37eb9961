"""What the published network does with each row, with one function for each step of the paper."""

import math
from typing import Any

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.cae.assignments import AssignmentArrays, Assignments
from eddyline.cae.paper.state import MAX_ACTIVE, MAX_NODES, MIN_ACTIVE, Graph
from eddyline.compiled import Record, kernel


@kernel
def cim(x: Floats, y: Floats, bandwidth: float) -> float:
    """The correntropy-induced metric with a Gaussian kernel."""
    correntropy = 0.0
    for j in range(len(x)):
        correntropy += math.exp(-0.5 * ((x[j] - y[j]) / bandwidth) ** 2)
    return math.sqrt(1 - correntropy / len(x))


@kernel
def median(ordered: Floats) -> float:
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


@kernel
def silverman(positions: Floats, chosen: Ints) -> float:
    """Eqs. 7 and 10: the median over the features of Silverman's bandwidth for the chosen nodes."""
    n, d = len(chosen), positions.shape[1]
    deviations = np.empty(d)
    for j in range(d):
        # Measured from one of the values, a constant feature's deviation is exactly zero.
        origin, mean, squares = positions[chosen[0], j], 0.0, 0.0
        for k in chosen:
            mean += (positions[k, j] - origin) / n
        for k in chosen:
            squares += (positions[k, j] - origin - mean) ** 2
        deviations[j] = math.sqrt(squares / (n - 1)) or 1e-6
    deviations.sort()
    return float((4 / (2 + d) / n) ** (1 / (4 + d)) * median(deviations))


@kernel
def log_diversity_gain(positions: Floats, cholesky: Floats, k: int, bandwidth: float) -> float:
    """Eqs. 8-9: what node k adds to the log determinant, from one more row of its Cholesky factor."""
    pivot = math.e
    for i in range(k):
        value = math.exp(1 - cim(positions[k], positions[i], bandwidth))
        for j in range(i):
            value -= cholesky[k, j] * cholesky[i, j]
        cholesky[k, i] = value / cholesky[i, i]
        pivot -= cholesky[k, i] ** 2
    if not pivot > 1e-12:
        return -math.inf
    cholesky[k, k] = math.sqrt(pivot)
    return math.log(pivot)


@kernel
def estimate_diversity(graph: Graph) -> None:
    """Algorithm 2: λ/2 is the number of nodes at which the determinant falls below 1e-6."""
    positions, cholesky, totals = graph.positions, graph.cholesky, graph.totals[0]
    n = totals.n_nodes
    if n == MIN_ACTIVE:
        totals.bandwidth = silverman(positions, np.arange(n))
    for k in range(0 if n == MIN_ACTIVE else n - 1, n):
        totals.log_diversity += log_diversity_gain(positions, cholesky, k, totals.bandwidth)
        if totals.log_diversity == -math.inf:
            break
    if totals.log_diversity < math.log(1e-6) or n >= MAX_ACTIVE:
        totals.n_active, totals.log_diversity = n, 0


@kernel
def find_winners(
    x: Floats, positions: Floats, bandwidth: float, skipped: int
) -> tuple[int, float, int, float]:
    """Eqs. 12-15: the two nearest nodes and their CIMs."""
    first, second, least, next_least = 0, 0, math.inf, math.inf
    scale, cutoff = math.sqrt(0.5) / bandwidth, math.inf
    for k in range(len(positions)):
        # 1 - exp(-t) is at least 0.63 min(t, 1), which rules out most nodes without an exponential.
        bound = 0.0
        for j in range(len(x)):
            bound += min(((x[j] - positions[k, j]) * scale) ** 2, 1.0)
        if bound > cutoff or k == skipped:
            continue
        distance = cim(x, positions[k], bandwidth)
        if distance < least:
            first, second, least, next_least = k, first, distance, least
        elif distance < next_least:
            second, next_least = k, distance
        cutoff = len(x) * next_least**2 / 0.63
    return first, least, second, next_least


@kernel
def set_threshold(graph: Graph) -> None:
    """Eq. 11: the mean CIM from each of the λ/2 nodes to its nearest neighbour."""
    positions, nodes, totals = graph.positions, graph.nodes, graph.totals[0]
    n = totals.n_nodes
    totals.bandwidth, totals.threshold = silverman(positions, np.arange(n)), 0
    for k in range(n):
        nodes[k].bandwidth = totals.bandwidth
        totals.threshold += find_winners(positions[k], positions[:n], totals.bandwidth, k)[1] / n


@kernel
def average_bandwidth(graph: Graph) -> None:
    nodes, totals = graph.nodes, graph.totals[0]
    totals.bandwidth = 0
    for k in range(totals.n_nodes):
        totals.bandwidth += nodes[k].bandwidth / totals.n_nodes


@kernel
def create_node(graph: Graph, x: Floats, cluster: int, seq: int) -> None:
    """Case I. While there are fewer than λ/2 nodes, every row becomes one without a vigilance test."""
    positions, nodes, totals = graph.positions, graph.nodes, graph.totals[0]
    k = totals.n_nodes
    totals.n_nodes += 1
    for j in range(len(x)):
        positions[k, j] = x[j]
    node = nodes[k]
    node.cluster, node.mass, node.reviewed_mass = cluster, 1, 0
    node.last_active, node.bandwidth = seq, totals.bandwidth
    if 0 < totals.n_active <= k:
        idle = np.array([seq - nodes[i].last_active for i in range(k + 1)])
        node.bandwidth = silverman(positions, np.argsort(idle)[: totals.n_active])
        average_bandwidth(graph)


@kernel
def move_node(x: Floats, position: Floats, rate: float) -> None:
    """Eqs. 20 and 22."""
    for j in range(len(x)):
        position[j] += rate * (x[j] - position[j])


@kernel
def age_limit(ages: Floats, totals: Record) -> float:
    """Algorithm 4. The quartiles are the medians of the ages strictly below and above the median."""
    ages.sort()
    below, above = np.searchsorted(ages, median(ages)), np.searchsorted(ages, median(ages), side="right")
    if below == 0 or above == len(ages):
        return math.inf
    outlying = 2 * median(ages[above:]) - median(ages[:below])
    return float((totals.deleted_age + outlying * len(ages)) / (totals.n_deleted + len(ages)))


@kernel
def update_edges(graph: Graph, x: Floats, first: int, second: int) -> None:
    """Eqs. 21-23 and Algorithm 5. `second` is -1 in Case II."""
    positions, nodes, edges, totals = graph.positions, graph.nodes, graph.edges, graph.totals[0]
    own = [e for e in range(totals.n_edges) if edges[e].first == first or edges[e].second == first]
    joined = second < 0
    for e in own:
        neighbour = edges[e].first + edges[e].second - first
        edges[e].age = 1 if neighbour == second else edges[e].age + 1
        joined |= neighbour == second
        if second >= 0:
            move_node(x, positions[neighbour], 1 / (10 * nodes[neighbour].mass))
    if not joined:
        edge = edges[totals.n_edges]
        edge.first, edge.second, edge.age = first, second, 1
        own.append(totals.n_edges)
        totals.n_edges += 1
    if len(own) > 1:
        limit = age_limit(np.array([float(edges[e].age) for e in own]), totals)
        # The last edge takes a deleted one's place. Going backwards means that it has been checked already.
        for e in own[::-1]:
            if edges[e].age > limit:
                totals.n_deleted += 1
                totals.deleted_age += edges[e].age
                totals.n_edges -= 1
                edges[e] = edges[totals.n_edges]


@kernel
def delete_isolated(graph: Graph) -> None:
    """Algorithm 1, line 14. With no edges at all one node stays, so that the next row has a cluster."""
    positions, nodes, edges, totals = graph.positions, graph.nodes, graph.edges, graph.totals[0]
    index = np.zeros(totals.n_nodes, np.int64)
    index[0] = totals.n_edges == 0
    for edge in edges[: totals.n_edges]:
        index[edge.first] = index[edge.second] = 1
    totals.n_nodes = 0
    for k in range(len(index)):
        if index[k]:
            index[k] = totals.n_nodes
            nodes[index[k]] = nodes[k]
            for j in range(positions.shape[1]):
                positions[index[k], j] = positions[k, j]
            totals.n_nodes += 1
    for edge in edges[: totals.n_edges]:
        edge.first, edge.second = index[edge.first], index[edge.second]
    average_bandwidth(graph)


@kernel
def learn(X: Floats, seq: int, graph_arrays: tuple[Any, ...], out_arrays: AssignmentArrays) -> None:
    """Algorithm 1, after `seq` earlier rows. The arrays need room for one more node and edge a row."""
    graph, out = Graph(*graph_arrays), Assignments(*out_arrays)
    positions, nodes, totals = graph.positions, graph.nodes, graph.totals[0]
    for i, x in enumerate(X):
        seq += 1
        first, distance, second, second_distance = find_winners(
            x, positions[: totals.n_nodes], totals.bandwidth, -1
        )
        filling = totals.n_active == 0 or totals.n_nodes < totals.n_active
        out.clusters[i] = nodes[first].cluster if totals.n_nodes else -1
        out.distances[i] = min(distance, 1.0)
        out.novel[i] = totals.n_active > 0 and distance > totals.threshold
        if filling:
            create_node(graph, x, out.clusters[i], seq)
            if totals.n_active == 0 and totals.n_nodes >= MIN_ACTIVE:
                estimate_diversity(graph)
            if totals.n_nodes == totals.n_active:
                set_threshold(graph)
        elif not out.novel[i]:
            nodes[first].mass, nodes[first].last_active = nodes[first].mass + 1, seq
            move_node(x, positions[first], 1 / nodes[first].mass)
            update_edges(graph, x, first, second if second_distance <= totals.threshold else -1)
        elif totals.n_nodes < MAX_NODES:
            create_node(graph, x, out.clusters[i], seq)
        if totals.n_active and seq % (2 * totals.n_active) == 0:
            delete_isolated(graph)


@kernel
def nearest(X: Floats, positions: Floats, bandwidth: float) -> Ints:
    return np.array([find_winners(x, positions, bandwidth, -1)[0] for x in X], np.int64)
