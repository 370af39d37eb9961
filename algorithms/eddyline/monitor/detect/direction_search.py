"""Finds directions in which a block of wide rows reaches farther than the guide, a sample of known rows."""

import math

import numpy as np

from eddyline.arrays import Ints, Singles
from eddyline.compiled import summing_kernel

GROUP = 0.012  # of a block: the rows that a direction is drawn towards
# How many directions go into each round. Most are plainly nothing after one, and each costs a pass.
ROUNDS = (128, 32, 16, 16, 16)


def candidates(block: Singles, guide: Singles) -> Singles:
    """Directions grown from the block's outlying rows, best first."""
    directions = block[np.argsort(-np.einsum("ij,ij->i", block, block), kind="stable")[: ROUNDS[0]]]
    for kept in ROUNDS[1:]:
        along, known = directions @ block.T, directions @ guide.T
        best = _ranking(along, known)[:kept]
        directions = _towards_leaders(along[best], block, known[best], guide)
    ranked: Singles = directions[_ranking(directions @ block.T, directions @ guide.T)]
    return ranked


def draw(directions: Singles, block: Singles, guide: Singles) -> Singles:
    """Towards the block's rows that lie farthest along each direction, and away from the guide's."""
    return _towards_leaders(directions @ block.T, block, directions @ guide.T, guide)


def _towards_leaders(along: Singles, block: Singles, known: Singles, guide: Singles) -> Singles:
    directions = np.zeros((len(along), block.shape[1]), np.float32)
    for places, rows, weight in ((along, block, 1.0), (known, guide, -0.6)):
        size = _group_size(places)
        _add_leaders(
            places, _largest(places, size)[:, 0].copy(), size, rows, np.float32(weight / size), directions
        )
    return directions


def _ranking(along: Singles, known: Singles) -> Ints:
    # The rows that drew a direction lie far along it by construction, so it is judged by the next ones.
    size = _group_size(along)
    runners_up = np.sort(_largest(along, 2 * size))[:, :size].mean(axis=1)
    usual = _largest(known, _group_size(known)).mean(axis=1)
    return np.argsort(-runners_up / (np.abs(usual) + 1e-6), kind="stable")


def _largest(places: Singles, count: int) -> Singles:
    """Of each row, the least of them first."""
    count = min(count, places.shape[1])
    return np.partition(places, -count)[:, -count:]


def _group_size(places: Singles) -> int:
    return math.ceil(GROUP * len(places.T))


@summing_kernel
def _add_leaders(
    places: Singles, levels: Singles, size: int, rows: Singles, weight: np.float32, directions: Singles
) -> None:
    """Add to each direction the `size` rows that lie farthest along it, which is from its level on."""
    for p in range(len(directions)):
        direction, ties = directions[p], size
        for r in range(len(rows)):
            ties -= places[p, r] > levels[p]
        for r in range(len(rows)):
            if places[p, r] > levels[p] or (places[p, r] == levels[p] and ties > 0):
                ties -= places[p, r] == levels[p]
                for j in range(len(direction)):
                    direction[j] += weight * rows[r, j]
