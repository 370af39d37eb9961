"""A model's fields: its features, and then the others in the order that their first values came."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.monitor.encoding import ENCODED_WIDTH, FIRST_ROWS
from eddyline.non_features import why_not_a_category
from eddyline.storage import Count, require
from eddyline.table import Column, Others

MAX_OTHERS = 128
MAX_REFUSED = 20

# What the detectors may do with a field.
NUMBER, CATEGORY, LEFT_OUT = range(3)


@dataclass
class Declared:
    """What a monitor was told of its fields, or saw in its first data frame. None of these is ever news."""

    features: list[str] | None
    categories: list[str]
    watch: list[str]
    counters: dict[str, Literal["second", "row"]]


@dataclass
class Other:
    name: str
    kind: Literal["number", "category"]
    first_seq: Count  # of its first value
    left_out: str | None = None  # why it is not watched


@dataclass
class Schema:
    features: list[str]
    others: list[Other] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # some that came after `MAX_OTHERS`
    # Until this row, a field that appears may have been there all along.
    quiet_until: Count = 0
    names: list[str] = field(init=False)
    columns: tuple[Column, ...] = field(init=False)
    roles: Ints = field(init=False)
    _known: set[Column] = field(init=False)
    _private: list[int] = field(init=False)

    def __post_init__(self) -> None:
        require(len(self.others) <= MAX_OTHERS, "it has too many fields")
        # Categories alone are clustered by an encoding, whose columns have no names and are never tested.
        self.names = (self.features or [""] * ENCODED_WIDTH) + [other.name for other in self.others]
        self.columns = tuple(Column(other.name, other.kind) for other in self.others)
        self._known = set(self.columns)
        self._private = [k for k, one in enumerate(self.others) if one.left_out and one.kind == "category"]
        own = [
            LEFT_OUT if one.left_out else CATEGORY if one.kind == "category" else NUMBER
            for one in self.others
        ]
        self.roles = np.array([NUMBER if self.features else LEFT_OUT] * self.width + own, np.int64)

    @property
    def width(self) -> int:
        """Of the rows that are clustered. The other fields are numbered from here."""
        return len(self.features) or ENCODED_WIDTH

    @property
    def is_number(self) -> Mask:
        is_number: Mask = self.roles == NUMBER
        return is_number

    def encoded(self) -> Ints:
        """Which of the other fields place a row, if there are no features."""
        is_early = np.array([other.first_seq < FIRST_ROWS for other in self.others], np.bool_)
        return np.flatnonzero(is_early & (self.roles[self.width :] == CATEGORY))

    def newcomers(self, others: Others) -> list[tuple[int, Column]]:
        """The columns that it lacks, each after the row of its first value, in that order."""
        if others.columns == self.columns:
            return []
        places = [k for k, column in enumerate(others.columns) if column not in self._known]
        if not places or len(self.refused) >= MAX_REFUSED:
            return []
        given = ~np.isnan(others.values[:, places])
        firsts = zip(given.argmax(axis=0).tolist(), places, given.sum(axis=0).tolist(), strict=True)
        return sorted((row, others.columns[place]) for row, place, has_value in firsts if has_value)

    def add(self, column: Column, seq: int, declared: Declared) -> bool:
        """Returns whether there was room for it."""
        name, kind = column
        if len(self.others) >= MAX_OTHERS:
            self.refused = list(dict.fromkeys([*self.refused, name]))[:MAX_REFUSED]
            return False
        why = why_not_a_category(name) if kind == "category" and name not in declared.categories else None
        self.others.append(Other(name, kind, seq, why))
        self.__post_init__()
        return True

    def is_news(self, j: int, declared: Declared) -> bool:
        other = self.others[j - self.width]
        is_expected = (
            other.name in (*declared.categories, *declared.watch) and self.names.count(other.name) == 1
        )
        return other.first_seq >= self.quiet_until and not is_expected

    def leave_out(self, fields: Iterable[int], why: str) -> None:
        for j in fields:
            self.others[j - self.width].left_out = why
        self.__post_init__()

    def left_out(self) -> list[tuple[str, str]]:
        over = [(name, f"over the limit of {MAX_OTHERS} fields beside the features") for name in self.refused]
        return [(other.name, other.left_out) for other in self.others if other.left_out] + over

    def aligned(self, others: Others) -> Floats:
        """The values of its other fields. A category that is left out keeps only whether it was null."""
        values = others.under(self.columns)
        if self._private:
            values = values.copy()
            values[:, self._private] *= 0
        return values
