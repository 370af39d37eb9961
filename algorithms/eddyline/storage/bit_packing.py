"""Lossless frame-of-reference packing, for the large arrays of wide models.

A column whose values lie on a grid is stored as its least value, the grid's step, and a few bits for each
value's count of steps. Every value takes at least one bit, so a small snapshot cannot unpack to a huge one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Mask
from eddyline.compiled import kernel
from eddyline.storage.errors import require

MAX_BITS = 24
# Smaller or narrower arrays would gain too little to be worth the time.
MIN_VALUES, MIN_COLUMNS = 10_000, 33
# These rows are tried first, so that an array of unrounded values costs almost nothing.
TRIAL_ROWS = 16

Words = NDArray[np.uint64]
Widths = NDArray[np.uint8]
_DTYPES = (np.dtype(np.float64), np.dtype(np.int8))


class Packed(NamedTuple):
    shape: tuple[int, ...]  # its last axis has the columns
    lows: Floats
    steps: Floats
    bits: Widths  # 0 for a column that is not packed
    words: Words
    rest: NDArray[Any]  # those columns, as they are


def pack_bits(array: NDArray[Any]) -> Packed | None:
    """None unless most of its columns can be packed."""
    if array.dtype not in _DTYPES or array.ndim < 2 or array.size < MIN_VALUES:
        return None
    rows = np.ascontiguousarray(array).reshape(-1, array.shape[-1])
    if len(rows) < TRIAL_ROWS or rows.shape[1] < MIN_COLUMNS:
        return None
    for tried in (rows[:TRIAL_ROWS], rows):
        lows, steps, bits = _grids(tried)
        if 2 * np.count_nonzero(bits) < len(bits):
            return None
    words = np.zeros(_word_count(len(rows), bits), np.uint64)
    _write(rows, lows, 1 / steps, bits, words)
    return Packed(array.shape, lows, steps, bits, words, rows[:, bits == 0])


def unpack_bits(packed: Packed) -> NDArray[Any]:
    shape, lows, steps, bits, words, rest = packed
    count, width = math.prod(shape[:-1]), shape[-1]
    # The kernel does not check its indices.
    require(
        [part.dtype.str for part in (lows, steps, bits, words)] == ["<f8", "<f8", "|u1", "<u8"]
        and lows.shape == steps.shape == bits.shape == (width,)
        and bits.max() <= MAX_BITS
        and (rest.dtype in _DTYPES and rest.shape == (count, np.count_nonzero(bits == 0)))
        and words.shape == (_word_count(count, bits),),
        "a packed array is malformed",
    )
    rows = np.empty((count, width), rest.dtype)
    _read(words, lows, steps, bits, rows)
    rows[:, bits == 0] = rest
    return rows.reshape(shape)


def _word_count(rows: int, bits: Widths) -> int:
    """With a spare one, so that the last value can be read as if it straddled two."""
    return rows * int(bits.sum()) // 64 + 2


def _grids(rows: NDArray[Any]) -> tuple[Floats, Floats, Widths]:
    """Each column's least value, its step, which is a power of two, and the bits that it needs."""
    lows = rows.min(axis=0).astype(np.float64)
    with np.errstate(all="ignore"):
        spans = rows.max(axis=0) - lows
    fits = (spans == 0) | ((spans > 1e-200) & (spans < 1e200))
    finest = np.ldexp(1.0, np.frexp(np.where(fits, spans, 0))[1] - MAX_BITS)
    used = np.zeros(len(lows), np.int32)
    _try_grids(rows, lows, 1 / finest, finest, fits, used)
    used = np.where(fits & (used > 0), used, 1)
    lowest_bit = used & -used
    bits = np.frexp(used // lowest_bit)[1] * fits
    return np.where(fits, lows, 0), finest * lowest_bit, bits.astype(np.uint8)


@kernel
def _try_grids(
    rows: NDArray[Any], lows: Floats, inverse: Floats, steps: Floats, fits: Mask, used: NDArray[np.int32]
) -> None:
    """Clear `fits` where a value would not come back exactly, and gather in `used` the bits of all codes."""
    for r in range(len(rows)):
        for j in range(len(lows)):
            value = np.float64(rows[r, j])
            code = np.int32((value - lows[j]) * inverse[j] if fits[j] else 0.0)
            back = lows[j] + code * steps[j]
            fits[j] &= (back == value) & (math.copysign(1.0, back) == math.copysign(1.0, value))
            used[j] |= code


@kernel
def _write(rows: NDArray[Any], lows: Floats, inverse: Floats, bits: Widths, words: Words) -> None:
    codes, word, filled, at = np.empty(len(lows), np.int32), np.uint64(0), 0, 0
    for r in range(len(rows)):
        for j in range(len(lows)):  # apart from the next loop, so that it is vectorised
            codes[j] = np.int32((rows[r, j] - lows[j]) * inverse[j] if bits[j] else 0.0)
        for j in range(len(lows)):
            word |= np.uint64(codes[j]) << np.uint64(filled)
            filled += bits[j]
            if filled >= 64:
                words[at], at, filled = word, at + 1, filled - 64
                word = np.uint64(codes[j]) >> np.uint64(bits[j] - filled)
    words[at] = word


@kernel
def _read(words: Words, lows: Floats, steps: Floats, bits: Widths, rows: NDArray[Any]) -> None:
    position = 0
    for r in range(len(rows)):
        for j in range(len(lows)):
            at, shift = position >> 6, np.uint64(position & 63)
            both = words[at] >> shift | (words[at + 1] << np.uint64(1)) << (np.uint64(63) - shift)
            rows[r, j] = lows[j] + (np.int64(both) & (1 << bits[j]) - 1) * steps[j]
            position += bits[j]
