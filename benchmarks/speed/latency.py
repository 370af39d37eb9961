"""How long a record waits for its assignment, and an idle Quix Streams: python -m benchmarks.speed.latency

Quix Streams pins an older Kafka client, so it needs an environment of its own: QUIX_PYTHON names its Python.
"""

import os
import threading
import time
from itertools import cycle

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.harness import new_trial, real_broker
from benchmarks.speed import messages
from benchmarks.speed.worker import CASES, PARTITIONS, contend, fill, loop, measure
from testkit.trial import EDDYLINE

RATE = 40_000  # records a second


def latency(broker, program, rate, seconds=20):
    """Milliseconds from producing a record to reading its committed reply: the median and 99th percentile."""
    values, decode = cycle(messages.arrays(100_000)), msgspec.json.decode
    with new_trial(broker) as trial:
        trial.create(PARTITIONS).create(PARTITIONS, trial.assignments_topic)
        contend(trial, program)
        tick, sent_at, delays = rate // 100 // PARTITIONS, [], []  # records per partition per 10 ms

        def feed():
            producer, began = trial.producer(compression_type="lz4"), time.monotonic()
            for step in range(100 * (seconds + 10)):
                time.sleep(max(0, began + step / 100 - time.monotonic()))
                sent_at.append(time.monotonic())
                for partition in list(range(PARTITIONS)) * tick:
                    producer.produce(trial.topic, next(values), None, partition)
                producer.poll(0)
            producer.flush()

        reader = trial.kafka.clients.consumer()
        reader.assign([TopicPartition(trial.assignments_topic, 0, OFFSET_BEGINNING)])
        feeder = threading.Thread(target=feed)
        feeder.start()
        while feeder.is_alive():
            replies, now = reader.consume(10_000, 0.002), time.monotonic()
            steps = (decode(reply.value())["offset"] // tick for reply in replies[::20] if not reply.error())
            delays += [now - sent_at[step] for step in steps if step >= 1000]
        reader.close()
    return np.quantile(delays, [0.5, 0.99]) * 1000


def main():
    with real_broker() as broker:
        print(f"Latency at {RATE:,} records a second: the median and the 99th percentile")
        for name, program in (("bare loop", loop("json")), ("Eddyline", EDDYLINE)):
            print("  {}: {:.0f} ms, {:.0f} ms".format(name, *latency(broker, program, RATE)), flush=True)
        if python := os.environ.get("QUIX_PYTHON"):
            with new_trial(broker) as trial:
                fill(trial, case := CASES["arrays"], None)
                quix = measure(trial, [python, *loop("quix")[1:]], (), case.warm_up, case.stop)
                print(f"Quix Streams, computing nothing: {quix.by_processor:,.0f} records a second")


if __name__ == "__main__":
    main()
