"""Encodes assignments as JSON Lines, in a kernel: an object for each would cost as much as learning."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae import Assignments
from eddyline.compiled import kernel, step
from eddyline_worker.engine.effects import Effects
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.outputs.events import SCHEMA

Text = NDArray[np.uint8]

_DECIMALS = 6  # of a distance
_LINE_BYTES = 200  # the most that a line's keys and numbers take


def _text(characters: bytes) -> Text:
    return np.frombuffer(characters, np.uint8)


_PARTITION, _OFFSET, _ID, _CLUSTER, _DISTANCE, _ROW = (
    _text(b',"%s":' % key) for key in (b"partition", b"offset", b"id", b"cluster", b"distance", b"row")
)
_NULL, _NOVEL, _USUAL, _END = map(_text, (b"null", b',"novel":true', b',"novel":false', b"}\n"))


class _Fields(NamedTuple):
    """The fields of the assignments, with an entry for each row of the batch."""

    updates: Ints  # which model update the row was part of
    seqs: Ints
    clusters: Ints
    distances: Floats
    novel: Mask
    partitions: Ints
    offsets: Ints


class _Texts(NamedTuple):
    """The parts that may hold users' text, already quoted by msgspec."""

    prefixes: Text  # how each model update's lines begin, end to end
    prefix_bounds: Ints
    ids: Text  # a line of JSON for each row
    rows: Text  # likewise


def encode_assignments(group: str, effects: Effects) -> bytes:
    """One line for each row that was learned, in the order of the input."""
    if not effects.updates:
        return b""
    sources = ({"group": group, "model": u.model.name, "epoch": u.model.epoch} for u in effects.updates)
    return _encode(sources, effects.batch, _fields(effects))


def encode_labels(source: dict[str, object], batch: Batch, first_seq: int, labels: Assignments) -> bytes:
    """One line for each row that a version of a model labelled. `source` has the fields that name it."""
    seqs = np.arange(first_seq, first_seq + len(batch))
    return _encode(
        [source], batch, _Fields(np.zeros_like(seqs), seqs, *labels, batch.partitions, batch.offsets)
    )


def _encode(sources: Iterable[dict[str, object]], batch: Batch, fields: _Fields) -> bytes:
    prefixes = [msgspec.json.encode({"schema": SCHEMA} | source)[:-1] + b',"seq":' for source in sources]
    ids, rows = (_text(msgspec.json.Encoder().encode_lines(values)) for values in (batch.ids, batch.rows))
    texts = _Texts(_text(b"".join(prefixes)), np.cumsum([0, *map(len, prefixes)]), ids, rows)
    out = np.empty(len(batch) * (max(map(len, prefixes)) + _LINE_BYTES) + len(ids) + len(rows), np.uint8)
    return out[: _write(fields, texts, out)].tobytes()


def _fields(effects: Effects) -> _Fields:
    updates = effects.updates
    counts = [len(update.refs) for update in updates]
    owners = np.repeat(np.arange(len(updates)), counts)
    seq_shifts = np.array([update.first_seq for update in updates]) - (np.cumsum(counts) - counts)
    in_batch_order: slice | Ints = slice(None)
    if effects.order is not None:
        in_batch_order = np.empty_like(effects.order)
        in_batch_order[effects.order] = np.arange(len(owners))
    return _Fields(
        owners[in_batch_order],
        (seq_shifts[owners] + np.arange(len(owners)))[in_batch_order],
        np.concatenate([update.result.clusters for update in updates])[in_batch_order],
        np.concatenate([update.result.distances for update in updates])[in_batch_order],
        np.concatenate([update.result.novel for update in updates])[in_batch_order],
        effects.batch.partitions,
        effects.batch.offsets,
    )


@kernel
def _write(fields: _Fields, texts: _Texts, out: Text) -> int:
    """Returns how much of `out` is used."""
    updates, seqs, clusters, distances, novel, partitions, offsets = fields
    prefixes, bounds, ids, rows = texts
    at = id_at = row_at = 0
    for i in range(len(updates)):
        at = _put_number(out, _put(out, at, prefixes[bounds[updates[i]] : bounds[updates[i] + 1]]), seqs[i])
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
    """Write a number that is not negative."""
    count, limit = 1, 10
    while count < 19 and number >= limit:
        count, limit = count + 1, limit * 10
    return _put_digits(out, at, number, count)


@step
def _put_fraction(out: Text, at: int, value: float) -> int:
    """Write a value that lies from 0 to 1."""
    scaled = int(np.rint(value * 10**_DECIMALS))
    at = _put_digits(out, at, scaled // 10**_DECIMALS, 1)
    out[at] = ord(".")
    return _put_digits(out, at + 1, scaled, _DECIMALS)
