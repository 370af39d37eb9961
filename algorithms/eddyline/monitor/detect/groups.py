"""The groups of rows and the measures that the segment tests have cells for, and how rows are tallied.

The groups are the whole stream, then each concept, then each slot of the vocabulary. The measures are the
fields, less the features of wide rows.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3.scaling import WIDE
from eddyline.monitor import ticks
from eddyline.monitor.detect import cells
from eddyline.monitor.detect.comparison import WOBBLE
from eddyline.monitor.recent import Rows
from eddyline.monitor.schema import CATEGORY, LEFT_OUT, NUMBER, Schema
from eddyline.monitor.vocabulary import RARE, Vocabulary

Measure = Literal["mix", "mean", "nulls", "deviation"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
SHARES = ("mix", "nulls")
Tables = dict[Measure, Floats]

# There are many segments, and in real logs each one wanders a little, so it takes a larger change.
SEGMENT_WOBBLE = 0.1
# No share is taken to be steadier than this, so a rare value must move by about a point.
SHARE_WOBBLE = 0.0015
# When a chunk takes hours, a segment has its own weather and schedule. Then only a gross change counts,
# and only where both the field's and the category's rows are about independent.
SLOW_SEGMENT_WOBBLE, SLOW_SHARE_WOBBLE, SLOW_LEAST_DEVIATION = 0.2, 0.1, 0.25
INDEPENDENT = 0.5
# A segment's standard deviation is at least this share of the whole stream's.
LEAST_DEVIATION = 0.004
# A field whose first value comes this far into a chunk was not there for all of it.
LATE_START = 50


class Groups:
    def __init__(self, schema: Schema, vocabulary: Vocabulary, concepts: int) -> None:
        self.schema, self.vocabulary, self.concepts = schema, vocabulary, concepts
        self.first_field = 0 if 0 < len(schema.features) <= WIDE else schema.width
        self.first_slot = 1 + concepts
        self.roles = schema.roles[self.first_field :]
        self.is_feature = np.arange(len(self.roles)) + self.first_field < schema.width
        self.slot_measures = (
            np.array([value.field for value in vocabulary.values], np.int64) - self.first_field
        )
        self.is_rare = np.array([value.code == RARE for value in vocabulary.values], np.bool_)
        self.families = np.concatenate([[-1], np.zeros(concepts, np.int64), 1 + self.slot_measures])
        is_segment = self.families > 0
        self._wobbles = [
            (np.where(is_segment, mean, WOBBLE), np.where(is_segment, share, SHARE_WOBBLE))
            for mean, share in ((SLOW_SEGMENT_WOBBLE, SLOW_SHARE_WOBBLE), (SEGMENT_WOBBLE, SHARE_WOBBLE))
        ]
        self._first_seqs = np.array(
            [0] * int(self.is_feature.sum()) + [one.first_seq for one in schema.others]
        )

    def shapes(self) -> dict[Measure, tuple[int, int]]:
        full = len(self.families), len(self.roles)
        mix = self.first_slot, len(self.is_rare)
        return {"mix": mix, "mean": full, "deviation": (1, full[1]), "nulls": full}

    def field_of(self, measure: Measure, column: int) -> int:
        return self.first_field + int(self.slot_measures[column] if measure == "mix" else column)

    def columns_of(self, measure: Measure, fields: Mask) -> Mask:
        """The columns of a table that measure these fields."""
        own = fields[self.first_field :]
        return own[self.slot_measures] if measure == "mix" else own

    def masks(self, plan: "Plan", is_independent: Mask, turns_over: Mask) -> dict[Measure, tuple[Mask, Mask]]:
        """The cells that are tested, and those that learn."""
        is_number, is_watched = self.roles == NUMBER, self.roles != LEFT_OUT
        outputs = is_number & ~self.is_feature
        # The history tests watch a slow stream's whole fields far more closely.
        whole = (outputs | (is_number & self.columns_of("mean", plan.awaited))) & plan.is_quick
        concepts = np.full((self.concepts, 1), self.concepts > 1 and plan.is_quick)
        values = (is_watched & ~turns_over)[self.slot_measures]
        is_steady = plan.is_quick | (is_independent & is_independent[self.slot_measures, None])
        slots = (values & ~self.is_rare)[:, None] & is_steady
        wanted: dict[Measure, Mask] = {
            "mix": np.vstack([values, concepts & values]),
            "mean": np.vstack([whole, concepts & outputs, slots & is_number]),
            "deviation": whole[None],
            "nulls": np.vstack(
                [whole & outputs, concepts & is_watched & ~self.is_feature, slots & is_watched]
            ),
        }
        # An episode may have changed which rows are in a group.
        is_intact = ~np.concatenate([[False], plan.in_episodes, self.columns_of("mix", plan.held)])[:, None]
        masks = {}
        for measure, mask in wanted.items():
            learning = mask.copy()
            learning[0] |= is_number if measure == "mean" else False  # the others take their scale from it
            masks[measure] = mask & is_intact[: len(mask)], learning & ~self.columns_of(measure, plan.held)
        return masks

    def wobbles(self, is_quick: bool) -> tuple[Floats, Floats]:
        """By group: for means, and for shares."""
        return self._wobbles[is_quick]

    def least(self, tables: Tables, is_quick: bool) -> Floats:
        whole = tables["mean"][0]
        least: Floats = (LEAST_DEVIATION if is_quick else SLOW_LEAST_DEVIATION) * np.sqrt(
            whole[:, cells.VARIANCE]
        ) + 1e-9 * np.abs(whole[:, cells.MEAN])
        return least + 1 / ticks.LARGEST

    def values(self, rows: Rows) -> Floats:
        values = np.hstack([rows.raw, rows.others]) if self.first_field == 0 else rows.others
        return values.clip(-ticks.LARGEST, ticks.LARGEST)

    def memberships(self, rows: Rows, concepts: Ints) -> Ints:
        """Each row's groups: the whole stream, its concept, and then one or -1 for each category."""
        slots = self.vocabulary.slots(rows.others, self.schema.width)
        return _memberships(concepts, slots, self.first_slot)

    def tally(self, tables: Tables, values: Floats, groups: Ints, first_seq: int, least: Floats) -> Tables:
        means = cells.tally_values(tables["mean"], least, values, groups)
        sizes, hits = _count(groups, len(self.families), self.first_slot)
        has_begun = self._first_seqs < first_seq + LATE_START
        rows = sizes[:, None] * has_begun
        present = means[cells.COUNT, : self.first_slot][:, self.slot_measures]
        return {
            "mix": cells.tally_shares(tables["mix"], hits, present),
            "mean": means,
            "deviation": cells.tally_deviations(tables["deviation"], tables["mean"], least, values),
            "nulls": cells.tally_shares(tables["nulls"], rows - means[cells.COUNT] * has_begun, rows),
        }

    def independence(self, tables: Tables, values: Floats) -> Floats:
        """One minus each measure's correlation from row to row, or NaN if these rows do not show it."""
        is_category, shares = self.roles == CATEGORY, tables["mix"][0, :, cells.MEAN]
        repeats = np.bincount(self.slot_measures, shares**2 * ~self.is_rare, len(self.roles))
        variances = tables["mean"][0, :, cells.VARIANCE]
        return _independence(values, is_category, np.where(is_category, 1 - repeats, 2 * variances))


