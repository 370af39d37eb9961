"""Earlier episodes: whether a change has been seen before, keeps recurring, or undoes an adopted one."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Self

from eddyline.monitor.clock import DAY, HOUR, WEEK
from eddyline.monitor.events import Kind
from eddyline.monitor.explain import Finding
from eddyline.storage import Bounds, Count

REMEMBERED = 64
# A change has been seen before if an earlier one was within this factor of its size.
ALIKE = 4.0
# A recurring change is expected only up to this many times as large, or as long, as it has been.
MARGIN = 2.0

# A change is flapping if it has already come and gone this many times in this long.
FLAPS, FLAPPING_SPAN = 2, 12 * HOUR

# For each period: how many occurrences make a schedule, and by how many seconds each may be off.
SCHEDULES = {HOUR: (6, 600.0), DAY: (3, HOUR), WEEK: (2, HOUR)}
# A change with no schedule must have come on this many days, the first of them this long ago.
IRREGULAR_DAYS, IRREGULAR_SPAN = 3, 2 * WEEK
# A change is expected until it has missed this many periods, or, with no schedule, stayed away this long.
PERIODS_MISSED, IRREGULAR_ABSENCE = 3, 52 * WEEK
RECURRENCE_WORDS = {HOUR: "every hour", DAY: "every day", WEEK: "every week", 0.0: "now and then"}

# These resemble only their own kind.
_EXACT = {"missing", "stuck", "out_of_range", "schema", "volume", "repeats"}


@dataclass
class Occurrence:
    kind: Kind
    fields: list[Count]
    cluster: Count | None
    before: float  # of its first field, or else its share of the traffic
    after: float
    size: float  # in standard deviations, or else as a share
    time: float  # when it began, or NaN
    age: float = 0.0  # the stream's, then
    seconds: float = 0.0  # how long it lasted
    adopted: bool = False  # it lasted until it was the new normal, and has not been undone since

    @classmethod
    def of(cls, finding: Finding, age: float) -> Self:
        fields = [change.field for change in finding.changes[:5]]
        before, after = finding.reference.share, finding.current.share
        size = abs(after - before)
        if finding.changes:
            before, after, size = *finding.changes[0][1:3], abs(finding.changes[0].shift_sd)
        elif finding.totals:
            before, after, size = (
                *finding.totals,
                abs(math.log((finding.totals[1] + 1e-9) / (finding.totals[0] + 1e-9))),
            )
        return cls(
            finding.kind,
            fields,
            finding.cluster,
            float(before),
            float(after),
            float(size),
            finding.start,
            age,
        )

    @property
    def may_be_habit(self) -> bool:
        """Weather or a flaky source moves a field or two. What moves many at once is always an incident."""
        return self.kind == "missing" or (len(self.fields) <= 2 and self.kind not in ("stuck", "schema"))

    def resembles(self, other: "Occurrence") -> bool:
        """Loosely, since the test that notices a recurring job varies, and so does the field that leads."""
        same_kind = self.kind == other.kind or not _EXACT & {self.kind, other.kind}
        same_fields = self.fields[0] in other.fields if self.fields else not other.fields
        return same_kind and same_fields and self._same_cluster(other)

    def repeats(self, other: "Occurrence") -> bool:
        change, known = self.after - self.before, other.after - other.before
        same_way = self.kind == "stuck" or (change * known > 0 and 1 / ALIKE < change / known < ALIKE)
        return self.kind == other.kind and self._same_subject(other) and same_way

    def undoes(self, other: "Occurrence") -> bool:
        """It goes from near where the other ended, towards where the other began and not far past it."""
        way, kinds = other.before - other.after, {self.kind, other.kind}
        if not (other.adopted and way and self._same_subject(other)) or kinds & {
            "missing",
            "stuck",
            "schema",
            "new_value",
        }:
            return False
        start, end = (self.before - other.after) / way, (self.after - other.after) / way
        return (not kinds & {"spread", "volume", "repeats"} or len(kinds) == 1) and start < 0.5 < end < 1.5

    def _same_subject(self, other: "Occurrence") -> bool:
        return self.fields[:1] == other.fields[:1] and self._same_cluster(other)

    def _same_cluster(self, other: "Occurrence") -> bool:
        return self.cluster == other.cluster or (bool(self.fields) and None in (self.cluster, other.cluster))


@dataclass
class Recurrence:
    """A change that was adopted because it keeps coming and going."""

    envelope: Occurrence  # the fields of all its occurrences, the greatest size and length, and the last time
    period: Annotated[float, Bounds(0, WEEK)]  # 0 if it has no schedule

    def expects(self, new: Occurrence) -> bool:
        since = new.time - self.envelope.time
        if self.period:
            slack = SCHEDULES.get(self.period, (0, 0))[1]
            is_due = (
                since < (PERIODS_MISSED + 1.5) * self.period
                and abs(math.remainder(since, self.period)) <= slack
            )
        else:
            is_due = since < IRREGULAR_ABSENCE and new.may_be_habit
        return is_due and new.resembles(self.envelope) and new.size <= MARGIN * self.envelope.size


@dataclass
class Past:
    occurrences: list[Occurrence] = field(default_factory=list)  # oldest first
    recurrences: list[Recurrence] = field(default_factory=list)

    def add(self, occurrence: Occurrence) -> None:
        self.occurrences = [*self.occurrences, occurrence][-REMEMBERED:]

    def has_seen(self, new: Occurrence) -> bool:
        return any(new.repeats(old) for old in self.occurrences)

    def is_flapping(self, new: Occurrence, any_kind: bool) -> bool:
        """Whether this change, or with `any_kind` any change, has lately come and gone several times."""
        recent = [old for old in self.occurrences if new.age - old.age < FLAPPING_SPAN]
        return sum(any_kind or new.resembles(old) for old in recent) >= FLAPS

    def take_undone(self, new: Occurrence) -> bool:
        """Whether this is the repair of a change that was adopted. Each is repaired only once."""
        undone = [old for old in self.occurrences if new.undoes(old)]
        for old in undone:
            old.adopted = False
        return bool(undone)

    def expected_seconds(self, new: Occurrence) -> float | None:
        """How long this may last without being news, if it is a recurrence that was adopted."""
        expecting = [recurrence.envelope for recurrence in self.recurrences if recurrence.expects(new)]
        for envelope in expecting:
            envelope.time = new.time
        return max((MARGIN * envelope.seconds for envelope in expecting), default=None)

    def adopt_recurrence(self, new: Occurrence, adopt_after: float) -> Recurrence | None:
        """If this change has kept recurring for that long, expect it from now on.

        A pinned model does so too, since its reference may be too short to show what recurs.
        """
        alike = [old for old in self.occurrences if new.resembles(old) and new.time > old.time]
        for period in (*SCHEDULES, 0.0):
            if (
                earlier := _on_schedule(new, alike, period, adopt_after)
                if period
                else _irregular(new, alike, adopt_after)
            ):
                every = [new, *earlier]
                fields = list(dict.fromkeys(j for one in every for j in one.fields))
                size, seconds = max(one.size for one in every), max(one.seconds for one in every)
                envelope = Occurrence(
                    new.kind, fields, new.cluster, new.before, new.after, size, new.time, new.age, seconds
                )
                self.recurrences = [*self.recurrences, Recurrence(envelope, period)][-REMEMBERED:]
                return self.recurrences[-1]
        return None


def _on_schedule(
    new: Occurrence, alike: list[Occurrence], period: float, adopt_after: float
) -> list[Occurrence]:
    needed, slack = SCHEDULES[period]
    span = max(adopt_after, (needed - 1) * period)
    recent = [old for old in alike if new.time - old.time <= 2 * span + slack]
    punctual = [old for old in recent if abs(math.remainder(new.time - old.time, period)) <= slack]
    turns = {round((new.time - old.time) / period) for old in punctual} - {0}
    # A fault that comes often is bound to hit the same time of day.
    is_regular = len(turns) >= max(needed - 1, len(recent) / 3)
    return punctual if is_regular and max(turns) * period >= span - slack else []


def _irregular(new: Occurrence, alike: list[Occurrence], adopt_after: float) -> list[Occurrence]:
    recent = [old for old in alike if new.time - old.time < IRREGULAR_ABSENCE]
    days = {(new.time - old.time) // DAY for old in recent} | {0}
    is_usual = len(days) >= IRREGULAR_DAYS and max(days) * DAY >= max(IRREGULAR_SPAN, adopt_after)
    return recent if is_usual and new.may_be_habit else []
