"""A short run of each fuzz target, from its seeds and past findings. See docs/testing.md."""

import os
import re
import subprocess
from pathlib import Path

import pytest

FUZZ = Path(__file__).parents[1] / "fuzz"

# A second or two each.
RUNS = {
    "blob": 5000,
    "capture": 1000,
    "chunked": 200,
    "config": 5000,
    "control": 80,
    "csr": 10_000,
    "datagram": 100_000,
    "formats": 600,
    "native": 400,
    "npy": 100_000,
    "relay": 1000,
    "ring": 5000,
    "slots": 5000,
    "stream": 40,
    "types": 3000,
    "url": 100_000,
}

pytestmark = pytest.mark.compiler


def test_every_target_is_run():
    sources = [path for path in FUZZ.glob("*.c") if "LLVMFuzzerTestOneInput" in path.read_text()]
    assert {path.stem for path in sources} == set(RUNS)


@pytest.mark.parametrize("target", RUNS)
def test_target(target, tmp_path):
    result = subprocess.run(
        [FUZZ / "run", target, "--", "-seed=1", f"-runs={RUNS[target]}", "-reload=0"],
        env={**os.environ, "GPUDX_CORPUS": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout[-6000:]
    runs, edges = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", result.stdout, re.MULTILINE).groups()
    assert int(runs) >= RUNS[target]
    assert int(edges) > 100, "the target is not instrumented, or gets nowhere"
