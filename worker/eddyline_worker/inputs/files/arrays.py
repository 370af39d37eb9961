"""Parquet, Arrow, .npy and .xlsx files."""

import base64
import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files.blocks import Block, ColumnBlock, MessageBlock
from eddyline_worker.inputs.layout import BARE, listing
from eddyline_worker.inputs.limits import MAX_FEATURES

BLOCK_VALUES = 2**18


def read_parquet(path: Path) -> Iterator[tuple[Block, float]]:
    # Unbuffered, a column would be loaded a whole row group at a time, however large that is.
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        if (total := file.metadata.num_rows) == 0:
            return
        first = file.metadata.row_group(0)
        values = sum(first.column(i).num_values for i in range(first.num_columns))
        size = min(max(BLOCK_VALUES * first.num_rows // max(values, 1), 256), 2**14)
        done = 0
        for batch in file.iter_batches(size, use_threads=False):
            done += len(batch)
            yield ColumnBlock(_plain(batch)), done / total


def read_arrow(path: Path) -> Iterator[tuple[Block, float]]:
    """A Feather file is an Arrow stream behind eight bytes."""
    with pa.OSFile(str(path)) as file:
        file.seek(8 if file.read(6) == b"ARROW1" else 0)
        for batch in pa.ipc.open_stream(file):
            for start in range(0, len(batch), 2**14):
                yield ColumnBlock(_plain(batch[start : start + 2**14])), file.tell() / file.size()


def workbook_as_csv(path: Path, name: str | None) -> Iterator[bytes]:
    """A sheet has titles, notes and totals just as its CSV export would, so it is read as that."""
    import openpyxl  # slow to import

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like
    try:
        with (
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            sheets = [
                sheet for sheet in book.worksheets if sheet.title == name or (not name and _is_used(sheet))
            ]
            sheets = sheets or ([] if name else book.worksheets[:1])
            if len(sheets) != 1:
                raise UsageError(
                    f"set --sheet to one of {listing([it.title for it in sheets or book.worksheets])}"
                )
            sheets[0].reset_dimensions()  # what a workbook says of its size is often wrong
            rows, width = sheets[0].values, 0
            while some := list(islice(rows, 1000)):
                width = width or max(
                    place + 1 for row in [(0,), *some] for place, it in enumerate(row) if it is not None
                )
                text = io.StringIO()
                padded = ([*row[:width], *[None] * (width - len(row))] for row in some if row)
                csv.writer(text, delimiter="\t").writerows(padded)
                yield text.getvalue().encode(errors="replace")
    except (KeyError, ValueError, TypeError, SyntaxError):
        raise UsageError("the workbook is damaged") from None


def _is_used(sheet: Any) -> bool:
    """A sheet with fewer rows holds notes at most."""
    rows = islice(sheet.iter_rows(values_only=True), 100)
    return bool(sheet.sheet_state == "visible") and sum(any(it is not None for it in row) for row in rows) > 2


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch in types that JSON has."""
    if len(set(batch.schema.names)) < batch.num_columns:
        raise UsageError("two columns have the same name")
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
    return (
        pa.string() if pa.types.is_temporal(kind) or kind in (pa.large_string(), pa.string_view()) else kind
    )


def read_npy(path: Path, settings: InputSettings) -> Iterator[tuple[Block, float]]:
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
        yield _npy_block(rows, settings), (start + len(rows)) / len(array)


def _map(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError:
        raise UsageError("the array is cut short, or holds Python objects rather than numbers") from None
    return array


def _npy_block(rows: NDArray[Any], settings: InputSettings) -> Block:
    if rows.dtype.names:
        native = rows.astype(rows.dtype.newbyteorder("="))
        columns = {name: pa.array(native[name].tolist()) for name in rows.dtype.names}
        return ColumnBlock(_plain(pa.record_batch(columns)))
    rows = rows.reshape(len(rows), -1)
    if settings.format == "json":
        vectors = pa.FixedSizeListArray.from_arrays(rows.astype(np.float64).ravel(), rows.shape[1])
        return ColumnBlock(_plain(pa.record_batch({BARE[0]: vectors})))
    with np.errstate(over="ignore"):  # it becomes infinite, and is rejected
        packed = [row.tobytes() for row in rows.astype("<f4")]
    return MessageBlock(packed if settings.format == "float32" else list(map(base64.b64encode, packed)))
