"""The settings that say how to read input. Kept free of heavy imports, so that --help is quick."""

import codecs
from typing import Annotated, Literal

from msgspec import Meta, Struct

from eddyline_worker.config.filters import Condition
from eddyline_worker.errors import UsageError

# These may change between the runs of a group. The other input settings are frozen with its models.
CHANGEABLE = ("categories", "watch", "ignore", "key_field", "decimal", "missing_values")


class InputSettings(Struct, frozen=True, kw_only=True):
    """How a message becomes rows."""

    features: Annotated[
        tuple[str, ...],
        Meta(description="names, dotted paths, wildcards or one array; inferred once if not given"),
    ] = ()
    categories: Annotated[
        tuple[str, ...], Meta(description="fields to watch as categories, such as integer codes")
    ] = ()
    watch: Annotated[tuple[str, ...], Meta(description="numbers to watch without clustering on them")] = ()
    ignore: Annotated[tuple[str, ...], Meta(description="fields to leave out")] = ()
    id_field: Annotated[str | None, Meta(description="the field that assignments echo as their id")] = None
    time_field: Annotated[str | None, Meta(description="the field that holds the record's time")] = None
    key_field: Annotated[str | None, Meta(description="the field that stands for the Kafka key")] = None
    filter: Annotated[
        tuple[str, ...],
        Meta(description="use only records that pass each test: field=a|b, field!=a or header:name=a"),
    ] = ()
    rows_field: Annotated[
        str | None, Meta(description="the field that holds a list of records, when a message has several")
    ] = None
    format: Annotated[
        Literal["json", "float32", "base64"],
        Meta(description="json also reads line protocol, Avro and Protobuf; the others are packed floats"),
    ] = "json"
    missing: Annotated[
        Literal["fill", "reject"], Meta(description="what to do with a missing, null or NaN value")
    ] = "fill"
    missing_values: Annotated[
        tuple[str, ...], Meta(description="codes that stand for a missing value, such as -200")
    ] = ()
    decimal: Annotated[
        Literal["auto", "point", "comma"], Meta(description="the decimal mark of numbers written as text")
    ] = "auto"

    def __post_init__(self) -> None:
        names_a_field = (
            self.conditions or self.features or self.id_field or self.time_field or self.rows_field
        )
        if self.format == "float32" and names_a_field:
            raise UsageError("a --format float32 message has no fields, so no other setting can name one")
        for name in {*self.features, *self.categories, *self.watch, *self.ignore}:
            given = [
                f"--{it}" for it in ("features", "categories", "watch", "ignore") if name in getattr(self, it)
            ]
            if len(given) > 1:
                raise UsageError(f"{name!r} is in both {given[0]} and {given[1]}")

    @property
    def conditions(self) -> list[Condition]:
        """The tests of --filter on fields."""
        return [condition for condition in map(Condition.parse, self.filter) if not condition.on_header]

    @property
    def header_conditions(self) -> list[Condition]:
        return [condition for condition in map(Condition.parse, self.filter) if condition.on_header]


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

    separator: Annotated[
        str | None, Meta(description="the character between cells, or 'tab'; sniffed if not given")
    ] = None
    header: Annotated[
        Literal["auto", "yes", "no"], Meta(description="whether a text table starts with column names")
    ] = "auto"
    skip_lines: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="the number of lines above a text table; sniffed if not given"),
    ] = None
    encoding: Annotated[str | None, Meta(description="the encoding of a text file; sniffed if not given")] = (
        None
    )
    sheet: Annotated[str | None, Meta(description="the sheet to read, if a workbook has several")] = None

    def __post_init__(self) -> None:
        if self.separator not in (None, "tab") and len(str(self.separator).encode()) != 1:
            raise UsageError("--separator must be one ASCII character, or 'tab'")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding {self.encoding!r} is not a known encoding") from None
