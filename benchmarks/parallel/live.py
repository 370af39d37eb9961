"""A live stream, by the clock: healthy while a worker stalls and partitions fall idle, and then drifting."""

import signal
import time

import msgspec
import numpy as np

from benchmarks.harness import new_trial
from benchmarks.parallel.accuracy import PARTITIONS, WORKERS
from eddyline import streams
from testkit.planted import mixture, moving

RATE, TICK = 20_000, 0.05
# In seconds. The burst allowance is spent within the first half minute.
STALL, RESUME, IDLE, ONSET, END = 35, 45, 55, 70, 80


def main(broker):
    source = moving(mixture(2), 1, 2)
    X, truth = streams.stream(source, END * RATE, streams.sudden(ONSET * RATE), seed=0)
    values = [msgspec.json.encode(row) for row in X.round(4).tolist()]
    # Partitions differ by cluster. Later, the rows of two of them go to others, as when producers restart.
    homes = (2 * truth + np.arange(len(X)) % 2) % PARTITIONS
    homes[IDLE * RATE :] = np.maximum(homes[IDLE * RATE :], 2)
    with new_trial(broker) as trial:
        producer = trial.create(PARTITIONS).producer(compression_type="lz4")
        several = [trial.start("--parallel") for _ in range(WORKERS)]
        alone = trial.start(EDDYLINE_GROUP=f"{trial.group}-alone")
        for worker in (*several, alone):
            worker.wait_until_ready()
        began, size = time.time(), int(RATE * TICK)
        signals = {STALL * RATE: signal.SIGSTOP, RESUME * RATE: signal.SIGCONT}
        for first in range(0, len(X), size):
            time.sleep(max(0, began + first / RATE - time.time()))
            if first in signals:
                if signals[first] == signal.SIGSTOP:
                    stalled = next(worker for worker in several if not worker.metric("eddyline_models"))
                stalled.process.send_signal(signals[first])
            for value, home in zip(
                values[first : first + size], homes[first : first + size].tolist(), strict=True
            ):
                producer.produce(trial.topic, value, None, home)
            producer.poll(0)
        producer.flush()
        trial.wait_until_learned(several[0])
        for message in trial.messages(trial.events_topic):
            event, after = msgspec.json.decode(message.value()), message.timestamp()[1] / 1000 - began - ONSET
            who = "one worker" if event["group"].endswith("alone") else f"{WORKERS} workers"
            print(f"Live at {RATE:,} rows a second, {who}, {after:+.1f} s from the onset: {event['summary']}")
