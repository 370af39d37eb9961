"""Why a process is not ready. `/readyz` and the metric `eddyline_unready` both tell from here."""

import math
import time

from eddyline_worker.telemetry.heartbeat import Heartbeat

# Waiting for a broker counts as moving: a restart would not help with that.
STALLED_SECONDS = 120

REASONS = {
    "starting": "checking the broker and the stored settings, or compiling",
    "joining": "joining the consumer group",
    "restoring": "restoring models",
    "choosing_features": "the topic's messages do not show its features yet",
    "schema_registry": "waiting for the Schema Registry",
    "model_owner": "waiting for the worker that owns the model",
    "not_committing": "there is work, but nothing gets committed",
    "stalled": "the loop is stalled",
}
NOTIFIER_REASONS = {
    "alertmanager": "no Alertmanager takes the alerts",
    "kafka": "the events cannot be read, or the notifier's state cannot be stored",
}


class Health:
    def __init__(self, heartbeat: Heartbeat) -> None:
        self.heartbeat = heartbeat
        self._reported = {"starting"}
        # A deadline, not a report, because the loop may be held up in the very commit that is late.
        self.commit_due = math.inf

    def report(self, **holds: bool) -> None:
        """Replace the last report. Each keyword is one of the reasons above."""
        self._reported = {reason for reason, value in holds.items() if value}

    @property
    def reasons(self) -> set[str]:
        """Empty when the worker is ready."""
        late = {
            "stalled": self.heartbeat.silence > STALLED_SECONDS,
            "not_committing": time.monotonic() > self.commit_due,
        }
        return self._reported | {reason for reason, holds in late.items() if holds}
