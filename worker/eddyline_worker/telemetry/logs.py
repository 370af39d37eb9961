"""Log lines and terminal text that show no secret and carry no control character."""

import json
import logging
import time
from datetime import UTC, datetime

from eddyline_worker.config.secrets import mask
from eddyline_worker.config.settings import LogSettings

log = logging.getLogger("eddyline")

_last_logged: dict[str, float] = {}


def printable(text: str) -> str:
    """Users' keys and feature names must not move the cursor or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log_throttled(subject: str, level: int, message: str) -> None:
    """Log a lasting condition twice a minute. `subject` must come from a bounded set."""
    if time.monotonic() - _last_logged.get(subject, -1e9) > 30:
        _last_logged[subject] = time.monotonic()
        log.log(level, message)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), mask(record.getMessage())
        trace = mask(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            line = {"time": when, "level": level, "message": message}
            return json.dumps(line | ({"traceback": trace} if trace else {}))
        return f"{when} {level} {printable(message)}" + (f"\n{trace}" if trace else "")


def start(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.log_format == "json"))
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(settings.log_level.upper())
