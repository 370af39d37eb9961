"""`eddyline inspect`: lists the models, or shows one."""

import json
from typing import Any

import msgspec

from eddyline_worker.cli.tables import print_table
from eddyline_worker.config.settings import Connection, Group, Inspect
from eddyline_worker.engine.models import Model, ModelEvent
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.recovery.read_models import find_model, read_models, topics_with_state
from eddyline_worker.outputs.events import describe_event, event_message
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
    return {
        "model": model.name,
        "epoch": model.epoch,
        "phase": status.phase,
        "warmup": status.warmup,
        "pinned": status.pinned,
        "seq": model.monitor.rows_seen,
        "offsets": shard.checkpoint.head.offsets,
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
    features, clusterer = shard.checkpoint.layout.names, model.monitor.clusterer
    clusters = [
        {
            "id": summary.id,
            "n_nodes": summary.n_nodes,
            "share": summary.share,
            "centre": dict(zip(features, summary.centre.tolist(), strict=True)),
            "spread": dict(zip(features, summary.spread.tolist(), strict=True)),
        }
        for summary in (clusterer.summaries() if clusterer else [])
    ]
    lineage = [change._asdict() for change in clusterer.lineage] if clusterer else []
    more = {"settings": shard.manifest.shape, "features": features, "clusters": clusters, "lineage": lineage}
    fields, watched, _ = model.monitor.coverage()
    watching = {"fields": [one._asdict() for one in fields], "clusters": [one._asdict() for one in watched]}
    return _outline(model, shard) | more | {"watching": watching}


def _phase(facts: Facts) -> str:
    progress = "" if facts["phase"] == "watching" else f" {facts['warmup']:.0%}"
    return f"{facts['phase']}{progress}{', pinned' if facts['pinned'] else ''}"


def _show_list(models: list[Facts], group: str) -> None:
    if not models:
        print(f"The group {group} has no models yet.")
        return
    rows = [
        [m["model"], m["epoch"], _phase(m), m["seq"], m["n_clusters"], len(m["open_episodes"])]
        for m in models
        if "damage" not in m
    ]
    print_table(["model", "epoch", "phase", "rows", "clusters", "open episodes"], rows)
    for m in models:
        if "damage" in m:
            print(printable(f"{m['model']} is damaged: {m['damage']}; {_RESET_ADVICE}"))


def _show_model(facts: Facts) -> None:
    offsets = ", ".join(f"partition {p} offset {offset}" for p, offset in facts["offsets"].items())
    print(printable(f"{facts['model']}, epoch {facts['epoch']}: {_phase(facts)}"))
    print(f"Next: seq {facts['seq']}; {offsets}")
    print(
        f"{facts['n_nodes']} nodes, {facts['n_clusters']} clusters, {facts['chunks_tested']} chunks tested, "
        f"{facts['late_rows']} late rows\n"
    )
    shown = facts["features"][:_FEATURES_SHOWN]
    rows = [
        [c["id"], f"{c['share']:.1%}", *(f"{c['centre'][f]:.5g} ± {c['spread'][f]:.2g}" for f in shown)]
        for c in facts["clusters"]
    ]
    print_table(["cluster", "share", *shown], rows)
    if len(shown) < len(facts["features"]):
        print(f"--json has all {len(facts['features'])} features.")
    _show_coverage(**facts["watching"])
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
        print(printable(f"  episode {event['episode']}: {describe_event(event)}"))


def _show_coverage(fields: list[Facts], clusters: list[Facts]) -> None:
    if not fields:
        print("\nNothing is watched until the reference has been gathered.")
        return
    print("\nWatching:")
    rows = [
        [
            field["name"],
            "yes" if field["in_clusters"] else "no",
            "-" if field["smallest_step"] is None else f"{field['smallest_step']:.2g}",
            "-" if field["allowed"] is None else "{:.4g} to {:.4g}".format(*field["allowed"]),
            "-" if field["stuck_after"] is None else f"{field['stuck_after']:,} rows",
        ]
        for field in fields[:_FIELDS_WATCHED_SHOWN]
    ]
    print_table(["field", "by cluster", "smallest step seen", "possible values", "stuck after"], rows)
    if len(rows) < len(fields):
        print(f"--json has all {len(fields)} fields.")
    for cluster in clusters:
        if (shift := cluster["smallest_shift"]) is None:
            print(f"Cluster {cluster['cluster']}: a change in it alone may not be seen.")
        else:
            seen = f"is seen within {cluster['within_rows']:,} rows"
            print(f"Cluster {cluster['cluster']}: a shift of about {shift:.1f} sd {seen}.")
