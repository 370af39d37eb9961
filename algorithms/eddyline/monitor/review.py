"""What a model does at the end of a chunk, or of a tick that needs attention."""

from typing import TYPE_CHECKING

import numpy as np

from eddyline.arrays import Mask
from eddyline.monitor.detect.alarms import Alarm, Chunk, threshold
from eddyline.monitor.detect.groups import Plan
from eddyline.monitor.detect.wandering import SLOW_CHUNK_SECONDS
from eddyline.monitor.episodes.tracker import Moment
from eddyline.monitor.events import Status
from eddyline.monitor.explain import Stream, moved_every_row
from eddyline.monitor.field_changes import judge_new_field
from eddyline.monitor.settings import Policy

if TYPE_CHECKING:
    from eddyline.monitor.model import Model


def review(
    model: "Model", attention: bool, new_values: list[Alarm], chunk_closed: bool, policy: Policy
) -> None:
    assert model.detectors
    fields = model.detectors.fields
    on_fields = fields.take_alarms(model.recent.seen) if fields and attention else []
    on_chunk = _test_chunk(model, policy) if chunk_closed else []
    if on_fields or new_values or on_chunk or model.tracker.open:
        moment = _moment(model, policy)
        model.tracker.review(_in_order(on_fields + new_values + on_chunk, moment.stream), moment)
        if model.detectors.concepts.paper and chunk_closed and model.tracker.open and not policy.pinned:
            end_all(model, "adopted", policy)
        after_episodes(model)
        for j in (alarm.fields[0] for alarm in on_fields if alarm.test == "new_field"):
            judge_new_field(model, j)
    if chunk_closed:
        model.refs.clear()
        model.relearning.review(model, policy)


def end_all(model: "Model", status: Status, policy: Policy) -> None:
    model.tracker.end_silence(status, model.recent.seen - 1, model.recent.now)
    for episode in list(model.tracker.open):
        model.tracker.end(episode, status, _moment(model, policy))
    after_episodes(model)


def after_episodes(model: "Model") -> None:
    for episode, ending in model.tracker.endings:
        model.relearning.note(episode, ending)
    model.tracker.endings.clear()
    if model.detectors and model.detectors.fields:
        model.detectors.fields.hold([j for episode in model.tracker.open for j in episode.sizes])


def _test_chunk(model: "Model", policy: Policy) -> list[Alarm]:
    assert model.detectors
    concepts, fields, segments = model.detectors.concepts, model.detectors.fields, model.detectors.segments
    in_episodes: Mask = np.zeros(len(concepts.reference.counts), np.bool_)
    for episode in model.tracker.open:
        in_episodes[slice(None) if episode.concepts is None else episode.concepts] = True
    limit = threshold(policy.false_event_rate, len(model.refs), model.seconds)
    chunk = Chunk(model.recent.latest(len(model.refs)), model.seconds, limit, policy.pinned, in_episodes)
    model.chunks_tested, model.last_seconds, model.seconds = model.chunks_tested + 1, model.seconds, 0.0
    if fields:
        fields.pin(policy.pinned)
    alarms = concepts.test(chunk, model.recent, model.settings) if model.schema.features or not fields else []
    if segments and fields:
        awaited = np.zeros(len(fields.held), np.bool_)
        awaited[: model.width] = concepts.awaited
        plan = Plan(fields.held, awaited, in_episodes, chunk.seconds < SLOW_CHUNK_SECONDS)
        alarms += segments.test(chunk, concepts.members_of(chunk), plan)
    return alarms


def _moment(model: "Model", policy: Policy) -> Moment:
    assert model.detectors
    detectors, blamed = model.detectors, np.zeros(len(model.schema.names), np.bool_)
    tests = detectors.concepts, detectors.fields, detectors.segments
    stream = Stream(model.recent, *tests, model.schema, model.vocabulary, model.clusterer.current_id, blamed)
    age, clusters = detectors.fields.age if detectors.fields else 0.0, detectors.concepts.clusters
    is_short = bool(clusters and clusters.baseline.rows < 2 * model.settings.reference_size)
    quick = model.last_seconds < SLOW_CHUNK_SECONDS
    return Moment(
        stream,
        detectors,
        policy,
        model.refs,
        age,
        model.settings.chunk_size,
        quick,
        is_short and not policy.pinned,
    )


def _in_order(alarms: list[Alarm], stream: Stream) -> list[Alarm]:
    """The first alarm of an incident words its event, so the most exact account goes first."""
    history = [alarm for alarm in alarms if alarm.source == "history"]
    has_rival = any(alarm.source in ("clusters", "directions") for alarm in alarms)
    is_diluted = history and has_rival and not moved_every_row(history[0], stream)
    ranks = {"guards": 0, "repeats": 2, "history": 5 if is_diluted else 3, "segments": 6, "volume": 7}
    return sorted(alarms, key=lambda alarm: 1 if alarm.test == "new_value" else ranks.get(alarm.source, 4))
