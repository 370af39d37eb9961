"""Picks the features from a sample: those that --features names, or else all the measurements."""

import re

from eddyline.non_features import why_not_a_measurement
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.inputs.layout import BARE, Field, Path, describe_left_out, dotted, listing
from eddyline_worker.inputs.sample import Sample, Unsettled

EMBEDDING_LENGTH = 32  # numbers that stand beside an array this long describe it, and are not part of it

LeftOut = dict[Path, str]


def choose(sample: Sample, settings: InputSettings, reserved: set[Path]) -> tuple[list[Field], LeftOut]:
    """The features in order, and the fields that were passed over. `reserved` have other jobs."""
    # Sorting makes the order of the fields in a message irrelevant.
    paths = sorted(sample.values, key=_natural_order)
    free = [path for path in paths if path not in reserved]
    left_out: LeftOut = {}
    if not settings.features:
        return _infer(sample, free, left_out), left_out
    fields: list[Field] = []
    for pattern in settings.features:
        if exact := [path for path in paths if dotted(path) == pattern and any(_given(sample, path))]:
            fields.append(_named(sample, exact[0], base64=settings.format == "base64"))
        else:
            fields += _matching(sample, pattern, free, left_out)
    chosen = {field.path: field for field in fields}
    return list(chosen.values()), {path: why for path, why in left_out.items() if path not in chosen}


def _given(sample: Sample, path: Path) -> list[bool]:
    return [value is not None for value in sample.values[path]]


def _named(sample: Sample, path: Path, base64: bool) -> Field:
    packed = base64 or any(isinstance(value, bytes) for value in sample.values[path])
    shape = sample.shape(path, base64=packed)
    if isinstance(shape, str):
        hint = "; for packed float32, set --format base64" if shape == "text" and not base64 else ""
        raise Unsettled(f"--features {listing([dotted(path)])} is not numeric ({shape}){hint}")
    return shape


def _matching(sample: Sample, pattern: str, paths: list[Path], left_out: LeftOut) -> list[Field]:
    """The measurements that match a wildcard, or that lie inside the object of this name."""
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    matches = [path for path in paths if re.fullmatch(rf"{expression}(\..*)?", dotted(path), re.DOTALL)]
    if not matches:
        raise sample.no_match(pattern, "--features")
    if [dotted(path) for path in matches] == [pattern]:
        return [Field(matches[0])]  # named outright, and null so far
    if fields := _measurements(sample, matches, left_out):
        return fields
    raise Unsettled(f"--features {listing([pattern])} matches no measurement: {_reasons(left_out)}")


def _infer(sample: Sample, paths: list[Path], left_out: LeftOut) -> list[Field]:
    body = sample.body()
    fields = _measurements(sample, [path for path in paths if path[: len(body)] == body], left_out)
    if not fields:
        raise Unsettled(f"found no measurements, only {_reasons(left_out)}; see --features and --filter")
    labelled = [field for field in fields if field.path[len(body) :][:1] == BARE]
    if any(field.length or len(field.path) > len(body) + 1 for field in labelled):
        kept, why = labelled, "beside features"
    else:
        kept = [field for field in fields if field.width >= EMBEDDING_LENGTH] or fields
        why = "beside an embedding"
    left_out.update(dict.fromkeys((field.path for field in set(fields) - set(kept)), why))
    return kept


def _measurements(sample: Sample, paths: list[Path], left_out: LeftOut) -> list[Field]:
    fields = []
    for path in paths:
        verdict = _as_measurement(sample, path)
        if isinstance(verdict, Field):
            fields.append(verdict)
        else:
            left_out[path] = verdict
    return fields


def _as_measurement(sample: Sample, path: Path) -> Field | str:
    if not sample.is_common(path):
        return "absent from most records"
    shape = sample.shape(path)
    if isinstance(shape, str) or shape.length is not None:
        return shape
    if sample.is_the_key(path):
        return "the key"
    numbers = sample.numbers(path)
    return (why_not_a_measurement(path[-1], numbers) or shape) if len(numbers) else "always empty"


def _reasons(left_out: LeftOut) -> str:
    return describe_left_out([(dotted(path), why) for path, why in left_out.items()]) or "the id and time"


def _natural_order(path: Path) -> tuple[list[str], Path]:
    """x2 comes before x10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), key.casefold()) for key in path], path
