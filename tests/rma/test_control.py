"""RMA queues as an administrator meets them: drivers, policy, restarts and reports."""

import contextlib
import ctypes
import os
import shutil
import signal
import socket
import struct
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from errno import (
    EACCES,
    EBADMSG,
    ECONNREFUSED,
    EDQUOT,
    EHOSTUNREACH,
    EKEYREVOKED,
    ENETRESET,
    EPERM,
    EPROTONOSUPPORT,
    ERANGE,
)
from pathlib import Path

import pytest

pytest.importorskip("prometheus_client")

from control_tenant import ALL, GET, LIB, PUT, U64, Tenant, call, made
from service.config.host import eventually, host_fixture  # noqa: F401
from service.supervisor import supervise as supervise

METRICS = "[daemon]\nmetrics = 127.0.0.1:0\n"
NET = "[device net]\ndriver = fabric\nprovider = tcp\naddress = 127.0.0.1\n"


@pytest.fixture
def tenant():
    with contextlib.ExitStack() as stack:

        def join(daemon):
            one = Tenant(daemon.socket)
            stack.callback(one.leave)
            return one

        yield join


@contextlib.contextmanager
def refused(code, words):
    with pytest.raises(OSError) as caught:
        yield
    assert (caught.value.errno, words in caught.value.strerror) == (code, True), caught.value


def two(tenant, daemon, *args, **options):
    a, b = (tenant(daemon).open(*args, **options) for _ in "ab")
    a.pair(b)
    return a, b


def edited(blob, at, layout, *values):
    body = bytearray(blob[:252])
    struct.pack_into(layout, body, at, *values)
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def test_blobs_are_as_the_manual_says(daemon, tenant):
    a, b = tenant(daemon).open(size=1000), tenant(daemon).open()
    a.offer()
    of_a, of_b = a.offer(), b.offer()
    a.connect(of_b)
    b.connect(of_a)
    key = a.export(GET | PUT)
    head = struct.Struct("<4sHH16s")
    assert of_a == edited(
        head.pack(b"GDXR", 1, 1, b"local") + bytes(228), 24, "<Q16sI", 1, of_a[32:48], 1
    )
    assert key == edited(
        head.pack(b"GDXR", 1, 2, b"local") + bytes(228),
        24,
        "<8s8s8sQI",
        *(key[24:32], of_a[32:40], of_b[32:40], 1000, GET | PUT),
    )
    assert of_a[32:48] != of_b[32:48]


def test_edited_blobs_gain_nothing(daemon, tenant):
    a, b = two(tenant, daemon, size=1000)
    for at, layout, value, code, words in [
        (4, "<H", 2, EPROTONOSUPPORT, "version 2"),
        (8, "16s", b"verbs", EPROTONOSUPPORT, "driver 'verbs'"),
        (48, "<Q", 0, EBADMSG, "impossible"),
        (48, "<Q", 2**40 + 1, EBADMSG, "impossible"),
        (56, "<I", 15, EBADMSG, "impossible"),
    ]:
        with refused(code, words):
            b.take(edited(a.export(ALL), at, layout, value))

    for key, offset, code in [
        (edited(a.export(GET), 56, "<I", ALL), 0, EPERM),
        (edited(a.export(ALL), 48, "<Q", 2**20), 1000, ERANGE),
        (edited(a.export(ALL), 24, "<Q", a.mine), 0, EKEYREVOKED),
    ]:
        with refused(code, "peer 0"):
            b.put(b.take(key) + offset, 1)
        call("rma_recover", b.q, None)
    assert (any(a.words), a.status()) == (False, 0)

    address = a.offer()
    b.offer()
    with refused(ECONNREFUSED, "no queue of this daemon offers"):
        b.connect(edited(address, 40, "<Q", 0))


