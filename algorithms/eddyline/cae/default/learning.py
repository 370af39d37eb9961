"""What the default network does with each row: the paper's vigilance test and its three cases.

The winner is the node nearest to the row, and the second winner is the next nearest.
"""

import math
from typing import Any

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.cae.assignments import AssignmentArrays, Assignments
from eddyline.cae.default.nodes import age_edges, clipped_difference, connect, make_room, set_mass
from eddyline.cae.default.scaling import KERNEL_WIDTH, update_sample
from eddyline.cae.default.search import (
    any_skewed,
    find_winners,
    labelling_node,
    loss,
    scratch_arrays,
    standardise,
)
from eddyline.cae.default.state import Graph, Scaling
from eddyline.compiled import Record, kernel, step

# A row is novel when it lies this many standard deviations beyond its winner's usual rows.
VIGILANCE = 2.1
# A node divides when it has this many times its fair share of the rows, and enough for two nodes.
CROWDED = 1.8
MIN_MASS_TO_DIVIDE = 6.0
# The weight of the edge between its halves, as a share of each one's mass. Fitted.
TWIN_WEIGHT = 0.3
# Multiples of the paper's learning rate of 1/M, so that a node's earliest rows lose their influence. Fitted.
# The radius learns fastest, because it shrinks as the network grows and densities are estimated from it.
RADIUS_RATE = 3.0
POSITION_RATE = 2.5
EDGE_RATE = 2.0


@step
def learning_rate(multiple: float, rows: float) -> float:
    """It is 1 for a node's first row."""
    return multiple / (rows + multiple - 1)


@step
def mean_distance(graph: Graph, losses: Singles, k: int) -> float:
    """The CIM from the row to a node, without the node's discount."""
    return min(math.sqrt(losses[k] / graph.discounts[k] / len(graph.positions)), 1.0)


@step
def vigilance(winner: Record, totals: Record) -> float:
    """The threshold of Eq. 16. Here it follows the winner's own radius."""
    threshold: float = winner.radius * (1 + VIGILANCE * math.sqrt(totals.distance_variance))
    return threshold + float(totals.min_radius)


@step
def fails_vigilance(winner: Record, totals: Record, distance: float, seq: int) -> bool:
    """Also updates the distances' variance."""
    threshold = vigilance(winner, totals)
    radii = min(distance / max(winner.radius, 1e-9), 3.0) if distance > 0 else 1.0
    totals.distance_variance += ((radii - 1) ** 2 - totals.distance_variance) / min(seq, 1024)
    return distance > threshold


@step
def create_node(graph: Graph, z: Singles, winner: int, distance: float, seq: int) -> None:
    """Case I: the row becomes a node. It has its winner's cluster until a review decides otherwise."""
    # Making room can merge another node into the winner and widen it, so read its radius first.
    gain = 1 - (graph.nodes[winner].radius / distance) ** 2
    k = make_room(graph, seq, winner)
    graph.nodes[k] = graph.nodes[winner]
    node = graph.nodes[k]
    node.created_at, node.radius, node.gain = seq, distance, gain
    node.reviewed_mass, node.wins, node.rows_to_skip, node.reprieve = 0, 1, 0, 0
    age_edges(node, 1.0)
    set_mass(graph, k, 1.0)
    for j in range(len(z)):
        graph.positions[j, k] = z[j]


@step
def update_winner(graph: Graph, losses: Singles, first: int, second: int) -> None:
    """Cases II and III: update the winner's radius, gain and edges."""
    winner, positions = graph.nodes[first], graph.positions
    # The discount is too generous to a light node that is far away. Limit it to its position's uncertainty.
    uncertainty = winner.radius**2 / graph.nodes[second].mass
    second_loss = max(losses[second], losses[second] / graph.discounts[second] - uncertainty)
    margin = max(second_loss - losses[first], 0.0)
    rate = learning_rate(RADIUS_RATE, winner.mass)
    winner.radius += rate * (math.sqrt(losses[first]) - winner.radius)
    winner.gain += rate * (margin / (second_loss + 4 * graph.totals[0].min_radius ** 2) - winner.gain)

    rate = learning_rate(EDGE_RATE, min(winner.wins, 2 * winner.mass))
    age_edges(winner, rate)
    loss_between = np.float32(0)
    for j in range(len(positions)):
        loss_between += loss(positions[j, first], positions[j, second])
    if margin < loss_between:
        # Case III. A row adds most weight on the border between the two nodes, and none at the winner.
        closeness = 1 - margin / float(loss_between)
        connect(winner, second, 1.25 * rate * closeness * math.sqrt(closeness))


