"""The packages on a machine with systemd as PID 1. One boot serves all the tests; each starts with
the service running on its default configuration."""

import json
import shutil
import statistics

import debs
import numpy as np
import pytest
from machine import CONFIG, Machine, as_user, wait_for
from vm import Guest, GuestError, why_no_vm

pytestmark = [pytest.mark.compiler, pytest.mark.timeout(1200)]
UIDS = {"alice": 1001, "bob": 1002, "carol": 1003}
INSTALL = "dpkg -i debs/*.deb"


@pytest.fixture(scope="module")
def guest(prefix):
    if why_no_vm():
        pytest.skip(why_no_vm())
    debs.folder()
    with Guest(systemd=True) as booted:
        (booted.share / "debs").mkdir()
        for name in debs.NAMES:
            shutil.copy(debs.path(name), booted.share / "debs")
        for name in ("vm-traffic", "vm-freeze", "vm-sandbox", "cuda-model/libcuda.so.1"):
            shutil.copy(prefix / "libexec/gpudx-tests" / name, booted.share)
        booted.use_dpkg()
        booted.run(f"{INSTALL}; cp {CONFIG} default.conf", timeout=300)
        for user, uid in UIDS.items():
            booted.run(f"useradd -U -u {uid} {'' if user == 'carol' else '-G gpudx'} {user}")
        yield booted


@pytest.fixture
def machine(guest, request):
    failures = request.session.testsfailed
    made = Machine(guest)
    yield made
    for program in made.programs:
        program.stop()
    if request.session.testsfailed > failures:
        print(guest.run("journalctl -n 60 -o short-monotonic -u 'gpudx*'").stdout)
        guest.run(f"cp default.conf {CONFIG}; systemctl restart gpudxd.socket gpudxd")


@pytest.fixture
def report(guest, capsys):
    def show(cause, pauses):
        with capsys.disabled():
            print(f"\nPause after {cause} on {guest.accel}: median", end=" ")
            print(f"{statistics.median(pauses):.0f} ms of {pauses}", end=" ")

    return show


def test_installing_starts_the_service_without_privileges(machine):
    machine.run("systemctl start gpudxd")
    for unit in ("gpudxd.service", "gpudxd.socket"):
        assert machine.show("ActiveState", "UnitFileState", unit=unit) == ["active", "enabled"]
    mps = machine.show("ActiveState", "UnitFileState", unit="gpudx-mps.service")
    assert mps == ["inactive", "disabled"]

    status = machine.ctl("status")
    pid, text, restarts = machine.show("MainPID", "StatusText", "NRestarts")
    assert (status["pid"], restarts) == (int(pid), "0") and text
    lines = machine.run(f"cat /proc/{pid}/status").stdout.splitlines()
    process = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert set(process["Uid"]) == {machine.run("id -u gpudxd").stdout.strip()} != {"0"}
    assert process["CapBnd"] == process["CapEff"] == ["0" * 16]
    assert (process["NoNewPrivs"], process["Seccomp"]) == (["1"], ["2"])


def test_the_watchdog_hears_a_healthy_daemon(machine):
    before = machine.show("WatchdogTimestampMonotonic", "MainPID")
    wait_for(lambda: machine.show("WatchdogTimestampMonotonic") != before[:1], lambda: "no ping")
    assert machine.show("MainPID") == before[1:]


def test_a_connection_starts_the_service(machine):
    machine.run("systemctl stop gpudxd")
    assert machine.show("ActiveState", "Result") == ["inactive", "success"]
    assert machine.ctl("status", "alice")["pid"] == machine.pid()


