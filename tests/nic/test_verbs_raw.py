"""What is particular to verbs devices with udp = on, on the NIC of tests/models/verbs."""

import contextlib
import errno
import struct
import subprocess
import time
from ctypes import byref, c_uint64
from pathlib import Path

import pytest
from service.restart.tenants import DEADLINE_S, PATIENCE_NS, Packet, check, ctl, eventually, lib

from nic import crafted
from nic import wire as net
from nic.device import DEVICE, DRIVERS, Device, verbs_model
from nic.test_kernels import echoing, payloads
from nic.test_steering import stopped
from nic.wire import FAR, GROUP, LINK, NEAR, each_version, url, wire_fixture  # noqa: F401

HERE = (NEAR[4], 5000)


@pytest.fixture(name="start")
def start_fixture(wire, start_daemon, cuda_model, tmp_path):
    model = verbs_model(wire)

    def start(traits="", keys="", rules=""):
        config = tmp_path / "gpudxd.conf"
        device = f"[device {DEVICE}]\ndriver = verbs\n{DRIVERS['verbs']}\n{keys}\n"
        config.write_text(f"{device}[user root]\ndevices = {DEVICE}\n{rules}\n")
        env = {**model, **cuda_model, "GPUDX_VERBS_TRAITS": traits}
        return Device("verbs", start_daemon("--config", config, "--workers", 1, env=env), stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("traits", "keys", "version", "rx", "tx", "said"),
    [
        ("lags", "", 4, "direct", "direct", "registered by dma-buf"),
        ("no-dma-buf peermem lags", "", 4, "direct", "direct", "registered by peermem"),
        ("no-dma-buf", "", 4, "staged", "staged", "model0 takes no dma-buf"),
        ("no-sums", "", 4, "staged", "staged", "model0 computes no checksums"),
        ("", "", 6, "staged", "direct", "no verdict on IPv6 checksums"),
        ("lags", "verify_checksums = off", 6, "direct", "direct", "registered by dma-buf"),
    ],
)
def test_a_kernel_gets_the_best_path(wire, start, traits, keys, version, rx, tx, said):
    device = start(traits, keys)
    with echoing(wire, device, version, "nic-echo", "0") as (_, far):
        for payload in payloads(version):
            far.send(payload)
            assert far.recv(2048) == payload
        queues = ctl(device.daemon, "queues")["queues"]
    assert [queue["data"] for queue in queues] == [rx, tx]
    assert said in device.daemon.log() + str(queues)


def test_the_nics_verdict_keeps_a_bad_checksum_from_a_kernel(wire, start):
    device, tap = start(), wire.far_tap()
    with echoing(wire, device, 4, "nic-echo", "0"):
        client = wire.far_udp(FAR[4], crafted.SOURCE_PORT)
        tap.send(crafted.frame(wire.mac(), FAR[4], *HERE, b"wrong", udp_sum=1))
        tap.send(crafted.frame(wire.mac(), FAR[4], *HERE, b"unsummed", udp_sum=0))
        assert client.recv(99) == b"unsummed"
        rx = ctl(device.daemon, "queues")["queues"][0]
    assert (rx["data"], rx["drops"]["bad_checksum"]) == ("direct", 1)


@pytest.mark.parametrize("traits", ["no-sums no-clock no-counters no-pacing no-gids", "wild-clock"])
def test_a_plain_nic_will_do(wire, start, traits):
    device = start(traits, "rdma_device = model0", "send_rate = 1 Gb/s")
    rx, far = device.rx(url(*HERE)), wire.far_udp(FAR[4], crafted.SOURCE_PORT)
    before = time.time_ns()
    wire.far_tap().send(crafted.frame(wire.mac(), FAR[4], *HERE, b"wrong", udp_sum=1))
    far.sendto(b"right", HERE)
    device.tx(None, rx).send_to(*rx.recv_from())
    assert before <= rx.latest.time_ns <= time.time_ns()
    assert (far.recv(99), device.drops(rx)) == (b"right", {"bad_checksum": 1})
    assert ("no flow counter" in device.daemon.log()) == ("no-counters" in traits)


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ("no-raw", "model0 gives no raw packet queue pair"),
        ("no-capability", "needs CAP_NET_RAW"),
        ("infiniband", "link layer is InfiniBand"),
        ("no-gids", "set rdma_device"),
        ("no-steering", "takes no flow rule"),
    ],
)
def test_a_nic_that_will_not_do_is_named(wire, start, traits, words):
    with pytest.raises(OSError, match=words):
        start(traits).rx(url(*HERE))
    wire.udp(*HERE)


