"""Makes each new model's Monitor: empty, or trained on the reference file."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from eddyline.monitor import Monitor
from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import Layout

if TYPE_CHECKING:
    from eddyline_worker.inputs.files.training import TrainingFile


def monitor_maker(
    shape: ModelShape,
    policy: ModelPolicy,
    layout: Layout,
    inputs: InputSettings = InputSettings(),  # noqa: B008 - it is frozen
    files: FileSettings = FileSettings(),  # noqa: B008
) -> Callable[[], Monitor]:
    watched = [role.field for role in Roles(layout, inputs).watched.values()]
    make = partial(
        Monitor,
        chunk_size=shape.chunk_size,
        reference_size=shape.reference_size,
        chunk_seconds=shape.chunk_seconds,
        variant=shape.variant,
        false_event_rate=policy.false_event_rate,
        adopt_after=policy.adopt_after_seconds,
        feature_names=layout.names,
        categories=[field.name for field in watched if not field.is_number],
        watch=[*(name for field in watched if field.is_number for name in field.names), *layout.empty],
        counters=layout.counters,
    )
    try:
        monitor = make()
        if policy.reference_file is None:
            return make
        table, times = _training_file(policy.reference_file, layout, inputs, files).read()
        trained = monitor.train(table, times).to_bytes()
    except ValueError as error:
        raise UsageError(f"cannot start a model: {error}") from error
    return partial(Monitor.from_bytes, trained)


def fitted_to_reference(
    layout: Layout, policy: ModelPolicy, inputs: InputSettings, files: FileSettings
) -> Layout:
    """A new layout, in which the numbers that the reference file lacks are only watched."""
    path = policy.reference_file
    return _training_file(path, layout, inputs, files).fitted_layout() if path else layout


def _training_file(path: str, layout: Layout, inputs: InputSettings, files: FileSettings) -> "TrainingFile":
    from eddyline_worker.inputs.files.training import TrainingFile  # slow to import, and seldom needed

    return TrainingFile(path, layout, inputs, files)
