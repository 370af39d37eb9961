"""The worker at its limits, on a real broker: aborts, many-row messages, a slow link and many partitions.

python -m benchmarks.limits [NAME ...]
"""

import json
import sys
import time

import numpy as np
import psutil

from benchmarks.harness import (
    new_trial,
    peak_megabytes,
    processor_seconds,
    publish,
    real_broker,
    resident_megabytes,
)
from testkit.faulty_worker import PROGRAM
from testkit.relay import Relay

RNG = np.random.default_rng(0)


def keyed(rows, keys, partitions=1, width=8):
    for i, row in enumerate(RNG.normal(size=(rows, width)).round(3).tolist()):
        yield f"m{i % keys}", json.dumps(row), i % keys % partitions


def footprint(worker):
    return (
        f"{resident_megabytes(worker):.0f} MB and {psutil.Process(worker.process.pid).num_threads()} threads"
    )


def aborts(broker):
    """Every other commit fails, so that 300 models are restored a hundred times."""
    with new_trial(broker) as trial:
        publish(trial.create(), keyed(150_000, 300))
        trial.run_until_done("--model-per", "key")
        worker = trial.start("--model-per", "key", program=PROGRAM, FAIL_EVERY="2").wait_until_ready()
        for target in (10, 40, 70, 100):
            while worker.metric("eddyline_transaction_aborts_total") < target:
                publish(trial, keyed(300, 300))
                trial.wait_until_done(worker)
            time.sleep(3)
            print(f"after {target} aborts: {footprint(worker)}", flush=True)


def stalls(broker):
    """The network stops for 13 seconds, four times, under 300 models."""
    with new_trial(broker) as trial, Relay(broker.address) as relay:
        publish(trial.create(), keyed(150_000, 300))
        worker = trial.start("--model-per", "key", EDDYLINE_BROKERS=relay.address)
        for stall in range(5):
            trial.wait_until_done(worker)
            time.sleep(3)
            failed = worker.metric("eddyline_transaction_aborts_total")
            print(f"after {stall} stalls and {failed:.0f} aborts: {footprint(worker)}", flush=True)
            if stall < 4:
                publish(trial, keyed(30_000, 300))
                relay.flowing.clear()
                time.sleep(13)
                relay.flowing.set()


def many_rows(broker):
    with new_trial(broker) as trial:
        message = json.dumps(RNG.integers(9, size=(15_700, 4)).tolist(), separators=(",", ":")).encode()
        trial.create().send([message] * 300)
        trial.send([json.dumps([[1, 2, 3, 4]] * 96_000, separators=(",", ":")).encode()], key=b"k" * 30_000)
        worker = trial.start()
        trial.wait_until_done(worker, seconds=900)
        size, rows = 300 * len(message) / 1e6, worker.metric("eddyline_records_total")
        print(f"{size:.0f} MB with {rows:,.0f} rows, then a 30 KB key: peak {peak_megabytes(worker):.0f} MB")


def slow_link(broker, rows=5000):
    with new_trial(broker) as trial, Relay(broker.address, bytes_per_second=3e6) as relay:
        publish(
            trial.create(), ((None, row.tobytes(), 0) for row in RNG.normal(size=(rows, 3072)).astype("<f4"))
        )
        worker, began = trial.start("--format", "float32", EDDYLINE_BROKERS=relay.address), time.monotonic()
        trial.wait_until_done(worker, seconds=1800)
        seconds, failed = time.monotonic() - began, worker.metric("eddyline_transaction_aborts_total")
        time.sleep(1)
        snapshot = worker.metric("eddyline_snapshot_bytes") / 1e6
        print(
            f"{rows:,} rows of 3,072 features at 3 MB/s: {seconds:.0f} s, {failed:.0f} aborts,",
            f"a {snapshot:.0f} MB snapshot",
        )


def many_partitions(broker, partitions=200):
    with new_trial(broker) as trial:
        publish(trial.create(partitions), keyed(3000 * partitions, partitions, partitions))
        worker = trial.start("--model-per", "partition")
        trial.wait_until_done(worker, seconds=600)
        for _ in range(3):
            worker.stop()
            worker = trial.start("--model-per", "partition")
            started = time.monotonic()
            worker.wait_for_log("joining the group")
            joining, processor = time.monotonic(), processor_seconds(worker)
            worker.wait_until(lambda: worker.log.count("models restored: 1") == partitions, "the restores")  # noqa: B023
            now, processor = time.monotonic(), processor_seconds(worker) - processor
            print(
                f"{partitions} partitions: {now - started:.1f} s from the command,",
                f"{now - joining:.1f} s from joining,",
                f"{processor:.1f} s of processor time",
            )


CASES = {case.__name__: case for case in (aborts, stalls, many_rows, slow_link, many_partitions)}

if __name__ == "__main__":
    with real_broker() as running:
        for name in sys.argv[1:] or CASES:
            CASES[name](running)