def check(program, folder, text):
    (folder / "conf").write_text(text)
    command = [program, "--check", "--config", folder / "conf"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert result.returncode == (not result.stdout.endswith(": ok\n"))
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[device a]\nProvider = tcp\ndriver = fabric\naddress = ::1\n", ": ok"),
        ("[device a]\ndriver = fabric\n", ":1: [device a]: the provider 'tcp' needs"),
        (NET.replace("tcp", "EFA"), "an EFA device has no IP address"),
        (NET + f"buffers = -{2**64 - 8}\n", "is not a power of two"),
        (NET + "providr = tcp\n", ":5: there is no key 'providr'; did you mean 'provider'?"),
        (NET + "provider = efa\n", ":5: provider is already set on line 3"),
        (NET.replace("127.0.0.1", "here"), ":4: address: "),
        (NET.replace("tcp", ""), ":3: provider has no value"),
        (NET.replace("tcp", "x" * 256), ":3: provider: a value has 255 bytes at most"),
        (NET + "[device b]\ndriver = socket\nprovider = tcp", ":7: there is no key 'provider'"),
        ("[device local]\n", ":1: the device 'local' is built in"),
    ],
)
def test_a_driver_checks_its_own_keys(tmp_path, text, words):
    assert words in check("gpudxd", tmp_path, text)


def test_a_plug_in_is_found_beside_the_daemon_and_only_if_named(prefix, tmp_path, daemon):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").mkdir()
    for library in prefix.glob("lib/*.so*"):
        (tmp_path / "lib" / library.name).symlink_to(library)
    program = shutil.copy(prefix / "bin/gpudxd", tmp_path / "bin")
    plug_in = tmp_path / "lib/gpudx/fabric.so"
    assert f":2: driver: the driver 'fabric' is not installed: there is no {plug_in}" in check(
        program, tmp_path, NET
    )
    plug_in.parent.mkdir()
    plug_in.write_text("text")
    assert "cannot load the driver 'fabric'" in check(program, tmp_path, NET)
    assert ": ok" in check(program, tmp_path, "[daemon]\n")
    shutil.copy(prefix / "lib/libgpudx.so.0", plug_in)
    assert "is not a driver for gpudxd" in check(program, tmp_path, NET)
    shutil.copy(prefix / "lib/gpudx/fabric.so", plug_in)
    assert ": ok" in check(program, tmp_path, NET)
    with open(f"/proc/{daemon.process.pid}/maps") as maps:
        assert "fabric" not in maps.read()


def test_policy_picks_devices_and_judges_peers(host, tenant):
    host.start(NET + "[user 0]\ndevices = local\ndestinations = none\n")
    two(tenant, host.daemon)
    with refused(EACCES, "devices = local"):
        tenant(host.daemon).open("rma://net")
    host.reload(NET + "[user 0]\ndevices = any\ndestinations = 10.0.0.0/8\n")
    a, b = (tenant(host.daemon).open(timeout_ms=1000) for _ in "ab")
    assert [q["url"] for q in host.query("queues")] == ["rma://local"] * 2 + ["rma://net"] * 2
    a.offer()
    for address in (b.offer(), edited(b.offer(), 52, "20s", b"")):
        with refused(EACCES, "destinations = 10.0.0.0/8"):
            a.connect(address)

    host.reload(NET + "[user 0]\ndevices = any\ndestinations = 127.0.0.1\n")
    a.pair(b)
    theirs = b.take(a.export(PUT))
    b.put(theirs, 1)
    host.reload(NET + "[user 0]\ndevices = any\ndestinations = none\n")
    with refused(EACCES, "destinations = none"):
        b.put(theirs, 2)
    with refused(EACCES, "destinations = none"):
        a.offer()
    eventually(lambda: [q["rma"]["peers"] for q in host.query("queues")] == [1, 1, 0, 0])
    assert a.words[0] == 1


def test_a_reload_takes_mappings_away(host, tenant):
    host.start("[user 0]\n")
    a, b = two(tenant, host.daemon)
    theirs = b.take(a.export(ALL))
    host.reload("[user 0]\ndevices = kernel\n")
    eventually(lambda: [q["rma"]["handles"] for q in host.query("queues")] == [1, 1])
    with refused(EACCES, "devices = kernel"):
        b.put(theirs, 1)
    assert a.words[0] == 0


