"""Remembers the secrets that were given, so that no log line shows them."""

import re

_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+:[^/\s]+@")
_secrets: set[str] = set()


def hide(secret: str) -> None:
    if secret:
        _secrets.add(secret)


def mask(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        # A very short secret is masked only as a word, or it would blot out parts of others.
        pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return _URL_PASSWORD.sub("***@", text)
