"""Opens a file or standard input, tells its format, and reads it in blocks."""

import codecs
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files.arrays import read_npy, read_parquet
from eddyline_worker.inputs.files.blocks import Block, MessageBlock
from eddyline_worker.inputs.files.text import read_text_table
from eddyline_worker.inputs.layout import listing
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES

UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive, workbook or .npz; save the table as CSV, or the array with numpy.save",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in through zstdcat",
    b"\xfd7zXZ": "compressed with xz; pipe it in through xzcat",
    b"BZh9": "compressed with bzip2; pipe it in through bzcat",
    b"ARROW1": "an Arrow file; save it as Parquet",
    b"Obj\x01": "an Avro container; save it as Parquet or JSON Lines",
}

# Each reader yields blocks with the share of the file that is done, or None if only the stream can tell.
Reading = Generator[tuple[Block, float | None], None, None]


def read_blocks(path: str, settings: InputSettings, options: FileSettings) -> Generator[Block, None, None]:
    name = "standard input" if path == "-" else listing([path])
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            assert isinstance(file, io.BufferedReader)
            advance = _progress_bar(file, stack)
            for block, done in stack.enter_context(closing(_read(file, path, settings, options, stack))):
                yield block
                advance(len(block), done)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UsageError(f"cannot read {name}: {listing([cause])}") from None


def _read(
    file: io.BufferedReader, path: str, settings: InputSettings, options: FileSettings, stack: ExitStack
) -> Reading:
    stream: io.BufferedReader[Any] = file
    if file.peek().startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(gzip.GzipFile(fileobj=file))
    start = stream.peek()
    for magic, what in UNSUPPORTED.items():
        if start.startswith(magic):
            raise UsageError(f"this is {what}")
    is_npy = start.startswith(b"\x93NUMPY")
    if settings.format == "float32" and not is_npy:
        raise UsageError("--format float32 needs a .npy file")
    if is_npy or (start.startswith(b"PAR1") and b"\0" in start):
        on_disk = Path(path) if stream is file and path != "-" and file.seekable() else _spool(stream, stack)
        yield from read_npy(on_disk, settings, options) if is_npy else read_parquet(on_disk, options)
    elif _holds_messages(path, start, settings):
        yield from ((block, None) for block in _read_lines(stream, options.key_field))
    else:
        yield from ((block, None) for block in read_text_table(stream, settings, options))


def _holds_messages(path: str, start: bytes, settings: InputSettings) -> bool:
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return False
    looks_like_json = start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
    is_base64 = settings.format == "base64" and not settings.features
    return suffix in (".jsonl", ".ndjson", ".json") or looks_like_json or is_base64


def _spool(stream: io.BufferedIOBase, stack: ExitStack) -> Path:
    """Parquet and .npy are not read front to back, so a pipe or a gzipped copy goes to disk first."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _read_lines(stream: io.BufferedReader, key_field: str | None) -> Iterator[MessageBlock]:
    # A pipe's lines are passed on as they come, so that `tail -f` can feed a topic.
    read = stream.read if stream.seekable() else stream.read1
    is_first = True
    while data := read(2**20):
        if not data.endswith(b"\n"):
            data += stream.readline(MAX_MESSAGE_BYTES + 2)
        lines = [line for line in data.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]
        if not lines:
            continue
        if len(lines[-1]) > MAX_MESSAGE_BYTES:
            raise UsageError(f"a line is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        if is_first and lines[0].strip() in (b"[", b"{"):
            raise UsageError(
                "each record must be on one line; `jq -c '.[]'` makes such lines of a JSON array"
            )
        block = MessageBlock(lines, key_field)
        if is_first and key_field is not None and not block.has_keys():
            raise UsageError(f"--key-field {listing([key_field])} is in none of the first lines")
        is_first = False
        yield block


def _progress_bar(file: io.BufferedReader, stack: ExitStack) -> Callable[[int, float | None], None]:
    if not sys.stderr.isatty():
        return lambda rows, done: None
    size = os.fstat(file.fileno()).st_size if file.seekable() else 0
    columns = BarColumn(), TextColumn("{task.fields[rows]:,} rows"), TimeRemainingColumn()
    # Printed lines go above the bar, unless they are bound for a file or a pipe.
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task = stack.enter_context(bar).add_task("", total=1 if size else None, rows=0)

    def advance(rows: int, done: float | None) -> None:
        if done is None and size:
            done = file.tell() / size
        bar.update(task, completed=done, rows=bar.tasks[0].fields["rows"] + rows)

    return advance
