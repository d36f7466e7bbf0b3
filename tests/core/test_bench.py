"""Every benchmark runs and checks its results. Speeds are never asserted."""

import json
import os
import shutil
import statistics
import subprocess
import sys

import pytest

QUICK = ["--seconds", "0.01", "--set", "repeats=1,tenants=20,window=256K,max_side=256"]
OWN_DAEMON = {key: value for key, value in os.environ.items() if key != "GPUDX_SOCKET"}


def bench(*args, env=OWN_DAEMON, program="gpudx-bench"):
    return subprocess.run(
        [program, *args], env=env, capture_output=True, text=True, timeout=120, check=False
    )


def measure(*args, env=OWN_DAEMON):
    done = bench("--json", *QUICK, *args, env=env)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["failures"] == []
    return result


@pytest.mark.parametrize("path", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["udp-rx", "udp-tx", "echo", "matmul", "fairness"])
def test_traffic_is_checked_and_stands_beside_a_baseline(name, path):
    result = measure(name, *(["--host"] if path == "host" else []))
    assert result["machine"]["memory"] == path
    listed = set(bench("--list", name).stdout.split())
    too_large = {case for case in listed if case.startswith(("matmul/1024", "matmul/4096"))}
    assert {entry["case"] for entry in result["skipped"]} == too_large
    assert {row["case"] for row in result["rows"]} == listed - too_large
    for row in result["rows"]:
        assert row["checked"] > 0
        assert row["value"] > 0
        assert row["beside"][0]["value"] > 0


@pytest.mark.parametrize("case", ["round-trip", "local"])
def test_rma_within_a_host_stands_beside_its_floor(case):
    (row,) = measure(f"rma/{case}", "--host")["rows"]
    assert row["checked"] > 0
    assert row["beside"][0]["value"] > 0


