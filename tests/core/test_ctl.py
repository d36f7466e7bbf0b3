"""gpudxctl: against the real daemon, and against a scripted one for exact and odd replies."""

import contextlib
import errno
import json
import os
import pwd
import socket
import subprocess
import tempfile
import threading
import time

import pytest

DEADLINE_S = 20
# Field numbers in gpudx.proto.
HELLO, LIST_TENANTS = 2, 10
ERROR, DONE, STATUS, DEVICES, TENANTS, QUEUES = 2, 3, 8, 9, 10, 11


def ctl(path, *args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    env = {**os.environ, "GPUDX_SOCKET": str(path), "LC_ALL": "C"}
    return subprocess.run(
        ["gpudxctl", *args], env=env, encoding="utf-8", timeout=DEADLINE_S, **options
    )


def table(path, *args):
    result = ctl(path, *args)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def query(path, *args):
    return json.loads("\n".join(table(path, "--json", *args)))


def eventually(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def message(fields):
    """Encodes {number: value} as protobuf. A dict is a message, and a list a repeated field."""
    encoded = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(number << 3) + varint(value)
                continue
            data = message(value) if isinstance(value, dict) else value
            data = data.encode() if isinstance(data, str) else data
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


@contextlib.contextmanager
def scripted(*replies, requests=None):
    """Gives the path of a socket that answers one client with `replies`, then hangs up."""

    def serve():
        with listener.accept()[0] as client:
            client.settimeout(DEADLINE_S)
            for serial, reply in enumerate(replies, 1):
                request = client.recv(65536)
                if requests is not None:
                    requests.append(request)
                client.send(message({1: serial, **reply}))

    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        listener.settimeout(DEADLINE_S)
        listener.bind(f"{folder}/socket")
        listener.listen()
        server = threading.Thread(target=serve)
        server.start()
        yield f"{folder}/socket"
        server.join()


@pytest.fixture
def join(daemon):
    """join(name) connects a tenant that holds nothing."""
    with contextlib.ExitStack() as stack:

        def connect(name):
            tenant = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            tenant.settimeout(DEADLINE_S)
            tenant.connect(str(daemon.socket))
            tenant.send(message({1: 1, HELLO: {1: name}}))
            assert tenant.recv(65536)

        yield connect


@pytest.fixture
def receiver(daemon, prefix):
    command = [prefix / "libexec/gpudx-tests/example-receive", "udp://127.0.0.1:0"]
    with subprocess.Popen(
        command, env=daemon.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            eventually(lambda: query(daemon.socket, "queues")["queues"])
            yield process
        finally:
            process.kill()


def test_status_describes_the_daemon(start_daemon):
    daemon = start_daemon("--workers", 3)
    status = query(daemon.socket, "status")
    assert status.pop("uptime_s") < 600
    assert table(daemon.socket, "--version") == [f"gpudxctl {status.pop('version')}"]
    zeros = dict.fromkeys(["tenants", "queues", "regions", "host_bytes", "gpu_bytes"], 0)
    assert [(w["index"], w["queues"]) for w in status.pop("workers_load")] == [
        (i, 0) for i in range(3)
    ]
    nulls = dict.fromkeys(["metrics", "config"])
    assert status == {"pid": daemon.process.pid, "workers": 3, **nulls, **zeros}


def test_devices_has_a_gpu_or_says_why_not(daemon):
    result = query(daemon.socket, "devices")
    drivers = [device["driver"] for device in result["devices"]]
    assert "socket" in drivers
    assert ("cuda" in drivers) == (result["no_gpu"] is None)


def test_a_tenant_and_its_traffic_show(daemon, receiver):
    [tenant] = query(daemon.socket, "tenants")["tenants"]
    [queue] = query(daemon.socket, "queues")["queues"]
    assert (tenant["name"], tenant["pid"], tenant["queues"]) == ("example-receive", receiver.pid, 1)
    assert (tenant["uid"], tenant["user"]) == (os.getuid(), pwd.getpwuid(os.getuid()).pw_name)
    assert (queue["tenant"], queue["direction"], queue["ended"]) == (tenant["id"], "rx", None)

    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for size in (100, 1000, 948):
            sender.sendto(bytes(size), ("127.0.0.1", int(queue["url"].rsplit(":")[-1])))
    eventually(lambda: query(daemon.socket, "queues")["queues"][0]["bytes"] == 2048)
    row = table(daemon.socket, "queues")[1].split()
    assert row[2:5] == ["rx", queue["url"], "socket/host/staged/cpu"]
    assert row[-4:] == ["3", "2.0", "KiB", "0"]


def test_evict_ends_that_tenant_alone(daemon, receiver, join):
    join("bystander")
    victim = query(daemon.socket, "tenants")["tenants"][0]["id"]
    assert query(daemon.socket, "evict", str(victim)) == {"evicted": victim}
    assert receiver.wait(DEADLINE_S) == 1
    assert "evict" in receiver.stderr.read()
    assert [t["name"] for t in query(daemon.socket, "tenants")["tenants"]] == ["bystander"]

    again = ctl(daemon.socket, "evict", str(victim))
    assert (again.returncode, again.stdout) == (1, "")
    assert "tenant" in again.stderr


def test_a_list_longer_than_one_message_is_whole(daemon, join):
    names = [f"{i:064}" for i in range(900)]
    for name in names:
        join(name)
    assert [t["name"] for t in query(daemon.socket, "tenants")["tenants"]] == names


def test_socket_option_wins_over_the_environment(daemon, tmp_path):
    status = query(tmp_path / "absent", "status", "--socket", daemon.socket)
    assert status["pid"] == daemon.process.pid


def test_output_that_cannot_be_written_is_a_failure(daemon):
    with open("/dev/full", "w") as full:
        result = ctl(daemon.socket, "status", stdout=full)
    assert result.returncode == 1
    assert "cannot write" in result.stderr


def test_no_daemon():
    with tempfile.TemporaryDirectory() as folder:
        result = ctl(f"{folder}/absent", "--json", "status")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{folder}/absent: start gpudxd" in result.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "a command is needed"),
        (["stat\x1bus"], "unknown command 'stat?us'"),
        (["status", "now"], "takes no argument"),
        (["evict"], "takes one ID"),
        (["evict", "1", "2"], "takes one ID"),
        (["evict", "1x"], "'1x' is not an ID"),
        (["evict", str(2**64)], "is not an ID"),
        (["evict", "-1"], "unknown option '-1'"),
        (["--colour", "status"], "unknown option '--colour'"),
        (["status", "--socket"], "needs a path"),
        (["status", "--socket="], "needs a path"),
        (["status", "--count", "1"], "--count is only for top"),
        (["top", "--root", "/"], "--root is only for doctor"),
        (["top", "--count", "0"], "a whole number from 1"),
        (["top", "--interval"], "--interval needs a number"),
        (["top", "--interval", "0"], "0.01 to 86400 seconds"),
        (["top", "--interval", "nan"], "0.01 to 86400 seconds"),
        (["doctor", "--timeout", "2s"], "not '2s'"),
    ],
)
def test_wrong_usage(args, cause, tmp_path):
    result = ctl(tmp_path / "absent", *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_help_lists_the_commands(tmp_path):
    first_words = {line.split()[0] for line in table(tmp_path / "absent", "--help") if line}
    assert {
        "status",
        "devices",
        "tenants",
        "queues",
        "top",
        "evict",
        "reload",
        "doctor",
    } <= first_words


def test_status_table():
    status = {1: "1.2.3", 2: 77, 3: 90061, 4: 8, 5: 1, 6: 2, 7: 3, 8: 2**20 - 1, 9: 3 * 2**29}
    with scripted({STATUS: {**status, 10: "127.0.0.1:9000", 11: "/etc/g.conf"}}) as path:
        assert table(path, "status") == [
            "Version      1.2.3",
            "PID          77",
            "Uptime       1d01h",
            "Workers      8",
            "Tenants      1",
            "Queues       2",
            "Regions      3",
            "Host memory  1.0 MiB",
            "GPU memory   1.5 GiB",
            "Metrics      127.0.0.1:9000",
            "Config       /etc/g.conf",
        ]


def test_devices_table():
    with scripted({DEVICES: {1: {1: "any", 2: "socket", 3: "UDP", 4: 12}, 2: "no GPU"}}) as path:
        assert table(path, "devices") == [
            "NAME  DRIVER  QUEUES  DESCRIPTION",
            "any   socket      12  UDP",
            "",
            "no GPU",
        ]


def test_tenants_table_aligns_any_name():
    tenants = [
        {1: 1, 2: "電波望遠鏡", 3: 0, 4: 10, 5: 59, 8: 1023},
        {1: 2, 2: "cafe\u0301", 3: 0, 4: 200, 5: 61, 6: 2, 8: 1024},
        {1: 30, 2: b"\x1b[2J\xff%s", 3: 3999999999, 4: 3, 5: 3600, 7: 1, 9: 2**40},
    ]
    with scripted({TENANTS: {1: tenants}}) as path:
        assert table(path, "tenants") == [
            "ID  NAME        USER        PID    AGE  QUEUES  REGIONS     HOST      GPU",
            " 1  電波望遠鏡  root         10    59s       0        0   1023 B      0 B",
            " 2  cafe\u0301        root        200  1m01s       2        0  1.0 KiB      0 B",
            "30  ?[2J?%s     3999999999    3  1h00m       0        1      0 B  1.0 TiB",
        ]


COMMON = {2: 7, 5: "any", 6: "socket", 8: "staged", 9: "cpu", 12: 512}
DROPS = [{1: "ring_full", 2: 10}, {1: "too_large"}, {1: "kernel", 2: 2}]
BUSY = {11: 4, 13: 9, 14: 2**24, 15: 2**22, 19: 2**33, 20: 2**43, 21: DROPS}
THREE_QUEUES = [
    {**COMMON, 1: 1, 4: "udp://[::1]:5", 7: 1, 10: "no DMA", **BUSY},
    {**COMMON, 1: 2, 3: 1, 4: "udp://[::1]:6", 10: "no DMA"},
    {**COMMON, 1: 3, 3: 1, 4: "udp://[::1]:7", 18: {1: errno.EPROTO, 2: "a bad slot"}},
]


def test_queues_table_gives_causes_and_reasons():
    with scripted({QUEUES: {1: THREE_QUEUES[:1], 2: 1}}, {QUEUES: {1: THREE_QUEUES[1:]}}) as path:
        lines = table(path, "queues")
    assert [" ".join(line.split()) for line in lines] == [
        "ID TENANT DIR URL PATH SLOTS PACKETS BYTES DROPPED",
        "1 7 rx udp://[::1]:5 socket/gpu/staged/cpu [1] 9/512 8589934592 8.0 TiB"
        " 12: ring_full 10, kernel 2",
        "2 7 tx udp://[::1]:6 socket/host/staged/cpu [1] 0/512 0 0 B 0",
        "3 7 tx udp://[::1]:7 socket/host/staged/cpu ended 0 0 B 0",
        "",
        "[1] no DMA",
        "Queue 3 ended: a bad slot",
    ]


def test_queues_json_keys():
    with scripted({QUEUES: {1: THREE_QUEUES}}) as path:
        busy, _, ended = query(path, "queues")["queues"]
    assert busy == {
        "id": 1,
        "tenant": 7,
        "direction": "rx",
        "url": "udp://[::1]:5",
        "device": "any",
        "driver": "socket",
        "memory": "gpu",
        "data": "staged",
        "doorbell": "cpu",
        "why": "no DMA",
        "worker": 4,
        "slots": 512,
        "slots_used": 9,
        "fill": 0,
        "ring_bytes": 2**24,
        "burst_bytes": 2**22,
        "packets": 2**33,
        "bytes": 2**43,
        "dropped": 12,
        "drops": {"ring_full": 10, "too_large": 0, "kernel": 2},
        "ended": None,
        "link_down": False,
        "rma": None,
    }
    assert (ended["why"], ended["ended"]) == (
        None,
        {"errno": errno.EPROTO, "message": "a bad slot"},
    )


def test_each_page_starts_after_the_last_id():
    requests = []
    pages = {TENANTS: {1: [{1: 4}, {1: 9}], 2: 1}}, {TENANTS: {1: [{1: 12}]}}
    with scripted(*pages, requests=requests) as path:
        assert [t["id"] for t in query(path, "tenants")["tenants"]] == [4, 9, 12]
    assert requests[1] == message({1: 2, LIST_TENANTS: {1: 9}})


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({TENANTS: {2: 1}}, "does not advance"),
        ({TENANTS: {1: {1: 1}, 2: 1}}, "the daemon has gone"),
        ({DONE: {}}, "does not answer"),
        ({ERROR: {1: errno.EPERM, 2: "not\nyours"}}, "not?yours"),
    ],
)
def test_a_failure_prints_no_partial_result(reply, cause):
    with scripted(reply) as path:
        result = ctl(path, "--json", "tenants")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
