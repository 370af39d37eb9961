"""What a single value means as a feature, an id or a time."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

from eddyline_worker.inputs.batch import RecordId
from eddyline_worker.inputs.documents import unpack_base64, unpack_float32
from eddyline_worker.inputs.limits import MAX_ID_LENGTH

INT64 = range(-(2**63), 2**63)

# In seconds this is the year 5138, and in milliseconds 1973, so a time's size tells its unit.
LATEST_SECONDS = 1e11


def as_number(value: object) -> float | None:
    """NaN for a missing value, and None for anything else that is not a number, such as true or "1.5"."""
    if value is None:
        return math.nan
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def unpacked(value: object, base64: bool) -> object:
    """An array in place of packed float32: Avro bytes, or text when the format is base64."""
    if isinstance(value, bytes):
        return unpack_float32(value)
    return unpack_base64(value) if base64 and isinstance(value, str) else value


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
    return None if value is None else str(value).encode(errors="replace")


def as_seconds(value: object) -> float:
    """Seconds since 1970 from ISO 8601, or from a count of s, ms, µs or ns. NaN if it is neither."""
    if isinstance(value, str):
        value = _parse_time(value.strip())
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    count = as_number(value)
    if count is not None:
        for per_second in (1, 1e3, 1e6, 1e9):
            if abs(count) < LATEST_SECONDS * per_second:
                return count / per_second
    return math.nan


def _parse_time(text: str) -> datetime | float | None:
    # Numbers go first, because fromisoformat would read 1700101012 as an hour of the year 1700.
    with suppress(ValueError):
        return float(text) if text.replace(".", "", 1).isdigit() else datetime.fromisoformat(text)
    return None
