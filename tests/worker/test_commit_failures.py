"""Each way that a commit can fail. Afterwards every row must have exactly one assignment."""

import threading
import time

import pytest
from confluent_kafka import KafkaError

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka import transactions
from eddyline_worker.kafka.budgets import Budgets
from eddyline_worker.kafka.committer import Committer
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.metrics import Metrics
from testkit.fake_kafka import FakeKafka, error, feed, job


class Worker:
    """One shard whose manifest is committed."""

    def __init__(self, kafka):
        self.kafka, self.restores, heartbeat = kafka, 0, Heartbeat()
        self.transactions, self.budgets = transactions.Transactions(kafka, heartbeat), Budgets(10)
        self.metrics = Metrics("g", ["t"], Health(heartbeat))
        self.committer = Committer(self.transactions, self.budgets, self.metrics, self.restore_again)
        self.shard = kafka.restore(job())[0]
        assert self.commit()
        kafka.calls.clear()

    def restore_again(self, places):
        if places:
            self.shard, self.restores = self.kafka.restore(job())[0], self.restores + 1

    def commit(self, fence=b"fence"):
        return self.committer.commit([self.shard], fence)

    def finish(self, rows):
        """Go on until so many rows are committed, and check them and the stored model."""
        while self.kafka.offsets[0].offset < rows:
            if not self.shard.unsent:
                feed(self.shard, rows - self.kafka.offsets[0].offset)
            self.commit()
        assert [(a["offset"], a["seq"]) for a in self.kafka.assignments()] == [(i, i) for i in range(rows)]
        stored, live = (
            shard.models.by_name["t"].monitor for shard in (self.kafka.restore(job())[0], self.shard)
        )
        assert stored.to_bytes() == live.to_bytes()


@pytest.fixture
def worker(monkeypatch):
    return Worker(FakeKafka(monkeypatch))


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("begin", KafkaError._FENCED),
        ("produce", KafkaError._STATE),
        ("send_offsets", KafkaError.ILLEGAL_GENERATION),
        ("send_offsets", KafkaError.UNKNOWN_MEMBER_ID),
    ],
)
@pytest.mark.parametrize("abort_fails", [False, True])
def test_a_failure_before_the_commit_sends_the_same_outputs_again(worker, call, code, abort_fails):
    feed(worker.shard, 300)
    worker.kafka.faults |= {call: [error(code)], "abort": [error(KafkaError._TIMED_OUT)] * abort_fails}
    assert not worker.commit()
    assert (worker.kafka.calls[-1], worker.kafka.assignments()) == ("abort", [])
    assert worker.metrics.registry.get_sample_value("eddyline_records_total", {"topic": "t"}) == 0
    worker.finish(300)
    assert (worker.restores, worker.kafka.calls.count("producer")) == (0, 1)


@pytest.mark.parametrize("call", ["commit", "after_commit"])
def test_a_commit_with_an_unknown_outcome_is_settled_by_a_restore(worker, call):
    feed(worker.shard, 300)
    worker.kafka.faults[call] = [error(KafkaError._FENCED)]
    assert not worker.commit()
    assert (worker.restores, worker.shard.checkpoint.head.offsets) == (1, {0: 0 if call == "commit" else 300})
    worker.finish(400)


@pytest.mark.parametrize("call", ["send_offsets", "commit", "after_commit"])
def test_a_call_that_times_out_is_repeated(worker, call):
    feed(worker.shard, 300)
    worker.kafka.faults[call] = [error(KafkaError._TIMED_OUT, retriable=True)] * 2
    assert worker.commit() and "abort" not in worker.kafka.calls
    worker.finish(300)


def test_a_call_that_keeps_timing_out_gets_a_new_producer(worker):
    feed(worker.shard, 10)
    worker.transactions.timeout = 0
    worker.kafka.faults["send_offsets"] = [error(KafkaError._TIMED_OUT, retriable=True)]
    assert not worker.commit()
    worker.finish(10)
    assert worker.kafka.calls.count("producer") == 1


def test_a_call_that_never_returns_is_abandoned(worker, monkeypatch):
    monkeypatch.setattr(transactions, "_STUCK_SECONDS", 0.5)
    feed(worker.shard, 10)
    released = threading.Event()
    worker.kafka.faults["send_offsets"] = [released.wait]
    assert not worker.commit()
    worker.finish(10)
    released.set()


