"""Brokers that lack something, played by a real one behind a relay."""

import pytest

from eddyline_worker.config.settings import Connection
from eddyline_worker.kafka.client.admin import NO_TOPIC_ID, connect
from testkit import relay as requests
from testkit.relay import Relay
from testkit.workload import FLAGS, Workload


@pytest.mark.parametrize(
    "versions",
    [{requests.TXN_OFFSET_COMMIT: 2}, {requests.INIT_PRODUCER_ID: None}],
    ids=["fencing", "transactions"],
)
def test_a_broker_that_cannot_keep_the_guarantee_is_refused(trial, versions):
    Workload(trial, 1000).send()
    with Relay(trial.brokers, versions=versions) as relay:
        code, line = trial.start(EDDYLINE_BROKERS=relay.address).refusal()
    assert code == 1 and "Kafka 2.5 or later, with transactions" in line
    assert trial.committed() == {} and trial.assignments() == []


def test_no_topic_ids_no_compression_and_no_size_limit_do_no_harm_before_or_after_an_upgrade(trial):
    workload = Workload(trial, 6000)
    workload.send(3000)
    old = {requests.METADATA: 9, requests.FETCH: 11, requests.TXN_OFFSET_COMMIT: 3}
    with Relay(
        trial.brokers, versions=old, hidden_config="max.message.bytes", refuse_compression=True
    ) as relay:
        admin = connect(Connection(brokers=relay.address))
        assert admin.require(trial.topic).id == NO_TOPIC_ID and "max.message.bytes" not in admin.config(
            trial.topic
        )
        worker = trial.start(*FLAGS, EDDYLINE_BROKERS=relay.address)
        trial.wait_until_done(worker)
        assert trial.eddyline("pin", trial.topic, EDDYLINE_BROKERS=relay.address).returncode == 0
        worker.stop()
    assert relay.refused_batches and "without compression" in worker.log
    workload.send()
    trial.run_until_done(*FLAGS)
    assert [assignment["seq"] for assignment in trial.assignments()] == list(range(5987))
    assert trial.inspect(trial.topic)["pinned"]