@step
def move_node(graph: Graph, scaling: Scaling, z: Singles, k: int, seq: int) -> None:
    """Eq. 20: move a node towards the row. Also updates each feature's residual."""
    positions, residual = graph.positions, scaling.residual
    rate, residual_rate = learning_rate(POSITION_RATE, graph.nodes[k].wins), 4 / min(seq + 4, 8192)
    for j in range(len(z)):
        difference = clipped_difference(z[j], positions[j, k])
        positions[j, k] += np.float32(rate) * difference
        residual[j] += residual_rate * (min(abs(difference), 4 / KERNEL_WIDTH) - residual[j])


@step
def divide_node(graph: Graph, z: Singles, k: int, seq: int) -> None:
    """Turn a crowded node into two, a little way apart in the direction of the row."""
    nodes, positions = graph.nodes, graph.positions
    # Making room comes first, so that any mass which it merges into this node is divided too.
    twin = make_room(graph, seq, k)
    mass = nodes[k].mass
    nodes[k].reviewed_mass, nodes[k].wins = nodes[k].reviewed_mass / 2, mass / 2
    nodes[twin] = nodes[k]
    for j in range(len(z)):
        shift = clipped_difference(z[j], positions[j, k]) / math.sqrt(mass)
        positions[j, twin] = positions[j, k] + shift
        positions[j, k] -= shift
    for one, other in ((k, twin), (twin, k)):
        set_mass(graph, one, mass / 2)
        connect(nodes[one], other, TWIN_WEIGHT)


@step
def learn_rows(
    X: Floats, seq: int, graph: Graph, scaling: Scaling, out: Assignments, z: Singles, losses: Singles
) -> None:
    """Algorithm 1. `z` is scratch space for a standardised row, and `losses` for its loss to each node."""
    nodes, totals, has_skewed = graph.nodes, graph.totals[0], any_skewed(scaling)
    for i in range(len(X)):
        seq += 1
        update_sample(X[i], scaling.sample, seq)
        if totals.n_nodes == 0:
            out.clusters[i], out.distances[i], out.novel[i] = -1, 1.0, False
            continue
        standardise(X[i], scaling, has_skewed, z)
        first, second = find_winners(z, graph.positions, graph.discounts, totals.n_nodes, losses)
        winner, distance = nodes[first], math.sqrt(losses[first])
        out.clusters[i] = nodes[labelling_node(graph, first, second)].cluster
        out.distances[i] = mean_distance(graph, losses, first)
        out.novel[i] = fails_vigilance(winner, totals, distance, seq)
        totals.mass += 1
        totals.repeat_rate += ((first == totals.last_winner) - totals.repeat_rate) / min(seq / 4 + 1, 4096)
        totals.last_winner = first

        if out.novel[i]:
            create_node(graph, z, first, distance, seq)
        elif winner.rows_to_skip >= 1:
            winner.rows_to_skip -= 1
        else:
            winner.wins += 1
            set_mass(graph, first, winner.mass + 1)
            update_winner(graph, losses, first, second)
            move_node(graph, scaling, z, first, seq)
            crowded = winner.mass > max(MIN_MASS_TO_DIVIDE, CROWDED * totals.mass / totals.budget)
            if crowded and winner.radius > totals.min_radius:
                divide_node(graph, z, first, seq)


@kernel
def learn(
    X: Floats, seq: int, graph: tuple[Any, ...], scaling: tuple[Any, ...], out: AssignmentArrays
) -> None:
    """Label and learn the rows, which follow `seq` earlier ones."""
    named_graph = Graph(*graph)
    z, losses = scratch_arrays(named_graph)
    learn_rows(X, seq, named_graph, Scaling(*scaling), Assignments(*out), z, losses)
