"""The proxy needs nothing but a compiler, so that a NIC's own processor can run it."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.mark.compiler
@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_the_proxy_builds_without_a_library(tmp_path, level):
    own_headers = output_of("cc", "-print-file-name=include")
    output_of(
        *("cc", "-std=c17", level, "-ffreestanding", "-fno-stack-protector", "-nostdinc"),
        *("-isystem", own_headers, "-I", ROOT, "-I", ROOT / "include"),
        *("-c", ROOT / "dataplane/rma/proxy.c", "-o", tmp_path / "proxy.o"),
    )
    assert "proxy_poll" in output_of("nm", "--defined-only", tmp_path / "proxy.o")
    assert output_of("nm", "--undefined-only", tmp_path / "proxy.o") == ""
