"""`eddyline warm-up`: fills numba's cache, so that later starts are quick."""

from contextlib import suppress

import numpy as np

from eddyline.monitor import Monitor
from eddyline.table import Column, Others, Table, encode_categories
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import ModelPolicy
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.models import Models
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import Field, Layout
from eddyline_worker.outputs.assignments import encode_assignments


def compile_kernels(variant: str) -> None:
    """Take a small model through a reference, a drift, a missing value and a restart."""
    rows = np.random.default_rng(0).normal(size=(1500, 2))
    rows[::3] += 10
    rows[1000:] += 4
    rows[900, 0] = np.nan
    monitor = Monitor(chunk_size=100, reference_size=400, variant=variant)
    engine = Engine("", 0, "key", ModelPolicy(), Models(), lambda: monitor)
    batch, texts = Batch.of(rows), dict[int, str]()
    modes = encode_categories(["ab"[row % 3 == 0] if row < 1100 else "c" for row in range(len(rows))], texts)
    batch.others, batch.ids = (
        Others((Column("mode", "category"),), modes[:, None], texts),
        [*range(len(rows))],
    )
    batch.keys = [b"key"] * len(rows)
    encode_assignments("", engine.process(batch))
    Monitor.from_bytes(monitor.to_bytes()).coverage()


def compile_labeller() -> None:
    monitor, rows = Monitor(), np.random.default_rng(0).normal(size=(100, 2))
    monitor.update(rows)
    monitor.labeller().label(Table(rows, Others.none(len(rows))), 0)


def compile_avro() -> None:
    with suppress(ImportError):  # it needs the `registry` extra
        from eddyline_worker.inputs.fast.avro import AvroReader
        from eddyline_worker.inputs.formats.avro import AvroParser

        parser = AvroParser('{"type": "record", "name": "R", "fields": [{"name": "x", "type": "int"}]}', ())
        AvroReader(Roles(Layout(fields=(Field(("x",)),)), InputSettings()), parser).read([b"\0"])


def warm_up() -> None:
    compile_avro()
    compile_labeller()
    for variant in ("default", "paper"):
        compile_kernels(variant)
    # Wide rows, counters and rows with no features have kernels of their own.
    wide = Monitor(reference_size=500)
    wide.update(np.random.default_rng(0).normal(size=(3000, 70)))
    Monitor.from_bytes(wide.to_bytes())
    counted = Others((Column("sent", "number"),), np.zeros((1, 1)), {})
    Monitor(counters={"sent": "row"}).update(Table(np.zeros((1, 0)), counted))
