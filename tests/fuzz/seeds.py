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


def csr():
    rows = (
        "# LiteX\ncsr_base,ctrl,0xf0000000,,\ncsr_register,ctrl_scratch,0xf0000004,2,rw\n"
        'csr_register,ctrl_reset,4026531840,1.0,rw\nconstant,name,"a, ""b""",,\n'
        "constant,config_csr_data_width,32,,\nconstant,flag,None,,\nconstant,clock,1.25E+08,,\n"
        'memory_region,csr,0xf0000000,"65,536",io\n'
    )
    yield from (rows.encode(), rows.upper().replace(",", ";").encode(), rows.encode("utf-16"))
    yield (
        b'{"csr_bases": {"ctrl": 2048},\n"csr_registers": {"ctrl_a": {"addr": 2052, "size": 1}},\n'
        b'"constants": {"a": null, "b": "text", "c": true, "d": 64},\n'
        b'"memories": {"csr": {"base": "0x800", "size": 65536}}}'
    )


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


def spead_packet(heap, size, offset, payload, pointers=()):
    usual = {1: heap, 2: size, 3: offset, 4: len(payload)}
    items = [1 << 63 | item << 48 | value for item, value in usual.items()] + list(pointers)
    return struct.pack(f">II{len(items)}Q", 0x53040206, len(items), *items) + payload


def spead_heaps(described, *immediates):
    """`described` holds the items of a descriptor, which the first heap has ahead of its data."""
    pointers, fields = [0x8014 << 48 | 0x1000], b""
    for item, value in described.items():
        pointers.append(item << 48 | len(fields))
        fields += value
    about = spead_packet(1, len(fields), 0, fields, pointers)
    yield spead_packet(0, len(about) + 16, 0, about + bytes(16), [5 << 48, 1 << 60 | len(about)])
    for i in range(2, 12):
        marks = [1 << 63 | item << 48 | i // 2 * step for item, step in immediates]
        yield spead_packet(i // 2, 16, i % 2 * 8, bytes(8), [1 << 60, *marks])


def formats():
    steps = range(12)
    vdif = [
        struct.pack("<6I16x", i // 4, i % 4, 5, 1 << 26, 1 << 24 | 2, 0xACABFEED) for i in steps
    ]
    legacy = [struct.pack("<8x4I8x", 1 << 30 | i // 8, i % 8, 3, 7 << 26) for i in steps]
    difi = [struct.pack(">I12xIQ12x", 0x18E0000A, 5, i * 10**6) for i in steps]
    context = struct.pack(">I24xIQQ", 0x49E0000C, 0x208000, 4 * 10**6 << 20, 0xA00002CB << 32)
    audio = [struct.pack(">HHII6x", 0x8060, i, i * 3, 9) for i in steps]
    padded = [struct.pack(">HHII8x", 0xB1E0, i, i, 9) + bytes(i) + b"\1" for i in steps]
    video = [
        struct.pack(
            ">HHII2x3H10x", 0x8060 | (i % 4 == 3) << 7, i, i // 4, 9, 10, i // 2 % 2, i % 2 * 4
        )
        for i in range(20)
    ]
    numpy = {0x15: b"{'descr': '<i2', 'fortran_order': True, 'shape': (4, 2)}"}
    packed = {0x13: b"i\0\x08", 0x12: (16).to_bytes(7, "big")}
    declared = (
        "custom,header=4,counter=0:u8,major=1:u8*256,extra=2:u8:0-1,match=3:u8=0,channel=2:u8"
    )
    for text, packets in [
        ("vdif", vdif),
        ("vdif,rate=8,channels=0:3-4", vdif),
        ("auto", legacy),
        ("vita49", [context, *difi]),
        ("vita49,by=count,bits=16,coding=offset,order=little", difi),
        ("rtp,bits=24", audio),
        ("rtp,by=timestamp", padded),
        ("rtp", video),
        ("rtp,width=8,height=2,depth=10,pgroup=5,period=1", video),
        ("spead,complex", spead_heaps(numpy)),
        ("spead", spead_heaps(packed, (0x1600, 64), (0x4101, 0), (0x4103, 0))),
        (declared, [bytes([i]) + bytes(9) for i in steps]),
        ("custom,skip=2,header=26,counter=18:u64be,length=0:u16be*4,time=14:u32be", difi),
    ]:
        yield f"{text}\n".encode() + b"".join(struct.pack("<H", len(p)) + p for p in packets)


def datagram():
    crafted = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "nic/crafted.py"))
    for ends in [("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")]:
        yield crafted.frame(bytes(6), *ends, 5000, bytes(range(99)))
        yield crafted.frame(bytes(6), *ends, 5000, b"abc", tags=b"\x81\0\0\7")
        yield from (frame for _, frame in crafted.refused(bytes(6), *ends, 5000))


def choices():
    """For the targets that read their input as a list of choices, where any bytes will do."""
    for i in range(64):
        yield bytes([i]) + bytes(random.choice([0, 1, random.randrange(256)]) for _ in range(4 * i))


if __name__ == "__main__":
    random.seed(1)
    target, folder = sys.argv[1:]
    for number, seed in enumerate(globals().get(target, choices)()):
        (Path(folder) / f"seed-{number}").write_bytes(seed)
