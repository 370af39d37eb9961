"""Describes each cluster by the fields that set its latest rows apart from the rest."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.scaling import WIDE
from eddyline.monitor import wording
from eddyline.monitor.recent import Rows
from eddyline.monitor.schema import CATEGORY, LEFT_OUT, Schema
from eddyline.monitor.vocabulary import Vocabulary

MIN_ROWS = 5
MAX_CONDITIONS = 3
# A condition must hold for this share more of the cluster's rows than of the rows that could still be
# taken for them. Once under the second share of those are left, no more conditions are needed.
MIN_SEPARATION, FEW_LEFT = 0.4, 0.1


class ClusterDescription(NamedTuple):
    words: str  # such as "temp near 71 and mode = idle"; empty if no field sets it apart
    fields: list[str]  # the most telling first
    centre: dict[str, float]  # the mean of each number
    spread: dict[str, float]  # and its standard deviation


class Condition(NamedTuple):
    field: int
    words: str
    holds: Mask


def current_labels(rows: Rows, current_id: Callable[[int], int]) -> Ints:
    labels, places = np.unique(rows.labels, return_inverse=True)
    current: Ints = np.array([current_id(label) for label in labels.tolist()], np.int64)[places]
    return current


def describe(rows: Rows, own: Mask, schema: Schema, vocabulary: Vocabulary) -> ClusterDescription:
    conditions = _conditions(rows, own, schema, vocabulary, ())
    ranked = sorted(conditions, key=lambda one: -_separation(one.holds, own, ~own))
    chosen = _choose(conditions, own)
    fields = list(dict.fromkeys(schema.names[one.field] for one in chosen + ranked))
    numbers = {
        schema.names[j]: _present(rows.raw_column(j)[own]) for j in np.flatnonzero(schema.is_number).tolist()
    }
    centre = {name: float(values.mean()) for name, values in numbers.items() if len(values)}
    return ClusterDescription(
        _words(chosen), fields, centre, {name: float(numbers[name].std()) for name in centre}
    )


def in_words(rows: Rows, own: Mask, schema: Schema, vocabulary: Vocabulary, without: Collection[int]) -> str:
    return _words(_choose(_conditions(rows, own, schema, vocabulary, without), own))


def _conditions(
    rows: Rows, own: Mask, schema: Schema, vocabulary: Vocabulary, without: Collection[int]
) -> list[Condition]:
    """For each field, what most of these rows have. No single feature of a wide row tells much."""
    conditions = []
    for j in range(schema.width * (schema.width > WIDE), len(schema.names)):
        column, name = rows.raw_column(j), schema.names[j]
        values = np.sort(_present(column[own]))
        if j in without or schema.roles[j] == LEFT_OUT or len(values) < MIN_ROWS:
            continue
        if schema.roles[j] == CATEGORY:
            codes, counts = np.unique(values, return_counts=True)
            if text := vocabulary.texts(j).get(int(code := codes[counts.argmax()])):
                conditions.append(Condition(j, f"{name} = {text}", column == code))
        else:
            low, middle, high = (
                values[len(values) // 30],
                values[len(values) // 2],
                values[-1 - len(values) // 30],
            )
            words = (
                f"{name} = {wording.number(low)}"
                if low == high
                else f"{name} near {wording.rough(middle, high - low)}"
            )
            conditions.append(Condition(j, words, (column >= low) & (column <= high)))
    return conditions


def _choose(conditions: list[Condition], own: Mask) -> list[Condition]:
    chosen: list[Condition] = []
    rest = ~own
    while conditions and len(chosen) < MAX_CONDITIONS and rest.sum() > max(FEW_LEFT * own.sum(), MIN_ROWS):
        separations = [_separation(one.holds, own, rest) for one in conditions]
        if max(separations) < MIN_SEPARATION:
            break
        chosen.append(conditions[int(np.argmax(separations))])
        rest = rest & chosen[-1].holds
    return chosen


def _separation(holds: Mask, own: Mask, rest: Mask) -> float:
    """Youden's J."""
    return float(holds[own].mean() - holds[rest].sum() / max(rest.sum(), 1))


def _words(conditions: list[Condition]) -> str:
    return " and ".join(one.words for one in conditions)


def _present(values: Floats) -> Floats:
    present: Floats = values[~np.isnan(values)]
    return present
