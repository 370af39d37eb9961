"""The default network's nodes and edges, and how room is made for a new one within a fixed budget."""

import math

import numpy as np

from eddyline.arrays import Singles
from eddyline.cae.scaling import MEMORY
from eddyline.cae.search import MAX_NODES, rank
from eddyline.compiled import Record, Records, step

MAX_EDGES = 16
TINY = np.float32(1e-30)  # ranks an idle edge after the one that is being looked for

NODE = np.dtype(
    [
        ("cluster", np.int64),
        ("born", np.int64),  # the row that founded it
        ("mass", np.float64),  # rows won, less those forgotten
        ("held", np.float64),  # its mass at the last review
        ("wins", np.float64),  # like mass but forgotten more slowly, so that the node comes to rest
        ("sleep", np.float64),  # rows to pass over while its cluster is quiet
        ("radius", np.float64),  # mean distance of its rows
        ("gain", np.float64),  # how much worse the second winner would serve them, from 0 to 1
        ("traffic", np.float32, MAX_EDGES),  # the share of its rows that lie towards each neighbour
        ("neighbours", np.uint8, MAX_EDGES),
    ]
)
TOTALS = np.dtype(
    [
        ("n_nodes", np.int64),
        ("mass", np.float64),
        ("last_winner", np.int64),
        ("repeats", np.float64),  # the share of rows that had the same winner as the row before
        ("scatter", np.float64),  # variance of a row's distance, in its winner's radii
        ("finest", np.float64),  # the radius below which detail is ignored
    ]
)


@step
def budget(seq: int) -> float:
    """How many nodes the network may have. Early on, too many would each see too few rows."""
    return min(3 * math.sqrt(seq), MAX_NODES)


@step
def set_mass(nodes: Records, allowance: Singles, k: int, mass: float) -> None:
    """A mean of m rows is itself off by 1/m of their variance, so discount its loss by that.

    Without this a new node never wins in many dimensions, where any two rows are far apart.
    """
    nodes[k].mass = mass
    allowance[k] = max(mass, 1.0) / (max(mass, 1.0) + 1.0)


@step
def pull(a: np.float32, b: np.float32) -> np.float32:
    """The way from b to a, cut to the kernel's width so that a wild value cannot drag a node."""
    return min(max(a - b, np.float32(-1)), np.float32(1))


@step
def connect(node: Record, other: int, traffic: float) -> None:
    """Add traffic to an edge. A new edge takes over the weakest one, which keeps the total right."""
    least = np.uint32(0xFFFFFFFF)
    for e in range(MAX_EDGES):
        least = min(least, rank(np.float32(0) if node.neighbours[e] == other else node.traffic[e] + TINY, e))
    slot = least & 0xFF
    node.neighbours[slot] = other
    node.traffic[slot] += traffic


@step
def age_edges(node: Record, rate: float) -> None:
    """Eq. 21 and Algorithm 5: edges fade only when their node wins, so a quiet region keeps them."""
    for e in range(MAX_EDGES):
        faded = node.traffic[e] * np.float32(1 - rate)
        node.traffic[e] = faded if faded > np.float32(1e-9) else np.float32(0)


@step
def redirect(node: Record, old: int, new: int, keep_traffic: bool) -> None:
    # Most nodes have no such edge, and finding that out without a branch vectorises.
    found = False
    for e in range(MAX_EDGES):
        found |= node.neighbours[e] == np.uint8(old)
    for e in range(MAX_EDGES if found else 0):
        if node.neighbours[e] == old:
            node.neighbours[e] = new
            node.traffic[e] *= keep_traffic


@step
def least_useful(nodes: Records, n: int, seq: int, spared: int) -> int:
    """The node that would be missed least. A young one gets credit for the rows it has had no time to win."""
    victim, least = 0, math.inf
    for k in range(n):
        node = nodes[k]
        worth = (node.mass * node.gain) ** 2 * max(1.0, min(seq, MEMORY) / (seq - node.born + 1))
        if worth < least and k != spared:
            victim, least = k, worth
    return victim


@step
def remove_node(positions: Singles, allowance: Singles, nodes: Records, n: int, victim: int) -> None:
    """Fold a node, with its edges, into its closest neighbour in the same cluster, if it has one."""
    old = nodes[victim]
    heir, most = victim, np.float32(0)
    for e in range(MAX_EDGES):
        if old.traffic[e] > most and nodes[old.neighbours[e]].cluster == old.cluster:
            heir, most = int(np.int64(old.neighbours[e])), old.traffic[e]
    if heir != victim:
        new = nodes[heir]
        share = old.mass / (old.mass + new.mass)
        age_edges(new, share)
        for e in range(MAX_EDGES):
            if old.traffic[e] > 0 and old.neighbours[e] != heir:
                connect(new, int(np.int64(old.neighbours[e])), share * old.traffic[e])
        for j in range(len(positions)):
            positions[j, heir] += share * pull(positions[j, victim], positions[j, heir])
        new.radius += share * (old.radius - new.radius)
        new.held += old.held
        set_mass(nodes, allowance, heir, new.mass + old.mass)
    for k in range(n):
        redirect(nodes[k], victim, heir, k != heir and heir != victim)


@step
def make_room(
    positions: Singles, allowance: Singles, nodes: Records, totals: Record, seq: int, spared: int
) -> int:
    """The index for a new node: the next free one, or else that of the least useful."""
    n: int = totals.n_nodes
    if n < budget(seq):
        totals.n_nodes += 1
        return n
    victim = least_useful(nodes, n, seq, spared)
    remove_node(positions, allowance, nodes, n, victim)
    return victim
