"""Runs every cmocka program: those in libexec/gpudx-tests whose names start with "test"."""

import os
import shlex
from pathlib import Path

import pytest

FOLDER = Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests"
PROGRAMS = sorted(path.name for path in FOLDER.glob("test[-_]*") if path.name != "test-gpu")


def test_the_programs_are_installed():
    assert PROGRAMS, f"nothing in {FOLDER}: build with -Dtests=true"


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, run_cmocka):
    run_cmocka(FOLDER / name)


@pytest.mark.gpu
def test_gpu(run_cmocka):
    """GPUDX_GPU_WRAPPER is a command to run it under: 'compute-sanitizer --error-exitcode 1'."""
    if not (FOLDER / "test-gpu").exists():
        pytest.skip("built without nvcc")
    wrapper = shlex.split(os.environ.get("GPUDX_GPU_WRAPPER", ""))
    run_cmocka(*wrapper, FOLDER / "test-gpu", timeout=400 if wrapper else 120)
