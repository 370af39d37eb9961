"""What a model is watching, and about how large a change it could see."""

import math
from typing import NamedTuple

import numpy as np

from eddyline.icd3.ellipsoids import CLIP, Columns
from eddyline.monitor import ticks
from eddyline.monitor.detect import guards, signals
from eddyline.monitor.detect.alarms import threshold
from eddyline.monitor.detect.clusters import ClusterTests
from eddyline.monitor.detect.comparison import gaps
from eddyline.monitor.detect.excesses import EXTREME_MARGIN
from eddyline.monitor.detect.fields import FieldTests
from eddyline.monitor.detect.windows import LONGEST
from eddyline.monitor.model import Model
from eddyline.monitor.schema import LEFT_OUT, Schema


class FieldCoverage(NamedTuple):
    """A figure is None while that test is not watching the field."""

    name: str
    role: str  # "feature", "number" or "category"
    in_clusters: bool  # whether it is tested within each cluster
    smallest_step: float | None  # in every row, in its own units, that the history tests find by itself
    allowed: tuple[float, float] | None  # values beyond these are out of range
    stuck_after: int | None  # rows of one value


class ClusterCoverage(NamedTuple):
    cluster: int
    # In its own standard deviations, along a typical feature. None if no shift would stand out.
    smallest_shift: float | None
    within_rows: int  # of the whole stream


class Coverage(NamedTuple):
    fields: list[FieldCoverage]
    clusters: list[ClusterCoverage]
    left_out: list[tuple[str, str]]  # each field's name, and why


def coverage_of(model: Model | None, false_event_rate: float) -> Coverage:
    left_out = model.schema.left_out() if model else []
    if not (model and model.detectors):
        return Coverage([], [], left_out)
    tests, fields = model.detectors.concepts, model.detectors.fields
    schema, ignored = model.schema, tests.reference.ignored.tolist()
    if not (fields and tests.clusters):
        return Coverage(
            [FieldCoverage(name, "feature", True, None, None, None) for name in schema.features], [], left_out
        )
    rows = LONGEST * model.settings.chunk_size
    limit = threshold(false_event_rate, model.settings.chunk_size, model.last_seconds or math.inf)
    shifts = _smallest_shifts(tests.clusters, rows, limit)
    shares = tests.clusters.baseline.means[:, 0]
    clusters = []
    for cluster, weights in sorted(tests.reference.by_id(model.clusterer.current_id).items()):
        main = int((weights * shares).argmax())
        # A cluster that is only a part of its concept must move farther to move the concept's mean.
        shift = float(shifts[main] / weights[main]) if weights[main] else math.inf
        clusters.append(ClusterCoverage(cluster, shift if shift < CLIP else None, rows))
    watched = [
        _field(schema, j, j >= schema.width or not ignored[j], fields)
        for j in np.flatnonzero(schema.roles != LEFT_OUT).tolist()
    ]
    return Coverage(watched, clusters if schema.features else [], left_out)


def _smallest_shifts(tests: ClusterTests, rows: int, limit: float) -> list[float]:
    baseline, ends = tests.baseline, tests.ranges.ends
    usual = baseline.scores.sums
    _, errors = gaps(usual * rows / baseline.rows, (usual, ends[0], ends[1]), tuple(baseline.noise))
    offsets = Columns(tests.ellipsoids.centre.shape[1]).offsets
    reach = np.maximum(ends[1] - baseline.means, baseline.means - ends[0]).clip(0)
    shifts: list[float] = np.median(
        (reach + tests.deviations_needed(limit) * errors)[:, offsets], axis=1
    ).tolist()
    return shifts


def _field(schema: Schema, j: int, in_clusters: bool, tests: FieldTests) -> FieldCoverage:
    name, role = schema.names[j], "feature" if j < schema.width else schema.others[j - schema.width].kind
    guard, history = tests.guards.fields[j], tests.history.fields[j]
    limits = np.maximum(
        history["extreme"][[signals.STEP, signals.LEVEL]].max(axis=1),
        EXTREME_MARGIN * math.sqrt(history["noise"]),
    )
    step = float(limits.min())
    if guard["values"] < guards.MIN_VALUES:
        return FieldCoverage(name, role, in_clusters, None, None, None)
    allowed = float(tests.summary[ticks.LOW_FENCE, j]), float(tests.summary[ticks.HIGH_FENCE, j])
    stuck_after = (
        round(guards.run_limit(float(guard["longest_run"]), float(guard["runs"])))
        if tests.summary[ticks.RUN_LIMIT, j] < ticks.LARGEST
        else None
    )
    return FieldCoverage(
        name,
        role,
        in_clusters,
        step if step < math.inf else None,
        allowed if role != "category" else None,
        stuck_after,
    )
