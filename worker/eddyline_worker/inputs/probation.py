"""Lets a layout that was chosen from a few messages give way, if the next ones mostly do not fit it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.inputs.batch import Message
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.infer import SAMPLE_BYTES, SAMPLE_SIZE, infer_layout
from eddyline_worker.inputs.layout import Layout

# A layout is settled once it has fitted this many messages in its sample, or this many rows since.
SETTLED = 100
# Its successor must fit at least this many messages, and half as many again as it does itself.
_FEWEST_FITTED = 10
_MARGIN = 1.5
_ROWS_AT_ONCE = 10_000


def fit(decoder: Decoder, messages: Sequence[Message]) -> float:
    """How many of the messages a layout reads. One counts in part if it lacks some features."""
    total = 0.0
    while messages:
        batch = decoder.decode(messages, _ROWS_AT_ONCE)
        present = np.isfinite(batch.values).mean(axis=1)
        total += float((present / np.bincount(batch.sources)[batch.sources]).sum())
        messages = messages[batch.messages :]
    return total


class Probation:
    def __init__(self, settings: InputSettings, registry: RegistrySettings) -> None:
        self._settings, self._registry = settings, registry
        self._sample: deque[Message] = deque(maxlen=SAMPLE_SIZE)

    def better_layout(
        self, decoder: Decoder, messages: Sequence[Message], rows_assigned: int
    ) -> Layout | None:
        """Add the next messages to the sample, and see if another layout fits it clearly better."""
        self._sample.extend(messages)
        size = sum(len(message.value() or b"") for message in self._sample)
        while size > SAMPLE_BYTES:
            size -= len(self._sample.popleft().value() or b"")
        sample = list(self._sample)
        needed = max(_FEWEST_FITTED, rows_assigned, _MARGIN * fit(decoder, sample))
        if needed > len(sample):
            return None
        layout = infer_layout(sample, self._settings, self._registry, final=True)
        if layout is None or layout.fields == decoder.layout.fields:
            return None
        return layout if fit(Decoder(layout, self._settings, self._registry), sample) >= needed else None
