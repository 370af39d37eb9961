"""Named byte strings of any size, kept as the records of a compacted topic.

The record with key `NAME#N` holds part N of the blob NAME.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from eddyline.storage import require

Record = tuple[bytes, bytes | None]  # a key, and a value or a tombstone

# A packed blob starts with its own checksum, so these bytes tell one version from another.
_FINGERPRINT_BYTES = 16


class _Stored(NamedTuple):
    parts: int
    size: int
    fingerprint: int


def part_key(name: str, part: int) -> bytes:
    return f"{name}#{part}".encode()


def assemble(records: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[str, list[bytes]]]:
    """Each blob's name and parts, from live records in the order that they were written."""
    for prefix, run in groupby(records, lambda record: record[0].rpartition(b"#")[0]):
        keys, parts = zip(*run, strict=True)
        name = prefix.decode(errors="replace")
        require(list(keys) == [part_key(name, n) for n in range(len(keys))], f"a part of {name} is missing")
        yield name, list(parts)


class BlobStore:
    """Knows what the topic holds for one owner, and queues the records that change it."""

    def __init__(self, part_size: int) -> None:
        self.part_size = part_size
        # The sum of the fingerprints. It shows a blob that is missing, extra or out of date.
        self.digest = 0
        self.size = 0
        self._stored: dict[str, _Stored] = {}
        self._queued: list[Record] = []

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def remember(self, name: str, parts: list[bytes]) -> None:
        fingerprint = zlib.crc32(name.encode() + parts[0][:_FINGERPRINT_BYTES])
        stored = self._stored[name] = _Stored(len(parts), sum(map(len, parts)), fingerprint)
        self.digest += stored.fingerprint
        self.size += stored.size

    def put(self, name: str, blob: bytes) -> None:
        parts = [blob[start : start + self.part_size] for start in range(0, len(blob), self.part_size)]
        self.delete(name, first_part=len(parts))
        self.remember(name, parts)
        self._queued += [(part_key(name, number), part) for number, part in enumerate(parts)]

    def delete(self, name: str, first_part: int = 0) -> None:
        if stored := self._stored.pop(name, None):
            self.digest -= stored.fingerprint
            self.size -= stored.size
            self._queued += [(part_key(name, part), None) for part in range(first_part, stored.parts)]

    def take_records(self) -> list[Record]:
        records, self._queued = self._queued, []
        return records
