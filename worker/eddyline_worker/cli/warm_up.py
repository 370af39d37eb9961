"""`eddyline warm-up`: fills numba's cache, so that later starts are quick."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from eddyline.monitor import Monitor
from eddyline.monitor.clock import new_clock, read_clock
from eddyline.monitor.detect.detectors import ConceptTests
from eddyline.monitor.detect.fields import FieldTests, Scanned
from eddyline.monitor.recent import Rows
from eddyline.monitor.schema import NUMBER
from eddyline.monitor.settings import Settings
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


def compile_detectors() -> None:
    """The slowest kernels to compile that do not need the clusterer's."""
    values, times = np.random.default_rng(0).normal(size=(400, 2)), np.zeros(400)
    values[::3] += 10
    scanned = Scanned(values, times, read_clock(new_clock(), times, len(times)))
    FieldTests.learn(scanned, np.full(2, NUMBER), 2, True, 100)
    labels = (values[:, 0] > 5).astype(np.int64)
    rows = Rows(0, values, np.isnan(values), labels, times, values[:, :0])
    ConceptTests.learn(rows, len(times), Settings(100, len(times), "default", None))


@contextmanager
def second_compiler() -> Iterator[None]:
    """numba compiles on one core. So another process fills the cache with kernels that are needed later."""
    if (os.cpu_count() or 1) < 2:
        yield
        return
    command = [sys.executable, "-P", "-c", f"from {__name__} import compile_detectors; compile_detectors()"]
    # If it fails, this process compiles those kernels too, and reports whatever is wrong.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as helper:
        try:
            yield
        finally:
            helper.kill()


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
    with second_compiler():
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
