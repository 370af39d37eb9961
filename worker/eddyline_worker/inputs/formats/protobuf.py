"""Protobuf messages. Needs the `registry` extra."""

import io
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from eddyline_worker.inputs.batch import BadInput
from eddyline_worker.inputs.layout import listing
from eddyline_worker.inputs.values import MOMENTS, scaled

# A registry lets a schema import from these without a reference.
_BUILT_IN = ("google.protobuf", "google.type", "confluent_kafka.schema_registry.confluent")
_BUILT_IN_TYPES = f"{_BUILT_IN[-1]}.type"


class ProtobufParser:
    def __init__(self, text: str, references: Sequence[tuple[str, str]]) -> None:
        files, pool = dict(_built_in_files()), descriptor_pool.DescriptorPool()
        try:
            for name, source in (*references, ("eddyline-message.proto", text)):
                files[name] = files.get(name) or _compile(name, source, files)
            self._file = _add(name, files, pool)
        except subprocess.CalledProcessError as error:
            why = listing(error.stderr.decode(errors="replace")[:200].splitlines()[:1])
            raise BadInput("bad_schema", f"the registered Protobuf schema does not compile: {why}") from None
        except TypeError:
            raise BadInput("bad_schema", "the registered Protobuf schema is not valid") from None
        self._pool = pool

    def message_type(self, payload: bytes) -> tuple[Any, int]:
        """The class that the payload's leading indexes choose, and how many bytes they take."""
        stream, types, names = io.BytesIO(payload), self._file.message_type, [self._file.package]
        try:
            for index in SchemaId._read_index_array(stream):
                names, types = [*names, types[index].name], types[index].nested_type
        except Exception:
            raise BadInput("bad_schema", "the message names no type of its Protobuf schema") from None
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor), stream.tell()

    def __call__(self, payload: bytes) -> object:
        kind, start = self.message_type(payload)
        try:
            return plain_message(kind.FromString(payload[start:]))
        except Exception:
            raise BadInput("bad_schema", "the message does not fit its Protobuf schema") from None


def is_one_value(descriptor: Any) -> bool:
    """Whether a message type stands for one value, as a timestamp or a wrapped number does."""
    return bool(descriptor.full_name.startswith(("google.protobuf.", "google.type.Date", "confluent.type.")))


def plain_message(message: Any) -> object:
    """An omitted field is zero, unless the schema lets it be absent."""
    name = message.DESCRIPTOR.full_name
    if name == "google.protobuf.Timestamp":
        return MOMENTS["nano"](message.seconds * 10**9 + message.nanos)
    if name == "google.protobuf.Duration":
        return message.seconds + message.nanos / 1e9
    if name in ("google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue"):
        return json_format.MessageToDict(message)
    if name == "confluent.type.Decimal":
        return scaled(message.value, message.scale)
    if name.startswith("google.type.Date"):
        return f"{message.year:04}-{message.month:02}-{message.day:02}"
    if message.DESCRIPTOR.file.name == "google/protobuf/wrappers.proto":
        return message.value
    return {
        field.name: plain_value(field, getattr(message, field.name))
        if not field.has_presence or message.HasField(field.name)
        else None
        for field in message.DESCRIPTOR.fields
    }


def plain_value(field: Any, value: Any, repeated: bool = True) -> object:
    if field.message_type and field.message_type.GetOptions().map_entry:
        inner = field.message_type.fields_by_name["value"]
        return {str(key): plain_value(inner, value[key]) for key in sorted(value)}
    if field.is_repeated and repeated:
        return [plain_value(field, item, repeated=False) for item in value]
    if field.enum_type:
        symbol = field.enum_type.values_by_number.get(value)
        return symbol.name if symbol else str(value)
    return plain_message(value) if field.message_type else value


def _compile(name: str, source: str, files: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "eddyline.proto").write_bytes(source.encode(errors="replace"))
        Path(folder, "in").write_bytes(
            descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()
        )
        options = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "eddyline.proto"]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options], cwd=folder, check=True, capture_output=True
        )
        [file] = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file
    file.name = name
    return file


def _add(name: str, files: dict[str, Any], pool: Any) -> Any:
    for dependency in files[name].dependency:
        _add(dependency, files, pool)
    pool.Add(files[name])
    return files[name]


@cache
def _built_in_files() -> dict[str, Any]:
    modules = [
        import_module(module.name)
        for package in (*_BUILT_IN, _BUILT_IN_TYPES)
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
        if module.name.endswith("_pb2")
    ]
    files = [
        descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules
    ]
    return {file.name: file for file in files}
