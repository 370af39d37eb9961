"""Lets a layout that was chosen from a few messages give way, if the next ones mostly do not fit it."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from eddyline_worker.inputs.batch import Message
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.inference.infer import SAMPLE_BYTES, SAMPLE_SIZE
from eddyline_worker.inputs.inference.sample import Unsettled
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
        known = batch.others.values[:, : len(decoder.roles.columns)]
        present = np.isfinite(batch.values if decoder.layout.fields else known).mean(axis=1)
        total += float((present / np.bincount(batch.sources)[batch.sources]).sum())
        messages = messages[batch.messages :]
    return total


class Probation:
    def __init__(
        self, infer: Callable[[Sequence[Message]], Layout], decoder: Callable[[Layout], Decoder]
    ) -> None:
        self._infer, self._decoder = infer, decoder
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
        try:
            layout = self._infer(sample)
        except Unsettled:
            return None
        old = decoder.layout
        if (layout.fields or layout.watched, layout.envelope) == (old.fields or old.watched, old.envelope):
            return None
        return layout if fit(self._decoder(layout), sample) >= needed else None
