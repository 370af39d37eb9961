"""Gives each message to the fast reader for its format."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from eddyline.arrays import Ints
from eddyline_worker.errors import SchemaAccessError
from eddyline_worker.inputs.batch import BadInput, Message, headers_of
from eddyline_worker.inputs.fast.json import JsonReader
from eddyline_worker.inputs.fast.packed import read_base64, read_float32
from eddyline_worker.inputs.fields.columns import Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.formats.documents import DocumentReader, parse_json, split_frame
from eddyline_worker.inputs.layout import BARE, ROOT


class FastReader:
    def __init__(self, roles: Roles, documents: DocumentReader) -> None:
        self._roles, self._documents, self._json = roles, documents, JsonReader(roles)
        self._by_parser: dict[object, Callable[[list[Any]], list[Part]]] = {}

    def read(self, messages: Sequence[Message], most_rows: float) -> tuple[list[Part], int]:
        """The rows found, and how many of the messages were tried."""
        roles, payloads = self._roles, self._documents.payloads(messages)
        if roles.layout.needs_registry:
            return self._read_framed(messages, payloads, most_rows)
        if roles.settings.format == "json":
            return self._json.read(payloads, most_rows)
        acts = any(step != ROOT and step.path in ((), BARE) for step in roles.layout.envelope)
        if acts or not (roles.features.keys() == {BARE} <= roles.arrays.keys()) or BARE in roles.handles:
            return [], len(payloads)
        read = read_float32 if roles.settings.format == "float32" else read_base64
        return [read(payloads, roles.width)], len(payloads)

    def _read_framed(
        self, messages: Sequence[Message], payloads: list[bytes | None], most_rows: float
    ) -> tuple[list[Part], int]:
        parts, count = [], len(messages)
        assert self._documents.registry is not None
        for frame, (places, bodies) in _by_frame(messages, payloads).items():
            with suppress(BadInput, SchemaAccessError):
                parser = self._documents.registry.parser(messages[0].topic(), frame) if frame else None
                if parser is parse_json:
                    found, tried = self._json.read(bodies, most_rows)
                    count = min(count, int(places[tried])) if tried < len(places) else count
                else:
                    found = self._reader(parser)(bodies) if parser else []
                for part in found:
                    part.sources = places[part.sources]
                parts += found
        return parts, count

    def _reader(self, parser: object) -> Callable[[list[Any]], list[Part]]:
        # These need the `registry` extra.
        from eddyline_worker.inputs.fast.avro import AvroReader
        from eddyline_worker.inputs.fast.protobuf import ProtobufReader
        from eddyline_worker.inputs.formats.avro import AvroParser

        if parser not in self._by_parser:
            kind: Any = AvroReader if isinstance(parser, AvroParser) else ProtobufReader
            self._by_parser[parser] = kind(self._roles, parser).read
        return self._by_parser[parser]


def _by_frame(messages: Sequence[Message], payloads: list[Any]) -> dict[bytes, tuple[Ints, list[bytes]]]:
    """For each Schema Registry id, the places of its messages and what follows the id in each."""
    if payloads and all(payloads) and not any(map(headers_of, messages)):
        frame, _ = split_frame(messages[0], payloads[0])
        if frame and set(map(itemgetter(slice(len(frame))), payloads)) == {frame}:  # the usual batch
            return {
                frame: (np.arange(len(payloads)), list(map(itemgetter(slice(len(frame), None)), payloads)))
            }
    groups: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for place, (message, data) in enumerate(zip(messages, payloads, strict=True)):
        if data is not None:
            frame, payload = split_frame(message, data)
            groups[frame][place] = payload
    return {
        frame: (np.fromiter(own, np.int64, len(own)), list(own.values())) for frame, own in groups.items()
    }
