"""Text files whose rows are messages already: JSON, JSON Lines, line protocol and base64."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.envelopes.steps import lists_records
from eddyline_worker.inputs.files.blocks import MessageBlock, encode
from eddyline_worker.inputs.files.streams import Stream, whole_lines
from eddyline_worker.inputs.formats.influx import parse_lines
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES

MAX_JSON_BYTES = 128 << 20  # of a file that is not JSON Lines, and so is read whole
_BLOCK_ROWS = 2**12


def holds_messages(text: Stream, name: str, settings: InputSettings) -> bool:
    suffix, start = PurePath(name.lower()).suffix, text.head.lstrip()
    if suffix in (".csv", ".tsv"):
        return False
    is_base64 = settings.format == "base64" and not settings.features
    is_json = suffix in (".jsonl", ".ndjson", ".json") or start.startswith((b"{", b"[", b'"{\\"'))
    return is_json or is_base64 or bool(parse_lines(start[: start.rfind(b"\n", 0, 2**14) + 1 or None]))


def read_messages(text: Stream, is_file: bool) -> Iterator[MessageBlock]:
    first, _, rest = text.head.lstrip().partition(b"\n")
    # JSON Lines has a whole value on its first line. So has a file of one line, but that may be a table.
    is_one_line = not rest.strip() and b"\r" not in first.strip() and (is_file or first == text.head)
    is_open = first.strip().endswith((b"[", b"{", b",")) or rest.lstrip().startswith((b",", b"]"))
    if first.startswith((b"[", b"{")) and (is_one_line or is_open):
        messages = map(encode, chain.from_iterable(map(_records, _documents(text))))
        yield from map(MessageBlock, iter(lambda: list(islice(messages, _BLOCK_ROWS)), []))
        return
    for data in whole_lines(text.chunks, MAX_MESSAGE_BYTES, "a line"):
        if lines := [line for line in data.splitlines() if line.strip() and not line.startswith(b"#")]:
            yield MessageBlock(lines)


def _documents(stream: Stream) -> Iterator[object]:
    data = stream.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise UsageError(
            f"it is over the limit of {MAX_JSON_BYTES >> 20} MiB for JSON; save it as JSON Lines"
        )
    text, decoder, end = data.decode(), json.JSONDecoder(), 0
    while start := re.compile(r"[^\s,]").search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"this is not JSON: {error}") from None
        yield document


def _records(document: object) -> list[object]:
    """An array's items are rows, and so are those of pandas's default form, {column: {index: value}}."""
    if isinstance(document, list) and lists_records(document):
        return document
    columns = list(document.values()) if isinstance(document, dict) else []
    if (
        isinstance(document, dict)
        and columns
        and all(isinstance(it, dict) and it.keys() == columns[0].keys() for it in columns)
    ):
        if len(columns[0]) > len(columns) or all(key.isdigit() for key in columns[0]):
            return [{name: column[index] for name, column in document.items()} for index in columns[0]]
        return columns if len(columns) > 20 else [document]
    return [document]
