"""Each rule, and the walls between users, against the real daemon with real other uids."""

import os
import shutil
import socket
import subprocess
import time
from errno import EACCES, EADDRINUSE, EDQUOT, ENOENT
from types import SimpleNamespace

import pytest
from config.host import (  # noqa: F401
    ALICE,
    BOB,
    DEADLINE_S,
    LAB,
    PROGRAMS,
    STAFF,
    eventually,
    host_fixture,
)
from supervisor import supervise as supervise

MIB = 1 << 20
PACKET = 1024
BOTH = f"[user {ALICE}]\n[user {BOB}]\n"
METRICS = ("--metrics", "127.0.0.1:0")


def alice_has(*lines):
    """Her first rule is on line 2."""
    return "\n".join([f"[user {ALICE}]", *lines, f"[user {BOB}]\n"])


def rule(host, text):
    return f"{host.file}:2: [user {ALICE}] {text}"


def listener(port):
    """Hears the port on every address of the namespace, in both families."""
    receiver = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    receiver.bind(("::", port))
    receiver.settimeout(DEADLINE_S)
    return receiver


def assert_silent(receiver):
    receiver.setblocking(False)
    with pytest.raises(BlockingIOError):
        receiver.recv(PACKET)


def assert_receives(actor, queue, port):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"hello", ("127.0.0.1", port))
    assert actor.do("recv", queue) == 5


def test_a_user_is_served_by_name_or_by_any_group(host):
    host.start(
        f"[group {LAB}]\nports = 6000\n[group {STAFF}]\nports = 7000\n[user nobody]\n", *METRICS
    )
    assert f"{host.file} has no [user] section" in host.actor(ALICE).fails(EACCES, "connect", "a")
    assert "is not served" in host.ctl("status", uid=ALICE).stderr
    assert host.metric("refusals_total", rule="admission") == 2
    host.tenant(65534)
    host.tenant(0).do("rx", "udp://127.0.0.1:1")

    primary = host.tenant(ALICE, STAFF)
    both = host.tenant(ALICE, ALICE, *range(1000, 1300), STAFF, LAB)
    assert f":4: [group {STAFF}] ports" in primary.fails(EACCES, "rx", "udp://127.0.0.1:6000")
    assert f":2: [group {LAB}] ports" in both.fails(EACCES, "rx", "udp://127.0.0.1:7000")
    primary.do("rx", "udp://127.0.0.1:7000")
    both.do("rx", "udp://127.0.0.1:6000")


def test_the_daemon_s_own_user_is_an_administrator(host, prefix):
    own, path = 61000, host.folder / "socket"
    host.file.write_text(BOTH)
    os.chown(host.folder, own, own)
    host.daemon = SimpleNamespace(env={**os.environ, "GPUDX_SOCKET": str(path)})
    command = [shutil.copy(prefix / "bin/gpudxd", host.folder), "--config", host.file]
    with subprocess.Popen(command, env=host.daemon.env, user=own, group=own) as daemon:
        try:
            eventually(lambda: host.ctl("status").returncode == 0)
            host.tenant(ALICE).do("rx", "udp://127.0.0.1:5000")
            [tenant] = host.query("tenants", uid=own)
            assert host.ctl("reload", uid=own).returncode == 0
            assert host.ctl("evict", tenant["id"], uid=own).returncode == 0
            host.tenant(own).do("region", "host", 5 << 30)
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def test_ports(host):
    host.start(alice_has("ports = 319, 5000-5009"), *METRICS)
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    assert_receives(alice, alice.do("rx", "udp://127.0.0.1:319"), 319)
    for url in ["127.0.0.1:4999", "[::]:5010", "0.0.0.0:5010?share=on", "239.1.1.1:5010?iface=lo"]:
        assert rule(host, "ports = 319, 5000-5009") in alice.fails(EACCES, "rx", f"udp://{url}")
    assert "could pick any of 32768-60999" in alice.fails(EACCES, "rx", "udp://127.0.0.1:0")
    assert "the default, ports = 1024-65535" in bob.fails(EACCES, "rx", "udp://127.0.0.1:1023")
    bob.do("rx", "udp://127.0.0.1:0")
    assert host.metric("refusals_total", rule="ports") == 6
    assert len(host.query("queues")) == 2


def test_a_queue_s_own_destination(host):
    host.start(alice_has("destinations = 127.0.0.1:5000"), *METRICS)
    alice = host.tenant(ALICE)
    rx = alice.do("rx", "udp://[::]:6000")
    for to in ["127.0.0.1:5001", "127.0.0.2:5000", "[::1]:5000", "[::ffff:127.0.0.2]:5000"]:
        for source in [(), (rx,)]:
            sentence = alice.fails(EACCES, "tx", f"udp://{to}", *source)
            assert rule(host, "destinations = 127.0.0.1:5000") in sentence
    assert host.metric("refusals_total", rule="destinations") == 8


