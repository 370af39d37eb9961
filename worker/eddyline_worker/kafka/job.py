"""All that a worker has been asked to do, gathered from its settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from eddyline.monitor import Monitor
from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape, OutputTopics, Service
from eddyline_worker.engine.monitors import fitted_to_reference, monitor_maker
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Message
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.inference.infer import infer_layout
from eddyline_worker.inputs.layout import Layout, listing


@dataclass(frozen=True)
class Job:
    group: str
    service: Service
    outputs: OutputTopics
    shape: ModelShape
    policy: ModelPolicy
    inputs: InputSettings
    registry: RegistrySettings
    files: FileSettings = field(default_factory=FileSettings)  # for the reference file
    checked_topics: set[str] = field(default_factory=set)  # whose frozen settings are known to match
    _makers: dict[Layout, Callable[[], Monitor]] = field(default_factory=dict)
    _decoders: dict[Layout, Decoder] = field(default_factory=dict)

    def infer_layout(self, sample: Sequence[Message]) -> Layout:
        """Raises Unsettled while the sample shows none."""
        layout = infer_layout(sample, self.inputs, self.registry, self.shape.model_per)
        if self.shape.parallel and (counters := list(layout.counters)):
            raise UsageError(
                f"--parallel cannot turn the counter {listing(counters)} into a rate, which takes every "
                "row in order; leave it out with --ignore, or drop --parallel"
            )
        return fitted_to_reference(layout, self.policy, self.inputs, self.files)

    def decoder(self, layout: Layout) -> Decoder:
        """Shared by the shards, so that a Schema Registry is asked once for each schema."""
        if layout not in self._decoders:
            self._decoders[layout] = Decoder(layout, self.inputs, self.registry)
        return self._decoders[layout]

    def monitor_maker(self, layout: Layout) -> Callable[[], Monitor]:
        """Kept, so that a reference file is learned once, not at each restore of each shard."""
        if layout not in self._makers:
            self._makers[layout] = monitor_maker(self.shape, self.policy, layout, self.inputs, self.files)
        return self._makers[layout]
