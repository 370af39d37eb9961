"""What a monitor holds once it has seen a row, and what it does at the end of a tick or a chunk."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.cae import Assignments, Clusterer
from eddyline.compiled import Records
from eddyline.monitor import imputation
from eddyline.monitor.clock import CLOCK, NOW, SECONDS, new_clock
from eddyline.monitor.detect.alarms import Alarm, Chunk, threshold
from eddyline.monitor.detect.detectors import ConceptTests, Detectors
from eddyline.monitor.detect.fields import FieldTests
from eddyline.monitor.detect.wandering import SLOW_CHUNK_SECONDS
from eddyline.monitor.episodes.tracker import Moment, Tracker
from eddyline.monitor.events import Status
from eddyline.monitor.explain import Stream, moved_every_row
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.relearning import Relearning
from eddyline.monitor.settings import Policy, Settings
from eddyline.storage import MAX_COUNT, Bounds, Count, Json, Size, require


@dataclass
class Model:
    names: Annotated[list[str], Size("features")]
    settings: Settings
    clusterer: Clusterer
    recent: Recent
    clock: Annotated[Records, CLOCK]
    detectors: Detectors | None  # None until the reference has been gathered
    tracker: Tracker
    relearning: Relearning
    learn_at: Count  # the row at which the first reference is learned
    chunks_tested: Count = 0
    # The chunk that is being gathered.
    refs: Json = field(default_factory=list)
    seconds: Annotated[float, Bounds(0, MAX_COUNT)] = 0.0  # the record time that it has taken
    last_seconds: Annotated[float, Bounds(0, MAX_COUNT)] = 0.0  # and that the one before took

    @classmethod
    def new(cls, names: list[str], settings: Settings) -> Self:
        width, size = len(names), settings.reference_size
        clusterer, recent = (
            Clusterer(width, variant=settings.variant),
            Recent.empty(width, settings.rows_held),
        )
        return cls(
            names, settings, clusterer, recent, new_clock(), None, Tracker(), Relearning(2 * size), size
        )

    def check_loaded(self) -> None:
        settings, seen = self.settings, self.recent.seen
        require(self.clusterer.n_features == len(self.names), "its feature names do not match its width")
        require(self.recent.capacity == settings.rows_held, "it holds the wrong number of rows")
        require(
            isinstance(self.refs, list) and len(self.refs) <= min(settings.chunk_size - 1, seen), "bad chunk"
        )
        if self.detectors is None:
            is_ahead = (
                max(seen + 1, settings.reference_size) <= self.learn_at <= seen + settings.reference_size
            )
            require(is_ahead and not self.tracker.open, "its first reference is overdue")
            return
        require(
            (self.detectors.concepts.paper is None) == (settings.variant == "default"),
            "it has the wrong tests",
        )
        has_field_tests = (self.detectors.fields is None) != (self.detectors.normal_rows is None)
        require(has_field_tests == (settings.variant == "default"), "it has the wrong tests")
        count = len(self.detectors.concepts.reference.counts)
        for episode in self.tracker.open:
            require(all(c < count for c in episode.concepts or []), "an episode is malformed")
            limits = {"guards": 3 * len(self.names), "history": len(self.names), "paper": count}
            alarms = episode.holding + episode.side_effects
            require(all(key < limits.get(source, MAX_COUNT) for source, key in alarms), "an alarm is unknown")

    def update(
        self, X: Floats, incomplete: bool, readings: Floats, refs: Any, policy: Policy
    ) -> list[Assignments]:
        """Label and learn the rows, stopping wherever a detector or the tracker has something to do."""
        parts, start = [], 0
        self._finish_upgrade(policy)
        while start < len(X):
            due = start + self._rows_until_due(readings, start)
            stop, attention = min(due, len(X)), False
            if self.detectors and (fields := self.detectors.fields):
                wake_at = self.tracker.next_deadline(policy.adoption) if self.tracker.open else math.inf
                stop, attention = fields.scan(
                    X, readings, start, stop, stop == due, policy.false_event_rate, wake_at
                )
            part = X[start:stop]
            filled = self.fill(part, self.recent) if incomplete else part
            parts.append(self.clusterer.learn(filled))
            self.seconds = self.recent.append(part, filled, parts[-1][0], readings[start:stop], self.seconds)
            if self.detectors:
                self.refs.extend([None] * len(part) if refs is None else refs[start:stop])
                if attention or stop == due:
                    self._review(stop == due, policy)
            elif stop == due:
                self.learn(self.latest(self.settings.reference_size), policy)
            start = stop
        return parts

    def learn(self, rows: Rows, policy: Policy, ordered: bool = True) -> None:
        """Make the first detectors, from rows that are taken as normal."""
        concepts, fields = ConceptTests.learn(rows, self.recent.seen, self.settings), None
        if concepts.clusters:
            concepts.clusters.order_known = ordered
            fields = FieldTests.learn(
                rows.raw, rows.times, ordered, self.settings.chunk_size, policy.false_event_rate
            )
        self.detectors, self.seconds = Detectors(concepts, fields), 0.0

    def fill(self, X: Floats, recent: Recent) -> Floats:
        if self.detectors:
            reference = self.detectors.concepts.reference
            return imputation.fill(X, recent, reference.concepts.unit, reference.sample)
        return imputation.fill(X, recent, np.ones(X.shape[1]), X[:0])

    def latest(self, count: int) -> Rows:
        """The latest rows, labelled as they would be now."""
        rows = self.recent.latest(count)
        return rows._replace(labels=self.clusterer.predict(rows.values))

    def end_all(self, status: Status, policy: Policy) -> None:
        self._finish_upgrade(policy)
        for episode in list(self.tracker.open):
            self.tracker.end(episode, status, self._moment(policy))
        self._after_episodes()

    def _finish_upgrade(self, policy: Policy) -> None:
        if self.detectors and (rows := self.detectors.normal_rows) is not None:
            fields = FieldTests.learn(
                rows, np.zeros(0), False, self.settings.chunk_size, policy.false_event_rate
            )
            fields.guards.resume(
                [key for e in self.tracker.open for source, key in e.holding if source == "guards"]
            )
            self.detectors.fields, self.detectors.normal_rows = fields, None
            self._after_episodes()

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

    def _review(self, chunk_closed: bool, policy: Policy) -> None:
        assert self.detectors
        fields = self.detectors.fields
        on_fields = fields.take_alarms(self.recent.seen) if fields else []
        on_concepts = self._test_chunk(policy) if chunk_closed else []
        if on_fields or on_concepts or self.tracker.open:
            moment = self._moment(policy)
            self.tracker.review(_in_order(on_fields, on_concepts, moment.stream), moment)
            if self.detectors.concepts.paper and chunk_closed and self.tracker.open and not policy.pinned:
                self.end_all("adopted", policy)
            self._after_episodes()
        if chunk_closed:
            self.refs.clear()
            self.relearning.review(self, policy)

    def _test_chunk(self, policy: Policy) -> list[Alarm]:
        assert self.detectors
        concepts, fields, rows = (
            self.detectors.concepts,
            self.detectors.fields,
            self.recent.latest(len(self.refs)),
        )
        in_episodes: Mask = np.zeros(len(concepts.reference.counts), np.bool_)
        for episode in self.tracker.open:
            in_episodes[slice(None) if episode.concepts is None else episode.concepts] = True
        limit = threshold(policy.false_event_rate, len(self.refs), self.seconds)
        chunk = Chunk(rows, self.seconds, limit, policy.pinned, in_episodes)
        self.chunks_tested, self.last_seconds, self.seconds = self.chunks_tested + 1, self.seconds, 0.0
        if fields:
            fields.pin(policy.pinned)
        return concepts.test(chunk, self.recent, self.settings)

    def _after_episodes(self) -> None:
        for episode, ending in self.tracker.endings:
            self.relearning.note(episode, ending)
        self.tracker.endings.clear()
        if self.detectors and self.detectors.fields:
            self.detectors.fields.hold([j for episode in self.tracker.open for j in episode.sizes])

    def _moment(self, policy: Policy) -> Moment:
        assert self.detectors
        blamed = np.zeros(len(self.names), np.bool_)
        stream = Stream(self.recent, self.detectors.concepts, self.names, self.clusterer.current_id, blamed)
        age = self.detectors.fields.age if self.detectors.fields else 0.0
        clusters = self.detectors.concepts.clusters
        stunted = (
            bool(clusters and clusters.baseline.rows < 2 * self.settings.reference_size) and not policy.pinned
        )
        quick = self.last_seconds < SLOW_CHUNK_SECONDS
        return Moment(
            stream, self.detectors, policy, self.refs, age, self.settings.chunk_size, quick, stunted
        )


def _in_order(on_fields: list[Alarm], on_concepts: list[Alarm], stream: Stream) -> list[Alarm]:
    """The first alarm of an incident words its event, so the most exact account goes first."""
    guards = [alarm for alarm in on_fields if alarm.source == "guards"]
    history = on_fields[len(guards) :]
    if history and on_concepts and not moved_every_row(history[0], stream):
        return guards + on_concepts + history
    return guards + history + on_concepts