def test_peers_and_handles_count_as_host_memory(host, tenant):
    host.start("[user 0]\n")
    a = tenant(host.daemon).open()
    held = host.query("status")["host_bytes"]
    host.reload(f"[user 0]\nhost_memory = {held + 2 * 4096 + 256}\n")
    a.offer()
    a.offer()
    with refused(EDQUOT, "host_memory"):
        a.offer()
    a.attach()
    with refused(EDQUOT, "host_memory"):
        a.attach()
    with refused(EDQUOT, "host_memory"):
        tenant(host.daemon).open()
    call("rma_disconnect", a.q, 0)
    a.offer()


def test_a_drivers_buffers_and_connections_count_as_host_memory(host, tenant):
    devices = NET + NET.replace("net", "big") + "fragment_kib = 4096\nbuffers = 128\n"
    host.start(devices + "[user 0]\ndevices = any\nhost_memory = 20M\n")
    with refused(EDQUOT, "host_memory"):
        tenant(host.daemon).open("rma://big")
    a = tenant(host.daemon).open("rma://net")
    held = host.query("status")["host_bytes"]
    assert held > 16 * 2**20
    a.offer()
    assert host.query("status")["host_bytes"] - held == 32 * 1024
    LIB.gpudx_queue_close(a.q)
    assert host.query("status")["host_bytes"] == 4096


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def test_silent_callers_go_with_their_queue(host, tenant):
    host.start(NET + "buffers = 4\n")
    other = two(tenant, host.daemon)
    theirs = other[0].take(other[1].export(PUT))
    other[0].put(theirs, 1)
    a = tenant(host.daemon).open()
    [port] = struct.unpack_from("<I", a.offer(), 52)
    before = descriptors(host.daemon)
    with contextlib.ExitStack() as stack:
        callers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 5)) for _ in range(40)
        ]
        eventually(lambda: descriptors(host.daemon) == before + 40)
        LIB.gpudx_queue_close(a.q)
        assert {caller.recv(1) for caller in callers} == {b""}
        assert descriptors(host.daemon) < before
    other[0].put(theirs, 2)


def test_a_peer_keeps_no_descriptor_of_a_queue_that_has_closed(daemon, tenant):
    a, b = tenant(daemon).open(), tenant(daemon)
    counts = set()
    for _ in range(3):
        a.pair(b.open())
        LIB.gpudx_queue_close(b.q)
        LIB.gpudx_region_destroy(b.region)
        counts.add(descriptors(daemon))
    assert len(counts) == 1


def test_drops_that_wait_for_a_stalled_peer_delay_nobody_else(host, tenant, start_daemon):
    for name in ("tcp_wmem", "tcp_rmem"):
        Path("/proc/sys/net/ipv4", name).write_text("4096 4096 4096")
    host.start(NET + "buffers = 4\nfragment_kib = 64\n")
    far = start_daemon("--config", host.file)
    target = tenant(far).open(size=2**18, timeout_ms=20000)
    senders = []
    for _ in range(20):
        one = tenant(host.daemon).open(size=2**18, timeout_ms=20000)
        one.pair(target)
        senders.append((one, one.take(target.export(PUT))))
        one.put(senders[-1][1], 1)

    far.process.send_signal(signal.SIGSTOP)
    for one, theirs in senders:
        one.post(theirs, 2**18)
    eventually(lambda: all(q["bytes"] > 2**18 for q in host.query("queues")))
    with ThreadPoolExecutor(len(senders)) as pool:
        drops = [pool.submit(call, "rma_drop", one.q, U64(one.mine)) for one, _ in senders]
        time.sleep(0.1)
        a, b = two(tenant, host.daemon, "rma://local")
        b.put(b.take(a.export(PUT)), 7)
        ended = [drop for drop in drops if drop.done()]
        far.kill()
    assert (a.words[0], ended, {drop.exception() for drop in drops}) == (7, [], {None})


