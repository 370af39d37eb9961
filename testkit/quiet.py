"""False events on streams in which nothing changes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from eddyline import Event, Monitor, streams
from eddyline.arrays import Floats
from testkit import telemetry

WARM_UP = 20_000
RUN = 500_000  # rows counted for each seed
REAL_SETS = (
    "avila",
    "covtype",
    "insects",
    "noaa",
    "occupancy",
    "posture",
    "shuttle",
    "penbased",
    "kdd99_http",
    "skin",
)

Family = Callable[[int, int], Floats]  # from a number of rows and a seed


def mixture(widths: tuple[int, ...], rows: int, seed: int) -> Floats:
    weights = ([15, 1], [15, 15, 1, 1], [60, 33, 6, 1])[seed % 3]
    return streams.stream(streams.blobs(weights, widths[seed % len(widths)], seed=seed), rows, seed=seed)[0]


def heavy_tails(rows: int, seed: int) -> Floats:
    """Student's t with 3 degrees of freedom, for each value or for whole rows; or log-normal values."""
    rng, width = np.random.default_rng([seed, 1]), (2, 4, 8, 16)[seed % 4]
    source = streams.blobs([10, 5, 1], width, seed=seed)
    X, clusters = streams.stream(source, rows, seed=seed)
    centres = source.centres[0, clusters]
    if seed % 3 == 2:
        return centres + np.exp(X - centres)
    return centres + (X - centres) / np.sqrt(rng.chisquare(3, (rows, width if seed % 3 else 1)) / 3)


def integers(rows: int, seed: int) -> Floats:
    """Rounded values, counts, rare flags, sparse amounts and a constant; on odd seeds, few distinct rows."""
    rng = np.random.default_rng([seed, 1])
    X = np.round(mixture((3,), rows, seed))
    amounts = rng.exponential(50, rows) * (rng.random(rows) < 0.1)
    X = np.column_stack(
        [X, rng.poisson([0.3, 4], (rows, 2)), rng.random((rows, 2)) < [0.3, 0.002], amounts, np.ones(rows)]
    )
    return X[rng.zipf(1.3, rows) % 5000] if seed % 2 else X


def resampled(folder: Path, rows: int, seed: int) -> Floats:
    X = np.load(folder / f"{REAL_SETS[seed % len(REAL_SETS)]}.npz")["X"]
    return X[np.random.default_rng(seed).integers(len(X), size=rows)].astype(np.float64)


def sensors(correlation: float, rows: int, seed: int) -> Floats:
    return streams.stream(streams.blobs([1], 8, correlation=correlation), rows, seed=seed)[0]


def machine(rows: int, seed: int) -> Floats:
    source = streams.blobs([1, 1, 1], 8, correlation=0.9 * (seed % 2), seed=seed)
    return streams.stream(source, rows, dwell=200, seed=seed)[0]


def families(folder: Path) -> dict[str, tuple[Family, float]]:
    """Each with the share of the full length that it is run for."""
    return {
        "Mixtures, 2 to 16 features": (partial(mixture, (2, 4, 8, 16)), 1),
        "Mixtures, 64 features": (partial(mixture, (64,)), 1 / 3),
        "Mixtures, 384 features": (partial(mixture, (384,)), 0.1),
        "Heavy tails": (heavy_tails, 1),
        "Integers and duplicates": (integers, 1),
        "Resampled real sets": (partial(resampled, folder), 1),
        "AR(0.9) sensors": (partial(sensors, 0.9), 1),
        "AR(0.99) sensors": (partial(sensors, 0.99), 1),
        "Three-mode machine": (machine, 1),
    }


def started(monitor: Monitor, X: Floats, times: Floats | None = None) -> list[Event]:
    return telemetry.started(monitor.update(X, times).events)


def false_events(family: Family, rows: int, seed: int) -> list[Event]:
    return started(Monitor(), family(WARM_UP + rows, seed))


def table(folder: Path, effort: float) -> Iterator[list[object]]:
    yield ["Stationary stream", "Rows", "Seeds", "False events", "In the warm-ups"]
    for name, (family, length) in families(folder).items():
        rows = round(RUN * min(1, 2 * length))
        seeds = max(1, round(30_000_000 * length * effort / rows))
        ends = [
            event.window["last_seq"] for seed in range(seeds) for event in false_events(family, rows, seed)
        ]
        late = sum(end >= WARM_UP for end in ends)
        yield [name, f"{rows * seeds:,}", seeds, late, len(ends) - late]


def timed_table(folder: Path, rows: int = 100_000, seeds: int = 6) -> Iterator[list[object]]:
    """The slower the rows come, the fewer a tick averages."""
    yield ["Stationary stream, with times", "A row a minute", "A row a second", "10,000 a second"]
    for name, (family, length) in families(folder).items():
        if length == 1:
            counts = np.zeros(3, int)
            for X in (family(rows, seed) for seed in range(seeds)):
                counts += [len(started(Monitor(), X, 1.8e9 + gap * np.arange(rows))) for gap in (60, 1, 1e-4)]
            yield [name, *counts]
