"""An engine and its checkpoint with a dict in place of the snapshot topic."""

import math
from itertools import chain

import numpy as np

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.monitors import monitor_maker
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.inputs.layout import Field, Layout
from eddyline_worker.outputs.assignments import encode_assignments
from eddyline_worker.outputs.events import event_message
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import Head, Manifest
from eddyline_worker.state.index import Index
from eddyline_worker.state.load import load_shard


def batch_of(X, keys=None, times=None):
    count, batch = len(X), Batch.of(X)
    batch.times = 1.7e9 + np.arange(count) if times is None else times
    batch.ids, batch.keys = [f"r{i}" for i in range(count)], keys or batch.keys
    return batch


def fleet(rng, count, machines=5):
    """Machines with two modes each. Some fall silent for a while, and all drift in the last third."""
    X = rng.normal(size=(count, 3)) + 8 * (rng.random((count, 1)) < 0.3)
    X[2 * count // 3 :, 1] += 6
    X[rng.random(count) < 0.01, 2] = np.nan
    owners = rng.integers(machines, size=count)
    owners[(owners >= 3) & (np.arange(count) // (count // 5) == 1)] = 0
    return batch_of(X, [b"m%d" % owner for owner in owners])


def batches(rng, batch, largest):
    start = 0
    while start < len(batch):
        stop = min(len(batch), start + int(rng.integers(1, largest)))
        yield batch.take(np.arange(start, stop))
        start = stop


def index_of(topic):
    index = Index(kept_bytes=math.inf)
    for offset, (key, value) in enumerate(topic.items()):
        index.add(offset, key, value)
    return index


class Rig:
    def __init__(
        self, scope="key", width=3, part_size=20_000, sizes=(50, 200), topic=None, variant="default", **policy
    ):
        self.manifest = Manifest(
            group="g",
            topic="t",
            shape=ModelShape(model_per=scope, chunk_size=sizes[0], reference_size=sizes[1], variant=variant),
            inputs=InputSettings(),
            layout=Layout(fields=(Field(("features",), width),)),
            provisional=False,
            first_epoch=0,
            input_partitions=1,
            snapshot_partitions=1,
        )
        self.policy, self.part_size = ModelPolicy(**policy), part_size
        self.topic, self.keys_ever, self.bytes_written = topic or {}, set(), 0
        self.assignments, self.events = b"", []
        self.restore()

    def restore(self):
        index, shape = index_of(self.topic), self.manifest.shape
        head, keys = index.head(0) or Head(topic_id="", offsets={}, next_epoch=0), index.keys_of(0)
        loaded = load_shard(keys, index.take_records(keys), self.manifest, 0, head, BlobStore(self.part_size))
        _, self.checkpoint, unpublished, self.unreadable = loaded
        self.models = self.checkpoint.models
        new_monitor = monitor_maker(shape, self.policy, self.manifest.layout)
        self.engine = Engine("t", 0, shape.model_per, self.policy, self.models, new_monitor)
        self.events += [event_message("g", event) for event in unpublished]

    def process(self, batch):
        effects = self.engine.process(batch)
        self.assignments += encode_assignments("g", effects)
        self.events += [event_message("g", event) for event in effects.events]
        self.store(self.checkpoint.write(effects))
        return effects

    def store(self, writes):
        for key, value in chain(*writes):
            self.keys_ever.add(key)
            self.bytes_written += len(key) + len(value or b"")
            if value is None:
                del self.topic[key]
            else:
                assert len(value) <= self.part_size
                self.topic.pop(key, None)  # so that the dict keeps the order of the log
                self.topic[key] = value
