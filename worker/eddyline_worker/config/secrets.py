"""Remembers the secrets that were given, so that no log line shows them."""

import re
from collections.abc import Sequence
from itertools import pairwise

_NAME = r"pass(?:word|wd|phrase)|secret|token(?![\w.-])|key[._]pem|jaas|oauthbearer[._]config|registry.auth"
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# A secret's name, and the rest of the argument if that could be a value.
_NAME_THEN_VALUE = re.compile(rf"(?:{_NAME})[\w.-]*(?:[=:\s]+(.*))?$", re.IGNORECASE | re.DOTALL)
_PASSWORD_IN_ADDRESS = re.compile(r"[^/@\s:=,]+:(?!//)([^/\s]+)@")
_secrets: dict[str, str] = {}


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def hide(secret: str, slot: str | None = None) -> None:
    """A secret that is renewed takes the slot of the last one, so that they do not pile up."""
    if secret:
        _secrets[slot or secret] = secret


def hide_in_arguments(arguments: Sequence[str]) -> None:
    """Before they are parsed, since an error about a misplaced argument would quote it."""
    for argument, following in pairwise([*arguments, ""]):
        if match := _PASSWORD_IN_ADDRESS.search(argument):
            hide(match[1])
        if (match := _NAME_THEN_VALUE.search(argument)) and match[1]:
            hide(match[1])
            hide(match[1].partition("=")[0])  # with another separator, this much is taken for the name
        elif match and argument.startswith(("-", "sasl.", "ssl.")) and not following.startswith("--"):
            hide(following)


def mask(text: str) -> str:
    for secret in sorted(_secrets.values(), key=len, reverse=True):
        for form in (secret, repr(secret)[1:-1]):
            # A very short secret is masked only as a word, or it would blot out parts of others.
            pattern = re.escape(form) if len(form) > 5 else rf"(?<!\w){re.escape(form)}(?!\w)"
            text = re.sub(pattern, "***", text)
    return re.sub(r"(?<=://)[^/@\s]+:[^/\s]+@", "***@", text)
