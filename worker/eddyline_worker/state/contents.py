"""The blobs of the snapshot topic. A shard is an input partition, or 0 for a whole topic.

manifest               what is frozen for the group and topic; a copy in each partition
fresh-start            says that an operator cleared the topic on purpose
SHARD/head             the shard's input offsets, written in every one of its transactions
SHARD/model/NAME       a snapshot of one model
SHARD/journal/SLOT     the rows that models have learned since their snapshots
"""

import re
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from eddyline import storage
from eddyline.monitor import Monitor
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import ModelShape
from eddyline_worker.engine.models import Model
from eddyline_worker.engine.record_clock import RecordClock
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.state.blobs import Record, part_key

MANIFEST = "manifest"
FRESH_START = "fresh-start"
BULKY = re.compile(rb"\d+/(model|journal)/")

Count = Annotated[int, Meta(ge=0, le=2**62)]
Partition = Annotated[int, Meta(ge=0, le=2**31 - 1)]
S = TypeVar("S", bound=Struct)


class FreshStart(Struct, frozen=True):
    first_epoch: Count


class Manifest(Struct, frozen=True, kw_only=True):
    group: str
    topic: str
    shape: ModelShape
    inputs: InputSettings
    layout: Layout
    first_epoch: Count
    input_partitions: Count
    snapshot_partitions: Annotated[int, Meta(ge=1, le=2**31 - 1)]

    def home_of(self, shard: int) -> int:
        """The partition of the snapshot topic that holds a shard."""
        return shard % self.snapshot_partitions


class Head(Struct, kw_only=True):
    topic_id: str
    offsets: dict[Partition, Count]  # the next to read
    next_epoch: Count
    clock: RecordClock = msgspec.field(default_factory=RecordClock)
    command_topic_id: str = ""
    next_command: Count = 0
    digest: Count = 0


class StoredModel(NamedTuple):
    epoch: storage.Count
    last_seen: Annotated[float, storage.Bounds(0, 1e12)]
    events_published: storage.Count
    monitor: Monitor


MIGRATIONS: dict[type, storage.Migrations] = {
    FreshStart: storage.Migrations(),
    Manifest: storage.Migrations(),
    Head: storage.Migrations(),
    StoredModel: storage.Migrations(parts={"monitor": storage.MONITOR}),
}


def head_name(shard: int) -> str:
    return f"{shard}/head"


def model_prefix(shard: int) -> str:
    return f"{shard}/model/"


def journal_prefix(shard: int) -> str:
    return f"{shard}/journal/"


def pack_struct(struct: Struct) -> bytes:
    return storage.pack(msgspec.to_builtins(struct))


def whole_record(name: str, struct: Struct) -> Record:
    """For a small blob. It always has one part, so an overwrite leaves nothing behind."""
    return part_key(name, 0), pack_struct(struct)


def unpack_struct(parts: list[bytes], kind: type[S]) -> S:
    state = MIGRATIONS[kind].unpack(b"".join(parts))
    try:
        with storage.loading():
            return msgspec.convert(state, kind, str_keys=True)
    except UsageError as error:  # stored settings run their own checks
        raise storage.SnapshotError(str(error)) from error


def pack_model(model: Model) -> bytes:
    stored = StoredModel(model.epoch, model.last_seen, model.events_published, model.monitor)
    return storage.pack(storage.save(stored))


def unpack_model(name: str, parts: list[bytes]) -> Model:
    stored = storage.load(StoredModel, MIGRATIONS[StoredModel].unpack(b"".join(parts)))
    return Model(name, stored.epoch, stored.monitor, stored.last_seen, stored.events_published)