class Plan(NamedTuple):
    """What decides which cells are tested."""

    held: Mask  # the fields in open episodes
    awaited: Mask  # the fields that are features, and that the cluster tests leave out for now
    in_episodes: Mask  # by concept
    is_quick: bool


@kernel
def _memberships(concepts: Ints, slots: Ints, first_slot: int) -> Ints:
    groups = np.zeros((len(slots), 2 + slots.shape[1]), np.int64)
    for row in range(len(slots)):
        groups[row, 1] = 1 + concepts[row]
        for c in range(slots.shape[1]):
            groups[row, 2 + c] = first_slot + slots[row, c] if slots[row, c] >= 0 else -1
    return groups


@kernel
def _count(groups: Ints, count: int, first_slot: int) -> tuple[Floats, Floats]:
    """The rows of each group, and those of each slot in the whole stream and in each concept."""
    sizes, hits = np.zeros(count), np.zeros((first_slot, count - first_slot))
    for row in range(len(groups)):
        for g in groups[row]:
            sizes[g] += g >= 0
            if g >= first_slot:
                hits[0, g - first_slot] += 1
                hits[groups[row, 1], g - first_slot] += 1
    return sizes, hits


@kernel
def _independence(values: Floats, is_category: Mask, by_chance: Floats) -> Floats:
    """`by_chance` is the mean squared step of independent rows. A category's step is 1 if it changes."""
    steps, pairs = np.zeros(len(by_chance)), np.zeros(len(by_chance))
    for row in range(1, len(values)):
        for m in range(len(by_chance)):
            squared = (values[row, m] - values[row - 1, m]) ** 2
            pairs[m] += squared == squared
            steps[m] += (min(squared, 1.0) if is_category[m] else squared) if squared == squared else 0.0
    for m in range(len(by_chance)):
        expected = pairs[m] * by_chance[m]
        # A rare flag may not change in a chunk, which is no sign of correlation.
        is_shown = expected > (10 if is_category[m] else 0) and pairs[m] >= 10
        steps[m] = min(steps[m] / expected, 1.5) if is_shown else np.nan
    return steps
