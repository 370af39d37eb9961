"""A client of Alertmanager's API, version 2."""

import base64
import re
from datetime import UTC, datetime
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec

from eddyline_worker.errors import TryLaterError
from eddyline_worker.notify.alerts import Alert

# Alertmanager resolves an alert that it has not been sent for this long. A restart must fit well within it.
LEASE_SECONDS = 3600
_TIMEOUT_SECONDS = 10
_ALERTS_PER_REQUEST = 500

_DEFAULT_WAITS = {"group_wait": "30s", "group_interval": "5m"}
_LONGEST_WAIT_SECONDS = 900  # a daily digest on some other route must not keep every alert firing
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}


class Status(NamedTuple):
    up_since: float
    longest_wait: float  # from an alert's arrival to the flush of its group, on any route


class _Config(msgspec.Struct):
    original: str


class _StatusAnswer(msgspec.Struct):
    uptime: datetime
    config: _Config


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow with a GET, whose success would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Alertmanager:
    def __init__(self, url: str, runbook_url: str | None) -> None:
        parts = urlsplit(url)
        self.name = parts.netloc.rpartition("@")[2]  # the rest of the address may hold a secret
        self._api = f"{parts.scheme}://{self.name}{parts.path.rstrip('/')}/api/v2"
        self._headers = {"Content-Type": "application/json"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._annotations = {"runbook_url": runbook_url} if runbook_url else {}
        self._opener = build_opener(_NoRedirects)

    def status(self) -> Status:
        try:
            answer = msgspec.json.decode(self._request("status"), type=_StatusAnswer)
        except msgspec.DecodeError:
            raise TryLaterError(f"{self.name} does not answer like Alertmanager; check the address") from None
        return Status(answer.uptime.timestamp(), longest_wait(answer.config.original))

    def send(self, alerts: list[tuple[Alert, bool]], now: float) -> None:
        """Each alert comes with whether it is resolved."""
        for first in range(0, len(alerts), _ALERTS_PER_REQUEST):
            body = [self._body(*pair, now) for pair in alerts[first : first + _ALERTS_PER_REQUEST]]
            self._request("alerts", msgspec.json.encode(body))

    def _body(self, alert: Alert, resolved: bool, now: float) -> dict[str, object]:
        # Not the episode's own start: given an old alert, Alertmanager flushes at once, without the others.
        starts = min(alert.fired_at or now, now)
        ends = max(alert.resolved_at or now, starts) if resolved else now + LEASE_SECONDS
        return {
            "labels": alert.labels,
            "annotations": alert.annotations | self._annotations,
            "startsAt": datetime.fromtimestamp(starts, UTC),
            "endsAt": datetime.fromtimestamp(ends, UTC),
        }

    def _request(self, path: str, body: bytes | None = None) -> bytes:
        request = Request(f"{self._api}/{path}", body, self._headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return bytes(response.read())
        except HTTPError as error:
            advice = "check the user and password" if error.code in (401, 403) else "check the address"
            cause = f"answered {error.code} {error.reason}" + f"; {advice}" * (error.code < 500)
            raise TryLaterError(f"Alertmanager at {self.name} {cause}") from None
        except (OSError, HTTPException) as error:
            cause = str(getattr(error, "reason", error))
            raise TryLaterError(f"cannot reach Alertmanager at {self.name}: {cause}") from None


def longest_wait(config: str) -> float:
    """From the configuration as Alertmanager prints it, where the root route's keys are indented by two."""
    waits = re.findall(r"^ +(?:- )?group_(?:wait|interval): (\w+)$", config, re.MULTILINE)
    waits += [default for name, default in _DEFAULT_WAITS.items() if f"\n  {name}: " not in config]
    seconds = (
        sum(int(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(r"(\d+)(ms|[smhdwy])", wait))
        for wait in waits
    )
    return min(max(seconds, default=0), _LONGEST_WAIT_SECONDS)
