"""What every packet driver must do, with the kernel's own sockets at the far end."""

import collections
import contextlib
import errno
import os
import random
import re
import signal
import socket
import struct
import threading
import time

import pytest
from service.restart.tenants import eventually

from nic import crafted
from nic import wire as net
from nic.device import DEVICE, device_fixture, start_device_fixture  # noqa: F401
from nic.wire import (  # noqa: F401
    FAR,
    GROUP,
    LINK,
    MAX_PAYLOAD,
    NEAR,
    each_version,
    url,
    wire_fixture,
)

BURST = 16
USERS = (60001, 60002)
ON_WIRE = f"?iface={LINK}"


def bursts(version):
    """Every small size and the largest, in enough packets to lap each ring."""
    draw, most = random.Random(version), MAX_PAYLOAD[version]
    sizes = [*range(79), most, *(draw.randrange(most) for _ in range(300 * BURST))]
    for at in range(0, len(sizes), BURST):
        yield [draw.randbytes(size) for size in sizes[at : at + BURST]]


def name_of(udp):
    return udp.getsockname()[:2]


def assert_silent(udp):
    udp.setblocking(False)
    with pytest.raises(BlockingIOError):
        udp.recv(1)


@each_version
@pytest.mark.parametrize("summed", [False, True], ids=["offloaded", "summed"])
def test_receiving(wire, device, version, summed):
    if summed:
        with wire.far():
            net.finish_checksums()
    rx, far = device.rx(url(NEAR[version], 5000)), wire.far_udp(FAR[version])
    sent, start_ns = [], time.time_ns()
    for burst in bursts(version):
        for payload in burst:
            far.sendto(payload, (NEAR[version], 5000))
        assert [rx.recv_from() for _ in burst] == [(payload, name_of(far)) for payload in burst]
        sent += burst
    assert start_ns <= rx.latest.time_ns <= time.time_ns()
    eventually(lambda: rx.stats().packets == len(sent))
    assert (rx.stats().bytes, rx.stats().dropped) == (sum(map(len, sent)), 0)
    assert (device.report(rx)["device"], device.report(rx)["driver"]) == (DEVICE, device.driver)


@each_version
def test_sending(wire, device, version):
    far = wire.far_udp(FAR[version])
    tx, sent = device.tx(url(*name_of(far))), []
    for burst in bursts(version):
        for payload in burst:
            tx.send(payload)
        assert [far.recv(2048) for _ in burst] == burst
        sent += burst
    tx.send(b"")
    assert far.recvfrom(1)[1][:2] == (NEAR[version], tx.port)
    eventually(lambda: tx.stats().packets == len(sent) + 1)
    assert (tx.stats().bytes, tx.stats().dropped) == (sum(map(len, sent)), 0)


@each_version
@pytest.mark.parametrize("wildcard", [False, True], ids=["address", "wildcard"])
def test_replies_come_from_the_port_that_was_asked(wire, device, version, wildcard):
    host = {4: "0.0.0.0", 6: "::"}[version] if wildcard else NEAR[version]
    rx = device.rx(url(host, 0, ON_WIRE))
    tx = device.tx(None, rx)
    for number in range(5):
        client = wire.far_udp(FAR[version])
        client.connect((NEAR[version], rx.port))
        client.send(b"question %d" % number)
        data, peer = rx.recv_from()
        tx.send_to(data.upper(), peer)
        assert client.recv(99) == b"QUESTION %d" % number


@each_version
def test_every_member_of_a_group_gets_its_packets(wire, device, version):
    group, other = GROUP[version], GROUP[version][:-1] + "4"
    members = [device.rx(url(group, 6000, ON_WIRE), device.tenant()) for _ in range(2)]
    outsider, far = device.rx(url(other, 6000, ON_WIRE)), wire.far_udp(FAR[version])
    for payload, to in [(b"one", group), (b"other", other), (b"two", group)]:
        far.sendto(payload, (to, 6000))
    assert [[rx.recv(), rx.recv()] for rx in members] == [[b"one", b"two"]] * 2
    members[0].close()
    far.sendto(b"three", (group, 6000))
    far.sendto(b"last", (other, 6000))
    assert (members[1].recv(), outsider.recv(), outsider.recv()) == (b"three", b"other", b"last")


