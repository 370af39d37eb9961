"""How state is stored: a container of bytes, declared parts inside it, and migrations between formats.

object  --save-->  tree  --pack-->  bytes  --unpack-->  tree  --migrate-->  tree  --load-->  object

Snapshots are untrusted input. Whatever is wrong with one raises `SnapshotError`.
"""

from eddyline.storage.container import FORMAT_VERSION, Tree, pack, unpack
from eddyline.storage.errors import NewerFormatError, SnapshotError, loading, require
from eddyline.storage.migrations import CLUSTERER, MONITOR, Migrations
from eddyline.storage.numbers import MAX_COUNT, Array, Bounds, Count, Table
from eddyline.storage.parts import describe, load, save
from eddyline.storage.values import Json, Size

__all__ = [
    "CLUSTERER",
    "FORMAT_VERSION",
    "MAX_COUNT",
    "MONITOR",
    "Array",
    "Bounds",
    "Count",
    "Json",
    "Migrations",
    "NewerFormatError",
    "Size",
    "SnapshotError",
    "Table",
    "Tree",
    "describe",
    "load",
    "loading",
    "pack",
    "require",
    "save",
    "unpack",
]
