"""In the guest: guest_tenant.py NEAR,FAR... answers a socket in the namespace `far`."""

import ctypes
import json
import random
import select
import socket
import sys
from ctypes import byref, c_uint64

from service.restart import tenants
from service.restart.tenants import PATIENCE_NS, Packet, Queue, check, lib

CLONE_NEWNET = 0x40000000
PORT, BURST = 5000, 16


def visit(tenant, far, near, count):
    """Returns whether frames, and not just their payloads, were in the ring."""
    rx = Queue(lib().gpudx_rx_open, tenant, f"udp://{near}:{PORT}", slots=256, ring_bytes=1 << 20)
    back = "udp://{}:{}".format(*far.getsockname())
    tx = Queue(lib().gpudx_tx_open, tenant, back, slots=64, max_packet=1472, source=rx.handle)
    draw, packet, framed = random.Random(count), Packet(), set()

    def is_answered():
        """Dedicating the port has restarted it, and the link takes a moment to come back."""
        far.sendto(b"?", (near, PORT))
        for question in rx.drain():
            tx.send(question)
        return select.select([far], [], [], 0.1)[0]

    def answer():
        return next(data for data in iter(lambda: far.recv(2048), None) if data != b"?")

    def take():
        check(lib().gpudx_recv(rx.handle, byref(packet), 1, c_uint64(PATIENCE_NS)))
        data = ctypes.string_at(packet.data, packet.size)
        ends = socket.inet_aton(far.getsockname()[0]) + socket.inet_aton(near)
        framed.add(ctypes.string_at(packet.data - 16, 8) == ends)
        lib().gpudx_release(rx.handle, byref(packet), 1)
        return take() if data == b"?" else data

    tenants.eventually(is_answered)
    for _ in range(count // BURST):
        burst = [draw.randbytes(draw.choice([0, 2, 17, 64, 999, 1472])) for _ in range(BURST)]
        for payload in burst:
            far.sendto(payload, (near, PORT))
        assert [take() for _ in burst] == burst
        for payload in burst:
            tx.send(payload)
        assert [answer() for _ in burst] == burst
    assert rx.stats().dropped == 0
    tx.close()
    rx.close()
    return sorted(framed)


def main(*pairs):
    with open("/run/netns/far") as space:
        assert ctypes.CDLL(None).setns(space.fileno(), CLONE_NEWNET) == 0
    results = {}
    with tenants.Tenant() as tenant:
        for near, host in (pair.split(",") for pair in pairs):
            with socket.socket(type=socket.SOCK_DGRAM) as far:
                far.settimeout(tenants.DEADLINE_S)
                far.bind((host, 0))
                results[near] = [visit(tenant, far, near, count) for count in (512, BURST)]
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
