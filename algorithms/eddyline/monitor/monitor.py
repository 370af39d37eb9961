"""The monitor: CAE labels each row, and ICD3 tests each chunk against a frozen reference."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from eddyline import storage
from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae import Assignments, Clusterer
from eddyline.icd3 import snapshot
from eddyline.monitor.arguments import as_names, as_refs, as_rows, as_seconds
from eddyline.monitor.chunks import Chunk
from eddyline.monitor.episodes import Episodes, Moment
from eddyline.monitor.events import Event, Evidence
from eddyline.monitor.paper_watch import PaperWatch
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.reference import Reference
from eddyline.monitor.review import Review
from eddyline.monitor.settings import Settings, positive
from eddyline.monitor.status import Status, cluster_statuses
from eddyline.monitor.watch import Watch

DEFAULT_FALSE_EVENT_RATE = 0.1
WATCHES: dict[str, type[Watch] | type[PaperWatch]] = {"default": Watch, "paper": PaperWatch}


class Result(NamedTuple):
    """For each row, its cluster (-1 until the first exist), distance and novelty; then the events."""

    clusters: Ints
    distances: Floats
    novel: Mask
    events: list[Event]


class Monitor:
    """Assignments a stream's rows and reports which cluster drifted, and how.

    >>> from eddyline import Monitor, streams
    >>> monitor = Monitor()
    >>> source = streams.blobs([15, 1], n_features=4).shifting(1, by=2)
    >>> X, _ = streams.stream(source, 12_000, streams.sudden(10_000))
    >>> [event.kind for event in monitor.update(X).events]
    ['shifted']

    The output depends on the order of the rows, never on how they are batched. `false_event_rate` is
    how many false events per million rows are tolerable: a higher one finds drift sooner.
    """

    def __init__(
        self,
        *,
        chunk_size: int = 500,
        reference_size: int = 2000,
        variant: str = "default",
        false_event_rate: float = DEFAULT_FALSE_EVENT_RATE,
        chunk_seconds: float | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.settings = Settings(chunk_size, reference_size, variant, chunk_seconds)
        self.false_event_rate = false_event_rate
        self.feature_names = None if feature_names is None else as_names(feature_names)
        self.n_features = None if self.feature_names is None else len(self.feature_names)
        self.clusterer: Clusterer | None = None
        self.chunks_tested = 0
        self._commands = 0
        self._pinned = False
        self._learn_at = self.settings.reference_size  # while there is no watch
        self._refine_at = 2 * self.settings.reference_size
        self._watch: Watch | PaperWatch | None = None
        self._chunk = Chunk()
        self._recent = Recent(0, self.settings.rows_held)
        self._episodes = Episodes(0)

    @property
    def false_event_rate(self) -> float:
        return self._false_event_rate

    @false_event_rate.setter
    def false_event_rate(self, rate: float) -> None:
        self._false_event_rate = positive("false_event_rate", rate)

    @property
    def rows_seen(self) -> int:
        """The seq of the next row."""
        return self._recent.seen

    @property
    def revision(self) -> int:
        """Rises with each change that readers can see: an id, the lineage, an episode or a command."""
        return (
            self._commands + self._episodes.events_made + (self.clusterer.revision if self.clusterer else 0)
        )

    def update(self, X: ArrayLike, times: ArrayLike | None = None, refs: Any = None) -> Result:
        """Label and learn rows. NaN is a missing value. Events echo `times` and `refs`, one for each row."""
        rows, incomplete = as_rows(X, self.n_features)
        count = len(rows)
        seconds = None if times is None else as_seconds(times, count)
        refs = None if refs is None else as_refs(refs, count)
        if not count:
            return Result(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_), [])
        clusterer = self.clusterer or self._begin(rows.shape[1])
        if self._episodes.evidence:
            self._episodes.evidence = {}
        parts: list[Assignments] = []
        start = 0
        while start < count:
            stop = start + self._rows_until_due(seconds, start)
            part = rows[start:stop]
            filled = self._fill(self._recent, part) if incomplete else part
            parts.append(clusterer.learn(filled))
            self._recent.append(part, filled, parts[-1][0])
            if self._watch:
                self._chunk.append(len(part), _cut(seconds, start, stop), _cut(refs, start, stop))
            if stop <= count:
                self._close_chunk()
            start = stop
        labels = parts[0] if len(parts) == 1 else Assignments(*map(np.concatenate, zip(*parts, strict=True)))
        return Result(*labels, self._episodes.take())

    def train(self, X: ArrayLike) -> Self:
        """Start a fresh model from training rows: they give its first clusters, and its pinned reference."""
        if self.clusterer:
            raise ValueError("only a model that has seen no rows can be trained")
        rows, incomplete = as_rows(X, self.n_features)
        if not len(rows):
            raise ValueError("there are no rows to train on")
        clusterer = self._begin(rows.shape[1])
        training = Recent(rows.shape[1], len(rows))
        filled = self._fill(training, rows) if incomplete else rows
        clusterer.learn(filled)
        training.append(rows, filled, clusterer.predict(filled))
        self._learn(training.rows(0))
        self.pin()
        return self

    def pin(self) -> None:
        """Freeze the reference, or the first one if there is none yet. Only `accept` replaces it."""
        self._pinned = True
        self._commands += 1

    def accept(self) -> list[Event]:
        """Take the present as normal: adopt every open episode, and relearn from rows that follow them."""
        self._commands += 1
        if self._watch:
            since = max((episode.settled_from for episode in self._episodes.open), default=0)
            self._episodes.close_all("adopted", self._moment())
            self._forget_reference(learn_at=since + self.settings.reference_size)
        return self._episodes.take()

    def drop(self) -> list[Event]:
        """End every open episode as dropped, before the model is thrown away."""
        if self._episodes.open:
            self._episodes.close_all("dropped", self._moment())
        return self._episodes.take()

    def status(self) -> Status:
        started = [episode.started for episode in self._episodes.open]
        if not (self._watch and self.clusterer):
            size = self.settings.reference_size
            phase = "warming-up" if self._learn_at == size and not self.chunks_tested else "relearning"
            return Status(
                phase, max(0.0, 1 - (self._learn_at - self.rows_seen) / size), self._pinned, [], started
            )
        ids = self._watch.reference.votes[:, 0]
        clusters = cluster_statuses(self._watch.latest(), ids, self.clusterer.current_id, self._episodes.open)
        return Status("watching", 1.0, self._pinned, clusters, started)

    def evidence(self, event: Event) -> Evidence | None:
        """The rows behind a `started` event from the latest update; None for any other."""
        return self._episodes.evidence.get(event.number)

    def _begin(self, width: int) -> Clusterer:
        self.n_features = width
        self.feature_names = self.feature_names or [f"x{j}" for j in range(width)]
        self._recent, self._episodes = Recent(width, self.settings.rows_held), Episodes(width)
        self.clusterer = Clusterer(width, variant=self.settings.variant)
        return self.clusterer

    def _fill(self, recent: Recent, rows: Floats) -> Floats:
        if self._watch:
            return recent.fill(rows, self._watch.reference.concepts.unit, self._watch.reference.sample)
        return recent.fill(rows, np.ones(rows.shape[1]), rows[:0])

    def _rows_until_due(self, seconds: Floats | None, start: int) -> int:
        if not self._watch:
            return self._learn_at - self._recent.seen
        room = self.settings.chunk_size - len(self._chunk.refs)
        if seconds is None or self.settings.chunk_seconds is None:
            return room
        return self._chunk.rows_until_due(seconds[start : start + room], self.settings.chunk_seconds) or room

    def _close_chunk(self) -> None:
        relearn_from: int | None = self.settings.reference_size
        if self._watch:
            moment = self._moment()
            review = Review(
                self._recent, self._episodes, moment, self.settings, self.false_event_rate, self._pinned
            )
            relearn_from = self._watch.review(review)
            self.chunks_tested += 1
            if relearn_from:
                self._episodes.close_all("adopted", moment)
            self._chunk.clear()
        if relearn_from:
            self._learn(self._latest(relearn_from))
        elif isinstance(self._watch, Watch) and self.rows_seen >= self._refine_at and not self._pinned:
            self._refine(self._watch)

    def _refine(self, watch: Watch) -> None:
        """Ever more rarely, let the concepts catch up with the clusters."""
        size = self.settings.reference_size
        if self.rows_seen - watch.quiet_from >= size:
            self._refine_at = self.rows_seen + min(self.rows_seen, 256 * size)
            self._watch = watch.refined(self._latest(size), self.rows_seen, self.settings)

    def _latest(self, count: int) -> Rows:
        """The latest rows, labelled as they would be now."""
        assert self.clusterer
        rows = self._recent.rows(self.rows_seen - count)
        return rows._replace(labels=self.clusterer.predict(rows.values))

    def _forget_reference(self, learn_at: int) -> None:
        self._watch, self._learn_at = None, learn_at
        self._chunk.clear()
        if learn_at <= self.rows_seen:
            self._close_chunk()

    def _learn(self, rows: Rows) -> None:
        self._watch = WATCHES[self.settings.variant].learn(rows, self.rows_seen, self.settings)

    def _moment(self) -> Moment:
        return Moment(self._chunk, self.rows_seen, self.feature_names or [])

    def to_bytes(self) -> bytes:
        return storage.pack(self.state())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Undo `to_bytes`. The bytes need not be trusted: anything wrong with them raises `SnapshotError`."""
        return cls.from_state(storage.MONITOR.unpack(data))

    def state(self) -> snapshot.State:
        """A tree for `snapshot.pack`. It shares the monitor's arrays, so pack it before the next update."""
        return {
            "settings": vars(self.settings),
            "false_event_rate": self.false_event_rate,
            "feature_names": self.feature_names,
            "chunks_tested": self.chunks_tested,
            "commands": self._commands,
            "pinned": self._pinned,
            "learn_at": self._learn_at,
            "refine_at": self._refine_at,
            "clusterer": self.clusterer.state() if self.clusterer else None,
            "recent": self._recent.state(),
            "chunk": self._chunk.state(),
            "episodes": self._episodes.state(),
            "watch": self._watch.state() if self._watch else None,
        }

    @classmethod
    def from_state(cls, state: snapshot.State) -> Self:
        with snapshot.loading():
            self = cls(
                **state["settings"],
                false_event_rate=state["false_event_rate"],
                feature_names=state["feature_names"],
            )
            self._commands, self._pinned = snapshot.integer(state, "commands"), bool(state["pinned"])
            if state["clusterer"] is not None:
                self._load(state)
        return self

    def _load(self, state: snapshot.State) -> None:
        self.clusterer = Clusterer.from_state(state["clusterer"])
        width = self.clusterer.n_features
        snapshot.require(width == self.n_features, "its feature names do not match its width")
        self._refine_at = snapshot.integer(state, "refine_at")
        self.chunks_tested = snapshot.integer(state, "chunks_tested")
        self._recent = Recent.from_state(state["recent"], width, self.settings.rows_held)
        seen, size = self.rows_seen, self.settings.reference_size
        if state["watch"] is None:
            self._learn_at = snapshot.integer(state, "learn_at", max(seen + 1, size), seen + size)
            self._episodes = Episodes.from_state({**state["episodes"], "open": []}, width, 0, seen)
            return
        self._learn_at = snapshot.integer(state, "learn_at")
        self._chunk = Chunk.from_state(state["chunk"], min(self.settings.chunk_size - 1, seen))
        reference = Reference.from_state(state["watch"]["reference"], width)
        self._episodes = Episodes.from_state(state["episodes"], width, len(reference.counts), seen)
        load = WATCHES[self.settings.variant].from_state
        self._watch = load(state["watch"], reference, self._episodes, seen - len(self._chunk))


def _cut(values: Any, start: int, stop: int) -> Any:
    return None if values is None else values[start:stop]
