"""What a monitor holds once it has seen a row, and what it does at the end of a tick or a chunk."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.cae import Assignments, Clusterer
from eddyline.compiled import Records
from eddyline.icd3.scaling import LARGEST, SMALLEST
from eddyline.monitor import imputation
from eddyline.monitor.checks import check_model
from eddyline.monitor.clock import CLOCK, NOW, SECONDS, new_clock, read_clock
from eddyline.monitor.counters import Counters
from eddyline.monitor.detect.alarms import Alarm, Chunk, threshold
from eddyline.monitor.detect.detectors import ConceptTests, Detectors
from eddyline.monitor.detect.fields import FieldTests, Scanned
from eddyline.monitor.detect.groups import Groups, Plan
from eddyline.monitor.detect.segments import SegmentTests
from eddyline.monitor.detect.wandering import SLOW_CHUNK_SECONDS
from eddyline.monitor.encoding import encode
from eddyline.monitor.episodes.tracker import Moment, Tracker
from eddyline.monitor.events import Status
from eddyline.monitor.explain import Stream, moved_every_row
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.relearning import Relearning
from eddyline.monitor.schema import CATEGORY, Declared, Schema
from eddyline.monitor.settings import Policy, Settings
from eddyline.monitor.vocabulary import HALF_LIFE, Vocabulary
from eddyline.non_features import why_not_a_measurement
from eddyline.storage import MAX_COUNT, Array, Bounds, Count, Json, Size
from eddyline.table import Column, Table

_NO_IDS = np.zeros(0)


class Arrivals(NamedTuple):
    """Rows on their way into a model."""

    table: Table
    is_incomplete: bool  # some feature is missing
    readings: Floats  # the clock's
    refs: Any

    def part(self, start: int, stop: int) -> "Arrivals":
        refs = None if self.refs is None else self.refs[start:stop]
        return Arrivals(
            self.table.take(slice(start, stop)), self.is_incomplete, self.readings[start:stop], refs
        )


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
            self.detectors.segments.restore(self._groups())

    def update(self, arrivals: Arrivals, policy: Policy, declared: Declared) -> list[Assignments]:
        """Label and learn the rows. A field joins the model at the row of its first value."""
        self.tracker.end_silence("reverted", self.recent)
        if not (newcomers := self.schema.newcomers(arrivals.table.others)):
            return self._update(arrivals, policy)
        parts, start = [], 0
        for row, column in newcomers:
            parts += self._update(arrivals.part(start, row), policy) if row > start else []
            self._add_field(column, declared)
            start = row
        return parts + self._update(arrivals.part(start, len(arrivals.readings)), policy)

    def train(self, arrivals: Arrivals, ordered: bool, policy: Policy, declared: Declared) -> None:
        """The rows have no seqs, and are not among the recent ones."""
        live, self.recent = self.recent, Recent.empty(self.width, len(arrivals.readings))
        for _, column in self.schema.newcomers(arrivals.table.others):
            self._add_field(column, declared)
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

    def end_all(self, status: Status, policy: Policy) -> None:
        self.tracker.end_silence(status, self.recent)
        for episode in list(self.tracker.open):
            self.tracker.end(episode, status, self._moment(policy))
        self.after_episodes()

    def leave_out(self, fields: list[int], why: str) -> None:
        self.schema.leave_out(fields, why)
        for value in self.vocabulary.values:
            value.text = "" if value.field in fields else value.text
        if self.detectors and self.detectors.fields:
            self.detectors.fields.leave_out(fields)
            self.regroup()

    def regroup(self, new_concepts: bool = False) -> None:
        """Bring the segment tests into line with the fields, the vocabulary and the concepts."""
        detectors = self.detectors
        if detectors and detectors.segments:
            detectors.segments.regroup(self._groups(), new_concepts)
        elif detectors and detectors.fields and (self.schema.others or detectors.concepts.awaited.any()):
            detectors.segments = SegmentTests.empty(self._groups())

    def _groups(self) -> Groups:
        assert self.detectors
        return Groups(self.schema, self.vocabulary, len(self.detectors.concepts.reference.counts))

    def _add_field(self, column: Column, declared: Declared) -> None:
        if not self.schema.add(column, self.recent.seen, declared):
            return
        j = len(self.schema.names) - 1
        self.recent.add_field()
        if self.schema.roles[j] == CATEGORY:
            self.vocabulary.add_field(j)
        if self.detectors and self.detectors.fields:
            self.detectors.fields.add_field(self.schema.roles[j], self.schema.is_news(j, declared))
            self.regroup()

    def _update(self, arrivals: Arrivals, policy: Policy) -> list[Assignments]:
        """Stops wherever a detector, the tracker or the vocabulary has something to do."""
        (X, others, ids), is_incomplete, readings, refs = arrivals
        beside, recent = self.schema.aligned(others), self.recent
        if not self.schema.features:
            X = encode(beside, self.schema.encoded(), recent.seen)
        scanned = Scanned(
            np.hstack([X, beside]) if beside.size else X, _NO_IDS if ids is None else ids, readings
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
            parts.append(self.clusterer.learn(filled))
            self.seconds = recent.append(
                part, filled, beside[start:stop], parts[-1][0], readings[start:stop], self.seconds
            )
            new_values = self._list_values(others.texts, policy) if counted == stop else []
            if self.detectors:
                self.refs.extend([None] * len(part) if refs is None else refs[start:stop])
                if attention or new_values or stop == due:
                    self._review(attention, new_values, stop == due, policy)
            elif stop == due:
                self._learn(self.latest(self.settings.reference_size), policy)
            start = stop
        return parts

    def _list_values(self, texts: dict[int, str], policy: Policy) -> list[Alarm]:
        alarms = []
        for j, code in self.vocabulary.take_due():
            segments, rows = (
                self.detectors.segments if self.detectors else None,
                self.recent.latest(HALF_LIFE),
            )
            busy = segments.busy_slots() if segments else set()
            if (slot := self.vocabulary.admit(j, code, texts.get(code), rows.raw_column(j), busy)) is None:
                continue
            self.listed[code] = texts[code]
            if segments:
                self.regroup()
                limit = threshold(
                    policy.false_event_rate, self.settings.chunk_size, self.last_seconds or math.inf
                )
                alarms += segments.admit(slot, rows, limit + math.log(len(self.vocabulary.values)))
        return alarms

    def _learn(self, rows: Rows, policy: Policy, ordered: bool = True) -> None:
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
            np.hstack([rows.raw, rows.others]), rows.times, ordered, self, policy
        )
        self.regroup()
        if self.detectors.segments:
            self.detectors.segments.learn(rows, concepts.place(rows.values).members, size, ordered)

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

    def _review(self, attention: bool, new_values: list[Alarm], chunk_closed: bool, policy: Policy) -> None:
        assert self.detectors
        fields = self.detectors.fields
        on_fields = fields.take_alarms(self.recent.seen) if fields and attention else []
        on_chunk = self._test_chunk(policy) if chunk_closed else []
        if on_fields or new_values or on_chunk or self.tracker.open:
            moment = self._moment(policy)
            self.tracker.review(_in_order(on_fields + new_values + on_chunk, moment.stream), moment)
            if self.detectors.concepts.paper and chunk_closed and self.tracker.open and not policy.pinned:
                self.end_all("adopted", policy)
            self.after_episodes()
            for j in (alarm.fields[0] for alarm in on_fields if alarm.test == "new_field"):
                self._judge_new_field(j)
        if chunk_closed:
            self.refs.clear()
            self.relearning.review(self, policy)

    def _judge_new_field(self, j: int) -> None:
        """Its values now show whether it is a measurement."""
        values = self.recent.rows(0).raw_column(j)
        values = values[~np.isnan(values)]
        if (
            self.schema.is_number[j]
            and len(values)
            and (why := why_not_a_measurement(self.schema.names[j], values))
        ):
            self.leave_out([j], why)

    def _test_chunk(self, policy: Policy) -> list[Alarm]:
        assert self.detectors
        concepts, fields, segments = self.detectors.concepts, self.detectors.fields, self.detectors.segments
        in_episodes: Mask = np.zeros(len(concepts.reference.counts), np.bool_)
        for episode in self.tracker.open:
            in_episodes[slice(None) if episode.concepts is None else episode.concepts] = True
        limit = threshold(policy.false_event_rate, len(self.refs), self.seconds)
        chunk = Chunk(self.recent.latest(len(self.refs)), self.seconds, limit, policy.pinned, in_episodes)
        self.chunks_tested, self.last_seconds, self.seconds = self.chunks_tested + 1, self.seconds, 0.0
        if fields:
            fields.pin(policy.pinned)
        alarms = (
            concepts.test(chunk, self.recent, self.settings) if self.schema.features or not fields else []
        )
        if segments and fields:
            awaited = np.zeros(len(fields.held), np.bool_)
            awaited[: self.width] = concepts.awaited
            plan = Plan(fields.held, awaited, in_episodes, chunk.seconds < SLOW_CHUNK_SECONDS)
            alarms += segments.test(chunk, concepts.members_of(chunk), plan)
        return alarms

    def after_episodes(self) -> None:
        for episode, ending in self.tracker.endings:
            self.relearning.note(episode, ending)
        self.tracker.endings.clear()
        if self.detectors and self.detectors.fields:
            self.detectors.fields.hold([j for episode in self.tracker.open for j in episode.sizes])

    def _moment(self, policy: Policy) -> Moment:
        assert self.detectors
        detectors, blamed = self.detectors, np.zeros(len(self.schema.names), np.bool_)
        tests = detectors.concepts, detectors.fields, detectors.segments
        stream = Stream(self.recent, *tests, self.schema, self.vocabulary, self.clusterer.current_id, blamed)
        age, clusters = detectors.fields.age if detectors.fields else 0.0, detectors.concepts.clusters
        is_short = bool(clusters and clusters.baseline.rows < 2 * self.settings.reference_size)
        quick = self.last_seconds < SLOW_CHUNK_SECONDS
        return Moment(
            stream,
            detectors,
            policy,
            self.refs,
            age,
            self.settings.chunk_size,
            quick,
            is_short and not policy.pinned,
        )


def learn_fields(values: Floats, times: Floats, ordered: bool, model: Model, policy: Policy) -> FieldTests:
    rows = Scanned(values, _NO_IDS, read_clock(new_clock(), times, len(values)))
    fields = FieldTests.learn(rows, model.schema.roles, model.width, ordered, model.settings.chunk_size)
    fields.refresh(policy.false_event_rate)
    return fields


def _in_order(alarms: list[Alarm], stream: Stream) -> list[Alarm]:
    """The first alarm of an incident words its event, so the most exact account goes first."""
    history = [alarm for alarm in alarms if alarm.source == "history"]
    has_rival = any(alarm.source in ("clusters", "directions") for alarm in alarms)
    is_diluted = history and has_rival and not moved_every_row(history[0], stream)
    ranks = {"guards": 0, "repeats": 2, "history": 5 if is_diluted else 3, "segments": 6, "volume": 7}
    return sorted(alarms, key=lambda alarm: 1 if alarm.test == "new_value" else ranks.get(alarm.source, 4))
