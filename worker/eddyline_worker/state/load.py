"""Rebuilds a shard's models from its live snapshots and journal entries."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from eddyline.storage import NewerFormatError, SnapshotError, require
from eddyline_worker.engine.models import ModelEvent, Models
from eddyline_worker.state import contents, journal
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.checkpoint import Checkpoint, StoredEntry
from eddyline_worker.state.contents import Head, Manifest, ShardLayout


class Loaded(NamedTuple):
    manifest: Manifest
    checkpoint: Checkpoint
    unpublished: list[ModelEvent]  # events that only the replay of the journal found
    unreadable: dict[str, str]  # the models that could not be loaded, and why


def load_shard(
    keys: list[bytes],
    records: Iterable[tuple[bytes, bytes]],
    manifest: Manifest,
    shard: int,
    head: Head,
    blobs: BlobStore,
    beat: Callable[[], None] = lambda: None,
    only: str | None = None,
) -> Loaded:
    """Raises SnapshotError for damage that is not confined to named models. `only` loads just one model.

    The records come in the order written, so a model's snapshot precedes the entries that it needs.
    """
    models, layout = Models({}, head.next_epoch, head.clock, head.activity, head.misfits), manifest.layout
    replayer, entries, prefix = journal.Replayer(models, beat), [], contents.model_prefix(shard)
    unreadable: dict[str, str] = {}
    for name, blob in blobs.read(keys, records):
        beat()
        if name == contents.layout_name(shard):
            layout = contents.unpack(ShardLayout, blob).layout
        elif not name.startswith(prefix):
            entry = journal.unpack_entry(blob)
            entries.append(StoredEntry(entry.number, name, len(blob)))
            replayer.add(entry)
        elif only in (None, model_name := name.removeprefix(prefix)):
            try:
                model = contents.unpack_model(model_name, blob)
                require(model.monitor.n_features == layout.width, "it has the wrong number of features")
                models.by_name[model_name] = model
            except NewerFormatError:
                raise
            except SnapshotError as error:
                unreadable[model_name] = str(error)
    if blobs.digest != head.digest:
        headless = (name.removeprefix(prefix) for name in blobs.unfinished() if name.startswith(prefix))
        unreadable |= dict.fromkeys(headless, "a part of its snapshot is missing")
        require(unreadable, "a snapshot or journal entry is missing or has been changed")
    replayer.feed()
    checkpoint = Checkpoint(shard, head, layout, models, blobs)
    checkpoint.resume(entries, replayer.first_needed)
    return Loaded(manifest, checkpoint, replayer.unpublished, unreadable | replayer.unreadable)
