"""inspect, reset, pin, accept and a reference file, on live workers."""

import numpy as np

from testkit.faulty_worker import PROGRAM
from testkit.trial import wait_for
from testkit.workload import FLAGS


def readings(count, heat=0.0, seed=0):
    rng = np.random.default_rng([seed, count])
    small = rng.random(count) < 0.2
    temp, flow = rng.normal(50 + (30 + heat) * small, 1), rng.normal(200 - 100 * small, 5)
    return [{"temp": t, "flow": f} for t, f in zip(temp.tolist(), flow.tolist(), strict=True)]


def test_an_operator_inspects_pins_accepts_and_resets(trial):
    trial.create().send(readings(600))
    worker = trial.start(*FLAGS)

    def after(rows):
        trial.send(rows)
        trial.wait_until_done(worker)
        return trial.inspect(trial.topic)

    assert (after([])["phase"], trial.inspect()[0]["warmup"]) == ("warming-up", 0.6)
    assert "took effect" in trial.succeeds("pin", trial.topic)
    model = after(readings(5400) + readings(12_000, heat=3))
    (episode,) = model["open_episodes"]  # a pinned reference never adopts it
    cluster = next(c for c in model["clusters"] if c["id"] == episode["cluster"])
    assert (model["pinned"], model["seq"], model["offsets"]) == (True, 18_000, {"0": 18_000})
    assert 79 < cluster["centre"]["temp"] < 84 and model["lineage"]
    assert episode["summary"] in trial.succeeds("inspect", trial.topic)

    trial.succeeds("accept", trial.topic)
    assert after(readings(4000, heat=3))["open_episodes"] == []
    assert after(readings(1000, heat=6))["open_episodes"]
    assert "epoch 1" in trial.succeeds("reset", trial.topic)
    model = after(readings(10))
    assert (model["epoch"], model["seq"], model["pinned"]) == (1, 10, False)
    assert [event["status"] for event in trial.events()] == ["started", "adopted", "started", "dropped"]

    unknown = trial.eddyline("reset", f"{trial.topic}/key/nobody")
    assert unknown.returncode == 2 and len(unknown.stderr.splitlines()) == 1


def test_a_command_waits_for_a_worker_survives_crashes_and_is_applied_once(trial):
    trial.create().send(readings(600))
    trial.run_until_done()
    for action in ("reset", "pin"):  # the second is meant for the epoch that the first ends
        queued = trial.eddyline(action, trial.topic, "--wait", "0")
        assert queued.returncode == 3 and "stays queued" in queued.stderr
    for step, epoch in (("after-offsets", 0), ("after-commit", 1)):
        doomed = trial.start(program=PROGRAM, FAULT=f"KILL:{step}:1")
        wait_for(lambda: not doomed.alive, "the crash")  # noqa: B023
        wait_for(lambda: trial.inspect(trial.topic)["epoch"] == epoch, "the commit to show")  # noqa: B023
    trial.send(readings(10))
    trial.run_until_done()
    model = trial.inspect(trial.topic)
    assert (model["epoch"], model["seq"], model["pinned"]) == (1, 10, False)
    answers = [m.value() for m in trial.messages(f"{trial.group}.{trial.topic}.commands")][2:]
    assert [b'"applied":true' in answer for answer in answers] == [True, False]


def test_a_stream_is_compared_with_a_training_file_from_its_first_chunk(trial, tmp_path):
    lines = [f"{row['flow']},yes,{row['temp']},{row['temp'] * 2}" for row in readings(3000)]
    (tmp_path / "train.csv").write_text("\n".join(["flow,label,temp,unused", *lines]))
    trial.create().send(readings(1000, heat=3))
    trial.run_until_done(*FLAGS, "--reference-file", tmp_path / "train.csv")
    (event,) = trial.events()
    assert event["features"][0]["name"] == "temp" and event["window"]["last_seq"] < 400
    assert trial.assignments()[0]["cluster"] is not None
    assert trial.inspect(trial.topic)["pinned"]


def test_a_slow_stream_closes_chunks_by_record_time(trial):
    rows = [row | {"at": 1_700_000_000 + i} for i, row in enumerate(readings(1600))]
    rows[1200]["at"], rows[1300]["at"] = 4_000_000_000, 1_000_000_000
    trial.create().send(rows)
    trial.run_until_done("--reference-size", "1000", "--time-field", "at", "--chunk-seconds", "60")
    assert 8 <= trial.inspect(trial.topic)["chunks_tested"] <= 11
    assert trial.events() == []
