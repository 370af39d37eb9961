"""The saved form of any state: a checksummed tree of JSON values and plain arrays.

    "EDDY" | format version | CRC-32 of the rest | length of the JSON | JSON | the arrays' bytes

Snapshots are untrusted. Nothing in one is executed or decompressed, so what is unpacked is in
proportion to its size. Whoever loads a tree checks each value with `array`, `integer` and `number`.
"""

import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

FORMAT_VERSION = 1

State = dict[str, Any]

_MAGIC = b"EDDY"
_HEADER = struct.Struct("<4sII")
_LENGTH = struct.Struct("<I")
_ARRAY_TAG = "\0array"
_DTYPES = frozenset({"<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "<u8", "|u1", "|b1"})


class SnapshotError(ValueError):
    """The bytes are not a state that this release can open."""


class NewerFormatError(SnapshotError):
    """The state was written by a later release."""


def pack(state: Mapping[str, Any]) -> bytes:
    """Turn dicts, lists, strings, numbers and arrays into bytes."""
    buffers: list[memoryview] = []

    def describe(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"a snapshot cannot hold a {type(value).__name__}")
        buffers.append(value.ravel().data)
        return {_ARRAY_TAG: [value.dtype.str, value.shape]}

    tree = json.dumps(state, default=describe, separators=(",", ":")).encode()
    checksum = zlib.crc32(start := _LENGTH.pack(len(tree)) + tree)
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum), start, *buffers])


def unpack(data: bytes) -> State:
    """Undo `pack`. The arrays are writable copies."""
    require(len(data) >= _HEADER.size + _LENGTH.size and data[:4] == _MAGIC, "it is not a snapshot")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"it has format version {version}; this release reads {FORMAT_VERSION}")
    body = memoryview(data)[_HEADER.size :]
    require(version > 0 and zlib.crc32(body) == checksum, "its checksum does not match")
    position = tree_end = _LENGTH.size + _LENGTH.unpack_from(body)[0]

    def revive(node: State) -> object:
        nonlocal position
        if _ARRAY_TAG not in node:
            return node
        dtype, shape = node[_ARRAY_TAG]
        require(dtype in _DTYPES and all(type(n) is int and n >= 0 for n in shape), "an array is malformed")
        values = np.frombuffer(body, dtype, math.prod(shape), position)
        position += values.nbytes
        return values.reshape(shape).copy()

    with loading():
        state: State = json.loads(bytes(body[_LENGTH.size : tree_end]), object_hook=revive)
    require(isinstance(state, dict) and position == len(body), "its length does not match its contents")
    return state


@contextmanager
def loading() -> Iterator[None]:
    """Report a tree of the wrong shape, found while reading it, as a damaged snapshot."""
    try:
        yield
    except SnapshotError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise SnapshotError(f"it is malformed ({type(error).__name__}: {error})") from error


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SnapshotError(problem)


def array(
    state: State,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    low: float | None = None,
    high: float | None = None,
) -> NDArray[Any]:
    """An array of this type and shape (None is any length), within inclusive bounds. NaN fails a bound."""
    values = state.get(name)
    if not isinstance(values, np.ndarray) or values.dtype != dtype or values.ndim != len(shape):
        raise SnapshotError(f"{name} is not the array that it should be")
    fits = all(wanted in (None, length) for wanted, length in zip(shape, values.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    if values.size:
        require(low is None or values.min() >= low, f"{name} is out of range")
        require(high is None or values.max() <= high, f"{name} is out of range")
    return values


def integer(state: State, name: str, low: int = 0, high: int = 2**62) -> int:
    value = state.get(name)
    if type(value) is not int or not low <= value <= high:
        raise SnapshotError(f"{name} is not an integer from {low} to {high}")
    return value


def number(state: State, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    value = state.get(name)
    if not isinstance(value, int | float) or not low <= value <= high:
        raise SnapshotError(f"{name} is not a number from {low} to {high}")
    return float(value)
