"""Real streams in time order, and drifts planted in real rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from eddyline import Monitor
from eddyline.arrays import Floats
from testkit.quiet import started

BURSTS = (311_452, 316_163, 468_202, 514_340)
PUMP_SETTINGS = {"chunk_size": 20, "reference_size": 300}
PUMP_DEADLINE = 120  # rows, which are seconds

Table = list[list[object]]


def starts(X: Floats, pinned: bool = False, **settings: float) -> list[int]:
    """How many rows had come when each episode started."""
    monitor = Monitor(**settings)
    if pinned:
        monitor.pin()
    return [event.window["last_seq"] + 1 for event in started(monitor, X)]


def attacks(folder: Path) -> Table:
    X, table = np.load(folder / "kdd99_http.npz")["X"], []
    for name, pinned in (("Pinned", True), ("Default", False)):
        rows = starts(X, pinned)
        hits = [[row for row in rows if burst < row <= burst + 1000] for burst in BURSTS]
        table.append([name, f"{sum(map(bool, hits))} of 4", len(rows) - sum(map(len, hits))])
    return [["kdd99_http", "Bursts found within 2 chunks", "Other episodes"], *table]


def insects(folder: Path) -> Table:
    rows = starts(np.load(folder / "insects_gradual.npz")["X"])
    return [["Stream", "Episodes start at rows"], ["insects_gradual", ", ".join(f"{row:,}" for row in rows)]]


def pumps(folder: Path) -> Table:
    """The timer gets the monitor's number of alarms, evenly spaced, and is averaged over its phases."""
    data = np.load(folder / "skab.npz")
    runs = [data["run"] == run for run in range(20)]
    onsets = [int(data["y"][run].argmax()) for run in runs]
    table, first = [], PUMP_SETTINGS["reference_size"]
    for rate in (0.1, 100):
        alarms = [starts(data["X"][run], false_event_rate=rate, **PUMP_SETTINGS) for run in runs]
        healthy = data["X"][data["run"] == 34]
        quiet = len(starts(healthy, false_event_rate=rate, **PUMP_SETTINGS))
        period = sum(run.sum() - first for run in runs) / max(sum(map(len, alarms)), 1)
        timers = [
            [np.arange(first + phase, 2000, period)] * len(runs) for phase in np.arange(20) * period / 20
        ]
        by_timer = np.mean([_score(timer, onsets) for timer in timers], axis=0)
        table.append([f"`false_event_rate={rate}`", *_score(alarms, onsets), quiet])
        table.append(
            [f"Timer, every {period:.0f} rows", *by_timer.round(1), round((len(healthy) - first) / period)]
        )
    found = f"Faults of 20 found within {PUMP_DEADLINE} rows"
    return [["skab", found, "Alarms before the faults", "Alarms in the healthy run"], *table]


def _score(alarms: list[list[int]], onsets: list[int]) -> tuple[int, int]:
    delays = [np.array(rows) - onset for rows, onset in zip(alarms, onsets, strict=True)]
    found = sum(bool(((run > 0) & (run <= PUMP_DEADLINE)).any()) for run in delays)
    return found, sum(int((run <= 0).sum()) for run in delays)


def small_clusters(folder: Path) -> Table:
    """In resampled real rows, each CAE cluster with 2% to 15% of them moves by 2 of its deviations."""
    table: Table = []
    for name in ("shuttle", "penbased", "texture", "segment", "occupancy", "covtype"):
        rng, X = np.random.default_rng(0), np.load(folder / f"{name}.npz")["X"].astype(np.float64)
        past, future = np.split(X[rng.integers(len(X), size=24_000)], [20_000])
        monitor = Monitor()
        monitor.update(past)
        labels, saved, named = monitor.clusterer.predict(future), monitor.to_bytes(), []
        for cluster in np.unique(labels):
            own, moved = labels == cluster, future.copy()
            if 0.02 <= own.mean() <= 0.15:
                feature = rng.choice(np.flatnonzero(np.ptp(future[own], axis=0)))
                moved[own, feature] += 2 * future[own, feature].std()
                events = started(Monitor.from_bytes(saved), moved)
                named.append((bool(events), bool(events) and events[0].cluster == cluster))
        table.append([name, len(named), *np.sum(named, axis=0)])
    return [["Data set", "Clusters moved", "Found within 8 chunks", "Named first"], *table]


def subjects(folder: Path, runs: int = 10) -> Table:
    """Each subject in turn comes as 2% of the traffic, after 8,000 rows of the others."""
    data, table = np.load(folder / "embeddings.npz"), []
    X, y = data["X"], data["y"]
    for subject in np.unique(y):
        steady, found = 0, []
        for run in range(runs):
            rng = np.random.default_rng([subject, run])
            rows = np.resize(rng.permutation(np.flatnonzero(y != subject)), 20_000)
            steady += len(started(Monitor(), X[rows]))
            new = 8000 + np.flatnonzero(rng.random(12_000) < 0.02)
            rows[new] = np.resize(rng.permutation(np.flatnonzero(y == subject)), len(new))
            events = Monitor().update(X[rows], refs=y[rows] == subject).events[:1]
            found += [e for e in events if e.kind == "appeared" and e.window["last_seq"] >= 8000]
        delay = f"{np.median([(e.window['last_seq'] - 7999) // 500 for e in found]):g}" if found else ""
        examples = f"{np.mean([right for e in found for right in e.examples]):.0%}" if found else ""
        name = data["subjects"][subject] if "subjects" in data else subject
        table.append([name, f"{len(found)} of {runs}", delay, examples, steady])
    heads = [
        "New subject",
        "`appeared` within 24 chunks",
        "Median delay",
        "Examples on it",
        "Events without it",
    ]
    return [heads, *table]


def tables(folder: Path) -> Iterator[Table]:
    yield from (measure(folder) for measure in (attacks, insects, pumps, small_clusters))
    if (folder / "embeddings.npz").exists():
        yield subjects(folder)
