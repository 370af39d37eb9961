"""A monitor's state at a glance."""

from typing import NamedTuple

import numpy as np

from eddyline.monitor.events import Event
from eddyline.monitor.model import Model

CHUNKS_SHOWN = 4


class ClusterStatus(NamedTuple):
    """Over the latest chunks."""

    cluster: int
    share: float
    theta: float
    drifting: bool


class Status(NamedTuple):
    phase: str  # "warming-up" or "watching"
    warmup: float  # how much of the first reference has been gathered, from 0 to 1
    pinned: bool
    clusters: list[ClusterStatus]
    open_episodes: list[Event]


def status_of(model: Model, pinned: bool) -> Status:
    started = [episode.started for episode in model.tracker.open if episode.is_published]
    started += filter(None, [model.tracker.silence])
    if not model.detectors:
        gathered = 1 - (model.learn_at - model.recent.seen) / model.settings.reference_size
        return Status("warming-up", gathered, pinned, [], started)
    current_id, tests = model.clusterer.current_id, model.detectors.concepts
    # Shares are counted from the labels themselves, so that they agree with the assignments.
    labels = model.recent.latest(CHUNKS_SHOWN * model.settings.chunk_size).labels
    counts: dict[int, int] = {}
    for label, count in zip(
        *(part.tolist() for part in np.unique(labels[labels >= 0], return_counts=True)), strict=True
    ):
        counts[current_id(label)] = counts.get(current_id(label), 0) + count
    drifting = {current_id(c) for event in started if event.kind != "appeared" for c in event.clusters}
    by_id, latest = tests.reference.by_id(current_id), tests.main.latest()
    clusters = []
    for cluster in sorted({*counts, *drifting}) if counts else ():
        rows, outside = by_id[cluster] @ latest if cluster in by_id else (0.0, 0.0)
        share = counts.get(cluster, 0) / sum(counts.values())
        clusters.append(
            ClusterStatus(cluster, share, float(outside / rows) if rows else 0.0, cluster in drifting)
        )
    return Status("watching", 1.0, pinned, clusters, started)
