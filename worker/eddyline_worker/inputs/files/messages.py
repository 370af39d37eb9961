"""Text files whose rows are messages already: JSON, JSON Lines, line protocol and base64."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.envelopes.steps import lists_records
from eddyline_worker.inputs.files.blocks import MessageBlock, encode
from eddyline_worker.inputs.files.streams import CHUNK_BYTES, Stream, whole_lines
from eddyline_worker.inputs.formats.influx import parse_lines
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES

MAX_JSON_BYTES = 128 << 20  # of a file that is not JSON Lines, and so is read whole
_BLOCK_ROWS = 2**12
_INDEX = re.compile(r"\d")  # a row number or a time
_COMMENTS = (b"#", b"// ", b"```")
_COMMENT = re.compile(rb"(?m)^(%s).*" % b"|".join(_COMMENTS))


def holds_messages(text: Stream, name: str, settings: InputSettings) -> bool:
    suffix, start = PurePath(name.lower()).suffix, _COMMENT.sub(b"", text.head).lstrip()
    if suffix in (".csv", ".tsv"):
        return False
    is_base64 = settings.format == "base64" and not settings.features
    is_json = suffix in (".jsonl", ".ndjson", ".json") or start.startswith((b"{", b"[", b'"{\\"'))
    return is_json or is_base64 or bool(parse_lines(start[: start.rfind(b"\n", 0, 2**14) + 1 or None]))


def read_messages(text: Stream, is_file: bool) -> Iterator[MessageBlock]:
    first, second = [*_COMMENT.sub(b"", text.head).strip().splitlines(), b"", b""][:2]
    # JSON Lines has a whole value on its first line. So has a file of one line, but that may be a table.
    is_one_line = first == text.head or (is_file and not second and len(text.head) < CHUNK_BYTES)
    is_open = first.strip().endswith((b"[", b"{", b",")) or second.lstrip().startswith((b",", b"]"))
    if first.startswith((b"[", b"{")) and (is_one_line or is_open):
        messages = map(encode, chain.from_iterable(map(_records, _documents(text))))
        yield from map(MessageBlock, iter(lambda: list(islice(messages, _BLOCK_ROWS)), []))
        return
    for data in whole_lines(text.chunks, MAX_MESSAGE_BYTES, "a line"):
        if lines := [line for line in data.splitlines() if line.strip() and not line.startswith(_COMMENTS)]:
            yield MessageBlock(lines)


def _documents(stream: Stream) -> Iterator[object]:
    data = stream.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise UsageError(
            f"it is over the limit of {MAX_JSON_BYTES >> 20} MiB for JSON; save it as JSON Lines"
        )
    text, decoder, end = _COMMENT.sub(b"", data).decode(), json.JSONDecoder(), 0
    while start := re.compile(r"[^\s,]").search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"this is not JSON: {error}") from None
        yield document


def _records(document: Any) -> list[object]:
    """An array's items are rows. pandas also writes {column: {index: value}} and {index: {column: value}}."""
    if lists_records(document):
        return list(document)
    inner = list(document.values()) if isinstance(document, dict) else []
    if not inner or not all(isinstance(it, dict) and it.keys() == inner[0].keys() for it in inner):
        return [document]
    if all(map(_INDEX.match, inner[0])):
        return [{name: column[index] for name, column in document.items()} for index in inner[0]]
    return inner if all(map(_INDEX.match, document)) else [document]
