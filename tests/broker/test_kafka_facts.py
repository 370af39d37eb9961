"""What the worker assumes of Kafka and its client. If one of these fails, exactly-once may not hold."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.fence import is_checked
from testkit.trial import wait_for


def member(trial):
    consumer = trial.kafka.clients.consumer(auto_offset_reset="earliest")
    consumer.subscribe([trial.topic])
    wait_for(lambda: (consumer.poll(0.1), consumer.assignment())[1], "the join")
    return consumer


def begin(trial, name="a"):
    producer = trial.producer(transactional_id=trial.topic + name)
    producer.init_transactions(30)
    producer.begin_transaction()
    return producer


def test_the_broker_fences_a_departed_member_but_not_an_outsider(trial):
    place = [TopicPartition(trial.create().topic, 0, 0)]
    with closing(member(trial)) as consumer:
        stale = consumer.consumer_group_metadata()
        assert is_checked(stale) and consumer.memberid().encode() in stale
    with closing(member(trial)), closing(trial.kafka.clients.consumer()) as outsider:
        with pytest.raises(KafkaException) as refusal:
            begin(trial).send_offsets_to_transaction(place, stale, 30)
        assert refusal.value.args[0].code() in (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION)

        assert not is_checked(outsider.consumer_group_metadata())
        producer = begin(trial, "b")
        producer.send_offsets_to_transaction(place, outsider.consumer_group_metadata(), 30)
        producer.commit_transaction(30)


def test_an_open_transaction_hides_later_records_and_holds_back_the_offsets(trial):
    trial.create()
    producer = begin(trial)
    producer.produce(trial.topic, b"open")
    producer.flush(30)
    trial.send([b"later"])
    assert (trial.kafka.stable_ends(trial.topic, [0]), trial.ends()) == ({0: 0}, {0: 2})

    with closing(trial.kafka.clients.consumer()) as outsider, ThreadPoolExecutor() as pool:
        place = [TopicPartition(trial.topic, 0, 1, "mark")]
        producer.send_offsets_to_transaction(place, outsider.consumer_group_metadata(), 30)
        answer = pool.submit(committed_once_stable, trial)
        with pytest.raises(TimeoutError):
            answer.result(1)
        producer.commit_transaction(30)
        assert answer.result() == {0: (1, "mark")}


def committed_once_stable(trial):
    while True:
        with suppress(TryLaterError):
            return trial.kafka.committed(trial.topic, [0])


def test_a_message_that_the_broker_refuses_fails_the_commit_without_a_callback(trial):
    trial.create(config={"max.message.bytes": "1000"})
    producer = trial.kafka.clients.producer({"compression.type": "none"}, transactional_id=trial.topic)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(trial.topic, bytes(5000))
    with pytest.raises(KafkaException, match="MSG_SIZE_TOO_LARGE"):
        producer.commit_transaction(30)
