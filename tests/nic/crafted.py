"""Frames made by hand from RFCs 768, 791 and 8200, sound and otherwise."""

import ipaddress
import struct

SOURCE_PORT = 4000
UDP, TCP, FRAGMENT, DESTINATION_OPTIONS = 17, 6, 44, 60


def ones_sum(data):
    total = sum(struct.unpack(f">{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total


def frame(mac, source, to, port, payload, **odd):
    """`odd` holds the ways in which it differs from a plain datagram."""
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(to).packed
    length = odd.get("udp_length", 8 + len(payload))
    udp = struct.pack(">3H", SOURCE_PORT, port, length)
    total = ones_sum(addresses + struct.pack(">2H", UDP, length) + udp + payload)
    udp += struct.pack(">H", odd.get("udp_sum", total ^ 0xFFFF or 0xFFFF)) + payload
    extra, protocol = odd.get("extra", b""), odd.get("protocol", UDP)
    if ":" in to:
        length = odd.get("ip_length", len(extra + udp))
        ip = b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, length, protocol, 64) + addresses + extra
    else:
        first = 0x40 | odd.get("words", 5 + len(extra) // 4)
        length = odd.get("ip_length", 20 + len(extra + udp))
        start = struct.pack(">BxHHHBB", first, length, 7, odd.get("place", 0), 64, protocol)
        total = ones_sum(start + addresses + extra) ^ odd.get("ip_sum_error", 0)
        ip = b"\x08\x00" + start + struct.pack(">H", total ^ 0xFFFF) + addresses + extra
    return mac + b"\2\0\0\0\0\2" + odd.get("tags", b"") + ip + udp


def refused(mac, source, to, port):
    """Yields (cause, frame). Each shows its port, and so can be put down to a queue."""

    def make(**odd):
        return frame(mac, source, to, port, b"not to be taken.", **odd)

    yield "bad_length", make(udp_length=7)
    yield "bad_length", make(udp_length=25)
    yield "bad_length", make()[:-1]
    yield "bad_checksum", make()[:-1] + b"!"
    if ":" in to:
        yield "runt", make(ip_length=7)
        yield "bad_checksum", make(udp_sum=0)
        padding = bytes([UDP, 0, 1, 4, 0, 0, 0, 0])
        yield "ip_options", make(protocol=DESTINATION_OPTIONS, extra=padding)
        yield "fragments", make(protocol=FRAGMENT, extra=struct.pack(">BxHI", UDP, 1, 7))
    else:
        yield "runt", make(ip_length=27)
        yield "bad_length", make(ip_length=19)
        yield "bad_checksum", make(ip_sum_error=1)
        yield "ip_options", make(extra=b"\1\1\1\0")
        yield "fragments", make(place=0x2000)
