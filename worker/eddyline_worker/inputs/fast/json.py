"""Reads JSON through msgspec types that are built from the keys of the messages seen so far.

It supports a record, an array, or one list of either. A type forbids any other key, and any key that another
step of the envelope acts on. A message with a new key fails once, and the type is then built again.
"""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, starmap
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline_worker.inputs.batch import pick
from eddyline_worker.inputs.envelopes.steps import lists_records
from eddyline_worker.inputs.fast.packed import VALUES_AT_ONCE, each_that_works
from eddyline_worker.inputs.fields.columns import Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import BARE, ROOT, Field, Keys, Path, Step
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_ROWS, MAX_UNKNOWN, MAX_VALUES
from eddyline_worker.inputs.records import lookup, prefixes

Number = float | None  # NumPy reads None as NaN
Scalar = str | int | float | bool | list[msgspec.Raw] | None
Tree = dict[str, Any]  # the keys of an object, each with its own tree or None

_EXAMPLES = 8  # of the messages that no type fits, this many are studied in each batch
_SPARE_KEYS = 1000


class JsonReader:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._forms: dict[tuple[Step | None, bool], _Form] = {}

    def read(self, payloads: Sequence[Any], most_rows: float) -> tuple[list[Part], int]:
        """The rows found, and how many of the messages were tried."""
        parts: list[Part] = []
        if any(not step.path for step in self._roles.layout.envelope if step != ROOT):
            return parts, len(payloads)
        rest, count = np.arange(len(payloads)), len(payloads)
        forms = sorted(self._forms.values(), key=lambda form: -form.last_read)
        for may_learn in (True, False):
            for form in forms:
                part, tried = form.read(
                    payloads if len(rest) == len(payloads) else pick(list(payloads), rest), most_rows
                )
                count = count if tried == len(rest) else int(rest[tried])
                if part:
                    part.sources, rest = rest[part.sources], np.delete(rest[:tried], part.sources)
                    parts.append(part)
            if may_learn:
                forms = self._learn(payloads[place] for place in rest[:: 1 + len(rest) // _EXAMPLES].tolist())
        return parts, count

    def _learn(self, payloads: Iterable[Any]) -> list["_Form"]:
        """The forms that these messages add keys to."""
        lists = [step for step in self._roles.layout.envelope if step.kind == "rows" and not step.names]
        grown = {}
        for document in each_that_works(msgspec.json.decode, list(payloads))[0]:
            step = next((step for step in lists if lists_records(lookup(document, step.path))), None)
            rows = lookup(document, step.path)[:_EXAMPLES] if step else [document]
            key = step, isinstance(rows[0], list)
            form = self._forms.get(key) or self._forms.setdefault(key, _Form(self._roles, *key))
            if form.learn(document, rows):
                grown[key] = form
        for form in grown.values():
            form.build()
        return list(grown.values())


class _Form:
    """Messages whose rows are in the same place, and are all arrays or all objects."""

    def __init__(self, roles: Roles, step: Step | None, bare: bool) -> None:
        self._roles, self._step, self._bare = roles, step, bare
        self._into = step.into if step else ()
        self._other_steps = [it.path for it in roles.layout.envelope if it not in (ROOT, step)]
        self._outer: Tree = {}
        self._row: Tree = {}
        self._decode: Any = None
        self.last_read = 0

    def learn(self, document: Any, rows: list[Any]) -> bool:
        grew = self._step is not None and self._grow(self._outer, document, ())
        return any(
            [grew, *(self._grow(self._row, {BARE[0]: 0} if self._bare else r, self._into) for r in rows)]
        )

    def _grow(self, tree: Tree, record: object, prefix: Keys) -> bool:
        grew = False
        for key, value in record.items() if isinstance(record, dict) else ():
            path = (*prefix, key)
            if isinstance(value, dict) and len(path) < MAX_DEPTH and not self._roles.skips(path):
                grew |= tree.get(key) is None
                tree[key] = tree.get(key) or {}
                grew |= self._grow(tree[key], value, path)
            elif key not in tree:
                tree[key], grew = None, True
        return grew

    def build(self) -> None:
        roles, step = self._roles, self._step
        self._row_routes: dict[Path, str] = {}
        self._outer_routes: dict[Path, str] = {}
        self._members, self._decode = 1, None
        # Some keys cannot be a struct's, such as one with a quote in it.
        with suppress(ValueError):
            kind = self._struct(self._row, self._into, "", self._row_routes)
            if self._bare:
                path = (*self._into, *BARE)
                if (
                    path not in self._row_routes
                    or path not in roles.features
                    or not roles.features[path].length
                ):
                    return
                kind = _type_of(roles.features[path])
            if step:
                kind = Annotated[list[kind], msgspec.Meta(min_length=1)]  # type: ignore[valid-type]
            if step and step.path:
                kind = self._struct(self._outer, (), "", self._outer_routes, rows=kind)
            if not self._row.keys() & (lookup(self._outer, self._into) or {}).keys():
                self._decode = msgspec.json.Decoder(kind).decode
        unknown = sum(
            bool(role and not role.known) for role in map(roles.of, self._row_routes | self._outer_routes)
        )
        if (
            unknown > MAX_UNKNOWN
            or self._members > roles.width + len(roles.watched) + len(roles.layout.left_out) + _SPARE_KEYS
        ):
            self._outer, self._row, self._decode = {}, {}, None

    def _struct(self, tree: Tree, prefix: Keys, route: str, routes: dict[Path, str], rows: Any = None) -> Any:
        """Also fills `routes` with each path's attribute. Keys need not be identifiers, so it renames."""
        roles, members, step = self._roles, [], self._step
        for number, (key, branch) in enumerate(tree.items()):
            path, attribute = (*prefix, key), f"f{number}"
            feature, role = roles.features.get(path), roles.of(path)
            is_leaf = branch is None or feature or path in roles.handles or (role and role.known)
            options: dict[str, Any] = {}
            if rows and step and path == step.path:
                kind, self._rows_of = rows, attrgetter(route + attribute)
            elif self._forbids(path, bool(is_leaf), is_outer=bool(rows)):
                continue
            elif not is_leaf:
                kind = self._struct(branch, path, f"{route}{attribute}.", routes, rows)
                options = {"default_factory": kind}
            elif feature or role or path in roles.handles:
                kind, routes[path] = _type_of(feature) if feature else Scalar, route + attribute
                field = feature or (role and role.field)
                options = {} if feature and feature.length else {"default": field.absent if field else None}
            else:
                kind, options = msgspec.Raw if roles.skips(path) else Scalar, {"default": None}
            members.append((attribute, kind, msgspec.field(name=key, **options)))
        self._members += len(members)
        return msgspec.defstruct("Record", members, kw_only=True, gc=False, forbid_unknown_fields=True)

    def _forbids(self, path: Path, is_leaf: bool, is_outer: bool) -> bool:
        beside = self._step.beside if self._step and is_outer else None
        return (
            any(path == other or (is_leaf and path in prefixes(other)) for other in self._other_steps)
            or (path in self._roles.features and path in self._roles.handles)
            or (beside is not None and path[0] not in beside)
        )

    def read(self, payloads: Sequence[Any], most_rows: float) -> tuple[Part | None, int]:
        """The rows found, and how many of the messages were tried."""
        if self._decode is None or not payloads:
            return None, len(payloads)
        roles, width = self._roles, self._roles.width + len(self._roles.watched)
        if self._step:
            # A row takes at least three bytes, and an array two for each value, so this keeps to the limits.
            most = 2 * MAX_VALUES if self._bare else 3 * MAX_VALUES // (self._members + width)
            most = min(
                most * (roles.width or 1) // (self._members + width) if self._bare else most, 3 * MAX_ROWS
            )
            payloads = [data if len(data or b"") <= most else None for data in payloads]
        sources, blocks, tried, total = [], [], 0, 0
        found: dict[Path, list[Any]] = {
            p: [] for p in self._row_routes | self._outer_routes if p not in roles.features
        }
        step = 1 if self._step else max(1, VALUES_AT_ONCE // width)
        while tried < len(payloads) and total < most_rows:
            rows, places = each_that_works(self._decode, payloads[tried : tried + step])
            outers, places, tried = rows, places + tried, min(tried + step, len(payloads))
            if self._step:
                lists = list(map(self._rows_of, rows)) if self._step.path else rows
                counts = np.fromiter(map(len, lists), np.int64, len(lists))
                rows, places = list(chain.from_iterable(lists)), places.repeat(counts)
                outers = pick(outers, np.arange(len(lists)).repeat(counts)) if self._outer_routes else []
                step = max(1, min(4 * step, VALUES_AT_ONCE * step // (width * len(rows) or 1)))
            for path, values in found.items():
                values += self._get(path, rows, outers)
            sources.append(places)
            blocks.append(self._features(rows, outers))
            total += len(rows)
        self.last_read = total
        if not total:
            return None, tried
        part = Part(np.concatenate(sources), np.concatenate(blocks), {p: Cells(v) for p, v in found.items()})
        part.rows = _places(part.sources).tolist() if self._step else None
        return part, tried

    def _get(self, path: Path, rows: list[Any], outers: list[Any]) -> Iterable[Any]:
        if path in self._outer_routes:
            return map(attrgetter(self._outer_routes[path]), outers)
        return rows if self._bare else map(attrgetter(self._row_routes[path]), rows)

    def _features(self, rows: list[Any], outers: list[Any]) -> Floats:
        fields, routes = self._roles.layout.fields, self._row_routes
        if len(fields) > 1 and all(field.length is None and field.path in routes for field in fields):
            return _matrix(map(attrgetter(*(routes[field.path] for field in fields)), rows), len(fields))
        blocks = [np.empty((len(rows), 0))]
        for field in fields:
            if field.path in routes or field.path in self._outer_routes:
                values = self._get(field.path, rows, outers)
                blocks.append(_matrix(values if field.length else zip(values), field.width))
            else:
                blocks.append(np.full((len(rows), field.width), field.absent, np.float64))
        return blocks[1] if len(blocks) == 2 else np.hstack(blocks)


def _places(sources: Ints) -> Ints:
    """Each row's number within its message."""
    return np.arange(len(sources)) - np.searchsorted(sources, sources)


def _type_of(field: Field) -> Any:
    if field.length is None:
        return Number
    if field.length <= 64:  # a short tuple decodes a fifth faster than a list
        return tuple[(Number,) * field.length]  # type: ignore[misc]
    return Annotated[list[Number], msgspec.Meta(min_length=field.length, max_length=field.length)]


def _matrix(rows: Iterable[Iterable[Number]], width: int) -> Floats:
    rows = list(rows)
    try:
        values = np.frombuffer(bytearray().join(starmap(struct.Struct(f"{width}d").pack, rows)))
    except struct.error:  # a null, which only this slower way can take
        values = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * width)
    return values.reshape(len(rows), width)
