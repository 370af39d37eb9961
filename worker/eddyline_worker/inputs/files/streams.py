"""Streams of bytes that can be looked into, expanded and re-encoded, whether or not they can seek."""

import codecs
import io
import json
import lzma
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from eddyline_worker.errors import UsageError

CHUNK_BYTES = 2**20
# Past this size, a file may not expand by more than this factor.
FREE_BYTES, MOST_EXPANSION = 64 << 20, 500

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"\xfd7zXZ": "xz"}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
NOT_TEXT = "this is not text in the expected encoding; set --encoding, for example to cp1252 or shift_jis"


class Stream(io.RawIOBase):
    """Chunks of bytes as a file. `head` is the first of them."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.head = next(filter(None, chunks), b"")
        self.chunks, self._chunk = chain([self.head], filter(None, chunks)), io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """As much as is asked for, unless the stream ends first."""
        data = bytearray(self._chunk.read(size))
        while len(data) != size and (chunk := next(self.chunks, b"")):
            self._chunk = io.BytesIO(chunk)
            data += self._chunk.read(size - len(data) if size > 0 else -1)
        return bytes(data)


def chunks_of(file: IO[bytes] | Any) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def decompressed(stream: Stream) -> Iterator[bytes] | None:
    codec = next((codec for magic, codec in _CODECS.items() if stream.head.startswith(magic)), None)
    if codec is None:
        return None
    return chunks_of(lzma.LZMAFile(stream) if codec == "xz" else pa.input_stream(stream, codec))  # type: ignore[arg-type]


def check_expansion(size: int, packed_size: int) -> None:
    if size > max(FREE_BYTES, MOST_EXPANSION * packed_size):
        raise UsageError(f"it expands over the limit of {MOST_EXPANSION} times its size; unpack it first")


def as_utf8(stream: Stream, encoding: str | None) -> Iterator[bytes]:
    encoding = encoding or _encoding_of(stream.head)
    chunks = stream.chunks
    if codecs.lookup(encoding).name != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))  # type: ignore[assignment]
    return chain([next(chunks, b"").removeprefix(codecs.BOM_UTF8)], chunks)


def _encoding_of(head: bytes) -> str:
    """A statistical guess would not do: among digits, it takes UTF-8's minus sign for three letters."""
    encoding = json.detect_encoding(head).removesuffix("-sig")
    try:
        codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return "cp1252"
    return encoding


def whole_lines(chunks: Iterator[bytes], longest: int, what: str) -> Iterator[bytes]:
    """The same bytes, cut only at the ends of lines."""
    pending: list[bytes] = []
    for chunk in chunks:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield b"".join([*pending, chunk[:end]])
            pending.clear()
        pending.append(chunk[end:])
        if sum(map(len, pending)) > longest:
            raise UsageError(f"{what} is over the limit of {longest >> 20} MiB")
    yield b"".join(pending)
