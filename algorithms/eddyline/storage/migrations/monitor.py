"""The migrations of `Monitor.state()`."""

import math
from typing import Any

import numpy as np

from eddyline.storage.container import Tree
from eddyline.storage.migrations.clusterer import CLUSTERER
from eddyline.storage.migrations.monitor_1_detectors import detectors_to_2
from eddyline.storage.migrations.steps import Migrations


def _to_2(old: Tree) -> Tree:
    """Format 1 had one detector. It becomes the cluster tests, and the others start from its reference."""
    policy = {"false_event_rate": old["false_event_rate"], "adopt_after": 86_400.0, "pinned": old["pinned"]}
    tree = {key: old[key] for key in ("settings", "commands")}
    tree["declared"] = {"features": old["feature_names"], "categories": [], "watch": [], "counters": []}
    return {**tree, "policy": policy, "model": None if old["clusterer"] is None else _model(old)}


def _model(old: Tree) -> Tree:
    settings, episodes, watch = old["settings"], old["episodes"], old["watch"]
    recent = _recent(old["recent"], max(settings["reference_size"], 4 * settings["chunk_size"]))
    opened = [] if watch is None else [_episode(episode, watch) for episode in episodes["open"]]
    past = {"occurrences": _occurrences(episodes["memory"]), "recurrences": []}
    return {
        "width": len(old["feature_names"]),
        **_fields(old),
        "settings": settings,
        "clusterer": old["clusterer"],
        "recent": recent,
        "clock": unset_clock(),
        "detectors": None if watch is None else detectors_to_2(watch, episodes["open"], recent),
        "tracker": {
            "open": opened,
            "silence": None,
            "past": past,
            **{key: episodes[key] for key in ("events_made", "episodes_made")},
        },
        "relearning": {"refine_at": old["refine_at"], "clean_from": 0, "adopted": False, "required": False},
        "learn_at": old["learn_at"],
        "units": None if watch is None else watch["reference"]["concepts"]["unit"],
        "chunks_tested": old["chunks_tested"],
        "refs": old["chunk"]["refs"],
        "seconds": 0.0,
        "last_seconds": 0.0,
    }


def unset_clock() -> Tree:
    seconds = {key: np.zeros(1) for key in ("latest", "gap", "last_jump")}
    counts = {key: np.zeros(1, np.int64) for key in ("ahead", "behind", "late_rows")}
    return {"now": np.full(1, np.nan), **seconds, **counts}


def _fields(old: Tree) -> Tree:
    """Only features were read. The stream's other fields are not news when they first reach the model."""
    quiet_until = old["recent"]["seen"] + old["settings"]["reference_size"]
    counting = {"field": np.zeros(0, np.int64), "codes": np.zeros((0, 32), np.int32)}
    counting |= {"counts": np.zeros((0, 32), np.float32), "needed": np.zeros(0)}
    return {
        "schema": {"features": old["feature_names"], "others": [], "refused": [], "quiet_until": quiet_until},
        "vocabulary": {"counting": counting, "values": []},
        "counters": {"last": np.zeros((0, 2))},
    }


def _recent(old: Tree, capacity: int) -> Tree:
    held, width = old["values"].shape
    spare = min(1 << (held - 1).bit_length() if held else 0, capacity) - held
    missing = np.zeros((0, width), np.bool_)
    if len(old["missing"]):
        bits = np.unpackbits(old["missing"], count=held * width).reshape(held, width)
        missing = np.pad(bits.astype(np.bool_), ((0, spare), (0, 0)))
    return {
        "capacity": capacity,
        "seen": old["seen"],
        "values": np.pad(old["values"], ((0, spare), (0, 0))),
        "missing": missing,
        "labels": np.pad(old["labels"], (0, spare)),
        "times": np.full(held + spare, np.nan),
        "others": np.zeros((held + spare, 0)),
        "steps": np.zeros(0),
    }


def _episode(old: Tree, watch: Tree) -> Tree:
    event, fields = old["started"], old["features"]
    kind, cluster, features = event["kind"], event["cluster"], event["features"]
    shares = event["reference"]["share"], event["current"]["share"]
    sizes = [abs(feature["shift_sd"]) for feature in features]
    before, after = (features[0]["before"], features[0]["after"]) if features else shares
    is_rate = kind == "missing" or not features
    is_critical = abs(after - before) >= 0.25 if is_rate else sizes[0] * math.sqrt(max(shares)) >= 2
    concepts: list[int] | None = old["concepts"]
    if kind == "missing":
        test, concepts, holding = "missing", None, [["guards", 5 * j + 2] for j in fields]
    elif "boundaries" in watch:
        test, holding = "outliers", [["paper", concept] for concept in old["concepts"]]
    elif watch["scout"] and watch["scout"]["episode"] == event["episode"]:
        test, holding = "direction", [["directions", 0]]
    else:
        test, holding = "shift", [["clusters", event["episode"]]]
    severity = "critical" if is_critical else "warning"
    return {
        "started": {
            **event,
            "clusters": [] if cluster is None else [cluster],
            "segment": None,
            "severity": severity,
        },
        "occurrence": _occurrence(kind, fields[:5], before, after, max(sizes, default=0.0), cluster),
        "test": test,
        "named": fields,
        "sizes": [[j, size] for j, size in zip(fields, sizes, strict=False)],
        "concepts": concepts,
        "settled_from": old["settled_from"],
        "began": 0.0,
        "expected_for": None,
        "is_flapping": False,
        "calm_since": None,
        "holding": holding,
        "side_effects": [],
        "impossible": [],
    }


def _occurrences(memory: Tree) -> list[Tree]:
    """Each earlier change was kept as the means, deviations and share that it left, and those it reached."""
    width = len(memory["went_missing"])
    found = [
        _occurrence("missing", [j], 0.0, 0.5, 1.0) for j in np.flatnonzero(memory["went_missing"]).tolist()
    ]
    for left, reached in zip(memory["states"][::2], memory["states"][1::2], strict=False):
        shifts = np.abs(reached[:width] - left[:width]) / np.maximum(left[width:-1], 1e-100)
        j = int(shifts.argmax())
        found.append(_occurrence("shifted" if left[-1] else "appeared", [j], left[j], reached[j], shifts[j]))
    return found[-64:]


def _occurrence(
    kind: str, fields: list[int], before: float, after: float, size: float, cluster: Any = None
) -> Tree:
    figures = {
        "before": float(before),
        "after": float(after),
        "size": float(size),
        "time": math.nan,
        "age": 0.0,
        "seconds": 0.0,
    }
    return {"kind": kind, "fields": fields, "cluster": cluster, **figures, "adopted": False}


MONITOR = Migrations(steps={1: _to_2}, parts={"clusterer": CLUSTERER})
