"""Network headers and capture files, written from their specifications."""

import ipaddress
import struct

ETHERNET, NULL, RAW, LOOP, COOKED, COOKED2 = 1, 0, 101, 108, 113, 276
UDP, TCP = 17, 6
SOURCE_PORT = 1234
SOURCES = {4: "192.0.2.1", 6: "2001:db8::1"}
EPOCH_S = 3_000_000_000  # more than 31 bits


def udp(payload, port=5000):
    return struct.pack(">4H", SOURCE_PORT, port, 8 + len(payload), 0) + payload


def ipv4(body, to="192.0.2.2", protocol=UDP, ident=0, place=0x4000, options=b""):
    size = 20 + len(options)
    fixed = struct.pack(
        ">2B3H2BH", 64 + size // 4, 0, size + len(body), ident, place, 9, protocol, 0
    )
    return fixed + packed(SOURCES[4]) + packed(to) + options + body


def ipv6(body, to="2001:db8::2", protocol=UDP):
    return (
        struct.pack(">IH2B", 6 << 28, len(body), protocol, 9)
        + packed(SOURCES[6])
        + packed(to)
        + body
    )


def packed(address):
    return ipaddress.ip_address(address).packed


def extension(following, size=8):
    return bytes([following, size // 8 - 1]).ljust(size, b"\0")


def fragments(version, body, ident=1, step=1232):
    for at in range(0, len(body), step):
        piece, more = body[at : at + step], at + step < len(body)
        if version == 4:
            yield ipv4(piece, ident=ident, place=more << 13 | at // 8)
        else:
            yield ipv6(struct.pack(">2BHI", UDP, 0, at | more, ident) + piece, protocol=44)


def framed(packet, link=ETHERNET, tags=(), ether_type=None):
    is_v4 = packet[0] >> 4 == 4
    types = [*tags, ether_type or (0x0800 if is_v4 else 0x86DD)]
    first, *others = (struct.pack(">H", kind) for kind in types)
    rest = b"".join(b"\0\7" + kind for kind in others) + packet
    return {
        ETHERNET: (bytes(12) + first + rest).ljust(60, b"\xaa"),
        COOKED: bytes(14) + first + rest,
        COOKED2: first + bytes(18) + rest,
        NULL: struct.pack("<I", 2 if is_v4 else 30) + packet,
        LOOP: struct.pack(">I", 2 if is_v4 else 24) + packet,
    }.get(link, packet)


def pcap(frames, link=RAW, order="<", nano=False, snap=262144):
    """Frame i comes i microseconds after EPOCH_S."""
    magic, tick = (0xA1B23C4D, 1000) if nano else (0xA1B2C3D4, 1)
    parts = [struct.pack(order + "I2H4I", magic, 2, 4, 0, 0, snap, link)]
    for i, frame in enumerate(frames):
        kept = frame[:snap]
        parts += [struct.pack(order + "4I", EPOCH_S, i * tick, len(kept), len(frame)), kept]
    return b"".join(parts)


def pcapng(frames, link=RAW, order="<"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(order + "I", 12 + len(body))
        return struct.pack(order + "I", kind) + length + body + length

    parts = [block(0x0A0D0D0A, struct.pack(order + "I2Hq", 0x1A2B3C4D, 1, 0, -1))]
    parts.append(block(1, struct.pack(order + "2HI", link, 0, 0)))
    for i, frame in enumerate(frames):
        time = divmod(EPOCH_S * 10**6 + i, 1 << 32)
        parts.append(block(6, struct.pack(order + "5I", 0, *time, len(frame), len(frame)) + frame))
    return b"".join(parts)


def vdif(number, size, legacy=False):
    header = struct.pack("<4I", legacy << 30 | 1000, number, size // 8, 1 << 26)
    return header.ljust(16 if legacy else 32, b"\0").ljust(size, bytes([number % 256]))
