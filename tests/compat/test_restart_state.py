"""An upgrade: today's daemon takes over from the store that a release's daemon left.

The test plays the tenant, which still runs that release's library, straight on the rings.
"""

import contextlib
import ctypes
import json
import mmap
import os
import struct
import subprocess

import pytest
from service.restart.tenants import ctl, eventually
from service.supervisor import supervise as supervise

from compat import protos, restart_state
from compat.release import scrape

pytestmark = pytest.mark.compiler

CLONE_NEWNET = 0x40000000
FIRST_SEQ = 2**32 - 100


@pytest.fixture
def own_network():
    """The state names its ports."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) < 0:
            pytest.skip("a network namespace needs root")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class Ring:
    """Version 1 of the ring. `n` counts packets from the queue's first."""

    def __init__(self, service, ends, layout):
        self.layout, self.bell = layout, ends[layout["bell"]]
        self.memory = mmap.mmap(service.descriptors(layout["memory"])[0], 0)

    def slot_and_lap(self, n):
        lap, slot = divmod(FIRST_SEQ + n, 1 << self.layout["slot_bits"])
        return slot, lap % 256

    def received(self, n):
        slot, lap = self.slot_and_lap(n)
        eventually(lambda: struct.unpack_from("I", self.memory)[0] > FIRST_SEQ + n)
        [word] = struct.unpack_from("Q", self.memory, self.layout["words"] + 8 * slot)
        assert word >> 55 == lap << 1 | 1
        start = self.layout["data"] + word % 2**32
        return self.memory[start : start + (word >> 32) % 2**23]

    def send(self, n, payload):
        slot, lap = self.slot_and_lap(n)
        start = self.layout["data"] + slot * self.layout["stride"]
        self.memory[start : start + len(payload)] = payload
        word = lap << 56 | 1 << 55 | len(payload) << 32
        ctypes.c_uint64.from_buffer(self.memory, self.layout["words"] + 8 * slot).value = word
        self.bell.send(b"\0")


def ask(connection, serial, **request):
    messages = protos.classes()
    connection.send(messages["gpudx.v1.Request"](serial=serial, **request).SerializeToString())
    reply = messages["gpudx.v1.Reply"].FromString(connection.recv(65536))
    assert (reply.serial, reply.error.message) == (serial, "")
    return reply


def test_the_daemon_resumes(release, own_network, supervise, tmp_path):
    service = supervise("--workers", 2, "--metrics", "127.0.0.1:0")

    def record():
        return json.dumps(restart_state.record(service, tmp_path / "stall"), indent=1) + "\n"

    state = json.loads(release.recorded("restart.json", record))
    service.stop()
    service.release_store()
    with contextlib.ExitStack() as stack:
        far = stack.enter_context(restart_state.far_socket())
        ends = restart_state.fill_store(service, state["store"])
        for end in ends.values():
            stack.enter_context(end)
        rx, tx, reply = (Ring(service, ends, state["rings"][n]) for n in ("rx", "tx", "reply"))
        service.start()
        assert "cannot resume" not in service.log()

        # Nothing is lost, and nothing is sent twice.
        far.sendto(b"four", restart_state.RX)
        assert [rx.received(n) for n in (1, 2, 3)] == [b"two", b"three", b"four"]
        tx.send(3, b"fourth")
        assert [far.recv(100), far.recv(100)] == [b"third", b"fourth"]
        reply.send(0, b"reply")
        assert far.recvfrom(100) == (b"reply", restart_state.RX)

        [tenant] = ctl(service, "tenants")["tenants"]
        assert (tenant["name"], tenant["queues"], tenant["regions"]) == ("recorded", 3, 1)
        assert tenant["pid"] == os.getpid()
        totals = {
            'gpudx_device_packets_total{device="kernel",direction="rx"} 5',
            'gpudx_device_bytes_total{device="kernel",direction="tx"} 27',
            f'gpudx_tenant_bytes_total{{tenant="{tenant["id"]}",direction="rx"}} 19',
        }
        address = ctl(service, "status")["metrics"]
        eventually(lambda: totals <= set(scrape(address).splitlines()))

        [connection] = [end for name, end in ends.items() if name.startswith("c")]
        queue = ask(connection, 100, get_queue={"id": rx.layout["id"]}).queue
        assert (queue.packets, queue.slots_used, queue.local_port) == (4, 3, restart_state.RX[1])
        ask(connection, 101, close_queue={"id": tx.layout["id"]})
    service.until(lambda: all(name[0] in "sl" for name in service.names()))
