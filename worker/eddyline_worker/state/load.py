"""Rebuilds a shard's models from its live snapshots and journal entries."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from eddyline.storage import require
from eddyline_worker.engine.models import ModelEvent, Models
from eddyline_worker.state import contents, journal
from eddyline_worker.state.blobs import BlobStore, assemble
from eddyline_worker.state.checkpoint import Checkpoint, StoredEntry
from eddyline_worker.state.contents import Head, Manifest


class Loaded(NamedTuple):
    checkpoint: Checkpoint
    unpublished: list[ModelEvent]


def load_shard(
    records: Iterable[tuple[bytes, bytes]],
    manifest: Manifest,
    shard: int,
    head: Head,
    blobs: BlobStore,
    beat: Callable[[], None] = lambda: None,
    only: str | None = None,
) -> Loaded:
    """The records come in the order written, so a model's snapshot precedes the entries that it needs."""
    models = Models(next_epoch=head.next_epoch, clock=head.clock)
    replayer, entries = journal.Replayer(models, beat), []
    for name, parts in assemble(records):
        beat()
        blobs.remember(name, parts)
        model_name = name.removeprefix(contents.model_prefix(shard))
        if model_name == name:
            entry = journal.unpack_entry(parts)
            entries.append(StoredEntry(entry.number, name, sum(map(len, parts))))
            replayer.add(entry)
        elif only in (None, model_name):
            model = models.by_name[model_name] = contents.unpack_model(model_name, parts)
            require(model.monitor.n_features == manifest.layout.width, "a model has the wrong width")
    require(blobs.digest == head.digest, "a snapshot or journal entry is missing or has been changed")
    replayer.feed()
    checkpoint = Checkpoint(shard, head, models, blobs)
    checkpoint.resume(entries, replayer.first_needed)
    return Loaded(checkpoint, replayer.unpublished)
