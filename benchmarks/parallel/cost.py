"""Processor time for each record with 1 to 8 workers, and the owner's extra work.

Partition 0 is left empty. With a worker for each partition, one of them then does nothing but own the model.
"""

import time
from itertools import cycle, islice

import numpy as np

from benchmarks.harness import new_trial, processor_seconds, publish
from benchmarks.speed import messages

RECORDS, WARM_UP = 10_000_000, 2_500_000
PARTITIONS = 8
IDLE_SECONDS = 10


def measure(trial, count, *flags):
    """From the end of the warm-up until a partition runs out: records, seconds, and each worker's seconds."""
    trial.start_afresh()
    workers, marks, done = [trial.start(*flags) for _ in range(count)], [], {}
    while max(done.values(), default=0) < RECORDS // PARTITIONS:
        assert all(worker.alive for worker in workers), workers[0].log
        time.sleep(0.1)
        total = sum((done := trial.committed()).values())
        if total >= WARM_UP and (not marks or total > marks[-1][0]):
            marks.append((total, time.monotonic(), *map(processor_seconds, workers)))
    records, seconds, *used = np.subtract(marks[-1], marks[0])
    return workers, records, seconds, used


def main(broker):
    values, partitions = messages.arrays(499_999), range(1, PARTITIONS + 1)
    with new_trial(broker) as trial:
        trial.create(PARTITIONS + 1).create(PARTITIONS + 1, trial.assignments_topic)
        publish(trial, islice(zip(cycle([None]), cycle(values), cycle(partitions)), RECORDS))
        for count, *flags in [(1,), *((count, "--parallel") for count in (1, 2, 4, 8))]:
            workers, records, _, used = measure(trial, count, *flags)
            print(
                f"{count} worker(s) {''.join(flags)}: {1e6 * sum(used) / records:.2f} µs a record", flush=True
            )
            for worker in workers:
                worker.kill()
        _owner_alone(trial)


def _owner_alone(trial):
    workers, _, seconds, used = measure(trial, PARTITIONS + 1, "--parallel")
    owner = int(np.argmax([worker.metric("eddyline_models") for worker in workers]))
    trial.wait_until_learned(workers[owner])
    before = processor_seconds(workers[owner])
    time.sleep(IDLE_SECONDS)
    idle, busy = (processor_seconds(workers[owner]) - before) / IDLE_SECONDS, used[owner] / seconds
    print(
        f"The owner takes {busy:.1%} of a core, of which any idle worker takes {idle:.1%}. The rest is "
        f"{(busy - idle) * seconds / sum(used):.1%} of the workers' {sum(used) / seconds:.2f} cores."
    )
