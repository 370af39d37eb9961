"""Finds the table in the head of a text file: its separator, its header and its columns of numbers."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from eddyline_worker.config.input_settings import FileSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.layout import listing
from eddyline_worker.inputs.limits import MAX_FEATURES, MAX_MESSAGE_BYTES
from eddyline_worker.inputs.numerals import MARKS, Mark, decimal_mark, is_missing, is_numeral, looks_numeric

STUDIED_ROWS = 1000
_WIDE_GAP = r"[ \t]{2,}|\t"
SEPARATORS = "\t;|,"  # commas come last, so that they lose a tie: they may be decimal marks


class Dialect(NamedTuple):
    separator: str
    gaps: str | None  # runs of spaces that stand for the separator
    skip_lines: int  # everything above the first data row, the header included
    names: list[str]
    annotations: list[str]  # the first cells of lines above the header, such as #datatype
    text_columns: set[str]
    decimal: Mark | None


class Line(NamedTuple):
    start: int
    end: int  # a quoted cell may span lines
    cells: list[str]


def find_dialect(head: str, options: FileSettings, decimal: str) -> Dialect:
    skip = options.skip_lines or 0
    lines = io.StringIO(head, newline=None).readlines()[skip:]
    separator = "\t" if options.separator == "tab" else options.separator or _sniff_separator(lines)
    gaps = _gaps(lines) if separator == " " else None
    if gaps:
        lines, separator = with_tabs("".join(lines), gaps).splitlines(keepends=True), "\t"
    grid = Grid(_parse(lines, separator))
    searched = grid.lines if options.skip_lines is None else grid.lines[:1]
    header = None if options.header == "no" else grid.header(searched, certain=options.header == "yes")
    start = header.end if header else next((line.start for line in searched if grid.has_numbers(line)), 0)
    below = [line for line in grid.lines if line.start >= start][:2] if header and grid.numeric else []
    start = max([start, *(line.end for line in takewhile(grid.holds_units, below))])
    rows = [line.cells for line in grid.full if line.start >= start]
    names = _names(grid.aligned(header.cells) if header else [""] * grid.width, grid.width)
    others = set(range(grid.width)) - set(grid.numeric)
    text = {names[column] for column in others if not all(is_missing(row[column]) for row in rows)}
    numerals = (row[column] for row in rows for column in grid.numeric)
    mark = MARKS.get(decimal) or decimal_mark(dict.fromkeys(numerals), separator)
    annotations = [it.cells[0] for it in grid.lines if it.start < start and it.cells[0].startswith("#")]
    return Dialect(separator, gaps, skip + start, names, annotations, text, mark)


def _gaps(lines: list[str]) -> str | None:
    """What parts columns that are lined up with spaces. One space may lie inside a cell, as in a time."""
    rows = [line.strip() for line in lines[:STUDIED_ROWS] if line.strip()]
    if not any(re.search(r"^ |  \S", line) for line in lines[:STUDIED_ROWS][-100:]):
        return None
    cells = [re.split(_WIDE_GAP, row) for row in rows[len(rows) // 4 :]]
    joins_numbers = any(
        " " in cell and all(map(looks_numeric, cell.split())) for row in cells for cell in row
    )
    if len(set(map(len, cells))) == 1 < len(cells[0]) and not joins_numbers:
        return _WIDE_GAP
    return r"(?<!\d-\d\d)[ \t]+|[ \t]+(?!\d\d:)"


def with_tabs(text: str, gaps: str) -> str:
    trimmed = re.sub(r"(?m)^ +|(?<! ) ++(?=\r|$)", "", text)
    return re.sub(rf'("[^"\n]*")|{gaps}', lambda match: match[1] or "\t", trimmed)


def _sniff_separator(lines: list[str]) -> str:
    # Quoted text only misleads the sniffer. The later lines are clear of any title.
    bare = re.sub(r"\"[^\"]*\"|'", "", "".join(lines[:200]))
    filled = [line.strip(" ") for line in bare.split("\n") if line.strip()]
    if re.fullmatch(r"[^,]+\n(-?\d+\n)*-?\d+,\d+(\n-?\d+(,\d+)?)*", "\n".join(filled)):
        raise UsageError("set --separator to ';' if the commas are decimal marks, and otherwise to ','")
    sample = "\n".join(filled[len(filled) // 4 :][-40:])
    if (
        sum(bool(re.match(r"-?[\d.]+ {2,}-?[\d.]+\s", line)) for line in sample.split("\n"))
        > sample.count("\n") / 2
    ):
        return " "  # even if a tab comes later in the line
    sniffer = csv.Sniffer()
    regular = []
    for candidate in SEPARATORS:
        with suppress(csv.Error):
            regular.append(sniffer.sniff(sample, candidate).delimiter)
    if regular:  # decimal commas are regular too, and so are tags such as a|b
        return max(regular, key=lambda mark: sum(map(is_numeral, sample.replace(mark, "\n").split("\n"))))
    # Ragged rows defeat the sniffer, and so does a single column.
    commonest = max(SEPARATORS, key=sample.count)
    return " " if commonest not in sample and sample.count(" ") > sample.count("\n") else commonest


def _parse(lines: list[str], separator: str) -> list[Line]:
    """The first rows that are not blank."""
    csv.field_size_limit(MAX_MESSAGE_BYTES)
    reader = csv.reader(lines, delimiter=separator)
    parsed, start = [], 0
    for row in islice(reader, STUDIED_ROWS):
        cells = [cell.strip() for cell in row]
        if any(cells):
            parsed.append(Line(start, reader.line_num, cells))
        start = reader.line_num
    return parsed


class Grid:
    """The shape that most of the lines share."""

    def __init__(self, lines: list[Line]) -> None:
        if not lines:
            raise UsageError("there are no data rows")
        self.lines = lines
        self.width = Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]
        if self.width > 2 * MAX_FEATURES:
            raise UsageError(f"{self.width} columns are over the limit of {MAX_FEATURES} features")
        self.full = [line for line in lines if len(line.cells) == self.width]
        columns = zip(*(line.cells for line in (self.full[1:] or self.full)[-100:]), strict=True)
        self.numeric = [number for number, cells in enumerate(columns) if _mostly_numbers(cells)]
        self._ends_with_separator = not any(line.cells[-1] for line in self.full)

    def has_numbers(self, line: Line) -> bool:
        return len(line.cells) == self.width and any(looks_numeric(line.cells[i]) for i in self.numeric)

    def holds_units(self, line: Line) -> bool:
        """Whether a line below the header has only words above the numbers, such as units or a rule."""
        cells = [line.cells[i] for i in self.numeric if i < len(line.cells)]
        is_a_gap = all(map(is_missing, cells)) and not all(map(is_missing, line.cells))
        return not any(map(looks_numeric, cells)) and not is_a_gap

    def aligned(self, header: list[str]) -> list[str]:
        """The names, each above its column."""
        if len(header) == self.width - 1:  # R writes no name above its row names
            return [*header, ""] if self._ends_with_separator else ["", *header]
        if len(header) == self.width + 1 and header[0] == "#":
            return header[1:]
        return header[:-1] if len(header) == self.width + 1 and not header[-1] else header

    def header(self, lines: list[Line], certain: bool) -> Line | None:
        """The line above the data that names the most columns."""
        best, most = None, 0.0
        for line in lines:
            cells = self.aligned(line.cells)
            if len(cells) != self.width:
                continue
            over_numbers = [cells[column] for column in self.numeric]
            numbers = [cell for cell in over_numbers if looks_numeric(cell)]
            words = sum(not looks_numeric(cell) and not is_missing(cell) for cell in over_numbers)
            if not self.numeric or self._are_column_numbers(numbers):
                return best or line
            if not words and 2 * len(numbers) > len(self.numeric):  # the data has begun
                return best or (line if certain else None)
            named: float = sum(map(bool, cells)) + (len(line.cells) == self.width)
            if re.match(r"#\w", line.cells[0]):  # an annotation is the header only if nothing else is
                named = 0.5
            if words and (certain or 2 * words >= len(self.numeric)) and named > most:
                best, most = line, named
        return best or (lines[0] if certain else None)

    def _are_column_numbers(self, cells: list[str]) -> bool:
        """pandas calls unnamed columns 0, 1, 2 and so on. Above whole numbers, a short run may be data."""
        if len(cells) < 2 or cells != [str(number) for number in range(len(cells))]:
            return False
        return len(cells) > 3 or not all(self.full[-1].cells[i].lstrip("-").isdigit() for i in self.numeric)


def _mostly_numbers(cells: tuple[str, ...]) -> bool:
    given = [cell for cell in cells if not is_missing(cell)]
    return bool(given) and 2 * sum(map(looks_numeric, given)) >= len(given)


def _names(header: list[str], width: int) -> list[str]:
    if len(header) != width:
        raise UsageError(f"the header has {len(header)} cells, and the rows have {width}")
    given = [name.removeprefix("# ").strip('"') for name in header]  # numpy.savetxt starts with '# '
    names = [name or f"column{column}" for column, name in enumerate(given)]
    if any(given) and not given[0] and "index" not in given:
        names[0] = "index"
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"more than one column is named {listing(twice)}")
    return names
