"""The first pass over a partition of the snapshot topic: which records are live, and the small ones whole.

Snapshots and journal entries are read in a second pass, so that a fleet is never in memory twice.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from eddyline.storage import require
from eddyline_worker.state import contents
from eddyline_worker.state.blobs import assemble, part_key
from eddyline_worker.state.contents import FreshStart, Head, Manifest

S = TypeVar("S", bound=Struct)


class Index:
    def __init__(self, records: Iterable[tuple[int, bytes, bytes | None]]) -> None:
        """Each record is an offset, a key and a value."""
        self.offsets: dict[bytes, int] = {}  # of what compaction would leave
        self._small: dict[bytes, bytes] = {}
        for offset, key, value in records:
            self.offsets.pop(key, None)
            self._small.pop(key, None)
            if value is not None:
                self.offsets[key] = offset
                if not contents.BULKY.match(key):
                    self._small[key] = value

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
        return part_key(contents.model_prefix(shard) + name, 0) in self.offsets

    def bulky_offsets(self, shard: int) -> set[int]:
        prefix = f"{shard}/".encode()
        return {at for key, at in self.offsets.items() if key.startswith(prefix) and key not in self._small}

    def _unpack(self, name: str, kind: type[S]) -> S | None:
        records = (record for record in self._small.items() if record[0].startswith(f"{name}#".encode()))
        blobs = dict(assemble(records))
        return contents.unpack_struct(blobs[name], kind) if name in blobs else None