@pytest.mark.parametrize("from_rx", [False, True])
def test_each_packet_s_destination(host, from_rx):
    host.start(alice_has("destinations = 127.0.0.1:5000, [::]/0:5001"))
    alice = host.tenant(ALICE)
    source = [alice.do("rx", "udp://[::]:6000")] if from_rx else []
    tx = alice.do("tx", "udp://127.0.0.1:5000", *source)
    forbidden = [
        ("127.0.0.2", 5000),
        ("::1", 5000),
        ("0.0.0.0", 5000),
        ("127.0.0.1", 5001),
        ("::", 5001),
    ]
    with listener(5000) as first, listener(5001) as second:
        for peer in forbidden:
            alice.do("send", tx, 3, *peer)
            alice.do("send", tx, 1, "127.0.0.1", 5000)
            alice.do("send", tx, 1)
        alice.do("flush", tx)
        assert (alice.do("packets", tx), alice.do("refused", tx)) == (10, 15)
        assert [len(first.recv(PACKET)) for _ in range(10)] == [PACKET] * 10
        assert_silent(first)
        assert_silent(second)


def test_devices(host):
    host.start(alice_has("devices = none"))
    alice = host.tenant(ALICE)
    for direction in ["rx", "tx"]:
        assert rule(host, "devices = none") in alice.fails(
            EACCES, direction, "udp://127.0.0.1:5000"
        )


def test_queues_count_across_connections_and_come_back(host):
    host.start(alice_has("queues = 2"), *METRICS)
    first, second = host.tenant(ALICE), host.tenant(ALICE)
    request = ("tx", "udp://127.0.0.1:5000")
    first.do("rx", "udp://127.0.0.1:5000")
    second.fails(EADDRINUSE, "rx", "udp://127.0.0.1:5000")
    queue = second.do(*request)
    assert rule(host, "queues = 2") in first.fails(EDQUOT, *request)
    assert host.metric("refusals_total", rule="queues") == 1
    host.tenant(BOB).do(*request)

    second.do("close", queue)
    first.do(*request)
    second.fails(EDQUOT, *request)
    first.kill()
    for _ in range(2):
        eventually(lambda: second.attempt(*request)[0] >= 0)
    second.fails(EDQUOT, *request)


def test_host_memory_counts_rings_and_regions(host):
    host.start(alice_has("host_memory = 8M"))
    first, second = host.tenant(ALICE), host.tenant(ALICE)
    region = first.do("region", "host", 8 * MIB - 1)
    assert rule(host, "host_memory = 8 MiB") in second.fails(EDQUOT, "region", "host", 1)
    second.fails(EDQUOT, "rx", "udp://127.0.0.1:0")
    first.do("close", region)

    first.fails(EDQUOT, "rx", "udp://127.0.0.1:0", 8 * MIB)
    first.do("rx", "udp://127.0.0.1:0", 4 * MIB)
    second.fails(EDQUOT, "region", "host", 4 * MIB)
    first.kill()
    eventually(lambda: second.attempt("region", "host", 8 * MIB)[0] >= 0)


def test_gpu_memory_counts_whole_pages(host):
    model = {"LD_PRELOAD": str(PROGRAMS / "cuda-model/libcuda.so.1")}
    host.start(alice_has("gpu_memory = 5M"), env=model)
    first, second = host.tenant(ALICE), host.tenant(ALICE)
    region = first.do("region", "gpu", 1)
    second.do("region", "gpu", 1)
    assert rule(host, "gpu_memory = 5 MiB") in second.fails(EDQUOT, "region", "gpu", 1)
    assert host.query("status")["gpu_bytes"] == 4 * MIB
    second.do("region", "host", 8 * MIB)
    first.do("close", region)
    second.do("region", "gpu", 2 * MIB)


@pytest.mark.parametrize(
    ("limit", "request_"),
    [
        ("host_memory = 48M", ("region", "host", 16 * MIB)),
        ("queues = 3", ("rx", "udp://[::1]:0", 8 * MIB)),
    ],
)
def test_requests_at_once_share_one_quota(host, limit, request_):
    host.start(alice_has(limit))
    actors = [host.tenant(ALICE) for _ in range(8)]
    for actor in actors:
        actor.tell(*request_)
    assert sorted(actor.answer()[0] for actor in actors) == [-EDQUOT] * 5 + [0] * 3


