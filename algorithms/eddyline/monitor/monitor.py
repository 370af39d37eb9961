"""The monitor: CAE labels each row, and the detectors compare the stream with what it has been."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from eddyline import storage
from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae import Assignments, Clusterer
from eddyline.monitor.arguments import as_names, as_refs, as_rows, as_seconds
from eddyline.monitor.clock import DAY, new_clock, read_clock
from eddyline.monitor.coverage import Coverage, coverage_of
from eddyline.monitor.events import Event, Evidence
from eddyline.monitor.model import Model
from eddyline.monitor.recent import Recent
from eddyline.monitor.settings import Policy, Settings, as_duration, positive
from eddyline.monitor.status import Status, status_of
from eddyline.storage import Count

DEFAULT_FALSE_EVENT_RATE = 0.1
DEFAULT_ADOPT_AFTER = DAY

_NO_TIMES = np.zeros(0)


class Result(NamedTuple):
    """For each row, its cluster (-1 until the first exist), distance and novelty; then the events."""

    clusters: Ints
    distances: Floats
    novel: Mask
    events: list[Event]


class StoredMonitor(NamedTuple):
    settings: Settings
    policy: Policy
    feature_names: list[str] | None
    commands: Count
    model: Model | None


class Monitor:
    """Labels a stream's rows, and reports which cluster or field drifted, and how.

    >>> from eddyline import Monitor, streams
    >>> monitor = Monitor()
    >>> source = streams.blobs([15, 1], n_features=4).shifting(1, by=2)
    >>> X, _ = streams.stream(source, 12_000, streams.sudden(10_000))
    >>> [event.kind for event in monitor.update(X).events]
    ['shifted']

    The output depends on the order of the rows, never on how they are batched. `false_event_rate` is how
    many false events are tolerable in a million rows or a day: a higher one finds drift sooner. A change
    that has held for `adopt_after` seconds of record time is the new normal; `math.inf` means never.
    """

    def __init__(
        self,
        *,
        chunk_size: int = 500,
        reference_size: int = 2000,
        variant: str = "default",
        false_event_rate: float = DEFAULT_FALSE_EVENT_RATE,
        adopt_after: float | timedelta = DEFAULT_ADOPT_AFTER,
        chunk_seconds: float | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.settings = Settings(chunk_size, reference_size, variant, chunk_seconds)
        self._policy = Policy(positive("false_event_rate", false_event_rate), as_duration(adopt_after))
        self.feature_names = None if feature_names is None else as_names(feature_names)
        self._commands = 0
        self._model: Model | None = None

    @property
    def false_event_rate(self) -> float:
        return self._policy.false_event_rate

    @false_event_rate.setter
    def false_event_rate(self, rate: float) -> None:
        self._policy.false_event_rate = positive("false_event_rate", rate)

    @property
    def adopt_after(self) -> float:
        return self._policy.adopt_after

    @adopt_after.setter
    def adopt_after(self, duration: float | timedelta) -> None:
        self._policy.adopt_after = as_duration(duration)

    @property
    def n_features(self) -> int | None:
        return None if self.feature_names is None else len(self.feature_names)

    @property
    def clusterer(self) -> Clusterer | None:
        return self._model.clusterer if self._model else None

    @property
    def rows_seen(self) -> int:
        """The seq of the next row."""
        return self._model.recent.seen if self._model else 0

    @property
    def late_rows(self) -> int:
        """How many rows have had a time well behind those before them."""
        return int(self._model.clock["late_rows"][0]) if self._model else 0

    @property
    def chunks_tested(self) -> int:
        return self._model.chunks_tested if self._model else 0

    @property
    def revision(self) -> int:
        """Rises with each change that readers can see: an id, the lineage, an episode or a command."""
        model = self._model
        return self._commands + (model.tracker.events_made + model.clusterer.revision if model else 0)

    def update(self, X: ArrayLike, times: ArrayLike | None = None, refs: Any = None) -> Result:
        """Label and learn rows. NaN is a missing value. `times` and `refs` have one entry for each row."""
        rows, incomplete = as_rows(X, self.n_features)
        count = len(rows)
        seconds = _NO_TIMES if times is None else as_seconds(times, count)
        refs = None if refs is None else as_refs(refs, count)
        if not count:
            return Result(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_), [])
        model = self._model or self._begin(rows.shape[1])
        model.tracker.evidence.clear()
        parts = model.update(rows, incomplete, read_clock(model.clock, seconds, count), refs, self._policy)
        labels = parts[0] if len(parts) == 1 else Assignments(*map(np.concatenate, zip(*parts, strict=True)))
        return Result(*labels, model.tracker.take_events())

    def train(self, X: ArrayLike, times: ArrayLike | None = None) -> Self:
        """Start a fresh model from training rows: they give its first clusters, and its pinned reference.

        Rows with `times` may come in any order. Those without are not assumed to be in order.
        """
        if self._model:
            raise ValueError("only a model that has seen no rows can be trained")
        rows, incomplete = as_rows(X, self.n_features)
        count = len(rows)
        if not count:
            raise ValueError("there are no rows to train on")
        seconds = _NO_TIMES if times is None else as_seconds(times, count)
        if ordered := bool(np.isfinite(seconds).any()):
            order = np.argsort(seconds, kind="stable")
            rows, seconds = rows[order], seconds[order]
        model, training = self._begin(rows.shape[1]), Recent.empty(rows.shape[1], count)
        filled = model.fill(rows, training) if incomplete else rows
        model.clusterer.learn(filled)
        training.append(
            rows, filled, model.clusterer.predict(filled), read_clock(new_clock(), seconds, count), 0.0
        )
        model.learn(training.rows(0), self._policy, ordered)
        self.pin()
        return self

    def pin(self) -> None:
        """Freeze the reference, or the first one if there is none yet. Only `accept` changes it."""
        self._policy.pinned = True
        self._commands += 1

    def accept(self) -> list[Event]:
        """Take the present as normal, by adopting every open episode. Watching goes on."""
        self._commands += 1
        return self._end_all("adopted")

    def drop(self) -> list[Event]:
        """End every open episode as dropped, before the model is thrown away."""
        return self._end_all("dropped")

    def status(self) -> Status:
        pinned = self._policy.pinned
        return status_of(self._model, pinned) if self._model else Status("warming-up", 0.0, pinned, [], [])

    def coverage(self) -> Coverage:
        """What is being watched, and about how large a change would be seen."""
        return coverage_of(self._model, self.false_event_rate)

    def evidence(self, event: Event) -> Evidence | None:
        """The rows behind a `started` event from the latest update; None for any other."""
        return self._model.tracker.evidence.get(event.number) if self._model else None

    def to_bytes(self) -> bytes:
        return storage.pack(self.state())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Undo `to_bytes`. The bytes need not be trusted: anything wrong with them raises `SnapshotError`."""
        return cls.from_state(storage.MONITOR.unpack(data))

    def state(self) -> storage.Tree:
        """A tree for `storage.pack`. It shares the monitor's arrays, so pack it before the next update."""
        return storage.save(
            StoredMonitor(self.settings, self._policy, self.feature_names, self._commands, self._model)
        )

    @classmethod
    def from_state(cls, state: storage.Tree) -> Self:
        stored, self = storage.load(StoredMonitor, state), cls()
        self.settings, self._policy, self.feature_names, self._commands, self._model = stored
        if model := self._model:
            storage.require(
                (model.settings, model.names) == (self.settings, self.feature_names), "its parts disagree"
            )
        return self

    def _begin(self, width: int) -> Model:
        self.feature_names = self.feature_names or [f"x{j}" for j in range(width)]
        self._model = Model.new(self.feature_names, self.settings)
        return self._model

    def _end_all(self, status: Any) -> list[Event]:
        if not self._model:
            return []
        self._model.end_all(status, self._policy)
        return self._model.tracker.take_events()
