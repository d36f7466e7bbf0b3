"""drivers/net against the RFCs, and against the frames that the kernel makes."""

import ctypes
import random
import socket
import struct
from ctypes import byref, c_char_p, c_size_t, c_uint16, c_uint32, c_void_p

import pytest
from service.restart.tenants import PROGRAMS, Address, eventually, fields

from nic import crafted
from nic import wire as net
from nic.wire import FAR, GROUP, LINK, MAX_PAYLOAD, NEAR, each_version, wire_fixture  # noqa: F401

MAC = b"\2\0\0\0\0\1"
ANY = {4: "0.0.0.0", 6: "::"}
IP_MTU_DISCOVER, IP_PMTUDISC_DO, IPV6_AUTOFLOWLABEL = 10, 2, 70

probe = ctypes.CDLL(str(PROGRAMS / "nic-probe.so"))
probe.probe_parse.restype = probe.probe_open.restype = probe.probe_build.restype = c_char_p
probe.probe_checksum.restype = c_uint16


class Datagram(ctypes.Structure):
    _fields_ = (
        *fields(Address, "source to"),
        *fields(c_uint32, "offset size"),
        *fields(c_uint16, "vlan checksum"),
    )


def parse(frame, unfinished=False):
    """Gives (cause, port), or (source, destination, VLAN, payload)."""
    d = Datagram()
    if cause := probe.probe_parse(frame, len(frame), unfinished, byref(d)):
        return cause.decode(), d.to.port
    return net.from_address(d.source), net.from_address(d.to), d.vlan, frame[d.offset :][: d.size]


@pytest.fixture
def sender(wire):
    """sender(host, port) gives build(peer, payload), which gives a frame or a cause."""

    def start(host, port, ttl=0, link=LINK):
        state = (c_void_p * 2)()
        wire.stack.callback(probe.probe_close, state)
        if message := probe.probe_open(
            state, link.encode(), byref(net.to_address(host, port)), ttl
        ):
            raise OSError(message.decode())

        def build(peer, payload=b"", offload=False):
            frame, size = ctypes.create_string_buffer(2048), c_uint32(len(payload))
            to = net.to_address(*peer)
            cause = probe.probe_build(state, byref(to), payload, offload, frame, byref(size))
            return cause.decode() if cause else frame.raw[: size.value]

        return build

    return start


def plain_udp(wire, host):
    """Without the identification and the flow label, which the kernel draws by lot."""
    udp = wire.udp(host)
    udp.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
    if ":" in host:
        udp.setsockopt(socket.IPPROTO_IPV6, IPV6_AUTOFLOWLABEL, 0)
    return udp


def kernels_frame(tap, udp, peer, payload):
    udp.sendto(payload, peer)
    header = struct.pack(">3H", udp.getsockname()[1], peer[1], 8 + len(payload))
    return next(f for f in iter(lambda: tap.recv(2048), None) if header in f[34:64])


def test_checksums():
    def checksum(data, skip=0):
        room = ctypes.create_string_buffer(bytes(skip) + data)
        return probe.probe_checksum(byref(room, skip), c_size_t(len(data)))

    assert checksum(bytes.fromhex("0001f203f4f5f6f7")) == 0xDDF2  # RFC 1071, section 3
    draw = random.Random(1)
    for size in [*range(200), 9001, 65535]:
        for data in (draw.randbytes(size), b"\xff" * size):
            assert checksum(data, size % 7) == crafted.ones_sum(data)


@each_version
def test_each_refusal_has_its_cause_and_its_port(version):
    for cause, frame in crafted.refused(MAC, FAR[version], NEAR[version], 5000):
        assert parse(frame) == (cause, 5000), frame.hex()


@each_version
def test_framing(version):
    def make(**odd):
        return crafted.frame(MAC, FAR[version], NEAR[version], 5000, b"abc", **odd)

    ends = (FAR[version], crafted.SOURCE_PORT), (NEAR[version], 5000)
    assert parse(make() + b"padding") == (*ends, 0, b"abc")
    assert parse(make(tags=b"\x81\x00\xe1\x23")) == (*ends, 0x123, b"abc")
    assert parse(make(tags=b"\x81\x00\0\1" * 2)) == ("stray", 0)
    assert parse(make(protocol=crafted.TCP)) == ("stray", 0)
    for size in range(len(make())):
        assert parse(make()[:size])[0] == ("runt" if size < len(make()) - 11 else "bad_length")


