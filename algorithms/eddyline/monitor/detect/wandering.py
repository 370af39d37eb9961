"""Finds the features that a slow stream's cluster tests should leave to the history tests.

When a chunk takes hours, the history tests watch a feature far more closely than the cluster tests can. One
that wanders, as weather and load do, would only make false concepts and blunt the tests of the others.
"""

from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.prototypes import group_sums
from eddyline.monitor.clock import HOUR
from eddyline.monitor.recent import Rows

SLOW_CHUNK_SECONDS = HOUR
# A feature wanders if this share of its variance lies between stretches of so many rows.
SLOW_SHARE, STRETCH_ROWS = 0.3, 100
# One that repeats its last value this often has shown too few changes to tell.
MOSTLY_REPEATS = 0.9
# If this share of the features wander, the rest are their noise and spikes, which wander in size.
MOSTLY_SLOW = 0.5


class Wandering(NamedTuple):
    left_out: Mask
    is_seen: bool  # some feature really wanders, and is not merely constant


def find_wandering(rows: Rows, concepts: Concepts, chunk_size: int) -> Wandering | None:
    """None if no feature need be left out."""
    if not (rows.times[-1] - rows.times[0]) * chunk_size / len(rows.times) >= SLOW_CHUNK_SECONDS:
        return None
    Z, members = concepts.locate(rows.values)
    sizes = np.maximum(np.bincount(members, minlength=concepts.count), 1)[:, None]
    # Offsets are from the concepts' means, since a machine's change of mode is not wandering.
    slow = _is_slow(Z - (group_sums(Z, members, concepts.count) / sizes)[members])
    varies = np.ptp(Z, axis=0) > 1e-9
    left_out = ~varies
    if slow.any():
        # But then the concepts may themselves be pieces of the trail.
        slow |= _is_slow(Z - Z.mean(axis=0)) | ((Z[1:] == Z[:-1]).mean(axis=0) > MOSTLY_REPEATS)
        left_out |= slow | bool((slow & varies).sum() > MOSTLY_SLOW * varies.sum())
    return Wandering(left_out, bool(slow.any())) if left_out.any() else None


def _is_slow(offsets: Floats) -> Mask:
    stretches = np.arange(len(offsets)) // STRETCH_ROWS
    sums = group_sums(offsets, stretches, stretches[-1] + 1)
    between = (sums**2 / np.bincount(stretches)[:, None]).sum(axis=0)
    slow: Mask = between > SLOW_SHARE * (offsets**2).sum(axis=0) + 1e-9
    return slow
