"""Shows that a loop is moving, and carries the request to stop it."""

import signal
import time

# After SIGTERM, work goes on for this long, so that the whole handover fits in five seconds.
GRACE_SECONDS = 3.0


class Stopped(BaseException):
    """Unwinds work that cannot be finished in time. None of it was committed, so none of it is lost."""


class Heartbeat:
    def __init__(self) -> None:
        self.last_beat = time.monotonic()
        self._deadline: float | None = None

    @property
    def stopping(self) -> bool:
        return self._deadline is not None

    @property
    def overdue(self) -> bool:
        """Whether the time for stopping has passed, including that for leaving the group."""
        return self._deadline is not None and time.monotonic() > self._deadline + 1.5

    @property
    def silence(self) -> float:
        """Seconds since the last beat."""
        return time.monotonic() - self.last_beat

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        self._deadline = self._deadline or time.monotonic() + grace

    def stop_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())

    def beat(self) -> None:
        """Call this in every loop that may run long. It raises Stopped once a stop is due."""
        self.last_beat = time.monotonic()
        if self._deadline is not None and self.last_beat >= self._deadline:
            raise Stopped

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self.stopping:
            time.sleep(min(left, 0.1))
            self.beat()
        self.beat()
