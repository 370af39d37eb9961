"""Avro and JSON messages that carry a Schema Registry id. Needs the `registry` extra."""

import io
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId

from eddyline_worker.config.input_settings import RegistrySettings
from eddyline_worker.errors import SchemaAccessError, TryLaterError, UsageError
from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.layout import Layout

# The registry's code for an unknown id. Some also give it for a schema that the user may not read.
# A plain 404 may only mean a wrong address or a proxy's trouble.
SCHEMA_NOT_FOUND = 40403
# How long the registry is believed when it lacks a schema, or has let us read one.
_MEMORY_SECONDS = 60
_MOST_UNKNOWN_IDS = 10_000
_MOST_IDS_TRIED = 10  # in search of one that the registry serves

Parser = Callable[[bytes], object]


class _NotFoundError(Exception):
    pass


class Registry:
    def __init__(self, settings: RegistrySettings, layout: Layout | None = None) -> None:
        # The worker retries by itself, and must get back to polling Kafka in the meantime.
        config = {"url": settings.registry_url, "timeout": 5, "max.retries": 0}
        if settings.registry_auth is not None:
            config["basic.auth.user.info"] = settings.registry_auth
        if settings.registry_ca is not None:
            config["ssl.ca.location"] = settings.registry_ca
        try:
            self._client = SchemaRegistryClient(config)
        except OSError as error:
            raise UsageError(f"cannot read --registry-ca: {error.strerror}") from None
        self._url = settings.registry_url
        self._parsers: dict[bytes, Parser] = {}
        self._unknown: dict[bytes, float] = {}  # when each was last asked for
        # If most of the topic needs the registry, a missing permission must not turn it into dead letters.
        self._needs_proof = layout is not None and layout.needs_registry
        self._known = bytes.fromhex(layout.known_schema) if layout and layout.known_schema else None
        self._proved_at = -math.inf

    def read(self, frame: bytes, payload: bytes, parse_json: Parser) -> object:
        if frame not in self._parsers and not _is_recent(self._unknown.get(frame, -math.inf)):
            try:
                self._parsers[frame] = self._parser(self._fetch(frame), parse_json)
                self._known = frame
            except _NotFoundError:
                self._require_access()
                if len(self._unknown) >= _MOST_UNKNOWN_IDS:
                    self._unknown.clear()
                self._unknown[frame] = time.monotonic()
        if frame not in self._parsers:
            raise BadInput(
                "bad_schema", "the registry has no schema with this id, or hides it from this user"
            )
        return self._parsers[frame](payload)

    def serves_any(self, frames: Iterable[bytes]) -> bool:
        """Asks afresh, most used first. One that is served shows that we may read the topic's schemas."""
        self._client.clear_caches()
        for frame, _ in Counter(frames).most_common(_MOST_IDS_TRIED):
            with suppress(_NotFoundError, BadInput):
                self._fetch(frame)
                self._known, self._proved_at = frame, time.monotonic()
                return True
        return False

    def _require_access(self) -> None:
        if not self._needs_proof or _is_recent(self._proved_at):
            return
        if self._known is None or not self.serves_any([self._known]):
            raise SchemaAccessError(
                f"the Schema Registry at {self._url} finds none of the topic's schemas; "
                "check that --registry-auth may read them, and that --registry-url is right"
            )

    def _fetch(self, frame: bytes) -> Schema:
        schema_id = SchemaId("AVRO")
        try:
            schema_id.from_bytes(io.BytesIO(frame))
        except Exception:
            raise BadInput("bad_schema", "the schema id is cut short or malformed") from None
        if schema_id.id is not None and schema_id.id >= 2**31:
            raise BadInput("bad_schema", "the schema id is out of range")
        with self._asking():
            if schema_id.id is not None:
                return self._client.get_schema(schema_id.id)
            return self._client.get_schema_by_guid(str(schema_id.guid))

    def _parser(self, schema: Schema, parse_json: Parser) -> Parser:
        if schema.schema_type == "JSON":
            return parse_json
        if schema.schema_type not in (None, "AVRO"):
            raise BadInput("bad_schema", "only Avro and JSON schemas can be read")
        return partial(_read_avro, self._parse_avro(schema, named={}))

    def _parse_avro(self, schema: Schema, named: dict[str, Any]) -> Any:
        for reference in schema.references or ():
            if reference.name not in named:
                with self._asking():
                    version = self._client.get_version(str(reference.subject), reference.version or -1, True)
                self._parse_avro(version.schema, named)
        try:
            return fastavro.parse_schema(json.loads(str(schema.schema_str)), named_schemas=named)
        except Exception:
            raise BadInput("bad_schema", "the registered Avro schema is not valid") from None

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Any failure but "no such schema" is a reason to wait."""
        try:
            yield
        except SchemaRegistryError as error:
            if error.error_code == SCHEMA_NOT_FOUND:
                raise _NotFoundError from None
            hint = "; check --registry-auth" if error.http_status_code in (401, 403) else ""
            raise TryLaterError(
                f"the Schema Registry at {self._url} answered HTTP {error.http_status_code}{hint}"
            ) from None
        except Exception as error:
            raise TryLaterError(f"no answer from the Schema Registry at {self._url}: {error}") from None


def _is_recent(when: float) -> bool:
    return time.monotonic() - when < _MEMORY_SECONDS


def _read_avro(schema: Any, payload: bytes) -> object:
    stream = io.BytesIO(payload)
    try:
        document = fastavro.schemaless_reader(stream, schema, None)
    except Exception:  # fastavro has no error type of its own for this
        raise BadInput("bad_schema", "the message does not fit its Avro schema") from None
    if stream.tell() != len(payload):
        raise BadInput("bad_schema", "the message is longer than its Avro schema allows")
    return document
