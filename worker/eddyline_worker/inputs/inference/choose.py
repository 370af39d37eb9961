"""Gives each field of a sample its job: a feature, only watched, or left out for a reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from eddyline.arrays import Floats
from eddyline.non_features import (
    accumulates,
    is_output,
    is_private,
    names_a_total,
    why_not_a_measurement,
    why_not_a_number,
)
from eddyline_worker.config.settings import Scope
from eddyline_worker.inputs.inference.envelope import EMBEDDING_LENGTH, sparse_values
from eddyline_worker.inputs.inference.sample import Sample, Unsettled
from eddyline_worker.inputs.inference.shapes import (
    NO_SCALE,
    NO_SIZE,
    UNREAD,
    are_decimals,
    numbers_of,
    shape_of,
)
from eddyline_worker.inputs.layout import (
    BARE,
    IGNORED,
    UNLISTED,
    Field,
    Path,
    describe_left_out,
    dotted,
    listing,
)
from eddyline_worker.inputs.limits import MAX_WATCHED
from eddyline_worker.inputs.numerals import is_missing
from eddyline_worker.inputs.records import lookup, matches
from eddyline_worker.inputs.values import as_key, as_number, as_seconds, kind_of

SEVERAL_SERIES = "a counter of several series; give each a model with --model-per key"
# A topic mixes kinds of message if this share of its records have numbers, but none of the commonest ones.
_MIXED_SHARE = 0.2


class Choice:
    def __init__(
        self,
        sample: Sample,
        outer: set[Path],
        scope: Scope,
        reserved: Iterable[Path | None],
        time_path: Path | None,
    ) -> None:
        """`outer` fields describe a whole message, and `reserved` ones are its id and time."""
        self._sample, self._settings, self._scope, self._outer = sample, sample.settings, scope, outer
        self._key_path = sample.paths.get(name) if (name := sample.settings.key_field) else None
        self._times = [
            as_seconds(lookup(record, time_path)) if time_path else message.timestamp()[1]
            for record, message in zip(sample.records, sample.sources, strict=True)
        ]
        self.left_out: dict[Path, str] = self._outside_the_body(set(reserved)) | self._keyed_by_data()
        self._fields: dict[Path, Field] = {}
        for path, found in sample.values.items():
            if (
                found
                and path not in reserved
                and not any(path[:end] in self.left_out for end in range(1, len(path) + 1))
            ):
                verdict = self._judge(path, found)
                if isinstance(verdict, Field) and not matches(self._settings.ignore, verdict.name):
                    self._fields[path] = verdict
                else:
                    self.left_out[path] = verdict if isinstance(verdict, str) else IGNORED
        self.features = self._listed() if self._settings.features else self._inferred()
        self.watched = self._watched()
        self._check()

    def _outside_the_body(self, reserved: set[Path | None]) -> dict[Path, str]:
        body, found = self._sample.body, {}
        for path in self._sample.values if body else ():
            depth = next(
                (depth for depth, key in enumerate(path) if body[depth : depth + 1] != (key,)), len(body)
            )
            if depth < len(body) and path not in reserved:
                found[path[: depth + 1]] = "about the message"
        if body[-1:] == ("after",):  # a snapshot's messages lack some of these
            found |= {(*body[:-1], key): "about the message" for key in ("before", "source", "transaction")}
        return found

    def _keyed_by_data(self) -> dict[Path, str]:
        """Objects such as counts by word or by user, whose keys must not become names."""
        keys: dict[Path, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for path, found in self._sample.fields.items():
            for depth in range(len(self._sample.body) + 1, len(path)):
                keys[path[:depth]][path[depth]].update(found)
        return {
            path: "its keys are data"
            for path, rows in keys.items()
            if 2 * sum(map(is_private, rows)) > len(rows)
            or (
                len(rows) > 20
                and np.median([*map(len, rows.values())]) < 0.05 * len(set().union(*rows.values()))
            )
        }

    def _judge(self, path: Path, found: dict[int, Any]) -> Field | str:
        sample, name = self._sample, dotted(path)
        if any(map(is_private, path)) and not sample.is_common(path):
            return "its name is data"
        if isinstance(next(iter(found.values())), list):
            siblings = [it for it in sample.values if it[:-1] == path[:-1]]
            if any(path in (it, values) for it in siblings if (values := sparse_values(it, siblings))):
                return NO_SIZE
        if sample.body[-1:] == ("after",) and are_decimals(found.values()):
            return NO_SCALE
        field = shape_of(path, found.values(), self._settings)
        if isinstance(field, str) or field.length:
            return field
        if all(self._key(row) == as_key(value) for row, value in found.items()) and sample.is_common(path):
            return "the key" if self._scope == "key" else self._as_code(field, found)
        if not field.is_number:
            return field
        if matches(self._settings.categories, name) or name in {
            test.field for test in self._settings.conditions
        }:
            return self._as_code(field, found)
        return self._as_number(field, found)

    def _as_code(self, field: Field, found: dict[int, Any]) -> Field | str:
        is_id = field.is_number and (
            why_not_a_number(field.name) or len(set(map(as_key, found.values()))) == len(found) >= 30
        )
        return "id" if is_id else replace(field, kind="code") if field.is_number else field

    def _as_number(self, field: Field, found: dict[int, Any]) -> Field | str:
        numbers = numbers_of(field, found.values())
        codes = [
            number for code in self._settings.missing_values if (number := as_number(code, field)) is not None
        ]
        given = ~np.isnan(numbers) & ~np.isin(numbers, codes)
        rows, numbers = np.array(list(found))[given].tolist(), numbers[given]
        if not rows:
            return field
        why = why_not_a_measurement(field.path[-1], numbers)
        is_sequence = why == "counter" and (
            why_not_a_number(field.name) or np.ptp(numbers) <= 2 * len(numbers)
        )
        could_count = why in (None, "counter") or (why == "timestamp" and names_a_total(field.name))
        if (
            could_count
            and (numbers >= 0).all()
            and not is_sequence
            and (verdict := self._as_counter(field, rows, numbers))
        ):
            return verdict
        is_absent = len(self._sample.fields[field.path]) == len(found) < len(self._sample.records) - 1
        is_count = is_absent and numbers.min() == 1 and not (numbers % 1).any() and len(rows) == len(found)
        return why or (replace(field, kind="count") if is_count else field)

    def _as_counter(self, field: Field, rows: list[int], numbers: Floats) -> Field | str | None:
        """A counter has a rate only where each model has one series of it."""
        if (numbers % 1).any() and not names_a_total(field.name):
            return None
        order = np.argsort([self._times[row] for row in rows], kind="stable")
        rows, numbers, sample = [rows[place] for place in order], numbers[order], self._sample

        def rises_within(label: Any) -> bool:
            series = defaultdict(list)
            for row, number in zip(rows, numbers.tolist(), strict=True):
                series[label(row)].append(number)
            return 2 * len(series) <= len(rows) and accumulates(
                field.name, list(map(np.array, series.values()))
            )

        def partition(row: int) -> object:
            return sample.sources[row].partition()

        if rises_within({"topic": lambda _: None, "partition": partition, "key": self._key}[self._scope]):
            return replace(field, kind="counter")
        labels = [found for found in self._labels if all(row in found for row in rows[:20])]
        groupings = [
            partition,
            self._key,
            *(found.get for found in labels),
            lambda row: tuple(it.get(row) for it in labels),
        ]
        return SEVERAL_SERIES if any(map(rises_within, groupings)) else None

    @cached_property
    def _labels(self) -> list[dict[int, Any]]:
        """The fields that might tell one series from another."""
        return [
            found
            for path, found in self._sample.values.items()
            if set(map(type, found.values())) in ({str}, {int})
            and 1 < len(set(found.values())) <= len(found) // 2
            and (isinstance(next(iter(found.values())), str) or why_not_a_number(dotted(path)) == "id")
            and why_not_a_number(dotted(path)) != "timestamp"
        ][:16]

    def _key(self, row: int) -> object:
        sample = self._sample
        return (
            as_key(lookup(sample.records[row], self._key_path))
            if self._key_path
            else sample.sources[row].key()
        )

    def _candidates(self, fields: Iterable[Field]) -> list[Field]:
        """The numbers that most records have, and that no setting keeps from being features."""
        return [
            field
            for field in fields
            if field.is_number
            and field.kind != "counter"
            and not matches((*self._settings.watch, *self._settings.categories), field.name)
            and 2 * len(self._given(field.path)) > len(self._sample.records)
        ]

    def _given(self, path: Path) -> list[int]:
        return [
            row
            for row, value in self._sample.values[path].items()
            if not (type(value) is str and is_missing(value))
        ]

    def _inferred(self) -> list[Field]:
        sample, depth = self._sample, len(self._sample.body)
        numbers = [field for field in self._fields.values() if field.is_number]
        inner = [field for field in numbers if field.path not in self._outer] or numbers
        fields = self._candidates(inner)
        labelled = [
            field
            for field in fields
            if field.path[depth:][:1] == BARE or field.path[-1].startswith("features[")
        ]
        if any(field.length or field.path[depth:] != BARE for field in labelled):
            fields = labelled
        fields = [field for field in fields if field.width >= EMBEDDING_LENGTH] or fields
        if not fields and all(field.kind == "counter" for field in inner):
            fields = [
                replace(f, kind="counter") for f in self._candidates(replace(f, kind="number") for f in inner)
            ]
        with_features = {row for field in fields for row in sample.values[field.path]}
        others = {
            row for field in inner if field.kind != "count" for row in sample.values[field.path]
        } - with_features
        is_named = any(step.kind == "named" for step in sample.envelope)
        if len(others) > (0 if is_named else _MIXED_SHARE * len(sample.records)) and not any(
            f.length for f in fields
        ):
            fields = []
        if is_named or (others and not fields):  # a field is absent because the message is of another kind
            self._fields = {
                p: replace(f, kind="number") if f.kind == "count" else f for p, f in self._fields.items()
            }
        return [self._fields[field.path] for field in fields]

    def _listed(self) -> list[Field]:
        sample, chosen = self._sample, dict[Path, Field]()
        for pattern in self._settings.features:
            paths = [path for path in sample.values if matches((pattern,), dotted(path))]
            if not paths:
                raise sample.no_match(pattern, "--features")
            exact = [
                path for path in paths if dotted(path) == pattern and (sample.values[path] or len(paths) == 1)
            ]
            fields = (
                [self._named(exact[0])]
                if exact
                else self._candidates(self._fields[p] for p in paths if p in self._fields)
            )
            if not fields:
                raise Unsettled(
                    f"--features {listing([pattern])} matches no measurement{self._reasons(paths)}"
                )
            chosen |= {field.path: field for field in fields}
        return list(chosen.values())

    def _named(self, path: Path) -> Field:
        field = shape_of(path, self._sample.values[path].values(), self._settings, named=True)
        if isinstance(field, str) or not field.is_number:
            why = (
                field
                if isinstance(field, str) and field in UNREAD
                else Counter(map(kind_of, self._sample.values[path].values())).most_common(1)[0][0]
            )
            hint = (
                "; for packed float32, set --format base64"
                if why == "text" and self._settings.format != "base64"
                else ""
            )
            raise Unsettled(f"--features {listing([dotted(path)])} is not numeric ({why}){hint}")
        inferred = self._fields.get(path)
        return inferred if inferred and inferred.is_number else field

    def _watched(self) -> list[Field]:
        features = {field.path for field in self.features}
        would_be_features = {field.path for field in self._inferred()} if self._settings.features else set()
        watched = []
        for path, field in self._fields.items():
            if path in features:
                continue
            if field.length:
                self.left_out[path] = UNLISTED if self._settings.features else "an array beside the features"
            elif path in would_be_features and not is_output(field.name):
                self.left_out[path] = UNLISTED
            elif self._given(path):  # one that is always empty is typed when it first has a value
                watched.append(field)
        for field in sorted(watched, key=lambda field: -len(self._sample.values[field.path]))[MAX_WATCHED:]:
            self.left_out[field.path] = f"over the limit of {MAX_WATCHED} watched fields"
        self.left_out = {path: why for path, why in self.left_out.items() if path not in features}
        return [field for field in watched if field.path not in self.left_out]

    def _check(self) -> None:
        """Categories alone will do, but not in the place of numbers that could not be read."""
        if self.features or any(field.is_number for field in self.watched):
            return
        unread = [
            p
            for p, why in self.left_out.items()
            if why in UNREAD and not matches(self._settings.ignore, dotted(p))
        ]
        if not self.watched or unread:
            hint = "--ignore" if self.watched else "--features, --categories and --filter"
            raise Unsettled(f"found no measurements{self._reasons(unread or self.left_out)}; see {hint}")

    def _reasons(self, paths: Iterable[Path]) -> str:
        reasons = describe_left_out(
            [(dotted(path), self.left_out[path]) for path in paths if path in self.left_out]
        )
        return reasons and f", only {reasons}"
