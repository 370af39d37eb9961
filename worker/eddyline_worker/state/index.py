"""What one pass over a partition of the snapshot topic finds: which records are live, and their values.

Snapshots and journal entries are kept only while they are small. Otherwise they are read in a second pass,
so that a large fleet is never in memory twice.
"""

from collections.abc import Iterator
from typing import TypeVar

from eddyline.storage import require
from eddyline_worker.state import contents
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import FreshStart, Head, Manifest

T = TypeVar("T")


class Index:
    def __init__(self, kept_bytes: float = 0) -> None:
        self.offsets: dict[bytes, int] = {}  # of what compaction would leave, oldest first
        self.has_values = True  # of every live record, so that no second pass is needed
        self._small: dict[bytes, bytes] = {}
        self._shard_values: dict[bytes, bytes] = {}
        self._room = kept_bytes

    def add(self, offset: int, key: bytes, value: bytes | None) -> None:
        self.offsets.pop(key, None)
        self._small.pop(key, None)
        self._room += len(self._shard_values.pop(key, b""))
        if value is None:
            return
        self.offsets[key] = offset
        if not contents.SHARD_BLOB.match(key):
            self._small[key] = value
        elif self.has_values and len(value) <= self._room:
            self._shard_values[key] = value
            self._room -= len(value)
        else:
            self.has_values = False
            self._shard_values.clear()

    def manifest(self) -> Manifest | None:
        manifest = self._unpack(contents.MANIFEST, Manifest)
        require(manifest or not self.shards(), "its record of the features and settings is missing")
        return manifest

    def first_epoch(self) -> int | None:
        """None unless an operator has cleared the topic."""
        fresh_start = self._unpack(contents.FRESH_START, FreshStart)
        return fresh_start.first_epoch if fresh_start else None

    def head(self, shard: int) -> Head | None:
        """None for a shard that has never been written."""
        head = self._unpack(contents.head_name(shard), Head)
        require(head or shard not in self.shards(), "its record of the input offsets is missing")
        return head

    def shards(self) -> list[int]:
        return sorted({int(shard) for key in self.offsets if (shard := key.split(b"/")[0][:10]).isdigit()})

    def has_model(self, shard: int, name: str) -> bool:
        blob = (contents.model_prefix(shard) + name).encode()
        return any(key.rpartition(b"#")[0] == blob for key in self.offsets)

    def keys_of(self, shard: int) -> list[bytes]:
        """The live keys of a shard's blobs, oldest first."""
        prefix = f"{shard}/".encode()
        return [key for key in self.offsets if key.startswith(prefix) and key not in self._small]

    def take_records(self, keys: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Needs `has_values`. Each value is given up as it is read."""
        return ((key, self._shard_values.pop(key)) for key in keys)

    def _unpack(self, name: str, kind: type[T]) -> T | None:
        prefix = f"{name}#".encode()
        records = {key: value for key, value in self._small.items() if key.startswith(prefix)}
        blobs = dict(BlobStore(1).read(records, records.items()))
        return contents.unpack(kind, blobs[name]) if name in blobs else None
