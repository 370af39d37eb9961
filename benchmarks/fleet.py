"""A fleet on a real broker: memory, the time to restore, and whether the one faulty machine is named.

python -m benchmarks.fleet [MACHINES]
"""

import sys
import time

import msgspec
import numpy as np

from benchmarks.harness import new_trial, peak_megabytes, publish, real_broker

SENSORS = [f"sensor{j}" for j in range(8)]
CORRELATION = 0.9
READINGS, FAULT_FROM, FAULTY, STEP = 6000, 4500, 42, 3.0
PARTITIONS = 4


def records(machines, readings):
    """One reading from each machine in turn. One machine's fourth sensor steps by 3 standard deviations."""
    rng = np.random.default_rng(0)
    levels, noise = rng.uniform(10, 100, (machines, 8)), rng.normal(size=(machines, 8))
    keys = [f"m-{machine}".encode() for machine in range(machines)]
    for reading in range(readings):
        noise = CORRELATION * noise + np.sqrt(1 - CORRELATION**2) * rng.normal(size=noise.shape)
        rows = levels + noise
        rows[FAULTY, 3] += STEP * (reading >= FAULT_FROM)
        for machine, row in enumerate(rows.round(3).tolist()):
            yield (
                keys[machine],
                msgspec.json.encode({"id": f"{machine}-{reading}", **dict(zip(SENSORS, row, strict=True))}),
                machine % PARTITIONS,
            )


def restore(trial):
    """From owning the partitions to working on them."""
    worker = trial.start("--model-per", "key")
    worker.wait_for_more("eddyline_rebalances_total", than=0)
    began = time.monotonic()
    worker.wait_until_ready()
    return worker, f"{time.monotonic() - began:.1f} s, peak {peak_megabytes(worker):.0f} MB"


def main(machines=2000):
    with real_broker() as broker, new_trial(broker) as trial:
        publish(trial.create(PARTITIONS), records(machines, READINGS))
        worker = trial.start("--model-per", "key")
        trial.wait_until_done(worker, seconds=3600)
        state = (worker.metric(f"eddyline_{part}_bytes") / 1e6 for part in ("snapshot", "journal"))
        print(f"{machines:,} machines, {READINGS:,} readings each: peak {peak_megabytes(worker):.0f} MB")
        print("snapshots {:.0f} MB, journal {:.0f} MB;".format(*state), len(worker.samples()), "series")
        worker.kill()
        worker, report = restore(trial)
        print("restore after kill -9:", report)
        began = time.monotonic()
        worker.stop()
        print(f"stop: {time.monotonic() - began:.1f} s")
        print("restore after SIGTERM:", restore(trial)[1])
        print(f"the faulty machine is m-{FAULTY}; episodes:")
        for event in trial.events():
            if event["status"] == "started":
                print(" ", event["model"].split("/")[-1], event["summary"], event["window"]["last_seq"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
