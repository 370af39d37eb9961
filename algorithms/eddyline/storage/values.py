"""The stored types of plain values and of collections. Each can save, load and describe its values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from eddyline.storage.errors import SnapshotError, require

# The named sizes that are known so far while loading, such as {"features": 8}.
Sizes = dict[str, int]


class StoredType(Protocol):
    def save(self, value: Any) -> Any:
        """The value as it goes into a tree."""

    def load(self, stored: Any, sizes: Sizes) -> Any:
        """Check what a tree holds and undo `save`, or raise `SnapshotError`."""

    def describe(self) -> str:
        """The type in words."""


def match_size(size: int | str, found: int, sizes: Sizes) -> None:
    """The first use of a named size sets it, and every later use must agree."""
    expected = sizes.setdefault(size, found) if isinstance(size, str) else size
    if found != expected:
        raise SnapshotError(f"size {size} is {found} instead of {expected}")


def load_fields(fields: Mapping[str, StoredType], stored: Any, sizes: Sizes) -> dict[str, Any]:
    """Load a dict that has exactly these keys, in their declared order. An error names its key."""
    require(isinstance(stored, dict), "not a dict")
    if stored.keys() != fields.keys():
        raise SnapshotError(f"missing or unknown keys: {sorted(stored.keys() ^ fields.keys())!s:.200}")
    values = {}
    for key, field in fields.items():
        try:
            values[key] = field.load(stored[key], sizes)
        except SnapshotError as error:
            raise SnapshotError(f"{key}: {error}") from None
    return values


def describe_fields(fields: Mapping[str, StoredType]) -> str:
    lines = "".join(f"\n{key}: {field.describe()}" for key, field in fields.items())
    return "{" + lines.replace("\n", "\n  ") + "\n}"


@dataclass(frozen=True)
class Size:
    """Annotates an integer that is a named size, or a list whose length is one."""

    name: str


@dataclass(frozen=True)
class Sized:
    """A stored type with a `Size` annotation."""

    inner: StoredType
    name: str

    def save(self, value: Any) -> Any:
        return self.inner.save(value)

    def load(self, stored: Any, sizes: Sizes) -> Any:
        value = self.inner.load(stored, sizes)
        match_size(self.name, value if isinstance(value, int) else len(value), sizes)
        return value

    def describe(self) -> str:
        return f"({self.name}) {self.inner.describe()}"


@dataclass(frozen=True)
class Plain:
    """A `bool`, a `str`, or a `dict` that its owner checks."""

    kind: type

    def save(self, value: Any) -> Any:
        return self.kind(value)

    def load(self, stored: Any, sizes: Sizes) -> Any:
        if not isinstance(stored, self.kind):
            raise SnapshotError(f"not a {self.kind.__name__}")
        return stored

    def describe(self) -> str:
        return self.kind.__name__


@dataclass(frozen=True)
class Choice:
    """A `Literal`."""

    options: tuple[Any, ...]

    def save(self, value: Any) -> Any:
        return value

    def load(self, stored: Any, sizes: Sizes) -> Any:
        if not any(type(stored) is type(option) and stored == option for option in self.options):
            raise SnapshotError(f"not {self.describe()}")
        return stored

    def describe(self) -> str:
        return " or ".join(map(repr, self.options))


class AnyJson:
    """Any JSON value. For a long list, one `Json` is much quicker than a `list[Json]`."""

    def save(self, value: Any) -> Any:
        return value

    def load(self, stored: Any, sizes: Sizes) -> Any:
        try:
            json.dumps(stored)
        except TypeError:
            raise SnapshotError("not plain JSON") from None
        return stored

    def describe(self) -> str:
        return "JSON"


Json = Annotated[Any, AnyJson()]


@dataclass(frozen=True)
class OrNone:
    """An `X | None`."""

    inner: StoredType

    def save(self, value: Any) -> Any:
        return None if value is None else self.inner.save(value)

    def load(self, stored: Any, sizes: Sizes) -> Any:
        return None if stored is None else self.inner.load(stored, sizes)

    def describe(self) -> str:
        return f"optional {self.inner.describe()}"


@dataclass(frozen=True)
class ListOf:
    """A `list[X]` or a `tuple[X, ...]`. A size that one item sets does not bind the next."""

    item: StoredType
    kind: type = list

    def save(self, value: Any) -> Any:
        return [self.item.save(item) for item in value]

    def load(self, stored: Any, sizes: Sizes) -> Any:
        require(isinstance(stored, list), "not a list")
        return self.kind([self.item.load(item, sizes.copy()) for item in stored])

    def describe(self) -> str:
        return f"list of {self.item.describe()}"


@dataclass(frozen=True)
class TupleOf:
    """A `tuple[X, Y]`."""

    items: tuple[StoredType, ...]

    def save(self, value: Any) -> Any:
        return [kind.save(item) for kind, item in zip(self.items, value, strict=True)]

    def load(self, stored: Any, sizes: Sizes) -> Any:
        require(isinstance(stored, list) and len(stored) == len(self.items), "not a list of the right length")
        return tuple(kind.load(item, sizes) for kind, item in zip(self.items, stored, strict=True))

    def describe(self) -> str:
        return f"[{', '.join(kind.describe() for kind in self.items)}]"


class DictOf(ListOf):
    """A `dict[K, V]`. It is stored as a list of pairs, because JSON's keys can only be strings."""

    def __init__(self, key: StoredType, value: StoredType) -> None:
        super().__init__(TupleOf((key, value)), dict)

    def save(self, value: Any) -> Any:
        return super().save(value.items())


@dataclass(frozen=True)
class SelfStoring:
    """A class with its own `state` and `from_state`, such as `Clusterer`."""

    kind: Any

    def save(self, value: Any) -> Any:
        return value.state()

    def load(self, stored: Any, sizes: Sizes) -> Any:
        return self.kind.from_state(stored)

    def describe(self) -> str:
        return f"state of a {self.kind.__name__}"
