"""The published JSON Schemas, against what a worker and a replay really write."""

import json
import subprocess

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from testkit.tools import ROOT
from testkit.trial import EDDYLINE


def closed(schema):
    """Readers must allow new fields, but we must not send one that the schema leaves out."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {key: closed(value) for key, value in schema.items()} | extra


def check(name, messages):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(closed(schema))
    for message in messages:
        validator.validate(message)


def eventful_messages():
    """Two rows a message. A cluster moves and comes back, a feature goes missing, and a new group comes."""
    rng = np.random.default_rng(0)
    modes, at = rng.choice(2, 14_000, p=[0.8, 0.2]), np.arange(14_000)
    rows = rng.normal(size=(14_000, 3)) + 20 * modes[:, None]
    rows[(modes == 1) & (at >= 4000) & (at < 5500), 0] += 4
    rows[8000:9000:2, 1] = np.nan
    rows[12_000::10] += [60, -60, 0]
    ids = ["text", 7, None]
    return [{"id": ids[n % 3], "instances": pair} for n, pair in enumerate(rows.reshape(-1, 2, 3).tolist())]


def test_what_a_worker_publishes(trial):
    trial.create().send([*eventful_messages(), [1.5, 2.5, 3.5]])
    worker = trial.start().wait_until_ready()
    trial.wait_until_done(worker)
    trial.succeeds("reset", trial.topic)
    assignments, events = trial.assignments(), trial.events()
    assert {"shifted", "missing", "appeared"} <= {event["kind"] for event in events}
    assert {"started", "reverted", "dropped"} <= {event["status"] for event in events}
    assert assignments[0]["cluster"] is None and "row" in assignments[0] and "row" not in assignments[-1]
    check("cluster-assignment", assignments[::7])
    check("drift-event", events)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_what_a_replay_writes(tmp_path, variant):
    paths = {name: tmp_path / f"{name}.jsonl" for name in ("rows", "assignments", "events")}
    paths["rows"].write_text("\n".join(map(json.dumps, eventful_messages())))
    outputs = [f"--{name}={paths[name]}" for name in ("assignments", "events")]
    subprocess.run([*EDDYLINE, "replay", paths["rows"], "--variant", variant, *outputs], check=True)
    assignments, events = (paths[name].read_text().splitlines() for name in ("assignments", "events"))
    assert len(assignments) == 14_000 and events
    check("cluster-assignment", map(json.loads, assignments[::7]))
    check("drift-event", map(json.loads, events))