def test_what_one_rule_cannot_say_is_refused(start):
    device, group = start(), url(GROUP[4], 6000, f"?iface={LINK}")
    with pytest.raises(OSError, match="leave share out"):
        device.rx(url(*HERE, "?share=on"))
    device.rx(f"{group}&source={FAR[4]}")
    device.rx(f"{group}&source=10.0.0.3")
    with pytest.raises(OSError, match="takes this group with source="):
        device.rx(group)


def test_the_ipv6_wildcard_splits_both_versions_and_aligns_them(wire, start):
    rx = start().rx(url("::", 5000, f"?iface={LINK}"))
    senders = {version: wire.far_udp(FAR[version]) for version in (4, 6)}
    for number in range(600):
        version = 6 if number % 3 else 4
        senders[version].sendto(b"%d" % number, (NEAR[version], 5000))
        assert rx.recv_from() == (b"%d" % number, senders[version].getsockname()[:2])
        assert rx.latest.data % 64 == 0
    assert wire.mac() not in rx.memory().raw


@each_version
def test_a_vlans_frame_never_touches_an_untagged_ring(wire, start, version):
    device, tap = start(), wire.far_tap()
    rx = device.rx(url(NEAR[version], 5000))
    frames = [(b"the VLAN's secret", struct.pack(">HH", 0x8100, tag)) for tag in (7, 0xF007, 0)]
    for payload, tags in [*frames, (b"plain", b"")]:
        tap.send(crafted.frame(wire.mac(), FAR[version], NEAR[version], 5000, payload, tags=tags))
    assert (rx.recv_from()[0], device.drops(rx)) == (b"plain", {})
    assert b"secret" not in rx.memory().raw


def test_another_vlans_frame_to_a_group_is_not_delivered(wire, start):
    device, tap = start(), wire.far_tap()
    rx, mac = device.rx(url(GROUP[4], 5000, f"?iface={LINK}")), bytes.fromhex("01005e010203")
    for payload, tags in [(b"tagged", b"\x81\0\0\7"), (b"plain", b"")]:
        tap.send(crafted.frame(mac, FAR[4], GROUP[4], 5000, payload, tags=tags))
    assert (rx.recv(), device.drops(rx)) == (b"plain", {"stray": 1})


def test_what_the_nic_drops_is_counted_after_the_tenant_has_caught_up(wire, start):
    device, far = start(), wire.far_udp(FAR[4])
    rx, beside = device.rx(url(*HERE)), device.rx(url(NEAR[4], 5001))
    with stopped(device.daemon):
        for _ in range(300):
            far.sendto(b"burst", HERE)
    # Asking for the counters now would let the daemon work the loss out from the full ring.
    sockets = Path("/proc/thread-self/net/packet")
    eventually(lambda: {row.split()[6] for row in sockets.read_text().splitlines()[1:]} == {"0"})
    loans = (Packet * 256)()
    for loan in loans:
        check(lib().gpudx_recv(rx.handle, byref(loan), 1, c_uint64(PATIENCE_NS)))
    lib().gpudx_release(rx.handle, loans, len(loans))
    taken, sent = [], 300
    while b"later" not in taken:
        far.sendto(b"later", HERE)
        sent += 1
        with contextlib.suppress(TimeoutError):
            taken.append(rx.recv(10**7))
    eventually(lambda: rx.stats().packets + rx.stats().dropped == sent)
    assert (device.drops(rx)["ring_full"] >= 43, device.drops(beside)) == (True, {})


def raise_mtu(wire):
    for end in (contextlib.nullcontext(), wire.far()):
        with end:
            net.change_link(net.IFLA_MTU, struct.pack("I", 3400))


