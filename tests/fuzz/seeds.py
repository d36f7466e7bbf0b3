"""Usage: seeds.py TARGET FOLDER. Writes the inputs that a fuzz target starts from."""

import random
import runpy
import struct
import sys
from pathlib import Path
from types import SimpleNamespace


def url():
    yield b"udp://0.0.0.0:4991"
    yield b" UDP://:0?share=on&gro=off&iface=lo\r\n"
    yield b"udp://232.1.1.1:6000?source=192.0.2.7"
    yield b"udp://[ff3e::1%lo]:6000?source=2001:db8::1"
    yield b"udp://[::ffff:127.0.0.1]:9?ttl=3&GSO=no"
    yield b"other://name/path?" + b"&".join(b"k%d=v" % i for i in range(16))


def npy():
    kinds = ["<f2", ">f4", "<f4", "=f8", "|i1", ">i2", "<i4", "<i8", "|u1", ">u8", "|b1"]
    for i, descr in enumerate(kinds):
        rows, columns, version = 1 + i % 3, 2 + i % 2 * 64, 1 + i % 3
        shape = (rows, columns)
        header = repr({"descr": descr, "fortran_order": i % 2 == 1, "shape": shape}).encode()
        length = struct.pack("<H" if version == 1 else "<I", len(header))
        elements = random.randbytes(rows * columns * int(descr[2]))
        yield b"\x93NUMPY" + bytes([version, 0]) + length + header + elements


def config():
    yield b"[daemon]\nworkers = 4\ncpus = 2-5,8\nmetrics = 127.0.0.1:9574\n"
    yield b"[Daemon]\r\nMetrics: [::1]:0 ; local\r\n"
    device = b"[device fast0]\ndriver = socket\ninterface = eth0\nworkers = 2\ncpus = 6-7\n"
    yield device + b"[user 5]\ndevices = kernel, fast0\n"
    yield b"[group gpudx]\nports = 1024-65535,\n  319\nqueues = 64\nconnections = unlimited\n"
    yield b"[user alice]\nhost_memory = 1.5G\ngpu_memory = 16 GiB\nsend_rate = 10 Gb/s\n"
    yield b"[user 0]\ndestinations = 10.0.0.0/8, [fd00::]/8:5000-5999, \\\n127.0.0.1:53\n"
    yield b'[user "alice"]\nports = none\n[group 1000]\nports = any\ndevices = any # all\n'


def capture():
    c = SimpleNamespace(
        **runpy.run_path(str(Path(__file__).parents[1] / "frames/capture_files.py"))
    )
    body = c.udp(random.randbytes(40))
    packets = [c.ipv4(body, options=bytes(4)), c.ipv6(c.extension(c.UDP) + body, protocol=0)]
    packets += [*c.fragments(4, body, step=16), *c.fragments(6, body, step=16)]
    for link in (c.ETHERNET, c.NULL, c.RAW, c.COOKED, c.COOKED2):
        frames = [c.framed(packet, link, [0x8100]) for packet in packets]
        yield from (
            c.pcap(frames, link),
            c.pcap(frames, link, ">", snap=60),
            c.pcapng(frames, link),
        )
    yield c.pcap([c.framed(body, ether_type=0xAEFE)], c.ETHERNET)
    yield from (c.vdif(0, 48, legacy) * 3 for legacy in (False, True))


def choices():
    """For the targets that read their input as a list of choices, where any bytes will do."""
    for i in range(64):
        yield bytes([i]) + bytes(random.choice([0, 1, random.randrange(256)]) for _ in range(4 * i))


if __name__ == "__main__":
    random.seed(1)
    target, folder = sys.argv[1:]
    for number, seed in enumerate(globals().get(target, choices)()):
        (Path(folder) / f"seed-{number}").write_bytes(seed)