def test_a_group_may_name_its_source(wire, device):
    with wire.far():
        net.add_address("10.0.0.3")
    rx = device.rx(url("232.1.1.1", 6000, f"{ON_WIRE}&source={FAR[4]}"))
    for host in ("10.0.0.3", FAR[4]):
        wire.far_udp(host).sendto(host.encode(), ("232.1.1.1", 6000))
    assert rx.recv() == FAR[4].encode()


@each_version
def test_sending_to_a_group(wire, device, version):
    member, tap = wire.far_member(GROUP[version]), wire.far_tap()
    device.tx(url(*name_of(member), f"{ON_WIRE}&ttl=5")).send(b"to all")
    assert member.recv(99) == b"to all"
    frame = next(f for f in iter(lambda: tap.recv(2048), None) if b"to all" in f)
    assert frame[{4: 22, 6: 21}[version]] == 5


@each_version
def test_the_kernel_keeps_all_other_traffic(wire, device, version):
    rx, far = device.rx(url(NEAR[version], 5000)), wire.far_udp(FAR[version])
    beside = wire.udp(NEAR[version], 5001)
    far.sendto(b"beside", name_of(beside))
    assert beside.recv(99) == b"beside"
    with socket.create_server((NEAR[version], 5000), family=far.family), wire.far():
        socket.create_connection((NEAR[version], 5000), far.timeout).close()
    with pytest.raises(OSError, match="in use"):
        wire.udp(NEAR[version], 5000)
    rx.close()

    def bound():
        with contextlib.suppress(OSError):
            return wire.udp(NEAR[version], 5000)

    successor = eventually(bound)
    far.sendto(b"after", name_of(successor))
    assert successor.recv(99) == b"after"


def test_queues_come_and_go_under_traffic(wire, device):
    steady, far = device.rx(url(NEAR[4], 5000)), wire.far_udp(FAR[4])
    back, visitor = device.tx(None, steady), wire.far_udp(FAR[4])
    tenant, rounds = device.tenant(), []

    def visit():
        for number in range(20):
            rx = device.rx(url(NEAR[4], 5001 + number % 2), tenant)
            for _ in range(4):  # some are left behind, and the port's next queue must not get them
                visitor.sendto(b"%d" % number, (NEAR[4], rx.port))
            rounds.append(rx.recv())
            rx.close()

    churn = threading.Thread(target=visit)
    churn.start()
    try:
        for count in range(1_000_000):
            far.sendto(b"%d" % count, (NEAR[4], 5000))
            back.send_to(*steady.recv_from())
            assert far.recv(99) == b"%d" % count
            if not churn.is_alive():
                break
    finally:
        churn.join()
    assert rounds == [b"%d" % number for number in range(20)]
    assert steady.stats().dropped == back.stats().dropped == 0


def test_no_tenant_can_read_anothers_packets(wire, device):
    net.add_address("10.0.0.9")
    places = [(NEAR[4], 5000), (NEAR[4], 5001), ("10.0.0.9", 5000), (NEAR[6], 5000)]
    queues = [device.rx(url(*place), device.tenant()) for place in places]
    secrets = [random.Random(i).randbytes(16) for i in range(len(places))]
    senders = [wire.far_udp(FAR[6 if ":" in host else 4]) for host, _ in places]
    for _ in range(50):
        for far, secret, place in zip(senders, secrets, places, strict=True):
            far.sendto(secret * 8, place)
        assert [rx.recv_from()[0] for rx in queues] == [secret * 8 for secret in secrets]
    for rx, own in zip(queues, secrets, strict=True):
        memory = rx.memory().raw
        assert [secret for secret in secrets if secret in memory] == [own]
    with pytest.raises(OSError, match="5000") as refusal:
        device.rx(url(*places[0]))
    assert refusal.value.errno == errno.EADDRINUSE


@pytest.fixture(name="two_users")
def two_users_fixture(start_device):
    rules = f"devices = {DEVICE}\nfanout_ports = 5002\n"
    device = start_device("".join(f"[user {user}]\n{rules}" for user in USERS))
    return device, *map(device.tenant_of, USERS)


