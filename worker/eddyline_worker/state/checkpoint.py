"""Decides, for each batch, which models get a snapshot and which rows go to the journal."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import chain, count, takewhile
from typing import NamedTuple

from eddyline_worker.engine.effects import Effects, ModelUpdate
from eddyline_worker.engine.models import Model, Models
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.state import contents, journal
from eddyline_worker.state.blobs import BlobStore, Record, Writes
from eddyline_worker.state.contents import Head, ShardLayout

# The journal's largest size, as a share of the snapshots'. More would slow a restore; less would write more.
JOURNAL_SHARE = 1.0
# Snapshots that can wait are spread over batches, so that a fleet's do not hold up its records.
SNAPSHOT_BYTES_PER_BATCH = 8 << 20
# Each entry counts for this much more than its size, so that tiny entries cannot make endless keys.
_ENTRY_OVERHEAD = 1000


class StoredEntry(NamedTuple):
    number: int
    name: str
    size: int


class Checkpoint:
    def __init__(self, shard: int, head: Head, layout: Layout, models: Models, blobs: BlobStore) -> None:
        self.shard, self.head, self.layout, self.models, self.blobs = shard, head, layout, models, blobs
        self.last_snapshot_time = time.time()
        self._entries: deque[StoredEntry] = deque()
        self._journal_size = 0
        self._first_needed: dict[Model, int] = {}  # the oldest entry that each model needs, oldest first
        self._revisions: dict[Model, int] = {}  # as of each model's snapshot
        self._revised: dict[Model, None] = {}  # an ordered set
        self._freed_names: list[str] = []
        self._unused_names = (f"{contents.journal_prefix(shard)}{slot}" for slot in count())

    def resume(self, entries: list[StoredEntry], first_needed: dict[Model, int]) -> None:
        """Take over what a restore found."""
        self._entries.extend(entries)
        self._journal_size = sum(entry.size for entry in entries)
        self._first_needed = first_needed
        self._revisions = {model: model.monitor.revision for model in self.models.by_name.values()}
        # A head of format 1 has no count.
        rows_seen = sum(model.monitor.rows_seen for model in self._revisions)
        self.head.rows_assigned = max(self.head.rows_assigned, rows_seen)

    @property
    def snapshot_size(self) -> int:
        return self.blobs.size - self._journal_size

    @property
    def journal_size(self) -> int:
        return self._journal_size

    @property
    def needs_journal(self) -> bool:
        return bool(self._first_needed)

    def replace_layout(self, layout: Layout) -> None:
        """Every model of the old layout must end in the next `write`."""
        self.layout, self.head.rows_assigned = layout, 0
        self.blobs.put(contents.layout_name(self.shard), contents.pack(ShardLayout(layout)))

    def drop_unreadable(self, name: str) -> list[Record]:
        """The records that delete one model. The journal is left alone, as the others may not be loaded."""
        self.blobs.delete(contents.model_prefix(self.shard) + name)
        self.models.next_epoch += 1  # its epoch is unknown, but no model's is above `next_epoch`
        return [*self.blobs.take_writes().records, self.head_record()]

    def write(self, effects: Effects, everything: bool = False) -> Writes:
        """The records that make the topic match the models. The head comes last."""
        for model in effects.ended:
            self._forget(model)
        updates = [update for update in effects.updates if self._is_live(update.model)]
        number = self._entries[-1].number + 1 if self._entries else 0
        self._track(updates, number)
        # The journal holds only rows, so a command or a new model needs a snapshot at once.
        unsaved = (update.model for update in updates if update.model not in self._revisions)
        for model in chain(filter(self._is_live, effects.steered), unsaved):
            self._snapshot(model)
        entry_size = journal.estimate_size(updates)
        due = (
            [*self._first_needed]
            if everything
            else [*self._revised, *self._holding_old_entries(entry_size, number)]
        )
        self._snapshot_within(due, SNAPSHOT_BYTES_PER_BATCH + 3 * entry_size)
        self._trim_journal()
        self._append([update for update in updates if update.model in self._first_needed], number)
        self.head.rows_assigned += len(effects.batch)
        uploads, records = self.blobs.take_writes()
        return Writes(uploads, [*records, self.head_record()])

    def head_record(self) -> Record:
        head = self.head
        head.digest, head.next_epoch = self.blobs.digest, self.models.next_epoch
        head.clock, head.activity, head.misfits = self.models.clock, self.models.activity, self.models.misfits
        return contents.whole_record(contents.head_name(self.shard), head)

    def _is_live(self, model: Model) -> bool:
        return self.models.by_name.get(model.name) is model

    def _track(self, updates: list[ModelUpdate], number: int) -> None:
        for update in updates:
            self._first_needed.setdefault(update.model, number)
            # Snapshot a new id or episode soon, since another release might replay the journal differently.
            if update.model.monitor.revision != self._revisions.get(update.model):
                self._revised[update.model] = None

    def _holding_old_entries(self, entry_size: int, number: int) -> Iterable[Model]:
        """The models that need the oldest entries, which must go to keep the journal within its size."""
        weight = self._journal_size + entry_size + _ENTRY_OVERHEAD * len(self._entries)
        excess = weight - JOURNAL_SHARE * self.snapshot_size
        last_to_go = -1
        for entry in chain(self._entries, [StoredEntry(number, "", entry_size)]):
            if excess <= 0:
                break
            excess -= entry.size + _ENTRY_OVERHEAD
            last_to_go = entry.number
        return takewhile(lambda model: self._first_needed[model] <= last_to_go, self._first_needed)

    def _snapshot_within(self, models: list[Model], budget: int) -> None:
        for model in models:
            if budget > 0 and model in self._first_needed:
                budget -= self._snapshot(model)

    def _snapshot(self, model: Model) -> int:
        blob = contents.pack_model(model)
        self.blobs.put(contents.model_prefix(self.shard) + model.name, blob)
        self._revisions[model] = model.monitor.revision
        self._first_needed.pop(model, None)
        self._revised.pop(model, None)
        self.last_snapshot_time = time.time()
        return len(blob)

    def _forget(self, model: Model) -> None:
        self.blobs.delete(contents.model_prefix(self.shard) + model.name)
        for table in (self._revisions, self._first_needed, self._revised):
            table.pop(model, None)

    def _trim_journal(self) -> None:
        oldest_needed = next(iter(self._first_needed.values()), None)
        while self._entries and (oldest_needed is None or self._entries[0].number < oldest_needed):
            entry = self._entries.popleft()
            self.blobs.delete(entry.name)
            self._journal_size -= entry.size
            self._freed_names.append(entry.name)

    def _append(self, updates: list[ModelUpdate], number: int) -> None:
        if not updates:
            return
        name = None
        while name is None or name in self.blobs:
            name = self._freed_names.pop() if self._freed_names else next(self._unused_names)
        blob = journal.pack_entry(number, updates)
        self.blobs.put(name, blob)
        self._entries.append(StoredEntry(number, name, len(blob)))
        self._journal_size += len(blob)
