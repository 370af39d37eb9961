"""From a message's bytes to plain Python values."""

import base64
import json
from collections.abc import Iterable

import msgspec
import numpy as np

from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput, Message, headers_of
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES

SCHEMA_ID_HEADER = "__value_schema_id"


class DocumentReader:
    def __init__(
        self, settings: InputSettings, registry: RegistrySettings, layout: Layout | None = None
    ) -> None:
        self._format = settings.format
        self._registry = None
        if registry.registry_url is not None and settings.format != "float32":
            try:
                from eddyline_worker.inputs.registry import Registry
            except ImportError:
                raise UsageError("--registry-url needs an extra: pip install '.[registry]'") from None
            self._registry = Registry(registry, layout)

    def read(self, message: Message) -> object:
        """The message's content, or None for a tombstone."""
        data = message.value()
        if data is None:
            return None
        data = data.encode() if isinstance(data, str) else data
        if len(data) > MAX_MESSAGE_BYTES:
            raise BadInput("too_large", f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        if self._format == "float32":
            return unpack_float32(data)
        if (framed := with_schema_id(message)) is not None:
            if self._registry is not None:
                return self._registry.read(frame := schema_frame(framed), framed[len(frame) :], parse_json)
            if not data.lstrip().startswith((b"{", b"[")):
                raise BadInput("not_json", "not JSON: Avro needs --registry-url, raw floats --format float32")
        if self._format == "base64" and not data.lstrip().startswith((b"{", b"[")):
            return unpack_base64(data.strip().strip(b'"'))
        return parse_json(data)

    def prove_access(self, messages: Iterable[Message]) -> bool:
        """Whether the registry serves the schema of any of these messages."""
        frames = (schema_frame(framed) for framed in map(with_schema_id, messages) if framed)
        return self._registry is not None and self._registry.serves_any(frames)


def schema_frame(framed: bytes) -> bytes:
    """A magic byte, then a 4-byte id or a GUID."""
    return framed[: 5 if framed.startswith(b"\0") else 17]


def with_schema_id(message: Message) -> bytes | None:
    """The payload behind its Schema Registry id, whether that came in a header or as a prefix."""
    data = message.value()
    if not isinstance(data, bytes):
        return None
    header = dict(headers_of(message)).get(SCHEMA_ID_HEADER)
    if isinstance(header, bytes):
        return header + data
    return data if data.startswith(b"\0") else None


def parse_json(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    # The standard library is slower, but reads the NaN and Infinity that Python producers write.
    try:
        return json.loads(data)
    except RecursionError:
        raise BadInput("too_large", "the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise BadInput("not_json", f"not JSON: {error.msg.removesuffix(' at')} at {error.pos}") from None
    except ValueError:
        raise BadInput("not_json", "not JSON: not UTF-8 text, or a number of thousands of digits") from None


def unpack_float32(data: bytes) -> list[float]:
    if len(data) % 4:
        raise BadInput("not_float32", f"{len(data)} bytes are not a whole number of float32 values")
    numbers: list[float] = np.frombuffer(data, "<f4").tolist()
    return numbers


def unpack_base64(text: str | bytes) -> list[float]:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise BadInput("not_float32", "not base64") from None
    return unpack_float32(data)
