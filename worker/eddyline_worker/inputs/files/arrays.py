"""Parquet and .npy files."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files.blocks import Block, ColumnBlock, MessageBlock
from eddyline_worker.inputs.layout import BARE
from eddyline_worker.inputs.limits import MAX_FEATURES

BLOCK_VALUES = 2**18


def read_parquet(path: Path, options: FileSettings) -> Iterator[tuple[Block, float]]:
    # Unbuffered, a column would be loaded a whole row group at a time, however large that is.
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        names, total = file.schema_arrow.names, file.metadata.num_rows
        if len(set(names)) < len(names):
            raise UsageError("two columns have the same name")
        if total == 0:
            return
        first = file.metadata.row_group(0)
        values = sum(first.column(i).num_values for i in range(first.num_columns))
        size = min(max(BLOCK_VALUES * first.num_rows // max(values, 1), 256), 2**14)
        done = 0
        for batch in file.iter_batches(size, use_threads=False):
            done += len(batch)
            yield ColumnBlock(_plain(batch), options.key_field), done / total


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch in types that JSON has."""
    columns = []
    for column in batch.columns:
        if pa.types.is_timestamp(column.type):  # in UTC, which needs no table of time zones
            column = column.cast(pa.timestamp(column.type.unit))
        if pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
            column = column.cast(pa.string()).cast(pa.float64())
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        columns.append(column.cast(_plain_type(column.type)))
    return pa.record_batch(columns, names=batch.schema.names)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    return pa.string() if pa.types.is_temporal(kind) else kind


def read_npy(path: Path, settings: InputSettings, options: FileSettings) -> Iterator[tuple[Block, float]]:
    array = _map(path)
    width = len(array.dtype.names or ()) or (array.shape[1] if array.ndim == 2 else 1)
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)) or width == 0:
        raise UsageError(f"the array's shape is {array.shape}, not (rows, features)")
    if width > MAX_FEATURES:
        raise UsageError(f"{width} features are over the limit of {MAX_FEATURES}")
    if array.dtype.kind not in ("iufV" if settings.format == "json" else "iuf"):
        raise UsageError(f"the array holds {array.dtype.name}, not numbers")
    size = min(BLOCK_VALUES // width, 2**14)
    for start in range(0, len(array), size):
        # A new map for each block, or every page that was read would count towards our memory.
        rows = np.array(_map(path)[start : start + size])
        yield _npy_block(rows, settings, options), (start + len(rows)) / len(array)


def _map(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError:
        raise UsageError("the array is cut short, or holds Python objects rather than numbers") from None
    return array


def _npy_block(rows: NDArray[Any], settings: InputSettings, options: FileSettings) -> Block:
    if rows.dtype.names:
        native = rows.astype(rows.dtype.newbyteorder("="))
        columns = {name: pa.array(native[name].tolist()) for name in rows.dtype.names}
        return ColumnBlock(_plain(pa.record_batch(columns)), options.key_field)
    if options.key_field is not None:
        raise UsageError("--key-field needs named columns, and this array has none")
    rows = rows.reshape(len(rows), -1)
    if settings.format == "json":
        vectors = pa.FixedSizeListArray.from_arrays(rows.astype(np.float64).ravel(), rows.shape[1])
        return ColumnBlock(_plain(pa.record_batch({BARE[0]: vectors})), None)
    with np.errstate(over="ignore"):  # it becomes infinite, and is rejected
        packed = [row.tobytes() for row in rows.astype("<f4")]
    return MessageBlock(packed if settings.format == "float32" else list(map(base64.b64encode, packed)))
