"""Makes each new model's Monitor: empty, or trained on the reference file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from eddyline.arrays import Floats
from eddyline.monitor import Monitor
from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.inputs.layout import Layout, dotted, listing

MAX_REFERENCE_VALUES = 50_000_000


def monitor_maker(shape: ModelShape, policy: ModelPolicy, layout: Layout) -> Callable[[], Monitor]:
    make = partial(
        Monitor,
        chunk_size=shape.chunk_size,
        reference_size=shape.reference_size,
        chunk_seconds=shape.chunk_seconds,
        variant=shape.variant,
        false_event_rate=policy.false_event_rate,
        adopt_after=policy.adopt_after_seconds,
        feature_names=layout.names,
    )
    try:
        monitor = make()
        if policy.reference_file is None:
            return make
        trained = monitor.train(*_read_reference(policy.reference_file, layout)).to_bytes()
    except ValueError as error:
        raise UsageError(f"cannot start a model: {error}") from error
    return partial(Monitor.from_bytes, trained)


def _read_reference(path: str, layout: Layout) -> tuple[Floats, Floats]:
    """The rows and their times, which put a shuffled file back in order. The file need not have times."""
    if layout.time_path:
        with suppress(EddylineError):
            return _read_rows(path, layout, dotted(layout.time_path))
    return _read_rows(path, layout, None)


def _read_rows(path: str, layout: Layout, time_field: str | None) -> tuple[Floats, Floats]:
    from eddyline_worker.inputs.files import open_table  # slow to import, and seldom needed by the worker

    # Columns are matched by name. An array has no names, so it takes the file's features in order.
    by_name = all(field.length is None for field in layout.fields)
    inputs = replace(InputSettings(), features=layout.names if by_name else (), time_field=time_field)
    blocks, times, values_read = [], [], 0
    with open_table(path, inputs, FileSettings()) as table:
        columns = _match(path, table.layout.names, layout.names)
        for batch in table.batches():
            if batch.rejects:
                raise UsageError(f"the reference file {path} has a bad row: {batch.rejects[0].detail}")
            values_read += batch.values.size
            if values_read > MAX_REFERENCE_VALUES:
                raise UsageError(f"{path} has over {MAX_REFERENCE_VALUES:,} values; give a sample of it")
            blocks.append(batch.values[:, columns])
            times.append(batch.times)
    return np.concatenate(blocks), np.concatenate(times)


def _match(path: str, found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    if set(wanted) <= set(found):
        return [found.index(name) for name in wanted]
    if len(found) != len(wanted):
        raise UsageError(
            f"the stream has {len(wanted)} features, but {path} has {len(found)}: {listing(found)}"
        )
    return list(range(len(found)))
