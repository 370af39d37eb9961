"""One model on several real workers."""

import json
import time

import numpy as np
import pytest

from eddyline_worker.cli import demo_stream
from eddyline_worker.engine import names
from testkit.chaos import Chaos
from testkit.telemetry import MONDAY
from testkit.trial import wait_for
from testkit.workload import Workload, check


def test_crashes_zombies_and_the_loss_of_the_owner_change_nothing(trial):
    trial.environment["SMALL_BUDGET"] = "yes"
    workload = Workload(trial, 2_000_000, partitions=4, drift_every=10_000)
    stop_feeding = workload.trickle(2000)
    chaos = Chaos(trial, "parallel", seed=1)
    for fault in [("kill_owner",), ("freeze_at", "after-offsets")]:
        chaos.inflict(*fault)
    chaos.wait_for_progress()
    stop_feeding()
    trial.wait_until_learned(chaos.worker)
    verdict, events = check(workload)
    assert verdict and events > 0
    assert max(weight for _, weight in trial.learned()) > 1


def test_it_finds_what_one_worker_finds_and_can_be_inspected_explained_and_steered(trial, tmp_path):
    rng, times = np.random.default_rng(0), MONDAY + np.arange(9000.0)
    orders = demo_stream.orders_at(times, rng)
    demo_stream.slow_kiosks(orders, times > times[6000])
    orders["email"] = np.array([f"secret{n}@example.org" for n in rng.permutation(9000)])
    # The partitions differ, as they do when keyed, and one is never written to.
    producer, homes = trial.create(5).producer(), np.unique(orders["app"], return_inverse=True)[1] % 4
    for (_, value), home, at in zip(demo_stream.as_messages(orders, 0), homes, times, strict=True):
        producer.produce(trial.topic, value, partition=int(home), timestamp=int(at * 1000))
    producer.flush()
    workers = [trial.start("--parallel"), trial.start("--parallel")]
    trial.wait_until_learned(workers[0])

    [event] = trial.events()
    assert event["segment"] == "app = kiosk" and event["features"][0]["name"] == "wait_minutes"
    assert 6000 < event["window"]["last_seq"] < 7000
    assert len(trial.assignments()) == 9000
    for name in (names.sample_topic, names.version_topic, names.learned_topic):
        assert not any(b"secret" in m.value() for m in trial.messages(name(trial.group, trial.topic)))
    assert sum(worker.metric("eddyline_records_total") for worker in workers) == 9000
    wait_for(lambda: sum(worker.metric("eddyline_open_episodes") for worker in workers) == 1, "the gauge")

    (model,) = trial.inspect()
    assert (model["model"], model["seq"]) == (trial.topic, 9000)
    assert model["offsets"] == {str(partition): end for partition, end in trial.ends().items()}
    listed = trial.succeeds("explain", event["id"], "--rows", "-").splitlines()
    kiosks = np.count_nonzero(orders["app"][event["window"]["first_seq"] :] == "kiosk")
    assert [json.loads(line)["record"]["app"] for line in listed] == ["kiosk"] * kiosks

    trial.succeeds("reset", trial.topic)
    assert trial.events()[-1]["status"] == "dropped"
    time.sleep(1)  # for the new version to reach the other worker
    for partition in range(5):
        trial.send([next(iter(demo_stream.as_messages(orders, 0)))[1]], partition=partition)
    trial.wait_until_learned(workers[0])
    assert [a["cluster"] for a in trial.assignments() if a["epoch"] == 1] == [None] * 5
    assert "were made with --parallel on, not off" in trial.start().refusal()[1]


@pytest.mark.parametrize(
    ("flags", "words"), [(("--model-per", "key"), "drop --parallel"), (("--variant", "paper"), "--variant")]
)
def test_settings_that_cannot_be_parallel_are_refused(trial, flags, words):
    code, line = trial.start("--parallel", *flags).refusal()
    assert code == 2 and words in line