def test_each_lost_peer_is_told_though_another_fault_stood(host, tenant):
    host.start("[user 0]\n")
    a, others = tenant(host.daemon).open(), [tenant(host.daemon).open() for _ in range(4)]
    places = []
    for other in others:
        a.pair(other)
        places.append(a.take(other.export(PUT)))
    with refused(ERANGE, "peer 0"):
        a.put(places[0] + 4096, 1)
    for queue in host.query("queues")[1:4]:
        assert host.ctl("evict", queue["tenant"]).returncode == 0
    # Its answer comes after it has read the goodbyes.
    others[3].put(others[3].take(a.export(PUT)), 1)
    call("rma_disconnect", a.q, 1)

    told = []
    while status := a.status():
        told.append((status, made(ctypes.c_uint32, "rma_recover", a.q).value))
    assert told == [(ERANGE, 0), (EHOSTUNREACH, 0), (EHOSTUNREACH, 2)]
    a.put(places[3], 1)


def test_the_send_rate_delays_puts_and_loses_no_peer(host, tenant):
    host.start("[user 0]\nsend_rate = 1 MiB/s\n")
    a, b = two(tenant, host.daemon, size=2**20, timeout_ms=500)
    theirs = b.take(a.export(PUT))
    start = time.monotonic()
    b.post(theirs, 2**20)
    eventually(lambda: host.query("queues")[1]["bytes"] == 2**20)
    b.put(theirs, 9)
    assert time.monotonic() - start > 0.9
    assert (a.words[0], a.status(), b.status()) == (9, 0, 0)


def test_a_queue_that_a_tenant_drops_faults_its_peer(host, tenant):
    host.start("[user 0]\n")
    a, b = two(tenant, host.daemon)
    assert host.ctl("evict", host.query("queues")[0]["tenant"]).returncode == 0
    eventually(lambda: b.status() == EHOSTUNREACH)
    assert a.status()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_ends_a_queue_and_keeps_its_regions(supervise, tenant, how):
    service = supervise()
    a, b = two(tenant, service)
    theirs = b.take(a.export(ALL))
    b.put(theirs, 5)
    service.restart(how)
    for one in (a, b):
        with refused(ENETRESET, "gpudx_queue_reopen"):
            one.offer()
        assert one.status() == ENETRESET
        call("queue_reopen", one.q)
        one.attach()
    a.pair(b)
    b.put(b.take(a.export(PUT)) + 8, 6)
    assert a.words[:2] == [5, 6]


def test_reports(host, tenant):
    host.start(METRICS + "[user 0]\n")
    a, b = two(tenant, host.daemon)
    theirs = b.take(a.export(PUT))
    for value in range(3):
        b.put(theirs, value)
    with refused(ERANGE, "offset 4096"):
        b.put(theirs + 4096, 1)

    row = host.query("queues")[1]
    assert (row["direction"], row["packets"], row["bytes"]) == ("rma", 3, 24)
    assert row["drops"] == {"discarded": 1}
    rma, labels = row["rma"], {"tenant": str(row["tenant"]), "queue": str(row["id"])}
    assert (rma["channels"], rma["peers"], rma["handles"]) == (1, 1, 2)
    assert {cause for cause, count in rma["faults"].items() if count} == {"range"}
    assert rma["fault"]["errno"] == ERANGE
    table = host.ctl("queues").stdout
    assert f"Queue {row['id']} has a fault: the bytes do not all lie" in table
    assert "1 peer" in table
    assert "\nrma " in host.ctl("top", "--count", 1, "--interval", 0.1).stdout
    for name, value in [("operations_total", 3), ("bytes_total", 24), ("peers", 1), ("stopped", 1)]:
        assert host.metric(f"queue_rma_{name}", **labels) == value

    call("rma_recover", b.q, None)
    assert host.query("queues")[1]["rma"]["fault"] is None
    assert host.metric("queue_rma_faults_total", cause="range", **labels) == 1
    assert host.metric("tenant_packets_total", tenant=labels["tenant"], direction="tx") == 0
    host.ctl("evict", row["tenant"])
    assert host.metric("device_rma_operations_total", device="local") == 3
    assert host.metric("device_rma_faults_total", device="local", cause="range") == 1