@pytest.mark.parametrize(
    "case", ["fabric-host", "peers", pytest.param("fabric-gpu", marks=pytest.mark.gpu)]
)
def test_puts_between_daemons_are_checked_and_stand_beside_a_baseline(case):
    rows = measure(f"rma/{case}", *([] if case == "fabric-gpu" else ["--host"]))["rows"]
    assert len(rows) == 2
    assert rows[0]["checked"] > 0
    assert rows[0]["value"] > 0
    assert rows[0]["beside"][0]["value"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("nic", ["mlx5", "efa"])
def test_wqes_are_checked_and_said_to_meet_no_nic(nic):
    rows = measure(f"direct/{nic}-*")["rows"]
    assert [row["figure"] for row in rows] == ["post", "gpudx::put"] * 3
    for row in rows:
        assert row["checked"] > 0
        assert row["beside"][0]["value"] > 0
        assert row["details"]["note"].startswith("no NIC")


@pytest.mark.parametrize("path", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_puts_on_a_named_device_say_who_rang(path):
    args = ["--device", "local", "--set", "wqe_blocks=2", "direct/device"]
    rate, latency = measure(*args, *(["--host"] if path == "host" else []))["rows"]
    assert rate["checked"] == 2 * 256 + 1
    assert rate["details"]["note"].startswith("driver local, doorbell cpu")
    assert latency["value"] > 0


def test_daemon_costs_are_all_reported():
    rows = {row["figure"]: row for row in measure("--host", "daemon")["rows"]}
    alone = ["no queues", "resident", "rx and tx"]
    among_tenants = ["join", "memory each", "idle", "control call", "neighbour"]
    assert list(rows) == alone + among_tenants
    assert rows["resident"]["value"] > 0
    assert rows["neighbour"]["checked"] > 0
    assert {rows[figure]["beside"][0]["name"] for figure in among_tenants} == {"with 2 tenants"}


@pytest.mark.parametrize("path", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_restarts_lose_nothing_and_leave_a_given_daemon_alone(path, daemon):
    args = ["--host", "restart"] if path == "host" else ["restart/gpu"]
    rows = measure(*args, env=daemon.env)["rows"]
    cases = ["restart/host", "restart/tenants"] if path == "host" else ["restart/gpu"]
    figures = [(case, f"{name} gap") for case in cases for name in ("SIGTERM", "SIGKILL")]
    assert [(row["case"], row["figure"]) for row in rows] == figures
    for row in rows:
        assert row["checked"] >= 200
        assert row["beside"][0]["value"] > 0
        assert "systemd" in row["details"]["note"]
    assert daemon.process.poll() is None


def test_mps_is_skipped_on_the_host_path():
    result = measure("--host", "mps")
    assert result["rows"] == []
    assert result["skipped"] == [{"case": "mps/echo", "why": "it needs a GPU"}]


@pytest.mark.gpu
def test_mps_stands_beside_one_tenant_and_time_slices():
    result = measure("mps")
    if not shutil.which("nvidia-cuda-mps-control"):
        assert "is not on PATH" in result["skipped"][0]["why"]
        return
    assert [row["figure"] for row in result["rows"]] == ["p50", "p99"]
    for row in result["rows"]:
        assert row["checked"] > 0
        assert [other["name"] for other in row["beside"]] == ["one alone", "without MPS"]


def test_figures_are_medians_and_verdicts_follow_from_them():
    rate, p50, p99 = measure("--host", "--set", "repeats=4", "udp-rx/64", "echo/64")["rows"]
    for figure in (rate, p50, rate["beside"][0]):
        assert len(figure["runs"]) == 4
        assert figure["value"] == pytest.approx(statistics.median(figure["runs"]), rel=1e-4)
    assert rate["target"]["limit"] == pytest.approx(0.85 * rate["beside"][0]["value"], rel=1e-4)
    assert rate["target"]["met"] == (rate["value"] >= rate["target"]["limit"])
    assert p50["target"]["limit"] == pytest.approx(4 + p50["beside"][0]["value"], rel=1e-4)
    assert p50["target"]["met"] == (p50["value"] <= p50["target"]["limit"])
    assert p99["target"] is None
    assert p99["value"] >= p50["value"]


def test_a_given_daemon_is_used_and_left_running(daemon):
    done = bench("--host", *QUICK, "udp-tx/1472-gso", env=daemon.env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].split()[:2] == ["udp-tx/1472-gso", "delivered"]
    assert daemon.process.poll() is None


def test_a_failed_case_fails_the_run_but_the_next_still_runs(tmp_path):
    env = {**OWN_DAEMON, "GPUDX_SOCKET": "/nonexistent/gpudxd.sock", "TMPDIR": str(tmp_path)}
    done = bench("--json", "--host", "echo", env=env)
    failures = json.loads(done.stdout)["failures"]
    assert done.returncode == 1
    assert [failure["case"] for failure in failures] == ["echo/64", "echo/1024"]
    assert "no daemon answers at /nonexistent/gpudxd.sock" in failures[0]["error"]
    assert list(tmp_path.iterdir()) == []


# Answers a product of side 16 with its last entry off by one.
WRONG_SERVER = """
import socket, struct
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 0))
print(f"serving udp://127.0.0.1:{server.getsockname()[1]}", flush=True)
while True:
    request, peer = server.recvfrom(65536)
    x = struct.unpack("<512f", request[48:])
    c = [sum(x[i + k] * x[256 + 16 * k + j] for k in range(16))
         for i in range(0, 256, 16) for j in range(16)]
    c[-1] += 1
    server.sendto(request[:4] + b"\\x81" + request[5:48] + struct.pack("<256f", *c), peer)
"""


def test_one_wrong_entry_fails_the_run(prefix, tmp_path):
    alone = shutil.copy(prefix / "bin/gpudx-bench", tmp_path)
    (tmp_path / "gpudx-matmul").write_text(f"#!{sys.executable}{WRONG_SERVER}")
    (tmp_path / "gpudx-matmul").chmod(0o755)
    env = {**OWN_DAEMON, "PATH": str(prefix / "bin"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    done = bench("--host", *QUICK, "matmul/16x1", env=env, program=alone)
    assert done.returncode == 1
    assert "a product of side 16 is wrong" in done.stderr


def test_a_missing_daemon_program_is_named(prefix, tmp_path):
    alone = shutil.copy(prefix / "bin/gpudx-bench", tmp_path)
    env = {**OWN_DAEMON, "PATH": str(tmp_path), "LD_LIBRARY_PATH": str(prefix / "lib")}
    done = bench("--host", "echo/64", env=env, program=alone)
    assert done.returncode == 1
    assert "cannot run gpudxd" in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["udp"], "nothing is called 'udp'"),
        (["--seconds", "nan"], "--seconds takes"),
        (["--set", "colour=1"], "no knob 'colour'"),
        (["--set", "ring=3G"], "ring takes a number"),
        (["--set", "blocks"], "blocks takes a number"),
        (["--set", "threads=48"], "multiple of 32"),
        (["--set", "wqe_ring=1000"], "a power of two"),
        (["--cpus", "0,0"], "--cpus takes"),
    ],
)
def test_wrong_usage(args, message):
    done = bench(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
