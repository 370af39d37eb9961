"""Turns an alarm into what a person would say: which field, in which rows, and from what to what."""

from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.explain.concepts import explain_concept, explain_direction
from eddyline.monitor.explain.fields import explain_guard, explain_history, moved_every_row
from eddyline.monitor.explain.findings import Finding, Stream

__all__ = ["Finding", "Stream", "explain", "moved_every_row"]


def explain(alarm: Alarm, stream: Stream) -> Finding:
    match alarm.source:
        case "guards":
            return explain_guard(alarm, stream)
        case "history":
            return explain_history(alarm, stream)
        case "directions":
            return explain_direction(alarm, stream)
    return explain_concept(alarm, stream)
