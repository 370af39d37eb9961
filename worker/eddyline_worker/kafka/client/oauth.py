"""OAuth tokens that librdkafka cannot get by itself: Amazon MSK's, and one that is kept in a file."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from eddyline_worker.config import secrets
from eddyline_worker.config.settings import Connection
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.telemetry.logs import log_throttled

Token = tuple[str, float]  # its text, and when it expires in seconds since 1970

# The file's token need not say when it expires, so librdkafka is told to come back this soon.
_FILE_TOKEN_SECONDS = 60


class TokenSource:
    """The `oauth_cb` of every client. librdkafka calls it at the start, and before a token expires."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch = fetch
        self._renew()  # now, because librdkafka would hide the cause of a failure behind a timeout

    def __call__(self, _config: str | None) -> Token:
        # Clients are made often, so they share a token for the first half of its life.
        if time.time() >= self._renew_at:
            try:
                self._renew()
            except EddylineError as error:  # the old token may still be good, and librdkafka asks again
                log_throttled("oauth", logging.WARNING, str(error))
                return self._token[0], time.time() + 10
        return self._token

    def _renew(self) -> None:
        self._token = text, expires = self._fetch()
        self._renew_at = (time.time() + expires) / 2
        secrets.hide(text, slot="oauth")


def token_source(connection: Connection) -> TokenSource | None:
    if connection.msk_iam_region:
        return TokenSource(partial(_msk_token, connection.msk_iam_region))
    if connection.oauth_token_file:
        return TokenSource(partial(_file_token, connection.oauth_token_file))
    return None


def _msk_token(region: str) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise UsageError("--msk-iam-region needs an extra: pip install '.[msk]'") from None
    try:
        text, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except AttributeError:  # the signer's way of failing when it finds no credentials
        raise EddylineError("cannot log in to MSK: no AWS credentials were found") from None
    except Exception as error:
        raise EddylineError(f"cannot log in to MSK: {error}") from None
    return text, expires_ms / 1000


def _file_token(path: str) -> Token:
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot read --oauth-token-file: {error.strerror}") from None
    if not text or not text.isascii() or len(text.split()) > 1:
        raise UsageError("--oauth-token-file must hold one token and nothing else")
    return text, time.time() + _FILE_TOKEN_SECONDS
