"""Opens a file, a folder or standard input, tells its format, and reads it in blocks."""

import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files import streams
from eddyline_worker.inputs.files.arrays import read_arrow, read_npy, read_parquet, workbook_as_csv
from eddyline_worker.inputs.files.blocks import Block, ColumnBlock
from eddyline_worker.inputs.files.messages import holds_messages, read_messages
from eddyline_worker.inputs.files.series import in_order_of_time
from eddyline_worker.inputs.files.streams import Stream
from eddyline_worker.inputs.files.text import read_text_table
from eddyline_worker.inputs.layout import listing
from eddyline_worker.inputs.records import natural_order

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old Excel workbook, or one with a password; save it as .xlsx or CSV",
    b"Obj\x01": "an Avro container; save it as Parquet or JSON Lines",
}
_MOST_LAYERS = 3  # of archives and compression
_FAULTS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def read_blocks(path: str, settings: InputSettings, options: FileSettings) -> Generator[Block, None, None]:
    is_folder = path != "-" and Path(path).is_dir()
    files = [it for it in Path(path).rglob("*") if it.is_file()] if is_folder else []
    parts = _data_files([it.relative_to(path) for it in files], path) if is_folder else [PurePath()]
    with ExitStack() as stack:
        advance = _progress_bar(stack)
        for number, part in enumerate(parts):
            name = "standard input" if path == "-" else listing([str(Path(path, part))])
            try:
                with ExitStack() as opened:
                    reader = _FileReader(None if path == "-" else Path(path, part), settings, options, opened)
                    for block in in_order_of_time(reader.blocks()):
                        yield _with_partition(block, part)
                        advance(len(block), reader.done and (number + reader.done) / len(parts))
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
            except UnicodeError:
                raise UsageError(f"{name}: {streams.NOT_TEXT}") from None
            except _FAULTS as error:
                cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
                raise UsageError(f"cannot read {name}: {listing([cause])}") from None


def _data_files(names: list[PurePath], holder: str) -> list[PurePath]:
    """The parts of one table, in order. Spark and macOS add files whose names start with _ or a dot."""
    names = [name for name in names if not any(key.startswith(("_", ".")) for key in name.parts)]
    if len({name.suffix for name in names}) != 1:
        found = f"files of several kinds: {listing(sorted(map(str, names)))}" if names else "no data files"
        raise UsageError(f"{listing([holder])} holds {found}")
    return sorted(names, key=lambda name: natural_order(name.parts))


def _with_partition(block: Block, part: PurePath) -> Block:
    """A folder named site=north stands for a column."""
    for key, equals, value in (folder.partition("=") for folder in part.parent.parts):
        if equals and isinstance(block, ColumnBlock) and key not in block.batch.schema.names:
            block.batch = block.batch.append_column(key, pa.repeat(unquote(value), len(block)))
    return block


class _FileReader:
    def __init__(self, path: Path | None, settings: InputSettings, options: FileSettings, stack: ExitStack):
        self._path, self._settings, self._options, self._stack = path, settings, options, stack
        self._file: Any = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
        self._size = path.stat().st_size if path and path.is_file() else 0
        self._consumed = 0
        self.done: float | None = None  # the share of the file that has been read, if that is known

    def blocks(self) -> Iterator[Block]:
        return self._read(Stream(self._chunks()), str(self._path or ""), layers=0)

    def _chunks(self) -> Iterator[bytes]:
        # A pipe's lines are passed on as they come, so that `tail -f` can feed a topic.
        read = self._file.read if self._file.seekable() else self._file.read1
        for chunk in iter(partial(read, streams.CHUNK_BYTES), b""):
            self._consumed += len(chunk)
            self.done = self._consumed / self._size if self._size else None
            yield chunk

    def _read(self, stream: Stream, name: str, layers: int) -> Iterator[Block]:
        start, settings = stream.head, self._settings
        if layers > _MOST_LAYERS:
            raise UsageError(f"it is packed over the limit of {_MOST_LAYERS} times")
        for magic, what in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise UsageError(f"this is {what}")
        if chunks := streams.decompressed(stream):
            yield from self._read(Stream(self._expanded(chunks)), name.rpartition(".")[0], layers + 1)
        elif start.startswith(b"PK\x03\x04"):
            yield from self._read_zip(self._on_disk(stream, layers), layers)
        elif start.startswith(b"\x93NUMPY"):
            yield from self._tracked(read_npy(self._on_disk(stream, layers), settings))
        elif settings.format == "float32":
            raise UsageError("--format float32 needs a .npy file")
        elif start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")) and b"\0" in start:
            read = read_parquet if start.startswith(b"PAR1") else read_arrow
            yield from self._tracked(read(self._on_disk(stream, layers)))
        elif holds_messages(text := Stream(streams.as_utf8(stream, self._options.encoding)), name, settings):
            yield from read_messages(text, is_file=bool(self._size))
        else:
            yield from read_text_table(text, settings, self._options)

    def _read_zip(self, path: Path, layers: int) -> Iterator[Block]:
        archive = self._stack.enter_context(zipfile.ZipFile(path))
        streams.check_expansion(
            sum(member.file_size for member in archive.infolist()), self._size or self._consumed
        )
        if "xl/workbook.xml" in archive.namelist():
            yield from read_text_table(
                Stream(workbook_as_csv(path, self._options.sheet)), self._settings, self._options
            )
            return
        members = {PurePath(member.filename): member for member in archive.infolist() if not member.is_dir()}
        names = _data_files(list(members), "the archive")
        if len(names) > 1 and names[0].suffix == ".npy":
            raise UsageError("it holds several arrays; save the one with the rows with numpy.save")
        for name in names:
            try:
                member = self._stack.enter_context(archive.open(members[name]))
            except (RuntimeError, NotImplementedError):
                raise UsageError(
                    "the archive has a password or an unusual compression; unpack it first"
                ) from None
            yield from self._read(Stream(streams.chunks_of(member)), str(name), layers + 1)

    def _expanded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            streams.check_expansion(size := size + len(chunk), self._size or self._consumed)
            yield chunk

    def _tracked(self, blocks: Iterator[tuple[Block, float]]) -> Iterator[Block]:
        for block, self.done in blocks:
            yield block

    def _on_disk(self, stream: Stream, layers: int) -> Path:
        """Some formats are not read front to back, so a pipe or a packed copy goes to disk first."""
        if self._path and self._size and not layers:
            return self._path
        path = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "input"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path


def _progress_bar(stack: ExitStack) -> Callable[[int, float | None], None]:
    if not sys.stderr.isatty():
        return lambda rows, done: None
    columns = BarColumn(), TextColumn("{task.fields[rows]:,} rows"), TimeRemainingColumn()
    # Printed lines go above the bar, unless they are bound for a file or a pipe.
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task = stack.enter_context(bar).add_task("", total=None, rows=0)
    return lambda rows, done: bar.update(
        task, total=done and 1, completed=done, rows=bar.tasks[0].fields["rows"] + rows
    )
