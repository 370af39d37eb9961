"""How many of the rows are distinct. A row that comes again is no new evidence of a gap."""

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 10  # the hash table has four slots for each row of a full sample


@kernel
def distinct_rows(sample: Floats, n_sampled: int, n_rows: int) -> float:
    """Chao and Lin's estimate for `n_rows`, from how many rows are in a sample of them once and twice.

    One very common row does not lower it, as it would an estimate from the count of equal pairs.
    """
    hashes, bits = np.zeros(n_sampled, np.uint64), sample.view(np.uint64)
    for j in range(len(sample)):
        for k in range(n_sampled):
            mixed = (hashes[k] ^ bits[j, k]) * _GOLDEN_RATIO
            hashes[k] = mixed ^ (mixed >> np.uint64(32))
    keys, counts = np.zeros(1 << _SLOT_BITS, np.uint64), np.zeros(1 << _SLOT_BITS, np.int64)
    seen = once = twice = 0
    for key in hashes:
        slot = np.int64((key * _GOLDEN_RATIO) >> np.uint64(64 - _SLOT_BITS))
        while counts[slot] and keys[slot] != key:
            slot = (slot + 1) % len(keys)
        keys[slot], counts[slot] = key, counts[slot] + 1
        seen += counts[slot] == 1
        once += (counts[slot] == 1) - (counts[slot] == 2)
        twice += (counts[slot] == 2) - (counts[slot] == 3)
    if not once or n_sampled >= n_rows:
        return float(seen)
    return seen + once**2 / (2 * twice + once * n_sampled / (n_rows - n_sampled))
