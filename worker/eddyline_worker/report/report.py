"""Gathers what the page shows while a file is replayed, in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from eddyline.arrays import Floats
from eddyline.monitor import Event, Monitor, Result
from eddyline_worker.errors import UsageError
from eddyline_worker.report.history import Reservoir, Timeline
from eddyline_worker.report.views import Comparison, compare

MOST_MODELS = 10_000  # followed at once; the oldest quiet one makes way
MOST_DRAWN_MODELS = 6
MOST_EPISODES = 500
MOST_DRAWN_EPISODES = 24


@dataclass
class ReportedEpisode:
    started: Event
    comparison: Comparison | None
    ended: Event | None = None


@dataclass
class ModelHistory:
    """One model, from its first row to its last."""

    name: str
    timeline: Timeline
    episodes: dict[int, ReportedEpisode] = field(default_factory=dict)
    # Only a model that may be drawn keeps these two, which are large.
    monitor: Monitor | None = None
    sample: Reservoir | None = None

    def keep_for_drawing(self, monitor: Monitor, width: int) -> None:
        self.monitor, self.sample = monitor, self.sample or Reservoir(width)


class ReplayReport:
    def __init__(self, layout_names: Sequence[str], title: str) -> None:
        if not (find_spec("matplotlib") and find_spec("jinja2")):
            raise UsageError("--report needs an extra: pip install '.[report]'")
        self.names = tuple(layout_names)
        self.title = title
        self.rows = self.models = self.chunks_tested = self.episodes = 0
        self.first: list[ModelHistory] = []  # drawn if too few models drift
        self.drifted: list[ModelHistory] = []
        self._live: dict[str, ModelHistory] = {}
        self._drawn_episodes = 0

    def observe(self, model: str, monitor: Monitor, values: Floats, result: Result) -> None:
        """Call after each `monitor.update(values)`, with at most one chunk of rows at a time."""
        history = self._live.get(model)
        if history is None or monitor.rows_seen == len(values):  # an expired model starts again
            history = self._begin(model, monitor, monitor.rows_seen - len(values))
        self.rows += len(values)
        self.chunks_tested += history.timeline.record(monitor, result.clusters)
        for event in result.events:
            if event.status == "started":
                history.timeline.record_start(event)
                self._start_episode(history, monitor, event)
            elif event.episode in history.episodes:
                history.episodes[event.episode].ended = event
        if history.sample is not None:
            history.sample.add(values)

    def drawn(self) -> list[ModelHistory]:
        quiet = [history for history in self.first if not history.episodes]
        return (self.drifted + quiet)[:MOST_DRAWN_MODELS]

    def _begin(self, model: str, monitor: Monitor, rows_before: int) -> ModelHistory:
        if model not in self._live and len(self._live) >= MOST_MODELS:
            del self._live[next(name for name, history in self._live.items() if not history.episodes)]
        history = self._live[model] = ModelHistory(model, Timeline(monitor.settings.chunk_size))
        if rows_before:  # it made way earlier, and has been counted
            history.timeline.chunks_tested = monitor.chunks_tested
        else:
            self.models += 1
        if len(self.first) < MOST_DRAWN_MODELS:
            history.keep_for_drawing(monitor, len(self.names))
            self.first.append(history)
        return history

    def _start_episode(self, history: ModelHistory, monitor: Monitor, event: Event) -> None:
        self.episodes += 1
        if self.episodes > MOST_EPISODES:
            return
        evidence = monitor.evidence(event)
        if not history.episodes:
            self.drifted.append(history)
            if len(self.drifted) <= MOST_DRAWN_MODELS and history.sample is None:
                history.keep_for_drawing(monitor, len(self.names))
                if history.sample is not None and evidence is not None:
                    history.sample.add(evidence.before)
        comparison = None
        if evidence is not None and self._drawn_episodes < MOST_DRAWN_EPISODES:
            comparison = compare(event, evidence, monitor, self.names)
            self._drawn_episodes += comparison is not None
        history.episodes[event.episode] = ReportedEpisode(event, comparison)
