"""A real daemon over model boards, with tests/models/litepcie/standin as its kernel."""

import contextlib
import json
import os
import socket
import tempfile
from ctypes import byref, c_uint64, string_at
from pathlib import Path

import numpy as np
import pytest
from service.restart import tenants
from service.restart.tenants import PATIENCE_NS, PROGRAMS, Packet, check, ctl, fields, lib

WRITER, READER = 0, 1
ENDLESS = 2**64 - 1
REQUIRE_DIRECT = 2


def counter(channel, start, size):
    """Bytes of the stream that a channel's source gives, and its sink expects."""
    return (np.arange(start // 8, (start + size) // 8, dtype="<u8") | channel << 56).tobytes()


class Board:
    """`words` are those of standin.h, and `keys` go in its [device] section."""

    def __init__(self, words="", **keys):
        self.words, self.keys = words, keys

    def section(self, index, folder):
        self.index, self.control = index, folder / "control"
        self.map = folder / f"{index}.csv"
        self.words += f",save={self.map}"
        is_stock = "stock" in self.words.split(",")
        place = {"stock": f"/dev/litepcie{16 * index}"} if is_stock else {}
        keys = {"pci": f"0000:{index + 1:02}:00.0", **place, "map": self.map, **self.keys}
        lines = "".join(f"{key} = {value}\n" for key, value in keys.items())
        return f"[device {'abcd'[index]}]\ndriver = litepcie\n{lines}"

    def ask(self, command, *numbers):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.settimeout(tenants.DEADLINE_S)
            control.connect(str(self.control))
            control.send(" ".join(map(str, [command, self.index, *numbers])).encode())
            return json.loads(control.recv(4096))

    def counts(self):
        """Register `reads` and `writes`, `interrupts` and `steps`."""
        return self.ask("count")

    def stream(self, channel=0):
        """Bytes `written` and `sunk`, and the sink's `wrong_words` and `marks`."""
        return self.counts()["channels"][channel]

    def allow(self, direction, size, channel=0):
        self.ask("allow", channel, direction, size)

    def remove(self):
        self.ask("remove")


class Stats(tenants.Stats):
    _fields_ = (*fields(c_uint64, "underrun"),)


class Queue(tenants.Queue):
    def __init__(self, daemon, *args, **options):
        self.daemon = daemon
        super().__init__(*args, **options)

    def stats(self):
        return self._describe(lib().gpudx_queue_get_stats, Stats)

    def report(self):
        queues = ctl(self.daemon, "queues")["queues"]
        return next(queue for queue in queues if queue["id"] == self.info().id)

    def drops(self):
        return {cause: count for cause, count in self.report()["drops"].items() if count}

    def numbered(self):
        """The next buffer, after its number in the board's stream."""
        packet = Packet()
        check(lib().gpudx_recv(self.handle, byref(packet), 1, c_uint64(PATIENCE_NS)))
        data = string_at(packet.data, packet.size)
        lib().gpudx_release(self.handle, byref(packet), 1)
        return packet.peer.scope, data

    def expect(self, numbers, channel=0, size=8192):
        for number in numbers:
            assert self.numbered() == (number, counter(channel, number * size, size))


class Tenant(tenants.Tenant):
    def __init__(self, daemon):
        self.daemon = daemon
        with tenants.using(daemon):
            super().__init__()

    def rx(self, url, ring_bytes=256 << 10, **options):
        return Queue(self.daemon, lib().gpudx_rx_open, self, url, ring_bytes=ring_bytes, **options)

    def tx(self, url, slots=64, **options):
        return Queue(self.daemon, lib().gpudx_tx_open, self, url, slots=slots, **options)


@pytest.fixture
def start_boards(start_daemon):
    """start_boards(Board(...), ...) is a daemon with the devices a, b... and a `tenant`."""
    with contextlib.ExitStack() as stack:

        def start(*boards, config="", env=None):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpudx-")))
            sections = [board.section(i, folder) for i, board in enumerate(boards)]
            (folder / "gpudxd.conf").write_text("".join(sections) + config)
            launcher = [
                "env",
                f"LD_PRELOAD={PROGRAMS / 'litepcie-standin.so'} {os.environ.get('LD_PRELOAD', '')}",
                f"GPUDX_LITEPCIE={';'.join(board.words for board in boards)}",
                f"GPUDX_LITEPCIE_CONTROL={folder / 'control'}",
            ]
            options = ["--config", folder / "gpudxd.conf", "--workers", 1]
            daemon = start_daemon(*options, env=env, launcher=launcher)
            daemon.tenant = stack.enter_context(Tenant(daemon))
            return daemon

        yield start
