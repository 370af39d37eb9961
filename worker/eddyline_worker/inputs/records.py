"""Finds and replaces the values of a record, by path or by the names that settings give."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from eddyline_worker.inputs.layout import Keys, Path, dotted
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_NAME_LENGTH

Record = dict[str, Any]


def lookup(value: Any, path: Keys, absent: Any = None) -> Any:
    for key in path:
        if not isinstance(value, dict) or key not in value:
            return absent
        value = value[key]
    return value


def replaced(record: Any, path: Keys, value: Any) -> Any:
    """A copy with this value at the path."""
    if not path:
        return value
    record = record if isinstance(record, dict) else {}
    return record | {path[0]: replaced(record.get(path[0]), path[1:], value)}


def without(record: Any, path: Keys) -> Any:
    """A copy that lacks the path, which must exist."""
    if not path:
        return {}
    return replaced(record, path[:-1], {k: v for k, v in lookup(record, path[:-1]).items() if k != path[-1]})


def flatten(record: Record, prefix: Keys = ()) -> Iterator[tuple[Path, Any]]:
    """Every value that is not an object, down to the depth limit."""
    for key, value in record.items():
        path = (*prefix, key)
        if isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from flatten(value, path)
        else:
            yield path, value


def prefixes(path: Keys) -> list[Path]:
    """The objects that lead to a path, and the path itself."""
    return [path[:end] for end in range(1, len(path) + 1)]


def path_in(keys: Container[str], name: str) -> Path:
    """A dotted name as a path, unless it is a key as it stands."""
    return (name,) if name in keys else tuple(name.split("."))


def within_limits(path: Path) -> bool:
    name = dotted(path)
    is_text = name.encode(errors="replace").decode() == name  # JSON can spell half of a surrogate pair
    return is_text and len(name) <= MAX_NAME_LENGTH and len(path) <= MAX_DEPTH


def matches(patterns: tuple[str, ...], name: str) -> bool:
    """Whether a name fits a pattern with * and ?, or lies in an object or array that does."""
    return bool(patterns) and _expression(patterns).fullmatch(name) is not None


@dataclass(frozen=True)
class Matching:
    """The names that fit any of these patterns."""

    patterns: tuple[str, ...]

    def __contains__(self, name: object) -> bool:
        return matches(self.patterns, str(name))


@cache
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    choices = "|".join(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") for pattern in patterns)
    return re.compile(rf"({choices})(\..*|\[\d+\])?", re.DOTALL)


def natural_order(path: Keys) -> tuple[list[str], Keys]:
    """x2 comes before x10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), key.casefold()) for key in path], path
