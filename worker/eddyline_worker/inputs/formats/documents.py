"""Tells a message's format, and reads JSON and packed floats."""

import base64
import json
from collections.abc import Sequence

import msgspec
import numpy as np

from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput, Message, headers_of
from eddyline_worker.inputs.formats.influx import parse_lines
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES

SCHEMA_ID_HEADER = "__value_schema_id"


class DocumentReader:
    def __init__(
        self, settings: InputSettings, registry: RegistrySettings, layout: Layout | None = None
    ) -> None:
        self._format = settings.format
        self._conditions = settings.header_conditions
        self.registry = None
        if registry.registry_url is not None and settings.format != "float32":
            try:
                from eddyline_worker.inputs.formats.registry import Registry
            except ImportError:
                raise UsageError("--registry-url needs an extra: pip install '.[registry]'") from None
            self.registry = Registry(registry, layout)

    def wants(self, message: Message) -> bool:
        """Whether the message passes each --filter on a header."""
        headers = dict(headers_of(message)) if self._conditions else {}
        return all(condition.passes(headers.get(condition.field)) for condition in self._conditions)

    def payloads(self, messages: Sequence[Message]) -> list[bytes | None]:
        """For the fast readers: each message's bytes, or None if they must not be read."""
        found: list[bytes | None] = [message.value() for message in messages]  # type: ignore[misc]
        if self._conditions or max(map(len, filter(None, found)), default=0) > MAX_MESSAGE_BYTES:
            pairs = zip(messages, found, strict=True)
            return [
                data if len(data or b"") <= MAX_MESSAGE_BYTES and self.wants(m) else None for m, data in pairs
            ]
        return found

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
        frame, payload = split_frame(message, data)
        if frame and self.registry is not None:
            return self.registry.parser(message.topic(), frame)(payload)
        if data.lstrip().startswith((b"{", b"[")):
            return parse_json(data)
        if frame:
            hint = "Avro and Protobuf need --registry-url, raw floats --format float32"
            raise BadInput("not_json", f"not JSON: {hint}")
        if self._format == "base64":
            return unpack_base64(data.strip().strip(b'"'))
        return parse_lines(data) or parse_json(data)


def split_frame(message: Message, data: bytes) -> tuple[bytes, bytes]:
    """The Schema Registry id, if there is one in a header or as a prefix, and the payload behind it."""
    headers = headers_of(message)
    header = dict(headers).get(SCHEMA_ID_HEADER) if headers else None
    if isinstance(header, bytes) and header:
        data = header + data
    elif not data.startswith(b"\0"):
        return b"", data
    size = 17 if data[0] else 5  # a magic byte, then a GUID or a 4-byte id
    return data[:size], data[size:]


def parse_json(data: bytes | str) -> object:
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    # The standard library is slower, but reads the NaN and Infinity that Python producers write.
    try:
        return json.loads(
            data if isinstance(data, str) else data.decode(json.detect_encoding(data), "replace")
        )
    except RecursionError:
        raise BadInput("too_large", "the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise BadInput("not_json", f"not JSON: {error.msg.removesuffix(' at')} at {error.pos}") from None
    except ValueError:
        raise BadInput("not_json", "not JSON: a number has thousands of digits") from None


def unpacked(value: object, base64: bool) -> object:
    """An array in place of packed float32: bytes, or text when the format is base64."""
    if isinstance(value, bytes):
        return unpack_float32(value)
    return unpack_base64(value) if base64 and isinstance(value, str) else value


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
