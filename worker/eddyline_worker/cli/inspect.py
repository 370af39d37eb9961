"""`eddyline inspect`: lists the models, or shows one."""

import json
from datetime import UTC, datetime
from itertools import chain, zip_longest
from typing import Any

import msgspec

from eddyline_worker.cli.tables import print_table
from eddyline_worker.config.settings import Connection, Group, Inspect
from eddyline_worker.engine.models import Model, ModelEvent
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.inputs.layout import describe_left_out
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.recovery.read_models import find_model, read_models, topics_with_state
from eddyline_worker.outputs.events import clock_time, describe_event, event_message
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.logs import printable

_FEATURES_SHOWN = 8
_FIELDS_WATCHED_SHOWN = 40
_CHANGES_SHOWN = 10
_RESET_ADVICE = "`eddyline reset MODEL` drops it and keeps the others"

Facts = dict[str, Any]


def inspect(options: Inspect, connection: Connection, group: Group) -> None:
    admin = connect(connection, group.group)
    facts: Facts | list[Facts]
    if options.model:
        shard = find_model(admin, options.model)
        if options.model in shard.unreadable:
            raise EddylineError(
                f"{options.model} is damaged: {shard.unreadable[options.model]}; {_RESET_ADVICE}"
            )
        facts = _details(shard.checkpoint.models.by_name[options.model], shard)
    else:
        topics = topics_with_state(admin)
        for topic in set(options.topic).difference(topics):
            raise UsageError(f"the group {group.group} has no models for the topic {topic}")
        shards = (shard for topic in options.topic or topics for shard in read_models(admin, topic))
        listed = (outline for shard in shards for outline in _outlines(shard))
        facts = sorted(listed, key=lambda outline: outline["model"])
    if options.json:
        print(json.dumps(json.loads(msgspec.json.encode(facts)), indent=2))
    elif isinstance(facts, dict):
        _show_model(facts)
    else:
        _show_list(facts, group.group)


def _outlines(shard: Loaded) -> list[Facts]:
    readable = [_outline(model, shard) for model in shard.checkpoint.models.by_name.values()]
    return readable + [
        {"model": name, "phase": "damaged", "damage": why} for name, why in shard.unreadable.items()
    ]


def _outline(model: Model, shard: Loaded) -> Facts:
    status, clusterer = model.monitor.status(), model.monitor.clusterer
    last_time = model.monitor.last_time
    return {
        "model": model.name,
        "epoch": model.epoch,
        "phase": status.phase,
        "warmup": status.warmup,
        "pinned": status.pinned,
        "seq": model.monitor.rows_seen,
        "last_time": None if last_time is None else datetime.fromtimestamp(int(last_time), UTC),
        "offsets": shard.checkpoint.head.learned_offsets,
        "chunks_tested": model.monitor.chunks_tested,
        "late_rows": model.monitor.late_rows,
        "n_nodes": clusterer.n_nodes if clusterer else 0,
        "n_clusters": clusterer.n_clusters if clusterer else 0,
        "open_episodes": [
            event_message(shard.manifest.group, ModelEvent(model.name, model.epoch, event))
            for event in status.open_episodes
        ],
    }


def _details(model: Model, shard: Loaded) -> Facts:
    layout, clusterer, coverage = shard.checkpoint.layout, model.monitor.clusterer, model.monitor.coverage()
    watching = {
        "fields": [one._asdict() for one in coverage.fields],
        "clusters": [one._asdict() for one in coverage.clusters],
    }
    left_out = dict(coverage.left_out) | dict(layout.left_out)
    return _outline(model, shard) | {
        "settings": shard.manifest.shape,
        "features": layout.names,
        "clusters": _clusters(model, layout.names),
        "lineage": [change._asdict() for change in clusterer.lineage] if clusterer else [],
        "watching": watching,
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
    }


def _clusters(model: Model, features: tuple[str, ...]) -> list[Facts]:
    clusterer, descriptions = model.monitor.clusterer, model.monitor.describe_clusters()
    clusters = []
    for summary in clusterer.summaries() if clusterer else []:
        # The nodes give only a rough figure, so the cluster's latest rows replace it where there are any.
        centre = dict(zip(features, summary.centre.tolist(), strict=False))
        spread = dict(zip(features, summary.spread.tolist(), strict=False))
        about = descriptions.get(summary.id)
        clusters.append(
            {
                "id": summary.id,
                "n_nodes": summary.n_nodes,
                "share": summary.share,
                "description": about.words if about else None,
                "telling_fields": about.fields if about else [],
                "centre": centre | (about.centre if about else {}),
                "spread": spread | (about.spread if about else {}),
            }
        )
    return clusters


def _phase(facts: Facts) -> str:
    progress = "" if facts["phase"] == "watching" else f" {facts['warmup']:.0%}"
    return f"{facts['phase']}{progress}{', pinned' if facts['pinned'] else ''}"


