"""How long the other commands take, start-up included: python -m benchmarks.speed.commands [PART ...]

The parts are replay, fleet, explain, rejects and demo. The rows are the demo's orders, and sensors' readings.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks import fleet as machines
from benchmarks.harness import new_trial, publish, real_broker
from benchmarks.speed import messages
from benchmarks.speed.worker import PARTITIONS, measure
from eddyline_worker.cli import demo_stream
from testkit.trial import EDDYLINE


def timed(title, *arguments, environment=None):
    def clocks():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.monotonic(), used.ru_utime + used.ru_stime])

    began = clocks()
    done = subprocess.run([*EDDYLINE, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print("| {} | {:.1f} s | {:.1f} s |".format(title, *clocks() - began), flush=True)


def orders(count):
    """Four a second, of which the kiosks' are slow in the last third."""
    rng, times = np.random.default_rng(0), 1.7e9 + np.arange(count) / 4
    columns = demo_stream.orders_at(times, rng)
    demo_stream.slow_kiosks(columns, np.arange(count) > count * 2 / 3)
    return [value for _, value in demo_stream.as_messages(columns, 0)]


def replay(folder):
    def with_and_without(title, path, *flags):
        timed(f"`replay` of {title}", "replay", path, *flags)
        timed("The same with a report", "replay", path, *flags, "--report", folder / "report.html")

    for count in (20_000, 1_000_000):
        (path := folder / "orders.jsonl").write_bytes(b"\n".join(orders(count)))
        with_and_without(f"{count:,} orders", path)
    readings = messages.rows(1_000_000, 8)
    readings[800_042::2000, 3] += 10
    keys = np.char.add("m-", (np.arange(len(readings)) % 200).astype(str))
    parquet.write_table(
        pa.table(dict(zip(machines.SENSORS, readings.T, strict=True), machine=keys)),
        path := folder / "fleet.parquet",
    )
    with_and_without("200 machines, 5,000 rows each", path, "--model-per", "key", "--key-field", "machine")
    wide = messages.rows(40_000, 384)
    wide[30_000:, :20] += 2
    np.save(path := folder / "wide.npy", wide)
    with_and_without("40,000 rows of 384", path)


def fleet(_, count=500):
    with real_broker() as broker, new_trial(broker) as trial:
        publish(trial.create(PARTITIONS), machines.records(count, 3000))
        worker = trial.start("--model-per", "key")
        trial.wait_until_done(worker, seconds=600)
        worker.kill()  # so that there is a journal, as while a worker runs
        timed(f"`inspect` of {count} machines", "inspect", environment=trial.environment)
        timed("`inspect` of one of them", "inspect", f"{trial.topic}/key/m-42", environment=trial.environment)


def explain(folder):
    for count in (20_000, 1_000_000):
        with real_broker() as broker, new_trial(broker) as trial:
            publish(trial.create(1), ((None, value, 0) for value in orders(count)))
            trial.run_until_done()
            event = next(event["id"] for event in trial.events() if event["segment"] == "app = kiosk")
            for title, *flags in (
                (f"`explain` among {count:,} orders",),
                ("The same with a report", "--report", folder / "episode.html"),
                ("The same, listing the affected rows", "--rows", folder / "rows.jsonl"),
            ):
                timed(title, "explain", event, *flags, environment=trial.environment)


def rejects(_):
    good = messages.json_records(5000)
    faults = {"cut short": lambda value: value[:-9], "of another shape": lambda value: b'{"note":"none"}'}
    for title, spoil in faults.items():
        with real_broker() as broker, new_trial(broker) as trial:
            values = [*good, *islice(cycle(map(spoil, good)), 200_000)]
            publish(trial.create(1), ((None, value, 0) for value in values))
            speed = measure(trial, EDDYLINE, (), 20_000, len(values))
            seconds = (f"{100_000 / rate:.1f} s" for rate in (speed.by_clock, speed.by_processor))
            print(
                f"| `run`, for each 100,000 messages that are {title} | {' | '.join(seconds)} |", flush=True
            )


def demo(folder):
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    for title in ("The first `demo`", "A later `demo`"):
        timed(title, "demo", environment=empty_cache)


def main(*names):
    print("| Command | By the clock | Processor time |\n|---|---|---|")
    parts = {part.__name__: part for part in (replay, fleet, explain, rejects, demo)}
    with tempfile.TemporaryDirectory() as folder:
        for name in names or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