def test_no_user_can_take_part_in_anothers_port(wire, two_users):
    device, owner, other = two_users
    far, secret = wire.far_udp(FAR[4]), random.Random(1).randbytes(16)
    beside = device.rx(url(NEAR[4], 5001), other)
    options = ["", "?fanout=on", *(["?share=on"] if device.driver != "verbs" else [])]
    for own in options:
        rx = device.rx(url(NEAR[4], 5000, own), owner)
        for asked in options:
            wildcard = url("0.0.0.0", 5000, ON_WIRE + asked.replace("?", "&"))
            for place in (url(NEAR[4], 5000, asked), wildcard):
                with pytest.raises(OSError, match="in use"):
                    device.rx(place, other)
        far.sendto(secret, (NEAR[4], 5000))
        far.sendto(b"beside", (NEAR[4], 5001))
        assert (rx.recv(), beside.recv_from()[0]) == (secret, b"beside")
        rx.close()
    assert secret not in beside.memory().raw


def test_users_take_a_stream_together_only_if_all_say_so(wire, two_users):
    device, *users = two_users
    private = device.rx(url(NEAR[4], 5002, "?fanout=on"), users[0])
    with pytest.raises(OSError, match="in use"):
        device.rx(url(NEAR[4], 5002, "?fanout=all"), users[1])
    private.close()
    takers = [device.rx(url(NEAR[4], 5002, "?fanout=all"), user) for user in users]
    wire.far_udp(FAR[4]).sendto(b"for both", (NEAR[4], 5002))
    assert [rx.recv() for rx in takers] == [b"for both"] * 2


def test_a_slow_tenant_loses_only_its_own_packets(wire, device):
    slow, quick = (device.rx(url(NEAR[4], port), device.tenant()) for port in (5000, 5001))
    far = wire.far_udp(FAR[4])
    for number in range(600):
        for rx in (slow, quick):
            far.sendto(b"%d" % number, (NEAR[4], rx.port))
        assert quick.recv() == b"%d" % number
    taken = []
    eventually(lambda: taken.extend(slow.drain()) or len(taken) + slow.stats().dropped == 600)
    assert taken[:256] == [b"%d" % number for number in range(256)]


@each_version
def test_policy_holds_when_a_posted_packet_is_rewritten(wire, start_device, version):
    allowed, forbidden = (wire.far_udp(FAR[version], port) for port in (7000, 7001))
    device = start_device(f"destinations = {url(*name_of(allowed)).removeprefix('udp://')}")
    with pytest.raises(PermissionError, match="not allowed"):
        device.tx(url(*name_of(forbidden)))
    tx = device.tx(url(*name_of(allowed)))
    good, bad = (bytes(net.to_address(*name_of(udp))) for udp in (allowed, forbidden))

    device.daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, device.daemon.process.pid, os.WSTOPPED)
    for _ in range(64):
        tx.send_to(b"posted", name_of(allowed))
    memory = tx.memory()
    peers = [found.start() for found in re.finditer(re.escape(good), memory.raw)]
    for at in peers[::2]:
        memory[at : at + len(bad)] = bad
    device.daemon.process.send_signal(signal.SIGCONT)
    assert [allowed.recv(99) for _ in range(32)] == [b"posted"] * 32
    eventually(lambda: device.drops(tx) == {"refused": 32})

    # Now while the daemon reads them.
    for _ in range(30):
        for _ in range(BURST):
            tx.send_to(b"posted", name_of(allowed))
            for address in (bad, good):
                for at in peers:
                    memory[at : at + len(bad)] = address
    tx.flush()
    eventually(lambda: tx.stats().packets + tx.stats().dropped == 64 + 30 * BURST)
    assert allowed.recvfrom(99)[1][:2] == (NEAR[version], tx.port)
    assert_silent(forbidden)


@each_version
def test_malformed_frames_are_never_delivered(wire, device, version):
    rx, tap, mac = device.rx(url(NEAR[version], 5000)), wire.far_tap(), wire.mac()
    causes = collections.Counter()
    for cause, frame in crafted.refused(mac, FAR[version], NEAR[version], 5000):
        # The kernel takes options, and keeps its own count of the rest.
        if device.driver != "socket" or cause != "ip_options":
            tap.send(frame)
            causes[cause] += 1
    sound = crafted.frame(mac, FAR[version], NEAR[version], 5000, b"sound")
    for size in range(14, len(sound) - 13):
        tap.send(sound[:size])
    tap.send(sound + b"padding")
    assert rx.recv_from() == (b"sound", (FAR[version], crafted.SOURCE_PORT))
    eventually(lambda: rx.stats().packets == 1)
    if device.driver != "socket":
        assert device.drops(rx) == causes
        assert rx.stats().dropped == causes.total()


