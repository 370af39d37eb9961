"""Says what one field of a sample holds: a number, an array, a category, or nothing of use."""

import base64
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from eddyline.arrays import Floats
from eddyline.non_features import why_not_a_category, why_not_categories
from eddyline.table import text_of
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.envelopes.steps import parse_text
from eddyline_worker.inputs.formats.documents import unpacked
from eddyline_worker.inputs.inference.sample import Unsettled
from eddyline_worker.inputs.layout import Field, Path, dotted
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_FEATURES
from eddyline_worker.inputs.numerals import MARKS, decimal_mark, is_missing, is_numeral, parse_numeral
from eddyline_worker.inputs.values import as_number, kind_of

EMBEDDING_LENGTH = 32  # numbers that stand beside an array this long describe it, and are not part of it
SHAPE_KEYS = ("shape", "dims")

NUMBER, TEXT = "a number", "text"
# These reasons mean that there are numbers which could not be read.
VARIES = "varies in type or length"
RECORDS = "a list of records; see --rows-field"
SEVERAL_UNITS = "numbers in several units"
DOUBTFUL_MARK = "numbers such as 1,234; set --decimal"
NO_SCALE = "decimals without their scale; send the schema, or set decimal.handling.mode=double"
NO_SIZE = f"a sparse vector without its size, or over the limit of {MAX_FEATURES}"
NO_TENSOR = "the shape of a tensor that cannot be read"
TOO_DEEP = f"nested over the limit of {MAX_DEPTH} levels"
UNREAD = {VARIES, RECORDS, SEVERAL_UNITS, DOUBTFUL_MARK, NO_SCALE, NO_SIZE, NO_TENSOR, TOO_DEEP}

_CODE_NAME = re.compile(r"(code|status|version|zip|type|class|label|category)$", re.I)


def shape_of(
    path: Path, values: Collection[Any], settings: InputSettings, named: bool = False
) -> Field | str:
    """The field, or why it cannot be watched. One that --features names is a number if it can be."""
    codes = settings.missing_values
    given = [
        value for value in values if not (isinstance(value, str) and (is_missing(value) or value in codes))
    ]
    texts = [value for value in given if isinstance(value, str)]
    shapes = Counter(_shape(value, named, settings.format == "base64") for value in given)
    if not shapes:
        return Field(path, kind="number" if named else "category")
    shape, count = shapes.most_common(1)[0]
    if shapes.keys() <= {NUMBER, TEXT, "true or false"} and (shape != NUMBER or 2 * count <= len(given)):
        is_scalar = shapes.keys() != {"true or false"}
        return _as_category(path, given) if is_scalar else Field(path, kind="category")
    if 2 * count <= len(given):
        return VARIES
    if isinstance(shape, int):
        if shape > MAX_FEATURES:
            raise too_wide(shape)
        return Field(path, shape)
    if shape != NUMBER:
        return shape
    field = _spelled(path, texts, settings)
    is_mixed = len(texts) == len(given) or 10 * shapes[TEXT] > len(given)
    if not named and is_mixed and _are_codes(field, texts, given):
        return _as_category(path, given)
    return field


def numbers_of(field: Field, values: Collection[Any]) -> Floats:
    """NaN for whatever is no finite number."""
    numbers = np.array(
        [value if type(value) is float else as_number(value, field) for value in values], float
    )
    return np.where(np.isfinite(numbers), numbers, np.nan)


def has_numbers(value: Any, depth: int = MAX_DEPTH) -> bool:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value[:64]
        return depth > 0 and any(has_numbers(item, depth - 1) for item in items)
    if isinstance(value, str):
        return is_numeral(value) or has_numbers(parse_text(value), depth - 1)
    return value is not None and as_number(value) is not None


def too_wide(count: int) -> Unsettled:
    return Unsettled(f"{count} features are over the limit of {MAX_FEATURES}")


def are_decimals(values: Collection[Any]) -> bool:
    """Whether these are short runs of bytes in base64, as Debezium writes a DECIMAL."""
    with suppress(TypeError, ValueError):
        is_short = all(len(base64.b64decode(value, validate=True)) <= 16 for value in values)
        return is_short and any(
            value.endswith("=") or value.startswith("AA") or "+" in value for value in values
        )
    return False


def _shape(value: object, unpack: bool, base64: bool) -> int | str:
    """The length of an array of numbers, or a word for anything else."""
    if type(value) is float:
        return NUMBER
    with suppress(BadInput):
        value = unpacked(value, base64) if unpack else value
    if isinstance(value, dict):
        return TOO_DEEP
    if not isinstance(value, list):
        return NUMBER if isinstance(value, str) and is_numeral(value) else kind_of(value)
    if value and isinstance(value[0], list | dict):
        return RECORDS
    one_of_each_type = dict(zip(map(type, value), value, strict=True)).values()
    numeric = value and all(as_number(item, Field(("",))) is not None for item in one_of_each_type)
    return len(value) if numeric else "not a list of numbers"


def _spelled(path: Path, texts: list[str], settings: InputSettings) -> Field | str:
    try:
        mark = MARKS.get(settings.decimal) or decimal_mark(dict.fromkeys(texts)) or "."
    except UsageError:
        return DOUBTFUL_MARK
    units = Counter(parsed[1] for text in texts if (parsed := parse_numeral(text, mark)) and parsed[1])
    unit, count = units.most_common(1)[0] if units else ("", 0)
    return SEVERAL_UNITS if count < 0.98 * units.total() else Field(path, decimal=mark, unit=unit)


def _are_codes(field: Field | str, texts: list[str], given: list[Any]) -> bool:
    """Text that is a number in form only, such as "404", "007", "5G" or a telephone number."""
    if isinstance(field, str):
        return field == SEVERAL_UNITS and (
            len(set(texts)) <= 12 or not any(re.search("[., ]", t) for t in texts)
        )
    numbers = numbers_of(field, given)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if _CODE_NAME.search(field.name) or any(re.fullmatch(r"0\d+|\+\d{8,}", text) for text in texts):
        return True
    if not len(distinct) or any(re.search("[.,]", text) for text in texts) or (distinct % 1).any():
        return False
    is_few = 4 * len(distinct) <= len(given) and len(distinct) <= (
        12 if np.ptp(distinct) > 3 * len(distinct) else 4
    )
    return bool(is_few or (why_not_a_category(field.name) == "personal" and distinct.min() >= 1e6))


def _as_category(path: Path, given: list[Any]) -> Field | str:
    has_numbers = any(type(value) in (int, float) for value in given)
    why = why_not_categories(dotted(path), [text_of(value) for value in given])
    return why or Field(path, kind="code" if has_numbers else "category")
