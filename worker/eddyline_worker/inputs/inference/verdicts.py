"""Judges each field of a sample alone: what it is, or why it is left out."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from eddyline import non_features
from eddyline.arrays import Floats
from eddyline_worker.inputs.inference import shapes
from eddyline_worker.inputs.inference.sample import Sample
from eddyline_worker.inputs.inference.wrappers import are_times, sparse_values
from eddyline_worker.inputs.layout import IGNORED, Field, Path
from eddyline_worker.inputs.records import matches, prefixes
from eddyline_worker.inputs.values import as_key, as_number

SEVERAL_SERIES = "a counter of several series; give each a model with --model-per key"
_METADATA = "about the message"
_MOST_LABELS = 16
_FEWEST_PAIRS = 20  # of values in one series; by chance, all rise once in a million
_MANY_KEYS = 100  # with fewer, it is the sample that is short
_SURELY_RUNNING = re.compile(r"counter(?![a-z])|cumulative|odometer|uptime", re.I)

Label = Callable[[int], object]  # of a record, by its number


class Verdicts:
    def __init__(self, sample: Sample, reserved: set[Path | None]) -> None:
        """`reserved` are the id and the time, which have jobs of their own."""
        self._sample, self._settings = sample, sample.settings
        self.fields: dict[Path, Field] = {}
        self.left_out = self._keyed_by_data() | self._sparse() | self._outside_the_body(reserved)
        self.left_out |= {it.path: "a response; see --filter" for it in sample.envelope if it.kind == "skip"}
        for path, found in sample.values.items():
            if path in reserved or not self.left_out.keys().isdisjoint(prefixes(path)):
                continue
            if not found:
                # A key that comes and goes may be data, and must not be stored.
                if 2 * len(sample.fields[path]) > len(sample.records):
                    self.fields[path] = Field(path, kind="category")
                continue
            verdict = self._judge(path, found)
            if isinstance(verdict, str) or matches(self._settings.ignore, verdict.name):
                self.left_out[path] = verdict if isinstance(verdict, str) else IGNORED
            else:
                self.fields[path] = verdict

    def _outside_the_body(self, reserved: set[Path | None]) -> dict[Path, str]:
        body = self._sample.body
        paths = [path for path in self._sample.values if path[: len(body)] != body and path not in reserved]
        if body[-1:] == ("after",):  # a snapshot's messages lack some of these
            paths += [(*body[:-1], key) for key in ("before", "source", "transaction")]
        outermost = (next((it for it in prefixes(path) if it != body[: len(it)]), None) for path in paths)
        return dict.fromkeys(filter(None, outermost), _METADATA)

    def _keyed_by_data(self) -> dict[Path, str]:
        """Objects such as counts by word or by user, whose keys must not become names."""
        objects: dict[Path, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for path, found in self._sample.fields.items():
            for depth in range(len(self._sample.body) + 1, len(path)):
                objects[path[:depth]][path[depth]].update(found)
        left_out = {}
        for path, rows in objects.items():
            share = median(map(len, rows.values())) / len(set().union(*rows.values()))
            is_private = 2 * sum(map(non_features.is_private, rows)) > len(rows)
            is_pairs = any(step.kind == "pairs" and step.path == path for step in self._sample.envelope)
            if (is_private and share < 0.5) or (len(rows) > 20 and share < 0.05 and not is_pairs):
                left_out[path] = "its keys are data"
        return left_out

    def _sparse(self) -> dict[Path, str]:
        """Those that the envelope could not make dense."""
        found: list[Path] = []
        for path in self._sample.lists:
            if values := sparse_values(path, self._sample.lists):
                found += [path, values] if path[:-1] == self._sample.body else [path[:-1]]
        return dict.fromkeys(found, shapes.NO_SIZE)

    def _judge(self, path: Path, found: dict[int, Any]) -> Field | str:
        sample = self._sample
        if not sample.is_common(path) and any(map(non_features.is_private, path)):
            return "its name is data"
        if sample.body[-1:] == ("after",) and shapes.are_decimals(found.values()):
            return shapes.NO_SCALE
        field = shapes.shape_of(path, found.values(), self._settings)
        if isinstance(field, str):
            return field
        if field.length:
            return (
                _why_not_an_array(field, [it for it in found.values() if isinstance(it, list) and it])
                or field
            )
        is_key = sample.is_the_key(path)
        if is_key and sample.scope == "key":
            return "the key"
        if not field.is_number:
            return field
        is_declared = matches(self._settings.categories, field.name)
        if not (is_key or is_declared or any(test.field == field.name for test in self._settings.conditions)):
            return self._as_number(field, found)
        is_unique = len(set(map(as_key, found.values()))) == len(found) >= 30
        why = "id" if is_unique else non_features.why_not_a_number(field.name)
        return why if why and field.name not in self._settings.categories else replace(field, kind="code")

    def _as_number(self, field: Field, found: dict[int, Any]) -> Field | str:
        numbers = shapes.numbers_of(field, found.values())
        codes = np.array([as_number(code, field) for code in self._settings.missing_values], float)
        given = ~np.isnan(numbers) & ~np.isin(numbers, codes)
        if not given.any():
            return field
        rows, numbers = np.array(list(found))[given].tolist(), numbers[given]
        why = non_features.why_not_a_measurement(field.path[-1], numbers)
        is_whole, is_total = not (numbers % 1).any(), non_features.names_a_total(field.name)
        # A row number has no rate worth watching, and a large total can look like a time.
        is_serial = why == "counter" and not is_total and np.ptp(numbers) <= 2 * len(numbers)
        may_count = (is_total or (is_whole and why != "timestamp")) and numbers.min() >= 0 and not is_serial
        is_named = non_features.why_not_a_number(field.name) or why in ("id", "personal")
        if may_count and not is_named and (verdict := self._as_counter(field, rows, numbers)):
            return verdict
        is_omitted = len(self._sample.fields[field.path]) == len(rows) < len(self._sample.records) - 1
        return why or (
            replace(field, kind="count") if is_omitted and is_whole and numbers.min() == 1 else field
        )

    def _as_counter(self, field: Field, rows: list[int], numbers: Floats) -> Field | str | None:
        """A counter has a rate only where each model has one series of it."""
        sample = self._sample
        in_order = sorted(zip(rows, numbers.tolist(), strict=True), key=lambda pair: sample.times[pair[0]])

        def series_of(label: Label) -> list[list[float]]:
            series = defaultdict(list)
            for row, number in in_order:
                series[label(row)].append(number)
            return [*series.values()]

        def rises_within(label: Label) -> bool:
            series = series_of(label)
            return len(series) <= _most_series(len(rows)) and non_features.accumulates(field.name, series)

        scopes: dict[str, Label] = {
            "partition": lambda row: sample.sources[row].partition(),
            "key": sample.key,
        }
        if rises_within(scopes.get(sample.scope, lambda _: None)):
            return replace(field, kind="counter")
        is_varied, is_total = (
            2 * len(np.unique(numbers)) >= len(numbers),
            non_features.names_a_total(field.name),
        )
        if not (is_varied or is_total):
            return None
        # With so many keys that hardly any has come twice, the name must decide.
        by_key = series_of(sample.key)
        if len(by_key) > max(_most_series(len(rows)), _MANY_KEYS) and all(it == sorted(it) for it in by_key):
            is_sure = _SURELY_RUNNING.search(field.path[-1])
            if sample.scope == "key" and (is_sure or (is_total and is_varied and not (numbers % 1).any())):
                return replace(field, kind="counter")
            if is_sure:
                return SEVERAL_SERIES
        texts = [found for found in self._labels if isinstance(found.get(rows[0]), str)]
        labels: list[Label] = [*scopes.values(), *(found.get for found in self._labels)]
        labels.append(lambda row: tuple(found.get(row) for found in texts))
        return SEVERAL_SERIES if any(map(rises_within, labels)) else None

    @cached_property
    def _labels(self) -> list[dict[int, Any]]:
        """The fields that might tell one series from another, text first."""
        labels = [
            found
            for kind in (str, int)
            for found in self._sample.values.values()
            if set(map(type, found.values())) == {kind}
            and 1 < len(set(found.values())) <= _most_series(len(found))
        ]
        return labels[:_MOST_LABELS]


def _most_series(rows: int) -> int:
    """With more series than this, too few have a second value to show that they rise."""
    return max(rows // 2, rows - _FEWEST_PAIRS)


def _why_not_an_array(field: Field, arrays: list[list[Any]]) -> str | None:
    firsts = [array[0] for array in arrays]
    if field.name.lower().endswith(shapes.SHAPE_KEYS) and set(map(type, firsts)) == {int}:
        return shapes.NO_TENSOR
    if field.width < shapes.EMBEDDING_LENGTH and are_times(firsts) and are_times([it[-1] for it in arrays]):
        return "timestamp"
    return non_features.why_not_a_number(field.name)
