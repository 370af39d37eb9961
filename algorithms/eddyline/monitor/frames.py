"""Reads a data frame by its columns' names and types."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eddyline.arrays import Floats
from eddyline.monitor.hashing import hash_ids
from eddyline.monitor.schema import Declared
from eddyline.non_features import why_not_a_category, why_not_a_measurement
from eddyline.table import Column, Others, Table, encode_categories

_NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
_TEXT = pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_boolean


def read_frame(frame: Any, declared: Declared) -> tuple[Table, Declared]:
    """Also returns what is declared now. Unless features were named, the first frame's numbers are."""
    columns = _columns(frame)
    kinds = {name: _kind(name, column, declared) for name, column in columns.items()}
    if declared.features is None and len(frame):
        declared = _declare(columns, kinds, declared)
    features = declared.features or []
    if features and len(features) == len(columns) and not columns.keys() & set(features):
        # The model's names did not come from such a frame, so only the order can match them.
        columns, kinds = dict(zip(features, columns.values(), strict=True)), dict.fromkeys(features, "number")
    if features and not columns.keys() & set(features):
        raise ValueError(f"the frame has none of this model's features, such as {features[0]!r}")
    X, texts = np.full((len(frame), len(features)), np.nan), dict[int, str]()
    for j, name in enumerate(features):
        if kinds.get(name) == "number":
            X[:, j] = _numbers(columns.pop(name))
    rest = tuple(Column(name, kind) for name in sorted(columns) if (kind := kinds[name]) not in ("id", None))
    values = np.empty((len(frame), len(rest)))
    for k, (name, kind) in enumerate(rest):
        values[:, k] = _numbers(columns[name]) if kind == "number" else _codes(columns[name], texts)
    id_name = min(
        (name for name in columns if kinds[name] == "id"), key=lambda name: (len(name), name), default=None
    )
    ids = None if id_name is None else hash_ids(columns[id_name].to_pylist())
    return Table(X, Others(rest, values, texts), ids), declared


def _columns(frame: Any) -> dict[str, pa.Array]:
    """Any frame that pyarrow can read will do. Columns with no names of their own are x0, x1 and so on."""
    labels = list(getattr(frame, "column_names", frame.columns))
    names = [f"x{label}" if isinstance(label, int) else str(label) for label in labels]
    if len(set(names)) < len(names):
        raise ValueError("two columns of the frame have the same name")
    columns = {}
    for name, label in zip(names, labels, strict=True):
        try:
            column = frame[label]
            column = column if isinstance(column, pa.ChunkedArray) else pa.array(column, from_pandas=True)
        except pa.ArrowException as error:
            raise ValueError(f"the column {name!r} mixes types, or has one that cannot be read") from error
        columns[name] = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return columns


def _kind(name: str, column: pa.Array, declared: Declared) -> Any:
    """None for a column that cannot be watched, such as one of times."""
    is_numeric = any(test(column.type) for test in _NUMERIC)
    if name in declared.categories and not pa.types.is_nested(column.type):
        return "category"
    if name in (declared.features or ()) and (is_numeric or pa.types.is_boolean(column.type)):
        return "number"
    if is_numeric:
        # By the name and one value, so that the size of a frame does not matter.
        first = _numbers(column.drop_null()[:1])
        why = why_not_a_measurement(name, first) if len(first) and name not in declared.watch else None
        return "number" if why is None or name in declared.counters else "id" if why == "id" else None
    if pa.types.is_dictionary(column.type) or any(test(column.type) for test in _TEXT):
        return "id" if why_not_a_category(name) == "id" else "category"
    return "number" if pa.types.is_null(column.type) else None


def _declare(columns: dict[str, pa.Array], kinds: dict[str, Any], declared: Declared) -> Declared:
    empty = [name for name, column in columns.items() if pa.types.is_null(column.type)]
    watch = list(dict.fromkeys([*declared.watch, *empty]))
    features = [name for name, kind in kinds.items() if kind == "number" and name not in watch]
    if not features and "category" not in kinds.values():
        raise ValueError("the frame has no column of numbers or categories to cluster by")
    return Declared(features, declared.categories, watch, declared.counters)


def _numbers(column: pa.Array) -> Floats:
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _codes(column: pa.Array, texts: dict[int, str]) -> Floats:
    encoded = pc.dictionary_encode(column)
    codes = np.append(encode_categories(encoded.dictionary.to_pylist(), texts), np.nan)
    values: Floats = codes[encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    return values
