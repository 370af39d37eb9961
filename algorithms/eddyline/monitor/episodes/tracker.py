"""Turns alarms into episodes, each with one `started` event and at most one more."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eddyline.monitor.detect.alarms import Alarm, Ending
from eddyline.monitor.detect.detectors import Detectors
from eddyline.monitor.episodes import publishing
from eddyline.monitor.episodes.episode import Episode
from eddyline.monitor.episodes.past import RECURRENCE_WORDS, Occurrence, Past
from eddyline.monitor.events import Event, Evidence, Status
from eddyline.monitor.explain import Finding, Stream, explain
from eddyline.monitor.recent import Recent
from eddyline.monitor.settings import Policy
from eddyline.storage import Count

# Beyond this many open episodes, a new alarm joins the newest.
MAX_OPEN = 128
# However long rows take, a change must have held for this many before it is adopted.
MIN_ADOPTION_ROWS = 12
# A change in a whole field of this many standard deviations is a fault, and not a change of mode.
MODE_SIZE = 5.0


class Moment(NamedTuple):
    """The stream just after its latest row."""

    stream: Stream
    detectors: Detectors
    policy: Policy
    refs: list[Any]  # of the latest rows
    age: float  # the record time that the model has seen, in seconds
    chunk_size: int
    chunks_are_quick: bool
    reference_is_stunted: bool

    @property
    def position(self) -> tuple[int, float]:
        """The latest row's seq and time."""
        return self.stream.recent.seen - 1, self.stream.recent.now