def test_connections(host):
    host.start(alice_has("connections = 2"))
    first, _, third = host.tenant(ALICE), host.tenant(ALICE), host.actor(ALICE)
    assert rule(host, "connections = 2") in third.fails(EDQUOT, "connect", "a")
    host.tenant(BOB)
    first.kill()
    eventually(lambda: third.attempt("connect", "a")[0] == 0)
    host.actor(ALICE).fails(EDQUOT, "connect", "a")


def seconds_to_send(actors, packets):
    queues = [actor.do("tx", "udp://127.0.0.1:5000") for actor in actors]
    start = time.monotonic()
    for actor, queue in zip(actors, queues, strict=True):
        actor.tell("send", queue, packets)
    for actor, queue in zip(actors, queues, strict=True):
        assert actor.answer()[0] >= 0
        actor.do("flush", queue)
    seconds = time.monotonic() - start
    for actor, queue in zip(actors, queues, strict=True):
        assert actor.do("packets", queue) == packets
        actor.do("close", queue)
    return seconds


def test_the_send_rate_bounds_all_of_a_user_s_queues_and_drops_nothing(host):
    host.start(alice_has("send_rate = 4 MiB/s"), "--workers", 2)
    with listener(5000):
        # A second's worth, less what a burst may take.
        assert seconds_to_send([host.tenant(ALICE) for _ in range(4)], 1024) > 0.8


def test_coming_back_earns_no_new_burst(host):
    host.start(alice_has(f"send_rate = {5 * PACKET} bytes/s"))
    with listener(5000):
        start = time.monotonic()
        for _ in range(5):
            alice = host.tenant(ALICE)
            seconds_to_send([alice], 1)
            alice.kill()
            eventually(lambda: not host.query("tenants"))
        assert time.monotonic() - start > 0.7


def test_a_reload_changes_the_rate_of_open_queues(host):
    host.start(BOTH, "--workers", 1)
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    with listener(5000):
        tx = alice.do("tx", "udp://127.0.0.1:5000")
        host.reload(alice_has("send_rate = 100 bytes/s"))
        alice.tell("send", tx, 2000)
        seconds_to_send([bob], 2000)
        assert host.query("queues")[0]["packets"] < 300
        host.reload(alice_has("send_rate = 1 GB/s"))
        assert alice.answer()[0] >= 0
        alice.do("flush", tx)
        assert alice.do("packets", tx) == 2000


def test_a_reload_ends_only_the_queues_that_it_forbids(host):
    host.start(BOTH)
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    kept, lost = (alice.do("rx", f"udp://127.0.0.1:{port}") for port in (5000, 5001))
    from_kept, from_lost = (alice.do("tx", "udp://127.0.0.1:7000", rx) for rx in (kept, lost))
    to_barred = alice.do("tx", "udp://127.0.0.1:7001")
    bobs = bob.do("rx", "udp://127.0.0.1:5002")

    alice.tell("recv", lost)
    host.reload(alice_has("ports = 5000", "destinations = 127.0.0.1:7000"))
    assert alice.answer()[0] == -EACCES
    alice.fails(EACCES, "send", to_barred, 1)
    alice.fails(EACCES, "send", from_lost, 1)
    assert rule(host, "ports = 5000") in alice.fails(EACCES, "tx", "-", lost)
    assert_receives(alice, kept, 5000)
    assert_receives(bob, bobs, 5002)
    with listener(7000) as allowed, listener(7001) as barred:
        alice.do("send", from_kept, 1, "127.0.0.1", 7001)
        alice.do("send", from_kept, 1)
        assert allowed.recv(PACKET)
        assert_silent(barred)

    for queue in (from_lost, lost, to_barred):
        alice.do("close", queue)
    bob.do("rx", "udp://127.0.0.1:5001")
    assert host.query("status", uid=ALICE)["queues"] == 2


def test_a_reload_catches_a_queue_that_is_still_opening(host):
    host.start(BOTH)
    alice = host.tenant(ALICE)
    alice.tell("rx", "udp://127.0.0.1:5000", 256 * MIB)
    eventually(lambda: host.query("status")["host_bytes"])
    host.reload(alice_has("ports = none"))
    result, _ = alice.answer()
    assert result == -EACCES or alice.fails(EACCES, "recv", result)


def test_a_reload_drops_those_whom_it_no_longer_serves(host):
    host.start(f"[group {STAFF}]\n[user {BOB}]\n")
    alice, bob = host.tenant(ALICE, STAFF), host.tenant(BOB)
    rx = alice.do("rx", "udp://127.0.0.1:5000")
    host.hang_up(f"[user {BOB}]\n")
    alice.fails(EACCES, "recv", rx)
    assert "is not served" in alice.fails(EACCES, "rx", "udp://127.0.0.1:0")
    eventually(lambda: bob.attempt("rx", "udp://127.0.0.1:5000")[0] >= 0)
    assert [tenant["uid"] for tenant in host.query("tenants")] == [BOB]