@each_version
def test_more_than_the_mtu_arrives_or_is_counted(wire, device, version):
    far, large = wire.far_udp(FAR[version]), bytes(MAX_PAYLOAD[version] + 1)
    tx = device.tx(url(*name_of(far)))
    tx.send(large)
    tx.send(b"next")
    if device.driver == "socket":
        assert far.recv(2048) == large  # in fragments
    assert far.recv(2048) == b"next"
    assert device.drops(tx) == ({} if device.driver == "socket" else {"too_large": 1})


@each_version
def test_an_oversized_frame_arrives_whole_or_is_counted(wire, device, version):
    rx, far = device.rx(url(NEAR[version], 5000)), wire.far_udp(FAR[version])
    # The driver sized its buffers for the old MTU.
    for end in (contextlib.nullcontext(), wire.far()):
        with end:
            net.change_link(net.IFLA_MTU, struct.pack("I", 3400))
    large = random.Random(version).randbytes(3300)
    far.sendto(large, (NEAR[version], 5000))
    if device.driver == "verbs":  # its queue pair stops at such a frame, and is restarted
        eventually(lambda: device.drops(rx))
    far.sendto(b"next", (NEAR[version], 5000))
    taken = list(iter(rx.recv, b"next"))
    assert taken in ([], [large])
    eventually(lambda: rx.stats().dropped == 1 - len(taken))
    assert set(device.drops(rx)) <= {"too_large", "kernel"}


def test_a_first_packet_outlasts_a_lost_request_for_its_neighbour(wire, device):
    far = wire.far_udp("0.0.0.0", 7000)
    device.tx(url("10.0.0.77", 7000)).send(b"patient")
    time.sleep(0.3)
    with wire.far():
        net.add_address("10.0.0.77")
    assert far.recv(99) == b"patient"


def test_a_silent_neighbour_does_not_stop_the_queue(wire, device):
    far = wire.far_udp(FAR[4])
    tx = device.tx(url(*name_of(far)))
    for number in range(5):
        tx.send(b"%d" % number)
        tx.send_to(b"lost", ("10.0.0.77", 5000))
    assert [far.recv(99) for _ in range(5)] == [b"%d" % number for number in range(5)]
    eventually(lambda: tx.stats().packets + tx.stats().dropped == 10)
    assert device.drops(tx) == ({} if device.driver == "socket" else {"unreachable": 5})


@each_version
def test_queues_outlive_link_flaps(wire, device, version):
    rx = device.rx(url(NEAR[version], 5000))
    far = wire.far_udp({4: "0.0.0.0", 6: "::"}[version], 7000)
    tx = device.tx(url(FAR[version], 7000))

    def send_while_down():
        tx.send(b"down")
        tx.flush()
        return device.driver == "socket" or device.drops(tx).get("link_down")

    def arrives(payload):
        tx.send(payload)
        with contextlib.suppress(TimeoutError):
            return next(data for data in iter(lambda: far.recv(99), None) if data == payload)

    net.hasten_solicitations()
    far.settimeout(0.05)
    for flap in (b"first", b"second"):
        wire.cut()
        eventually(send_while_down)
        wire.mend()
        eventually(lambda flap=flap: arrives(flap))
        far.sendto(flap, (NEAR[version], 5000))
        assert rx.recv() == flap


def test_a_receiver_can_tell_that_the_link_is_down(wire, start_device):
    device = start_device("[daemon]\nmetrics = 127.0.0.1:0")
    rx = device.rx(url(NEAR[4], 5000))

    def state():
        series = f'gpudx_device_link_up{{device="{DEVICE}"}} '
        values = [line.removeprefix(series) for line in device.metrics() if series in line]
        return device.report(rx)["link_down"], values

    if device.driver == "socket":
        assert state() == (False, [])
        return
    eventually(lambda: state() == (False, ["1"]))
    if device.driver != "dpdk":  # whose virtual ports do not follow the cable
        wire.cut()
        eventually(lambda: state() == (True, ["0"]))