def test_a_member_runs_the_demos_job(machine):
    serve = "gpudx-matmul serve udp://127.0.0.1:0 --heap 32M --expiry 100 --json"
    server = machine.start("alice", serve)
    url = json.loads(server.wait_while_running(server.lines)[0])["url"]
    (rx,) = (queue for queue in machine.ctl("queues")["queues"] if queue["direction"] == "rx")
    assert rx["burst_bytes"] == 32 << 20, "the sysctl.d file stands in for CAP_NET_ADMIN"

    random = np.random.default_rng(1)
    for m, k, n in [(16, 16, 16), (300, 77, 501)]:
        # Small integers, whose products float32 holds exactly.
        a, b = (random.integers(-9, 10, shape).astype(np.float32) for shape in [(m, k), (k, n)])
        np.save(machine.share / f"a{m}.npy", a)
        np.save(machine.share / f"b{m}.npy", b)
        call = f"gpudx-matmul call {url} a{m}.npy b{m}.npy --out /tmp/c.npy"
        machine.run(f"{as_user('alice')} {call}; cp /tmp/c.npy .")
        assert np.array_equal(np.load(machine.share / "c.npy"), a @ b)
    assert server.stop() == 0


def test_others_are_refused_with_a_reason(machine):
    tenant = machine.start("carol", "./vm-traffic outsider")
    assert tenant.wait() == 1
    assert tenant.tail().startswith("ended EACCES") and CONFIG in tenant.tail()


def test_users_cannot_see_or_evict_each_other(machine):
    alice, bob = machine.traffic("alice", "hers"), machine.traffic("bob", "his")
    ids = {tenant["user"]: tenant["id"] for tenant in machine.ctl("tenants")["tenants"]}
    assert set(ids) == {"alice", "bob"}
    for user, other in [("alice", "bob"), ("bob", "alice")]:
        assert [tenant["id"] for tenant in machine.ctl("tenants", user)["tenants"]] == [ids[user]]
        assert {queue["tenant"] for queue in machine.ctl("queues", user)["queues"]} == {ids[user]}
        for command in (f"evict {ids[other]}", "reload"):
            refused = machine.run(f"{as_user(user)} gpudxctl {command}", check=False)
            assert refused.returncode == 1 and refused.stderr

    machine.ctl(f"evict {ids['bob']}", "bob")
    assert bob.end_status() == "ECONNABORTED"
    alice.flow()
    alice.finish()


def test_a_good_reload_applies_and_a_bad_one_changes_nothing(machine):
    pid = machine.pid()
    alice, bob = machine.traffic("alice"), machine.traffic("bob")
    machine.configure("[user alice]\n[user carol]\n")
    machine.run("systemctl reload gpudxd")
    assert bob.end_status() == "EACCES"

    machine.configure("[user bob]\nqeues = 3\n")
    assert machine.run("systemctl reload gpudxd", check=False).returncode != 0
    said = [entry["MESSAGE"] for entry in machine.journal("-u gpudxd")]
    assert any(f"{CONFIG}:2" in message and "queues" in message for message in said), said
    machine.traffic("carol").finish()
    alice.flow()
    alice.finish()

    machine.run(f"cp default.conf {CONFIG}; systemctl reload gpudxd")
    assert machine.show("MainPID", "SubState") == [str(pid), "running"]


def test_the_journal_has_the_tenants_fields(machine):
    tenant = machine.traffic("bob", "'logged one'")
    (listed,) = machine.ctl("tenants")["tenants"]
    machine.ctl(f"evict {listed['id']}")
    entries = machine.journal("'GPUDX_TENANT_NAME=logged one'")
    expected = [str(listed["id"]), str(UIDS["bob"]), str(tenant.pid), "gpudxd.service"]
    fields = ["GPUDX_TENANT", "GPUDX_UID", "GPUDX_PID", "_SYSTEMD_UNIT"]
    assert entries and all([entry[name] for name in fields] == expected for entry in entries)


