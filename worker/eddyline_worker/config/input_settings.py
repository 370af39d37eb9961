"""The settings that say how to read input. Kept free of heavy imports, so that --help is quick."""

import codecs
from typing import Annotated, Literal

from msgspec import Meta, Struct

from eddyline_worker.config.filters import Condition
from eddyline_worker.errors import UsageError


class InputSettings(Struct, frozen=True, kw_only=True):
    """How a message becomes rows."""

    features: Annotated[
        tuple[str, ...],
        Meta(description="names, dotted paths, wildcards or one array; inferred once if not given"),
    ] = ()
    id_field: Annotated[str | None, Meta(description="the field that assignments echo as their id")] = None
    time_field: Annotated[str | None, Meta(description="the field that holds the record's time")] = None
    filter: Annotated[
        tuple[str, ...],
        Meta(description="use only records that pass each test: field=value, field=a|b or field!=value"),
    ] = ()
    rows_field: Annotated[
        str | None, Meta(description="the field that holds a list of records, when a message has several")
    ] = None
    format: Annotated[
        Literal["json", "float32", "base64"],
        Meta(description="JSON (or Avro, given a registry), raw little-endian float32, or that in base64"),
    ] = "json"
    missing: Annotated[
        Literal["fill", "reject"], Meta(description="what to do with a missing, null or NaN value")
    ] = "fill"

    def __post_init__(self) -> None:
        for text in self.filter:
            Condition.parse(text)
        names_a_field = self.features or self.id_field or self.time_field or self.filter or self.rows_field
        if self.format == "float32" and names_a_field:
            raise UsageError("a --format float32 message has no fields, so no other setting can name one")


class RegistrySettings(Struct, frozen=True, kw_only=True):
    """How to reach a Schema Registry. These may change freely between runs."""

    registry_url: Annotated[str | None, Meta(description="the Schema Registry's address")] = None
    registry_auth: Annotated[
        str | None, Meta(description="USER:PASSWORD for the Schema Registry", extra={"secret": True})
    ] = None
    registry_ca: Annotated[
        str | None, Meta(description="a file of certificates that vouch for the Schema Registry")
    ] = None

    def __post_init__(self) -> None:
        url = self.registry_url
        if url is None and (self.registry_auth or self.registry_ca):
            raise UsageError("--registry-auth and --registry-ca need --registry-url")
        if url is not None and not url.startswith(("http://", "https://")):
            raise UsageError("--registry-url must start with http:// or https://")
        if url is not None and "@" in url:  # addresses get logged
            raise UsageError("give the registry's credentials in --registry-auth, not in --registry-url")
        if self.registry_auth is not None and ":" not in self.registry_auth:
            raise UsageError("--registry-auth must look like USER:PASSWORD")


class FileSettings(Struct, frozen=True, kw_only=True):
    """What only a file needs."""

    key_field: Annotated[str | None, Meta(description="the column that stands for the Kafka key")] = None
    separator: Annotated[
        str | None, Meta(description="the character between cells, or 'tab'; sniffed if not given")
    ] = None
    decimal: Annotated[
        Literal["auto", "point", "comma"], Meta(description="the decimal mark in a text table")
    ] = "auto"
    header: Annotated[
        Literal["auto", "yes", "no"], Meta(description="whether a text table starts with column names")
    ] = "auto"
    skip_lines: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="the number of lines above a text table; sniffed if not given"),
    ] = None
    encoding: Annotated[str, Meta(description="the encoding of a text table")] = "utf-8"

    def __post_init__(self) -> None:
        if self.separator not in (None, "tab") and len(str(self.separator).encode()) != 1:
            raise UsageError("--separator must be one ASCII character, or 'tab'")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding!r} is not a known encoding") from None
