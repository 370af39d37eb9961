"""A journal entry: the rows that models learned in one transaction, kept so that they can be replayed."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eddyline import storage
from eddyline.arrays import Floats
from eddyline.monitor.monitor import MAX_WEIGHT
from eddyline.table import Column, Others, Table
from eddyline_worker.engine.effects import ModelUpdate
from eddyline_worker.engine.models import Model, ModelEvent, Models
from eddyline_worker.engine.refs import Ref
from eddyline_worker.engine.silence import Pace
from eddyline_worker.state import contents, migrations

_Amount = Annotated[float, msgspec.Meta(ge=0, le=storage.MAX_COUNT)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=storage.MAX_COUNT)]

# Entries are replayed about this many values at a time: few calls, and little held at once.
_VALUES_PER_FEED = 500_000
_BYTES_PER_REF = 38


class Run(msgspec.Struct, array_like=True, gc=False):
    """One model's consecutive rows within an entry."""

    model: str
    epoch: _Count
    first_seq: _Count
    count: _Count
    events_published: _Count
    last_seen: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    pace: tuple[_Amount, ...] = tuple(Pace())  # format 1 had none


class Entry(NamedTuple):
    number: int
    # Rows are replayed with the settings that they were first tested with, so the same events follow.
    false_event_rate: float
    adopt_after: float
    weight: float
    runs: list[Run]
    table: Table
    times: Floats
    refs: list[Ref]


class StoredEntryRows(NamedTuple):
    number: storage.Count
    false_event_rate: Annotated[float, storage.Bounds(1e-300, 1e6)]
    adopt_after: Annotated[float, storage.Bounds(1e-300)]
    weight: Annotated[float, storage.Bounds(1, MAX_WEIGHT)]
    values: Annotated[Floats, storage.Array("rows", None)]
    columns: Annotated[tuple[Column, ...], storage.Size("columns")]
    others: Annotated[Floats, storage.Array("rows", "columns")]
    texts: dict[storage.Count, str]  # only those that the models have listed, so rare values stay private
    ids: Annotated[Floats, storage.Array("rows")] | None
    times: Annotated[Floats, storage.Array("rows")]
    origins: Annotated[NDArray[np.uint8], storage.Array(None)]  # the runs and the refs, as JSON


def estimate_size(updates: list[ModelUpdate]) -> int:
    return sum(
        update.values.nbytes + update.others.values.nbytes + len(update.refs) * _BYTES_PER_REF
        for update in updates
    )


def pack_entry(number: int, updates: list[ModelUpdate]) -> bytes:
    runs = [
        Run(
            model.name, model.epoch, first_seq, len(refs), model.events_published, model.last_seen, model.pace
        )
        for model, first_seq, _, _, refs, *_ in updates
    ]
    refs = list(chain.from_iterable(update.refs for update in updates))
    values, others, ids = Table.stacked([update.table for update in updates])
    return contents.pack(
        StoredEntryRows(
            number,
            updates[0].model.monitor.false_event_rate,
            updates[0].model.monitor.adopt_after,
            updates[0].weight,
            values,
            others.columns,
            others.values,
            {code: text for update in updates for code, text in update.listed.items()},
            ids,
            np.concatenate([update.times for update in updates]),
            np.frombuffer(msgspec.json.encode((runs, refs)), np.uint8),
        )
    )


def unpack_entry(blob: bytes) -> Entry:
    stored = storage.load(StoredEntryRows, migrations.JOURNAL_ENTRY.unpack(blob))
    with storage.loading():
        runs, refs = msgspec.json.decode(stored.origins.tobytes(), type=tuple[list[Run], list[Ref]])
    adds_up = sum(run.count for run in runs) == len(refs) == len(stored.times)
    storage.require(adds_up, "a journal entry does not add up")
    storage.require(all(len(run.pace) == len(Pace._fields) for run in runs), "a journal entry is malformed")
    table = Table(stored.values, Others(stored.columns, stored.others, stored.texts), stored.ids)
    settings = stored.false_event_rate, stored.adopt_after, stored.weight
    return Entry(stored.number, *settings, runs, table, stored.times, refs)


class Replayer:
    """Brings models from their snapshots up to the end of the journal."""

    def __init__(self, models: Models, beat: Callable[[], None]) -> None:
        self.first_needed: dict[Model, int] = {}  # each model's oldest entry, oldest first
        # Events that the first run did not find. Only another release or processor can cause any.
        self.unpublished: list[ModelEvent] = []
        self.unreadable: dict[str, str] = {}  # the models that could not be brought up to date, and why
        self._models = models
        self._beat = beat
        self._waiting: dict[Model, list[tuple[Entry, slice]]] = defaultdict(list)
        self._next_seq: dict[Model, int] = {}
        self._values_held, self._settings = 0, (0.0, 0.0, 1.0)

    def add(self, entry: Entry) -> None:
        settings = entry.false_event_rate, entry.adopt_after, entry.weight
        if self._values_held > _VALUES_PER_FEED or settings != self._settings:
            self.feed()
            self._values_held, self._settings = 0, settings
        self._queue(entry)
        self._values_held += entry.table.features.size + entry.table.others.values.size

    def _queue(self, entry: Entry) -> None:
        stop = 0
        for run in entry.runs:
            start, stop = stop, stop + run.count
            model = self._models.by_name.get(run.model)
            if model is None or model.epoch != run.epoch or run.first_seq < model.monitor.rows_seen:
                continue  # the model has ended, or its snapshot is later
            expected = self._next_seq.get(model, model.monitor.rows_seen)
            if run.first_seq != expected:
                self._give_up(model, "its journal has a gap")
                continue
            self._next_seq[model] = expected + run.count
            self._waiting[model].append((entry, slice(start, stop)))
            self.first_needed.setdefault(model, entry.number)
            model.events_published, model.last_seen = run.events_published, run.last_seen
            model.pace = Pace._make(run.pace)

    def feed(self) -> None:
        waiting, self._waiting = self._waiting, defaultdict(list)
        for model, pieces in waiting.items():
            self._beat()
            model.monitor.false_event_rate, model.monitor.adopt_after, weight = self._settings
            try:
                with storage.loading():
                    result = model.monitor.update(
                        Table.stacked([entry.table.take(rows) for entry, rows in pieces]),
                        np.concatenate([entry.times[rows] for entry, rows in pieces]),
                        list(chain.from_iterable(entry.refs[rows] for entry, rows in pieces)),
                        weight,
                    )
            except storage.SnapshotError as error:
                self._give_up(model, f"its journal cannot be replayed: {error}")
            else:
                self.unpublished += model.publish(result.events)

    def _give_up(self, model: Model, why: str) -> None:
        self.unreadable[model.name] = why
        del self._models.by_name[model.name]
        self._waiting.pop(model, None)
        self.first_needed.pop(model, None)