@dataclass
class Tracker:
    open: list[Episode] = field(default_factory=list)
    silence: Event | None = None  # the start of an episode in which no rows come
    past: Past = field(default_factory=Past)
    events_made: Count = 0
    episodes_made: Count = 0
    # What its owner has yet to collect.
    events: list[Event] = field(init=False, default_factory=list)
    evidence: dict[int, Evidence] = field(init=False, default_factory=dict)
    endings: list[tuple[Episode, Ending]] = field(init=False, default_factory=list)

    def review(self, alarms: list[Alarm], moment: Moment) -> None:
        """Take in the new alarms, and end the episodes that are over."""
        repairs: list[Episode] = []
        for alarm in alarms:
            owner = next(
                (episode for episode in reversed(self.open) if episode.explains(alarm, moment.chunk_size)),
                None,
            )
            if owner is None:
                owner = self.open[-1] if len(self.open) >= MAX_OPEN else self._start(alarm, moment, repairs)
            owner.join(alarm, moment.chunks_are_quick)
        for episode in repairs:
            self.end(episode, "adopted", moment)
        for episode in list(self.open):
            self._follow(episode, moment)

    def end(self, episode: Episode, status: Status, moment: Moment) -> None:
        self.open.remove(episode)
        ending = self._release(episode, status == "adopted", moment)
        self.endings.append((episode, ending))
        if not episode.is_published:
            return
        occurrence = replace(episode.occurrence, seconds=moment.age - episode.began, adopted=ending.adopted)
        words = None
        may_recur = status != "dropped" and episode.test != "range" and moment.policy.adopt_after < math.inf
        if may_recur and (recurrence := self.past.adopt_recurrence(occurrence, moment.policy.adopt_after)):
            status, words = "adopted", f"now expected, since it recurs {RECURRENCE_WORDS[recurrence.period]}"
        self.past.add(occurrence)
        self._emit(publishing.later_event(episode.started, status, words, *moment.position))

    def start_silence(self, summary: str, recent: Recent) -> None:
        if self.silence is None:
            self.silence = self._publish(publishing.silence_event(summary, recent))

    def end_silence(self, status: Status, seq: int, now: float) -> None:
        if self.silence is not None:
            self._emit(publishing.later_event(self.silence, status, None, seq, now))
            self.silence = None

    def next_deadline(self, adopt_after: float) -> float:
        """The stream's age at which an open episode may next be adopted or published."""
        return min((episode.deadline(adopt_after) for episode in self.open), default=math.inf)

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def _start(self, alarm: Alarm, moment: Moment, repairs: list[Episode]) -> Episode:
        blamed = moment.stream.blamed.copy()
        # A fault that comes and goes must be blamed on the same field each time, to be known again.
        blamed[[j for episode in self.open if episode.calm_since is None for j in episode.named[:1]]] = True
        finding = explain(alarm, moment.stream._replace(blamed=blamed))
        if told := next((episode for episode in self.open if episode.has_told(finding)), None):
            told.concepts = None  # the features have changed with it
            return told
        if math.isnan(finding.start):
            finding.start = float(finding.rows.times[0])
        occurrence = Occurrence.of(finding, moment.age)
        # A reference that episodes keep from growing has missed one of the stream's modes. That mode is
        # blamed on whichever concept it displaces, so its findings need not resemble each other.
        any_kind = (
            moment.reference_is_stunted
            and alarm.source in ("history", "clusters", "directions")
            and alarm.size < MODE_SIZE
        )
        if resumed := next((e for e in self.open if e.is_resumed_by(occurrence, any_kind)), None):
            resumed.settled_from = moment.stream.recent.seen
            return resumed
        seen_before = self.past.has_seen(occurrence)
        episode = Episode(
            publishing.started_event(finding, alarm.neg_log_p, seen_before, moment.stream, moment.refs),
            occurrence,
            "stuck" if finding.kind == "stuck" else alarm.test,
            named=[change.field for change in finding.changes],
            sizes=_sizes(finding),
            concepts=finding.concepts,
            settled_from=moment.stream.recent.seen,
            began=moment.age,
            is_flapping=self.past.is_flapping(occurrence, any_kind),
        )
        self.open.append(episode)
        if self.past.take_undone(occurrence):
            # A repair is not an incident. Its episode only gathers this moment's alarms.
            episode.expected_for = 0.0
            repairs.append(episode)
        elif moment.policy.adopt_after < math.inf:
            episode.expected_for = self.past.expected_seconds(occurrence)
        if episode.is_published:
            self.evidence[self.events_made] = publishing.evidence_of(finding, moment.stream)
            episode.started = self._publish(episode.started)
        return episode

    def _follow(self, episode: Episode, moment: Moment) -> None:
        detectors = moment.detectors.by_source()
        raised = [
            (source, key)
            for source, key in episode.holding
            if source in detectors and detectors[source].is_raised(key)
        ]
        episode.impossible = [alarm for alarm in episode.impossible if alarm in raised]
        if not raised and episode.calm_since is None:
            episode.calm_since = moment.age
            if episode.is_flapping:
                self._release(episode, False, moment)
        if moment.age < episode.deadline(moment.policy.adoption):
            return
        if not raised:
            self.end(episode, "reverted", moment)
        elif episode.expected_for is not None and moment.age >= episode.began + episode.expected_for:
            episode.expected_for = None
            words = "lasting longer than it usually does"
            episode.started = self._publish(
                publishing.later_event(episode.started, "started", words, *moment.position)
            )
        else:
            rows = MIN_ADOPTION_ROWS if episode.is_on_fields else moment.chunk_size
            has_held = moment.stream.recent.seen >= episode.settled_from + rows
            if has_held and not moment.detectors.is_growing(raised):
                self.end(episode, "adopted", moment)

    @staticmethod
    def _release(episode: Episode, adopted: bool, moment: Moment) -> Ending:
        """Hand an episode's alarms back to their detectors."""
        next_seq, alarms = moment.stream.recent.seen, episode.holding + episode.side_effects
        ending = Ending(adopted, sorted(episode.sizes), episode.concepts, episode.settled_from, next_seq)
        moment.detectors.end(alarms, ending, moment.policy.false_event_rate)
        episode.holding, episode.side_effects = [], []
        return ending

    def _publish(self, started: Event) -> Event:
        self.episodes_made += 1
        return self._emit(replace(started, episode=self.episodes_made - 1))

    def _emit(self, event: Event) -> Event:
        self.events.append(replace(event, number=self.events_made))
        self.events_made += 1
        return self.events[-1]


def _sizes(finding: Finding) -> dict[int, float]:
    """A field that has only just come is not faulty, so it goes on being learned and tested."""
    if finding.kind == "schema":
        return {change.field: math.inf for change in finding.changes if change.after < change.before}
    return {change.field: abs(change.shift_sd) for change in finding.changes}