def test_a_restart_applies_the_new_rules_and_keeps_the_charges(host, supervise):
    host.file.write_text(BOTH)
    service = supervise("--config", host.file)
    host.daemon = service
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    kept, lost = (alice.do("rx", f"udp://127.0.0.1:{port}") for port in (5000, 5001))
    from_kept, from_lost = (alice.do("tx", "-", rx) for rx in (kept, lost))
    alice.do("close", lost)
    bobs = bob.do("rx", "udp://127.0.0.1:5002")

    host.file.write_text(f"[user {ALICE}]\nports = 5000\nqueues = 3\ndestinations = none\n")
    service.restart()
    bob.fails(EACCES, "recv", bobs)
    assert_receives(alice, kept, 5000)
    alice.fails(EDQUOT, "tx", "-", kept)
    alice.fails(EACCES, "send", from_lost, 1)
    alice.do("send", from_kept, 1, "127.0.0.1", 5000)
    alice.do("flush", from_kept)
    assert alice.do("refused", from_kept) == 1


def test_one_user_cannot_fill_the_descriptor_store(host, supervise):
    host.file.write_text(BOTH)
    host.daemon = supervise("--config", host.file, store_max=40)
    alice = host.tenant(ALICE)
    # A quarter is 10 places: 2 for the connection, and 4 for each queue.
    queues = [alice.do("rx", "udp://127.0.0.1:0") for _ in range(2)]
    assert "quarter" in alice.fails(EDQUOT, "region", "host", MIB)
    host.tenant(BOB).do("rx", "udp://127.0.0.1:0")
    alice.do("close", queues[0])
    alice.do("region", "host", MIB)


def test_a_lower_quota_takes_nothing_away(host):
    host.start(BOTH)
    alice = host.tenant(ALICE)
    queues = [alice.do("rx", f"udp://127.0.0.1:{port}") for port in (5000, 5001)]
    host.reload(alice_has("queues = 1"))
    assert_receives(alice, queues[1], 5001)
    alice.do("close", queues[1])
    alice.fails(EDQUOT, "rx", "udp://127.0.0.1:0")
    alice.do("close", queues[0])
    alice.do("rx", "udp://127.0.0.1:0")


def test_one_user_cannot_see_or_evict_another(host):
    host.start(BOTH)
    alice, _ = host.tenant(ALICE), host.tenant(BOB)
    rx = alice.do("rx", "udp://127.0.0.1:5000")
    alice.do("region", "host", MIB)
    hers, his = host.query("tenants")

    assert [tenant["id"] for tenant in host.query("tenants", uid=BOB)] == [his["id"]]
    assert host.query("queues", uid=BOB) == []
    status = host.query("status", uid=BOB)
    assert [status[key] for key in ("tenants", "queues", "regions", "host_bytes")] == [1, 0, 0, 0]
    # The same answer as for a tenant that does not exist.
    assert f"no tenant {hers['id']}" in host.ctl("evict", hers["id"], uid=BOB).stderr
    assert_receives(alice, rx, 5000)
    assert host.ctl("evict", hers["id"], uid=ALICE).returncode == 0
    assert host.ctl("evict", his["id"]).returncode == 0
    assert host.query("tenants") == []


def test_one_user_cannot_name_another_s_queue_or_region(host):
    host.start(BOTH)
    alice, bob = host.tenant(ALICE), host.actor(BOB)
    rx = alice.do("rx", "udp://127.0.0.1:5000")
    alice.do("region", "host", MIB)
    [queue] = host.query("queues")
    for request in ["get_queue", "close_queue", "from"]:
        bob.fails(ENOENT, "name", request, queue["id"])
    for region in range(4):
        bob.fails(ENOENT, "name", "destroy_region", region)
    assert host.query("status")["regions"] == 1
    assert_receives(alice, rx, 5000)


@pytest.mark.parametrize("option", ["", "?share=on"])
def test_one_user_cannot_share_or_take_another_s_port(host, option):
    host.start(BOTH)
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    rx = alice.do("rx", f"udp://0.0.0.0:5000{option}")
    for address in ["0.0.0.0", "127.0.0.1", "[::]", "[::ffff:127.0.0.1]"]:
        for query in ["", "?share=on", "?iface=lo", "?share=on&iface=lo"]:
            bob.fails(EADDRINUSE, "rx", f"udp://{address}:5000{query}")
    assert_receives(alice, rx, 5000)

    # A tx queue keeps the port after its rx queue has closed.
    alice.do("tx", "-", rx)
    alice.do("close", rx)
    bob.fails(EADDRINUSE, "rx", "udp://0.0.0.0:5000?share=on")
