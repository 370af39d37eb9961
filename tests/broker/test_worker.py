"""The worker's main job, on a real broker."""

import json

import numpy as np
import pytest

from testkit.raw_producer import send_with_raw_headers
from testkit.workload import FLAGS, Workload, check


def test_a_fed_file_gives_what_replay_gives_though_the_worker_is_killed_midway(trial, tmp_path):
    rng = np.random.default_rng(1)
    modes = rng.choice(3, 24_000, p=[0.64, 0.3, 0.06])
    values = rng.normal(np.array([[55, 2, 110], [88, 4.1, 240], [71, 5.6, 60]])[modes], [2.8, 0.15, 9])
    values[16_000:, 0] += 7 * (modes[16_000:] == 2)
    rows = [
        f"r{i},{1_700_000_000 + i},{temp:.3f},{pressure:.3f},{flow:.3f}\n"
        for i, (temp, pressure, flow) in enumerate(values)
    ]
    header = "id,timestamp,temp,pressure,flow\n"
    for name, part in {"first": rows[:11_111], "second": rows[11_111:], "whole": rows}.items():
        (tmp_path / f"{name}.csv").write_text(header + "".join(part))

    trial.environment["EDDYLINE_TIME_FIELD"] = "timestamp"
    trial.succeeds("feed", tmp_path / "first.csv")
    doomed = trial.start()
    trial.wait_until_done(doomed)
    doomed.kill()
    trial.succeeds("feed", tmp_path / "second.csv")
    trial.run_until_done()
    outputs = ["--assignments", tmp_path / "assignments", "--events", tmp_path / "events"]
    trial.succeeds("replay", tmp_path / "whole.csv", *outputs)

    assignments, events = trial.assignments(), trial.events()
    assert assignments == [json.loads(line) for line in (tmp_path / "assignments").read_text().splitlines()]
    assert len(assignments) == 24_000
    assert all(a["cluster"] is not None for a in assignments[500:])
    assert events == [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    rare = [
        a["cluster"] for a, mode in zip(assignments[8000:16_000], modes[8000:], strict=False) if mode == 2
    ]
    assert (events[0]["cluster"], events[0]["kind"]) == (max(rare, key=rare.count), "shifted")
    assert events[0]["summary"] in trial.succeeds("events", "--no-follow")


def test_bad_records_become_dead_letters_and_leave_their_neighbours_alone(trial):
    good = np.random.default_rng(0).normal(size=(600, 3)).tolist()
    bad = {
        b"[1.0]": "wrong_length",  # first, where it could fix the wrong shape
        b"not json": "not_json",
        b"\xff\xfe": "not_json",
        b"[1, 2, 1e999]": "not_finite",
        b'[1, "two", 3]': "not_numbers",
        b"[1, true, 3]": "not_numbers",
    }
    first, *others = bad
    trial.create().send([first, *good[:300], *others, None, *good[300:]], key=b"k", headers={"trace": "abc"})
    clean = f"{trial.topic}-clean"
    trial.create(topic=clean).send(good, topic=clean)

    worker = trial.start("--topic", trial.topic, "--topic", clean)
    trial.wait_until_done(worker)
    trial.wait_until_done(worker, clean)

    letters = trial.dead_letters()
    assert {value: headers["eddyline.reason"] for value, headers in letters} == bad
    assert [int(headers["eddyline.offset"]) for _, headers in letters] == [0, 301, 302, 303, 304, 305]
    assert all(h["trace"] == "abc" and h["eddyline.topic"] == trial.topic for _, h in letters)
    said = {trial.topic: [], clean: []}
    for a in trial.assignments():
        said[a["model"]].append((a["seq"], a["cluster"], a["distance"]))
    assert said[trial.topic] == said[clean] and len(said[clean]) == 600
    assert {message.key() for message in trial.messages(trial.assignments_topic)} == {b"k", None}
    worker.wait_until(lambda: worker.metric("eddyline_nodes", model=clean), "the gauges")
    worker.wait_until(lambda: worker.metric("eddyline_records_total") == 1200, "the counters")
    assert worker.metric("eddyline_rejects_total", reason="not_json") == 2
    assert worker.metric("eddyline_skipped_records_total", reason="tombstone") == 1


def test_input_too_large_to_repeat_does_not_block_the_partition(trial):
    trial.create(config={"max.message.bytes": str(16 << 20)})
    noise = np.random.default_rng(0).bytes(6 << 20)
    trial.send([[1, 2]] * 10 + [noise])
    trial.send([[1, 2]], key=noise[: 2 << 20])
    trial.run_until_done()
    (cut, cut_headers), (_, key_headers) = trial.dead_letters()
    assert noise.startswith(cut) and cut_headers["eddyline.truncated-from"] == str(len(noise))
    assert key_headers["eddyline.reason"] == "bad_key"
    assert len(trial.assignments()) == 10


def test_odd_ids_and_a_message_of_many_bad_rows_do_no_harm(trial):
    odd = [
        rb'"\ud800"',
        b"1" * 400,
        b"1e999",
        b"NaN",
        b'{"a": [1]}',
        b'"%s"' % (b"x" * 900_000),
        rb'"\n\u0000"',
    ]
    odd_records = [b'{"id": %s, "features": [1, 2]}' % text for text in odd]
    trial.create().send([[1, 2]] * 600 + odd_records + [[[1, "x"]] * 5000 + [[1, 2]]])
    trial.run_until_done()
    letters = trial.dead_letters()
    assert [(h["eddyline.reason"], int(h["eddyline.row"])) for _, h in letters] == [
        ("not_numbers", i) for i in range(5000)
    ]
    assert [a["offset"] for a in trial.assignments()] == list(range(600 + len(odd) + 1))
    assert sum(len(value) for value, _ in letters) < 2 << 20


def test_a_header_name_that_is_not_utf8_does_no_harm(trial):
    headers = [(b"trace", b"abc"), (b"\xff\xfe", b"x"), (b"\xff", b"")]
    trial.create()
    for value in (b"[1, 2]", b"[1, NaN]", b"[3, 4]", b"not json"):
        send_with_raw_headers(trial.brokers, trial.topic, value, headers)
    trial.run_until_done()
    ((value, kept),) = trial.dead_letters()
    assert (value, kept["trace"], len(trial.assignments())) == (b"not json", "abc", 3)


@pytest.mark.parametrize("scope", ["topic", "key"])
def test_a_layout_from_a_smoke_test_gives_way_and_the_next_one_lasts(trial, scope):
    rows, flags = np.random.default_rng(0).normal(size=(1300, 2)).tolist(), ("--model-per", scope)
    trial.create().send([b"junk"] * 20)
    worker = trial.start(*flags)
    worker.wait_until_unready("choosing_features")
    trial.send([{"test": 0.5}, {"test": 0.1}, {"test": 0.7}], key=b"k")
    trial.wait_until_done(worker)
    worker.wait_until_ready().stop()

    trial.send([{"temp": a, "flow": b} for a, b in rows[:600]], key=b"k")
    assert "it now has 2 features: flow, temp" in trial.run_until_done(*flags).log
    assert len(trial.dead_letters()) == 20
    trial.send([{"other": a} for a, _ in rows[600:]], key=b"k")
    trial.run_until_done(*flags)
    assert len(trial.dead_letters()) == 720
    (model,) = trial.inspect()
    assert (model["epoch"], model["seq"], trial.inspect(model["model"])["features"]) == (
        1,
        600,
        ["flow", "temp"],
    )


def test_events_can_be_limited_to_one_group(trial):
    window = {"first_seq": 0, "last_seq": 1}
    event = {"model": "m", "status": "started", "kind": "share", "summary": "s", "window": window}
    event |= {"id": "g/m/0/0", "epoch": 0, "episode": 0}
    trial.create(topic=trial.events_topic).send(
        [event | {"group": group} for group in "aba"], trial.events_topic
    )
    for variable, flags, groups in (("", (), "aba"), ("", ("--group", "b"), "b"), ("a", (), "aa")):
        shown = trial.eddyline("events", "--no-follow", "--json", *flags, EDDYLINE_GROUP=variable).stdout
        assert [json.loads(line)["group"] for line in shown.splitlines()] == list(groups)


def test_a_lasting_change_of_shape_is_loud(trial):
    trial.create().send([[1.0, float(i)] for i in range(600)])
    worker = trial.start()
    trial.wait_until_done(worker)
    trial.send([[1.0, 2.0, 3.0]] * 200)
    worker.wait_for_log("error " + f"{trial.topic}: records keep going to {trial.dead_letters_topic}")


def test_topics_are_created_with_the_right_settings_and_health_is_served(trial):
    workload = Workload(trial, 30_000, partitions=3)
    workload.send()
    worker = trial.start(*FLAGS, "--log-format", "json").wait_until_ready()
    trial.wait_until_done(worker)
    assert trial.kafka.config(trial.snapshot_topic)["cleanup.policy"] == "compact"
    outputs = trial.assignments_topic, trial.events_topic, trial.dead_letters_topic
    assert [trial.kafka.require(topic).partitions for topic in outputs] == [3, 1, 1]
    assert {trial.kafka.config(topic)["cleanup.policy"] for topic in outputs} == {"delete"}
    assert trial.kafka.config(trial.dead_letters_topic)["max.message.bytes"] == str(4 << 20)
    assert worker.get("/healthz") == (200, "ok\n")
    worker.wait_until(lambda: worker.metric("eddyline_drift_events_total", status="started"), "an event")
    worker.wait_until(lambda: worker.metric("eddyline_lag_records") == 0, "the lag to go")
    assert worker.metric("eddyline_chunks_tested_total") > 100
    assert worker.metric("eddyline_clusters", model=trial.topic) >= 3
    worker.stop()
    assert json.loads(worker.log.splitlines()[-1])["message"] == "stopped"
    verdict, events = check(workload)
    assert verdict and events


def test_a_clean_stop_leaves_no_journal(trial):
    def journal():
        live = {message.key(): message.value() for message in trial.messages(trial.snapshot_topic)}
        return [key for key, value in live.items() if value and b"/journal/" in key]

    workload = Workload(trial, 6000, partitions=3)
    workload.send(3000)
    worker = trial.start(*FLAGS, "--model-per", "key")
    trial.wait_until_done(worker)
    while not journal():
        workload.send(30)
        trial.wait_until_done(worker)
    worker.stop()
    assert journal() == []


def test_a_missing_input_topic_gets_one_line(trial):
    result = trial.eddyline("run")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"the topic {trial.topic} does not exist" in line
    assert trial.kafka.describe(trial.topic) is None


def test_the_paper_variant_runs_and_restarts(trial):
    workload = Workload(trial, 4000)
    for _ in range(2):
        workload.send(2000)
        trial.run_until_done(*FLAGS, "--variant", "paper")
    assert trial.inspect(trial.topic)["settings"]["variant"] == "paper"
    assert [a["seq"] for a in trial.assignments()] == list(range(3991))
