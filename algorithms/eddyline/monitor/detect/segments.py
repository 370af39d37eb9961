"""The segment tests: each category's mix, and each field within each concept and each category value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.monitor.detect import cells as c
from eddyline.monitor.detect.alarms import SUSPICIOUS, Alarm, Cell, Chunk, Ending
from eddyline.monitor.detect.clusters import TAIL_MARGIN
from eddyline.monitor.detect.groups import INDEPENDENT, MEASURES, SHARES, Groups, Measure, Plan, Tables
from eddyline.monitor.detect.new_values import Turnover, find_arrival
from eddyline.monitor.detect.ranges import allowed_growth, share_kept
from eddyline.monitor.detect.wandering import SLOW_CHUNK_SECONDS
from eddyline.monitor.recent import Rows
from eddyline.monitor.vocabulary import MIN_ROWS
from eddyline.storage import MAX_COUNT, Array, Bounds, Count, require

# Each field's serial correlation is a mean over about this many chunks.
CORRELATION_CHUNKS = 16
# An adopted mean that has moved farther than this many standard deviations is learned anew.
FAR = 2.0
# A storm may upset a segment for one slow chunk, so that alone takes this many times the usual evidence.
SINGLE_SLOW_CHUNK = 1.5

Layouts = dict[Measure, tuple[Any, ...]]
_NO_MASKS = (np.zeros((0, 0), np.bool_),) * 2
_TABLE = Annotated[Floats, Array(None, None, c.STATISTICS, low=-1e100, high=1e100)]


@dataclass
class SegmentTests:
    """An alarm's key is kept in each cell that raised it."""

    tables: dict[Measure, _TABLE]
    independence: Annotated[Floats, Array(None, low=0, high=2, nan=True)]  # see `Groups.independence`
    turnover: Turnover
    age: Annotated[float, Bounds(0, MAX_COUNT)] = 0.0
    skip_before: Count = 0  # earlier rows were in an episode that has ended
    keys_used: Count = 0
    is_quick: bool = True  # the latest chunk took under an hour
    groups: Groups = field(init=False, repr=False)
    _masks: tuple[bytes, dict[Measure, tuple[Mask, Mask]]] | None = field(
        init=False, default=None, repr=False
    )

    @classmethod
    def empty(cls, groups: Groups) -> Self:
        tables = {measure: np.zeros((*shape, c.STATISTICS)) for measure, shape in groups.shapes().items()}
        self = cls(tables, np.full(len(groups.roles), np.nan), Turnover({}, {}))
        self.groups = groups
        return self

    def restore(self, groups: Groups) -> None:
        shapes = {measure: table.shape[:2] for measure, table in self.tables.items()}
        require(
            shapes == groups.shapes() and len(self.independence) == len(groups.roles),
            "bad segments",
        )
        self.groups = groups

    def learn(self, rows: Rows, concepts: Ints, chunk_size: int, ordered: bool) -> None:
        """From rows that are taken as normal."""
        values, groups = self.groups.values(rows), self.groups.memberships(rows, concepts)
        values = _without_wild_values(values)
        parts = [slice(at, at + chunk_size) for at in range(0, len(values), chunk_size)]
        self.age = float(np.nan_to_num(rows.times[-1] - rows.times[0]).clip(0)) * ordered
        self.is_quick = self.age / len(parts) < SLOW_CHUNK_SECONDS

        def tallies() -> Iterator[Tables]:
            for part in parts:
                yield self.groups.tally(
                    self.tables, values[part], groups[part], rows.first_seq + part.start, self._least()
                )

        # A deviation is measured from the mean, so it is learned after it.
        for measures in (MEASURES[:-1], MEASURES[-1:]):
            total = reduce(lambda a, b: {measure: a[measure] + b[measure] for measure in a}, tallies())
            for measure in measures:
                c.absorb(self.tables[measure], total[measure], self._layouts(self._least())[measure], False)
        layouts = self._layouts(self._least())
        for tally in tallies():
            for measure in MEASURES:
                c.absorb(self.tables[measure], tally[measure], layouts[measure], True)
        if ordered:
            self.independence = self.groups.independence(self.tables, values)

    def regroup(self, groups: Groups, new_concepts: bool = False) -> None:
        """Make room for new fields and values. New concepts start with no baselines."""
        old, self.groups, self._masks = self.groups.concepts, groups, None
        for measure, (height, width) in groups.shapes().items():
            table = self.tables[measure]
            if new_concepts and measure != "deviation":
                blank = np.zeros((groups.concepts, *table.shape[1:]))
                table = np.concatenate([table[:1], blank, table[1 + old :]])
            self.tables[measure] = np.pad(
                table, ((0, height - len(table)), (0, width - table.shape[1]), (0, 0))
            )
        spare = len(groups.roles) - len(self.independence)
        self.independence = np.pad(self.independence, (0, spare), constant_values=np.nan)

    def test(self, chunk: Chunk, concepts: Ints, plan: Plan) -> list[Alarm]:
        rows = chunk.rows.since(self.skip_before)
        growth, kept = allowed_growth(self.age, chunk), share_kept(self.age, chunk)
        self.age, self.is_quick = self.age + chunk.seconds, plan.is_quick
        self.turnover.fade(chunk.seconds)
        for table in self.tables.values() if kept < 1 else ():
            table[..., c.BELOW : c.ABOVE + 1] *= kept
        if 2 * len(rows.values) < len(chunk.rows.values):
            return []
        values = self.groups.values(rows)
        groups = self.groups.memberships(rows, concepts[-len(values) :])
        tallies = self.groups.tally(self.tables, values, groups, rows.first_seq, least := self._least())
        seen = self.groups.independence(self.tables, values)
        known = self.independence = np.where(np.isnan(self.independence), seen, self.independence)
        masks, found = self._masks_for(plan), {}
        for measure, layout in self._layouts(least, masks).items():
            found[measure] = c.judge(
                self.tables[measure], tallies[measure], layout, rows.first_seq, growth, chunk.pinned
            )
        is_sound = ~(np.isnan(seen) | self.groups.columns_of("mean", plan.held))
        self.independence = np.where(is_sound, known + (seen - known) / CORRELATION_CHUNKS, known)
        if max(table.max(initial=0) for table in found.values()) < chunk.threshold:
            return []
        allowance = math.log(max(sum(np.count_nonzero(tested) for tested, _ in masks.values()), 1))
        limit = chunk.threshold + allowance + TAIL_MARGIN
        for measure in () if plan.is_quick else ("mean", "nulls"):
            has_lasted = self.tables[measure][..., c.STRETCH_START] < rows.first_seq
            found[measure] *= has_lasted | (found[measure] > SINGLE_SLOW_CHUNK * limit)
        return self._raise(found, limit, allowance)

    def compare(self, rows: Rows) -> Floats:
        """The -log p of each group's mean of each measure, in these rows alone. Only segments have any."""
        groups = self.groups.memberships(rows, np.zeros(len(rows.values), np.int64))
        table = self.tables["mean"]
        tally = c.tally_values(table, self._least(), self.groups.values(rows), groups)
        return c.compare(table, tally, self._layouts(self._least())["mean"])

    def admit(self, slot: int, rows: Rows, threshold: float) -> list[Alarm]:
        """A value has just been listed in this slot. It raises an alarm if it has only lately come."""
        groups, mix = self.groups, self.tables["mix"]
        value = groups.vocabulary.values[slot]
        mix[:, slot] = 0
        for measure in ("mean", "nulls"):
            self.tables[measure][groups.first_slot + slot] = 0
        rare = int(np.argmax(groups.slot_measures == groups.slot_measures[slot]))
        of, unlisted, scatter = mix[0, rare, [c.ROWS, c.MEAN, c.SCATTER]]
        column = int(groups.slot_measures[slot])
        arrival = find_arrival(rows, value, unlisted, of, max(scatter, self._times()[column]))
        is_news = arrival.is_abrupt and arrival.neg_log_p > threshold
        # Its rows have counted as rare so far, and will not from now on.
        mix[mix[:, rare, c.KEY] == 0, rare, c.STRETCH_ROWS if is_news else 0 :] = 0
        if not (is_news and self.turnover.count(column, arrival)):
            return []
        cell = mix[0, slot]
        cell[c.ROWS], cell[c.MEAN], cell[c.STRETCH_START] = (
            max(of, c.MIN_ROWS),
            arrival.before,
            arrival.first_seq,
        )
        cell[c.STRETCH_ROWS], cell[c.STRETCH_SUM] = (
            arrival.rows,
            arrival.rows * (arrival.after - arrival.before),
        )
        alarm = self._alarm("mix", 0, slot, arrival.neg_log_p)
        cell[c.KEY], alarm.test = alarm.key, "mix" if arrival.before else "new_value"
        return [alarm]

    def baseline(self, slot: int | None, j: int) -> Floats:
        """The cell of a field's mean, in a segment or else in the whole stream."""
        groups = self.groups
        cell: Floats = self.tables["mean"][
            0 if slot is None else groups.first_slot + slot, j - groups.first_field
        ]
        return cell

    def shares(self, concept: int | None) -> Floats:
        """The least share of its field's values that each slot normally has."""
        cells = self.tables["mix"][0 if concept is None else 1 + concept]
        shares: Floats = cells[:, c.MEAN] - cells[:, c.BELOW]
        return shares

    def busy_slots(self) -> set[int]:
        """Those that an alarm depends on."""
        raised = self.tables["mix"][..., c.KEY].any(axis=0)
        for measure in ("mean", "nulls"):
            raised |= self.tables[measure][self.groups.first_slot :, :, c.KEY].any(axis=1)
        return set(np.flatnonzero(raised).tolist())

    def is_raised(self, key: int) -> bool:
        return any((table[..., c.KEY] == key).any() for table in self.tables.values())

    def end(self, keys: list[int], ending: Ending) -> None:
        if not (keys or ending.fields or ending.concepts != []):
            return
        groups = self.groups
        fields = np.isin(np.arange(len(groups.schema.names)), ending.fields)
        concepts = np.isin(np.arange(groups.concepts), ending.concepts or []) | (ending.concepts is None)
        # The rows that make up these groups have changed.
        regrouped = np.concatenate([[False], concepts, groups.columns_of("mix", fields)])
        for measure, table in self.tables.items():
            is_raised = table[..., c.KEY] > 0
            own = np.isin(table[..., c.KEY], keys) | (groups.columns_of(measure, fields) & ~is_raised)
            if ending.adopted:
                self._adopt(measure, own)
                table[regrouped[: len(table), None] & ~is_raised] = 0
            table[own | ~is_raised, c.STRETCH_ROWS :] = 0
        self.skip_before = ending.next_seq if not ending.adopted else self.skip_before

    def _adopt(self, measure: Measure, own: Mask) -> None:
        table = self.tables[measure]
        offsets = own * table[..., c.STRETCH_SUM] / np.maximum(table[..., c.STRETCH_ROWS], 1)
        is_far = np.abs(offsets) - table[..., c.BELOW : c.ABOVE + 1].max(axis=2) > FAR * np.sqrt(
            table[..., c.VARIANCE].clip(0)
        )
        table[..., c.BELOW] = np.maximum(table[..., c.BELOW], -offsets)
        table[..., c.ABOVE] = np.maximum(table[..., c.ABOVE], offsets)
        if measure in ("mean", "deviation"):
            table[own & is_far] = 0
            self.tables["deviation"][0, (own & is_far)[0]] = 0

    def _raise(self, found: Tables, limit: float, allowance: float) -> list[Alarm]:
        """An alarm for each field, from its plainest cell."""
        alarms: dict[int, Alarm] = {}
        # Values that have shifted also lie farther from the old mean, and that may show first.
        means, deviations = found["mean"][0], found["deviation"][0]
        means[:] = np.where((means > SUSPICIOUS) & (deviations > limit), np.maximum(means, deviations), means)
        passed = [
            (measure in ("deviation", "nulls"), -table[g, column], measure, g, column)
            for measure, table in found.items()
            for g, column in np.argwhere(table > limit).tolist()
        ]
        # Of two values that traded places, the one that rose is named.
        passed.sort(
            key=lambda one: (one[0], one[1] * (1 + 0.1 * (self.tables[one[2]][*one[3:], c.STRETCH_SUM] > 0)))
        )
        for _, negated, measure, g, column in passed:
            cell = self.tables[measure][g, column]
            if not self._matters(measure, g, column):
                cell[:] = 0
            elif not (
                measure == "mix" and self.groups.is_rare[column] and cell[c.STRETCH_SUM] < 2 * MIN_ROWS
            ):
                j = self.groups.field_of(measure, column)
                alarms[j] = alarms.get(j) or self._alarm(measure, g, column, -negated - allowance)
                cell[c.KEY] = alarms[j].key
        return list(alarms.values())

    def _matters(self, measure: Measure, g: int, column: int) -> bool:
        """In all rows, the guards see more nulls. Fewer matter only in a field that is mostly absent."""
        cell = self.tables[measure][g, column]
        has_risen = bool(cell[c.STRETCH_SUM] > 0)
        if measure == "nulls":
            return has_risen if g else not has_risen and cell[c.MEAN] > 0.5
        return has_risen or not (measure == "mix" and self.groups.is_rare[column])

    def _alarm(self, measure: Measure, g: int, column: int, neg_log_p: float) -> Alarm:
        groups, cell = self.groups, self.tables[measure][g, column]
        rows, mean = float(cell[c.STRETCH_ROWS]), float(cell[c.MEAN])
        now = mean + cell[c.STRETCH_SUM] / rows
        usual = min(max(now, mean - cell[c.BELOW]), mean + cell[c.ABOVE])
        deviation = max(math.sqrt(abs(cell[c.VARIANCE])), self._least()[column] if measure == "mean" else 0)
        if measure in SHARES:
            usual, now = min(max(usual, 0), 1), min(max(now, 0), 1)
            deviation = math.sqrt((usual + now) / 2 * (1 - (usual + now) / 2))
        concept = g - 1 if 0 < g < groups.first_slot else None
        segment = g - groups.first_slot if g >= groups.first_slot else None
        self.keys_used += 1
        first_seq = max(int(cell[c.STRETCH_START]), 0)
        return Alarm(
            "segments",
            self.keys_used,
            measure,
            neg_log_p,
            first_seq,
            absent_at=first_seq,
            size=abs(now - usual) / max(deviation, 1e-30),
            fields=[groups.field_of(measure, column)],
            figures=np.array([[usual, now, deviation]]),
            cell=Cell(concept, segment, column if measure == "mix" else None, float(cell[c.ROWS]), rows),
        )

    def _masks_for(self, plan: Plan) -> dict[Measure, tuple[Mask, Mask]]:
        is_independent, turns_over = (
            self.independence > INDEPENDENT,
            self.turnover.is_high(len(self.independence)),
        )
        key = np.concatenate(
            [plan.held, plan.awaited, plan.in_episodes, [plan.is_quick], is_independent, turns_over]
        ).tobytes()
        if self._masks is None or self._masks[0] != key:
            self._masks = key, self.groups.masks(plan, is_independent, turns_over)
        return self._masks[1]

    def _least(self) -> Floats:
        return self.groups.least(self.tables, self.is_quick)

    def _times(self) -> Floats:
        times: Floats = 2 / np.fmin(self.independence + 1e-6, 1) - 1
        return times

    def _layouts(self, least: Floats, masks: dict[Measure, tuple[Mask, Mask]] | None = None) -> Layouts:
        """For each table, the members of a `cells.Layout`. Only `judge` needs masks."""
        groups, times = self.groups, self._times()
        by_slot, wobbles = times[groups.slot_measures], groups.wobbles(self.is_quick)
        return {
            measure: (
                measure in SHARES,
                groups.families[: len(table)],
                wobbles[measure in SHARES],
                *((by_slot, by_slot) if measure == "mix" else (least, times)),
                *(masks[measure] if masks else _NO_MASKS),
            )
            for measure, table in self.tables.items()
        }


def _without_wild_values(values: Floats) -> Floats:
    """Pull in each column's most extreme values, so that an error code sets no scale."""
    ordered, present = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    cut, columns = present // 1000, np.arange(values.shape[1])
    tame: Floats = np.clip(values, ordered[cut, columns], ordered[present - 1 - cut, columns])
    return tame