def test_frames_that_are_too_long_cost_no_other_frame(wire, start):
    device, far = start(), wire.far_udp(FAR[4])
    rx = device.rx(url(*HERE))
    raise_mtu(wire)
    for number in range(300):
        far.sendto(bytes(3000), HERE)
        far.sendto(b"%d" % number, HERE)
        assert rx.recv() == b"%d" % number
    assert device.drops(rx) == {"too_large": 300}


def test_a_nic_that_stops_at_a_long_frame_is_restarted_with_all_its_buffers(wire, start):
    device, far = start("stops"), wire.far_udp(FAR[4])
    rx = device.rx(url(*HERE))
    raise_mtu(wire)
    for payload in [bytes(3000), b"lost meanwhile"] * 2:
        far.sendto(payload, HERE)
    taken = []
    eventually(lambda: taken.extend(rx.drain()) or len(taken) + rx.stats().dropped == 4)
    eventually(lambda: far.sendto(b"again", HERE) and rx.drain())
    assert device.drops(rx)["too_large"] >= 1
    held = rx.stats().packets - len(rx.drain())
    eventually(lambda: far.sendto(b"fill", HERE) and rx.stats().packets >= held + 256)


@pytest.mark.parametrize("word", [b"FAULT", b"FATAL"])
def test_a_failure_ends_only_its_own_queue(wire, start, word):
    device, far = start("faulty"), wire.far_udp(FAR[4])
    rx, beside = device.rx(url(*HERE)), device.rx(url(NEAR[4], 5001))
    tx = device.tx(url(*far.getsockname()))
    far.sendto(word, HERE)
    tx.send(word)
    for call in (rx.recv, tx.flush):
        with pytest.raises(OSError, match="device failed") as failure:
            call()
        assert failure.value.errno == errno.EIO
    far.sendto(b"still", (NEAR[4], 5001))
    assert beside.recv() == b"still"


def test_a_slot_is_the_nics_until_it_has_been_sent(wire, start):
    device, far = start(rules="send_rate = 512 Mb/s"), wire.far_udp(FAR[4])
    tx = device.tx(url(*far.getsockname()))
    with stopped(device.daemon):
        for number in range(64):
            tx.send(b"%d" % number)
    for number in range(64, 128):
        tx.send(b"%d" % number)
    assert [far.recv(99) for _ in range(128)] == [b"%d" % number for number in range(128)]
    # A million packets of 64 bytes, each with the longest headers and Ethernet's framing.
    assert f"limited to {(64 + 66 + 24) * 8000 + 1} kb/s" in device.daemon.log()


def test_an_idle_queue_sleeps_until_a_packet_comes(wire, start):
    device, far = start(), wire.far_udp(FAR[4])
    rx = device.rx(url(*HERE))
    tasks = Path(f"/proc/{device.daemon.process.pid}/task").iterdir()
    workers = [task for task in tasks if "worker" in (task / "comm").read_text()]

    def is_asleep():
        before = [(task / "schedstat").read_text() for task in workers]
        time.sleep(0.02)
        return before == [(task / "schedstat").read_text() for task in workers]

    assert workers
    for payload in (b"one", b"two"):
        eventually(is_asleep)
        far.sendto(payload, HERE)
        assert rx.recv() == payload


@pytest.mark.usefixtures("start")
@pytest.mark.parametrize(
    ("keys", "words"),
    [("udp = on", "needs an interface"), ("udp = maybe", "not on or off")],
)
def test_a_bad_section_is_refused(tmp_path, keys, words):
    (tmp_path / "conf").write_text(f"[device {DEVICE}]\ndriver = verbs\n{keys}\n")
    command = ["gpudxd", "--check", "--config", tmp_path / "conf"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S)
    assert result.returncode and words in result.stderr


def test_the_metrics_keep_packets_and_rma_apart(wire, start):
    device, far = start(keys="[daemon]\nmetrics = 127.0.0.1:0"), wire.far_udp(FAR[4])
    tx = device.tx(url(*far.getsockname()))
    tx.send(b"one")
    tx.flush()
    lines = device.metrics()
    assert f'gpudx_device_bytes_total{{device="{DEVICE}",direction="tx"}} 3' in lines
    assert f'gpudx_device_rma_bytes_total{{device="{DEVICE}"}} 0' in lines
