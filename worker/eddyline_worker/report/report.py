"""Gathers what the page shows while a file is replayed, in bounded memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import count

import numpy as np

from eddyline.monitor import Event, Monitor
from eddyline_worker.engine.effects import Effects, ModelUpdate
from eddyline_worker.engine.models import Model, ModelEvent
from eddyline_worker.errors import UsageError
from eddyline_worker.outputs.events import PublishedEvent, as_published, event_message
from eddyline_worker.report.episode import Episode, Trace, example_table, needed_fields
from eddyline_worker.report.history import Reservoir, Timeline
from eddyline_worker.report.recent import Block, RecentRows, Selection
from eddyline_worker.report.rows import NewGroup
from eddyline_worker.report.summary import Summary
from eddyline_worker.report.views import compare

MOST_MODELS = 10_000  # followed at once; the oldest quiet one makes way
MOST_DRAWN_MODELS = 6
MOST_EPISODES = 500
MOST_EXAMPLE_FIELDS = 12
# Rows that are followed after an episode's end: at least this many, or half its length.
_ROWS_AFTER = 1000


@dataclass
class ModelHistory:
    """One model, from its first row to its last."""

    name: str
    epoch: int
    number: int
    timeline: Timeline
    has_drifted: bool = False
    # Only a model that may be drawn keeps these two, which are large.
    monitor: Monitor | None = None
    sample: Reservoir | None = None
    followed: dict[Episode, Selection] = field(default_factory=dict)  # those whose traces still take rows

    def keep_for_drawing(self, monitor: Monitor, width: int) -> None:
        self.monitor, self.sample = monitor, self.sample or Reservoir(width)


def require_extra() -> None:
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise UsageError("--report needs an extra: pip install '.[report]'")


class ReplayReport:
    def __init__(
        self,
        names: Sequence[str],
        title: str,
        left_out: Sequence[tuple[str, str]] = (),
        counters: Mapping[str, str] | None = None,
    ) -> None:
        require_extra()
        self.names, self.title, self.counters = tuple(names), title, counters or {}
        self.left_out = dict(left_out)
        self.rows = self.models = self.chunks_tested = 0
        self.first: list[ModelHistory] = []  # drawn if too few models drift
        self.drifted: list[ModelHistory] = []  # the first few
        self.summary = Summary()
        self.episodes: dict[tuple[str, int, int], Episode] = {}  # the first ones, and any that is drawn
        self._live: dict[str, ModelHistory] = {}
        self._numbers = count()
        self._recent = RecentRows()

    def observe(self, effects: Effects) -> None:
        """Call after each batch, which should have about a chunk of rows for each model."""
        histories = [self._record(update) for update in effects.updates]
        if histories:
            block = Block.of(effects, [history.number for history in histories], self.names)
            self._recent.add(block, len(self._live))
        monitors = {
            history.number: u.model.monitor for history, u in zip(histories, effects.updates, strict=True)
        }
        for history in {history.number: history for history in histories if history.followed}.values():
            self._follow(history, block)
        by_epoch = {(history.name, history.epoch): history for history in histories}
        for model_event in effects.events:
            if model_event.event.status != "started":
                if episode := self.episodes.get(_key(model_event)):
                    episode.end(_published(model_event))
            # A key that has gone silent has no update.
            elif known := by_epoch.get(model_event[:2]) or self._live.get(model_event.model):
                self._start_episode(known, monitors.get(known.number), model_event)

    def add_left_out(self, monitors: Iterable[Monitor]) -> None:
        """The fields that the models themselves gave up on."""
        for monitor in monitors:
            self.left_out = dict(monitor.coverage().left_out) | self.left_out

    def drawn(self) -> list[ModelHistory]:
        return (self.drifted + [history for history in self.first if not history.has_drifted])[
            :MOST_DRAWN_MODELS
        ]

    def _record(self, update: ModelUpdate) -> ModelHistory:
        model, history = update.model, self._live.get(update.model.name)
        if history is None or history.epoch != model.epoch:
            history = self._begin(model, update.first_seq)
        self.rows += len(update.times)
        self.chunks_tested += history.timeline.record(model.monitor, update.result.clusters, update.times)
        if history.sample is not None:
            history.sample.add(update.values)
        return history

    def _begin(self, model: Model, rows_before: int) -> ModelHistory:
        if model.name not in self._live and len(self._live) >= MOST_MODELS:
            quiet = (name for name, history in self._live.items() if not history.has_drifted)
            del self._live[next(quiet, next(iter(self._live)))]
        timeline = Timeline(model.monitor.settings.chunk_size)
        history = self._live[model.name] = ModelHistory(
            model.name, model.epoch, next(self._numbers), timeline
        )
        if rows_before:  # it made way earlier, and has been counted
            timeline.chunks_tested = model.monitor.chunks_tested
        else:
            self.models += 1
        if len(self.first) < MOST_DRAWN_MODELS:
            history.keep_for_drawing(model.monitor, len(self.names))
            self.first.append(history)
        return history

    def _follow(self, history: ModelHistory, block: Block) -> None:
        own = np.flatnonzero(block.models == history.number)
        for episode, selection in list(history.followed.items()):
            assert episode.trace
            episode.trace.add(block.rows(own, selection))
            if episode.ended:
                first, last = episode.ended.window.first_seq, episode.ended.window.last_seq
                if history.timeline.rows > last + max(_ROWS_AFTER, (last - first) // 2):
                    del history.followed[episode]

    def _start_episode(self, history: ModelHistory, monitor: Monitor | None, model_event: ModelEvent) -> None:
        episode, event = Episode(_published(model_event)), model_event.event
        history.timeline.record_start(event)
        is_drawn = self.summary.add(episode)
        if is_drawn or len(self.episodes) < MOST_EPISODES:
            self.episodes[_key(model_event)] = episode
        if monitor and not history.has_drifted:
            history.has_drifted = True
            if len(self.drifted) < MOST_DRAWN_MODELS:
                self._draw_model(history, monitor, event)
        if is_drawn and monitor:
            self._gather(episode, event, history, monitor)
        elif is_drawn:
            self._trace(episode, history, Selection([], lambda _: {}))

    def _draw_model(self, history: ModelHistory, monitor: Monitor, event: Event) -> None:
        self.drifted.append(history)
        if history.sample is None:
            history.keep_for_drawing(monitor, len(self.names))
            if history.sample is not None and self.names and (evidence := monitor.evidence(event)):
                history.sample.add(evidence.before)

    def _trace(self, episode: Episode, history: ModelHistory, selection: Selection) -> Trace:
        episode.trace = Trace(
            episode.started, self._recent.of_model(history.number, selection), self.counters
        )
        history.followed[episode] = selection
        return episode.trace

    def _gather(self, episode: Episode, event: Event, history: ModelHistory, monitor: Monitor) -> None:
        started, evidence = episode.started, monitor.evidence(event)
        examples = {example: at for example in started.examples if (at := self._recent.find(example))}
        selection = Selection(needed_fields(started), monitor.shown_values)
        if started.kind == "appeared" and examples and evidence and self.names:
            features = np.concatenate([block.values[place] for block, place in examples.values()])
            selection = selection._replace(new_group=NewGroup.of(features, evidence.before))
        trace = self._trace(episode, history, selection)
        watched = [one.name for one in monitor.coverage().fields]
        first = [name for name in selection.fields if name in watched]
        columns = selection._replace(fields=list(dict.fromkeys(first + watched))[:MOST_EXAMPLE_FIELDS])
        episode.examples = example_table(
            {e: block.rows(place, columns) for e, (block, place) in examples.items()}
        )
        if evidence:
            episode.comparison = compare(event, evidence, monitor, self.names)
            if trace.affected.is_everything:
                episode.reference = {name: values.before for name, values in evidence.fields.items()}


def _key(model_event: ModelEvent) -> tuple[str, int, int]:
    return model_event.model, model_event.epoch, model_event.event.episode


def _published(model_event: ModelEvent) -> PublishedEvent:
    return as_published(event_message("", model_event))
