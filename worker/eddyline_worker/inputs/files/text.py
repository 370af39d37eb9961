"""CSV, TSV and their relatives."""

import codecs
import io
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from eddyline.arrays import Floats
from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.documents import parse_json
from eddyline_worker.inputs.files.blocks import UNREAD, Block, BrokenRow, ColumnBlock, floats
from eddyline_worker.inputs.files.dialect import Dialect, find_dialect
from eddyline_worker.inputs.files.numerals import is_missing, looks_numeric, parse_numbers
from eddyline_worker.inputs.layout import USUAL_IDS, Field

BLOCK_BYTES = 2**21
UNCLOSED_QUOTE = f"a quote is never closed, or a row is over the limit of {BLOCK_BYTES >> 20} MiB"

Piece: TypeAlias = pa.RecordBatch | BrokenRow


@dataclass
class TextBlock(ColumnBlock):
    """Columns of text, which are converted only as they are needed. One bad cell spoils only its own row."""

    dialect: Dialect
    verbatim: set[str]  # the id and key columns, where 007 is not 7

    def cells(self, name: str) -> list[Any]:
        texts = pc.utf8_trim_whitespace(self.batch[name])
        is_whole = pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,17})$")
        if name in self.verbatim:
            return _overlay(texts.to_pylist(), is_whole, texts, pa.int64())
        if name in self.dialect.text_columns:
            return [_as_array(cell) if cell and cell[0] == "[" else cell for cell in texts.to_pylist()]
        numbers, bad = parse_numbers(texts, self.dialect.decimal)
        cells = _overlay(numbers.to_pylist(), is_whole, texts, pa.int64())
        return cells if bad is None else _overlay(cells, bad, texts, pa.string())

    def numbers(self, field: Field) -> Floats:
        name = field.path[0]
        if name in self.verbatim or name in self.dialect.text_columns:
            return np.full((len(self), field.width), UNREAD)
        numbers, bad = parse_numbers(self.batch[name], self.dialect.decimal)
        return (floats(numbers) if bad is None else np.where(bad, UNREAD, floats(numbers)))[:, None]


def _as_array(cell: str) -> object:
    """pandas saves a column of lists, such as embeddings, as their JSON."""
    try:
        array = parse_json(cell.encode())
    except BadInput:
        return cell
    return array if isinstance(array, list) and set(map(type, array)) <= {int, float, type(None)} else cell


def _overlay(cells: list[Any], mask: pa.Array, texts: pa.Array, kind: pa.DataType) -> list[Any]:
    """Replace the cells under the mask by their text, read as `kind`."""
    rows = np.flatnonzero(mask.fill_null(False)).tolist()
    for row, value in zip(rows, texts.filter(mask).cast(kind).to_pylist(), strict=True):
        cells[row] = value
    return cells


class _Rewound(io.RawIOBase):
    """A stream with its head put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def read_text_table(
    stream: io.BufferedIOBase, settings: InputSettings, options: FileSettings
) -> Iterator[Block]:
    head = stream.read(BLOCK_BYTES)
    try:
        text = codecs.getincrementaldecoder(options.encoding)().decode(head).removeprefix("\ufeff")
        if "\0" in text[:16]:  # UTF-16 with no byte-order mark
            raise UnicodeError
        dialect = find_dialect(text if len(head) < BLOCK_BYTES else _whole_lines(text), options)
        verbatim = {*([settings.id_field] if settings.id_field else USUAL_IDS), options.key_field or ""}
        for rows in _without_totals(_rows(_Rewound(head, stream), dialect, options.encoding)):
            yield rows if isinstance(rows, Block) else TextBlock(rows, options.key_field, dialect, verbatim)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            hint = "set --encoding, for example to cp1252 or utf-16"
            raise UsageError(f"this is not {options.encoding} text; {hint}") from None
        if "straddl" in str(error):
            raise UsageError(UNCLOSED_QUOTE) from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise


def _whole_lines(text: str) -> str:
    end = max(text.rfind("\n"), text.rfind("\r"))
    if end < 0:
        raise UsageError(f"a row is over the limit of {BLOCK_BYTES >> 20} MiB")
    return text[:end]


def _rows(stream: io.RawIOBase, dialect: Dialect, encoding: str) -> Iterator[Piece]:
    """Batches of rows, with each ragged row in its place between them."""
    ragged: deque[Any] = deque()

    def note(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    reader = csv.open_csv(
        stream,
        csv.ReadOptions(
            use_threads=False,  # or ragged rows would come without their numbers
            block_size=BLOCK_BYTES,
            skip_rows=dialect.skip_lines,
            column_names=dialect.names,
            encoding=encoding,
        ),
        csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=note),
        csv.ConvertOptions(
            column_types=dict.fromkeys(dialect.names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    number = dialect.skip_lines + 1  # the number of the next row
    for batch in reader:
        for cell in _cells_of_several_lines(batch):
            _check_quotes(cell, dialect)
        while ragged and ragged[0].number <= number + len(batch):
            before = ragged[0].number - number
            yield from _without_blanks(batch[:before])
            yield from _broken(ragged.popleft(), dialect)
            batch, number = batch[before:], number + before + 1
        yield from _without_blanks(batch)
        number += len(batch)
    for row in ragged:
        yield from _broken(row, dialect)


def _cells_of_several_lines(batch: pa.RecordBatch) -> Iterator[str]:
    for column in batch.columns:
        if b"\n" in bytes(column.buffers()[2] or b""):  # far quicker than looking in each cell
            yield from column.filter(pc.match_substring(column, "\n")).to_pylist()


def _check_quotes(text: str, dialect: Dialect) -> None:
    """A stray quote silently swallows the rows below it, up to the next quote or the end of the file."""
    numeric = [place for place, name in enumerate(dialect.names) if name not in dialect.text_columns]

    def is_a_row(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(dialect.separator)]
        given = [cells[place] for place in numeric if place < len(cells) and not is_missing(cells[place])]
        return len(cells) >= len(dialect.names) and bool(given) and all(map(looks_numeric, given))

    # One line of prose may happen to look like a row, but hardly like a row of several numbers.
    if sum(map(is_a_row, text.splitlines()[1:50])) * len(numeric) >= 2:
        raise UsageError(UNCLOSED_QUOTE)


def _without_totals(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Reject a spreadsheet's last row if it holds totals, which would look like one huge record."""
    last = None
    for piece in pieces:
        if last is not None:
            yield last
        last = piece
    if isinstance(last, pa.RecordBatch):
        cells = [column[-1].as_py() or "" for column in last.columns]
        if cells[0].strip(" :").lower() in ("total", "totals", "grand total", "sum"):
            yield from _without_blanks(last[:-1])
            last = BrokenRow(",".join(cells), "the last row holds totals")
    if last is not None:
        yield last


def _without_blanks(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Spreadsheets save an empty row as a run of separators. In a single column that is an empty line."""
    if all(column.null_count for column in batch.columns):
        batch = batch.filter(np.any([column.is_valid() for column in batch.columns], axis=0))
    if len(batch):
        yield batch


def _broken(row: csv.InvalidRow, dialect: Dialect) -> Iterator[BrokenRow]:
    _check_quotes(row.text, dialect)
    if row.text.strip(f"{dialect.separator} \t\x1a") and not row.text.startswith("#"):
        yield BrokenRow(row.text, f"the row has {row.actual_columns} cells, not {row.expected_columns}")
