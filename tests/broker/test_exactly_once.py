"""Real workers under faults, compared with an offline run. `benchmarks.exactly_once` is the long form."""

import signal
import time

import pytest

from testkit.chaos import Chaos
from testkit.faulty_worker import PROGRAM
from testkit.trial import Trial, wait_for
from testkit.workload import FLAGS, Workload, check

FAULTS = {
    "topic": [
        ("kill_at", "mid-outputs"),
        ("kill_at", "mid-restore"),
        ("freeze_at", "after-offsets"),
        ("kill_at_random",),
    ],
    "partition": [
        ("kill_at", "before-begin"),
        ("kill_at", "after-offsets"),
        ("scale_out_and_in",),
        ("kill_at", "mid-handover"),
        ("hang_at", "after-offsets"),
    ],
    "key": [
        ("kill_at", "mid-snapshot"),
        ("kill_at", "after-commit"),
        ("freeze_at", "before-offsets"),
        ("kill_at", "before-offsets"),
        ("hang_at", "after-commit"),
    ],
}


def survive(trial, scope, faults, broker=None):
    workload = Workload(trial, 2_000_000, partitions=3, keys=2)
    stop_feeding = workload.trickle(2000)
    chaos = Chaos(trial, scope, seed=1, broker=broker)
    for fault in faults:
        chaos.inflict(*fault)
    chaos.wait_for_progress()
    stop_feeding()
    workload.send(max(1, 50_000 - workload.sent))
    trial.wait_until_done(chaos.worker)
    verdict, events = check(workload)
    assert verdict
    assert events > 0
    return chaos


@pytest.mark.parametrize("scope", FAULTS)
def test_crashes_zombies_and_rebalances_change_nothing(trial, scope):
    if scope == "key":
        trial.environment["SMALL_TRANSACTIONS"] = "yes"
    survive(trial, scope, FAULTS[scope])


def test_one_worker_rides_out_the_broker_dying_for_less_and_for_more_than_a_transaction(own_broker, tmp_path):
    timeouts = {
        "EDDYLINE_KAFKA_TRANSACTION_TIMEOUT_MS": "12000",
        "EDDYLINE_KAFKA_SESSION_TIMEOUT_MS": "15000",
    }
    with Trial(own_broker.address, tmp_path, timeouts) as trial:
        survive(trial, "partition", [("kill_broker", 0), ("kill_broker", 12)], own_broker)
        (worker,) = trial.workers
        own_broker.kill()
        worker.stop()  # needs no broker


def test_aborted_input_is_never_learned(trial):
    workload = Workload(trial, 6000, partitions=2)
    producer = trial.producer(transactional_id=trial.topic)
    producer.init_transactions(30)
    for first in range(0, 6000, 1000):
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for i in range(first, first + 1000):
                workload.produce(producer, i)
            producer.flush(30)
            end(30)
    workload.sent = 6000
    trial.run_until_done(*FLAGS)  # which also needs the offsets to pass the last marker
    assert check(workload)[0]


def journal_some_rows(trial, workload, *flags):
    """Leaves a killed worker's last rows in the journal alone."""
    worker = trial.start(*FLAGS, *flags)
    trial.wait_until_done(worker)
    while not worker.metric("eddyline_journal_bytes"):
        workload.send(20)
        trial.wait_until_done(worker)
        time.sleep(1)  # for the gauges
    worker.kill()
    return sum(a["model"] == trial.topic for a in trial.assignments())


def test_changed_settings_after_a_kill_neither_lose_nor_repeat_an_event(trial):
    workload = Workload(trial, 30_000, drift_every=5000)
    workload.send(10_100)
    seq = journal_some_rows(trial, workload)
    workload.send()
    trial.run_until_done(*FLAGS, "--false-event-rate", "500", "--adopt-after", "2s")
    verdict, events = check(workload, {seq: {"false_event_rate": 500, "adopt_after": 2}})
    assert verdict and events > 2
    assert check(workload)[0].different_events  # so the change did matter


def test_the_checker_fails_without_the_journal(trial):
    workload = Workload(trial, 6000)
    workload.send(3000)
    journal_some_rows(trial, workload)
    workload.send()
    trial.wait_until_done(trial.start(*FLAGS, program=PROGRAM, SABOTAGE="journal"))
    verdict, _ = check(workload)
    assert verdict.gaps and verdict.different


