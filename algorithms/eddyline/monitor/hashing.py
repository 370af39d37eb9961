"""Hashes, which also serve as random numbers that depend on a row and never on its batch."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats
from eddyline.compiled import kernel, step


@step
def mixed(bits: np.uint64) -> np.uint64:
    """SplitMix64: a hash that serves as a random number, and depends on nothing but its argument."""
    bits = (bits + np.uint64(0x9E3779B97F4A7C15)) ^ (bits >> np.uint64(30))
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@step
def noise(seq: int, column: int) -> float:
    """About a standard normal, as the sum of four uniform numbers."""
    bits, total = mixed(mixed(np.uint64(seq)) + np.uint64(column)), 0.0
    for part in range(4):
        total += float((bits >> np.uint64(16 * part)) & np.uint64(0xFFFF))
    return (total / 0xFFFF - 2) * math.sqrt(3)


def hash_ids(ids: Iterable[object]) -> Floats:
    """NaN for None."""
    lines = msgspec.json.Encoder(enc_hook=str).encode_lines(ids)
    return _hash_lines(np.frombuffer(lines, np.uint8), lines.count(b"\n"))


@kernel
def _hash_lines(text: NDArray[np.uint8], count: int) -> Floats:
    hashes, bits, line, start = np.empty(count), np.uint64(0), 0, 0
    for at in range(len(text)):
        bits = (bits ^ np.uint64(text[at])) * np.uint64(0x100000001B3) + np.uint64(1)
        if text[at] == ord("\n"):
            hashes[line] = math.nan if text[start] == ord("n") else float(mixed(bits) >> np.uint64(16))
            bits, line, start = np.uint64(0), line + 1, at + 1
    return hashes
