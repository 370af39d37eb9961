"""An open episode, and which later alarms are part of it."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from eddyline.monitor.clock import HOUR
from eddyline.monitor.detect import guards, history
from eddyline.monitor.detect.alarms import Alarm, Source, Test
from eddyline.monitor.episodes.past import Occurrence
from eddyline.monitor.events import Event
from eddyline.monitor.explain import Finding
from eddyline.storage import MAX_COUNT, Bounds, Count

# A later change in the same field is an incident of its own if it is this many times as large.
GROSS = 3.0
LINGER = 6 * HOUR
# Within this many chunks, a change has shown its effects on other fields. A later one is another incident.
SETTLING_CHUNKS = 8

Alarms = list[tuple[Source, Count]]


@dataclass(eq=False)
class Episode:
    started: Event
    occurrence: Occurrence
    test: Test  # the one that started it
    named: list[Count]  # the fields that its event names
    sizes: dict[Count, float]  # of the change in every field that is part of it, in standard deviations
    concepts: list[Count] | None  # None for the whole stream, and none if no feature has changed
    settled_from: Count  # the first row known to come after the change
    began: Annotated[float, Bounds(0, MAX_COUNT)]  # the stream's age, in seconds
    # An adopted recurrence has no events, unless it lasts for more than this many seconds.
    expected_for: Annotated[float, Bounds(0)] | None = None
    # A change that keeps coming back stays one episode, until it has been away for `LINGER` seconds.
    is_flapping: bool = False
    calm_since: Annotated[float, Bounds(0, MAX_COUNT)] | None = None
    holding: Alarms = field(default_factory=list)  # it lasts for as long as any of these is raised
    side_effects: Alarms = field(default_factory=list)
    impossible: Alarms = field(default_factory=list)  # while any of these is raised, it is never adopted

    @property
    def is_published(self) -> bool:
        return self.expected_for is None

    @property
    def is_on_fields(self) -> bool:
        return self.test in (*guards.TESTS, *history.TESTS, "new_value", "repeats", "volume")

    def deadline(self, adopt_after: float) -> float:
        """The stream's age at which it is adopted, published or ended, if its alarms stay as they are."""
        if self.calm_since is not None:
            return self.calm_since + LINGER * self.is_flapping
        adoption = math.inf if self.impossible else adopt_after
        return self.began + min(adoption, math.inf if self.expected_for is None else self.expected_for)

    def explains(self, alarm: Alarm, chunk_size: int) -> bool:
        """Whether the alarm is about the same incident."""
        if self.calm_since is not None:
            return False
        field = alarm.fields[0] if alarm.fields else None
        known = -math.inf if field is None else self.sizes.get(field, -math.inf)
        # A small segment may take a chunk or two to show a change that began earlier.
        lag = 2 * chunk_size if alarm.source == "segments" and alarm.test != "new_value" else 0
        is_later = alarm.absent_at is not None and alarm.absent_at >= self.settled_from + lag
        if alarm.source == "guards" or alarm.test == "new_value":
            # A gross fault gets an event of its own, unless this one has told of it.
            began_together = abs(alarm.first_seq - self.started.window["first_seq"]) <= 2 * guards.WINDOW
            is_told = field in self.named and self.is_published
            if is_told and alarm.test == "range" and alarm.size <= GROSS * known < math.inf:
                return True
            if is_told and alarm.test == self.started.kind == "missing":
                return True
            return not is_later and (
                is_told or (alarm.test == self.test and began_together and self.is_published)
            )
        if alarm.source == "repeats" and self.test in (*guards.TESTS, "repeats") and self.sizes:
            return True  # a stuck or missing field makes rows more alike
        if field not in self.sizes and (self.concepts == [] or alarm.source in ("repeats", "volume")):
            return not is_later and alarm.first_seq < self.settled_from + lag
        overlaps = self.concepts is None or alarm.concept is None or alarm.concept in self.concepts
        if is_later:
            return overlaps and alarm.size <= GROSS * known
        if alarm.source == "history" and field in self.sizes:
            return True
        # Rows that moved out of one concept can make a neighbour wider, but seldom move it in another field.
        is_apart = alarm.test == "shift" and field is not None and field not in self.sizes
        settling = SETTLING_CHUNKS * chunk_size if overlaps and self.test not in guards.TESTS else 0
        return not (is_apart and alarm.first_seq >= self.settled_from + settling)

    def has_told(self, finding: Finding) -> bool:
        """Whether a new group is only the rows of the new value that this episode announced."""
        values = [f"{one['name']} = {one.get('value')}" for one in self.started.features]
        is_open = self.started.kind == "new_value" and self.is_published and self.calm_since is None
        return is_open and finding.kind == "appeared" and finding.segment in values

    def forget_concept_alarms(self) -> None:
        """The concepts have been learned anew, so their alarms' keys mean nothing."""
        for alarms in (self.holding, self.side_effects):
            alarms[:] = [(source, key) for source, key in alarms if source not in ("clusters", "directions")]

    def is_resumed_by(self, new: Occurrence, any_kind: bool) -> bool:
        is_alike = new.resembles(self.occurrence) and new.size <= GROSS * self.occurrence.size
        return self.is_flapping and (is_alike or any_kind)

    def join(self, alarm: Alarm, chunks_are_quick: bool) -> None:
        """On a slow stream the cluster tests see a change end hours later, so they do not hold it open."""
        field, name = alarm.fields[0] if alarm.fields else None, (alarm.source, alarm.key)
        is_exact = self.test in guards.TESTS
        confirms = field in self.named[:1] and not is_exact and (chunks_are_quick or not self.is_on_fields)
        is_first, self.calm_since = not self.holding, None
        is_named = alarm.source == "history" and (
            field in self.named or (alarm.test != "residual" and not self.named)
        )
        holds = is_first or confirms or is_named or alarm.source in ("guards", "paper")
        if name not in self.holding + self.side_effects:
            (self.holding if holds else self.side_effects).append(name)
        is_stuck = alarm.test == "stuck" or (is_first and self.test == "stuck")
        if is_stuck or (alarm.test == "range" and alarm.bounds[0] < alarm.bounds[1]):
            self.impossible += [name] * (name not in self.impossible)
        if field is not None and alarm.test != "new_field" and (holds or alarm.source == "history"):
            size = float("inf") if alarm.source == "guards" else alarm.size
            self.sizes[field] = max(self.sizes.get(field, 0.0), size)
        if self.concepts == [] and alarm.concept is not None:
            self.concepts = None  # the features have changed with it
        if self.concepts is not None and alarm.concept not in (None, *self.concepts) and confirms:
            assert alarm.concept is not None
            self.concepts.append(alarm.concept)
