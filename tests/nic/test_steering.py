"""dpdk queues that own a hardware queue, on the NIC of tests/models/ethdev."""

import contextlib
import ctypes
import errno
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from service.restart.tenants import eventually, lib

from nic import crafted
from nic import wire as net
from nic.device import DEVICE, ON_GPU, Device, Queue, ethdev_model
from nic.wire import CABLE, FAR, GROUP, LINK, NEAR, url, wire_fixture  # noqa: F401

HERE = Path(__file__).parent
MS = 10**6


@pytest.fixture(name="start")
def start_fixture(wire, start_daemon, tmp_path):
    """start(the model's traits..., steering=, keys=, rules=)"""

    def start(*traits, steering="auto", keys="", rules=""):
        has_tap = "bifurcated" not in traits
        config = tmp_path / "gpudxd.conf"
        config.write_text(
            f"[device {DEVICE}]\ndriver = dpdk\nport = net_null0\ninterface = {LINK}\n"
            f"steering = {steering}\n{keys}\n{f'address = {NEAR[4]}/24' * has_tap}\n"
            f"[user root]\ndevices = {DEVICE}\n{rules}\n"
        )
        with wire.far():
            net.finish_checksums()
        env = ethdev_model(*traits, wire=CABLE if has_tap else LINK)
        with wire.behind_a_tap() if has_tap else contextlib.nullcontext():
            return Device("dpdk", start_daemon("--config", config, "--workers", 1, env=env), stack)

    with contextlib.ExitStack() as stack:
        yield start


def path(device, queue):
    report = device.report(queue)
    return report["data"], report["why"] or ""


def told(device, what):
    return device.daemon.log().count(f"ethdev model: {what}")


def assert_echoes(wire, rx, tx=None, payload=b"payload " * 100):
    far = wire.far_udp(FAR[4])
    far.sendto(payload, (NEAR[4], rx.port))
    assert rx.recv_from() == (payload, far.getsockname())
    if tx:
        tx.send_to(payload, far.getsockname())
        assert far.recv(2048) == payload
        tx.flush()


