"""The long fault run, a shorter one on three brokers, the time to resume, and memory over a long stream.

python -m benchmarks.exactly_once [faults] [failover] [resume] [memory]
"""

import argparse
import random
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks.harness import new_trial, publish, real_broker, resident_megabytes
from benchmarks.speed.messages import arrays
from testkit.chaos import Chaos
from testkit.faulty_worker import STEPS
from testkit.replicas import Replicas
from testkit.trial import QUICK_TIMEOUTS
from testkit.workload import Workload, check

SCOPES = ("topic", "partition", "key", "parallel")
MENU = [
    *(("kill_at", step) for step in STEPS),
    *(("freeze_at", step) for step in ("before-begin", "before-offsets", "after-offsets")),
    *[("kill_at_random",)] * 4,
    *[("scale_out_and_in",)] * 2,
]
# In seconds, besides the broker's own start. After a minute a worker makes all its clients anew.
OUTAGES = (0, 20, 0, 150)
FAILOVERS = (0, 15) * 6


class SharedBroker:
    """Dies once all the groups ask, since a worker that is just starting would rightly give up."""

    def __init__(self, broker):
        self.address, self._broker = broker.address, broker
        self._everyone = threading.Barrier(len(SCOPES), timeout=300)

    def outage(self, seconds):
        if self._everyone.wait() == 0:
            self._broker.outage(seconds)
        self._everyone.wait()

    def give_up_on(self, run):
        """Or the other groups would wait for one that has failed."""
        if run.exception():
            self._everyone.abort()


def run_scope(broker, scope, faults, records, outages, seed):
    rng = random.Random(f"{seed}{scope}")
    plan = [fault for _ in range(faults) for fault in rng.sample(MENU, len(MENU))][:faults]
    if scope == "parallel":
        plan[::4] = [("kill_owner",)] * len(plan[::4])
    for number, seconds in enumerate(outages):
        plan.insert((2 * number + 1) * faults // (2 * len(outages)) + number, ("kill_broker", seconds))

    with new_trial(broker, timeouts=QUICK_TIMEOUTS) as trial:
        trial.environment["SMALL_BUDGET"] = "yes"
        workload = Workload(trial, records, partitions=4, keys=4, drift_every=40_000, seed=seed)
        chaos = Chaos(trial, scope, rng.random(), broker)
        for number, fault in enumerate(plan, 1):
            # Each fault gets its share of the records at full speed, and a trickle until it is over.
            workload.send(max(1, number * records // (len(plan) + 2) - workload.sent))
            stop_feeding = workload.trickle(500)
            try:
                chaos.inflict(*fault)
            finally:
                stop_feeding()
            print(f"  {scope} {number}/{len(plan)}: {chaos.inflicted[-1]}", flush=True)
        workload.send()
        (trial.wait_until_learned if scope == "parallel" else trial.wait_until_done)(chaos.worker)
        chaos.worker.stop()
        return chaos.inflicted, workload.sent, *check(workload)


def faults(options):
    with real_broker(own=True) as broker:
        run_scopes(broker, options.faults, options.records, OUTAGES, options.seed)


def failover(options):
    with Replicas() as brokers:
        run_scopes(brokers, options.faults // 5, options.records // 5, FAILOVERS, options.seed)


def run_scopes(broker, faults, records, outages, seed):
    shared, share = SharedBroker(broker), [-(-total // len(SCOPES)) for total in (faults, records)]
    with ThreadPoolExecutor(len(SCOPES)) as pool:
        runs = [pool.submit(run_scope, shared, scope, *share, outages, seed) for scope in SCOPES]
        for run in runs:
            run.add_done_callback(shared.give_up_on)
        results = {run: run.result() for run in as_completed(runs)}
    results = [results[run] for run in runs]
    for scope, (inflicted, records, verdict, events) in zip(SCOPES, results, strict=True):
        print(f"{scope}: {len(inflicted)} faults, {records:,} records, {events} events: {verdict}")
    print(dict(Counter(fault for inflicted, *_ in results for fault in inflicted)))
    if not all(verdict for _, _, verdict, _ in results):
        raise SystemExit("the output differs from an offline run")


def resume(_):
    """From the signal until a waiting worker has committed a record, with the default timeouts."""
    with real_broker() as broker, new_trial(broker) as trial:
        workload = Workload(trial, 2_000_000, partitions=4)
        workload.send(100_000)
        stop_feeding = workload.trickle(2000)
        owner = trial.start()
        for name, rounds in (("SIGTERM", 5), ("kill -9", 3)):
            waits = []
            for _ in range(rounds):
                pair = [owner, trial.start().wait_until_ready()]
                time.sleep(3)
                owner, heir = sorted(pair, key=lambda worker: -worker.metric("eddyline_models"))
                done, began = heir.metric("eddyline_records_total"), time.monotonic()
                owner.process.terminate() if name == "SIGTERM" else owner.process.kill()
                heir.wait_for_more("eddyline_records_total", than=done)
                waits.append(time.monotonic() - began)
                owner = heir
            print(f"resume after {name}: median {statistics.median(waits):.1f} s, worst {max(waits):.1f} s")
        stop_feeding()


def memory(options):
    """Resident memory while working through a backlog that is topped up, a million records at a time."""
    values = arrays(1_000_000, width=4)
    with real_broker() as broker, new_trial(broker) as trial:
        worker, peaks = trial.create(4).start(), []
        for _ in range(options.millions):
            feeder = threading.Thread(
                target=publish, args=(trial, ((None, v, i % 4) for i, v in enumerate(values)))
            )
            feeder.start()
            peaks.append(0)
            while worker.metric("eddyline_records_total") < len(peaks) * len(values):
                assert worker.alive, worker.log
                peaks[-1] = max(peaks[-1], resident_megabytes(worker))
                time.sleep(0.25)
            feeder.join()
    fifth = max(1, len(peaks) // 5)
    levels = [statistics.median(peaks[at : at + fifth]) for at in range(0, len(peaks), fifth)]
    print(
        f"memory over {len(peaks)} million records, by fifths: {', '.join(f'{mb:.0f}' for mb in levels)} MB"
    )


def main():
    parts = {"faults": faults, "failover": failover, "resume": resume, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--millions", type=int, default=50, help="of records, for the memory run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
