"""The configuration file as an administrator meets it: --check, workers, devices and reloads."""

import errno
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from config.host import (  # noqa: F401
    ALICE,
    BOB,
    DEADLINE_S,
    PROGRAMS,
    eventually,
    host_fixture,
    ip,
)

CPUS = sorted(os.sched_getaffinity(0))
METRICS = "[daemon]\nmetrics = 127.0.0.1:0\n"


def gpudxd(*args):
    return subprocess.run(["gpudxd", *args], capture_output=True, text=True, timeout=DEADLINE_S)


def worker_cpus(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    names = {(task / "comm").read_text().strip(): int(task.name) for task in tasks}
    count = sum(name.startswith("worker/") for name in names)
    return [sorted(os.sched_getaffinity(names[f"worker/{i}"])) for i in range(count)]


@pytest.mark.parametrize("module", ["config", "policy", "topology"])
def test_module(module):
    assert subprocess.run([PROGRAMS / f"test-{module}"], timeout=DEADLINE_S).returncode == 0


def test_check_passes_the_example_in_the_docs_and_starts_nothing(tmp_path):
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    example = re.search(r"```ini\n(.*?)```", page, re.DOTALL)[1]
    example = example.replace("alice", "nobody").replace("group gpudx", "group daemon")
    file = tmp_path / "gpudxd.conf"
    file.write_bytes(re.sub(r"cpus = \S+", f"cpus = {CPUS[0]}", example).encode("utf-8-sig"))
    result = gpudxd("--check", "--config", file, "--socket", tmp_path / "socket")
    assert (result.returncode, result.stdout) == (0, f"{file}: ok\n"), result.stderr
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("check", [["--check"], []])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[user root]\r\nqueus = 1\r\n", ":2: there is no key 'queus'; did you mean 'queues'?"),
        (b"[device a]\ndriver = sokcet\n", ":2: driver: there is no driver 'sokcet'; did you mean"),
        (b"\n[user no-such-user]\n", ":2: there is no user 'no-such-user'"),
        (b"[group no-such-group]\n", ":1: there is no group 'no-such-group'"),
        (b"[user root]\n[user 0]\n", ":2: [user root] on line 1 is the same user"),
        ("[daemon]\n".encode("utf-16"), ":1: the file is in UTF-16"),
        ("[daemon]\n".encode("utf-16-be"), ":1: the file is in UTF-16"),
        (None, ": No such file or directory"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, check, content, words):
    file = tmp_path / "gpudxd.conf"
    if content is not None:
        file.write_bytes(content)
    result = gpudxd(*check, "--config", file, "--socket", tmp_path / "socket")
    assert result.returncode == 1
    assert f"{file}{words}" in result.stdout + result.stderr
    assert not (tmp_path / "socket").exists()


@pytest.mark.parametrize("check", [["--check"], []])
def test_a_cpu_that_the_daemon_may_not_use(tmp_path, check):
    file = tmp_path / "gpudxd.conf"
    file.write_text("[daemon]\ncpus = 1023\n")
    result = gpudxd(*check, "--config", file, "--socket", tmp_path / "socket")
    assert result.returncode == 1
    assert "[daemon] cpus lists 1023" in result.stdout + result.stderr


def test_listed_cpus_are_pinned(host):
    host.start(
        f"[daemon]\nworkers = 3\ncpus = {CPUS[0]}, {CPUS[-1]}\n"
        f"[device loop]\ndriver = socket\ninterface = lo\ncpus = {CPUS[-1]}\n"
    )
    assert worker_cpus(host.daemon) == [[CPUS[0]], [CPUS[-1]], [CPUS[0]], [CPUS[-1]]]


def test_options_win_over_the_file_and_unlisted_workers_float(host):
    host.start(
        "[daemon]\nworkers = 1\nmetrics = 127.0.0.1:9574",
        "--workers",
        2,
        "--metrics",
        "127.0.0.1:9575",
    )
    status = host.query("status")
    assert (status["metrics"], status["config"]) == ("127.0.0.1:9575", str(host.file))
    nodes = Path("/sys/devices/system/node").glob("node[0-9]*")
    whole = [[cpu for cpu in CPUS if (node / f"cpu{cpu}").exists()] for node in nodes] or [CPUS]
    assert [cpus in whole for cpus in worker_cpus(host.daemon)] == [True, True]


def test_a_configured_device_takes_its_interface_s_queues(host):
    host.start(
        "[daemon]\nworkers = 1\n[device fast0]\ndriver = socket\ninterface = v0\nworkers = 2\n"
        f"[user {ALICE}]\ndevices = kernel, fast0\n[user {BOB}]\n"
    )
    # The interface may come after the daemon.
    ip(
        "link add v0 type veth peer name v1",
        "address add 192.0.2.1/24 dev v0",
        "link set v0 up",
        "link set v1 up",
    )
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    rx = alice.do("rx", "udp://192.0.2.1:5000")
    alice.do("rx", "udp://0.0.0.0:5001?iface=v0")
    alice.do("tx", "udp://192.0.2.2:5000")
    alice.do("tx", "-", rx)
    alice.do("rx", "udp://127.0.0.1:5000")
    queues = host.query("queues")
    assert [queue["device"] for queue in queues] == ["fast0"] * 4 + ["kernel"]
    assert {queue["worker"] for queue in queues[:4]} == {1, 2}
    assert queues[4]["worker"] == 0
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"hello", ("192.0.2.1", 5000))
    assert alice.do("recv", rx) == 5

    rule = f"the device fast0 is not allowed: {host.file}:9: [user {BOB}] has the default, devices"
    assert rule in bob.fails(errno.EACCES, "rx", "udp://192.0.2.1:6000")
    assert rule in bob.fails(errno.EACCES, "rx", "udp://[::ffff:192.0.2.1]:6000")
    assert rule in bob.fails(errno.EACCES, "rx", "udp://0.0.0.0:6000?iface=v0")
    assert rule in bob.fails(errno.EACCES, "tx", "udp://192.0.2.2:6000")

    host.reload(host.file.read_text().replace("kernel, fast0", "kernel"))
    alice.fails(errno.EACCES, "recv", rx)
    assert [bool(queue["ended"]) for queue in host.query("queues")] == [True] * 4 + [False]


