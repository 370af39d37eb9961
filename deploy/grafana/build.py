"""Writes the dashboards: python -m deploy.grafana.build"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.panels import annotation, board, drift_map, episode_table, figure, lines, tiles

FOLDER = Path(__file__).with_name("dashboards")

JOB = 'job=~"$job"'
TOPIC = f'{JOB}, topic=~"$topic"'
MODEL = f'{TOPIC}, model=~"$model"'
CLUSTER = "{{model}} cluster {{cluster}}"
VARIABLES = {"job": "eddyline_build_info", "topic": f"eddyline_records_total{{{JOB}}}"}


def per_cluster(metric: str) -> str:
    # Dropping the instance keeps a line whole when its model moves to another worker.
    return f"max by (model, cluster) (eddyline_cluster_{metric}{{{MODEL}}})"


def per_model(metric: str) -> str:
    return f"max by (model) (eddyline_{metric}{{{MODEL}}})"


def rate(metric: str, by: str, labels: str = TOPIC) -> str:
    return f"sum by ({by}) (rate({metric}_total{{{labels}}}[$__rate_interval]))"


def events(status: str, by: str, window: str) -> str:
    return f'sum by ({by}) (increase(eddyline_drift_events_total{{{TOPIC}, status=~"{status}"}}[{window}]))'


def new_events(status: str) -> str:
    """Since the step before. Unlike increase(), this needs no two scrapes within a window."""
    counts = f'eddyline_drift_events_total{{{TOPIC}, status=~"{status}"}}'
    return f"sum by (topic, kind, status) (({counts} - {counts} offset $__interval) > 0)"


def by_field(severity: str) -> str:
    episodes = f'sum by (topic, field, severity) (eddyline_field_episodes{{{TOPIC}, severity=~"{severity}"}})'
    return f'label_replace({episodes}, "field", "the stream", "field", "")'


def drift() -> Dashboard:
    drifting = per_cluster("drifting")
    episodes, tested = per_model("open_episodes"), rate("eddyline_chunks_tested", "topic")
    columns = ["severity", "model", "key", "cluster", "field", "kind"]
    panels = [
        tiles(
            "Drifting now",
            "The open episodes of each field. No data means that no worker is reporting on a model.",
            {
                "red": ("{{field}}: critical", f"topk(4, {by_field('critical')})"),
                "orange": ("{{field}}: warning", f"topk(4, {by_field('warning')})"),
                "green": ("Open episodes", f"sum(eddyline_open_episodes{{{TOPIC}}}) == 0"),
            },
        ),
        figure(
            "Episodes started", "In the time range.", f"round(sum({events('started', 'topic', '$__range')}))"
        ),
        figure(
            "Models not watching",
            "Models that are gathering a reference. They cannot report drift until they have it.",
            f'sum(eddyline_models{{{TOPIC}, phase!="watching"}})',
        ),
        figure(
            "Behind by",
            "How old the records being read are. Everything here is late by this much.",
            f"max(eddyline_lag_seconds{{{TOPIC}}})",
            unit="s",
            red_from=60,
        ),
        episode_table(
            "Open episodes",
            "Up to 50 for each worker: the critical ones, then the newest. `eddyline inspect` has all.",
            f"1000 * min by ({', '.join(columns)}) (eddyline_episode_start_timestamp_seconds{{{MODEL}}})",
            columns,
        ),
        drift_map(
            "Drift by cluster and time",
            "Red from an episode's start to its end. A gap is a time when the cluster was not being tested.",
            {CLUSTER: drifting, "{{model}}, any episode": f"{episodes} > bool 0"},
        ),
        lines(
            "Open episodes, by field",
            "Each episode counts under the field that changed most.",
            {"{{field}}: {{severity}}": by_field(".+")},
            "short",
        ),
        lines(
            "Drift rate θ",
            "The share of each cluster's latest rows that lie outside its usual shape.",
            {CLUSTER: per_cluster("theta_ratio")},
            "percentunit",
        ),
        lines(
            "Share of the traffic",
            "Each cluster's share of the latest chunks.",
            {CLUSTER: per_cluster("share_ratio")},
            "percentunit",
        ),
        lines(
            "Episodes started, by kind",
            "In the five minutes before each point.",
            {"{{kind}}": f"round({events('started', 'kind', '5m')})"},
            "short",
            width=6,
        ),
        lines(
            "Chunks tested",
            "No drift can be found while this is zero.",
            {"{{topic}}": tested},
            "ops",
            width=6,
        ),
        lines(
            "Nodes and edges",
            "The size of the clustering network. It should level off.",
            {"{{model}} nodes": per_model("nodes"), "{{model}} edges": per_model("edges")},
            "short",
            width=6,
        ),
        lines(
            "Clusters", "The clusters in each model.", {"{{model}}": per_model("clusters")}, "short", width=6
        ),
    ]
    variables = VARIABLES | {"model": f"eddyline_nodes{{{TOPIC}}}"}
    built = board(
        "eddyline-drift", "Eddyline: drift", "Is anything drifting, where, and since when?", variables
    )
    for name, colour, status in (
        ("Drift started", "red", "started"),
        ("Drift ended", "blue", "reverted|adopted|dropped"),
    ):
        built.annotation(annotation(name, colour, new_events(status)))
    return with_panels(built, panels)


def worker() -> Dashboard:
    def per_topic(metric: str, combine: str = "sum") -> str:
        return f"{combine} by (topic) (eddyline_{metric}{{{TOPIC}}})"

    def percentiles(metric: str) -> dict[str, str]:
        buckets = f"sum by (le) (rate(eddyline_{metric}_duration_seconds_bucket{{{JOB}}}[$__rate_interval]))"
        return {f"p{p}": f"histogram_quantile({p / 100}, {buckets})" for p in (50, 99)}

    def lately(metric: str) -> str:
        return f"round(sum(increase(eddyline_{metric}_total{{{JOB}}}[5m])))"

    def since(metric: str) -> str:
        return f"time() - eddyline_last_{metric}_timestamp_seconds{{{JOB}}}"

    records, rejects = rate("eddyline_records", "topic"), rate("eddyline_rejects", "reason")
    troubles = {name: lately(name) for name in ("restores", "rebalances")} | {
        "aborts": lately("transaction_aborts")
    }
    sizes = {f"{{{{topic}}}} {part}": per_topic(f"{part}_bytes") for part in ("snapshot", "journal")}
    panels = [
        figure("Workers up", "Workers that answer Prometheus, idle ones included.", f"sum(up{{{JOB}}})"),
        figure("Records", "Assignments committed each second.", f"sum({records})", unit="cps"),
        figure("Rejects", "Dead letters each second.", f"sum({rejects})", unit="cps", red_from=0.001),
        figure("Lag", "Input records that are waiting.", f"sum({per_topic('lag_records')})"),
        figure(
            "Restoring",
            "Partitions whose models are being loaded.",
            f"sum(eddyline_restoring_partitions{{{JOB}}})",
        ),
        figure(
            "Longest stall",
            "Time since a worker's loop moved.",
            f"max({since('progress')})",
            unit="s",
            red_from=60,
        ),
        lines("Records by topic", "Assignments committed each second.", {"{{topic}}": records}, "cps"),
        lines(
            "Lag in records",
            "Input records that are waiting.",
            {"{{topic}}": per_topic("lag_records")},
            "short",
        ),
        lines(
            "Lag in time",
            "The age of the records being read.",
            {"{{topic}}": per_topic("lag_seconds", "max")},
            "s",
        ),
        lines(
            "Rejected and skipped",
            "Rejects go to the dead-letter topic. Tombstones and filtered records are only counted.",
            {"{{reason}}": rejects, "skipped: {{reason}}": rate("eddyline_skipped_records", "reason")},
            "cps",
        ),
        lines("Batch time", "To read, decode and learn a batch.", percentiles("batch"), "s"),
        lines("Commit time", "To publish and commit a batch.", percentiles("commit"), "s"),
        lines("State size", "What a restart has to load.", sizes, "bytes"),
        lines(
            "Snapshot age",
            "Rows since then are safe in the journal, and are learned again on a restart.",
            {"{{topic}}": per_topic("snapshot_age_seconds", "max")},
            "s",
        ),
        lines("Restores, rebalances and aborts", "In the five minutes before each point.", troubles, "short"),
        lines(
            "Models by phase",
            "Only a watching model tests for drift.",
            {"{{phase}}": f"sum by (phase) (eddyline_models{{{TOPIC}}})"},
            "short",
        ),
        lines(
            "Processor",
            "Of one core. A worker that stays near 100% will fall behind.",
            {"{{instance}}": rate("process_cpu_seconds", "instance", JOB)},
            "percentunit",
        ),
        lines(
            "Memory", "Resident memory.", {"{{instance}}": f"process_resident_memory_bytes{{{JOB}}}"}, "bytes"
        ),
    ]
    return with_panels(
        board("eddyline-worker", "Eddyline: worker", "Are the workers keeping up?", VARIABLES), panels
    )


def with_panels(built: Dashboard, panels: list) -> Dashboard:
    for number, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(number))
    return built


def dashboards() -> dict[str, str]:
    """Each file's name and text."""
    plain = {f"{make.__name__}.json": JSONEncoder().encode(make().build()) for make in (drift, worker)}
    return {
        name: json.dumps(json.loads(text), indent=2, ensure_ascii=False) + "\n"
        for name, text in plain.items()
    }


if __name__ == "__main__":
    for name, text in dashboards().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
