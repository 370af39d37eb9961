"""Finds a model's rows by their seqs, on an assignments topic that is too long to read whole."""

from collections.abc import Iterator

import msgspec

from eddyline_worker.explain.events import Found
from eddyline_worker.inputs.batch import headers_of
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.scan import scan
from eddyline_worker.outputs.events import Example


class Assignment(msgspec.Struct):
    seq: int
    partition: int
    offset: int
    id: str | int | None
    cluster: int | None
    row: int | None = None

    @property
    def place(self) -> Example:
        return Example(self.partition, self.offset, row=self.row)


_DECODER = msgspec.json.Decoder(Assignment)


class AssignmentsTopic:
    """With `--parallel`, seqs count the owner's own assignments, which are many to a message."""

    def __init__(self, admin: Admin, topic: str, episode: Found) -> None:
        self._admin, self._topic, self._published_at = admin, topic, episode.published_at
        self.is_sample = False  # whether the model passed over rows among those that have been read
        event = episode.started
        # Looking for these bytes is far quicker than decoding the other models' messages.
        self._mark = (
            msgspec.json.encode({"group": event.group, "model": event.model, "epoch": event.epoch})[1:-1]
            + b","
        )
        self._partitions = range(admin.require(topic).partitions)

    def between(self, first_seq: int, last_seq: int | None) -> Iterator[Assignment]:
        """Those that have not expired, in the order of each partition. None is the present."""
        left = None if last_seq is None else last_seq - first_seq + 1
        ends = self._admin.stable_ends(self._topic, self._partitions)
        for assignment in self._read(self._offsets_before(first_seq, ends), ends):
            if first_seq <= assignment.seq and (last_seq is None or assignment.seq <= last_seq):
                yield assignment
                if left is not None and not (left := left - 1):
                    return

    def _offsets_before(self, seq: int, ends: dict[int, int]) -> dict[int, int]:
        """Go back from the event in ever longer steps, until the model had not passed this seq."""
        starts, seconds = self._admin.starts(self._topic, self._partitions), 1.0
        later = ends | self._admin.offsets_at(self._topic, self._partitions, self._published_at)
        while True:
            offsets = ends | self._admin.offsets_at(
                self._topic, self._partitions, self._published_at - seconds
            )
            if seconds > self._published_at or all(offsets[p] <= starts[p] for p in offsets):
                return starts
            if any(assignment.seq <= seq for assignment in self._read(offsets, later)):
                return offsets
            later, seconds = offsets, 3 * seconds

    def _read(self, starts: dict[int, int], ends: dict[int, int]) -> Iterator[Assignment]:
        spans = {partition: range(starts[partition], end) for partition, end in ends.items()}
        for message in scan(self._admin.clients, self._topic, spans):
            if self._mark in (value := message.value() or b""):
                self.is_sample |= dict(headers_of(message)).get("weight", b"1.0") != b"1.0"
                yield from _DECODER.decode_lines(value)
