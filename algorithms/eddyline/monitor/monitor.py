"""The monitor: CAE labels each row, and the detectors compare the stream with what it has been."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from eddyline import storage
from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae import Assignments, Clusterer
from eddyline.monitor.arguments import as_names, as_refs, as_seconds, as_table
from eddyline.monitor.clock import DAY, new_clock, read_clock
from eddyline.monitor.counters import Counters
from eddyline.monitor.coverage import Coverage, coverage_of
from eddyline.monitor.descriptions import ClusterDescription, current_labels, describe
from eddyline.monitor.events import Event, Evidence
from eddyline.monitor.field_changes import leave_out
from eddyline.monitor.labeller import Labeller
from eddyline.monitor.model import Arrivals, Model
from eddyline.monitor.review import end_all
from eddyline.monitor.schema import Declared
from eddyline.monitor.settings import Policy, Settings, as_duration, positive
from eddyline.monitor.status import Status, status_of
from eddyline.monitor.upgrade import finish_upgrade
from eddyline.storage import Count
from eddyline.table import Table

DEFAULT_FALSE_EVENT_RATE = 0.1
DEFAULT_ADOPT_AFTER = DAY
MAX_WEIGHT = 1e6

_NO_TIMES = np.zeros(0)
_PAPER_NEEDS_NUMBERS = "the paper variant needs numbers to cluster by, and there are only categories"


class Result(NamedTuple):
    """For each row, its cluster (-1 until the first exist), distance and novelty; then the events."""

    clusters: Ints
    distances: Floats
    novel: Mask
    events: list[Event]


class StoredMonitor(NamedTuple):
    settings: Settings
    policy: Policy
    declared: Declared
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

    In a data frame, numbers shape the clusters, and text and booleans are categories. `categories` names
    numbers that are codes, and `watch` numbers that must not shape the clusters, such as a model's score.
    `counters` are turned into their rise per second or per row.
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
        categories: Sequence[str] = (),
        watch: Sequence[str] = (),
        counters: Mapping[str, Literal["second", "row"]] | None = None,
    ) -> None:
        self.settings = Settings(chunk_size, reference_size, variant, chunk_seconds)
        self._policy = Policy(positive("false_event_rate", false_event_rate), as_duration(adopt_after))
        if not set((counters or {}).values()) <= {"second", "row"}:
            raise ValueError("counters must map each name to 'second' or 'row'")
        self._declared = Declared(
            None if feature_names is None else as_names("feature_names", feature_names),
            as_names("categories", categories),
            as_names("watch", watch),
            dict(counters or {}),
        )
        self._commands = 0
        self._model: Model | None = None

        if variant == "paper" and self._declared.features == []:
            raise ValueError(_PAPER_NEEDS_NUMBERS)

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
    def feature_names(self) -> list[str] | None:
        return self._declared.features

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
    def last_time(self) -> float | None:
        """The record time of the latest row, if rows have times."""
        now = self._model.recent.now if self._model else math.nan
        return None if math.isnan(now) else now

    @property
    def newly_listed(self) -> dict[int, str]:
        """The only texts that the latest update used. Given just these, it would have the same result."""
        return self._model.listed if self._model else {}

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

    def update(
        self, X: ArrayLike | Table, times: ArrayLike | None = None, refs: Any = None, weight: float = 1.0
    ) -> Result:
        """Label and learn rows. NaN is a missing value. `times` and `refs` have one entry for each row.

        If the rows are a sample, each stands for `weight` rows of the stream's volume.
        """
        if not 1 <= weight <= MAX_WEIGHT:
            raise ValueError(f"weight must be from 1 to {MAX_WEIGHT:g}, not {weight!r}")
        table, incomplete, declared = as_table(X, self._declared)
        count = len(table.features)
        seconds = _NO_TIMES if times is None else as_seconds(times, count)
        refs = None if refs is None else as_refs(refs, count)
        if not count:
            return Result(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_), [])
        model = self._model or self._begin(declared, table.features.shape[1])
        model.tracker.evidence.clear()
        model.listed = {}
        if declared.counters:
            table, incomplete = model.counters.as_rates(table, seconds, self._declared), True
        arrivals = Arrivals(table, incomplete, read_clock(model.clock, seconds, count), refs, float(weight))
        parts = model.update(arrivals, self._policy, self._declared)
        labels = parts[0] if len(parts) == 1 else Assignments(*map(np.concatenate, zip(*parts, strict=True)))
        return Result(*labels, model.tracker.take_events())

    def train(self, X: ArrayLike | Table, times: ArrayLike | None = None) -> Self:
        """Start a fresh model from training rows: they give its first clusters, and its pinned reference.

        Rows with `times` may come in any order. Those without are not assumed to be in order.
        """
        if self._model:
            raise ValueError("only a model that has seen no rows can be trained")
        table, incomplete, declared = as_table(X, self._declared)
        count = len(table.features)
        if not count:
            raise ValueError("there are no rows to train on")
        seconds = _NO_TIMES if times is None else as_seconds(times, count)
        if ordered := bool(np.isfinite(seconds).any()):
            order = np.argsort(seconds, kind="stable")
            table, seconds = table.take(order), seconds[order]
        model = self._begin(declared, table.features.shape[1])
        if declared.counters:
            table, incomplete = Counters.of(declared).as_rates(table, seconds, self._declared), True
        arrivals = Arrivals(table, incomplete, read_clock(new_clock(), seconds, count), None)
        model.train(arrivals, ordered, self._policy, self._declared)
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

    def report_silence(self, summary: str) -> list[Event]:
        """Start a `silent` episode, which the next row ends. Only a caller can know that rows are overdue."""
        if not self._model:
            return []
        self._model.tracker.start_silence(summary, self._model.recent)
        return self._model.tracker.take_events()

    def leave_out(self, names: Container[str], why: str = "ignored") -> bool:
        """Stop watching these fields, unless they are features. Returns whether any was being watched."""
        if not (model := self._model):
            return False
        others = enumerate(model.schema.others, model.width)
        if fields := [j for j, other in others if other.name in names and not other.left_out]:
            leave_out(model, fields, why)
            self._commands += 1
        return bool(fields)

    def describe_clusters(self) -> dict[int, ClusterDescription]:
        """Those that have any of the latest rows."""
        if not (model := self._model):
            return {}
        rows = model.recent.rows(0)
        labels = current_labels(rows, model.clusterer.current_id)
        clusters = np.unique(labels[labels >= 0]).tolist()
        return {
            cluster: describe(rows, labels == cluster, model.schema, model.vocabulary) for cluster in clusters
        }

    def shown_values(self, name: str) -> dict[int, str]:
        """By code, the values of a category that enough rows have shared for them to be shown."""
        model = self._model
        values = (
            [one for one in model.vocabulary.values if model.schema.names[one.field] == name] if model else []
        )
        return {value.code: value.text for value in values if value.text}

    def labeller(self) -> Labeller:
        if not (model := self._model):
            return Labeller(None, (), np.zeros(0, np.int64))
        return Labeller(model.clusterer.frozen(), model.schema.columns, model.schema.encoded())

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
            StoredMonitor(self.settings, self._policy, self._declared, self._commands, self._model)
        )

    @classmethod
    def from_state(cls, state: storage.Tree) -> Self:
        stored, self = storage.load(StoredMonitor, state), cls()
        self.settings, self._policy, self._declared, self._commands, self._model = stored
        if model := self._model:
            storage.require(
                (model.settings, model.schema.features, len(model.counters.last))
                == (self.settings, self.feature_names, len(self._declared.counters)),
                "its parts disagree",
            )
            with storage.loading():
                finish_upgrade(model, self._policy)
        return self

    def _begin(self, declared: Declared, width: int) -> Model:
        if self.settings.variant == "paper" and not width:
            raise ValueError(_PAPER_NEEDS_NUMBERS)
        self._declared = replace(declared, features=declared.features or [f"x{j}" for j in range(width)])
        self._model = Model.new(self._declared, self.settings)
        return self._model

    def _end_all(self, status: Any) -> list[Event]:
        if not self._model:
            return []
        end_all(self._model, status, self._policy)
        return self._model.tracker.take_events()
