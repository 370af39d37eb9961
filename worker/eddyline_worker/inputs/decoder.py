"""Decodes a batch of messages: with a fast reader where it can, and with the reference where it must."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from eddyline.arrays import Mask
from eddyline.table import Others
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import SchemaAccessError, UsageError
from eddyline_worker.inputs.batch import Batch, Message
from eddyline_worker.inputs.fast.dispatch import FastReader
from eddyline_worker.inputs.fields.columns import Part, merged
from eddyline_worker.inputs.fields.reference import ReferenceReader
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.documents import DocumentReader
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.inputs.limits import MAX_REPEATED_KEY_BYTES

_MOST_NEW_COLUMNS = 256  # in one batch, where each costs a value in every row

MessagesAt = Callable[[list[int]], Sequence[Message]]


class Decoder:
    """A message's result depends on that message alone, never on its neighbours in the batch."""

    def __init__(self, layout: Layout, settings: InputSettings, registry: RegistrySettings) -> None:
        if layout.needs_registry and registry.registry_url is None:
            raise UsageError("this topic's messages carry Schema Registry ids, so --registry-url is needed")
        self.layout, self.roles = layout, Roles(layout, settings)
        self._documents = DocumentReader(settings, registry, layout)
        self._fast = FastReader(self.roles, self._documents)
        self._known = self._columns = self.roles.columns

    def decode(self, messages: Sequence[Message], most_rows: float = math.inf) -> Batch:
        """Never raises on bad data. Raises TryLaterError while a Schema Registry is away.

        It may stop early: after the message that takes the rows to `most_rows`, or that brings too many
        new fields.
        """
        parts, count = self._fast.read(messages, most_rows)
        complete = partial(self.complete, parts, count, lambda at: [messages[i] for i in at], most_rows)
        try:
            return complete()
        except SchemaAccessError:
            if self._documents.registry is None or not self._documents.registry.prove_access(messages):
                raise
            return complete()

    def complete(
        self, parts: Sequence[Part], count: int, messages_at: MessagesAt, most_rows: float = math.inf
    ) -> Batch:
        """Keep the messages that fast readers found sound, and give all the others to the reference."""
        found = [self._sound(part, messages_at) for part in parts]
        rows = np.zeros(count, np.int64)
        for batch, _ in found:
            rows += np.bincount(batch.sources, minlength=count)[:count]
        earlier = np.cumsum(rows)
        count = min(count, 1 + int(np.searchsorted(earlier, most_rows)))
        rest = np.flatnonzero(rows[:count] == 0).tolist()
        reference = ReferenceReader(self.roles, self._documents)
        for source, message in zip(rest, messages_at(rest) if rest else (), strict=True):
            reference.read(message, source)
            is_wide = reference.columns > len(self._known) + _MOST_NEW_COLUMNS
            if is_wide or earlier[source] + len(reference.sources) + len(reference.rejects) >= most_rows:
                count = source + 1
                break
        batches = [reference.part().batch(self.roles)] if reference.sources else []
        for batch, wanted in found:
            taken = batch.sources < count
            reference.skipped["filtered"] += int((taken & ~wanted).sum())
            batches.append(_select(batch, taken & wanted))
        batch = merged([batch for batch in batches if len(batch)], self.roles.width)
        batch.messages, batch.rejects, batch.skipped = count, reference.rejects, +reference.skipped
        batch.others = self._in_order(batch.others)
        return batch

    def _sound(self, part: Part, messages_at: MessagesAt) -> tuple[Batch, Mask]:
        """The rows of the messages that have no fault, and which of those rows pass the filter."""
        batch, wanted = part.batch(self.roles), part.passes(self.roles)
        finite = np.isfinite(batch.values)
        if not self.roles.width:
            counted = [column not in self.roles.counts for column in batch.others.columns]
            sound = np.isfinite(batch.others.values[:, counted]).any(axis=1)
        elif finite.all() or self.roles.settings.missing == "reject":
            sound = finite.all(axis=1)
        else:
            sound = finite[:, self.roles.required].any(axis=1) & ~np.isinf(batch.values).any(axis=1)
        faulty = batch.sources[wanted & ~sound]
        if part.rows and len(batch):  # the reference measures the keys that may be too long to repeat
            counts = np.bincount(batch.sources)
            keys = (
                batch.keys if self.roles.key_path else [it.key() for it in messages_at([*range(len(counts))])]
            )
            longest = max(len(key or b"") for key in keys)
            faulty = np.append(faulty, np.flatnonzero(longest * counts > MAX_REPEATED_KEY_BYTES))
        kept = ~np.isin(batch.sources, faulty)
        return _select(batch, kept), wanted[kept]

    def _in_order(self, others: Others) -> Others:
        """The layout's columns, then any others that have a value, by name."""
        is_known = others.columns == self._known
        filled = () if is_known else compress(others.columns, np.isfinite(others.values).sum(axis=0))
        columns = (*self._known, *sorted(set(filled).difference(self._known)))
        columns = self._columns = self._columns if columns == self._columns else columns
        return Others(columns, others.under(columns), others.texts)


def _select(batch: Batch, keep: Mask) -> Batch:
    return batch if keep.all() else batch.take(np.flatnonzero(keep))
