"""Rows held as a column for each field, which is what every reader gives, and their types."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.non_features import MAX_CATEGORY_LENGTH, why_not_categories
from eddyline.table import Column, Others, code_of, encode_categories
from eddyline_worker.inputs.batch import Batch, Reject, pick
from eddyline_worker.inputs.fields.roles import Role, Roles, columns_of
from eddyline_worker.inputs.layout import Field, Path
from eddyline_worker.inputs.limits import MAX_ID_LENGTH
from eddyline_worker.inputs.values import INT64, as_id, as_key, as_number, as_seconds

NUMBERS = {float, int, NoneType}
_TEXTS = {str, bool, NoneType}


class Cells(NamedTuple):
    """One field in each row: plain values, or an array of floats with NaN for null."""

    values: Any
    at: Ints | None = None  # each row's place in `values`, where rows share them

    @classmethod
    def where(cls, present: Mask, values: list[Any], absent: object = None) -> "Cells":
        """From the values of the rows that have one."""
        if len(values) == len(present):
            return cls(values)
        return cls([*values, absent], np.where(present, present.cumsum() - 1, -1))

    def spread(self, results: Any) -> Any:
        """From a result for each value to one for each row."""
        if self.at is None:
            return results
        return pick(results, self.at) if isinstance(results, list) else results[self.at]

    def each(self, function: Callable[[Any], Any], kind: type) -> Any:
        return self.spread(np.fromiter(map(function, self.values), kind, len(self.values)))


@dataclass
class Part:
    """The rows that one reader found in some of a batch's messages."""

    sources: Ints
    features: Floats  # a fast reader marks a value that it cannot read as infinite
    columns: dict[Path, Cells] = field(default_factory=dict)  # a handle's values are always plain
    rows: list[int | None] | None = None
    retyped: dict[str, Cells] = field(default_factory=dict)  # text that stood in a feature's place
    misfits: dict[int, Reject] = field(default_factory=dict)

    def cells(self, path: Path, absent: object = None) -> Cells:
        return self.columns.get(path) or Cells([absent], np.zeros(len(self.sources), np.int64))

    def passes(self, roles: Roles) -> Mask:
        wanted = np.ones(len(self.sources), bool)
        for path, condition in roles.filters:
            wanted &= self.cells(path).each(condition.passes, bool)
        return wanted

    def batch(self, roles: Roles) -> Batch:
        if roles.missing_numbers:
            self.features[np.isin(self.features, roles.missing_numbers)] = np.nan
        batch, layout = Batch.of(self.features, self.sources), roles.layout
        batch.rows, batch.misfits, batch.others = self.rows or batch.rows, self.misfits, self._others(roles)
        if layout.id_path and (ids := self.columns.get(layout.id_path)):
            batch.ids = ids.spread(_as_ids(ids.values))
        if layout.time_path:
            batch.times = self.cells(layout.time_path).each(as_seconds, np.float64)
        if roles.key_path:
            keys = self.cells(roles.key_path)
            batch.keys = keys.spread(list(map(as_key, keys.values)))
        return batch

    def _others(self, roles: Roles) -> Others:
        found = [
            (role, self.cells(path, role.field.absent))
            for path in dict.fromkeys((*roles.watched, *self.columns))
            if (role := roles.of(path))
        ]
        found += [(Role(Field((name,), kind="code"), False), cells) for name, cells in self.retyped.items()]
        missing = {"number": [np.inf, -np.inf, *roles.missing_numbers]}
        missing["category"] = [code_of(text) for text in roles.settings.missing_values]
        texts: dict[int, str] = {}
        columns: dict[Column, Floats] = {}
        for role, cells in found:
            for column, values in _typed(role, cells.values, texts):
                for code in missing[column.kind]:
                    values = np.where(values == code, np.nan, values)
                values = cells.spread(values)
                # The key "a.b" has the same name as b inside a.
                columns[column] = np.fmax(columns[column], values) if column in columns else values
        if not columns:
            return Others.none(len(self.sources))
        if not "".join(texts.values()).isascii():  # JSON can spell half of a surrogate pair
            texts = {code: text.encode(errors="replace").decode() for code, text in texts.items()}
        return Others(tuple(columns), np.column_stack(list(columns.values())), texts)


