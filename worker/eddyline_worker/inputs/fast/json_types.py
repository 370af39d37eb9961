"""Builds a msgspec type from the keys of example messages.

The type forbids any other key, and any key that another step of the envelope acts on. It reads Kafka
Connect's decimals and times by one schema, and so forbids any other.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec

from eddyline_worker.inputs.envelopes.steps import converters
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import BARE, CONNECT, ROOT, Field, Keys, Path, Step
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_NAME_LENGTH, MAX_ROWS, MAX_UNKNOWN, MAX_VALUES
from eddyline_worker.inputs.records import lookup, prefixes
from eddyline_worker.inputs.values import as_number

Number = float | None  # NumPy reads None as NaN
Scalar = str | int | float | bool | list[msgspec.Raw] | None
Tree = dict[str, Any]  # the keys of an object, each with its own tree or None

_SPARE_KEYS = 1000  # beyond those of the layout


class MessageType:
    """For messages whose rows are in the list that `step` opens, and are arrays (`bare`) or objects."""

    def __init__(self, roles: Roles, step: Step | None, bare: bool, schema: bytes) -> None:
        self._roles, self.step, self.bare = roles, step, bare
        self._into = step.into if step else ()
        self._schema = msgspec.Raw(schema) if schema and not step and roles.skips(CONNECT.path) else None
        self._converters = dict(converters(msgspec.json.decode(schema))) if self._schema else {}
        done = (ROOT, CONNECT if self._schema else step)
        self._other_steps = [it.path for it in roles.layout.envelope if it not in done]
        self._most_keys = roles.values_per_row + len(roles.layout.left_out) + _SPARE_KEYS
        self.last_read = 0
        self._forget()

    def _forget(self) -> None:
        self._outer: Tree = {}
        self._row: Tree = {}
        self._keys = 0
        self.decode: Any = None

    @property
    def most_bytes(self) -> int:
        """A smaller message is within the limits, since a row takes three bytes, and an array two a value."""
        row_bytes = 2 * self._roles.features[(*self._into, *BARE)].width if self.bare else 3
        values = self._keys + self._roles.values_per_row
        return row_bytes * min(MAX_ROWS, MAX_VALUES // values)

    def learn(self, document: Any, rows: list[Any]) -> bool:
        """Whether the message has new keys."""
        known = self._keys
        self._grow(self._outer, document if self.step else None, ())
        for row in rows:
            self._grow(self._row, {BARE[0]: row} if self.bare else row, self._into)
        return self._keys > known

    def _grow(self, tree: Tree, record: object, prefix: Keys) -> None:
        for key, value in record.items() if isinstance(record, dict) else ():
            path = (*prefix, key)
            if self._keys > self._most_keys or len(key) > MAX_NAME_LENGTH:
                return
            is_object = isinstance(value, dict) and len(path) < MAX_DEPTH and not self._roles.skips(path)
            if key not in tree or (is_object and tree[key] is None):
                tree[key], self._keys = {} if is_object else None, self._keys + 1
            if is_object:
                self._grow(tree[key], value, path)

    def build(self) -> None:
        """Leaves `decode` as None if these messages are not supported."""
        self.decode, self.rows_route = None, ""
        self.row_routes: dict[Path, str] = {}  # each path's attribute
        self.outer_routes: dict[Path, str] = {}
        with suppress(ValueError):  # some keys cannot be a struct's, such as one with a quote in it
            # Unless it is strict, it also reads a number in quotes.
            strict = any(field.decimal == "," for field in self._roles.layout.fields)
            self.decode = msgspec.json.Decoder(self._type(), strict=strict).decode
        roles = map(self._roles.of, self.row_routes | self.outer_routes)
        if self._keys > self._most_keys or sum(bool(it and not it.known) for it in roles) > MAX_UNKNOWN:
            self._forget()

    def _type(self) -> Any:
        if self._row.keys() & (lookup(self._outer, self._into) or {}).keys():
            raise ValueError("a row has a key that it would also inherit")
        kind = self._struct(self._row, self._into, "", self.row_routes)
        if self.bare:
            array = self._roles.features.get((*self._into, *BARE))
            if not (array and array.length and array.path in self.row_routes):
                raise ValueError("the array is not a feature as it stands")
            kind = _type_of(array)
        if self.step is None:
            return kind
        rows = Annotated[list[kind], msgspec.Meta(min_length=1)]  # type: ignore[valid-type]
        if not self.step.path:
            return rows
        outer = self._struct(self._outer, (), "", self.outer_routes, rows)
        if not self.rows_route:
            raise ValueError("the rows lie in a field that is left out, or that another step acts on")
        return outer

    def _struct(self, tree: Tree, prefix: Keys, route: str, routes: dict[Path, str], rows: Any = None) -> Any:
        """Keys need not be identifiers, so the attributes are numbered. `rows` is the type of the list."""
        roles, members = self._roles, []
        hooks: dict[str, Callable[[Any], object]] = {}
        for number, (key, branch) in enumerate(tree.items()):
            path, attribute = (*prefix, key), f"f{number}"
            feature, role = roles.features.get(path), roles.of(path)
            is_leaf = bool(branch is None or feature or path in roles.handles or (role and role.known))
            options: dict[str, Any] = {}
            if self._forbids(path, is_leaf, is_outer=bool(rows)):
                continue
            if rows and self.step and path == self.step.path:
                kind, self.rows_route = rows, route + attribute
            elif not is_leaf:
                kind = options["default_factory"] = self._struct(
                    branch, path, f"{route}{attribute}.", routes, rows
                )
            elif feature:
                kind, routes[path] = _type_of(feature), route + attribute
                options = {} if feature.length else {"default": feature.absent}
            elif path in roles.arrays:
                kind, routes[path], options["default"] = list[Number] | None, route + attribute, None
            elif role or path in roles.handles:
                kind, routes[path], options["default"] = Scalar, route + attribute, role and role.field.absent
            else:
                kind, options["default"] = msgspec.Raw if roles.skips(path) else Scalar, None
            if self._schema and path == CONNECT.path:
                hooks[attribute] = self._check_schema
            elif path in self._converters and path in routes and path not in roles.arrays:
                convert = self._converters[path]
                kind, hooks[attribute] = Scalar, partial(_as_feature, convert) if feature else convert
            members.append((attribute, kind, msgspec.field(name=key, **options)))

        def run_hooks(record: object) -> None:
            for attribute, hook in hooks.items():
                setattr(record, attribute, hook(getattr(record, attribute)))

        methods = {"__post_init__": run_hooks} if hooks else {}
        return msgspec.defstruct(
            "Record", members, namespace=methods, kw_only=True, gc=False, forbid_unknown_fields=True
        )

    def _check_schema(self, schema: object) -> None:
        if schema != self._schema:
            raise ValueError("another schema")

    def _forbids(self, path: Path, is_leaf: bool, is_outer: bool) -> bool:
        beside = self.step.beside if self.step and is_outer else None
        return (
            any(path == other or (is_leaf and path in prefixes(other)) for other in self._other_steps)
            or (path in self._roles.handles and (path in self._roles.features or path in self._roles.arrays))
            or (beside is not None and path[0] not in beside)
        )


def _as_feature(convert: Callable[[Any], object], value: object) -> float:
    if (number := as_number(convert(value))) is None:
        raise ValueError("not a number")
    return number


def _type_of(field: Field) -> Any:
    if field.length is None:
        return Number
    if field.length <= 64:  # a short tuple decodes a fifth faster than a list
        return tuple[(Number,) * field.length]  # type: ignore[misc]
    return Annotated[list[Number], msgspec.Meta(min_length=field.length, max_length=field.length)]
