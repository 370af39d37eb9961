"""`eddyline warm-up`: fills numba's cache, so that later starts are quick."""

import numpy as np

from eddyline.monitor import Monitor
from eddyline_worker.inputs.rows import Decoded
from eddyline_worker.models import Models
from eddyline_worker.pipeline import Pipeline
from eddyline_worker.settings import ModelPolicy
from eddyline_worker.vectors import Vectors


def compile_kernels(variant: str) -> None:
    """Take a small model through a reference, a drift, a missing value and a restart."""
    rows = np.random.default_rng(0).normal(size=(1500, 2))
    rows[::3] += 10
    rows[1000:] += 4
    rows[900, 0] = np.nan
    monitor = Monitor(chunk_size=100, reference_size=400, variant=variant)
    pipeline = Pipeline("", 0, "topic", ModelPolicy(), Models(""), lambda: monitor)
    numbers = np.arange(len(rows))
    decoded = Decoded(len(rows), rows, numbers)
    pipeline.process(Vectors.join(decoded, numbers, numbers, np.zeros(len(rows)), [None] * len(rows)))
    Monitor.from_bytes(monitor.to_bytes()).status()


def warm_up() -> None:
    for variant in ("default", "paper"):
        compile_kernels(variant)
    # Wide rows have kernels of their own.
    Monitor(reference_size=500).update(np.random.default_rng(0).normal(size=(3000, 40)))
