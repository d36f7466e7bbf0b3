"""Runs test_lender.c."""

import os
from pathlib import Path


def test_lender(run_cmocka):
    run_cmocka(Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests/nic-lender")
