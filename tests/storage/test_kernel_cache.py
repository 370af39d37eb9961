"""Compiled kernels are kept between runs, but never outlive the source that they were made from."""

import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2",
    "unrelated.py": "NAME = 'a'",
    "steps.py": """
from typing import NamedTuple
from eddyline.compiled import step
from sample.constants import FACTOR

Pair = NamedTuple("Pair", [("left", int), ("right", int)])

@step
def scaled(pair):
    return FACTOR * pair.left
""",
    "kernels.py": """
from eddyline.compiled import kernel
from sample import steps

@kernel
def answer(pair):
    return steps.scaled(pair)
""",
}
PROGRAM = """
from sample import kernels, steps, unrelated
print(kernels.answer(steps.Pair(3, 5)), "cached" if kernels.answer.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "sample").mkdir()
    for name, text in FILES.items():
        (tmp_path / "sample" / name).write_text(text)
    return tmp_path / "sample"


def run(package, program=PROGRAM, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("HOME", "NUMBA_CACHE_DIR")}
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(
        command, cwd=package.parent, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_kernel_is_compiled_again_only_after_an_edit_to_a_file_that_it_imports(package):
    assert run(package).stdout == "6 compiled\n"
    edit(package / "unrelated.py", "'a'", "'b'")
    assert run(package).stdout == "6 cached\n"
    edit(package / "steps.py", "pair.left", "pair.right")
    assert run(package).stdout == "10 compiled\n"
    edit(package / "constants.py", "2", "7")
    assert run(package).stdout == "35 compiled\n"
    edit(package / "steps.py", "Pair", "Couple")
    assert run(package, PROGRAM.replace("Pair", "Couple")).stdout == "35 compiled\n"


def test_kernels_run_where_no_folder_can_be_written_to(package):
    # A file in each folder's place stops root too, which permissions would not.
    (package / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    done = run(package, HOME=blocked, XDG_CACHE_HOME=blocked)
    assert done.stdout == "6 compiled\n"
    assert "NUMBA_CACHE_DIR" in done.stderr
