"""Writes assignments as JSON Lines. An object for each would cost as much as learning its row."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel, step
from eddyline_worker.messages import SCHEMA
from eddyline_worker.models import Model
from eddyline_worker.vectors import Vectors

Text = NDArray[np.uint8]

_DECIMALS = 6  # of a distance
_ROOM = 200  # for a line's keys and numbers


def _text(characters: bytes) -> Text:
    return np.frombuffer(characters, np.uint8)


_PARTITION, _OFFSET, _ID, _CLUSTER, _DISTANCE, _ROW = (
    _text(b',"%s":' % key) for key in (b"partition", b"offset", b"id", b"cluster", b"distance", b"row")
)
_NULL, _NOVEL, _USUAL, _END = map(_text, (b"null", b',"novel":true', b',"novel":false', b"}\n"))


class Labels(NamedTuple):
    """What the models said of each vector of a batch."""

    owners: Ints  # which of the models
    seqs: Ints
    clusters: Ints
    distances: Floats
    novel: Mask


def encode_assignments(group: str, models: list[Model], vectors: Vectors, labels: Labels) -> bytes:
    """One line for each vector. All that is users' text is quoted by msgspec."""
    fixed = ({"schema": SCHEMA, "group": group, "model": m.name, "epoch": m.epoch} for m in models)
    heads = [msgspec.json.encode(fields)[:-1] + b',"seq":' for fields in fixed]
    bounds = np.cumsum([0, *map(len, heads)])
    ids, rows = (_text(msgspec.json.Encoder().encode_lines(values)) for values in (vectors.ids, vectors.rows))
    out = np.empty(len(vectors) * (max(map(len, heads)) + _ROOM) + len(ids) + len(rows), np.uint8)
    size = _write(
        _text(b"".join(heads)), bounds, *labels, vectors.partitions, vectors.offsets, ids, rows, out
    )
    return out[:size].tobytes()


@kernel
def _write(
    heads: Text,
    bounds: Ints,
    owners: Ints,
    seqs: Ints,
    clusters: Ints,
    distances: Floats,
    novel: Mask,
    partitions: Ints,
    offsets: Ints,
    ids: Text,
    rows: Text,
    out: Text,
) -> int:
    """`ids` and `rows` hold a line of JSON for each vector. Returns how much of `out` is used."""
    at = id_at = row_at = 0
    for i in range(len(owners)):
        at = _put_number(out, _put(out, at, heads[bounds[owners[i]] : bounds[owners[i] + 1]]), seqs[i])
        at = _put_number(out, _put(out, at, _PARTITION), partitions[i])
        at = _put_number(out, _put(out, at, _OFFSET), offsets[i])
        id_end, row_end = _line_end(ids, id_at), _line_end(rows, row_at)
        at = _put(out, _put(out, _put(out, at, _ID), ids[id_at:id_end]), _CLUSTER)
        at = _put(out, at, _NULL) if clusters[i] < 0 else _put_number(out, at, clusters[i])
        at = _put_fraction(out, _put(out, at, _DISTANCE), distances[i])
        at = _put(out, at, _NOVEL) if novel[i] else _put(out, at, _USUAL)
        if rows[row_at] != _NULL[0]:
            at = _put(out, _put(out, at, _ROW), rows[row_at:row_end])
        at, id_at, row_at = _put(out, at, _END), id_end + 1, row_end + 1
    return at


@step
def _line_end(lines: Text, at: int) -> int:
    while lines[at] != ord("\n"):
        at += 1
    return at


@step
def _put(out: Text, at: int, text: Text) -> int:
    rest = out[at:]
    for k in range(len(text)):
        rest[k] = text[k]
    return at + len(text)


@step
def _put_digits(out: Text, at: int, number: int, count: int) -> int:
    rest, left = out[at:], np.uint64(number)
    for k in range(count):
        rest[np.uint64(count - 1 - k)], left = (
            np.uint64(ord("0")) + left % np.uint64(10),
            left // np.uint64(10),
        )
    return at + count


@step
def _put_number(out: Text, at: int, number: int) -> int:
    """It must not be negative."""
    count, limit = 1, 10
    while count < 19 and number >= limit:
        count, limit = count + 1, limit * 10
    return _put_digits(out, at, number, count)


@step
def _put_fraction(out: Text, at: int, value: float) -> int:
    """It must be from 0 to 1."""
    scaled = int(np.rint(value * 10**_DECIMALS))
    at = _put_digits(out, at, scaled // 10**_DECIMALS, 1)
    out[at] = ord(".")
    return _put_digits(out, at + 1, scaled, _DECIMALS)
