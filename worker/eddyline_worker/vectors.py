"""Decoded vectors together with where each came from."""

from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec
import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline_worker.inputs.rows import Decoded, RecordId

T = TypeVar("T")

# What a model keeps of a vector's origin, to name examples: partition, offset, id and row. A fleet holds a
# million, so with no id or row the first two are packed into a number, and a fleet's others into JSON text.
Origin = tuple[int, int, RecordId, int | None]
Ref = Origin | int | str
_PARTITIONS = 1 << 16


@dataclass
class Vectors:
    values: Floats
    times: Floats
    sources: Ints  # which message of the batch
    partitions: Ints
    offsets: Ints
    keys: list[bytes | None]
    ids: list[RecordId]
    rows: list[int | None]

    @classmethod
    def join(
        cls, decoded: Decoded, partitions: Ints, offsets: Ints, stamps: Floats, keys: list[bytes | None]
    ) -> Self:
        """The last four arguments have one entry per message. A time field overrides the stamp."""
        sources, count = decoded.sources, len(decoded.sources)
        times = stamps[sources]
        if decoded.times is not None:
            times = np.where(np.isnan(decoded.times), times, decoded.times)
        one_to_one = np.array_equal(sources, np.arange(decoded.messages))
        return cls(
            decoded.values,
            times,
            sources,
            partitions[sources],
            offsets[sources],
            keys if one_to_one else pick(keys, sources),
            decoded.ids or [None] * count,
            decoded.rows or [None] * count,
        )

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, chosen: Ints) -> "Vectors":
        return Vectors(
            self.values[chosen],
            self.times[chosen],
            self.sources[chosen],
            self.partitions[chosen],
            self.offsets[chosen],
            pick(self.keys, chosen),
            pick(self.ids, chosen),
            pick(self.rows, chosen),
        )

    def refs(self, compact: bool) -> list[Ref]:
        nothing = [None] * len(self)
        fits = self.partitions.max(initial=0) < _PARTITIONS and self.offsets.max(initial=0) < 1 << 46
        if fits and self.ids == nothing and self.rows == nothing:
            packed: list[Ref] = (self.offsets * _PARTITIONS + self.partitions).tolist()
            return packed
        origins = zip(self.partitions.tolist(), self.offsets.tolist(), self.ids, self.rows, strict=True)
        if compact:
            return [*msgspec.json.Encoder().encode_lines(origins).decode().split("\n")[:-1]]
        return list(origins)


def origin(ref: Ref) -> dict[str, RecordId]:
    if isinstance(ref, int):
        ref = ref % _PARTITIONS, ref // _PARTITIONS, None, None
    partition, offset, record_id, row = msgspec.json.decode(ref) if isinstance(ref, str) else ref
    return {"partition": partition, "offset": offset, "id": record_id} | ({} if row is None else {"row": row})


def pick(items: list[T], chosen: Ints) -> list[T]:
    return [items[index] for index in chosen.tolist()]
