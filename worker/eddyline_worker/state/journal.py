"""A journal entry: the rows that models learned in one transaction, kept so that they can be fed again."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eddyline import storage
from eddyline.arrays import Floats
from eddyline_worker.models import EventMessage, Model, Models
from eddyline_worker.pipeline import Lesson
from eddyline_worker.record_clock import Seconds
from eddyline_worker.state.contents import Count
from eddyline_worker.vectors import Ref

# Rows are fed again in runs of about this many values: few calls, and little held at once.
_VALUES_PER_RUN = 500_000
_BYTES_PER_REF = 30


class Share(msgspec.Struct, array_like=True, gc=False):
    """One model's consecutive rows within an entry."""

    model: str
    epoch: Count
    first_seq: Count
    count: Count
    events_published: Count
    last_seen: Seconds


class Entry(NamedTuple):
    number: int
    # Rows are fed again under the sensitivity that they were first judged by, so the same events follow.
    false_event_rate: float
    shares: list[Share]
    values: Floats
    times: Floats
    refs: list[Ref]


class StoredRows(NamedTuple):
    number: storage.Count
    false_event_rate: Annotated[float, storage.Bounds(1e-300, 1e6)]
    values: Annotated[Floats, storage.Array("rows", None)]
    times: Annotated[Floats, storage.Array("rows")]
    origins: Annotated[NDArray[np.uint8], storage.Array(None)]  # the shares and the refs, as JSON


MIGRATIONS = storage.Migrations()


def estimate_size(lessons: list[Lesson]) -> int:
    return sum(lesson.values.nbytes + len(lesson.refs) * _BYTES_PER_REF for lesson in lessons)


def pack_entry(number: int, lessons: list[Lesson]) -> bytes:
    shares = [
        Share(model.name, model.epoch, first_seq, len(refs), model.events_published, model.last_seen)
        for model, first_seq, _, _, refs, _ in lessons
    ]
    refs = list(chain.from_iterable(lesson.refs for lesson in lessons))
    return storage.pack(
        {
            "number": number,
            "false_event_rate": lessons[0].model.monitor.false_event_rate,
            "values": np.concatenate([lesson.values for lesson in lessons]),
            "times": np.concatenate([lesson.times for lesson in lessons]),
            "origins": np.frombuffer(msgspec.json.encode((shares, refs)), np.uint8),
        }
    )


def unpack_entry(parts: list[bytes]) -> Entry:
    stored = storage.load(StoredRows, MIGRATIONS.unpack(b"".join(parts)))
    with storage.loading():
        shares, refs = msgspec.json.decode(stored.origins.tobytes(), type=tuple[list[Share], list[Ref]])
    adds_up = sum(share.count for share in shares) == len(refs) == len(stored.times)
    storage.require(adds_up, "a journal entry does not add up")
    return Entry(stored.number, stored.false_event_rate, shares, stored.values, stored.times, refs)


class Replayer:
    """Brings models from their snapshots up to the end of the journal."""

    def __init__(self, models: Models, pulse: Callable[[], None]) -> None:
        self.first_needed: dict[Model, int] = {}  # each model's oldest entry, oldest first
        # Empty unless the code or the processor has changed, and now finds what was not found before.
        self.unpublished: list[EventMessage] = []
        self._models = models
        self._pulse = pulse
        self._waiting: dict[Model, list[tuple[Entry, slice]]] = defaultdict(list)
        self._next_seq: dict[Model, int] = {}
        self._values_held, self._rate = 0, 0.0

    def add(self, entry: Entry) -> None:
        if self._values_held > _VALUES_PER_RUN or entry.false_event_rate != self._rate:
            self.feed()
            self._values_held, self._rate = 0, entry.false_event_rate
        self._queue(entry)
        self._values_held += entry.values.size

    def _queue(self, entry: Entry) -> None:
        stop = 0
        for share in entry.shares:
            start, stop = stop, stop + share.count
            model = self._models.by_name.get(share.model)
            if model is None or model.epoch != share.epoch or share.first_seq < model.monitor.rows_seen:
                continue  # the model has ended, or its snapshot is later
            expected = self._next_seq.get(model, model.monitor.rows_seen)
            storage.require(share.first_seq == expected, "the journal has a gap")
            self._next_seq[model] = expected + share.count
            self._waiting[model].append((entry, slice(start, stop)))
            self.first_needed.setdefault(model, entry.number)
            model.events_published, model.last_seen = share.events_published, share.last_seen

    def feed(self) -> None:
        for model, pieces in self._waiting.items():
            self._pulse()
            model.monitor.false_event_rate = self._rate
            with storage.loading():
                result = model.monitor.update(
                    np.concatenate([entry.values[rows] for entry, rows in pieces]),
                    np.concatenate([entry.times[rows] for entry, rows in pieces]),
                    list(chain.from_iterable(entry.refs[rows] for entry, rows in pieces)),
                )
                self.unpublished += self._models.publish(model, result.events)
        self._waiting.clear()
