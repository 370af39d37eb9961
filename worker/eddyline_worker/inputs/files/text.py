"""CSV, TSV and their relatives."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from eddyline.arrays import Floats
from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.envelopes.steps import parse_text
from eddyline_worker.inputs.files.blocks import Block, BrokenRow, ColumnBlock, floats
from eddyline_worker.inputs.files.dialect import Dialect, find_dialect, with_tabs
from eddyline_worker.inputs.files.streams import Stream, whole_lines
from eddyline_worker.inputs.layout import USUAL_IDS
from eddyline_worker.inputs.numerals import MISSING, is_missing, looks_numeric, parse_numeral
from eddyline_worker.inputs.records import matches

BLOCK_BYTES = 2**21
UNCLOSED_QUOTE = f"a quote is never closed, or a row is over the limit of {BLOCK_BYTES >> 20} MiB"
_BOOLEANS = {"true": True, "false": False}

Piece: TypeAlias = pa.RecordBatch | BrokenRow


@dataclass
class TextBlock(ColumnBlock):
    """Columns of text, which are converted only as they are needed. One bad cell spoils only its own row."""

    dialect: Dialect
    verbatim: tuple[str, ...]  # the id and key columns, which are text or whole numbers
    codes: tuple[str, ...]  # patterns for the categories, where 007 is not 7

    def plain(self, name: str, column: pa.Array) -> list[Any]:
        texts = pc.utf8_trim_whitespace(column)
        if name in self.verbatim:
            cells: list[Any] = texts.to_pylist()
        elif name in self.dialect.text_columns:
            return [cell and _text_cell(cell) for cell in texts.to_pylist()]
        elif (numbers := self.numbers(name, texts)) is not None:
            cells = pa.array(numbers, from_pandas=True).to_pylist()
        else:
            cells = [self._number_cell(cell) if cell else None for cell in texts.to_pylist()]
        if matches(self.codes, name):
            _overlay(cells, texts, r"^0\d+$", pa.string())
        _overlay(cells, texts, r"^(0|-?[1-9]\d{0,17})$", pa.int64())
        return cells

    def numbers(self, name: str, column: pa.Array) -> Floats | None:
        """The usual spellings, without a call for each cell. Adding zero makes -0.0 plain zero."""
        if name in self.dialect.text_columns or name in self.verbatim or matches(self.codes, name):
            return None
        if self.dialect.decimal != ",":
            with suppress(pa.ArrowInvalid):
                return floats(column) + 0.0
        text = pc.utf8_trim_whitespace(column)
        text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)
        if self.dialect.decimal == ",":  # a point must not then be read as a decimal point
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return floats(text) + 0.0
        return None

    def _number_cell(self, cell: str) -> object:
        parsed = parse_numeral(cell, self.dialect.decimal or ".")
        return parsed[0] + 0.0 if parsed and not parsed[1] else None if is_missing(cell) else _text_cell(cell)


def _overlay(cells: list[Any], texts: pa.Array, pattern: str, kind: pa.DataType) -> None:
    """Replace the cells whose text fits the pattern by that text, read as `kind`."""
    fits = pc.match_substring_regex(texts, pattern).fill_null(False)
    for row, value in zip(
        np.flatnonzero(fits).tolist(), texts.filter(fits).cast(kind).to_pylist(), strict=True
    ):
        cells[row] = value


def _text_cell(cell: str) -> object:
    """pandas saves a column of lists, such as embeddings, as their JSON."""
    array = parse_text(cell) if cell[0] == "[" else None
    if isinstance(array, list) and set(map(type, array)) <= {int, float, type(None)}:
        return array
    return _BOOLEANS.get(cell.lower(), cell)


def read_text_table(stream: Stream, settings: InputSettings, options: FileSettings) -> Iterator[Block]:
    chunks, head = whole_lines(stream.chunks, BLOCK_BYTES, "a row"), b""
    while len(head) < BLOCK_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    dialect = find_dialect(head.decode(), options, settings.decimal)
    chunks = chain([head], chunks)
    if gaps := dialect.gaps:
        chunks = (with_tabs(chunk.decode(), gaps).encode() for chunk in chunks)
    ids = (settings.id_field,) if settings.id_field else USUAL_IDS
    verbatim = (*ids, *filter(None, [settings.key_field]))
    try:
        for rows in _without_totals(_rows(Stream(chunks), dialect)):
            yield rows if isinstance(rows, Block) else TextBlock(rows, dialect, verbatim, settings.categories)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnicodeError from None
        if "straddl" in str(error):
            raise UsageError(UNCLOSED_QUOTE) from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise


def _rows(stream: io.RawIOBase, dialect: Dialect) -> Iterator[Piece]:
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
            yield from _data_rows(batch[:before], dialect)
            yield from _broken(ragged.popleft(), dialect)
            batch, number = batch[before:], number + before + 1
        yield from _data_rows(batch, dialect)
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
            yield from [last[:-1]] if len(last) > 1 else []
            last = BrokenRow([msgspec.json.encode(",".join(cells))], "the last row holds totals")
    if last is not None:
        yield last


def _data_rows(batch: pa.RecordBatch, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    """Spreadsheets save an empty row as a run of separators, and joined tables repeat their header."""
    columns, names = batch.columns, dialect.names
    is_spare = pc.is_in(columns[0], pa.array(dialect.annotations, pa.string()))
    if len(names) > 1:
        is_header = pc.and_(pc.equal(columns[-1], names[-1]), pc.equal(columns[-2], names[-2]))
        is_spare = pc.or_(is_spare, is_header.fill_null(False))
    if all(column.null_count for column in columns):
        is_spare = pc.or_(is_spare, np.all([column.is_null() for column in columns], axis=0))
    if len(batch) > is_spare.true_count:
        yield batch.filter(pc.invert(is_spare)) if is_spare.true_count else batch


def _broken(row: csv.InvalidRow, dialect: Dialect) -> Iterator[BrokenRow]:
    _check_quotes(row.text, dialect)
    if row.text.strip(f"{dialect.separator} \t\x1a") and not row.text.startswith(("#", "```")):
        yield BrokenRow(
            [msgspec.json.encode(row.text)],
            f"the row has {row.actual_columns} cells, not {row.expected_columns}",
        )
