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
from eddyline_worker.engine.effects import ModelUpdate
from eddyline_worker.engine.models import Model, ModelEvent, Models
from eddyline_worker.engine.record_clock import Seconds
from eddyline_worker.engine.refs import Ref
from eddyline_worker.state.contents import Count

# Rows are fed again in runs of about this many values: few calls, and little held at once.
_VALUES_PER_RUN = 500_000
_BYTES_PER_REF = 30


class Run(msgspec.Struct, array_like=True, gc=False):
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
    runs: list[Run]
    values: Floats
    times: Floats
    refs: list[Ref]


class StoredRows(NamedTuple):
    number: storage.Count
    false_event_rate: Annotated[float, storage.Bounds(1e-300, 1e6)]
    values: Annotated[Floats, storage.Array("rows", None)]
    times: Annotated[Floats, storage.Array("rows")]
    origins: Annotated[NDArray[np.uint8], storage.Array(None)]  # the runs and the refs, as JSON


MIGRATIONS = storage.Migrations()


def estimate_size(updates: list[ModelUpdate]) -> int:
    return sum(update.values.nbytes + len(update.refs) * _BYTES_PER_REF for update in updates)


def pack_entry(number: int, updates: list[ModelUpdate]) -> bytes:
    runs = [
        Run(model.name, model.epoch, first_seq, len(refs), model.events_published, model.last_seen)
        for model, first_seq, _, _, refs, _ in updates
    ]
    refs = list(chain.from_iterable(update.refs for update in updates))
    return storage.pack(
        {
            "number": number,
            "false_event_rate": updates[0].model.monitor.false_event_rate,
            "values": np.concatenate([update.values for update in updates]),
            "times": np.concatenate([update.times for update in updates]),
            "origins": np.frombuffer(msgspec.json.encode((runs, refs)), np.uint8),
        }
    )


def unpack_entry(parts: list[bytes]) -> Entry:
    stored = storage.load(StoredRows, MIGRATIONS.unpack(b"".join(parts)))
    with storage.loading():
        runs, refs = msgspec.json.decode(stored.origins.tobytes(), type=tuple[list[Run], list[Ref]])
    adds_up = sum(run.count for run in runs) == len(refs) == len(stored.times)
    storage.require(adds_up, "a journal entry does not add up")
    return Entry(stored.number, stored.false_event_rate, runs, stored.values, stored.times, refs)


class Replayer:
    """Brings models from their snapshots up to the end of the journal."""

    def __init__(self, models: Models, beat: Callable[[], None]) -> None:
        self.first_needed: dict[Model, int] = {}  # each model's oldest entry, oldest first
        # Empty unless the code or the processor has changed, and now finds what was not found before.
        self.unpublished: list[ModelEvent] = []
        self._models = models
        self._beat = beat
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
        for run in entry.runs:
            start, stop = stop, stop + run.count
            model = self._models.by_name.get(run.model)
            if model is None or model.epoch != run.epoch or run.first_seq < model.monitor.rows_seen:
                continue  # the model has ended, or its snapshot is later
            expected = self._next_seq.get(model, model.monitor.rows_seen)
            storage.require(run.first_seq == expected, "the journal has a gap")
            self._next_seq[model] = expected + run.count
            self._waiting[model].append((entry, slice(start, stop)))
            self.first_needed.setdefault(model, entry.number)
            model.events_published, model.last_seen = run.events_published, run.last_seen

    def feed(self) -> None:
        for model, pieces in self._waiting.items():
            self._beat()
            model.monitor.false_event_rate = self._rate
            with storage.loading():
                result = model.monitor.update(
                    np.concatenate([entry.values[rows] for entry, rows in pieces]),
                    np.concatenate([entry.times[rows] for entry, rows in pieces]),
                    list(chain.from_iterable(entry.refs[rows] for entry, rows in pieces)),
                )
                self.unpublished += model.publish(result.events)
        self._waiting.clear()
