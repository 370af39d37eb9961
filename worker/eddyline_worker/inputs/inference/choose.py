"""Decides which fields are features, and which are only watched."""

import re
from collections.abc import Iterable
from itertools import pairwise

from msgspec.structs import replace

from eddyline.non_features import is_output
from eddyline_worker.inputs.inference.sample import Sample, Unsettled
from eddyline_worker.inputs.inference.shapes import EMBEDDING_LENGTH, UNREAD, shape_of
from eddyline_worker.inputs.inference.verdicts import Verdicts
from eddyline_worker.inputs.layout import BARE, UNLISTED, Field, Path, describe_left_out, dotted, listing
from eddyline_worker.inputs.limits import MAX_WATCHED
from eddyline_worker.inputs.numerals import is_missing
from eddyline_worker.inputs.records import matches
from eddyline_worker.inputs.values import kind_of

# A topic mixes kinds of message if this share of its records have numbers, but none of the commonest ones.
_MIXED_SHARE = 0.2
_HEARTBEAT = re.compile(r"heart.?beat|(keep.?|is.?)?alive|ping|uptime", re.I)


class Choice:
    def __init__(self, sample: Sample, reserved: set[Path | None]) -> None:
        self._sample, self._settings = sample, sample.settings
        verdicts = Verdicts(sample, reserved)
        self._fields, self.left_out = verdicts.fields, verdicts.left_out
        self._idle = self._heartbeats()
        inferred = self._inferred()
        self.features = self._listed() if self._settings.features else inferred
        self.watched = self._watched({field.path for field in inferred})
        unseen = [it.name for it in self._fields.values() if not self._given(it)]
        self.empty = [it for it in unseen if it not in self._settings.features][:MAX_WATCHED]
        self._check()

    def _heartbeats(self) -> set[int]:
        """Records with no measurement that are empty or say they are heartbeats. They have no vote."""
        rows, signs, measured = set[int](), set[int](), set[int]()
        for path, field in self._fields.items():
            found, is_sign = self._sample.values[path], _HEARTBEAT.fullmatch(path[-1])
            rows.update(found)
            if not field.is_number:
                signs.update(row for row, text in found.items() if is_sign or _HEARTBEAT.fullmatch(str(text)))
            elif is_sign and field.kind == "counter":
                signs.update(found)
            elif field.length or any(a != b for a, b in pairwise(found.values())):
                measured.update(found)
        return set(range(len(self._sample.records))) - (rows - signs) - measured if measured else set()

    def _inferred(self) -> list[Field]:
        numbers = [field for field in self._fields.values() if field.is_number]
        numbers = [field for field in numbers if field.path not in self._sample.outer] or numbers
        fields = self._candidates([field for field in numbers if field.kind != "counter"] or numbers)
        array = dotted((*self._sample.body, *BARE))
        labelled = [it for it in fields if matches((array,), it.name) and (it.length or it.name != array)]
        fields = labelled or [field for field in fields if field.width >= EMBEDDING_LENGTH] or fields
        if not self._mixes_kinds(numbers, fields):
            return fields
        # A field is absent because the message is of another kind, not because it is zero.
        self._fields |= {it.path: replace(it, kind="number") for it in numbers if it.kind == "count"}
        return []

    def _mixes_kinds(self, numbers: list[Field], features: list[Field]) -> bool:
        """Records of different kinds have nothing to be clustered on, so their numbers are all watched."""
        sample = self._sample
        is_named = any(step.kind == "named" for step in sample.envelope)
        others = {row for it in numbers if is_named or it.kind != "count" for row in sample.values[it.path]}
        others.difference_update(self._idle, *(sample.values[field.path] for field in features))
        is_vector = any(field.length for field in features)
        return len(others) > (0 if is_named else _MIXED_SHARE * len(sample.records)) and not is_vector

    def _candidates(self, fields: Iterable[Field]) -> list[Field]:
        """The numbers that most records have, and that no setting keeps from being features."""
        barred = (*self._settings.watch, *self._settings.categories)
        half = (len(self._sample.records) - len(self._idle)) / 2
        return [
            it for it in fields if it.is_number and self._given(it) > half and not matches(barred, it.name)
        ]

    def _given(self, field: Field) -> int:
        values = (it for row, it in self._sample.values[field.path].items() if row not in self._idle)
        return sum(type(it) is not str or not is_missing(it) for it in values)

    def _listed(self) -> list[Field]:
        """A name is always taken. A wildcard, or the name of an object, takes only measurements."""
        sample, chosen = self._sample, dict[Path, Field]()
        for pattern in self._settings.features:
            paths = [path for path in sample.values if matches((pattern,), dotted(path))]
            if not paths:
                raise sample.no_match(pattern, "--features")
            exact = [it for it in paths if dotted(it) == pattern and (sample.values[it] or len(paths) == 1)]
            known = [field for path in paths if (field := self._fields.get(path)) and field.kind != "counter"]
            if not (fields := [self._named(exact[0])] if exact else self._candidates(known)):
                raise Unsettled(
                    f"--features {listing([pattern])} matches no measurement{self._reasons(paths)}"
                )
            chosen |= {field.path: field for field in fields}
        return list(chosen.values())

    def _named(self, path: Path) -> Field:
        values = list(self._sample.values[path].values())
        field = shape_of(path, values, self._settings, named=True)
        if isinstance(field, Field) and field.is_number:
            inferred = self._fields.get(path)
            return inferred if inferred and inferred.is_number else field
        why = field if field in UNREAD else kind_of(values[len(values) // 2])
        may_be_packed = why == "text" and self._settings.format != "base64"
        hint = "; for packed float32, set --format base64" if may_be_packed else ""
        raise Unsettled(f"--features {listing([dotted(path)])} is not numeric ({why}){hint}")

    def _watched(self, inferred: set[Path]) -> list[Field]:
        features, watched = {field.path for field in self.features}, []
        for path, field in self._fields.items():
            if field.width >= EMBEDDING_LENGTH:
                self.left_out[path] = "a long array beside the features"
            elif path in inferred and not is_output(field.name):
                self.left_out[path] = UNLISTED
            elif path not in features and self._given(field):  # an empty one is typed by its first value
                watched.append(field)
        for field in sorted(watched, key=self._given, reverse=True)[MAX_WATCHED:]:
            self.left_out[field.path] = f"over the limit of {MAX_WATCHED} watched fields"
        self.left_out = {path: why for path, why in self.left_out.items() if path not in features}
        return [field for field in watched if field.path not in self.left_out]

    def _check(self) -> None:
        """Categories alone will do, but not in the place of numbers that could not be read."""
        has_numbers = self.features or any(it.is_number for it in self.watched)
        unread = [path for path, why in self.left_out.items() if why in UNREAD]
        unread = [path for path in unread if not matches(self._settings.ignore, dotted(path))]
        if not has_numbers and (unread or not self.watched):
            hint = "--ignore" if self.watched else "--features, --categories and --filter"
            raise Unsettled(f"found no measurements{self._reasons(unread or self.left_out)}; see {hint}")

    def _reasons(self, paths: Iterable[Path]) -> str:
        reasons = describe_left_out([(dotted(it), self.left_out[it]) for it in paths if it in self.left_out])
        return reasons and f", only {reasons}"
