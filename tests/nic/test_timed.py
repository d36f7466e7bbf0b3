"""Timed send on every packet driver. The far kernel's timestamps say when a packet left."""

import socket
import struct
import time

import pytest
from service.restart.tenants import eventually

from nic.device import device_fixture, start_device_fixture  # noqa: F401
from nic.wire import FAR, NEAR, url, wire_fixture  # noqa: F401

MS, SECOND = 10**6, 10**9
SO_TIMESTAMPNS = 35


@pytest.fixture(name="far")
def far_fixture(wire):
    far = wire.far_udp(FAR[4])
    far.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    return far


def arrival(far):
    data, ((_, _, stamp),), *_ = far.recvmsg(99, 99)
    seconds, nanoseconds = struct.unpack("qq", stamp)
    return data, seconds * SECOND + nanoseconds


@pytest.mark.parametrize("named", [False, True], ids=["default", "peer"])
def test_packets_leave_in_order_and_never_early(device, far, named):
    tx = device.tx(url(FAR[4], 9) if named else url(*far.getsockname()))
    start = time.time_ns()
    # Apart and together, out of order, untimed, and after the worker has gone to sleep.
    offsets = [20, 20, 20.1, 20.2, 21, None, 5, 25, None, None, 30, 90, 90.05]
    times = [0 if offset is None else start + int(offset * MS) for offset in offsets]
    for number, time_ns in enumerate(times):
        tx.send_to(b"%02d" % number, named and far.getsockname(), time_ns)
    for number in range(len(times)):
        data, left = arrival(far)
        assert data == b"%02d" % number
        assert left >= max(times[: number + 1])
    eventually(lambda: tx.stats().packets == len(times))
    assert tx.stats().dropped == 0


def test_an_answer_may_count_from_its_question(device, far):
    rx = device.rx(url(NEAR[4], 5000))
    tx = device.tx(None, rx)
    for delay in (0, 15 * MS):
        asked = time.time_ns()
        far.sendto(b"?", (NEAR[4], 5000))
        data, peer = rx.recv_from()
        tx.send_to(data, peer, rx.latest.time_ns + delay)
        assert arrival(far)[1] >= asked + delay


def test_a_time_beyond_the_horizon_is_counted_and_holds_nothing_up(device, far):
    tx = device.tx(url(*far.getsockname()))
    for time_ns in (time.time_ns() + 37 * SECOND, 2**63, 2**64 - 1):
        tx.send_to(b"never", None, time_ns)
    tx.send_to(b"long ago", None, 1)
    assert far.recv(99) == b"long ago"
    assert (device.drops(tx), tx.stats().dropped, tx.stats().too_far) == ({"too_far": 3}, 3, 3)


def test_a_waiting_queue_holds_up_no_other(device, far):
    waiting, other = (device.tx(url(*far.getsockname())) for _ in range(2))
    waiting.send_to(b"later", None, time.time_ns() + 9 * SECOND)
    other.send(b"now")
    assert far.recv(99) == b"now"
    assert waiting.stats().packets == waiting.stats().dropped == 0
    device.daemon.kill()  # or closing would wait for the packet


def test_policy_judges_a_timed_packet(start_device, far):
    device = start_device("destinations = {}:{}".format(*far.getsockname()))
    tx = device.tx(url(*far.getsockname()))
    tx.send_to(b"forbidden", (FAR[4], 9), time.time_ns() + MS)
    tx.send(b"allowed")
    assert (far.recv(99), device.drops(tx)) == (b"allowed", {"refused": 1})
