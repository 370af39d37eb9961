"""Tells the fields that must not be watched, by their names and a sample of their values.

Ids, counters and timestamps never repeat, so a model that learned them would drift for ever. Names, addresses
and free text are private.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from eddyline.arrays import Floats


def _set(words: str) -> set[str]:
    return set(words.split())


ID_WORDS = _set("id ids uid uuid guid pk")
# Words that end in "id" and are no id, unlike userid.
_ENDS_IN_ID = re.compile(
    r"(a|b|k|l|m|d|r|pa|la|ma|ra|sa|vo|gr|sk|sl|sol|val|hum|ac|flu|liqu|lip|rap|hybr|rig|viv|cov|thyr?o|opio|centro"
    r"|sigmo|stero|andro|pyram|carot|trapezo|ellipso|sinuso|morb|turb|tim|plasm|eucl)?(?<=.)id"
)
_PREFIXES = re.compile(r"^(in|un|pre|post|over|under|non|off|on|semi|max|min|avg|rel|is)(?=.{3})")
INDEX_NAMES = re.compile(r"|index|idx|row ?(num|number|no|index)|(index )?level \d|unnamed \d+( \d+)?")
_NUMBERING = re.compile(r".+ (no|nr|nbr|number|key)|zip ?(code)?|post(al)? ?code")
COUNTER_NAMES = {"seq", "seqno", "sequence", "sequence number", "offset", "lsn"}
RUNNING_WORDS = _set("total count counter cum cumulative sum energy kwh wh mwh odometer mileage uptime meter")
RUNNING_WORDS |= _set("bytes packets")
TIME_WORDS = _set("timestamp ts datetime")
# These also name durations and counts, as in response_time, so the values have to agree.
VAGUE_TIME_WORDS = _set("time date epoch at created updated t")
DATE_WORDS = _set("date day dt dob on birthday birthdate")
CALENDAR_NAMES = _set("year quarter month week day")
UNIT_WORDS = _set("s sec ms us ns millis micros nanos nano unix utc")
OUTPUT_WORDS = _set("score scores prediction predictions pred predicted probability probabilities prob proba")
OUTPUT_WORDS |= _set("confidence logit logits outputs yhat")

PERSONAL_NUMBERS = _set("phone telephone msisdn ssn imei imsi passport")
PERSONAL_WORDS = PERSONAL_NUMBERS | _set(
    "email mail mobile address street ip iban password secret token cookie"
)
PERSONAL_WORDS |= _set(
    "user username login surname firstname lastname fullname nickname authorization apikey"
)
PEOPLE_WORDS = _set(
    "first last middle full given family user customer patient contact person employee author"
)
PEOPLE_WORDS |= _set(
    "owner driver passenger student member operator doctor sender recipient holder cardholder"
)
# Fields whose values look like people's names, and are not.
THING_WORDS = _set(
    "city town state country county region district site location place airport airline carrier"
)
THING_WORDS |= _set(
    "origin destination station store company brand product model type category status method"
)
THING_WORDS |= _set(
    "department team plan class label occupation title borough neighborhood zone service event"
)
MAX_CATEGORY_LENGTH = 64
# An email address, a UUID or long hash, an IP address, or a telephone or card number.
_IDENTIFIER = re.compile(
    r"\S@\S|[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}|(\d+\.){3}\d+|(\d[ ()-]{0,2}){9}", re.I
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = re.compile(
    rf"(19|20)\d\d[-/.]W?\d\d?([-/.]\d\d?|$)|\b\d\d?[-/]\d\d?[-/]\d\d|\b\d\d?\.\d\d?\.(19|20)\d\d|\b\d\d?:\d\d(:\d\d|\s?[ap]m|$)"
    rf"|\d[ -]?{_MONTH}[ ,-]*\d\d|\b{_MONTH}[ .-]+\d|\d{{8}}T\d{{4}}|^[0-2]\d\.[0-5]\d\.[0-5]\d$",
    re.I,
)
_STREET = re.compile(r"\d+\w? (\w+ )+(st|street|ave|avenue|rd|road|lane|ln|drive|dr|way|blvd)\b", re.I)

FEWEST_RISES = 7  # by chance, once in 40,000
YEAR_2000, YEAR_2100 = 946_684_800, 4_102_444_800
# The years 2015 to 2045, in days since 1970 and as spreadsheets count them.
_DAY_COUNTS = ((16_436, 27_394), (42_005, 52_963))


def why_not_a_measurement(name: str, values: Floats) -> str | None:
    values = np.clip(values, -1e100, 1e100)  # so that no difference overflows
    words, whole = _name_words(name), _whole(values)
    last, unique = words[-1], len(np.unique(values)) == len(values)
    if last in ID_WORDS or words[0] == "id":
        return "id"
    if whole and (why := why_not_a_number(name)) in ("id", "personal"):
        return why
    if whole and values.min() >= 500 and _NUMBERING.fullmatch(" ".join(words)):
        return "id"
    calendar, rising = _on_the_calendar(values), _rising(values)
    if last in TIME_WORDS and (calendar or rising or last != "ts"):
        return "timestamp"
    within_days = 0 < np.ptp(values) < 1e-4 * values.max()
    if (last in VAGUE_TIME_WORDS or last.endswith(("date", "timestamp"))) + calendar + rising >= 2 or (
        calendar and within_days
    ):
        return "timestamp"
    if (whole and _are_dates(words, values)) or (calendar and last.endswith("time")):
        return "timestamp"
    named = INDEX_NAMES.fullmatch(" ".join(words)) or (" ".join(words) in COUNTER_NAMES and unique)
    if _evenly_spaced(values) or (whole and (named or rising or _never_repeats(values))):
        return "counter"
    return None


def why_not_a_number(name: str) -> str | None:
    """By its name alone."""
    *first, last = words = _name_words(name)
    is_joined_id = last.endswith("id") and not any(
        map(_ENDS_IN_ID.fullmatch, (last, _PREFIXES.sub("", last)))
    )
    if last in ID_WORDS or words[0] == "id" or is_joined_id:
        return "id"
    if last in PERSONAL_NUMBERS or (
        last in ("number", "no") and {*PERSONAL_WORDS, "card", "account"} & {*first}
    ):
        return "personal"
    if last in TIME_WORDS or last == "date" or (first and last == "at"):
        return "timestamp"
    return "counter" if INDEX_NAMES.fullmatch(" ".join(words)) or " ".join(words) in COUNTER_NAMES else None


def why_not_a_category(name: str) -> str | None:
    """By its name alone."""
    *first, last = _words(name.rpartition(".")[2]) or [""]
    if (why := why_not_a_number(name)) and why != "counter":
        return why
    is_a_name = last == "name" and PEOPLE_WORDS & {*first, *_words(name)[-2:-1]}
    return "personal" if last in PERSONAL_WORDS or is_a_name or (last == "key" and "api" in first) else None


def why_not_categories(name: str, texts: Sequence[str]) -> str | None:
    """By its name and a sample of its values."""
    counts, words = Counter(texts), {*_words(name)}

    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(text[: 4 * MAX_CATEGORY_LENGTH])) for text in counts) / len(counts)

    if why := why_not_a_category(name):
        return why
    is_varied = len(counts) > max(0.2 * len(texts), 8)
    if share(lambda text: len(text) > MAX_CATEGORY_LENGTH or (is_varied and text.count(" ") >= 4)) > 0.5:
        return "free text"
    if share(_TIME.search) > 0.8:
        return "timestamp"
    if share(lambda text: is_private(text) or _STREET.match(text)) > 0.5:
        return "id or personal"
    names_people = _name_words(name)[-1] in {*PEOPLE_WORDS, "name", "by"} or len(counts) >= 8
    if names_people and share(_looks_like_a_name) > 0.8 and not THING_WORDS & words:
        return "personal"
    # Of n values drawn evenly from n categories, 63% differ. A small sample shows little unless all do.
    if len(counts) > 0.63 * len(texts) >= 100 or len(counts) == len(texts) >= 30:
        return "free text" if share(lambda text: " " in text) > 0.5 else "id"
    return None


def is_private(text: str) -> bool:
    """Whether a value must never be stored or shown, however many records share it."""
    return len(text) > MAX_CATEGORY_LENGTH or bool(_IDENTIFIER.search(text))


def is_time(text: str) -> bool:
    """Such a value is bound to give way to a new one."""
    return bool(_TIME.fullmatch(text))


def is_output(name: str) -> bool:
    """Whether it is named like the output of a model."""
    return not OUTPUT_WORDS.isdisjoint(_words(name))


def names_a_total(name: str) -> bool:
    return not RUNNING_WORDS.isdisjoint(_words(name))


def accumulates(name: str, series: Sequence[Sequence[float]]) -> bool:
    """Whether these series, each in the order of time, are running totals. One may restart now and then."""
    steps = np.concatenate([np.diff(np.clip(values, -1e100, 1e100)) for values in series])
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    if rises < FEWEST_RISES or falls > rises // 50:
        return False
    distinct = len(np.unique(np.concatenate(series)))
    return names_a_total(name) or (_whole(steps) and 2 * min(rises, distinct) >= len(steps))


def may_be_a_counter(values: Floats) -> bool:
    """It has risen each time, but there are too few values to rule out chance."""
    return 1 < len(values) <= FEWEST_RISES and _whole(values) and bool((values[1:] > values[:-1]).all())


def are_calendar_digits(values: Floats) -> bool:
    """Whether these are dates such as 20240131, perhaps with an hour, minute and second behind."""
    for scale in (1, 1e2, 1e4, 1e6):
        year, month, day = values // (scale * 1e4), values // (scale * 100) % 100, values // scale % 100
        if ((year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
            return _whole(values)
    return False


def _are_dates(words: list[str], values: Floats) -> bool:
    steps, low, high = np.diff(values), values.min(), values.max()
    in_order, named = bool((steps >= 0).all()), words[-1] in DATE_WORDS or words[0] == "date"
    if are_calendar_digits(values) or (named and "date" in words and low >= 3650):
        return True
    is_month = low > 200_000 and high < 205_000 and are_calendar_digits(100 * values + 1)
    if in_order and (is_month or " ".join(words) in CALENDAR_NAMES):
        return True
    creeps = in_order and 0 < steps.max(initial=0) <= 7 and len(steps) >= 50
    return any(first <= low and high <= last for first, last in _DAY_COUNTS) and (
        creeps or (named and "per" not in words)
    )


def _looks_like_a_name(text: str) -> bool:
    parts = re.split(r",? ", text)
    return (
        2 <= len(parts) <= 4
        and all(re.fullmatch(r"[^\W\d_][^\d_]*", part) for part in parts)
        and (parts[0][0].isupper() and parts[-1][0].isupper())
    )


def _whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _words(name: str) -> list[str]:
    """userId, user_id and 'User ID' all give ['user', 'id']."""
    return re.findall(r"[^\W_]+", re.sub(r"([a-z0-9])([A-Z])", r"\1 \2", name).lower())


def _name_words(name: str) -> list[str]:
    """The words of a field's own name, less any unit of time."""
    words = _words(name.rpartition(".")[2]) or [""]
    while len(words) > 1 and words[-1] in UNIT_WORDS:
        words.pop()
    return words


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
