"""One model per topic, partition or key."""

import json
import time

import numpy as np

from eddyline_worker.kafka.reading import reader
from testkit.trial import wait_for
from testkit.workload import FLAGS, Workload, check


def test_a_backlog_on_twelve_unlike_partitions_gives_one_model_and_one_event_per_drift(trial):
    rng = np.random.default_rng(0)
    rows, drift_from = 240_000, 200_000
    partitions = rng.integers(12, size=rows)
    X = rng.normal(size=(rows, 4)) + 12 * np.eye(4)[partitions % 4]
    X[drift_from:, 2] += 4 * (partitions[drift_from:] % 4 == 1)
    stamps = 1_700_000_000_000 + np.arange(rows) // 20
    stamps[rng.integers(rows, size=300)] = rng.choice([1000, 4_000_000_000_000], 300)
    producer = trial.create(12).producer()
    for partition in range(12):  # written one after another, as well as read so
        for i in np.flatnonzero(partitions == partition).tolist():
            value = json.dumps({"id": i, "features": X[i].round(3).tolist()})
            producer.produce(trial.topic, value, partition=partition, timestamp=int(stamps[i]))
        producer.flush(60)

    first, second = trial.start(), trial.start()
    trial.wait_until_done(first)
    assignments = sorted(trial.assignments(), key=lambda a: a["seq"])
    assert second.alive and {a["model"] for a in assignments} == {trial.topic}
    assert [a["seq"] for a in assignments] == list(range(rows))
    assert np.quantile([abs(a["id"] - a["seq"]) for a in assignments], 0.99) < 500
    (started,) = [event for event in trial.events() if event["status"] == "started"]
    assert started["features"][0]["name"] == "features[2]"
    assert drift_from <= started["window"]["last_seq"] < drift_from + 2000


def test_a_partition_whose_clock_is_two_minutes_behind_gives_no_event(trial):
    rng, producer = np.random.default_rng(0), trial.create(3).producer()
    for partition in range(3):
        X, seconds = (
            rng.normal(size=(12_000, 3)) + 10 * np.eye(3)[partition],
            np.sort(rng.uniform(0, 600, 12_000)),
        )
        stamps = (1000 * (1.7e9 + seconds - 120 * (partition == 1))).astype(int).tolist()
        for row, stamp in zip(X.round(3).tolist(), stamps, strict=True):
            producer.produce(trial.topic, json.dumps(row), partition=partition, timestamp=stamp)
        producer.flush(60)
    trial.run_until_done()
    assert len(trial.assignments()) == 36_000 and trial.events() == []


def test_partition_models_spread_over_the_workers_and_their_series_move_with_them(trial):
    workload = Workload(trial, 8000, partitions=4)
    workload.send(4000)
    flags = *FLAGS, "--model-per", "partition"

    def models(worker):
        return {sample.labels["model"] for sample in worker.samples() if sample.name == "eddyline_nodes"}

    first = trial.start(*flags)
    first.wait_until(lambda: len(models(first)) == 4, "four models")
    second = trial.start(*flags)
    wait_for(lambda: len(models(first)) == len(models(second)) == 2, "the models to spread")
    assert models(first) | models(second) == {f"{trial.topic}/partition/{p}" for p in range(4)}
    assert first.metric("eddyline_restores_total") == 4  # those that stayed were left alone
    workload.send()
    trial.wait_until_done(second)
    assert check(workload)[0]


def test_features_are_frozen_once_for_all_partitions(trial):
    rows = np.random.default_rng(0).normal(size=(600, 3)).tolist()
    trial.create(3).send([{"a": a, "b": b} for a, b, _ in rows], partition=1)  # none in partition 0
    trial.run_until_done("--model-per", "partition")
    trial.send([{"c": c, "b": b, "a": a} for a, b, c in rows], partition=2)
    trial.run_until_done("--model-per", "partition")
    assert trial.inspect(f"{trial.topic}/partition/2")["features"] == ["a", "b"]
    said = [(a["cluster"], a["distance"]) for a in trial.assignments()]
    assert said[:600] == said[600:]


def test_the_features_are_chosen_from_every_partition(trial):
    rows = np.random.default_rng(0).normal(size=(2000, 2)).tolist()
    trial.create(6).send([{"odd": a} for a, _ in rows], partition=0)
    for partition in range(1, 6):
        trial.send([{"a": a, "b": b} for a, b in rows], partition=partition)
    trial.run_until_done()
    assert trial.inspect(trial.topic)["features"] == ["a", "b"]