def test_a_bad_reload_keeps_the_old_rules(host):
    host.start(f"{METRICS}[user {ALICE}]\nports = 5000\n")
    alice = host.tenant(ALICE)
    assert host.metric("config_last_reload_successful") == 1

    host.hang_up(f"{METRICS}[user {ALICE}]\nports = 6000\nqeues = 1\n")
    complaint = f"{host.file}:5: there is no key 'qeues'"
    eventually(lambda: complaint in host.daemon.log())
    result = host.ctl("reload")
    assert result.returncode == 1 and complaint in result.stderr
    host.file.unlink()
    assert "No such file" in host.ctl("reload").stderr
    assert host.metric("config_last_reload_successful") == 0
    alice.do("rx", "udp://127.0.0.1:5000")
    host.tenant(ALICE).fails(errno.EACCES, "rx", "udp://127.0.0.1:6000")

    host.hang_up(f"{METRICS}[user {ALICE}]\nports = 5000, 6000\n")
    eventually(lambda: host.metric("config_last_reload_successful") == 1)
    alice.do("rx", "udp://127.0.0.1:6000")


def test_only_an_administrator_reloads(host):
    host.start(f"[user {ALICE}]\nports = 5000\n")
    host.file.write_text(f"[user {ALICE}]\nports = any\n")
    assert host.ctl("reload", uid=ALICE).returncode == 1
    host.tenant(ALICE).fails(errno.EACCES, "rx", "udp://127.0.0.1:6000")


def test_with_no_file_a_reload_changes_nothing(host):
    host.start(None)
    host.hang_up(f"[user {ALICE}]\n")
    assert "--config" in host.ctl("reload").stderr
    assert "with no --config" in host.actor(ALICE).fails(errno.EACCES, "connect", "a")


def test_workers_wait_for_a_restart_and_the_log_says_so(host):
    host.start("[daemon]\nworkers = 1\n")
    host.reload(f"[daemon]\nworkers = 1\n[user {BOB}]\n")
    assert "restart" not in host.daemon.log()
    host.reload(f"[daemon]\nworkers = 2\n[user {ALICE}]\n")
    assert "restart" in host.daemon.log()
    assert host.query("status")["workers"] == 1
    host.tenant(ALICE)


def test_the_last_of_many_reloads_wins(host):
    host.start(f"[user {ALICE}]\nports = none\n")
    alice = host.tenant(ALICE)
    for port in range(5000, 5050):
        # Renamed into place, since the daemon may be reading.
        (host.folder / "new").write_text(f"[user {ALICE}]\nports = {port}\n")
        (host.folder / "new").replace(host.file)
        host.daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: alice.attempt("rx", "udp://127.0.0.1:5049")[0] >= 0)
