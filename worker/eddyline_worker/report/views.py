"""Flat views of rows that have many features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.monitor import Event, Evidence, Monitor

MOST_POINTS = 1500
NAMED_AXES_WIDTH = 64  # past this, as in an embedding, no single feature shows much
FARTHEST = 1e150  # so that squares stay finite
_GEOMETRIC_KINDS = ("shifted", "spread", "share", "appeared", "vanished", "stuck", "out_of_range", "changed")


class View(NamedTuple):
    centre: Floats
    basis: Floats  # (features, 2)
    labels: tuple[str, str]

    def __call__(self, rows: Floats) -> Floats:
        """A missing value is drawn at the centre."""
        return np.nan_to_num(_tame(rows) - self.centre) @ self.basis


def overview(rows: Floats, names: Sequence[str]) -> View:
    """The features themselves if they fit on a page, and otherwise their principal components."""
    if len(names) <= 2:
        return _features_view(list(range(len(names))), names)
    centre, scale = centre_and_scale(rows)
    standard = np.nan_to_num((_tame(rows) - centre) / scale).clip(
        -8, 8
    )  # a few wild rows must not set the axes
    basis = np.column_stack([*_principal_axes(standard, 2)]) / scale[:, None]
    return View(centre, basis, ("first principal component", "second principal component"))


class Comparison(NamedTuple):
    """An event's rows in two dimensions. Those `inside` belong to the event's cluster."""

    before: Floats
    before_inside: Mask
    after: Floats
    after_inside: Mask
    drifted: Mask
    prototypes: Floats  # the nearest to each of `after`
    labels: tuple[str, str]


def compare(event: Event, evidence: Evidence, monitor: Monitor, names: Sequence[str]) -> Comparison | None:
    """None unless the event is about where a cluster's rows, or all of them, lie among the features."""
    is_geometric = event.kind in _GEOMETRIC_KINDS and {f["name"] for f in event.features} <= set(names)
    is_segment = event.segment and event.cluster is None and event.kind != "appeared"
    if is_segment or not (is_geometric and names and len(evidence.before) and len(evidence.after)):
        return None
    before = evidence.before[:: -(-len(evidence.before) // MOST_POINTS)]
    latest = slice(-MOST_POINTS, None)
    after, drifted, offsets = evidence.after[latest], evidence.drifted[latest], evidence.offsets[latest]
    inside = [_inside(rows, event, monitor) for rows in (before, after)]
    view = _event_view(event, evidence, before[inside[0]], names)
    return Comparison(
        view(before), inside[0], view(after), inside[1], drifted, view(after - offsets), view.labels
    )


def _inside(rows: Floats, event: Event, monitor: Monitor) -> Mask:
    if event.cluster is None or monitor.clusterer is None:
        return np.full(len(rows), event.kind != "appeared")
    labels = monitor.clusterer.predict(np.ascontiguousarray(np.nan_to_num(rows)))
    return np.asarray(labels == monitor.clusterer.current_id(event.cluster))


def _event_view(event: Event, evidence: Evidence, own: Floats, names: Sequence[str]) -> View:
    """Along the features that the event names, or else along the way that its rows moved."""
    if not evidence.drifted.any():
        return overview(evidence.before, names)
    centre, scale = centre_and_scale(evidence.before)
    moves = _tame(evidence.offsets[evidence.drifted] / scale)
    if len(names) <= NAMED_AXES_WIDTH:
        named = [names.index(feature["name"]) for feature in event.features]
        # Any axis that is left goes to the feature that best sets the cluster's own rows apart.
        apart = (_tame(own) - centre) / scale if 0 < len(own) < len(evidence.before) / 2 else moves
        furthest = np.argsort(-np.abs(apart.mean(axis=0))).tolist()
        return _features_view(list(dict.fromkeys(named + furthest))[:2], names)
    along = moves.mean(axis=0)
    along /= np.linalg.norm(along) or 1
    standard = np.nan_to_num((_tame(evidence.before) - centre) / scale).clip(-8, 8)
    [across] = _principal_axes(standard - np.outer(standard @ along, along), 1)
    labels = ("the direction of the drift", "the widest direction across it")
    return View(centre, np.column_stack([along, across]) / scale[:, None], labels)


def _features_view(features: list[int], names: Sequence[str]) -> View:
    basis = np.zeros((len(names), 2))
    basis[features, range(len(features))] = 1
    labels = names[features[0]], names[features[1]] if len(features) > 1 else ""
    return View(np.zeros(len(names)), basis, labels)


def _tame(rows: Floats) -> Floats:
    return rows.clip(-FARTHEST, FARTHEST)


def centre_and_scale(rows: Floats) -> tuple[Floats, Floats]:
    rows = np.where(np.isnan(rows).all(axis=0), 0, _tame(rows))
    low, centre, high = np.nanpercentile(rows, [1, 50, 99], axis=0)
    return centre, np.where(high - low > 1 / FARTHEST, (high - low) / 4, 1)


def _principal_axes(rows: Floats, count: int) -> Floats:
    axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False).Vh[:count]
    return np.pad(axes, ((0, count - len(axes)), (0, 0)))
