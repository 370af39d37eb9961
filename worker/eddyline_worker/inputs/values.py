"""What a single value means as a number, an id, a key or a time."""

import math
from contextlib import suppress
from datetime import UTC, datetime

from eddyline_worker.inputs.batch import RecordId
from eddyline_worker.inputs.layout import Field
from eddyline_worker.inputs.limits import MAX_ID_LENGTH
from eddyline_worker.inputs.numerals import is_missing, parse_numeral

INT64 = range(-(2**63), 2**63)

# In seconds this is the year 5138, and in milliseconds 1973, so a time's size tells its unit.
LATEST_SECONDS = 1e11


class Moment(int):
    """A whole number that its schema calls a date or a time."""

    per_second: float


_UNITS = {"date": 1 / 86_400, "micro": 1e6, "nano": 1e9, "time": 1e3}
MOMENTS = {word: type("Moment", (Moment,), {"per_second": rate}) for word, rate in _UNITS.items()}


def time_unit(type_name: object) -> str | None:
    """The key in MOMENTS for an Avro logical type, or for a type of Kafka Connect or Debezium."""
    name = str(type_name).rpartition(".")[2].lower()
    return next((word for word in _UNITS if word in name), None) if "time" in name or name == "date" else None


def scaled(unscaled: bytes, scale: int) -> float:
    """A decimal as Avro and Kafka Connect write it."""
    if len(unscaled) > 1000:
        return math.inf
    return float(f"{int.from_bytes(unscaled, 'big', signed=True)}e{-scale}")


def as_number(value: object, field: Field | None = None) -> float | None:
    """NaN for a missing value, and None for anything else that is no number. Text needs its field."""
    if value is None:
        return math.nan
    if isinstance(value, str) and field is not None:
        parsed = parse_numeral(value, field.decimal)
        return (
            parsed[0] if parsed and parsed[1] in ("", field.unit) else math.nan if is_missing(value) else None
        )
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def as_id(value: object) -> RecordId:
    """An id that any JSON library can write and read back."""
    if value is None or isinstance(value, list | dict):
        return None
    if type(value) is int and value in INT64:
        return value
    text = value.hex() if isinstance(value, bytes) else str(value)
    return text[:MAX_ID_LENGTH].encode(errors="replace").decode()


def as_key(value: object) -> bytes | None:
    """The Kafka key that a field stands for."""
    if value is None or isinstance(value, list | dict):
        return None
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")


def as_seconds(value: object) -> float:
    """Seconds since 1970 from ISO 8601, or from a count of s, ms, µs or ns. NaN if it is neither."""
    if isinstance(value, str):
        # Numbers go first, because fromisoformat would read 1700101012 as an hour of the year 1700.
        with suppress(ValueError):
            if not value.strip().replace(".", "", 1).isdigit():
                moment = datetime.fromisoformat(value.strip())
                return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
            value = float(value)
    count = as_number(value)
    if count is None:
        return math.nan
    for per_second in (value.per_second,) if isinstance(value, Moment) else (1, 1e3, 1e6, 1e9):
        if abs(count) < LATEST_SECONDS * per_second:
            return count / per_second
    return math.nan


def kind_of(value: object) -> str:
    """What a value is, for messages that must not quote it."""
    kinds = {bool: "true or false", str: "text", list: "a list", dict: "an object", bytes: "bytes"}
    return "timestamp" if isinstance(value, Moment) else kinds.get(type(value), "a number")