def test_the_sandbox_leaves_what_cuda_needs(machine):
    """With a model of libcuda and a terminal for a GPU, since the guest has neither."""
    machine.run(
        """
        mknod -m 666 /dev/nvidiactl c 4 9
        cp libcuda.so.1 /usr/lib
        mkdir -p /run/systemd/system/gpudxd.service.d
        printf '[Service]\\nExecStartPre=/share/vm-sandbox /dev/nvidiactl\\n' \\
            >/run/systemd/system/gpudxd.service.d/probe.conf
        systemctl daemon-reload
        """
    )
    try:
        machine.run("systemctl restart gpudxd")
        assert "cuda" in {device["driver"] for device in machine.ctl("devices")["devices"]}
    finally:
        machine.run(
            """
            rm -r /dev/nvidiactl /usr/lib/libcuda.so.1 /run/systemd/system/gpudxd.service.d
            systemctl daemon-reload
            """
        )


def stand_in(machine, program, body=""):
    """Puts a script in place of one of NVIDIA's programs. It notes its user and arguments."""
    (machine.share / program).write_text(f'#!/bin/sh\necho $(id -u) "$@" >>/tmp/{program}\n{body}')
    machine.run(f"install {program} /usr/bin")


def test_root_makes_the_gpu_nodes_once(machine):
    stand_in(machine, "nvidia-smi", "exit 9")
    stand_in(machine, "nvidia-modprobe", "exit 1")
    machine.run("systemctl restart gpudxd; systemctl restart gpudxd")
    calls = machine.run("cat /tmp/nvidia-{smi,modprobe}; rm /usr/bin/nvidia-{smi,modprobe}").stdout
    assert calls == "0 --list-gpus\n0 --unified-memory --create-nvidia-device-file=0\n"


def test_mps_starts_and_stops_its_control_daemon(machine):
    body = """cd "$CUDA_MPS_PIPE_DIRECTORY" || exit
    if [ "$1" = -d ]; then sleep 600 & echo $! >pid; else grep -qx quit && kill $(cat pid); fi"""
    stand_in(machine, "nvidia-cuda-mps-control", body)
    machine.run("systemctl start gpudx-mps")
    pid = machine.run("cat /run/gpudx-mps/pid").stdout.strip()
    assert machine.show("MainPID", "SubState", unit="gpudx-mps") == [pid, "running"]
    machine.run(
        """
        mkdir /run/systemd/system/gpudx-mps.service.d
        printf '[Service]\\nEnvironment=MPS_OPTIONS=-multiuser-server\\n' \\
            >/run/systemd/system/gpudx-mps.service.d/users.conf
        systemctl daemon-reload; systemctl restart gpudx-mps; systemctl stop gpudx-mps
        """
    )
    assert machine.show("Result", unit="gpudx-mps") == ["success"]
    calls = machine.run("cat /tmp/nvidia-cuda-mps-control").stdout
    assert calls == "0 -d\n0\n0 -d -multiuser-server\n0\n"


@pytest.mark.parametrize("fault", ["stuck worker", "stopped daemon"])
def test_the_watchdog_restarts(machine, fault):
    tenant, pid = machine.traffic("alice"), machine.pid()
    if fault == "stuck worker":
        thread = machine.run(f"grep -l ^worker /proc/{pid}/task/*/comm").stdout.split("/")[4]
        machine.start("root", f"./vm-freeze {thread}")
    else:
        machine.run(f"kill -STOP {pid}")
    machine.successor(pid)
    assert machine.journal("UNIT=gpudxd.service UNIT_RESULT=watchdog") != []
    tenant.flow()
    tenant.finish()
    machine.run("journalctl --rotate --vacuum-time=1us")


@pytest.mark.parametrize("rounds", [2, pytest.param(10, marks=pytest.mark.soak)])
def test_restarts_and_kills_lose_nothing(machine, report, rounds):
    tenants = [machine.traffic("alice"), machine.traffic("bob")]
    pauses = {"systemctl restart": [], "kill -9": []}
    pid = machine.pid()
    for _ in range(rounds):
        for cause, seen in pauses.items():
            machine.run(f"kill -9 {pid}" if cause == "kill -9" else "systemctl restart gpudxd")
            seen.append(max(tenant.flow() for tenant in tenants))
            old, pid = pid, machine.pid()
            assert pid not in (0, old)
    for tenant in tenants:
        tenant.finish()
    for cause, seen in pauses.items():
        report(cause, seen)


