"""The bytes of a snapshot: a checksummed tree of JSON values and plain arrays.

    "EDDY" | format version | CRC-32 of the rest | length of the JSON | JSON | the arrays' bytes

Nothing in a snapshot is executed, and what is unpacked is in proportion to its size.
"""

import json
import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eddyline.storage.bit_packing import Packed, pack_bits, unpack_bits
from eddyline.storage.errors import NewerFormatError, loading, require

FORMAT_VERSION = 2

Tree = dict[str, Any]

_MAGIC = b"EDDY"
_HEADER = struct.Struct("<4sII")
_LENGTH = struct.Struct("<I")
_ARRAY_TAG, _PACKED_TAG = "\0array", "\0packed"
_DTYPES = frozenset({"<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "<u8", "|u1", "|b1"})


class Snapshot(NamedTuple):
    """A tree as it was stored, and the format that it was stored in."""

    version: int
    tree: Tree


def pack(tree: Mapping[str, Any]) -> bytes:
    """Turn dicts, lists, strings, numbers and arrays into bytes."""
    buffers: list[memoryview] = []

    def describe(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"a snapshot cannot hold a {type(value).__name__}")
        if packed := pack_bits(value):
            return {_PACKED_TAG: packed}
        buffers.append(value.ravel().data)
        return {_ARRAY_TAG: [value.dtype.str, value.shape]}

    text = json.dumps(tree, default=describe, separators=(",", ":")).encode()
    checksum = zlib.crc32(start := _LENGTH.pack(len(text)) + text)
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum), start, *buffers])


def unpack(data: bytes) -> Snapshot:
    """Undo `pack`. The arrays are writable copies. `Migrations.unpack` also brings the tree up to date."""
    require(len(data) >= _HEADER.size + _LENGTH.size and data[:4] == _MAGIC, "it is not a snapshot")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"it has format version {version}; this release reads {FORMAT_VERSION}")
    body = memoryview(data)[_HEADER.size :]
    require(version > 0 and zlib.crc32(body) == checksum, "its checksum does not match")
    position = text_end = _LENGTH.size + _LENGTH.unpack_from(body)[0]

    def revive(node: Tree) -> object:
        nonlocal position
        if _PACKED_TAG in node:
            return unpack_bits(Packed(*node[_PACKED_TAG]))
        if _ARRAY_TAG not in node:
            return node
        dtype, shape = node[_ARRAY_TAG]
        require(dtype in _DTYPES and all(type(n) is int and n >= 0 for n in shape), "an array is malformed")
        values = np.frombuffer(body, dtype, math.prod(shape), position)
        position += values.nbytes
        return values.reshape(shape).copy()

    with loading():
        tree = json.loads(bytes(body[_LENGTH.size : text_end]), object_hook=revive)
    require(isinstance(tree, dict) and position == len(body), "its length does not match its contents")
    return Snapshot(version, tree)
