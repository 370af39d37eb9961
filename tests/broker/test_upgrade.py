"""The real upgrade: release 0.1.0, taken from the git history, runs first, and today's worker goes on."""

import json
import os
import subprocess
import tarfile
from collections import Counter, defaultdict
from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest

from testkit.tools import ROOT, TOOLS, lacking
from testkit.workload import FLAGS

RELEASE = "433ec1d"
MACHINES = "calm", "hot", "pinned-hot", "pinned-calm"
HEAT = 6.0


@pytest.fixture(scope="module")
def released():
    """The variables that make a command run the release. It is kept, with the kernels that it compiles."""
    folder = TOOLS / f"release-{RELEASE}"
    if not folder.exists():
        archive = subprocess.run(
            ["git", "archive", RELEASE, "algorithms", "worker"], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            lacking(f"commit {RELEASE}", "run `git fetch --unshallow`")
        unpacked = TOOLS / f"unpacking-{os.getpid()}"
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(unpacked, filter="data")
        with suppress(OSError):  # another test process was first
            unpacked.rename(folder)
    return {"PYTHONPATH": f"{folder / 'algorithms'}{os.pathsep}{folder / 'worker'}"}


class Fleet:
    """Each machine has two modes, and reports once a second. A fault heats the rarer mode."""

    def __init__(self, trial):
        self.trial, self.rng, self.sent = trial.create(2), np.random.default_rng(0), 0

    def send(self, count, hot=()):
        producer = self.trial.producer()
        for second in range(self.sent, self.sent + count):
            for number, machine in enumerate(MACHINES):
                rare = self.rng.random() < 0.25
                temp, flow = self.rng.normal(
                    [50 + (30 + HEAT * (machine in hot)) * rare, 200 - 100 * rare], [1, 5]
                )
                value = json.dumps({"id": "rare" if rare else "usual", "temp": temp, "flow": flow})
                producer.produce(
                    self.trial.topic, value, machine, number % 2, timestamp=(1_700_000_000 + second) * 1000
                )
        assert producer.flush(60) == 0
        self.sent += count


def models(trial, **variables):
    listed = json.loads(trial.eddyline("inspect", "--json", **variables).stdout)
    return {model["model"].split("/")[-1]: model for model in listed}


def lasting_facts(model):
    episodes = [(e["id"], e["episode"], e["cluster"], e["kind"]) for e in model["open_episodes"]]
    return [model[key] for key in ("epoch", "seq", "offsets", "pinned", "n_clusters")], episodes


def usual_ids(assignments):
    """For each model and mode, the cluster id that most of its rows got."""
    counts = defaultdict(Counter)
    for assignment in assignments:
        counts[assignment["model"], assignment["id"]][assignment["cluster"]] += 1
    return {mode: clusters.most_common(1)[0][0] for mode, clusters in counts.items()}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_nothing_is_lost_in_an_upgrade(trial, released, ending):
    fleet, flags = Fleet(trial), (*FLAGS, "--model-per", "key")
    fleet.send(100)
    old = trial.start(*flags, **released)
    trial.wait_until_done(old, seconds=400)  # it may have to compile
    assert trial.eddyline("reset", f"{trial.topic}/key/calm", **released).returncode == 0
    fleet.send(4000)
    trial.wait_until_done(old)
    for machine in ("pinned-hot", "pinned-calm"):
        assert trial.eddyline("pin", f"{trial.topic}/key/{machine}", **released).returncode == 0
    fleet.send(600, hot=("hot", "pinned-hot"))
    for _ in range(5):  # small batches go to the journal
        trial.wait_until_done(old)
        fleet.send(4, hot=("hot", "pinned-hot"))
    trial.wait_until_done(old)
    getattr(old, ending)()

    stored = {message.key(): message.value() for message in trial.messages(trial.snapshot_topic)}
    assert stored[b"0/head#0"][4] == 1, "the release did not write this"
    assert any(value and b"/journal/" in key for key, value in stored.items()) == (ending == "kill")
    before, old_events, upgraded_at = models(trial, **released), trial.events(), fleet.sent
    assert [len(before[machine]["open_episodes"]) for machine in MACHINES] == [0, 1, 1, 0]
    assert [before[machine]["epoch"] for machine in MACHINES] == [1, 0, 0, 0]

    new = trial.start(*flags).wait_until_ready()
    assert {name: lasting_facts(model) for name, model in models(trial).items()} == {
        name: lasting_facts(model) for name, model in before.items()
    }
    assert trial.events() == old_events

    # The old faults end and a new one begins at once. Only a reference from before the upgrade can tell.
    fleet.send(2000, hot=("pinned-calm",))
    trial.wait_until_done(new)
    new.stop()
    told = {
        m: [e for e in trial.events()[len(old_events) :] if e["model"].endswith(f"/{m}")] for m in MACHINES
    }
    assert [[event["status"] for event in told[m]] for m in MACHINES] == [
        [],
        ["reverted"],
        ["reverted"],
        ["started"],
    ]
    for machine in ("hot", "pinned-hot"):
        assert told[machine][0]["episode"] == before[machine]["open_episodes"][0]["episode"]
    assert told["pinned-calm"][0]["features"][0]["name"] == "temp"
    assert len({event["id"] for event in trial.events()}) == len(trial.events())

    assignments = trial.assignments()
    assert len({(a["partition"], a["offset"]) for a in assignments}) == len(assignments) == 4 * fleet.sent
    for machine, model in models(trial).items():
        own = [a["seq"] for a in assignments if (a["model"], a["epoch"]) == (model["model"], model["epoch"])]
        assert own == list(range(model["seq"]))
        assert (model["epoch"], model["pinned"]) == (before[machine]["epoch"], machine.startswith("pinned"))
    steady = [a for a in assignments if a["id"] == "usual" or a["model"].endswith("/calm")]
    earlier = usual_ids(a for a in steady if upgraded_at - 500 <= a["offset"] // 2 < upgraded_at)
    assert earlier == usual_ids(a for a in steady if a["offset"] // 2 >= upgraded_at) and len(earlier) == 5
