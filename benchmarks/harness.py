"""What the worker's benchmarks share: a broker, and a look at a process."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from testkit.broker import HOW_TO_GET_ONE, broker_class
from testkit.trial import Trial


@contextmanager
def real_broker(own=False):
    """A new one, unless EDDYLINE_TEST_BROKERS names one and the benchmark need not kill it."""
    if not own and (address := os.environ.get("EDDYLINE_TEST_BROKERS")):
        yield SimpleNamespace(address=address)
        return
    kind = broker_class()
    if kind is None:
        raise SystemExit(HOW_TO_GET_ONE)
    with kind() as broker:
        yield broker


@contextmanager
def new_trial(broker, **options):
    """With the product's own timeouts unless told otherwise. Its topics are deleted afterwards."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        trial = Trial(broker.address, folder, **{"timeouts": {}} | options)
        stack.callback(trial.delete_topics)
        yield stack.enter_context(trial)


def processor_seconds(worker):
    times = psutil.Process(worker.process.pid).cpu_times()
    return times.user + times.system


def resident_megabytes(worker):
    return psutil.Process(worker.process.pid).memory_info().rss / 1e6


def peak_megabytes(worker):
    """Linux only."""
    lines = Path(f"/proc/{worker.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def publish(trial, records, producer=None):
    """Each record is a key, a value and a partition."""
    producer = producer or trial.producer(compression_type="lz4", linger_ms=20)
    for key, value, partition in records:
        while True:
            try:
                producer.produce(trial.topic, value, key, partition)
                break
            except BufferError:
                producer.poll(0.05)
    assert producer.flush(120) == 0
