"""A typed batch: the numbers that shape clusters, and the other fields, which are only watched.

A category travels as a short hash of its text, so rows can be stored without storing what they say.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints

# So few bits that a code cannot single out a person, and that it fits in a float32.
CODE_BITS = 24


class Column(NamedTuple):
    """A field whose type has changed is two columns with one name."""

    name: str
    kind: Literal["number", "category"]


class Others(NamedTuple):
    """The fields that are not features. A column that is absent means the same as one that is all null."""

    columns: tuple[Column, ...]
    values: Floats  # (rows, columns); NaN is null, and a category is its code
    texts: dict[int, str]  # of the categories' codes

    @classmethod
    def none(cls, rows: int) -> Self:
        return cls((), np.empty((rows, 0)), {})

    @classmethod
    def stacked(cls, parts: Sequence["Others"]) -> Self:
        """The parts' rows, one part after another, under all of their columns."""
        columns = tuple(
            dict.fromkeys(
                column for own in {id(p.columns): p.columns for p in parts}.values() for column in own
            )
        )
        # Parts of one batch share their texts, and a fleet's batch has thousands of parts.
        texts = {
            code: text for own in {id(p.texts): p.texts for p in parts}.values() for code, text in own.items()
        }
        return cls(columns, np.concatenate([part.under(columns) for part in parts]), texts)

    def under(self, columns: tuple[Column, ...]) -> Floats:
        """The values of these columns, in this order."""
        if columns == self.columns:
            return self.values
        places, is_whole = _places(self.columns, columns)
        values = (
            self.values if is_whole else np.column_stack([self.values, np.full(len(self.values), np.nan)])
        )
        return values.take(places, axis=1)

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(self.columns, self.values[rows], self.texts)


class Table(NamedTuple):
    features: Floats  # (rows, features); a stream with only categories has none
    others: Others
    ids: Floats | None = None  # a hash of each row's id, or NaN

    @classmethod
    def stacked(cls, parts: Sequence["Table"]) -> Self:
        ids = None
        if any(part.ids is not None for part in parts):
            ids = np.concatenate(
                [np.full(len(p.features), np.nan) if p.ids is None else p.ids for p in parts]
            )
        features = np.concatenate([part.features for part in parts])
        return cls(features, Others.stacked([part.others for part in parts]), ids)

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(
            self.features[rows], self.others.take(rows), None if self.ids is None else self.ids[rows]
        )


@lru_cache(maxsize=64)
def _places(given: tuple[Column, ...], wanted: tuple[Column, ...]) -> tuple[Ints, bool]:
    """Where each wanted column is, or -1, and whether all are there."""
    known = {column: place for place, column in enumerate(given)}
    return np.array([known.get(column, -1) for column in wanted], np.int64), known.keys() >= set(wanted)


def text_of(value: object) -> str:
    """A category's value as people write it. The code 7 is the same value as 7.0 and "7"."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def code_of(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace")) >> (32 - CODE_BITS)


def encode_categories(values: Sequence[Any], texts: dict[int, str]) -> Floats:
    """The code of each string, boolean or number, with NaN for None, NaN and "". Adds to `texts`."""
    codes: dict[Any, float] = dict.fromkeys(values, np.nan)
    if (0 in codes or 1 in codes) and {bool} < set(map(type, values)) - {type(None), str}:
        # A dict takes True and 1 for one key.
        return encode_categories([text_of(v) if isinstance(v, bool) else v for v in values], texts)
    for value in codes:
        if value is not None and value == value and value != "":
            codes[value] = code = code_of(text := text_of(value))
            texts[code] = text
    return np.fromiter(map(codes.__getitem__, values), np.float64, len(values))
