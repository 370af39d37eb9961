"""Finds what `.ci/tools` installs. A test that lacks something skips, but in CI it fails."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("EDDYLINE_TEST_TOOLS") or Path.home() / ".cache" / "eddyline-tools")
ROOT = Path(__file__).parents[1]


def lacking(what, remedy="on Debian, `bash .ci/tools` provides it"):
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop(f"no {what}; {remedy}")


def program(name):
    return shutil.which(name) or shutil.which(name, path=TOOLS / name / "bin") or lacking(name)