@contextlib.contextmanager
def stopped(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_the_nic_uses_the_rings_themselves_until_they_close(wire, start):
    device = start()
    rx = device.rx(url(NEAR[4], 5000))
    tx = device.tx(None, rx)
    assert path(device, rx) == path(device, tx) == ("direct", "")
    assert_echoes(wire, rx, tx)
    assert ctypes.string_at(rx.latest.data - 6, 2) == struct.pack(">H", 5000)
    assert rx.latest.data % 64 == 0
    assert (told(device, "mapped host"), told(device, "unmapped")) == (2, 0)
    tx.close()
    rx.close()
    eventually(lambda: told(device, "unmapped") == 2)
    assert told(device, "started") == 1


@pytest.mark.parametrize(
    ("traits", "steering", "rx_why", "tx_why"),
    [
        ([], "off", "steering = off", "steering = off"),
        (["static"], "auto", "cannot set up a queue while it runs", ""),
        (["no-flows"], "restart", "refuses a flow rule for 10.0.0.1:5000: it has none", ""),
        (["fussy"], "auto", "cannot start a queue on the ring", ""),
        ([], "auto\nshared_queues = 2", "RSS could bring it others' packets", ""),
        (["no-checksums"], "auto", "", "cannot make UDP checksums"),
    ],
)
def test_what_a_port_lacks_is_named(wire, start, traits, steering, rx_why, tx_why):
    device = start(*traits, steering=steering)
    rx = device.rx(url(NEAR[4], 5000))
    tx = device.tx(None, rx)
    for queue, why in [(rx, rx_why), (tx, tx_why)]:
        data, reason = path(device, queue)
        assert (data, why in reason) == ("staged" if why else "direct", True)
    assert_echoes(wire, rx, tx)
    assert (told(device, "started"), told(device, "sent filler")) == (1, not tx_why)


def test_a_port_that_frees_when_asked_sends_no_filler(wire, start):
    device = start("cleans")
    rx = device.rx(url(NEAR[4], 5000))
    tx = device.tx(None, rx)
    assert_echoes(wire, rx, tx)
    assert (path(device, tx), told(device, "sent filler")) == (("direct", ""), 0)


def test_a_rule_that_outlives_its_queue_ends_the_port(wire, start):
    device = start("sticky")
    leaver, other = (device.rx(url(NEAR[4], port)) for port in (5000, 5001))
    leaver.close()
    with pytest.raises(OSError, match=rf"Errno {errno.EIO}\]"):
        other.recv()


def test_queues_past_the_hardwares_and_small_rings_are_sorted(wire, start):
    device = start()
    small = Queue(lib().gpudx_rx_open, device.first, url(NEAR[4], 4999), ring_bytes=256 << 10)
    assert "ring_bytes holds" in path(device, small)[1]
    queues = [device.rx(url(NEAR[4], 5000 + number)) for number in range(8)]
    assert "all 7 spare hardware queues" in path(device, queues[-1])[1]
    for rx in [small, *queues]:
        assert_echoes(wire, rx)
    queues[0].close()
    eventually(lambda: told(device, "unmapped") == 2)
    assert path(device, device.rx(url(NEAR[4], 6000))) == ("direct", "")


@pytest.mark.parametrize("side", ["static", "bifurcated"])
def test_a_restart_brings_everyone_elses_queues_back(wire, start, side):
    device = start("static", side, steering="restart")
    steady = device.rx(url(NEAR[4], 5000))
    back, shared = device.tx(None, steady), device.rx(url(NEAR[4], 5001, "?fanout=on"))
    for _ in range(3):
        visitor = device.rx(url(NEAR[4], 5002))
        assert path(device, visitor) == ("direct", "")
        for rx in (visitor, shared):
            assert_echoes(wire, rx)
        assert_echoes(wire, steady, back, b"short")
        unmapped = told(device, "unmapped")
        visitor.close()
        eventually(lambda unmapped=unmapped: told(device, "unmapped") > unmapped)
    assert told(device, "started") == 8


def test_jumbo_frames_lap_the_ring(wire, start):
    for end in (contextlib.nullcontext(), wire.far()):
        with end:
            net.change_link(net.IFLA_MTU, struct.pack("I", 9000))
    device, far = start(keys="mtu = 9000"), wire.far_udp(FAR[4])
    rx = device.queue(lib().gpudx_rx_open, device.first, url(NEAR[4], 5000), ring_bytes=2 << 20)
    tx = device.tx(url(*far.getsockname()), max_packet=9000)
    assert path(device, rx) == path(device, tx) == ("direct", "")
    for number in range(30):
        burst = [random.Random(8 * number + each).randbytes(9000 - 28) for each in range(8)]
        for payload in burst:
            far.sendto(payload, (NEAR[4], 5000))
        for payload in burst:
            tx.send(rx.recv())
            assert far.recv(9000) == payload


def test_sharers_get_flows_by_rss(wire, start):
    device = start()
    sharers = [device.rx(url(NEAR[4], 5000, "?share=on")) for _ in range(3)]
    senders = [wire.far_udp(FAR[4], 4000 + number) for number in range(6)]

    def shares():
        taken = [[] for _ in sharers]

        def have_all():
            for mine, rx in zip(taken, sharers, strict=True):
                mine.extend(rx.drain())
            return sum(map(len, taken)) == len(senders)

        for far in senders:
            far.sendto(b"a flow", (NEAR[4], 5000))
        eventually(have_all)
        return list(map(len, taken))

    assert shares() == [2, 2, 2]
    for gone, (leaver, expected) in enumerate([(0, [3, 3]), (1, [6])], 1):
        sharers.pop(leaver).close()
        eventually(lambda gone=gone: told(device, "unmapped") == gone)
        assert shares() == expected


def test_a_sharer_that_would_starve_is_refused(wire, start):
    device = start("no-rss")
    first = device.rx(url(NEAR[4], 5000, "?share=on"))
    with pytest.raises(OSError, match="refuses a flow rule with RSS"):
        device.rx(url(NEAR[4], 5000, "?share=on"))
    assert_echoes(wire, first)


def test_a_sharer_stays_with_those_that_are_sorted(wire, start):
    device, shared = start(), url(NEAR[4], 5000, "?share=on")
    sharers = [Queue(lib().gpudx_rx_open, device.first, shared, ring_bytes=256 << 10)]
    sharers.append(device.rx(shared))
    assert "it shares with" in path(device, sharers[1])[1]

    def both_have_some():
        wire.far_udp(FAR[4]).sendto(b"a flow", (NEAR[4], 5000))
        return all(rx.stats().packets for rx in sharers)

    eventually(both_have_some)


def test_packets_have_the_time_at_which_they_reached_the_nic(wire, start):
    device = start()
    rx, far = device.rx(url(NEAR[4], 5000)), wire.far_udp(FAR[4])
    assert_echoes(wire, rx)
    with stopped(device.daemon):
        before = time.time_ns()
        far.sendto(b"early", (NEAR[4], 5000))
        after = time.time_ns()
        time.sleep(0.1)  # which a stamp of the daemon's would include
    rx.recv_from()
    assert before - 5 * MS < rx.latest.time_ns < after + 50 * MS


def test_the_nic_waits_for_a_packets_time(wire, start):
    device = start()
    far = wire.far_udp(FAR[4])
    tx = device.tx(url(*far.getsockname()))

    def is_held():
        due = time.time_ns() + 10 * MS
        tx.send_to(bytes(1000), None, due)
        far.recv(1000)
        assert time.time_ns() >= due
        return told(device, "holds a frame")

    eventually(is_held)


def test_a_slot_is_the_nics_until_it_has_been_read(wire, start):
    device = start()
    far = wire.far_udp(FAR[4])
    tx = Queue(lib().gpudx_tx_open, device.first, url(*far.getsockname()), slots=2, max_packet=999)
    for number in range(0, 60, 6):
        burst = [bytes([number + each]) * 999 for each in range(6)]
        for payload in burst:
            tx.send(payload)
        assert [far.recv(999) for _ in burst] == burst


def echo_request(mac, source):
    icmp = struct.pack(">BBHHH", 8, 0, 0xF7FF - 1, 1, 0)
    start = struct.pack(">BxHHHBB", 0x45, 28, 0, 0, 64, socket.IPPROTO_ICMP)
    ends = socket.inet_aton(source) + socket.inet_aton(NEAR[4])
    total = struct.pack(">H", crafted.ones_sum(start + ends) ^ 0xFFFF)
    return mac + b"\2\0\0\0\0\2\x08\0" + start + total + ends + icmp


def test_a_dedicated_port_has_one_taker_and_tells_the_kernel_little(wire, start):
    device = start("static", "no-flows", steering="dedicated", rules=f"destinations = {FAR[4]}:9")
    rx, beside = device.rx(url(NEAR[4], 5000)), wire.udp(NEAR[4], 5001)
    assert path(device, rx) == ("direct", "")
    with pytest.raises(OSError, match="another rx queue has it") as refusal:
        device.rx(url(NEAR[4], 5002))
    assert refusal.value.errno == errno.EBUSY
    assert_echoes(wire, rx)  # after ARP

    pings = wire.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    tap, far = wire.far_tap(), wire.far_udp(FAR[4])
    far.sendto(b"unheard", beside.getsockname())
    for source in ("10.0.0.3", FAR[4]):
        tap.send(echo_request(wire.mac(), source))
    assert pings.recvfrom(99)[1][0] == FAR[4]
    assert (rx.stats().packets, rx.stats().dropped) == (1, 0)

    rx.close()
    eventually(lambda: told(device, "unmapped"))
    far.sendto(b"heard", beside.getsockname())
    assert beside.recv(99) == b"heard"
    assert_echoes(wire, device.rx(url(NEAR[4], 5002)))


@pytest.mark.parametrize("host", [NEAR[6], GROUP[4]])
def test_a_dedicated_port_takes_ipv6_and_groups(wire, start, host):
    device = start("static", steering="dedicated")
    rx = device.rx(url(host, 5000, f"?iface={LINK}"))
    wire.far_udp(FAR[6 if ":" in host else 4]).sendto(b"for one", (host, 5000))
    assert (rx.recv(), path(device, rx)) == (b"for one", ("direct", ""))


@pytest.mark.parametrize(
    "some",
    [
        "replies and address and ipv6 or malformed or rewritten and ipv4",
        pytest.param("test_packets", marks=pytest.mark.soak),
    ],
    ids=["some", "all"],
)
def test_gpu_memory(cuda_model, some):
    """In a process of its own, which the CUDA model never leaves."""
    cases = ["-k", f"on_gpu or dpdk-model and ({some})"]
    files = [HERE / "steering_on_gpu.py", HERE / "test_packets.py"]
    env = {**os.environ, **cuda_model, ON_GPU: "1", "GPUDX_MODEL_MAY_LEAK": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *cases, *files]
    assert subprocess.run(command, env=env, timeout=600).returncode == 0