def merged(batches: Sequence[Batch], width: int) -> Batch:
    """The rows of several readers, in the order of their messages."""
    if len(batches) < 2:
        return batches[0] if batches else Batch.of(np.empty((0, width)))
    arrays = zip(*((it.values, it.sources, it.times) for it in batches), strict=True)
    values, sources, times = map(np.concatenate, arrays)
    batch = Batch.of(values, sources)
    batch.others, batch.times = Others.stacked([it.others for it in batches]), times
    batch.rows, batch.ids, batch.keys = [], [], []
    for it in batches:
        batch.misfits |= {len(batch.rows) + row: reject for row, reject in it.misfits.items()}
        batch.rows += it.rows
        batch.ids += it.ids
        batch.keys += it.keys
    return batch.take(np.argsort(batch.sources, kind="stable"))


def _typed(role: Role, values: Any, texts: dict[int, str]) -> Iterator[tuple[Column, Floats]]:
    """A field's numbers and its categories. Most fields have only one of the two."""
    if length := role.field.length:
        yield from zip(columns_of(role.field), _matrix(values, length, role.field).T, strict=True)
        return
    name, is_code = role.field.name, role.field.kind == "code"
    types = set(map(type, values)) if isinstance(values, list) else {float}
    if types <= NUMBERS and not is_code:
        with suppress(OverflowError):
            if role.takes_numbers:
                yield Column(name, "number"), np.asarray(values, np.float64)
            return
    values = values if isinstance(values, list) else values.tolist()
    if not types <= _TEXTS or role.field.is_number:
        numbers = [None if is_code else _as_watched_number(value, role.field) for value in values]
        if role.takes_numbers and not is_code:
            yield Column(name, "number"), np.array(numbers, np.float64)
        kept = _TEXTS | NUMBERS if is_code and role.takes_numbers else _TEXTS
        values = [
            v if number is None and type(v) in kept else None
            for v, number in zip(values, numbers, strict=True)
        ]
    if role.takes_text:
        yield (
            Column(name, "category"),
            encode_categories(values if role.known else _masked(name, values), texts),
        )


def _masked(name: str, values: list[Any]) -> list[Any]:
    """No sample has vouched for a new field, so each text that looks like a name or an address is hidden."""
    phrases = (it for it in set(values) if type(it) is str and " " in it and len(it) <= MAX_CATEGORY_LENGTH)
    # With "by", as in "sold by", one value is judged as strictly as a whole sample of them would be.
    hidden = {it for it in phrases if "personal" in (why_not_categories(f"{name} by", [it]) or "")}
    return ["(personal)" if it in hidden else it for it in values] if hidden else values


def _matrix(values: Any, length: int, field: Field) -> Floats:
    """Arrays as rows. Anything but an array of this length is missing."""
    if not isinstance(values, list):
        return values if values.ndim == 2 else np.full((len(values), length), np.nan)
    gap = [None] * length
    items = [item for it in values for item in (it if type(it) is list and len(it) == length else gap)]
    if set(map(type, items)) != {float}:
        items = [as_number(item, field) for item in items]
    return np.array(items, np.float64).reshape(-1, length)


def _as_watched_number(value: object, field: Field) -> float | None:
    return as_number(value, field) if type(value) in NUMBERS or field.is_number else None


def _as_ids(values: list[Any]) -> list[Any]:
    """The same as `as_id` on each value, without a call per value when none needs a change."""
    types = set(map(type, values))
    if types == {str} and max(map(len, values)) <= MAX_ID_LENGTH and "".join(values).isascii():
        return values
    small_numbers = types == {int} and min(values) in INT64 and max(values) in INT64
    return values if small_numbers else list(map(as_id, values))
