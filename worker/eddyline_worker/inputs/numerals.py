"""Numbers as text spells them, in a table's cell or in a message's string."""

import re
from collections.abc import Iterable
from typing import Literal

from eddyline_worker.errors import UsageError

Mark = Literal[".", ","]
MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "nil", "\\n", "?", "-", "--", "."}
_GROUPERS = " '\u2019\u00a0\u202f"  # between thousands, beside whichever of . and , is not the decimal mark
_PLAIN = {0x2212: "-", **{0xFF00 + code: chr(0x20 + code) for code in range(1, 0x1A)}}  # and full-width forms
_CURRENCY = "[$€£¥₹]"


def _spelled_with(mark: Mark) -> re.Pattern[str]:
    grouper = f"[{',' if mark == '.' else '.'}{_GROUPERS}]"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*,[0-9]{{3}}|(?:{grouper}[0-9]{{3}})+)"
    whole = whole if mark == "." else rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{grouper}[0-9]{{3}})+"
    digits = rf"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    unit = rf"{_CURRENCY}|(?:[^\W\d_]|[%‰°℃℉/]){{1,8}}"
    return re.compile(rf"(\(?)([+-]?)(?:({_CURRENCY})\s?)?(-?)({digits})(?:\s?({unit}))?(-?)(\)?)")


_SIMPLE = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SPELLINGS = {mark: _spelled_with(mark) for mark in MARKS.values()}


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def parse_numeral(text: str, mark: Mark) -> tuple[float, str] | None:
    """The number and its unit. Accountants write a negative number as (3.3) or 3.3-."""
    if mark == "." and _SIMPLE.fullmatch(text):
        return float(text), ""
    text = text.strip() if text.isascii() else text.strip().translate(_PLAIN)
    match = _SPELLINGS[mark].fullmatch(text) if len(text) < 400 else None
    if match is None:
        return (float(text), "") if re.fullmatch(r"(?ai)[+-]?inf(inity)?", text) else None
    opened, sign, before, inner_sign, digits, after, last_sign, closed = match.groups("")
    signs = opened + sign + inner_sign + last_sign
    if len(signs) > 1 or bool(opened) != bool(closed):
        return None
    number = float(re.sub(rf"[^0-9eE+\-{mark}]", "", digits).replace(",", "."))
    return -number if signs in ("(", "-") else number, before + after


def is_numeral(text: str) -> bool:
    return any(parse_numeral(text, mark) for mark in _SPELLINGS)


def looks_numeric(text: str) -> bool:
    """A number with no unit, under either decimal mark."""
    return any((parsed := parse_numeral(text, mark)) and not parsed[1] for mark in _SPELLINGS)


def decimal_mark(texts: Iterable[str], separator: str = "") -> Mark | None:
    """The mark that these numbers use, or None if they have none. 1,234 alone could be either."""
    only: dict[Mark, str] = {}
    either: dict[str, str] = {}
    for text in texts:
        marks = [mark for mark in _SPELLINGS if parse_numeral(text, mark)]
        if len(marks) == 1:
            only.setdefault(marks[0], text)
        elif marks:
            either |= {mark: text for mark in ".," if mark in text}
    if len(only) == 1:
        return next(iter(only))
    if only and separator != ",":
        raise UsageError(f"numbers are written both as {only['.']} and as {only[',']}; set --decimal")
    # Where semicolons separate, points often group thousands. Elsewhere 1.234 is what it seems.
    doubtful = either.get(",") or (either.get(".") if separator == ";" else None)
    if doubtful and not only:
        raise UsageError(f"{doubtful} may have decimals or thousands; set --decimal to point or comma")
    return "." if only or either else None
