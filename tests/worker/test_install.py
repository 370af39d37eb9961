"""The built wheel, away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_the_demo_runs_from_the_wheel_alone_with_nothing_compiled_yet(tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "eddyline",
        "eddyline_worker",
    }

    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(site), "EDDYLINE_BROKERS": "127.0.0.1:1"}
    command = [sys.executable, "-m", "eddyline_worker", "demo"]
    demo = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    [event] = [line for line in demo.stdout.splitlines() if "started" in line]  # the rhythm is no event
    assert "wait_minutes rose" in event and "where app = kiosk" in event and " UTC, rows " in event
    assert list(site.glob("eddyline/**/*.nbi")), "the kernels were not cached in the installed copy"


def test_help_loads_no_heavy_library():
    probe = (
        "import sys; from eddyline_worker.cli import dispatch; dispatch._build_parser(); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "numba", "sklearn", "pyarrow", "confluent_kafka"} & set(loaded.split())
