"""The metrics that describe the present. They are built afresh, so a moved model's series vanish."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily

from eddyline.monitor import Event, Status
from eddyline_worker.engine import names
from eddyline_worker.engine.models import Model
from eddyline_worker.state.checkpoint import Checkpoint
from eddyline_worker.telemetry.logs import printable

# These keep a worker under 1,000 series, whatever the data.
MOST_MODEL_LABELS = 32
MOST_CLUSTERS = 150
MOST_EPISODES = 50
MOST_FIELDS = 30
_LONGEST_LABEL = 200

PHASES = ("warming-up", "watching")
_TOPIC, _MODEL, _CLUSTER = ("topic",), ("topic", "model"), ("topic", "model", "cluster")
GAUGES = {
    "nodes": (_MODEL, "Nodes in the CAE network"),
    "edges": (_MODEL, "Edges in the CAE network"),
    "clusters": (_MODEL, "Clusters in the CAE network"),
    "open_episodes": (_MODEL, "Drift episodes that have started and not ended"),
    "warmup_ratio": (_MODEL, "How much of its reference the least advanced model has gathered"),
    "cluster_share_ratio": (_CLUSTER, "The cluster's share of the latest chunks"),
    "cluster_theta_ratio": (
        _CLUSTER,
        "The share of the cluster's latest rows that lie outside its descriptor",
    ),
    "cluster_drifting": (_CLUSTER, "1 while the cluster has an open episode"),
    "episode_start_timestamp_seconds": (
        (*_MODEL, "key", "cluster", "field", "kind", "severity"),
        "When an open episode began, in record time",
    ),
    "field_episodes": ((*_TOPIC, "field", "severity"), "Open episodes that blame this field first"),
    "models": ((*_TOPIC, "phase"), "Models in each phase"),
    "drifting_models": (_TOPIC, "Models with an open episode"),
    "lag_records": (_TOPIC, "Input offsets that are yet to be processed"),
    "lag_seconds": (_TOPIC, "How old the records being read are, while there is lag"),
    "snapshot_bytes": (_TOPIC, "The size of the live snapshots"),
    "journal_bytes": (_TOPIC, "The size of the live journal"),
    "snapshot_age_seconds": (_TOPIC, "Time since the last snapshot, while the journal holds newer rows"),
    "restoring_partitions": ((), "Partitions that are owned and not yet restored"),
}


class TopicView(NamedTuple):
    """What a worker owns of one input topic."""

    topic: str
    one_model: bool  # for the whole topic
    checkpoints: list[Checkpoint]  # one for each shard
    lag_records: int
    lag_seconds: float

    @property
    def models(self) -> list[Model]:
        return [model for checkpoint in self.checkpoints for model in checkpoint.models.by_name.values()]


class _EpisodeLabels(NamedTuple):
    topic: str
    model: str
    key: str
    cluster: str
    field: str
    kind: str
    severity: str


class Gauges:
    def __init__(self, views: Collection[TopicView], restoring: int, name_keys: bool = True) -> None:
        self.families = {
            name: GaugeMetricFamily(f"eddyline_{name}", description, labels=labels)
            for name, (labels, description) in GAUGES.items()
        }
        self._set("restoring_partitions", (), restoring)
        statuses = {model: model.monitor.status() for view in views for model in view.models}
        for view in views:
            self._describe_topic(view, [statuses[model] for model in view.models])
        groups = _group_models(views)
        for labels, models in groups.items():
            self._describe_models(labels, models, [statuses[model] for model in models])
        self._describe_clusters({at: statuses[ms[0]] for at, ms in groups.items() if ms[0].name == at[1]})
        episodes = [
            _episode(at, model.name if name_keys else "", event)
            for at, models in groups.items()
            for model in models
            for event in statuses[model].open_episodes
        ]
        self._describe_episodes(episodes)

    def _set(self, name: str, labels: tuple[str, ...], value: float) -> None:
        self.families[name].add_metric(labels, value)

    def _describe_topic(self, view: TopicView, statuses: list[Status]) -> None:
        topic, checkpoints = view.topic, view.checkpoints
        phases, now = Counter(status.phase for status in statuses), time.time()
        for phase in PHASES:
            self._set("models", (topic, phase), phases[phase])
        oldest_snapshot = min((c.last_snapshot_time for c in checkpoints if c.needs_journal), default=now)
        self._set("drifting_models", (topic,), sum(bool(status.open_episodes) for status in statuses))
        self._set("lag_records", (topic,), view.lag_records)
        self._set("lag_seconds", (topic,), view.lag_seconds)
        self._set("snapshot_bytes", (topic,), sum(c.snapshot_size for c in checkpoints))
        self._set("journal_bytes", (topic,), sum(c.journal_size for c in checkpoints))
        self._set("snapshot_age_seconds", (topic,), now - oldest_snapshot)

    def _describe_models(self, labels: tuple[str, str], models: list[Model], statuses: list[Status]) -> None:
        clusterers = [model.monitor.clusterer for model in models if model.monitor.clusterer]
        self._set("nodes", labels, sum(clusterer.n_nodes for clusterer in clusterers))
        self._set("edges", labels, sum(clusterer.n_edges for clusterer in clusterers))
        self._set("clusters", labels, sum(clusterer.n_clusters for clusterer in clusterers))
        self._set("open_episodes", labels, sum(len(status.open_episodes) for status in statuses))
        self._set("warmup_ratio", labels, min(status.warmup for status in statuses))

    def _describe_clusters(self, statuses: dict[tuple[str, str], Status]) -> None:
        clusters = [
            (drifting, share, theta, (*labels, str(cluster)))
            for labels, status in statuses.items()
            for cluster, share, theta, drifting in status.clusters
        ]
        for drifting, share, theta, labels in sorted(clusters, reverse=True)[:MOST_CLUSTERS]:
            self._set("cluster_share_ratio", labels, share)
            self._set("cluster_theta_ratio", labels, theta)
            self._set("cluster_drifting", labels, drifting)

    def _describe_episodes(self, episodes: list[tuple[_EpisodeLabels, float]]) -> None:
        """Those that are critical come first, then the newest: an old one has been seen already."""
        starts: dict[_EpisodeLabels, float] = {}
        for labels, start in episodes:
            starts[labels] = min(start, starts.get(labels, start))
        for labels in sorted(starts, key=lambda at: (at.severity != "critical", -starts[at], at))[
            :MOST_EPISODES
        ]:
            self._set("episode_start_timestamp_seconds", labels, starts[labels])
        fields = Counter((labels.topic, labels.field, labels.severity) for labels, _ in episodes)
        for field in sorted(fields, key=lambda at: (at[2] != "critical", -fields[at], at))[:MOST_FIELDS]:
            self._set("field_episodes", field, fields[field])


def _episode(at: tuple[str, str], model: str, event: Event) -> tuple[_EpisodeLabels, float]:
    field = printable(event.features[0]["name"][:_LONGEST_LABEL]) if event.features else ""
    cluster, start = "" if event.cluster is None else str(event.cluster), event.window["start"]
    labels = _EpisodeLabels(*at, model.partition("/key/")[2], cluster, field, event.kind, event.severity)
    return labels, datetime.fromisoformat(start).timestamp() if start else 0


def _group_models(views: Collection[TopicView]) -> dict[tuple[str, str], list[Model]]:
    """The models of keys are summed per partition, or per topic if those are many."""
    groups = defaultdict(list)
    too_many = sum(len(view.checkpoints) for view in views) > MOST_MODEL_LABELS
    for topic, one_model, checkpoints, *_ in views:
        for checkpoint in checkpoints:
            per_shard = f"{topic}/*" if too_many else names.partition_model(topic, checkpoint.shard)
            for model in checkpoint.models.by_name.values():
                groups[topic, topic if one_model else per_shard].append(model)
    return groups
