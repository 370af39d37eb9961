"""The sampled rows that the owner has yet to learn. They leave it in time order, as one uniform sample."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from eddyline import storage
from eddyline.arrays import Floats
from eddyline.table import Others
from eddyline_worker.inputs.batch import Batch, RecordId
from eddyline_worker.kafka.reading.merge import Merger
from eddyline_worker.state.parallel import Position, Sample
from eddyline_worker.telemetry.logs import log

_Origins = tuple[list[RecordId], list[int | None]]


class Taken(NamedTuple):
    rows: int  # that left the pool, of which the batch has those that thinning kept
    batch: Batch
    weight: float = 1.0  # the rows of the stream that each stands for


class _Piece(NamedTuple):
    """A sample, less the rows that have been taken."""

    sample: Sample
    origins: _Origins
    offset: int  # in the samples topic
    start: int

    @property
    def size(self) -> int:
        return len(self.sample.offsets) - self.start


@dataclass
class _Queue:
    received: int = 0  # the count of the partition's sampled rows so far
    next_offset: int = 0  # the input offset that its worker has reached
    pieces: list[_Piece] = field(default_factory=list)

    @property
    def position(self) -> Position:
        if not self.pieces:
            return Position(self.received, self.next_offset)
        sample, _, _, start = self.pieces[0]
        return Position(sample.first + start, int(sample.offsets[start]))

    def column(self, name: str) -> Floats:
        return np.concatenate([[], *(getattr(piece.sample, name)[piece.start :] for piece in self.pieces)])

    def take(self, count: int) -> list[tuple[_Piece, slice]]:
        taken = []
        while count:
            piece = self.pieces.pop(0)
            size = min(count, piece.size)
            taken.append((piece, slice(piece.start, piece.start + size)))
            if size < piece.size:
                self.pieces.insert(0, piece._replace(start=piece.start + size))
            count -= size
        return taken


class Pool:
    def __init__(self, positions: dict[int, Position]) -> None:
        self._queues = defaultdict(_Queue, {p: _Queue(*position) for p, position in positions.items()})
        # The rows up to the input's ends at one moment are merged as a whole, like a backlog.
        self._ends: dict[int, int] = {}
        self._merger = Merger()

    @property
    def positions(self) -> dict[int, Position]:
        return {partition: queue.position for partition, queue in self._queues.items()}

    @property
    def first_offsets(self) -> list[int]:
        """Where in the samples topic each partition's waiting rows begin."""
        return [queue.pieces[0].offset for queue in self._queues.values() if queue.pieces]

    @property
    def sizes(self) -> dict[int, int]:
        """The rows that are waiting, of the partitions that have any."""
        return {p: queue.received - queue.position.taken for p, queue in self._queues.items() if queue.pieces}

    @property
    def awaited(self) -> list[int]:
        """The partitions whose workers have not reached the ends."""
        return [p for p, end in self._ends.items() if self._queues[p].next_offset < end]

    @property
    def is_blocked(self) -> bool:
        """Whether no row can leave until another sample comes."""
        return any(not self._queues[partition].pieces for partition in self.awaited)

    @property
    def needs_ends(self) -> bool:
        return not self._ends and bool(self.sizes)

    def add(self, sample: Sample, offset: int) -> None:
        """Rows that were received before a restart are passed over."""
        queue, count = self._queues[sample.partition], len(sample.offsets)
        with storage.loading():
            origins = msgspec.json.decode(sample.origins.tobytes(), type=_Origins)
        storage.require(len(origins[0]) == len(origins[1]) == count, "a sample does not add up")
        if (missed := sample.first - queue.received) > 0:
            log.warning("%d sampled rows of partition %d expired untested", missed, sample.partition)
        if sample.first + count >= queue.received:
            if (piece := _Piece(sample, origins, offset, max(-missed, 0))).size:
                queue.pieces.append(piece)
            queue.received, queue.next_offset = sample.first + count, sample.next_offset

    def extend_to(self, ends: dict[int, int]) -> None:
        """`ends` are the input's, and were asked for when `needs_ends`."""
        # An offset beyond its end is from a topic that has been made anew or truncated.
        firsts = {p: queue.position.offset + 1 for p, queue in self._queues.items() if queue.pieces}
        self._ends = ends | {p: max(first, ends.get(p, 0)) for p, first in firsts.items()}

    def take(self, most: int) -> Taken:
        if self.is_blocked:
            return Taken(0, Batch.empty())
        queues, awaited = {p: self._queues[p] for p in self._ends}, self.awaited
        stamps = {p: queue.column("timestamps")[: self._due(p)] for p, queue in queues.items()}
        if not any(map(len, stamps.values())):
            self._ends = self._ends if awaited else {}
            return Taken(0, Batch.empty())
        counts, order = self._merger.order(stamps, [partition in awaited for partition in queues])
        shares = [_shares(queue)[:count] for queue, count in zip(queues.values(), counts, strict=True)]
        merged = np.concatenate(shares)[order[:most]]
        # Stop where the share falls by much, or the rows before that would be thinned needlessly.
        level = min((own[0] for own in shares if len(own)), default=1.0)
        size = int(np.argmax(np.append(merged < level / 2, True)))
        owners = np.repeat(np.arange(len(queues)), counts)[order[:size]]
        sizes = dict(zip(queues, np.bincount(owners, minlength=len(queues)).tolist(), strict=True))
        pieces = [piece for partition, count in sizes.items() for piece in queues[partition].take(count)]
        self._merger.passed({partition: stamps[partition][:count] for partition, count in sizes.items()})
        if not awaited and size == sum(map(len, stamps.values())):
            self._ends = {}
        if not size:
            return Taken(0, Batch.empty())
        share, in_order = merged[:size].min(initial=level), np.argsort(np.argsort(owners, kind="stable"))
        priorities = np.concatenate([piece.sample.priorities[rows] for piece, rows in pieces])
        return Taken(size, _joined(pieces).take(in_order[priorities[in_order] < share]), float(1 / share))

    def _due(self, partition: int) -> int:
        beyond = self._queues[partition].column("offsets") >= self._ends[partition]
        return int(np.argmax(np.append(beyond, True)))


def _shares(queue: _Queue) -> Floats:
    return np.repeat([piece.sample.share for piece in queue.pieces], [piece.size for piece in queue.pieces])


def _joined(pieces: Sequence[tuple[_Piece, slice]]) -> Batch:
    samples = [(piece.sample, rows) for piece, rows in pieces]
    batch = Batch.of(np.concatenate([sample.values[rows] for sample, rows in samples]))
    batch.others = Others.stacked(
        [Others(sample.columns, sample.others[rows], {}) for sample, rows in samples]
    )
    batch.times = np.concatenate([sample.times[rows] for sample, rows in samples])
    batch.offsets = np.concatenate([sample.offsets[rows] for sample, rows in samples])
    sizes = [rows.stop - rows.start for _, rows in samples]
    batch.partitions = np.repeat([sample.partition for sample, _ in samples], sizes)
    batch.ids = list(chain.from_iterable(piece.origins[0][rows] for piece, rows in pieces))
    batch.rows = list(chain.from_iterable(piece.origins[1][rows] for piece, rows in pieces))
    return batch
