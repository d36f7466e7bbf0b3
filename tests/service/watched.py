"""Tenants inside the test's own process, for the tests of what watches them."""

import contextlib
import ctypes
import json
import os
import resource
import socket
import subprocess
import time
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import pytest

DEADLINE_S = 20
HOSTILE_NAMES = [
    b'a"} 1\ngpudx_tenants 666\n#',
    b"back\\slash\\",
    b"\x1b[2J\x1b]0;title\x07\x9b",
    b"\xff\xfe\xc0\x80 %s%n {{.}}",
    "電波\u202e望遠鏡".encode() * 5,
]


def eventually(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, condition
        time.sleep(0.01)
    return result


def ctl(daemon, *args):
    command = ["gpudxctl", "--json", *map(str, args)]
    return json.loads(subprocess.check_output(command, env=daemon.env, timeout=DEADLINE_S))


def send(port, count, size):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for _ in range(count):
            sender.sendto(bytes(size), ("127.0.0.1", port))


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_uint32) for name in ("memory", "flags", "slots", "max_packet")),
        ("ring_bytes", c_uint64),
        ("origin", c_void_p),
    )


class Packet(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_uint32), ("rest", c_uint32 * 9))


class Tenant:
    def __init__(self, library, daemon, name):
        self.library, self.daemon, self.handle = library, daemon, c_void_p()
        self.call("connect", name, byref(self.handle))

    def call(self, function, *args):
        result = getattr(self.library, f"gpudx_{function}")(*args)
        if result < 0:
            raise OSError(-result, self.library.gpudx_last_error().decode())
        return result

    def open(self, direction, port=0, slots=256):
        queue = c_void_p()
        options = Options(ctypes.sizeof(Options), slots=slots, max_packet=1024, ring_bytes=1 << 20)
        url = f"udp://127.0.0.1:{port}".encode()
        self.call(f"{direction}_open", self.handle, url, byref(options), byref(queue))
        return queue

    def listen(self, slots=256):
        """Opens an rx queue that nothing reads, and gives it with its port."""
        queue = self.open("rx", slots=slots)
        return queue, int(ctl(self.daemon, "queues")["queues"][-1]["url"].rsplit(":")[-1])

    def transmit(self, queue, count, size):
        packet, timeout = Packet(), c_uint64(DEADLINE_S * 10**9)
        for _ in range(count):
            self.call("reserve", queue, byref(packet), 1, timeout)
            packet.size = size
            self.call("send", queue, byref(packet), 1)
        self.call("flush", queue, timeout)

    def close(self, queue):
        self.library.gpudx_queue_close(queue)

    def leave(self):
        self.library.gpudx_disconnect(self.handle)
        self.handle = None


@pytest.fixture
def tenant(prefix, monkeypatch):
    """tenant(daemon, name) connects one."""
    library = ctypes.CDLL(str(prefix / "lib/libgpudx.so.0"))
    library.gpudx_last_error.restype = ctypes.c_char_p
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:

        def connect(daemon, name):
            monkeypatch.setenv("GPUDX_SOCKET", os.fspath(daemon.socket))
            new = Tenant(library, daemon, name)
            stack.callback(new.leave)
            return new

        yield connect
