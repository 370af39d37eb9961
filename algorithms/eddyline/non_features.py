"""Tells the fields that must not be watched, by their names and a sample of their values.

Ids, counters and timestamps never repeat, so a model that learned them would drift for ever. Names, addresses
and free text are private.
"""

import re

import numpy as np

from eddyline.arrays import Floats

ID_WORDS = {"id", "uid", "uuid", "guid", "pk"}
COUNTER_NAMES = {"", "index", "idx", "seq", "seqno", "sequence", "sequence number", "row number", "unnamed 0"}
TIME_WORDS = {"timestamp", "ts", "datetime"}
# These also name durations and counts, as in response_time, so the values have to agree.
VAGUE_TIME_WORDS = {"time", "date", "epoch", "at", "created", "updated", "t"}
UNIT_WORDS = {"s", "sec", "ms", "us", "ns", "millis", "micros", "nanos", "unix", "utc"}

PERSONAL_WORDS = {"email", "mail", "phone", "mobile", "address", "ip", "ssn", "iban", "password", "token"}
PERSONAL_WORDS |= {"user", "username", "login", "surname", "firstname", "lastname", "fullname", "nickname"}
PEOPLE_WORDS = {
    "first",
    "last",
    "full",
    "given",
    "family",
    "user",
    "customer",
    "patient",
    "contact",
    "person",
}
MAX_CATEGORY_LENGTH = 64
# An email address, a UUID or long hash, an IP address, or a telephone or card number.
_IDENTIFIER = re.compile(
    r"\S@\S|[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}|(\d+\.){3}\d+|(\d[ ()-]{0,2}){9}", re.I
)

FEWEST_RISES = 7  # by chance, once in 40,000
YEAR_2000, YEAR_2100 = 946_684_800, 4_102_444_800


def why_not_a_measurement(name: str, values: Floats) -> str | None:
    values = np.clip(values, -1e100, 1e100)  # so that no difference overflows
    words = _words(name.rpartition(".")[2])
    while len(words) > 1 and words[-1] in UNIT_WORDS:
        words.pop()
    last = words[-1] if words else ""
    if last in ID_WORDS or words[:1] == ["id"]:
        return "id"
    calendar, rising = _on_the_calendar(values), _rising(values)
    if last in TIME_WORDS and (calendar or rising or last != "ts"):
        return "timestamp"
    within_days = 0 < np.ptp(values) < 1e-4 * values.max()
    if (last in VAGUE_TIME_WORDS) + calendar + rising >= 2 or (calendar and within_days):
        return "timestamp"
    named = " ".join(words) in COUNTER_NAMES and len(np.unique(values)) == len(values)
    if _evenly_spaced(values) or (_whole(values) and (named or rising or _never_repeats(values))):
        return "counter"
    return None


def why_not_a_category(name: str) -> str | None:
    """By its name alone."""
    *first, last = _words(name.rpartition(".")[2]) or [""]
    if last in ID_WORDS:
        return "id"
    return "personal" if last in PERSONAL_WORDS or (last == "name" and PEOPLE_WORDS & {*first}) else None


def is_private(text: str) -> bool:
    """Whether a value must never be stored or shown, however many records share it."""
    return len(text) > MAX_CATEGORY_LENGTH or bool(_IDENTIFIER.search(text))


def may_be_a_counter(values: Floats) -> bool:
    """It has risen each time, but there are too few values to rule out chance."""
    return 1 < len(values) <= FEWEST_RISES and _whole(values) and bool((values[1:] > values[:-1]).all())


def _whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _words(name: str) -> list[str]:
    """userId, user_id and 'User ID' all give ['user', 'id']."""
    return re.findall(r"[^\W_]+", re.sub(r"([a-z0-9])([A-Z])", r"\1 \2", name).lower())


def _on_the_calendar(values: Floats) -> bool:
    low, high = values.min(), values.max()
    return any(YEAR_2000 * unit <= low and high <= YEAR_2100 * unit for unit in (1, 1e3, 1e6, 1e9))


def _rising(values: Floats) -> bool:
    """Nearly always going up. A few falls are allowed, where the sample moves to another partition."""
    steps = np.diff(values)
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return rises >= FEWEST_RISES and falls <= rises // 10 and 2 * len(np.unique(values)) >= len(values)


def _evenly_spaced(values: Floats) -> bool:
    steps = np.diff(np.sort(values))
    return len(steps) >= 9 and steps[0] > 0 and bool(np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _never_repeats(values: Floats) -> bool:
    """So many whole numbers in so short a range would have collided, had they been drawn at random."""
    expected_collisions = len(values) ** 2 / (2 * (np.ptp(values) + 1))
    return bool(expected_collisions > 12) and len(np.unique(values)) == len(values)
