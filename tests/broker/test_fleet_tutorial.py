"""Follows docs/tutorial-fleet.md, with the test's own topic."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_tutorial_names_the_one_faulty_machine(trial, tmp_path):
    page = (ROOT / "docs/tutorial-fleet.md").read_text().replace("machines", trial.topic)
    page = page.replace("fleet.csv", str(tmp_path / "fleet.csv"))
    feed, run, events, listing, details, accept = map(str.split, re.findall(r"^eddyline (.*)", page, re.M))
    subprocess.run([sys.executable, ROOT / "examples/make_fleet.py", tmp_path / "fleet.csv"], check=True)

    trial.succeeds(*feed)
    worker = trial.start(*run[1:])
    trial.wait_until_done(worker)
    (event,) = trial.succeeds(*events).splitlines()
    assert f"{trial.topic}/key/m-7  started shifted" in event and "temp rose" in event
    assert len(trial.succeeds(*listing).splitlines()) == 21
    assert "temp rose" in trial.succeeds(*details)
    worker.wait_until(lambda: worker.metric("eddyline_drifting_models") == 1, "the gauges")
    assert {sample.labels.get("key") for sample in worker.samples()} == {None, "m-7"}
    assert "took effect" in trial.succeeds(*accept)
    assert [event["status"] for event in trial.events()] == ["started", "adopted"]
