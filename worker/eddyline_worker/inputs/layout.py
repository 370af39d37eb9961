"""Where a topic's features lie in its messages. Worked out once, then frozen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES, MAX_NAME_LENGTH

# The keys that lead to a value. A key may itself contain dots, so a dotted string would not do.
Path = Annotated[
    tuple[Annotated[str, Meta(max_length=MAX_NAME_LENGTH)], ...], Meta(min_length=1, max_length=MAX_DEPTH)
]

# A bare array is read as if it were {"features": [...]}, so a topic may mix the two.
BARE: Path = ("features",)
USUAL_IDS = ("id", "ID", "Id")


def dotted(path: Path) -> str:
    return ".".join(path)


def listing(names: Sequence[str], most: int = 8) -> str:
    """A few of a user's names, safe to print on one line."""
    shown = ", ".join(name if name.isprintable() and name else ascii(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


class Field(Struct, frozen=True, omit_defaults=True):
    """One number, or an array of `length` numbers."""

    path: Path
    length: Annotated[int, Meta(ge=1, le=MAX_FEATURES)] | None = None

    @property
    def width(self) -> int:
        return self.length or 1

    @property
    def names(self) -> list[str]:
        name = dotted(self.path)
        return [name] if self.length is None else [f"{name}[{i}]" for i in range(self.length)]

    @property
    def label(self) -> str:
        return dotted(self.path) + ("" if self.length is None else f"[0..{self.length - 1}]")


class Layout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    fields: Annotated[tuple[Field, ...], Meta(min_length=1)]
    id_path: Path | None = None
    time_path: Path | None = None
    filter_paths: tuple[Path, ...] = ()  # one for each --filter, in order
    needs_registry: bool = False
    # A schema id that was read when the layout was chosen, in hex. It shows whether the registry lets us in.
    known_schema: Annotated[str, Meta(pattern=r"^([0-9a-f]{2}){1,17}\Z")] | None = None
    bare: bool = False  # most messages are bare arrays, so that form is tried first
    left_out: tuple[tuple[str, str], ...] = ()  # (field, why)

    def __post_init__(self) -> None:
        if self.width > MAX_FEATURES:
            raise ValueError(f"a layout may have at most {MAX_FEATURES} features")

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for field in self.fields for name in field.names)

    def describe(self) -> str:
        """One line: what was chosen, and what was left out and why."""
        count = "1 feature" if self.width == 1 else f"{self.width} features"
        parts = [f"{count}: {listing([field.label for field in self.fields], most=60)}"]
        for role, path in (("id", self.id_path), ("time", self.time_path)):
            if path is not None and path != ("id",):
                parts.append(f"{role}: {listing([dotted(path)])}")
        if self.left_out:
            parts.append(f"left out: {describe_left_out(self.left_out)}")
        return "; ".join(parts)


def describe_left_out(left_out: Sequence[tuple[str, str]]) -> str:
    by_reason = defaultdict(list)
    for name, why in left_out:
        by_reason[why].append(name)
    return ", ".join(f"{listing(names)} ({why})" for why, names in by_reason.items())
