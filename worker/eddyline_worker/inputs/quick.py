"""The fast way to read the usual message: a msgspec type built for the layout, with no Python per value.

It may pass over any message. The decoder then reads that one carefully, and says what is wrong with it.
"""

import base64
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, pairwise, starmap
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline_worker.inputs.layout import Field, Layout, Path

Number = float | None  # NumPy reads None as NaN
_VALUES_AT_ONCE = 16_384


@dataclass
class Columns:
    """The messages that a quick reader could read, not yet checked for missing or infinite values."""

    sources: Ints
    values: Floats
    others: dict[Path, list[Any]] = field(default_factory=dict)  # the id, time and filter fields

    def other(self, path: Path) -> list[Any]:
        return self.others[path] if path in self.others else [None] * len(self.sources)


def other_paths(layout: Layout) -> list[Path]:
    return list(dict.fromkeys(filter(None, (layout.id_path, layout.time_path, *layout.filter_paths))))


def read_float32(payloads: Sequence[Any], width: int) -> Columns:
    sizes = np.fromiter((len(payload or b"") for payload in payloads), np.int64, len(payloads))
    sources = np.flatnonzero(sizes == 4 * width)
    if len(sources) < len(payloads):
        payloads = [payloads[source] for source in sources.tolist()]
    values, step = np.empty((len(payloads), width)), max(1, _VALUES_AT_ONCE // width)
    with np.errstate(invalid="ignore"):  # a signalling NaN is as missing as any other
        for at in range(0, len(payloads), step):
            values[at : at + step] = np.frombuffer(b"".join(payloads[at : at + step]), "<f4").reshape(
                -1, width
            )
    return Columns(sources, values)


def read_base64(payloads: Sequence[Any], width: int) -> Columns:
    unpacked, sources = _each_that_works(partial(base64.b64decode, validate=True), payloads)
    columns = read_float32(unpacked, width)
    return Columns(sources[columns.sources], columns.values)


class JsonReader:
    def __init__(self, layout: Layout) -> None:
        """Raises ValueError for a layout that a msgspec type cannot express."""
        self._layout = layout
        paths = sorted([*other_paths(layout), *(field.path for field in layout.fields)])
        if any(after[: len(before)] == before for before, after in pairwise(paths)):
            raise ValueError("one field has two jobs")
        self._attributes: dict[Path, str] = {}  # keys need not be identifiers, so the structs rename them
        leaves: dict[Path, Any] = dict.fromkeys(other_paths(layout), Any)
        leaves |= {field.path: _type_of(field) for field in layout.fields}
        record_type = _type_of(layout.fields[0]) if layout.bare else self._struct(leaves, prefix=(), route="")
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(record_type).decode
        # Neighbouring single numbers are fetched together, and each array alone.
        runs = groupby(layout.fields, key=lambda field: field.length and field.path)
        self._runs = [list(fields) for _, fields in runs]

    def _struct(self, leaves: dict[Path, Any], prefix: tuple[str, ...], route: str) -> type:
        depth = len(prefix)
        branches: dict[str, dict[Path, Any]] = {}
        for path, leaf_type in leaves.items():
            branches.setdefault(path[depth], {})[path] = leaf_type
        members: list[Any] = []
        for number, (key, branch) in enumerate(branches.items()):
            path, attribute = (*prefix, key), f"f{number}"
            if path not in branch:
                inner = self._struct(branch, path, f"{route}{attribute}.")
                members.append((attribute, inner, msgspec.field(name=key)))
                continue
            self._attributes[path] = route + attribute
            default = None if branch[path] in (Any, Number) else msgspec.NODEFAULT
            members.append((attribute, branch[path], msgspec.field(name=key, default=default)))
        return msgspec.defstruct("Record", members, kw_only=True, gc=False)

    def read(self, payloads: Sequence[Any]) -> Columns:
        """A few messages at a time, so that their short-lived floats stay in the processor's cache."""
        step = max(1, _VALUES_AT_ONCE // self._layout.width)
        if len(payloads) <= step:
            return self._read_some(payloads)
        parts = {at: self._read_some(payloads[at : at + step]) for at in range(0, len(payloads), step)}
        return Columns(
            np.concatenate([part.sources + at for at, part in parts.items()]),
            np.concatenate([part.values for part in parts.values()]),
            {path: [*chain(*(part.others[path] for part in parts.values()))] for path in parts[0].others},
        )

    def _read_some(self, payloads: Sequence[Any]) -> Columns:
        records, sources = _each_that_works(self._decode, payloads)
        if self._layout.bare:
            return Columns(sources, _matrix(records, len(records), self._layout.width))
        blocks = [self._block(records, run) for run in self._runs]
        others = {
            path: list(map(attrgetter(self._attributes[path]), records)) for path in other_paths(self._layout)
        }
        return Columns(sources, blocks[0] if len(blocks) == 1 else np.hstack(blocks), others)

    def _block(self, records: list[Any], run: list[Field]) -> Floats:
        found: Iterable[Any] = map(attrgetter(*(self._attributes[field.path] for field in run)), records)
        single = len(run) == 1 and run[0].length is None
        return _matrix(zip(found) if single else found, len(records), sum(field.width for field in run))


def _type_of(field: Field) -> Any:
    if field.length is None:
        return Number
    if field.length <= 64:  # a short tuple decodes a fifth faster than a list
        return tuple[(Number,) * field.length]  # type: ignore[misc]
    return Annotated[list[Number], msgspec.Meta(min_length=field.length, max_length=field.length)]


def _matrix(rows: Iterable[Iterable[Number]], count: int, width: int) -> Floats:
    rows = list(rows)
    try:
        values = np.frombuffer(bytearray().join(starmap(struct.Struct(f"{width}d").pack, rows)))
    except struct.error:  # a null, which only this slower way can take
        values = np.fromiter(chain.from_iterable(rows), np.float64, count * width)
    return values.reshape(count, width)


def _each_that_works(decode: Callable[[Any], Any], payloads: Sequence[Any]) -> tuple[list[Any], Ints]:
    records: list[Any] = []
    failed: list[int] = []
    remaining = map(decode, payloads)
    while len(records) + len(failed) < len(payloads):
        try:
            for record in remaining:
                records.append(record)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError):  # TypeError is a tombstone
            failed.append(len(records) + len(failed))
    return records, np.delete(np.arange(len(payloads)), failed)