def test_a_full_queue_loses_no_record(worker):
    feed(worker.shard, 10)
    worker.kafka.faults["produce"] = [None, BufferError(), BufferError(), *[None] * 9, BufferError()]
    assert worker.commit()
    worker.finish(10)


def test_a_producer_that_cannot_start_is_replaced(worker):
    worker.transactions.close()
    worker.kafka.faults["init"] = [error(KafkaError._FATAL)]
    worker.finish(10)
    assert worker.kafka.calls.count("producer") == 2


def test_a_worker_that_is_held_up_inside_a_commit_is_not_ready(worker):
    health, seen = worker.metrics.health, []
    health.report()
    health.commit_due = time.monotonic()
    worker.kafka.faults["commit"] = [lambda: seen.append(health.reasons)]
    worker.finish(10)
    assert (seen, health.reasons) == ([{"not_committing"}], set())


def test_nothing_is_sent_while_the_worker_is_out_of_the_group(worker):
    feed(worker.shard, 10)
    assert not worker.commit(fence=None)
    assert worker.kafka.calls == []
    worker.finish(10)


@pytest.mark.parametrize(
    ("code", "cause"),
    [(KafkaError.TOPIC_AUTHORIZATION_FAILED, "no permission"), (KafkaError.MSG_SIZE_TOO_LARGE, "too large")],
)
def test_a_failure_that_cannot_pass_stops_the_worker_and_names_the_topics(worker, code, cause):
    feed(worker.shard, 10)
    worker.kafka.faults["commit"] = [error(code)]
    with pytest.raises(EddylineError, match=f"{cause}.*cluster-assignments"):
        worker.commit()
    assert worker.kafka.calls[-1] == "abort"


def test_refused_compression_is_given_up_once(worker):
    worker.kafka.faults["commit"] = [error(KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT)]
    worker.finish(10)
    assert worker.kafka.compression == "none"
    worker.kafka.faults["commit"] = [error(KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT)]
    with pytest.raises(EddylineError, match="refuses transactions"):
        worker.finish(20)


def test_outputs_too_large_for_the_timeout_are_made_again_from_a_smaller_batch(worker):
    feed(worker.shard, 2000)
    worker.transactions.timeout, batch_bytes = 0.02, worker.budgets.batch.bytes
    worker.kafka.faults |= {"begin": [lambda: time.sleep(0.02)], "send_offsets": [error(KafkaError._FENCED)]}
    assert not worker.commit()
    assert worker.restores == 1 and worker.budgets.batch.bytes == batch_bytes / 4
    worker.finish(2000)


@pytest.mark.parametrize("call", ["send_offsets", "commit", "after_commit", "crash"])
@pytest.mark.parametrize("committed_rows", [0, 100])
def test_a_snapshot_spans_transactions_and_any_of_them_may_fail(worker, call, committed_rows):
    if committed_rows:
        worker.finish(committed_rows)
    worker.budgets.transaction.least = worker.budgets.transaction.most = worker.budgets.transaction.bytes = 1
    feed(worker.shard, 2000)
    assert len(worker.shard.unsent.uploads) > 1
    assert worker.commit()
    assert len(worker.kafka.assignments()) == worker.kafka.offsets[0].offset == committed_rows
    if call == "crash":
        worker.restore_again([("t", 0)])
    else:
        worker.kafka.faults[call] = [error(KafkaError._FENCED)]
        assert not worker.commit() and worker.restores == 0
    worker.finish(committed_rows + 2000)


def test_the_check_of_fencing_commits_nothing(worker):
    with pytest.raises(EddylineError, match="replaced worker"):
        worker.transactions.require_fencing("t")
    worker.kafka.faults["send_offsets"] = [error(KafkaError.UNKNOWN_MEMBER_ID), error(KafkaError._TRANSPORT)]
    worker.transactions.require_fencing("t")
    with pytest.raises(TryLaterError):
        worker.transactions.require_fencing("t")
    assert "commit" not in worker.kafka.calls and worker.kafka.calls.count("abort") == 3
