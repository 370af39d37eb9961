"""Each way that a restore can fail: it waits, or refuses and says what to run. It never starts empty."""

import struct
import threading

import pytest

from eddyline_worker.errors import TryLaterError, UsageError
from eddyline_worker.kafka.client.admin import NO_TOPIC_ID, Committed, TopicInfo
from eddyline_worker.kafka.recovery import snapshot_topic
from eddyline_worker.kafka.recovery.positions import StateError
from eddyline_worker.kafka.transactions import Transactions
from eddyline_worker.telemetry.heartbeat import Heartbeat
from testkit.fake_kafka import SNAPSHOTS, FakeKafka, feed, job, take
from testkit.trial import wait_for

SCOPE = "partition"


def stocked(monkeypatch, partitions):
    """Each partition has a snapshot of 10 rows, and a journal of one more."""
    kafka = FakeKafka(monkeypatch, partitions)
    transactions = Transactions(kafka, Heartbeat())
    for number in range(partitions):
        shard = kafka.restore(job(SCOPE), [number])[number]
        for rows in (0, 10, 1):
            if rows:
                feed(shard, rows)
            if shard.unsent:
                transactions.commit([shard.unsent.next_instalment(1 << 30).outbox], b"fence")
                shard.unsent = None
    kafka.calls.clear()
    return kafka


@pytest.fixture
def kafka(monkeypatch):
    return stocked(monkeypatch, partitions=2)


def assert_whole(shards):
    for number, shard in shards.items():
        assert shard.checkpoint.head.offsets == {number: 11}
        assert shard.models.by_name[f"t/partition/{number}"].monitor.rows_seen == 11


def overwrite(kafka, part, change):
    log = kafka.logs[SNAPSHOTS, 0]
    key, value = next((key, value) for key, value in reversed(log) if part in key and key.endswith(b"0"))
    log.append((key, change(value)))


@pytest.mark.parametrize("call", ["require", "committed", "starts", "ends", "stable_ends", "scan"])
def test_a_broker_that_does_not_answer_is_asked_again(kafka, call):
    kafka.faults[call] = [TryLaterError("no answer")] * 3
    assert_whole(kafka.restore(job(SCOPE), [0, 1]))
    assert kafka.faults[call] == []


def test_an_open_transaction_holds_up_only_its_own_partition(kafka):
    kafka.open_transactions = {0}
    restore = kafka.start_restore(job(SCOPE), [0, 1])
    assert list(take(restore, 1)) == [1]
    wait_for(lambda: kafka.calls.count("stable_ends") > 3, "the restore to ask again")
    assert (list(restore.take_restored()), restore.pending) == ([], {0})
    kafka.open_transactions = set()
    assert_whole(take(restore, 1))


def test_a_cancelled_restore_ends_its_thread(kafka):
    kafka.open_transactions, before = {0}, set(threading.enumerate())
    restore = kafka.start_restore(job(SCOPE), [0])
    (thread,) = set(threading.enumerate()) - before
    restore.cancel()
    thread.join(30)
    assert not thread.is_alive() and list(restore.take_restored()) == []


REFUSALS = {
    "moved to 5, but the models are at 11": lambda k: k.offsets.update({0: Committed(5, "")}),
    "offsets 11 to 19 were deleted": lambda k: setattr(k, "start", 20),
    "ends at offset 4, but was read up to 11": lambda k: setattr(k, "end", 4),
    "deleted and created again": lambda k: setattr(k, "info", TopicInfo("id-2", 2)),
    "its snapshots are gone": lambda k: k.logs.clear(),
    "record of the input offsets is missing": lambda k: overwrite(k, b"head", lambda _: None),
    "record of the features and settings is missing": lambda k: overwrite(k, b"manifest", lambda _: None),
    "journal entry is missing": lambda k: overwrite(k, b"journal", lambda _: None),
    "damaged: its checksum does not match": lambda k: overwrite(k, b"journal", lambda v: v[:-1]),
    "did not write": lambda k: k.logs[SNAPSHOTS, 0].append((b"0/model/stray", b"x")),
    "`eddyline reset t/partition/0 --group g`": lambda k: overwrite(k, b"model", lambda v: v[:-1]),
    "newer Eddyline": lambda k: overwrite(k, b"model", lambda v: v[:4] + struct.pack("<I", 99) + v[8:]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_state_that_disagrees_with_kafka_is_refused(kafka, cause):
    REFUSALS[cause](kafka)
    with pytest.raises(StateError, match=cause):
        kafka.restore(job(SCOPE))


def test_a_disagreement_that_passes_is_no_refusal(kafka):
    right = kafka.offsets[0]
    kafka.offsets[0] = Committed(5, "")
    kafka.faults["committed"] = [None, lambda: kafka.offsets.update({0: right})]
    assert_whole(kafka.restore(job(SCOPE)))


def test_another_frozen_setting_is_named(kafka):
    with pytest.raises(UsageError, match="--variant default, not paper"):
        kafka.restore(job(SCOPE, variant="paper"))


def test_expired_offsets_and_a_broker_without_topic_ids_do_no_harm(kafka):
    kafka.offsets, kafka.info = {}, TopicInfo(NO_TOPIC_ID, 2)
    assert_whole(kafka.restore(job(SCOPE), [0, 1]))


def test_partitions_added_to_the_snapshot_topic_move_no_shard(monkeypatch):
    kafka = stocked(monkeypatch, partitions=2)
    kafka.info = TopicInfo("id-1", 5)
    shards = kafka.restore(job(SCOPE), range(5))
    assert_whole({number: shards[number] for number in (0, 1)})
    feed(shards[3], 1)
    assert {r.partition for r in shards[3].unsent.last.records if r.topic == SNAPSHOTS} == {1}


@pytest.mark.parametrize(("kept_bytes", "scans"), [(1 << 30, 2), (0, 42)])
def test_many_partitions_share_their_requests(monkeypatch, kept_bytes, scans):
    kafka = stocked(monkeypatch, partitions=40)
    monkeypatch.setattr(snapshot_topic, "_KEPT_BYTES", kept_bytes)
    assert_whole(kafka.restore(job(SCOPE), range(40)))
    assert (kafka.calls.count("committed"), kafka.calls.count("scan")) == (1, scans)
