"""Turns an alarm into what a person would say: which field, in which rows, and from what to what."""

import numpy as np

from eddyline.monitor.descriptions import current_labels, in_words
from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.explain.concepts import explain_concept, explain_direction
from eddyline.monitor.explain.fields import explain_guard, explain_history, explain_stuck, moved_every_row
from eddyline.monitor.explain.findings import Finding, Stream
from eddyline.monitor.explain.segments import explain_cell, localised
from eddyline.monitor.explain.stream import explain_repeats, explain_volume

__all__ = ["Finding", "Stream", "explain", "moved_every_row"]


def explain(alarm: Alarm, stream: Stream) -> Finding:
    finding = localised(_explain(alarm, stream), stream)
    if finding.segment is None and finding.cluster is not None:
        _describe_cluster(finding, stream)
    return finding


def _explain(alarm: Alarm, stream: Stream) -> Finding:
    match alarm.source:
        case "guards":
            return explain_guard(alarm, stream)
        case "history":
            return explain_history(alarm, stream)
        case "directions":
            return explain_direction(alarm, stream)
        case "segments":
            return explain_cell(alarm, stream)
        case "repeats":
            return explain_stuck(stream) or explain_repeats(alarm, stream)
        case "volume":
            return explain_volume(alarm, stream)
    return explain_concept(alarm, stream)


def _describe_cluster(finding: Finding, stream: Stream) -> None:
    """By the fields that have not changed, since those are how people know it."""
    rows = stream.recent.rows(0)
    own = current_labels(rows, stream.current_id) == finding.cluster
    changed = {*np.flatnonzero(stream.blamed).tolist(), *(change.field for change in finding.changes)}
    if words := in_words(rows, own, stream.schema, stream.vocabulary, changed):
        finding.segment = words
        finding.summary += f"; its rows have {words}"
