"""Where a topic's fields lie in its messages. Worked out once, then frozen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES, MAX_NAME_LENGTH, MAX_STEPS

# The keys that lead to a value. A key may itself contain dots, so a dotted string would not do.
Keys = Annotated[tuple[Annotated[str, Meta(max_length=MAX_NAME_LENGTH)], ...], Meta(max_length=MAX_DEPTH)]
Path = Annotated[Keys, Meta(min_length=1)]
Length = Annotated[int, Meta(ge=1, le=MAX_FEATURES)]

# A bare array is read as if it were {"features": [...]}, so a topic may mix the two.
BARE: Path = ("features",)
USUAL_IDS = ("id", "ID", "Id")
# Reasons for leaving a field out that a change of settings can lift.
IGNORED, UNLISTED = "--ignore", "not in --features"


def dotted(path: Keys) -> str:
    return ".".join(path)


def listing(names: Sequence[str], most: int = 8) -> str:
    """A few of a user's names, safe to print on one line."""
    shown = ", ".join(name if name.isprintable() and name else ascii(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


Splitting = Literal["rows", "tensors", "columns", "pairs", "skip"]
Uncovering = Literal["named", "text", "cells", "flat", "shaped", "sparse", "typed", "connect", "date"]


class Step(Struct, frozen=True, omit_defaults=True):
    """One layer of an envelope. It does nothing to a record that lacks `path`. See `envelopes/steps.py`."""

    kind: Literal[Splitting, Uncovering]
    path: Keys = ()
    into: Keys = ()  # the object that receives the fields that the step uncovers
    names: Keys = ()  # where their names are
    values: tuple[Keys, ...] = ()  # where their values may be
    length: Length | None = None
    beside: tuple[str, ...] | None = None  # the only keys that the message may have


ROOT = Step("rows")  # a message that is a list of records
CONNECT = Step("connect", ("schema",))


class Field(Struct, frozen=True, omit_defaults=True):
    """One value, or an array of `length` numbers.

    A count is a number that is omitted when zero. A counter only rises. A code is a category that may be
    written as a number. `decimal` and `unit` say how a number is spelled when it comes as text.
    """

    path: Path
    length: Length | None = None
    kind: Literal["number", "count", "counter", "category", "code"] = "number"
    decimal: Literal[".", ","] = "."
    unit: str = ""

    @property
    def name(self) -> str:
        return dotted(self.path)

    @property
    def width(self) -> int:
        return self.length or 1

    @property
    def is_number(self) -> bool:
        return self.kind not in ("category", "code")

    @property
    def absent(self) -> int | None:
        """The value in a record that does not have the field."""
        return 0 if self.kind == "count" else None

    @property
    def names(self) -> list[str]:
        return [self.name] if self.length is None else [f"{self.name}[{i}]" for i in range(self.length)]

    @property
    def label(self) -> str:
        return self.name + ("" if self.length is None else f"[0..{self.length - 1}]")


class Layout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    fields: tuple[Field, ...]  # the features
    watched: tuple[Field, ...] = ()
    empty: tuple[str, ...] = ()  # null throughout the sample, so their first values are no news
    envelope: Annotated[tuple[Step, ...], Meta(max_length=MAX_STEPS)] = (ROOT,)
    id_path: Path | None = None
    time_path: Path | None = None
    key_path: Path | None = None
    filter_paths: tuple[Path, ...] = ()  # one for each --filter on a field, in order
    needs_registry: bool = False
    # A schema id that was read when the layout was chosen, in hex. It shows whether the registry lets us in.
    known_schema: Annotated[str, Meta(pattern=r"^([0-9a-f]{2}){1,17}\Z")] | None = None
    left_out: tuple[tuple[str, str], ...] = ()  # (field, why); an object stands for all that is in it
    # False where the numbers that --features excluded were not recorded, so that any might be one of them.
    watches_new_numbers: bool = True

    def __post_init__(self) -> None:
        if self.width > MAX_FEATURES or not (self.fields or self.watched):
            raise ValueError(f"a layout needs a field, and may have at most {MAX_FEATURES} features")

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for field in self.fields for name in field.names)

    @property
    def counters(self) -> dict[str, Literal["second", "row"]]:
        """The counters, each with what its rate is per."""
        names = [field.name for field in (*self.fields, *self.watched) if field.kind == "counter"]
        return dict.fromkeys(names, "second" if self.time_path else "row")

    def describe(self) -> str:
        """One line: what was chosen, and what was left out and why."""
        count = {0: "no features", 1: "1 feature"}.get(self.width, f"{self.width} features")
        features = listing([field.label for field in self.fields], most=60)
        parts = {
            "also watched" if features else "watched": [f.label for f in self.watched if f.is_number],
            "as rates": list(self.counters),
            "categories": [field.name for field in self.watched if not field.is_number],
            "id": [dotted(self.id_path)] if self.id_path and self.id_path != ("id",) else [],
            "time": [dotted(self.time_path)] if self.time_path else [],
        }
        lines = [f"{count}: {features}" if features else count]
        lines += [f"{role}: {listing(names, most=20)}" for role, names in parts.items() if names]
        return "; ".join(lines + ([f"left out: {describe_left_out(self.left_out)}"] if self.left_out else []))


def describe_left_out(left_out: Sequence[tuple[str, str]]) -> str:
    by_reason = defaultdict(list)
    for name, why in left_out:
        by_reason[why].append(name)
    return ", ".join(f"{listing(names)} ({why})" for why, names in by_reason.items())