def test_what_only_one_version_has():
    def make(source, to, **odd):
        return parse(crafted.frame(MAC, source, to, 5000, b"abc", **odd))

    assert make(FAR[4], NEAR[4], udp_sum=0)[-1] == b"abc"
    assert make(FAR[4], NEAR[4], words=4) == ("bad_length", 0)
    assert make(FAR[4], NEAR[4], place=1) == ("fragments", 0)
    assert make(f"::ffff:{FAR[4]}", NEAR[6]) == make(FAR[6], f"::ffff:{NEAR[4]}") == ("stray", 0)


@each_version
@pytest.mark.parametrize("offload", [False, True], ids=["summed", "offloaded"])
def test_frames_are_the_kernels_byte_for_byte(wire, sender, version, offload):
    if not offload:
        net.finish_checksums()
    beyond = {4: "192.0.2.9", 6: "2001:db8::9"}[version]
    net.add_route(beyond, FAR[version])
    tap, udp = wire.tap(), plain_udp(wire, ANY[version])
    source = NEAR[version], udp.getsockname()[1]
    build = sender(ANY[version], source[1])
    for host in (FAR[version], beyond, GROUP[version]):
        for size in (0, 1, 18, 333, MAX_PAYLOAD[version]):
            peer, payload = (host, 5000 + size), random.Random(size).randbytes(size)
            ours = build(peer, payload, offload)  # first, so that it must find the neighbour
            assert ours == kernels_frame(tap, udp, peer, payload)
            assert parse(ours, offload) == (source, peer, 0, payload)
            assert not offload or parse(ours)[0] == "bad_checksum"
        assert build(peer, payload + b"!") == "too_large"


def test_a_sum_of_zero_is_sent_as_ones(wire, sender):
    build = sender(NEAR[6], 4000)
    cancelling = build((FAR[6], 5000), bytes(2))[-4:-2]
    assert build((FAR[6], 5000), cancelling)[-4:-2] == b"\xff\xff"


@pytest.mark.soak  # quick, but many hosts' kernels lack 802.1Q
def test_a_route_through_a_vlan_is_tagged(wire, sender):
    for end, host in ((wire.far(), "10.0.7.2"), (net.veth.inside(wire.ends[0]), "10.0.7.1")):
        with end:
            net.add_vlan("tagged", 7)
            net.add_address(host, "tagged")
    far = wire.far_udp("10.0.7.2")
    frame = sender(ANY[4], 4000)(far.getsockname(), b"abc")
    assert frame[12:16] == b"\x81\x00\x00\x07"
    wire.tap().send(frame)
    assert far.recvfrom(9) == (b"abc", ("10.0.7.1", 4000))


@each_version
def test_hops_follow_the_kernel(wire, sender, version):
    build, peer = sender(NEAR[version], 4000, ttl=9), (FAR[version], 5000)
    assert build(peer)[{4: 22, 6: 21}[version]] == 9
    assert build((FAR[version] + "0", 5000)) == "unreachable"
    assert build((NEAR[version], 5000)) == build((FAR[10 - version], 5000)) == "unreachable"
    wire.cut()
    eventually(lambda: build(peer) == "link_down")
    wire.mend()
    eventually(lambda: build(peer)[:6] == wire.far_tap().getsockname()[4])
    net.pin_neighbour(FAR[version], MAC)
    eventually(lambda: build(peer)[:6] == MAC)
    net.change_link(net.IFLA_MTU, struct.pack("I", 1300))
    eventually(lambda: build(peer, bytes(1300)) == "too_large")


def test_more_peers_than_the_table_holds(wire, sender):
    build = sender(ANY[4], 4000)
    assert build(("10.0.0.255", 5000)) == "refused"
    for i in [*range(1200), *range(100)]:
        frame = build((f"239.0.{i >> 8}.{i & 255}", 5000))
        assert frame[:6] == b"\1\0\x5e\0" + i.to_bytes(2, "big")


@pytest.mark.parametrize(("link", "words"), [("lo", "not an Ethernet"), ("none", "no interface")])
def test_unfit_interfaces(sender, link, words):
    with pytest.raises(OSError, match=words):
        sender(ANY[4], 4000, link=link)
