"""Says what each field of a record is for, from the frozen layout and the settings that may change."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from eddyline.non_features import is_output, is_private, why_not_a_category, why_not_a_number
from eddyline.table import Column
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.layout import IGNORED, UNLISTED, Field, Layout, Path, dotted, listing
from eddyline_worker.inputs.numerals import parse_numeral
from eddyline_worker.inputs.records import matches, prefixes, within_limits

_REMEMBERED_PATHS = 2**16


class Role(NamedTuple):
    """How a field is watched. Its name may bar it from being a number, or a category."""

    field: Field
    known: bool
    takes_numbers: bool = True
    takes_text: bool = True


class Roles:
    def __init__(self, layout: Layout, settings: InputSettings) -> None:
        self.layout, self.settings = layout, settings
        self.features = {field.path: field for field in layout.fields}
        self.names, self.width = layout.names, layout.width
        # A count is never absent, so it does not show that a record has any of the features.
        self.required = np.array([f.kind != "count" for f in layout.fields for _ in range(f.width)], bool)
        self.required |= not self.required.any()
        _check_features(layout, settings)
        self.filters = list(zip(layout.filter_paths, settings.conditions, strict=True))
        self.key_path = tuple(settings.key_field.split(".")) if settings.key_field else None
        if layout.key_path and dotted(layout.key_path) == settings.key_field:
            self.key_path = layout.key_path
        # These paths are read whether or not they are watched.
        self.handles = {
            *filter(None, (layout.id_path, layout.time_path, self.key_path)),
            *layout.filter_paths,
        }
        self.missing_numbers = [
            parsed[0]
            for code in settings.missing_values
            if (parsed := parse_numeral(code, ".")) and not parsed[1]
        ]
        self._watched = {field.path: field for field in layout.watched}
        self._left_out = {name: why for name, why in layout.left_out if why != IGNORED}
        self._named = {*settings.categories, *settings.watch}
        needed = [*self.features, *self.handles, *self._watched, *(tuple(n.split(".")) for n in self._named)]
        # The names of the fields that are asked for, and of the objects that hold them.
        self.needed = {dotted(prefix) for path in needed for prefix in prefixes(path)}
        self.of = lru_cache(_REMEMBERED_PATHS)(self._of)
        self.skips = lru_cache(_REMEMBERED_PATHS)(self._skips)
        # A field that a setting names is watched even if the layout left it out.
        named = [tuple(name.split(".")) for name in sorted(self._named) if name in dict(layout.left_out)]
        self.watched = {path: role for path in (*self._watched, *named) if (role := self.of(path))}
        fields = [role.field for role in self.watched.values()]
        self.columns = tuple(dict.fromkeys(column for field in fields for column in columns_of(field)))
        self.counts = {column for field in fields if field.kind == "count" for column in columns_of(field)}
        self.arrays = {field.path: field.length for field in (*layout.fields, *fields) if field.length}
        self.values_per_row = self.width + len(self.columns)

    def _of(self, path: Path) -> Role | None:
        """None unless the field is watched."""
        name, settings = dotted(path), self.settings
        if path in self.features or matches(settings.ignore, name) or not within_limits(path):
            return None
        is_code, is_watched = matches(settings.categories, name), matches(settings.watch, name)
        field = self._watched.get(path) or Field(path, kind="number" if is_watched else "category")
        field = replace(field, kind="code") if is_code and not field.length else field
        if path in self._watched or name in self._named:
            return Role(field, True, takes_text=not field.is_number or not why_not_a_category(name))
        reasons = self._reasons(path) - ({UNLISTED} if is_code or is_watched else set())
        if reasons or path in (self.layout.id_path, self.layout.time_path) or any(map(is_private, path)):
            return None
        wanted = self.layout.watches_new_numbers or is_code or is_watched or is_output(name)
        role = Role(field, False, wanted and not why_not_a_number(name), not why_not_a_category(name))
        return role if role.takes_numbers or role.takes_text else None

    def _skips(self, path: Path) -> bool:
        """Whether nothing at this path or inside it is read."""
        name = dotted(path)
        ignored = any(matches((it,), name) for it in self.settings.ignore if "?" not in it)
        return name not in self.needed and (ignored or bool(self._reasons(path) - {UNLISTED}))

    def _reasons(self, path: Path) -> set[str]:
        return {why for prefix in prefixes(path) if (why := self._left_out.get(dotted(prefix)))}


def columns_of(field: Field) -> list[Column]:
    return [Column(name, "number" if field.is_number else "category") for name in field.names]


def _check_features(layout: Layout, settings: InputSettings) -> None:
    for option in ("categories", "watch", "ignore"):
        patterns = getattr(settings, option)
        names = [
            f.name for f in layout.fields if f.name not in settings.features and matches(patterns, f.name)
        ]
        if names:
            raise UsageError(
                f"--{option} names {listing(names)}, which the models already have as a feature; "
                "to change the features, choose a new --group or run `eddyline recover start-over`"
            )
