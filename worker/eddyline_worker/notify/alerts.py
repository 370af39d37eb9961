"""One alert for each episode, from its `started` event until Alertmanager has been told of its end."""

import shlex
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from eddyline_worker.engine import names
from eddyline_worker.outputs.events import PublishedEvent, describe_window
from eddyline_worker.telemetry.logs import printable

ALERT_NAME = "EddylineDrift"
# A resolved alert is sent again for this long, as Prometheus does, in case Alertmanager loses it.
RESOLVED_SECONDS = 900
_LONGEST_TEXT = 1000


class Alert(Struct):
    labels: dict[str, str]
    annotations: dict[str, str]
    model: tuple[str, str]  # the group, and the model's name
    epoch: int
    episode: int
    ended: bool = False
    fired_at: float | None = None  # when Alertmanager first accepted it
    resolved_at: float | None = None

    @property
    def key(self) -> str:
        return "/".join(map(str, (*self.model, self.epoch, self.episode)))


class Alerts:
    def __init__(self, stored: Iterable[Alert] = ()) -> None:
        self.by_key: dict[str, Alert] = {}
        self.unsaved: set[str] = set()  # the keys of those that were added, changed or removed
        self._open: dict[tuple[str, str], dict[str, Alert]] = defaultdict(dict)
        for alert in stored:
            self._add(alert)

    def apply(self, event: PublishedEvent, is_history: bool = False) -> None:
        """An event may come twice. An episode that ends in history is forgotten, so it pages no one."""
        for alert in list(self._open.get((event.group, event.model), {}).values()):
            # A model whose state was lost may begin a new epoch without having closed its episodes.
            if alert.epoch != event.epoch:
                self._end(alert, "the model was reset", is_history)
            elif alert.episode == event.episode and event.status != "started":
                self._end(alert, event.status, is_history)
        if event.status == "started":
            alert = _alert_for(event)
            known = self.by_key.get(alert.key)
            # Ids begin again when a group is deleted and made anew, so the key alone does not tell.
            if known is None or known.annotations["window"] != alert.annotations["window"]:
                self._add(alert)
                self.unsaved.add(alert.key)

    def outgoing(self, now: float, up_since: float, hold_seconds: float) -> list[tuple[Alert, bool]]:
        """Each alert, and whether to send it as resolved to an Alertmanager that is up since then.

        Alertmanager tells no one of an alert that is resolved before its group is next flushed,
        so even a short episode fires for `hold_seconds`.
        """
        sending = []
        for alert in self.by_key.values():
            if alert.resolved_at is None and (alert.fired_at or 0) < up_since:
                alert.fired_at = None  # Alertmanager keeps alerts only in memory
            has_fired = alert.fired_at is not None and now >= alert.fired_at + hold_seconds
            sending.append((alert, alert.resolved_at is not None or (alert.ended and has_fired)))
        return sending

    def confirm(self, sent: list[tuple[Alert, bool]], now: float) -> None:
        """Alertmanager has accepted what `outgoing` gave."""
        for alert, resolved in sent:
            if not resolved and alert.fired_at is None:
                alert.fired_at = now
            elif resolved and alert.resolved_at is None:
                alert.resolved_at = now
            elif alert.resolved_at is not None and now > alert.resolved_at + RESOLVED_SECONDS:
                del self.by_key[alert.key]
            else:
                continue
            self.unsaved.add(alert.key)

    def _add(self, alert: Alert) -> None:
        self.by_key[alert.key] = alert
        if not alert.ended:
            self._open[alert.model][alert.key] = alert

    def _end(self, alert: Alert, outcome: str, forget: bool) -> None:
        alert.ended, alert.annotations["outcome"] = True, _text(outcome)
        del self._open[alert.model][alert.key]
        if not self._open[alert.model]:
            del self._open[alert.model]
        if forget:
            del self.by_key[alert.key]
            self.unsaved.discard(alert.key)
        else:
            self.unsaved.add(alert.key)


def _alert_for(event: PublishedEvent) -> Alert:
    labels = {
        "alertname": ALERT_NAME,
        "group": event.group,
        "topic": names.topic_of(event.model),
        "model": event.model,
        "key": event.model.partition("/key/")[2],
        "cluster": "" if event.cluster is None else str(event.cluster),
        "field": event.field,
        "kind": event.kind,
        "severity": event.severity,
        # Alertmanager tells alerts apart by their labels alone, and two episodes may agree in the others.
        "episode": f"{event.epoch}/{event.episode}",
    }
    annotations = {
        "summary": event.summary,
        "segment": event.segment or "",
        "window": describe_window(event.window),
        "event_id": event.id,
        "explain": f"eddyline explain {shlex.quote(event.id)}",
    }
    labels, annotations = (
        {name: _text(v) for name, v in part.items() if v} for part in (labels, annotations)
    )
    return Alert(labels, annotations, (event.group, event.model), event.epoch, event.episode)


def _text(value: str) -> str:
    return printable(value[:_LONGEST_TEXT])
