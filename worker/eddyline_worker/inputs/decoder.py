"""Decodes a batch of messages: quickly where it can, and carefully where it must."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from eddyline.arrays import Mask
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import SchemaAccessError, UsageError
from eddyline_worker.inputs.batch import Batch, Message, RecordId
from eddyline_worker.inputs.careful import CarefulReader, Findings, Vector
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.inputs.limits import MAX_ID_LENGTH, MAX_MESSAGE_BYTES
from eddyline_worker.inputs.quick import Columns, JsonReader, read_base64, read_float32
from eddyline_worker.inputs.values import INT64, as_id, as_seconds


class Decoder:
    """A message's result depends on that message alone, never on its neighbours in the batch."""

    def __init__(self, layout: Layout, settings: InputSettings, registry: RegistrySettings) -> None:
        if layout.needs_registry and registry.registry_url is None:
            raise UsageError("this topic's messages carry Schema Registry ids, so --registry-url is needed")
        self.layout = layout
        self._settings = settings
        self._careful = CarefulReader(layout, settings, registry)
        self._json: JsonReader | None = None
        if settings.format == "json" and not (layout.needs_registry or settings.rows_field):
            with suppress(ValueError):  # such as a field name with a quote in it
                self._json = JsonReader(layout)

    def decode(self, messages: Sequence[Message], most_rows: float = math.inf) -> Batch:
        """Never raises on bad data. Raises TryLaterError while a Schema Registry is away.

        It stops early, after the message that takes the carefully read rows to `most_rows`.
        """
        columns = self.read_quickly([message.value() for message in messages])
        complete = partial(self.complete, columns, len(messages), partial(_at, messages), most_rows)
        try:
            return complete()
        except SchemaAccessError:
            if not self._careful.documents.prove_access(messages):
                raise
            return complete()

    def read_quickly(self, payloads: Sequence[Any]) -> Columns | None:
        if self._settings.format == "float32":
            return read_float32(payloads, self.layout.width)
        if self._settings.format == "base64" and self.layout.bare:
            return read_base64(payloads, self.layout.width)
        if self._json is None:
            return None
        if max(map(len, filter(None, payloads)), default=0) > MAX_MESSAGE_BYTES:
            payloads = [data if len(data or b"") <= MAX_MESSAGE_BYTES else None for data in payloads]
        return self._json.read(payloads)

    def complete(
        self,
        columns: Columns | None,
        count: int,
        messages_at: Callable[[list[int]], Sequence[Message]],
        most_rows: float = math.inf,
    ) -> Batch:
        """Keep the sound rows of a quick reading of `count` messages, and read all the others carefully."""
        if columns is None:
            columns = Columns(np.empty(0, np.int64), np.empty((0, self.layout.width)))
        findings = Findings()
        columns = _select(columns, self._sound(columns))
        if len(columns.sources) < count:
            rest = np.delete(np.arange(count), columns.sources).tolist()
            for source, message in zip(rest, messages_at(rest), strict=True):
                self._careful.read(message, source, findings)
                if len(findings.vectors) + len(findings.rejects) >= most_rows:
                    count, columns = source + 1, _select(columns, columns.sources < source)
                    break
        if self._careful.filters:
            wanted = self._wanted(columns)
            findings.skipped.update(["filtered"] * int((~wanted).sum()))
            columns = _select(columns, wanted)
        batch = self._as_batch(columns, count)
        if findings.vectors:
            batch = _merged(batch, findings.vectors)
        batch.rejects, batch.skipped = findings.rejects, findings.skipped
        return batch

    def _sound(self, columns: Columns) -> Mask:
        finite = np.isfinite(columns.values)
        if finite.all():
            return np.ones(len(finite), bool)
        if self._settings.missing == "reject":
            return np.asarray(finite.all(axis=1))
        return np.asarray(finite.any(axis=1) & ~np.isinf(columns.values).any(axis=1))

    def _wanted(self, columns: Columns) -> Mask:
        wanted = np.ones(len(columns.sources), bool)
        for path, condition in self._careful.filters:
            wanted &= np.fromiter(map(condition.passes, columns.other(path)), bool, len(wanted))
        return wanted

    def _as_batch(self, columns: Columns, count: int) -> Batch:
        batch = Batch.of(columns.values, columns.sources, count)
        if self.layout.id_path:
            batch.ids = _as_ids(columns.other(self.layout.id_path))
        if self.layout.time_path:
            batch.times = np.fromiter(map(as_seconds, columns.other(self.layout.time_path)), np.float64)
        return batch


def _at(messages: Sequence[Message], places: list[int]) -> list[Message]:
    return [messages[place] for place in places]


def _select(columns: Columns, keep: Mask) -> Columns:
    if keep.all():
        return columns
    flags = keep.tolist()
    others = {path: list(compress(values, flags)) for path, values in columns.others.items()}
    return Columns(columns.sources[keep], columns.values[keep], others)


def _as_ids(values: list[Any]) -> list[RecordId]:
    """The same as `as_id` on each value, without a call per value when none needs a change."""
    if values == [None] * len(values):
        return values
    types = set(map(type, values))
    short_texts = types == {str} and max(map(len, values)) <= MAX_ID_LENGTH
    small_numbers = types == {int} and min(values) in INT64 and max(values) in INT64
    return values if short_texts or small_numbers else list(map(as_id, values))


def _merged(quick: Batch, vectors: list[Vector]) -> Batch:
    """Put carefully read vectors in their places among the quick ones."""
    sources, rows, values, ids, times = zip(*vectors, strict=True)
    batch = Batch.of(
        np.concatenate([quick.values, values]), np.concatenate([quick.sources, sources]), quick.messages
    )
    batch.rows, batch.ids = [*quick.rows, *rows], [*quick.ids, *ids]
    batch.times = np.concatenate([quick.times, times])
    return batch.take(np.argsort(batch.sources, kind="stable")) if len(quick) else batch