def test_twenty_kills_in_a_row_hit_no_start_limit(machine):
    """Each daemon dies as soon as systemd names it, which is often while it is resuming."""
    tenant = machine.traffic("alice")
    machine.run(
        """
        for i in {1..20}; do
            while pid=$(systemctl show -P MainPID gpudxd); [[ $pid == 0 || $pid == "$last" ]]; do
                :
            done
            sleep 0.$((i % 5))
            kill -9 $((last = pid))
        done
        """,
        timeout=300,
    )
    tenant.flow()
    tenant.finish()


def test_the_store_carries_over_1024_descriptors_and_then_empties(machine, report):
    def stored():
        return int(machine.show("NFileDescriptorStore")[0])

    machine.configure("[user alice]\nqueues = 1000\n")
    machine.run("systemctl reload gpudxd")
    tenant = machine.traffic("alice", idle_queues=350)
    assert stored() > 1024
    machine.run("systemctl restart gpudxd")
    report("a restart with 352 queues", [tenant.flow()])
    assert [queue["ended"] for queue in machine.ctl("queues")["queues"]] == [None] * 352
    tenant.finish()
    wait_for(lambda: stored() <= 2, stored)
    machine.run(f"cp default.conf {CONFIG}; systemctl reload gpudxd")


def test_an_upgrade_restarts_the_daemon_under_traffic(machine, report, tmp_path):
    (machine.share / "newer").mkdir()
    for name in debs.NAMES:
        debs.repack(name, "+1", machine.share / "newer", tmp_path)
    tenant, pid = machine.traffic("alice"), machine.pid()
    socket = machine.show("InvocationID", unit="gpudxd.socket")

    machine.run("dpkg -i newer/*.deb", timeout=300)
    assert machine.run("dpkg-query -Wf '${Version}' gpudxd").stdout.endswith("+1")
    old, pid = pid, machine.pid()
    assert pid != old
    assert machine.run(f"readlink /proc/{pid}/exe").stdout == "/usr/bin/gpudxd\n"
    assert machine.show("InvocationID", unit="gpudxd.socket") == socket
    report("an upgrade", [tenant.flow()])

    # A new daemon would refuse this file, and take the tenants with it.
    machine.configure("nonsense\n")
    said = machine.run(f"dpkg -i newer/gpudxd_*.deb; cp default.conf {CONFIG}", timeout=300).stderr
    assert f"{CONFIG}:1" in said and machine.pid() == pid
    tenant.flow()
    tenant.finish()


def test_stopping_ends_the_tenants_waits(machine):
    tenant = machine.traffic("alice")
    machine.run("systemctl stop gpudxd")
    assert tenant.end_status() in ("ESHUTDOWN", "ECONNRESET")
    machine.run("systemctl start gpudxd")
    assert machine.ctl("status")["tenants"] == 0


def test_purging_stops_and_removes_everything(machine):
    tenant = machine.traffic("alice")
    machine.run(f"dpkg --purge {' '.join(debs.NAMES)}", timeout=300)
    assert tenant.wait() == 1
    left = "find /etc /run/gpudx /usr/lib/systemd/system -name 'gpudx?*'; pgrep gpudxd || true"
    assert machine.run(left).stdout == ""


def test_the_harness_takes_no_failure_for_success(guest):
    """Last, since it ends the guest."""
    with pytest.raises(GuestError, match="ended with 1"):
        guest.run("false | true; true")
    assert guest.run("ls /sys/class/net").stdout == "lo\n"
    with pytest.raises(GuestError, match=r"(?s)the guest ended.*Kernel panic"):
        guest.run("echo c >/proc/sysrq-trigger")
