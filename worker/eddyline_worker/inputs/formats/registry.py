"""Fetches the schemas that messages name by id. Needs the `registry` extra."""

import io
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import grpc_tools  # noqa: F401 - it runs in another process, where its absence would look like a bad schema
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId

from eddyline_worker.config.input_settings import RegistrySettings
from eddyline_worker.errors import SchemaAccessError, TryLaterError, UsageError
from eddyline_worker.inputs.batch import BadInput, Message
from eddyline_worker.inputs.formats.avro import AvroParser
from eddyline_worker.inputs.formats.documents import parse_json, split_frame
from eddyline_worker.inputs.formats.protobuf import ProtobufParser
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
        self._parsers: dict[tuple[str | None, bytes], Parser | str] = {}  # or why the schema is of no use
        self._unknown: dict[tuple[str | None, bytes], float] = {}  # when each was last asked for
        # If most of the topic needs the registry, a missing permission must not turn it into dead letters.
        self._needs_proof = layout is not None and layout.needs_registry
        self._known = bytes.fromhex(layout.known_schema) if layout and layout.known_schema else None
        self._proved_at = -math.inf

    def parser(self, topic: str | None, frame: bytes) -> Parser:
        """Ids are unique only within a registry's context, which the topic's subject chooses."""
        key = topic, frame
        if key not in self._parsers and not _is_recent(self._unknown.get(key, -math.inf)):
            try:
                self._parsers[key] = self._parser(self._fetch(topic, frame))
                self._known = frame
            except _NotFoundError:
                self._require_access(topic)
                if len(self._unknown) >= _MOST_UNKNOWN_IDS:
                    self._unknown.clear()
                self._unknown[key] = time.monotonic()
        parser = self._parsers.get(key, "the registry has no schema with this id, or hides it from this user")
        if isinstance(parser, str):
            raise BadInput("bad_schema", parser)
        return parser

    def prove_access(self, messages: Sequence[Message]) -> bool:
        """Whether the registry serves the schema of any of these messages."""
        frames = (split_frame(m, data)[0] for m in messages if isinstance(data := m.value(), bytes))
        return self._serves_any(messages[0].topic(), filter(None, frames))

    def _serves_any(self, topic: str | None, frames: Iterable[bytes]) -> bool:
        """Asks afresh, most used first. One that is served shows that we may read the topic's schemas."""
        self._client.clear_caches()
        for frame, _ in Counter(frames).most_common(_MOST_IDS_TRIED):
            with suppress(_NotFoundError, BadInput):
                self._fetch(topic, frame)
                self._known, self._proved_at = frame, time.monotonic()
                return True
        return False

    def _require_access(self, topic: str | None) -> None:
        if not self._needs_proof or _is_recent(self._proved_at):
            return
        if self._known is None or not self._serves_any(topic, [self._known]):
            raise SchemaAccessError(
                f"the Schema Registry at {self._url} finds none of the topic's schemas; "
                "check that --registry-auth may read them, and that --registry-url is right"
            )

    def _fetch(self, topic: str | None, frame: bytes) -> Schema:
        schema_id = SchemaId("AVRO")
        try:
            schema_id.from_bytes(io.BytesIO(frame))
        except Exception:
            raise BadInput("bad_schema", "the schema id is cut short or malformed") from None
        if schema_id.id is None:
            with self._asking():
                return self._client.get_schema_by_guid(str(schema_id.guid))
        if schema_id.id >= 2**31:
            raise BadInput("bad_schema", "the schema id is out of range")
        with suppress(_NotFoundError), self._asking():
            return self._client.get_schema(schema_id.id, topic and f"{topic}-value")
        with self._asking():  # the producer may name its subjects after the record instead
            return self._client.get_schema(schema_id.id)

    def _parser(self, schema: Schema) -> Parser | str:
        if schema.schema_type == "JSON":
            return parse_json
        if schema.schema_type not in (None, "AVRO", "PROTOBUF"):
            return "only Avro, Protobuf and JSON schemas can be read"
        kind = ProtobufParser if schema.schema_type == "PROTOBUF" else AvroParser
        try:
            return kind(str(schema.schema_str), list(self._references(schema, set())))
        except BadInput as bad:
            return bad.detail

    def _references(self, schema: Schema, seen: set[str]) -> Iterator[tuple[str, str]]:
        """The name and text of each schema that this one needs, after those that it needs in turn."""
        for reference in schema.references or ():
            if (name := str(reference.name)) not in seen:
                seen.add(name)
                with self._asking():
                    version = self._client.get_version(str(reference.subject), reference.version or -1, True)
                yield from self._references(version.schema, seen)
                yield name, str(version.schema.schema_str)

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
