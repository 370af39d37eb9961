"""Named byte strings of any size, kept as the records of a compacted topic.

The record with the key `NAME#N` holds part N of the blob NAME. A blob exists only once its part 0 does, and
part 0 is small and written last. So the other parts can be uploaded over many transactions. Meanwhile the
old version must stay whole, so versions alternate between the keys `NAME#N` and `NAME#bN`.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from eddyline.storage import SnapshotError, require

Record = tuple[bytes, bytes | None]  # a key, and a value or a tombstone

_KEY = re.compile(r"(.*)#(b?)(0|[1-9][0-9]{0,5})", re.DOTALL)
_FIRST_PART_BYTES = 4096
# A packed blob starts with its own checksum, so these bytes tell one version from another.
_FINGERPRINT_BYTES = 16


class Writes(NamedTuple):
    uploads: list[Record]  # these change nothing yet, so they may go in earlier transactions
    records: list[Record]  # these must be committed together


def part_key(name: str, part: int, side: str = "") -> bytes:
    return f"{name}#{side}{part}".encode()


def parse_key(key: bytes) -> tuple[str, str, int]:
    """The name, side and part."""
    match = _KEY.fullmatch(key.decode(errors="replace"))
    if match is None:
        raise SnapshotError("it has a record that Eddyline did not write")
    return match[1], match[2], int(match[3])


class BlobStore:
    """Knows what the topic holds for one shard, and works out the records that change it."""

    def __init__(self, part_size: int) -> None:
        self.part_size = part_size
        # The sum of the fingerprints. It shows a blob that is missing, extra or out of date.
        self.digest = 0
        self.size = 0
        self._summaries: dict[str, tuple[int, int]] = {}  # each blob's size and fingerprint
        self._places: dict[str, tuple[str, int]] = {}  # each blob's side and number of parts, in the topic
        self._changes: dict[str, bytes | None] = {}
        self._unfinished: set[bytes] = set()  # the keys of uploads that an earlier owner never completed

    def __contains__(self, name: str) -> bool:
        return name in self._summaries

    def read(
        self, keys: Collection[bytes], records: Iterable[tuple[bytes, bytes]]
    ) -> Iterator[tuple[str, bytes]]:
        """Each blob, in the order of completion. `records` are those of the live `keys`, oldest first."""
        parsed = {key: parse_key(key) for key in keys}
        self._unfinished = {
            key for key, (name, side, _) in parsed.items() if part_key(name, 0, side) not in parsed
        }
        counts = Counter((name, side) for name, side, _ in parsed.values())
        found: dict[tuple[str, str], dict[int, bytes]] = defaultdict(dict)
        for key, value in records:
            if key in self._unfinished:
                continue
            name, side, part = parsed[key]
            found[name, side][part] = value
            if len(found[name, side]) == counts[name, side]:
                require(name not in self, f"there are two versions of {name}")
                self._places[name] = side, max(found[name, side]) + 1
                blob = b"".join(data for _, data in sorted(found.pop((name, side)).items()))
                self._add(name, blob)
                yield name, blob

    def unfinished(self) -> set[str]:
        """The names of which `read` found some parts, but no whole version."""
        return {parse_key(key)[0] for key in self._unfinished} - self._summaries.keys()

    def put(self, name: str, blob: bytes) -> None:
        self.delete(name)
        self._add(name, blob)
        self._changes.pop(name, None)  # so that blobs are written in the order of their latest change
        self._changes[name] = blob

    def delete(self, name: str) -> None:
        if name in self._summaries:
            size, fingerprint = self._summaries.pop(name)
            self.size, self.digest = self.size - size, self.digest - fingerprint
            self._changes[name] = None

    def take_writes(self) -> Writes:
        """The records for the changes since the last call, whose own writes must be committed first."""
        uploads: list[Record] = []
        first_parts: list[Record] = []
        stale, changes = self._unfinished, self._changes
        self._unfinished, self._changes = set(), {}
        for name in list(changes):
            blob = changes.pop(name)  # let go of each as it is split, so that few are held twice
            side, count = self._places.pop(name, ("", 0))
            stale.update(part_key(name, part, side) for part in range(count))
            if blob is None:
                continue
            starts = range(_FIRST_PART_BYTES, len(blob), self.part_size)
            if count and starts:
                side = "" if side else "b"
            self._places[name] = side, 1 + len(starts)
            first_parts.append((part_key(name, 0, side), blob[:_FIRST_PART_BYTES]))
            uploads += [
                (part_key(name, n, side), blob[at : at + self.part_size]) for n, at in enumerate(starts, 1)
            ]
        stale.difference_update(key for key, _ in (*uploads, *first_parts))
        return Writes(uploads, [*((key, None) for key in sorted(stale)), *first_parts])

    def _add(self, name: str, blob: bytes) -> None:
        fingerprint = zlib.crc32(name.encode() + blob[:_FINGERPRINT_BYTES])
        self._summaries[name] = len(blob), fingerprint
        self.size, self.digest = self.size + len(blob), self.digest + fingerprint
