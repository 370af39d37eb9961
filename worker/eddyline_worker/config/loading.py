"""Fills the settings from flags, then EDDYLINE_* variables, then a TOML file."""

import argparse
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import inspect as types

from eddyline_worker.config import secrets
from eddyline_worker.config.settings import flag
from eddyline_worker.errors import UsageError

Section = type[msgspec.Struct]

# Kubernetes sets such variables for each Service, so one named eddyline-kafka makes EDDYLINE_KAFKA_PORT.
_SERVICE_VARIABLE = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_SERVICE_ADDRESS = ("tcp://", "udp://", "sctp://")


class Setting(NamedTuple):
    name: str
    annotation: Any
    default: Any
    required: bool
    kind: types.Type  # without its None
    description: str
    extra: dict[str, Any]

    @property
    def variable(self) -> str:
        return f"EDDYLINE_{self.name.upper()}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.kind, types.VarTupleType)

    @property
    def is_table(self) -> bool:
        return isinstance(self.kind, types.DictType)


def settings_of(sections: Iterable[Section]) -> Iterator[Setting]:
    for section in sections:
        for field in msgspec.structs.fields(section):
            bare, *_, meta = get_args(field.type)
            kind = types.type_info(bare)
            kind = kind.types[0] if isinstance(kind, types.UnionType) else kind
            description, extra = meta.description, meta.extra or {}
            yield Setting(field.name, field.type, field.default, field.required, kind, description, extra)


def add_flags(parser: argparse.ArgumentParser, sections: Iterable[Section]) -> None:
    for setting in settings_of(sections):
        options: dict[str, Any] = {"help": _help(setting).replace("%", "%%")}
        if isinstance(setting.kind, types.LiteralType):
            options["metavar"] = "{" + ",".join(map(str, setting.kind.values)) + "}"
        if setting.extra.get("positional"):
            options.setdefault("metavar", setting.name.upper())
            parser.add_argument(setting.name, nargs="?", **options)
            continue
        if isinstance(setting.kind, types.BoolType):
            options["action"] = argparse.BooleanOptionalAction
        elif setting.is_table:
            options |= {"action": "append", "metavar": "NAME=VALUE"}
        elif setting.is_list:
            options["action"] = "append"
        parser.add_argument(flag(setting.name), **options)
    parser.add_argument("--config", metavar="FILE", help="a TOML file of these settings")


def _help(setting: Setting) -> str:
    if setting.is_list or setting.is_table:
        return f"{setting.description} (may be repeated)"
    if setting.required or setting.default is None or setting.default is False:
        return setting.description
    return f"{setting.description} (default: {setting.default})"


def load(sections: Iterable[Section], flags: argparse.Namespace, known: set[str]) -> list[msgspec.Struct]:
    """One filled struct per section. `known` names all commands' settings, since they may share a file."""
    file = _read_file(flags.config or os.environ.get("EDDYLINE_CONFIG"), known)
    variables = _read_variables(known)
    filled = []
    for section in sections:
        values = {}
        for setting in settings_of([section]):
            value = _choose(setting, getattr(flags, setting.name), variables, file.get(setting.name))
            if value is not None:
                values[setting.name] = _convert(setting, value)
            elif setting.required:
                raise UsageError(f"{_label(setting)} is required: {setting.description}")
        filled.append(section(**values))
    return filled


def _read_variables(known: set[str]) -> dict[str, str]:
    """Of the unknown ones, only near misses are refused: others may be meant for another program."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("EDDYLINE_")
        and not _SERVICE_VARIABLE.fullmatch(name)
        and not (name.endswith("_PORT") and value.startswith(_SERVICE_ADDRESS))
    }
    for name, value in variables.items():
        secrets.hide_in_arguments([f"{name}={value}"])
    names = {name.removeprefix("EDDYLINE_").lower() for name in variables}
    for name in sorted(names - known):
        for close in get_close_matches(name, known, 1, cutoff=0.87):
            raise UsageError(
                f"EDDYLINE_{name.upper()} is not a setting; did you mean EDDYLINE_{close.upper()}?"
            )
    return variables


def _read_file(path: str | None, known: set[str]) -> dict[str, Any]:
    if not path:
        return {}
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the settings in {path}: {error}") from error
    table = {name.replace("-", "_"): value for name, value in table.items()}
    for name in sorted(table.keys() - known):
        hint = "".join(f"; did you mean {close}?" for close in get_close_matches(name, known, 1))
        raise UsageError(f"{path} has an unknown setting, {name}{hint}")
    return table


def _choose(setting: Setting, from_flag: Any, variables: dict[str, str], from_file: Any) -> Any:
    if setting.extra.get("flag_only"):
        return from_flag
    if setting.is_table:
        return _merge_table(setting, from_flag or [], variables, from_file or {})
    given = from_flag if from_flag is not None else variables.get(setting.variable) or None
    if given is None and isinstance(from_file, list):
        return from_file[0] if len(from_file) == 1 and not setting.is_list else from_file
    given = from_file if given is None else given
    if setting.is_list and isinstance(given, str | list):
        text = given if isinstance(given, str) else ",".join(given)
        return [item.strip() for item in text.split(",") if item.strip()]
    return given


def _merge_table(
    setting: Setting, pairs: list[str], variables: dict[str, str], from_file: Any
) -> dict[str, str]:
    if not isinstance(from_file, dict) or not all("=" in pair for pair in pairs):
        raise UsageError(f"{flag(setting.name)} takes NAME=VALUE, or a table in the settings file")
    prefix = f"{setting.variable}_"
    table = dict(_flatten(from_file))
    for variable, value in variables.items():
        if variable.startswith(prefix) and value:
            words = variable.removeprefix(prefix).lower().split("__")
            table["_".join(word.replace("_", ".") for word in words)] = value
    table.update(pair.partition("=")[::2] for pair in pairs)
    for name, value in table.items():
        if secrets.is_secret(name):
            secrets.hide(value)
    return table


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    # TOML reads an unquoted sasl.username as a table within a table.
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else str(value)


def _convert(setting: Setting, value: Any) -> Any:
    if setting.extra.get("secret"):
        secrets.hide(str(value))
    try:
        return msgspec.convert(value, setting.annotation, strict=False)
    except msgspec.ValidationError as error:
        expected = str(error).replace("`", "").replace(" | null", "")
        if isinstance(setting.kind, types.LiteralType):
            expected = "choose from " + ", ".join(map(str, setting.kind.values))
        elif "regex" in expected:
            expected = "a Kafka name has up to 200 letters, digits, dots, hyphens and underscores"
        raise UsageError(f"{_label(setting)} cannot be {value!r}: {expected}") from error


def _label(setting: Setting) -> str:
    return setting.name.upper() if setting.extra.get("positional") else flag(setting.name)
