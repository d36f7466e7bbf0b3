"""The frames benchmark runs and checks its results. Speeds are never asserted."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# So little is sent that the buffers hold it, however slow the receiver is.
TINY = ["--seconds", "0.001", "--set", "repeats=1,trials=3,feed=1M,frame=256K,queues=2,ring=8M"]


@pytest.mark.parametrize("path", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_every_case_is_checked_and_stands_beside_its_floor(path):
    env = {key: value for key, value in os.environ.items() if key != "GPUDX_SOCKET"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    name = "frames" if path == "host" else "frames/[gpt]*"
    command = ["gpudx-bench", "--json", *TINY, name, *(["--host"] if path == "host" else [])]
    done = subprocess.run(command, env=env, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr.decode()

    result = json.loads(done.stdout)
    listed = set(subprocess.check_output([*command, "--list"], text=True).split())
    skipped = {case for case in listed if path == "host" and "pinned" in case}
    if not importlib.util.find_spec("spead2"):
        skipped |= {case for case in listed if "spead2" in case}
    assert result["machine"]["memory"] == path
    assert {entry["case"] for entry in result["skipped"]} == skipped
    assert {row["case"] for row in result["rows"]} == listed - skipped
    for row in result["rows"]:
        assert row["checked"] > 0
        assert row["value"] > 0
        assert row["beside"][0]["name"] in {"copy", "bare recvmmsg", "spead2"}
        assert row["beside"][0]["value"] > 0
