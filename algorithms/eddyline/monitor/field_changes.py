"""Keeps all the parts of a model in step as fields and categories' values come and go."""

import math
from typing import TYPE_CHECKING

import numpy as np

from eddyline.monitor.detect.alarms import Alarm, threshold
from eddyline.monitor.detect.groups import Groups
from eddyline.monitor.detect.segments import SegmentTests
from eddyline.monitor.schema import CATEGORY, Declared
from eddyline.monitor.settings import Policy
from eddyline.monitor.vocabulary import HALF_LIFE
from eddyline.non_features import why_not_a_measurement
from eddyline.table import Column

if TYPE_CHECKING:
    from eddyline.monitor.model import Model


def add_field(model: "Model", column: Column, declared: Declared) -> None:
    if not model.schema.add(column, model.recent.seen, declared):
        return
    j = len(model.schema.names) - 1
    model.recent.add_field()
    if model.schema.roles[j] == CATEGORY:
        model.vocabulary.add_field(j)
    if model.detectors and model.detectors.fields:
        model.detectors.fields.add_field(model.schema.roles[j], model.schema.is_news(j, declared))
        regroup(model)


def leave_out(model: "Model", fields: list[int], why: str) -> None:
    model.schema.leave_out(fields, why)
    for value in model.vocabulary.values:
        value.text = "" if value.field in fields else value.text
    if model.detectors and model.detectors.fields:
        model.detectors.fields.leave_out(fields)
        regroup(model)


def judge_new_field(model: "Model", j: int) -> None:
    """Its values now show whether it is a measurement."""
    values = model.recent.rows(0).raw_column(j)
    values = values[~np.isnan(values)]
    if (
        model.schema.is_number[j]
        and len(values)
        and (why := why_not_a_measurement(model.schema.names[j], values))
    ):
        leave_out(model, [j], why)


def list_values(model: "Model", texts: dict[int, str], policy: Policy) -> list[Alarm]:
    alarms = []
    for j, code in model.vocabulary.take_due():
        segments, rows = (
            model.detectors.segments if model.detectors else None,
            model.recent.latest(HALF_LIFE),
        )
        busy = segments.busy_slots() if segments else set()
        if (slot := model.vocabulary.admit(j, code, texts.get(code), rows.raw_column(j), busy)) is None:
            continue
        model.listed[code] = texts[code]
        if segments:
            regroup(model)
            limit = threshold(
                policy.false_event_rate, model.settings.chunk_size, model.last_seconds or math.inf
            )
            alarms += segments.admit(slot, rows, limit + math.log(len(model.vocabulary.values)))
    return alarms


def regroup(model: "Model", new_concepts: bool = False) -> None:
    """Bring the segment tests into line with the fields, the vocabulary and the concepts."""
    detectors = model.detectors
    if detectors and detectors.segments:
        detectors.segments.regroup(groups_of(model), new_concepts)
    elif detectors and detectors.fields and (model.schema.others or detectors.concepts.awaited.any()):
        detectors.segments = SegmentTests.empty(groups_of(model))


def groups_of(model: "Model") -> Groups:
    assert model.detectors
    return Groups(model.schema, model.vocabulary, len(model.detectors.concepts.reference.counts))