def _last_record(facts: Facts) -> str:
    if facts["last_time"] is None:
        return "-"
    seconds = (datetime.now(UTC) - facts["last_time"]).total_seconds()
    unit, size = next(
        ((u, s) for u, s in (("d", 86_400), ("h", 3600), ("min", 60)) if abs(seconds) >= 2 * s), ("s", 1)
    )
    span = f"{abs(seconds) / size:.0f} {unit}"
    return f"{clock_time(facts['last_time'])}, {span} {'ago' if seconds >= 0 else 'ahead'}"


def _show_list(models: list[Facts], group: str) -> None:
    if not models:
        print(f"The group {group} has no models yet.")
        return
    rows = [
        [
            m["model"],
            m["epoch"],
            _phase(m),
            m["seq"],
            m["n_clusters"],
            len(m["open_episodes"]),
            _last_record(m),
        ]
        for m in models
        if "damage" not in m
    ]
    print_table(["model", "epoch", "phase", "rows", "clusters", "open episodes", "last record"], rows)
    for m in models:
        if "damage" in m:
            print(printable(f"{m['model']} is damaged: {m['damage']}; {_RESET_ADVICE}"))


def _show_model(facts: Facts) -> None:
    offsets = ", ".join(f"partition {p} offset {offset}" for p, offset in facts["offsets"].items())
    print(printable(f"{facts['model']}, epoch {facts['epoch']}: {_phase(facts)}"))
    print(f"Last record: {_last_record(facts)}")
    print(f"Next: seq {facts['seq']}; {offsets}")
    print(
        f"{facts['n_nodes']} nodes, {facts['n_clusters']} clusters, {facts['chunks_tested']} chunks tested, "
        f"{facts['late_rows']} late rows\n"
    )
    _show_clusters(facts["clusters"])
    _show_coverage(**facts["watching"])
    if left_out := [(one["name"], one["reason"]) for one in facts["left_out"]]:
        print(printable(f"Left out: {describe_left_out(left_out)}"))
    print("\nLatest lineage:" if facts["lineage"] else "\nNo lineage yet.")
    for change in facts["lineage"][-_CHANGES_SHOWN:]:
        other = (
            ""
            if change["other"] is None
            else f" {'into' if change['kind'] == 'merged' else 'from'} {change['other']}"
        )
        print(printable(f"  seq {change['seq']}: cluster {change['cluster']} {change['kind']}{other}"))
    print("\nOpen episodes:" if facts["open_episodes"] else "\nNo open episodes.")
    for event in facts["open_episodes"]:
        print(printable(f"  episode {event['episode']}: {describe_event(event)}  {event['id']}"))


def _show_clusters(clusters: list[Facts]) -> None:
    clusters = sorted(clusters, key=lambda cluster: -cluster["share"])
    numbers = dict.fromkeys(name for cluster in clusters for name in cluster["centre"])
    # Each cluster's most telling field, then each one's second, and so on.
    telling = chain.from_iterable(zip_longest(*(cluster["telling_fields"] for cluster in clusters)))
    shown = [name for name in dict.fromkeys([*telling, *numbers]) if name in numbers][:_FEATURES_SHOWN]

    def cells(cluster: Facts) -> list[str]:
        if cluster["description"] is None:
            return ["(no recent rows)"]
        centre, spread = cluster["centre"], cluster["spread"]
        figures = (f"{centre[name]:.5g} ± {spread[name]:.2g}" if name in centre else "-" for name in shown)
        return [cluster["description"] or "-", *figures]

    rows = [[cluster["id"], f"{cluster['share']:.1%}", *cells(cluster)] for cluster in clusters]
    print_table(["cluster", "share", "what sets it apart", *shown], rows)
    if len(shown) < len(numbers):
        print(f"--json has all {len(numbers)} numbers.")


def _show_coverage(fields: list[Facts], clusters: list[Facts]) -> None:
    if not fields:
        print("\nNothing is watched until the reference has been gathered.")
        return
    print("\nWatching:")
    rows = [
        [
            field["name"],
            field["role"],
            "yes" if field["in_clusters"] else "no",
            "-" if field["smallest_step"] is None else f"{field['smallest_step']:.2g}",
            "-" if field["allowed"] is None else "{:.4g} to {:.4g}".format(*field["allowed"]),
            "-" if field["stuck_after"] is None else f"{field['stuck_after']:,} rows",
        ]
        for field in fields[:_FIELDS_WATCHED_SHOWN]
    ]
    print_table(["field", "role", "by cluster", "smallest step seen", "possible values", "stuck after"], rows)
    if len(rows) < len(fields):
        print(f"--json has all {len(fields)} fields.")
    for cluster in clusters:
        if (shift := cluster["smallest_shift"]) is None:
            print(f"Cluster {cluster['cluster']}: a change in it alone may not be seen.")
        else:
            seen = f"is seen within {cluster['within_rows']:,} rows"
            print(f"Cluster {cluster['cluster']}: a shift of about {shift:.1f} sd {seen}.")
