"""Saving and loading a stored part: a dataclass or named tuple whose annotations declare its stored form.

>>> from eddyline.arrays import Floats
>>> from eddyline.storage import Count
>>> @dataclasses.dataclass
... class Window:
...     rows_seen: Count
...     means: Annotated[Floats, Array("clusters", "features")]
...     shares: Annotated[Floats, Array("clusters", low=0, high=1)]
...     label: str | None
>>> tree = save(Window(7, np.zeros((2, 3)), np.array([0.5, 0.5]), None))
>>> load(Window, tree, features=3).rows_seen
7
>>> load(Window, tree, features=4)
Traceback (most recent call last):
eddyline.storage.errors.SnapshotError: means: size features is 3 instead of 4

The fields' names are the stored keys, so changing one needs a migration. A dataclass field with `init=False`
is not stored. A named size binds the part's later fields and the parts inside them, but not the part that
holds it. A part may have a method `check_loaded`, for the rules that annotations cannot state.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from eddyline.storage import values
from eddyline.storage.container import Tree
from eddyline.storage.errors import loading
from eddyline.storage.numbers import Array, Bounds, Number
from eddyline.storage.values import Size, Sizes, StoredType

T = TypeVar("T")


def save(part: object) -> Tree:
    """A tree for `pack`. It shares the part's arrays, so pack it before they change."""
    return _part(type(part)).save(part)


def load(kind: type[T], tree: object, **sizes: int) -> T:
    """Undo `save`, or raise `SnapshotError`. The part takes over the tree's arrays."""
    part = _part(kind)
    with loading():
        loaded: T = part.load(tree, sizes)
    return loaded


def describe(kind: type) -> str:
    """A part's stored form as text, with every key, type, shape and bound."""
    return _part(kind).describe()


class Part:
    def __init__(self, kind: Any) -> None:
        hints = get_type_hints(kind, include_extras=True)
        is_dataclass = dataclasses.is_dataclass(kind)
        keys = [field.name for field in dataclasses.fields(kind) if field.init] if is_dataclass else hints
        self._kind = kind
        self._fields = {key: _stored_type(hints[key]) for key in keys}

    def save(self, value: Any) -> Tree:
        return {key: field.save(getattr(value, key)) for key, field in self._fields.items()}

    def load(self, stored: Any, sizes: Sizes) -> Any:
        part = self._kind(**values.load_fields(self._fields, stored, sizes.copy()))
        if hasattr(part, "check_loaded"):
            part.check_loaded()
        return part

    def describe(self) -> str:
        return values.describe_fields(self._fields)


_part: Callable[[type], Part] = cache(Part)


def _stored_type(hint: Any) -> StoredType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _annotated_type(*arguments)
    if hint in (int, float):
        return Number(hint)
    if hint in (bool, str) or hint == Tree:
        return values.Plain(origin or hint)
    if origin is Literal:
        return values.Choice(arguments)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return values.OrNone(_stored_type(arguments[0]))
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        return values.ListOf(_stored_type(arguments[0]), origin)
    if origin is tuple:
        return values.TupleOf(tuple(map(_stored_type, arguments)))
    if origin is dict:
        return values.DictOf(*map(_stored_type, arguments))
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        return _part(hint)
    if hasattr(hint, "from_state"):
        return values.SelfStoring(hint)
    raise TypeError(f"{hint} has no stored form")


def _annotated_type(hint: Any, *annotations: Any) -> StoredType:
    *others, last = annotations
    if isinstance(last, Size):
        return values.Sized(_annotated_type(hint, *others) if others else _stored_type(hint), last.name)
    if isinstance(last, Bounds) and hint in (int, float):
        return Number(hint, last)
    if isinstance(last, Array):
        # NDArray[X] is ndarray[shape, dtype[X]] on some versions of NumPy, and stays as written on others.
        element = get_args(hint)[-1]
        return last.of(get_args(element)[0] if get_origin(element) is np.dtype else element)
    if hasattr(last, "load"):
        stored_type: StoredType = last
        return stored_type
    raise TypeError(f"{last} cannot annotate {hint}")
