"""Runs this suite's cmocka programs: those in libexec/gpudx-tests named "rma-*"."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests"
PROGRAMS = sorted(path.name for path in FOLDER.glob("rma-*"))


def test_the_programs_are_installed():
    assert "rma-control" in PROGRAMS, f"not in {FOLDER}: build with -Dtests=true"


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, run_cmocka):
    run_cmocka(FOLDER / name)
