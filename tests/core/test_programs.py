"""Runs every cmocka program: those in libexec/gpudx-tests whose names start with "test"."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests"
PROGRAMS = sorted(path.name for path in FOLDER.glob("test[-_]*") if path.name != "test-gpu")


def run(command, timeout):
    # The output is not captured here, so that pytest shows it even after a timeout.
    assert subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout).returncode == 0


def test_the_programs_are_installed():
    assert PROGRAMS, f"nothing in {FOLDER}: build with -Dtests=true"


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, capfd):
    run([FOLDER / name], timeout=120)
    output = "".join(capfd.readouterr())
    print(output)
    if skipped := set(re.findall(r"^\[  SKIPPED \] (\w+)$", output, re.MULTILINE)):
        pytest.skip(f"the rest passed, but this host cannot run {', '.join(sorted(skipped))}")


@pytest.mark.gpu
def test_gpu():
    """GPUDX_GPU_WRAPPER is a command to run it under: 'compute-sanitizer --error-exitcode 1'."""
    if not (FOLDER / "test-gpu").exists():
        pytest.skip("built without nvcc")
    wrapper = shlex.split(os.environ.get("GPUDX_GPU_WRAPPER", ""))
    run([*wrapper, FOLDER / "test-gpu"], timeout=400 if wrapper else 120)
