"""What the default network does with each row: the vigilance test and its three cases."""

import math

import numpy as np

from eddyline.arrays import Floats, Ints, Mask, Singles
from eddyline.cae.nodes import age_edges, budget, connect, make_room, pull, set_mass
from eddyline.cae.scaling import KERNEL_WIDTH, keep_sample
from eddyline.cae.search import MAX_NODES, aligned_zeros, find_winners, loss, speaker, standardise
from eddyline.compiled import Record, Records, kernel, step

# A row is novel when it lies this many standard deviations beyond its winner's usual rows.
VIGILANCE = 1.8
# A node divides when it has this many times its fair share of the rows, and enough for two.
CROWDED = 1.8
FEWEST_TO_DIVIDE = 10.0


@step
def fails_vigilance(winner: Record, totals: Record, distance: float, seq: int) -> bool:
    """Eq. 16, with a threshold that follows the winner's own radius."""
    threshold: float = winner.radius * (1 + VIGILANCE * math.sqrt(totals.scatter)) + totals.finest
    radii = min(distance / max(winner.radius, 1e-9), 3.0) if distance > 0 else 1.0
    totals.scatter += ((radii - 1) ** 2 - totals.scatter) / min(seq, 1024)
    return distance > threshold


@step
def create_node(
    z: Singles, positions: Singles, allowance: Singles, nodes: Records, k: int, winner: int
) -> None:
    """Case I. The node answers to its winner's id until a review finds that it deserves its own."""
    nodes[k] = nodes[winner]
    nodes[k].held, nodes[k].wins, nodes[k].sleep = 0, 1, 0
    age_edges(nodes[k], 1.0)
    set_mass(nodes, allowance, k, 1.0)
    for j in range(len(z)):
        positions[j, k] = z[j]


@step
def update_winner(
    positions: Singles,
    allowance: Singles,
    nodes: Records,
    totals: Record,
    losses: Singles,
    first: int,
    second: int,
) -> None:
    """Cases II and III. Rates are twice the paper's 1/M, so that a node outgrows its earliest rows."""
    winner = nodes[first]
    # The allowance flatters a light node that is far away; its position is only so uncertain.
    rival = max(losses[second], losses[second] / allowance[second] - winner.radius**2 / nodes[second].mass)
    lead = max(rival - losses[first], 0.0)
    rate = 2 / (winner.mass + 1)
    winner.radius += rate * (math.sqrt(losses[first]) - winner.radius)
    winner.gain += rate * (lead / (rival + 4 * totals.finest**2) - winner.gain)

    rate = 2 / (min(winner.wins, 2 * winner.mass) + 1)
    age_edges(winner, rate)
    length = np.float32(0)
    for j in range(len(positions)):
        length += loss(positions[j, first], positions[j, second])
    if lead < length:
        # Case III. A row counts most on the border between the two nodes, and not at all at the winner.
        closeness = 1 - lead / length
        connect(winner, second, 1.25 * rate * closeness * math.sqrt(closeness))


@step
def move_node(z: Singles, positions: Singles, residual: Floats, k: int, rate: float, seq: int) -> None:
    """Eq. 20, also noting how closely the nodes fit each feature."""
    residual_rate = 4 / min(seq + 4, 8192)
    for j in range(len(z)):
        way = pull(z[j], positions[j, k])
        positions[j, k] += np.float32(rate) * way
        residual[j] += residual_rate * (min(abs(way), 4 / KERNEL_WIDTH) - residual[j])


@step
def divide_node(
    z: Singles, positions: Singles, allowance: Singles, nodes: Records, k: int, twin: int
) -> None:
    """Turn a crowded node into two, a little way apart in the direction of the row."""
    mass = nodes[k].mass
    nodes[k].held, nodes[k].wins = nodes[k].held / 2, mass / 2
    nodes[twin] = nodes[k]
    for j in range(len(z)):
        shift = pull(z[j], positions[j, k]) / math.sqrt(mass)
        positions[j, twin] = positions[j, k] + shift
        positions[j, k] -= shift
    for one, other in ((k, twin), (twin, k)):
        set_mass(nodes, allowance, one, mass / 2)
        connect(nodes[one], other, 0.4)


@kernel
def learn(
    X: Floats,
    seq: int,
    sample: Floats,
    frame: Floats,
    positions: Singles,
    allowance: Singles,
    nodes: Records,
    all_totals: Records,
    clusters: Ints,
    distances: Floats,
    novel: Mask,
) -> None:
    """Algorithm 1 on the rows, after `seq` earlier rows. The last three arrays are the output."""
    z, losses = np.empty(X.shape[1], np.float32), aligned_zeros(MAX_NODES)
    centre, weight, residual, totals = frame[0], frame[1], frame[2], all_totals[0]
    for i in range(len(X)):
        seq += 1
        keep_sample(X[i], sample, seq)
        if totals.n_nodes == 0:
            clusters[i], distances[i], novel[i] = -1, 1.0, False
            continue
        standardise(X[i], centre, weight, z)
        first, second = find_winners(z, positions, allowance, totals.n_nodes, losses)
        winner, distance = nodes[first], math.sqrt(losses[first])
        clusters[i] = nodes[speaker(allowance, first, second, totals.mass)].cluster
        distances[i] = min(math.sqrt(losses[first] / allowance[first] / len(z)), 1.0)
        novel[i] = fails_vigilance(winner, totals, distance, seq)
        totals.mass += 1
        totals.repeats += ((first == totals.last_winner) - totals.repeats) / min(seq / 4 + 1, 4096)
        totals.last_winner = first

        if novel[i]:
            # Making room can merge another node into the winner and widen it, so read its radius first.
            gain = 1 - (winner.radius / distance) ** 2
            k = make_room(positions, allowance, nodes, totals, seq, first)
            create_node(z, positions, allowance, nodes, k, first)
            nodes[k].born, nodes[k].radius, nodes[k].gain = seq, distance, gain
            continue

        if winner.sleep >= 1:
            winner.sleep -= 1
            continue

        winner.wins += 1
        set_mass(nodes, allowance, first, winner.mass + 1)
        update_winner(positions, allowance, nodes, totals, losses, first, second)
        move_node(z, positions, residual, first, 2 / (winner.wins + 1), seq)

        crowded = winner.mass > max(FEWEST_TO_DIVIDE, CROWDED * totals.mass / budget(seq))
        if crowded and winner.radius > totals.finest:
            twin = make_room(positions, allowance, nodes, totals, seq, first)
            divide_node(z, positions, allowance, nodes, first, twin)