@pytest.mark.parametrize("sabotage", ["", "fence"])
def test_a_zombie_is_stopped_by_the_fence_alone(trial, sabotage):
    """It freezes with no transaction open, so no timeout helps."""
    workload = Workload(trial, 3000)
    workload.send()
    zombie = trial.start(*FLAGS, program=PROGRAM, FAULT="STOP:before-begin:2", SABOTAGE=sabotage)
    zombie.wait_for_log("fault: STOP")
    successor = trial.start(*FLAGS)
    trial.wait_until_done(successor)
    zombie.process.send_signal(signal.SIGCONT)
    tried = ("eddyline_transaction_aborts_total", "eddyline_records_total")
    zombie.wait_until(lambda: any(map(zombie.metric, tried)), "the zombie to try its commit")
    verdict, _ = check(workload)
    assert verdict.duplicated if sabotage else verdict


def open_transaction(trial, partition):
    """As a worker that died while committing leaves it."""
    producer = trial.producer(transactional_id=trial.topic)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(trial.snapshot_topic, b"never committed", b"%d/head#0" % partition, partition)
    producer.flush(30)
    return producer


@pytest.mark.parametrize("sabotage", ["", "true-end"])
def test_a_restore_waits_for_a_dead_workers_open_transaction(trial, sabotage):
    workload = Workload(trial, 9000)
    workload.send(3000)
    first = trial.start(*FLAGS)
    trial.wait_until_done(first)
    dead = open_transaction(trial, partition=0)
    workload.send(3000)
    trial.wait_until_done(first)
    first.stop()

    workload.send()
    second = trial.start(*FLAGS, program=PROGRAM, SABOTAGE=sabotage)
    second.wait_until(lambda: second.metric("eddyline_rebalances_total"), "the restore to begin")
    if not sabotage:
        time.sleep(2)
        assert second.get("/readyz")[0] == 503
        dead.abort_transaction(30)
    trial.wait_until_done(second)
    verdict, _ = check(workload)
    assert verdict.duplicated if sabotage else verdict


def test_other_partitions_flow_while_one_is_restoring_and_that_can_be_cancelled(trial):
    workload, flags = Workload(trial, 8000, partitions=2), (*FLAGS, "--model-per", "partition")
    workload.send(4000)
    trial.run_until_done(*flags)
    blocker = open_transaction(trial, partition=1)
    workload.send()
    worker = trial.start(*flags)
    worker.wait_until(lambda: trial.committed() == {0: 4000, 1: 2000}, "partition 0 to go on alone")
    assert worker.get("/readyz")[0] == 503
    worker.stop()
    assert "without a handover" not in worker.log
    blocker.abort_transaction(30)
    trial.run_until_done(*flags)
    assert check(workload)[0]


def test_the_snapshot_topic_alone_restores_while_it_is_being_compacted(trial):
    """Its messages and transactions are too small for a model, too."""
    trial.environment["SMALL_TRANSACTIONS"] = "yes"
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "100"}
    trial.create(1, trial.snapshot_topic, {"cleanup.policy": "compact", "max.message.bytes": "65536"} | eager)
    workload = Workload(trial, 500_000, partitions=2, keys=2)
    stop_feeding = workload.trickle(3000)
    chaos = Chaos(trial, "key", seed=2)  # two shards share the partition, so one writes as the other restores
    chaos.inflict("scale_out_and_in")
    chaos.wait_for_progress()
    stop_feeding()
    trial.wait_until_done(chaos.worker)
    chaos.worker.stop()
    trial.delete_records(trial.ends())
    worker = chaos.start()

    def compacted():
        workload.send(10)  # only a write closes a segment
        records = [(m.key(), len(m)) for m in trial.messages(trial.snapshot_topic)]
        return sum(size for _, size in records) < 1.5 * sum(dict(records).values())

    wait_for(compacted, "compaction")
    trial.wait_until_done(worker)
    assert any(message.key().endswith((b"#2", b"#b2")) for message in trial.messages(trial.snapshot_topic))
    assert check(workload)[0]
