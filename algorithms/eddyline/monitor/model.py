"""What a monitor holds once it has seen a row, and how rows pass through it."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.cae import Assignments, Clusterer
from eddyline.compiled import Records
from eddyline.icd3.scaling import LARGEST, SMALLEST, WIDE
from eddyline.monitor import imputation
from eddyline.monitor.checks import check_model
from eddyline.monitor.clock import CLOCK, NOW, SECONDS, new_clock, read_clock
from eddyline.monitor.counters import Counters
from eddyline.monitor.detect.detectors import ConceptTests, Detectors
from eddyline.monitor.detect.fields import FieldTests, Scanned
from eddyline.monitor.encoding import encode
from eddyline.monitor.episodes.tracker import Tracker
from eddyline.monitor.field_changes import add_field, groups_of, list_values, regroup
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.relearning import Relearning
from eddyline.monitor.review import review
from eddyline.monitor.rounding import RANGE_ROWS, choose_steps, round_rows
from eddyline.monitor.schema import Declared, Schema
from eddyline.monitor.settings import Policy, Settings
from eddyline.monitor.vocabulary import Vocabulary
from eddyline.storage import MAX_COUNT, Array, Bounds, Count, Json, Size
from eddyline.table import Table

_NO_IDS = np.zeros(0)


class Arrivals(NamedTuple):
    """Rows on their way into a model."""

    table: Table
    is_incomplete: bool  # some feature is missing
    readings: Floats  # the clock's
    refs: Any
    weight: float = 1.0  # the rows of the stream that each stands for

    def part(self, start: int, stop: int) -> "Arrivals":
        refs = None if self.refs is None else self.refs[start:stop]
        table, readings = self.table.take(slice(start, stop)), self.readings[start:stop]
        return Arrivals(table, self.is_incomplete, readings, refs, self.weight)


@dataclass
class Model:
    width: Annotated[int, Size("features")]  # of the rows that are clustered
    schema: Schema
    vocabulary: Vocabulary
    counters: Counters
    settings: Settings
    clusterer: Clusterer
    recent: Recent
    clock: Annotated[Records, CLOCK]
    detectors: Detectors | None  # None until the reference has been gathered
    tracker: Tracker
    relearning: Relearning
    learn_at: Count  # the row at which the first reference is learned
    # For filling in missing values. None until the reference has been gathered.
    units: Annotated[Floats, Array("features", low=SMALLEST, high=4 * LARGEST)] | None = None
    chunks_tested: Count = 0
    # The chunk that is being gathered.
    refs: Json = field(default_factory=list)
    seconds: Annotated[float, Bounds(0, MAX_COUNT)] = 0.0  # the record time that it has taken
    last_seconds: Annotated[float, Bounds(0, MAX_COUNT)] = 0.0  # and that the one before took
    listed: dict[int, str] = field(init=False, default_factory=dict)  # the values that the last update listed

    @classmethod
    def new(cls, declared: Declared, settings: Settings) -> Self:
        schema, size = Schema(declared.features or []), settings.reference_size
        clusterer = Clusterer(schema.width, variant=settings.variant)
        recent, fields = (
            Recent.empty(schema.width, settings.rows_held),
            (Vocabulary.empty(), Counters.of(declared)),
        )
        return cls(
            schema.width,
            schema,
            *fields,
            settings,
            clusterer,
            recent,
            new_clock(),
            None,
            Tracker(),
            Relearning(2 * size),
            size,
        )

    def check_loaded(self) -> None:
        check_model(self)
        if self.detectors and self.detectors.segments:
            self.detectors.segments.restore(groups_of(self))

    def update(self, arrivals: Arrivals, policy: Policy, declared: Declared) -> list[Assignments]:
        """Label and learn the rows. A field joins the model at the row of its first value."""
        self.tracker.end_silence("reverted", self.recent.seen, float(arrivals.readings[0, NOW]))
        if not (newcomers := self.schema.newcomers(arrivals.table.others)):
            return self._update(arrivals, policy)
        parts, start = [], 0
        for row, column in newcomers:
            parts += self._update(arrivals.part(start, row), policy) if row > start else []
            add_field(self, column, declared)
            start = row
        return parts + self._update(arrivals.part(start, len(arrivals.readings)), policy)

    def train(self, arrivals: Arrivals, ordered: bool, policy: Policy, declared: Declared) -> None:
        """The rows have no seqs, and are not among the recent ones."""
        live, self.recent = self.recent, Recent.empty(self.width, len(arrivals.readings))
        for _, column in self.schema.newcomers(arrivals.table.others):
            add_field(self, column, declared)
            live.add_field()
        self.learn_at = MAX_COUNT
        self.units = (
            imputation.choose_units(arrivals.table.features.clip(-LARGEST, LARGEST))
            if self.schema.features
            else None
        )
        self._update(arrivals, policy)
        rows, self.recent = self.latest(self.recent.seen), live
        self.learn_at = self.settings.reference_size
        self._learn(rows, policy, ordered)
        # The stream may have fields that the training rows lack.
        self.schema.quiet_until = self.settings.chunk_size
        if self.detectors and self.detectors.fields:
            self.detectors.fields.forget_stream()

    def latest(self, count: int) -> Rows:
        """The latest rows, labelled as they would be now."""
        rows = self.recent.latest(count)
        return rows._replace(labels=self.clusterer.predict(rows.values))

    def _update(self, arrivals: Arrivals, policy: Policy) -> list[Assignments]:
        """Stops wherever a detector, the tracker or the vocabulary has something to do."""
        (X, others, ids), is_incomplete, readings, refs, weight = arrivals
        beside, recent = self.schema.aligned(others), self.recent
        if not self.schema.features:
            X = encode(beside, self.schema.encoded(), recent.seen)
        scanned = Scanned(
            np.hstack([X, beside]) if beside.size else X, _NO_IDS if ids is None else ids, readings, weight
        )
        parts, start, counted, has_categories = [], 0, 0, bool(self.vocabulary.values)
        while start < len(X):
            due = start + self._rows_until_due(readings, start)
            stop, attention = min(due, len(X)), False
            if has_categories:
                if counted == start:
                    counted = self.vocabulary.count(beside, self.width, start, stop, recent.seen)
                stop = counted
            if self.detectors and (fields := self.detectors.fields):
                wake_at = self.tracker.next_deadline(policy.adoption) if self.tracker.open else math.inf
                stop, attention = fields.scan(
                    scanned, start, stop, stop == due, policy.false_event_rate, wake_at
                )
            part = X[start:stop]
            filled = self._fill(part) if is_incomplete else part
            parts.append(self.clusterer.learn(filled, readings[start:stop, SECONDS]))
            self.seconds = recent.append(
                part, filled, beside[start:stop], parts[-1][0], readings[start:stop], self.seconds
            )
            new_values = list_values(self, others.texts, policy) if counted == stop else []
            if self.detectors:
                self.refs.extend([None] * len(part) if refs is None else refs[start:stop])
                if attention or new_values or stop == due:
                    review(self, attention, new_values, stop == due, policy)
                if stop == due:
                    self._choose_steps()
            elif stop == due:
                self._learn(self.latest(self.settings.reference_size), policy, weight=weight)
            start = stop
        return parts

    def _learn(self, rows: Rows, policy: Policy, ordered: bool = True, weight: float = 1.0) -> None:
        """Make the first detectors, from rows that are taken as normal."""
        schema, size = self.schema, self.settings.chunk_size
        if self.units is None:
            self.units = imputation.choose_units(rows.raw)
            if rows.missing.any():  # they were filled in before there were units
                values = imputation.fill(
                    rows.raw, Recent.empty(self.width, self.recent.capacity), self.units, None
                )
                rows = rows._replace(values=values, labels=self.clusterer.predict(values))
        concepts = ConceptTests.learn(rows, self.recent.seen, self.settings, ~schema.is_number[: self.width])
        self.detectors, self.seconds = Detectors(concepts, None), 0.0
        if not concepts.clusters:
            return
        concepts.clusters.order_known = ordered
        self.detectors.fields = learn_fields(
            np.hstack([rows.raw, rows.others]), rows.times, ordered, self, policy, weight
        )
        regroup(self)
        if self.detectors.segments:
            self.detectors.segments.learn(rows, concepts.place(rows.values).members, size, ordered)
        if self._choose_steps():
            round_rows(self.recent.values, self.recent.steps)
            round_rows(concepts.reference.sample, self.recent.steps)

    def _choose_steps(self) -> bool:
        """Decide how the next chunk's rows are rounded. Returns whether they are."""
        if is_rounded := self.width > WIDE and self.settings.variant == "default":
            assert self.detectors
            spread = self.detectors.concepts.least_spread()
            self.recent.steps = choose_steps(spread, self.recent.latest(RANGE_ROWS).values)
        return is_rounded

    def _fill(self, X: Floats) -> Floats:
        spare = self.detectors.concepts.reference.spare if self.detectors else None
        return imputation.fill(
            X, self.recent, np.ones(self.width) if self.units is None else self.units, spare
        )

    def _rows_until_due(self, readings: Floats, start: int) -> int:
        if not self.detectors:
            return self.learn_at - self.recent.seen
        room, limit = self.settings.chunk_size - len(self.refs), self.settings.chunk_seconds
        if limit is None or math.isnan(readings[-1, NOW]):
            return room
        ahead = readings[start : start + room]
        timed = ~np.isnan(ahead[:, NOW])
        is_due = timed & (np.cumsum(np.append(self.seconds, ahead[:, SECONDS]))[1:] >= limit)
        return int(is_due.argmax()) + 1 if is_due.any() else room


def learn_fields(
    values: Floats, times: Floats, ordered: bool, model: Model, policy: Policy, weight: float = 1.0
) -> FieldTests:
    rows = Scanned(values, _NO_IDS, read_clock(new_clock(), times, len(values)), weight)
    fields = FieldTests.learn(rows, model.schema.roles, model.width, ordered, model.settings.chunk_size)
    fields.refresh(policy.false_event_rate)
    return fields
