"""Episodes: turning findings into events, each with one start and at most one end."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3 import snapshot
from eddyline.icd3.scaling import LARGEST
from eddyline.monitor.chunks import Chunk, iso_time
from eddyline.monitor.diagnosis import Finding, Scene
from eddyline.monitor.events import ENDINGS, Event, Evidence, summarize
from eddyline.monitor.memory import Memory

EXAMPLES = 5
MOST_OPEN = 128


@dataclass(eq=False)
class Episode:
    started: Event
    concepts: list[int]
    features: list[int]  # most changed first
    place: Floats  # where its rows are
    settled_from: int  # the first row known to come after the change

    @property
    def missing(self) -> list[int]:
        return self.features if self.started.kind == "missing" else []


class Moment(NamedTuple):
    """The chunk that has just closed, and what its events need from the monitor."""

    chunk: Chunk
    next_seq: int
    names: list[str]


class Window(NamedTuple):
    """Where a test's window began, and its rows and the reference's, per concept."""

    first_seq: int
    start: float
    usual: list[float]
    counts: list[float]
    outside: list[float]


class Episodes:
    def __init__(self, width: int) -> None:
        self.open: list[Episode] = []
        self.events_made = 0
        self.episodes_made = 0
        self.memory = Memory(width)
        self.fresh: list[Event] = []  # not yet handed to the caller
        self.evidence: dict[int, Evidence] = {}

    def start(self, finding: Finding, scene: Scene, window: Window, moment: Moment) -> Episode:
        cluster = _cluster(finding, scene)
        reference, current, theta = _figures(finding, window)
        features = [_feature(finding, j, moment.names[j]) for j in finding.features]
        event = Event(
            number=self.events_made,
            episode=self.episodes_made,
            cluster=cluster,
            kind=finding.kind,
            status="started",
            theta=theta,
            p_value=math.exp(-min(max(finding.surprise, 0), 690)),
            reference=reference,
            current=current,
            features=features,
            examples=_examples(finding, moment),
            window=_span(window.first_seq, iso_time(window.start), moment),
            summary=summarize(finding.kind, cluster, reference["share"], current["share"], features),
            seen_before=self.memory.recall(finding),
        )
        if event.seen_before:
            event = replace(event, summary=f"{event.summary} (seen before)")
        after = scene.rows.values.copy()
        offsets = scene.reference.concepts.offsets(after)
        self.evidence[event.number] = Evidence(scene.reference.sample.copy(), after, finding.drifted, offsets)

        self.open.append(
            Episode(event, finding.concepts, finding.features, finding.after.mean, moment.next_seq)
        )
        self.episodes_made += 1
        self._emit(event)
        return self.open[-1]

    def of_cluster(self, cluster: int) -> Episode | None:
        """Concepts under one id share an episode."""
        return next((episode for episode in self.open if episode.started.cluster == cluster), None)

    def close(self, episode: Episode, status: str, moment: Moment) -> None:
        self.open.remove(episode)
        started = episode.started
        window = _span(started.window["first_seq"], started.window.get("start"), moment)
        summary = f"{ENDINGS[status]}: {started.summary}"
        self._emit(
            replace(
                started, number=self.events_made, status=status, examples=[], window=window, summary=summary
            )
        )

    def close_all(self, status: str, moment: Moment) -> None:
        for episode in list(self.open):
            self.close(episode, status, moment)

    def take(self) -> list[Event]:
        events, self.fresh = self.fresh, []
        return events

    def _emit(self, event: Event) -> None:
        self.fresh.append(event)
        self.events_made += 1

    def state(self) -> snapshot.State:
        return {
            "open": [{**vars(episode), "started": vars(episode.started)} for episode in self.open],
            "events_made": self.events_made,
            "episodes_made": self.episodes_made,
            "memory": vars(self.memory),
        }

    @classmethod
    def from_state(cls, state: snapshot.State, width: int, concepts: int, rows: int) -> Self:
        episodes = cls(width)
        episodes.events_made = snapshot.integer(state, "events_made")
        episodes.episodes_made = snapshot.integer(state, "episodes_made")
        episodes.memory = Memory.from_state(state["memory"], width)
        for saved in state["open"]:
            indices = _indices(saved["concepts"], concepts), _indices(saved["features"], width)
            settled_from = snapshot.integer(saved, "settled_from", 0, rows)
            place = snapshot.array(saved, "place", np.float64, (width,), -2 * LARGEST, 2 * LARGEST)
            episodes.open.append(Episode(Event.from_state(saved["started"]), *indices, place, settled_from))
        numbers = {episode.started.episode for episode in episodes.open}
        snapshot.require(
            len(numbers) == len(episodes.open) <= 2 * MOST_OPEN + width, "its episodes are malformed"
        )
        return episodes


def _indices(values: list[int], count: int) -> list[int]:
    snapshot.require(
        all(type(value) is int and 0 <= value < count for value in values), "an index is out of range"
    )
    return list(values)


def _cluster(finding: Finding, scene: Scene) -> int | None:
    """The id that the concept's rows were given before the drift."""
    if finding.whole_stream or finding.kind == "appeared":
        return None
    cluster = int(scene.reference.votes[finding.concepts[0], 0])
    return cluster if cluster >= 0 else None


def _figures(finding: Finding, window: Window) -> tuple[dict[str, float], dict[str, float], float]:
    """The count and share in the reference and in the window, and θ (Eq. 14)."""
    concepts = range(len(window.counts)) if finding.whole_stream else finding.concepts[:1]
    usual, count, outside = (sum(part[c] for c in concepts) for part in window[2:])
    rows = max(sum(window.counts), 1)
    theta = outside / max(count, 1)
    if finding.kind == "appeared" or (len(finding.concepts) > 1 and not finding.whole_stream):
        # These rows came to another concept, so the tallies do not count them apart.
        count, theta = finding.after.share * rows, 1.0
        usual = 0 if finding.kind == "appeared" else usual
    reference = {"count": round(usual), "share": _fraction(usual / max(sum(window.usual), 1))}
    return reference, {"count": round(count), "share": _fraction(count / rows)}, _fraction(theta)


def _fraction(value: float) -> float:
    return min(max(float(value), 0.0), 1.0)


def _feature(finding: Finding, index: int, name: str) -> dict[str, Any]:
    part = "deviation" if finding.kind in ("spread", "changed") else "mean"
    before, after = (float(getattr(profile, part)[index]) for profile in (finding.before, finding.after))
    shift = (after - before) / float(finding.before.deviation[index])
    return {"name": name, "before": before, "after": after, "shift_sd": shift}


def _examples(finding: Finding, moment: Moment) -> list[Any]:
    """From the latest chunk, whose refs are the only ones kept. A row with no ref is named by its seq."""
    refs = moment.chunk.refs
    typical = finding.typical[len(finding.typical) - len(refs) :]
    best = [row for row in np.argsort(-typical, kind="stable")[:EXAMPLES].tolist() if typical[row] > -np.inf]
    return [{"seq": moment.next_seq - len(refs) + row} if refs[row] is None else refs[row] for row in best]


def _span(first_seq: int, start: str | None, moment: Moment) -> dict[str, Any]:
    end = iso_time(moment.chunk.span()[1])
    if isinstance(start, str) and end is not None:
        start, end = min(start, end), max(start, end)
    return {"first_seq": first_seq, "last_seq": moment.next_seq - 1, "start": start, "end": end}