def test_partitions_that_are_held_back_lose_and_repeat_nothing(trial, monkeypatch):
    monkeypatch.setattr(reader, "_WAITING_BYTES", 0)
    monkeypatch.setattr(reader, "_LEAST_WAITING_BYTES", 300_000)
    trial.kafka.clients.properties = {"max.partition.fetch.bytes": "20000", "fetch.wait.max.ms": "5"}
    producer, shares = trial.create(3).producer(batch_size=10_000), [0.9, 0.09, 0.01]
    for i, partition in enumerate(np.random.default_rng(0).choice(3, 100_000, p=shares).tolist()):
        producer.produce(trial.topic, b"%d" % i, partition=partition, timestamp=1_700_000_000_000 + i)
    producer.flush(60)
    queues, read = reader.Reader(trial.kafka.clients, trial.topic), []
    queues.add(dict.fromkeys(range(3), 0))
    deadline = time.monotonic() + 60
    while len(read) < 100_000 and time.monotonic() < deadline:
        queues.fetch(700)
        taken = queues.peek([0, 1, 2]).cut(0, 600)
        queues.advance([0, 1, 2], taken.partitions)
        read += [int(message.value()) for message in taken.items]
    assert read == list(range(100_000))


def test_keys_that_are_request_ids_are_capped_loudly_and_losslessly(trial):
    producer = trial.create().producer()
    for i in range(300):
        producer.produce(trial.topic, json.dumps([i % 7, 1.5]), f"request-{i}" if i else None)
    producer.flush(30)
    worker = trial.run_until_done("--model-per", "key", "--max-models", "50")
    letters = trial.dead_letters()
    assert [headers["eddyline.reason"] for _, headers in letters] == ["bad_key"] + ["too_many_models"] * 249
    assert [json.loads(value) for value, _ in letters] == [[i % 7, 1.5] for i in (0, *range(51, 300))]
    assert [assignment["offset"] for assignment in trial.assignments()] == list(range(1, 51))
    assert any(" error " in line and "request ids" in line for line in worker.log.splitlines())


def test_an_idle_key_expires_with_its_episode_and_state_and_returns_in_a_new_epoch(trial):
    rng, start = np.random.default_rng(0), 1_700_000_000_000
    flags = *FLAGS, "--model-per", "key", "--expire-seconds", "3600"
    producer = trial.create().producer()

    def others_report(at):
        for key in ["busy", "other"] * 15:
            producer.produce(trial.topic, b"[0, 0]", key, timestamp=at)
        producer.flush(30)

    trial.send(rng.normal(size=(3000, 2)).tolist(), key=b"idle", timestamp=start)
    trial.send(rng.normal(9, size=(400, 2)).tolist(), key=b"idle", timestamp=start)
    others_report(start)
    trial.send([[[0, 0]] * 50], key=b"busy", timestamp=start + 30 * 86_400_000)  # a wrong clock
    others_report(start + 3_000_000)
    trial.run_until_done(*flags)
    assert [model["model"].split("/")[-1] for model in trial.inspect()] == ["busy", "idle", "other"]

    others_report(start + 4_000_000)
    assert f"by --expire-seconds: {trial.topic}/key/idle" in trial.run_until_done(*flags).log
    live = {message.key(): message.value() for message in trial.messages(trial.snapshot_topic)}
    assert not [key for key, value in live.items() if value and b"idle" in key + value]
    statuses = [event["status"] for event in trial.events()]
    assert statuses.count("started") == statuses.count("dropped") > 0

    trial.send([[0, 0]], key=b"idle", timestamp=start + 4_000_000)
    trial.run_until_done(*flags)
    last = trial.assignments()[-1]
    assert (last["model"], last["epoch"], last["seq"]) == (f"{trial.topic}/key/idle", 1, 0)


def test_a_key_from_a_field_and_a_field_that_is_ignored_later(trial):
    rows = np.random.default_rng(0).normal(size=600).tolist()
    records = [{"x": x, "unit": f"u{n % 2}", "mode": "abc"[n % 3]} for n, x in enumerate(rows)]
    flags, model = ("--model-per", "key", "--key-field", "unit"), f"{trial.topic}/key/u1"
    trial.create().send(records)
    trial.run_until_done(*flags)
    trial.send(records[:10])
    trial.run_until_done(*flags, "--ignore", "mo*")
    facts = trial.inspect(model)
    assert (facts["epoch"], facts["seq"]) == (0, 305)
    assert {one["name"]: one["reason"] for one in facts["left_out"]} == {
        "mode": "--ignore",
        "unit": "the key",
    }
    code, line = trial.start(*flags, "--watch", "x").refusal()
    assert code == 2 and "already have as a feature" in line
