"""Turns the one detector of a format 1 monitor, its `watch`, into those of format 2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddyline.storage.container import Tree
from eddyline.storage.migrations.steps import renamed


def detectors_to_2(watch: Tree, episodes: list[Tree], recent: Tree) -> Tree:
    reference, is_paper = watch["reference"], "boundaries" in watch
    concepts = {
        "reference": _reference(reference),
        "clusters": None if is_paper else _clusters(watch, episodes),
        "directions": None if is_paper or watch["scout"] is None else _directions(watch["scout"]),
        "paper": _paper(watch, episodes) if is_paper else None,
        "awaited": reference["concepts"]["unit"] >= 1e100,
    }
    rows = None if is_paper else _normal_rows(watch, None if episodes else recent)
    return {"concepts": concepts, "fields": None, "segments": None, "normal_rows": rows}


def _reference(old: Tree) -> Tree:
    """Each concept had only its commonest id."""
    ids = np.pad(old["votes"][:, :1], ((0, 0), (0, 7)), constant_values=-1)
    kept = {key: value for key, value in old.items() if key != "votes"}
    return {**kept, "ids": ids, "id_counts": 10.0 * (ids >= 0)}


def _paper(watch: Tree, episodes: list[Tree]) -> Tree:
    raised = np.isin(
        np.arange(len(watch["counts"])), [c for episode in episodes for c in episode["concepts"]]
    )
    return {"boundaries": watch["boundaries"], "counts": watch["counts"], "raised": raised}


def _clusters(watch: Tree, episodes: list[Tree]) -> Tree:
    old, (count, width) = watch["tallies"], watch["reference"]["means"].shape
    scores = 2 * width + 6
    no_ranges = np.stack([np.full((count, scores), 10.0), np.full((count, scores), -10.0)])
    latches = []
    for episode in episodes:
        if episode["concepts"] and episode["started"]["kind"] != "missing":
            tests = np.zeros((count, 2 * width + 4), np.bool_)
            tests[episode["concepts"]] = True
            course = watch["courses"][str(episode["started"]["episode"])]
            latch = {"key": episode["started"]["episode"], "concept": episode["concepts"][0], "tests": tests}
            latches.append({**latch, "drift": course["away"][:, :scores].copy(), "age": 0, "growing": 0})
    return {
        "ellipsoids": watch["ellipsoids"],
        "baseline": {
            "scores": _moments(old["shapes"], scores),
            "membership": _moments(old["mix"], 1 + count),
            "couplings": old["couplings"],
            "hidden": np.zeros((2, width)),
            "wandering_rows": 0,
        },
        "ranges": {
            "ends": no_ranges,
            "in_episode": no_ranges.copy(),
            "following": np.zeros((count, scores), np.int64),
            "age": 0.0,
        },
        "windows": {
            "chunks": old["history"][:, :, :scores].copy(),
            "first_seqs": old["starts"][:, 0].astype(np.int64),
            "first_times": old["starts"][:, 1].copy(),
            "filled": 16,
            "skip_before": 0,
        },
        "absorbed": watch["absorbed"],
        "quiet_from": watch["quiet_from"],
        "order_known": True,
        "latches": latches,
        "keys_used": max((latch["key"] for latch in latches), default=0),
    }


def _moments(old: Tree, scores: int) -> Tree:
    powers = zip(("sums", "squares", "cubes", "squared_steps"), old["powers"], strict=True)
    batches = zip(("batch_squares", "batch_products", "batches"), old["batches"].swapaxes(0, 1), strict=True)
    return {key: values[..., :scores].copy() for key, values in (*powers, *batches)}


def _directions(scout: Tree) -> Tree:
    probes = [renamed(probe, pull="whitened", yardstick="held_out") for probe in scout["probes"]]
    kept = {key: scout[key] for key in ("guide", "axes", "waited", "gone")}
    kept |= {"steps_per_unit": 16.0, "held_out": scout["yardstick"]}
    return {**kept, "probes": probes, "raised": scout["episode"] is not None}


def _normal_rows(watch: Tree, recent: Tree | None) -> NDArray[Any]:
    """The reference's sample, with values missing as often as in the baseline, and any recent normal rows."""
    sample, sums = watch["reference"]["sample"], watch["tallies"]["mix"]["powers"][0, 0]
    rows = np.resize(sample, (max(len(sample), 500), sample.shape[1]))
    rates = sums[-rows.shape[1] :] / max(sums[0], 1)
    rows[np.diff(np.floor(np.arange(len(rows) + 1)[:, None] * rates), axis=0) > 0] = np.nan
    if recent is None:
        return rows
    held = slice(min(recent["seen"], recent["capacity"]))
    missing = recent["missing"][held] if len(recent["missing"]) else False
    return np.vstack([rows, np.where(missing, np.nan, recent["values"][held])])
