"""Memory stays bounded and work goes on, whatever the input and the network."""

import gc
import json
import threading
import weakref

import numpy as np
import psutil
import pytest

from eddyline_worker.kafka.client.fence import stale_fence
from eddyline_worker.kafka.outbox import Outbox, Outgoing, marked_offsets
from eddyline_worker.kafka.transactions import CommitResult, Transactions
from eddyline_worker.telemetry.heartbeat import Heartbeat
from testkit.relay import Relay
from testkit.trial import wait_for


def test_a_failed_transaction_keeps_nothing_alive(trial, monkeypatch):
    """Not even until the next garbage collection, which an idle worker may never have."""
    clients, made = trial.create().kafka.clients, []

    class Producer(type(clients.producer())):
        """Unlike its base, it can have weak references."""

        def abort_transaction(self, timeout):
            super().abort_transaction(timeout)
            super().abort_transaction(timeout)  # fails, as it does when the network has stalled

    monkeypatch.setattr("eddyline_worker.kafka.client.clients.Producer", Producer)
    transactions, threads = Transactions(clients, Heartbeat()), set(threading.enumerate())

    def fail_once():
        outbox = Outbox(marked_offsets(trial.topic, {0: 0}, 0), [Outgoing(trial.topic, None, b"x")])
        made.extend(map(weakref.ref, (outbox, transactions.start())))
        assert transactions.commit([outbox], stale_fence(trial.group)) is CommitResult.ABORTED

    gc.disable()
    try:
        for _ in range(5):
            fail_once()
        wait_for(lambda: set(threading.enumerate()) <= threads, "the threads to end", seconds=30)
        assert [reference() for reference in made] == [None] * 10
    finally:
        gc.enable()


def test_many_rows_in_a_message_are_learned_in_small_batches_or_refused(trial):
    rows = np.random.default_rng(0).integers(9, size=(20_000, 2)).tolist()
    message = json.dumps(rows, separators=(",", ":")).encode()
    trial.create().send([message] * 30)
    trial.send([message], key=b"k" * 30_000)
    trial.send([b"[%s[1,2]]" % (b"[1,2]," * 150_000)])
    worker = trial.start()
    trial.wait_until_done(worker)
    worker.wait_until(lambda: worker.metric("eddyline_rejects_total", reason="too_large") == 2, "the rejects")
    assert worker.metric("eddyline_records_total") == 600_000
    assert worker.metric("eddyline_batch_duration_seconds_count") >= 4
    details = [headers["eddyline.detail"] for _, headers in trial.dead_letters()]
    assert "repeated for each of 20,000 rows" in details[0] and "150,001 rows" in details[1]


def test_a_snapshot_that_outlasts_a_transaction_still_gets_there(trial, tmp_path):
    """The link carries 2 MB within the transaction timeout, and the first snapshot is larger."""
    rows = np.random.default_rng(0).normal(size=(1300, 384))
    np.save(tmp_path / "train.npy", rows[:1000])
    trial.create().send([row.tobytes() for row in rows[1000:].astype("<f4")])
    flags = (
        "--format",
        "float32",
        "--reference-file",
        tmp_path / "train.npy",
        "--kafka",
        "compression.type=none",
    )
    with Relay(trial.brokers, bytes_per_second=500_000) as relay:
        timeouts = {
            "EDDYLINE_KAFKA_SESSION_TIMEOUT_MS": "20000",
            "EDDYLINE_KAFKA_TRANSACTION_TIMEOUT_MS": "4000",
        }
        worker = trial.start(*flags, EDDYLINE_BROKERS=relay.address, **timeouts)
        trial.wait_until_done(worker)
        worker.wait_until(lambda: worker.metric("eddyline_snapshot_bytes") > 2_000_000, "the gauges")
    assert [assignment["seq"] for assignment in trial.assignments()] == list(range(300))
    assert trial.inspect(trial.topic)["seq"] == 300


def test_a_worker_that_commits_nothing_is_not_ready_until_it_does(trial):
    trial.create().send([[1, 2]] * 600)
    worker = trial.start("--kafka", "transaction.timeout.ms=1000")
    trial.wait_until_done(worker)
    blocker = trial.producer(transactional_id=trial.topic)  # an open transaction hides all that follows it
    blocker.init_transactions(30)
    blocker.begin_transaction()
    blocker.produce(trial.topic, b"[1, 2]")
    blocker.flush(30)
    worker.wait_until_unready("not_committing")
    assert worker.get("/healthz")[0] == 200
    blocker.commit_transaction(30)
    worker.wait_until_ready()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells the worker its memory")
def test_a_fleet_that_does_not_fit_is_refused_and_nothing_is_lost(trial):
    rng, flags = np.random.default_rng(0), ("--model-per", "key", "--format", "float32")
    producer = trial.create().producer()
    worker = trial.start(*flags).wait_until_ready()
    memory = psutil.Process(worker.process.pid).memory_info()
    worker.stop()
    for i, row in enumerate(rng.normal(size=(12_000, 1024)).astype("<f4")):
        producer.produce(trial.topic, row.tobytes(), f"m{i // 300}")
    producer.flush(60)
    limit = (memory.rss - memory.shared) // 10**6 + 150
    code, line = trial.start(*flags, "--max-memory-mb", limit).refusal()
    assert code == 1 and "the models do not fit in memory" in line and f"of {limit:,} MB" in line
    trial.run_until_done(*flags)
    assert [assignment["offset"] for assignment in trial.assignments()] == list(range(12_000))
