"""The blobs of the snapshot topic, and their stored forms. A shard is an input partition, or 0 for a topic.

manifest               what is frozen for the group and topic; a copy in each partition
fresh-start            says that an operator cleared the topic on purpose
SHARD/head             the shard's input offsets, written in every one of its transactions
SHARD/layout           the shard's own layout, if the manifest's has given way
SHARD/model/NAME       a snapshot of one model
SHARD/journal/SLOT     the rows that models have learned since their snapshots; see `journal.py`
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from eddyline import storage
from eddyline.monitor import Monitor
from eddyline.storage import Bounds, Count
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import ModelShape
from eddyline_worker.engine.misfits import Misfits
from eddyline_worker.engine.models import Model
from eddyline_worker.engine.record_clock import RecordClock, Seconds
from eddyline_worker.engine.silence import Activity, Pace
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.state import migrations
from eddyline_worker.state.blobs import Record, part_key
from eddyline_worker.state.parallel import Progress, Sample, Version

MANIFEST = "manifest"
FRESH_START = "fresh-start"
SHARD_BLOB = re.compile(rb"\d+/(model/|journal/|layout#)")  # those that a shard's digest covers

T = TypeVar("T")


@dataclass(frozen=True)
class AsStruct:
    """Annotates a msgspec struct, whose own annotations give its keys and bounds.

    A key that is absent takes its default, so a new setting needs no migration.
    """

    kind: type[msgspec.Struct]

    def save(self, value: Any) -> Any:
        return msgspec.to_builtins(value)

    def load(self, stored: Any, sizes: dict[str, int]) -> Any:
        try:
            return msgspec.convert(stored, self.kind)
        except UsageError as error:  # settings run checks of their own
            raise storage.SnapshotError(str(error)) from None

    def describe(self) -> str:
        return f"struct of {', '.join(self.kind.__struct_fields__)}"


class FreshStart(NamedTuple):
    first_epoch: Count


class Manifest(NamedTuple):
    group: str
    topic: str
    shape: Annotated[ModelShape, AsStruct(ModelShape)]
    inputs: Annotated[InputSettings, AsStruct(InputSettings)]
    layout: Annotated[Layout, AsStruct(Layout)]
    provisional: bool  # the layout was chosen from so few messages that it may yet give way
    first_epoch: Count
    input_partitions: Count
    snapshot_partitions: Annotated[int, Bounds(1, 2**31 - 1)]
    token: str = ""  # random; it tells the samples and versions of these models from those of earlier ones

    def home_of(self, shard: int) -> int:
        """The partition of the snapshot topic that holds a shard."""
        return shard % self.snapshot_partitions


@dataclass
class Head:
    topic_id: str
    offsets: dict[Annotated[int, Bounds(0, 2**31 - 1)], Count]  # the next to read, by partition
    next_epoch: Count
    clock: RecordClock = field(default_factory=RecordClock)
    activity: Activity = field(default_factory=Activity)
    misfits: Misfits = field(default_factory=Misfits)
    command_topic_id: str = ""
    next_command: Count = 0
    rows_assigned: Count = 0  # under the present layout
    digest: Count = 0
    parallel: Progress | None = None

    @property
    def learned_offsets(self) -> dict[int, int]:
        """The input offsets that the shard's models have reached."""
        if self.parallel is None:
            return self.offsets
        return {partition: position.offset for partition, position in sorted(self.parallel.positions.items())}


class ShardLayout(NamedTuple):
    layout: Annotated[Layout, AsStruct(Layout)]


class StoredModel(NamedTuple):
    epoch: Count
    last_seen: Seconds
    events_published: Count
    pace: Pace
    monitor: Monitor


MIGRATIONS: dict[type, storage.Migrations] = {
    FreshStart: migrations.UNCHANGED,
    Manifest: migrations.MANIFEST,
    Head: migrations.HEAD,
    ShardLayout: migrations.UNCHANGED,
    StoredModel: migrations.MODEL,
    Sample: migrations.UNCHANGED,
    Version: migrations.UNCHANGED,
}


def head_name(shard: int) -> str:
    return f"{shard}/head"


def layout_name(shard: int) -> str:
    return f"{shard}/layout"


def model_prefix(shard: int) -> str:
    return f"{shard}/model/"


def journal_prefix(shard: int) -> str:
    return f"{shard}/journal/"


def pack(part: object) -> bytes:
    return storage.pack(storage.save(part))


def unpack(kind: type[T], blob: bytes) -> T:
    return storage.load(kind, MIGRATIONS[kind].unpack(blob))


def whole_record(name: str, part: object) -> Record:
    """For a small blob. It always has one part, so an overwrite leaves nothing behind."""
    return part_key(name, 0), pack(part)


def pack_model(model: Model) -> bytes:
    return pack(StoredModel(model.epoch, model.last_seen, model.events_published, model.pace, model.monitor))


def unpack_model(name: str, blob: bytes) -> Model:
    stored = unpack(StoredModel, blob)
    return Model(name, stored.epoch, stored.monitor, stored.last_seen, stored.events_published, stored.pace)
