"""The common values of each category. Only these are counted one by one, and only their texts are kept."""

from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import Record, Records, kernel, step
from eddyline.non_features import is_private, is_time
from eddyline.storage import MAX_COUNT, Array, Bounds, Count, Table, require
from eddyline.table import CODE_BITS

# A value is listed once this many rows have had it. Counts halve every `HALF_LIFE` rows, so a value in under
# about 0.3% of them never is.
MIN_ROWS = 16
HALF_LIFE = 2048
CANDIDATES = 32
MAX_PER_FIELD = 64
MAX_VALUES = 384
# The code that stands for all of a field's values that are not listed.
RARE = -1

COUNTING = Table(
    "categories",
    field=Array(dtype=np.int64, low=0, high=MAX_COUNT),
    codes=Array(CANDIDATES, dtype=np.int32, low=RARE, high=2**CODE_BITS),
    counts=Array(CANDIDATES, dtype=np.float32, low=0, high=MAX_COUNT),
    needed=Array(low=MIN_ROWS, high=MAX_COUNT),  # it rises while values are being refused
)


@dataclass
class Value:
    field: Count
    code: Annotated[int, Bounds(RARE, 2**CODE_BITS)]
    text: str


@dataclass
class Vocabulary:
    """A value's slot is its place in `values`. Each field's first slot is for its rare values."""

    counting: Annotated[Records, COUNTING]
    values: list[Value]
    # For each category, its slots and their codes, padded with -1.
    _slots: Ints = field(init=False, repr=False)
    _codes: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        fields = self.counting["field"].tolist()
        require({value.field for value in self.values} == set(fields), "its values do not match its fields")
        own = [[slot for slot, value in enumerate(self.values) if value.field == j] for j in fields]
        self._slots = np.full((len(own), 1 + max(map(len, own), default=0)), -1)
        for category, slots in enumerate(own):
            self._slots[category, : len(slots)] = slots
        self._codes = np.array([*(value.code for value in self.values), RARE], np.float64)[self._slots]

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, COUNTING.dtype), [])

    def add_field(self, j: int) -> None:
        record = np.zeros(1, COUNTING.dtype)
        record["field"], record["needed"] = j, MIN_ROWS
        self.counting = np.concatenate([self.counting, record])
        self.values.append(Value(j, RARE, ""))
        self.__post_init__()

    def count(self, others: Floats, width: int, start: int, stop: int, seq: int) -> int:
        """Count the unlisted values, up to the row at which one is due to be listed. Returns the next row."""
        return _count(others, width, start, stop, seq, self.counting, self._codes)

    def take_due(self) -> list[tuple[int, int]]:
        """The field and code of each value that is due."""
        counting = self.counting
        due = counting["counts"] >= counting["needed"][:, None]
        if not due.any():
            return []
        counting["counts"][due] = 0
        return [(int(counting["field"][c]), int(counting["codes"][c, k])) for c, k in np.argwhere(due)]

    def admit(self, j: int, code: int, text: str | None, latest: Floats, busy: set[int]) -> int | None:
        """List a value, and return its slot. `latest` are the field's latest codes.

        In a full list it takes the slot of one that is now much rarer, unless that slot is `busy`.
        """
        own = [slot for slot, value in enumerate(self.values) if value.field == j and value.code != RARE]
        slot: int | None = len(self.values)
        if len(own) >= MAX_PER_FIELD or len(self.values) >= MAX_VALUES:
            rows = {s: np.count_nonzero(latest == self.values[s].code) for s in own if s not in busy}
            slot = min(rows, key=rows.__getitem__, default=None)
            slot = slot if slot is not None and 3 * rows[slot] < np.count_nonzero(latest == code) else None
        if slot is None or text is None or is_private(text) or is_time(text):
            self.counting["needed"][self.counting["field"] == j] *= 1.25
            return None
        self.values[slot : slot + 1] = [Value(j, code, text)]
        self.__post_init__()
        return slot

    def slots(self, others: Floats, width: int) -> Ints:
        """For each row and category, the slot of its value, or -1 for a null."""
        return _look_up(others, self.counting["field"] - width, self._slots, self._codes)

    def texts(self, j: int) -> dict[int, str]:
        return {value.code: value.text for value in self.values if value.field == j and value.code != RARE}


@step
def place_of(codes: Floats, code: float) -> int:
    """Among a category's codes. It is 0, the place of its rare values, if the code is not listed."""
    place = 0
    for k in range(1, len(codes)):
        place += k * (codes[k] == code)
    return min(place, len(codes) - 1)


@step
def count_candidate(category: Record, code: float) -> bool:
    """A new candidate takes the place of the least counted. Returns whether this one is due."""
    place = 0
    for k in range(CANDIDATES):
        if category.codes[k] == code:
            category.counts[k] += 1
            return bool(category.counts[k] >= category.needed)
        place = k if category.counts[k] < category.counts[place] else place
    category.codes[place], category.counts[place] = code, 1
    return False


@kernel
def _count(
    others: Floats, width: int, start: int, stop: int, seq: int, counting: Records, codes: Floats
) -> int:
    for row in range(start, stop):
        is_due = False
        for c in range(len(counting)):
            category = counting[c]
            if (seq + row - start) % HALF_LIFE == 0:
                category.needed = max(0.75 * category.needed, MIN_ROWS)
                for k in range(CANDIDATES):
                    category.counts[k] /= 2
            code = others[row, category.field - width]
            if code == code and place_of(codes[c], code) == 0:
                is_due |= count_candidate(category, code)
        if is_due:
            return row + 1
    return stop


@kernel
def _look_up(others: Floats, columns: Ints, slots: Ints, codes: Floats) -> Ints:
    found = np.empty((len(others), len(columns)), np.int64)
    for row in range(len(others)):
        for c in range(len(columns)):
            code = others[row, columns[c]]
            found[row, c] = slots[c, place_of(codes[c], code)] if code == code else -1
    return found
