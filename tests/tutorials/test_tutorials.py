"""Runs the commands that the tutorials print, on a real broker."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from testkit.tools import ROOT, TOOLS, lacking
from testkit.trial import EDDYLINE


def commands(tutorial):
    """The arguments of each eddyline command, less the names that the trial sets as variables."""
    lines = re.findall(r"^eddyline (.*)$", (ROOT / "docs" / tutorial).read_text(), re.MULTILINE)
    return {line.split()[0]: shlex.split(re.sub(r" --(brokers|topic|group) \S+", "", line)) for line in lines}


def follow(trial, steps):
    trial.succeeds(*steps["feed"])
    worker = trial.run_until_done(*steps["run"][1:])
    return worker.log, trial.succeeds(*steps["events"], "--no-follow")


def share_of_examples(event, prefix):
    return np.mean([example["id"].startswith(prefix) for example in event["examples"]])


def test_model_inputs(trial, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "requests.jsonl").write_bytes(
        subprocess.check_output([sys.executable, ROOT / "examples" / "model_inputs.py"])
    )
    steps = commands("tutorial-model-inputs.md")
    log, shown = follow(trial, steps)

    assert "has 3 features" in log and "also watched: score" in log and "left out: email (personal)" in log
    assignments = trial.assignments()
    assert len({a["id"] for a in assignments}) == len(assignments) == 40_000
    assert len(trial.ends()) == 12 and trial.dead_letters() == []
    kiosks, country, flag = (event for event in trial.events() if event["status"] == "started")
    assert kiosks["segment"] == "features.channel = kiosk" and share_of_examples(kiosks, "kiosk-") == 1
    assert (country["kind"], country["features"][0]["value"]) == ("new_value", "UK")
    assert flag["features"][0]["name"] == "features.new_device"
    assert "features.session_seconds rose" in shown and "example.com" not in shown + log

    trial.succeeds(*steps["replay"])
    assert "features.session_seconds rose" in (tmp_path / "requests.html").read_text()


@pytest.fixture
def definitions(tmp_path, monkeypatch):
    """What the tutorial's first step makes."""
    if not (TOOLS / "definitions.jsonl").exists():
        lacking("embeddings of WordNet")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "definitions.jsonl").symlink_to(TOOLS / "definitions.jsonl")
    return tmp_path / "definitions.jsonl"


def replayed_events(*arguments):
    command = [*EDDYLINE, "replay", *arguments, "--events", "-"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def test_embeddings(trial, definitions):
    _, shown = follow(trial, commands("tutorial-embeddings.md"))
    [event] = [event for event in map(json.loads, shown.splitlines()) if event["status"] == "started"]
    assert event["kind"] == "appeared" and event["window"]["last_seq"] >= 8000
    assert share_of_examples(event, "food-") > 0.5
    explained = trial.succeeds("explain", event["id"], "--rows", "rows.jsonl")
    lines = definitions.read_text().splitlines()
    assert all(json.loads(lines[e["offset"]])["text"][:200] in explained for e in event["examples"])
    rows = definitions.with_name("rows.jsonl").read_text().splitlines()
    assert np.mean([json.loads(row)["record"]["subject"] == "food" for row in rows]) > 0.7


def test_a_steady_mix_of_subjects_gives_no_event(definitions):
    assert replayed_events(definitions, "--filter", "subject!=food") == []


def test_a_new_subject_that_is_also_a_category_is_one_episode(definitions):
    [event] = replayed_events(definitions)
    assert (event["kind"], event["features"][0]["value"]) == ("new_value", "food")


def test_1536_dimensions_as_float32(definitions):
    records = [json.loads(line) for line in definitions.read_text().splitlines()]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(1536, 384))).Q
    np.save("wide.npy", np.float32([record["embedding"] for record in records]) @ np.float32(rotation.T))
    [event] = [e for e in replayed_events("wide.npy", "--format", "float32") if e["status"] == "started"]
    assert event["kind"] == "appeared"
    assert np.mean([records[example["offset"]]["subject"] == "food" for example in event["examples"]]) > 0.5
