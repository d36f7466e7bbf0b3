"""What file: queues make of captures, VDIF and other files."""

import ctypes
import gzip
import os
import random
import subprocess
import sys
from ctypes import byref, c_uint64
from errno import EBADMSG, EINVAL, EISDIR, EMSGSIZE, ENODATA, ENOENT, ENOMSG
from pathlib import Path
from types import SimpleNamespace

import capture_files as c
import pytest
from capture_files import fragments, framed, ipv4, ipv6, pcap, pcapng, udp, vdif
from service.restart.tenants import PATIENCE_NS, Address, Packet, Queue, fields, lib

NO_TENANT = SimpleNamespace(handle=None)


class Stats(ctypes.Structure):
    _fields_ = fields(c_uint64, "size packets bytes dropped a b c d e truncated fragments")


class Flow(ctypes.Structure):
    """As a later header may have it, with a field that this library does not know."""

    _fields_ = (
        ("size", c_uint64),
        ("to", Address),
        ("packets", c_uint64),
        ("name", ctypes.c_char * 80),
        ("later", c_uint64),
    )


def read_url(url, **options):
    found = SimpleNamespace(payloads=[], times=[], peers=[])
    try:
        queue = Queue(lib().gpudx_rx_open, NO_TENANT, url, **{"ring_bytes": 1 << 20, **options})
    except OSError as error:
        found.status, found.why = error.errno, error.strerror
        return found
    packet, flows, stats = Packet(), (Flow * 256)(), Stats(ctypes.sizeof(Stats))
    while (result := lib().gpudx_recv(queue.handle, byref(packet), 1, c_uint64(PATIENCE_NS))) > 0:
        found.payloads.append(ctypes.string_at(packet.data, packet.size))
        found.times.append(packet.time_ns)
        found.peers.append((bytes(packet.peer.ip), packet.peer.port))
        lib().gpudx_release(queue.handle, byref(packet), 1)
    found.status, found.why = -result, lib().gpudx_last_error().decode()
    assert lib().gpudx_queue_get_flows(queue.handle, flows, len(flows)) == -EINVAL
    flows[0] = Flow(ctypes.sizeof(Flow), later=1)
    count = lib().gpudx_queue_get_flows(queue.handle, flows, len(flows))
    assert count == lib().gpudx_queue_get_flows(queue.handle, None, 0)
    assert all((flow.size, flow.later) == (ctypes.sizeof(Flow), 0) for flow in flows[:count])
    found.flows = [(flow.name.decode(), flow.packets) for flow in flows[:count]]
    assert lib().gpudx_queue_get_stats(queue.handle, byref(stats)) == 0
    assert (stats.packets, stats.bytes) == (len(found.payloads), sum(map(len, found.payloads)))
    assert stats.dropped == stats.truncated + stats.fragments
    found.drops = stats.truncated, stats.fragments
    queue.close()
    return found


@pytest.fixture
def read(tmp_path):
    def read_bytes(content, query="", **options):
        (tmp_path / "data").write_bytes(content)
        return read_url(f"file:{tmp_path}/data{query}", **options)

    return read_bytes


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.mark.parametrize(
    ("name", "count", "flows"),
    [
        ("sample.vdif", 16, []),
        ("sample_mwa.vdif", 10, []),
        ("Example1_1Msps_8bits.pcapng", 112, [":4991"]),
        ("Example2_100Msps_12bits.pcapng", 112, [":4991"]),
        ("ST2022-7-Audio_dropped_in_both.pcap", 374, ["239.1.2.1:6000", "239.1.2.2:6000"]),
        ("ST2110-40_ancillary_data.pcap", 1000, ["239.0.1.20:20000"]),
        ("ST2110-40-OP47_Teletext.pcap", 1336, ["228.164.200.209:20000"]),
    ],
)
def test_samples(name, count, flows):
    if "GPUDX_SAMPLES" not in os.environ:
        pytest.skip("GPUDX_SAMPLES is not set")
    found = read_url(f"file:{os.environ['GPUDX_SAMPLES']}/{name}")
    assert (len(found.payloads), found.status) == (count, ENODATA)
    assert all(a.endswith(b) for (a, _), b in zip(found.flows, flows, strict=True))


@pytest.mark.parametrize(
    ("link", "tags"),
    [
        *((link, ()) for link in (c.ETHERNET, c.NULL, c.RAW, c.LOOP, c.COOKED, c.COOKED2)),
        (c.ETHERNET, (0x8100,)),
        (c.ETHERNET, (0x88A8, 0x8100)),
        (c.COOKED, (0x8100,)),
    ],
)
def test_links_and_formats(read, link, tags):
    payloads = [b"x", b"", noise(9000), noise(65507), b"after options", b"after extensions"]
    packets = [
        *(wrap(udp(p)) for wrap, p in zip([ipv4, ipv6, ipv6, ipv4], payloads, strict=False)),
        ipv4(udp(payloads[4]), options=b"\1" * 8),
        ipv6(
            c.extension(43) + c.extension(60, 24) + c.extension(c.UDP) + udp(payloads[5]),
            protocol=0,
        ),
        ipv4(udp(b"not UDP"), protocol=c.TCP),
        ipv4(udp(b"shorter than it says")[:-1]),
    ]
    frames = [framed(packet, link, tags) for packet in packets]
    v4, v6 = c.packed("::ffff:" + c.SOURCES[4]), c.packed(c.SOURCES[6])
    for content in (
        pcap(frames, link),
        pcap(frames, link, ">", nano=True),
        pcapng(frames, link),
        pcapng(frames, link, ">"),
    ):
        found = read(content)
        assert (found.payloads, found.status, found.drops) == (payloads, ENODATA, (0, 0))
        assert found.times == [c.EPOCH_S * 10**9 + i * 1000 for i in range(6)]
        assert found.peers == [(ip, c.SOURCE_PORT) for ip in (v4, v6, v6, v4, v4, v6)]


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_in_any_order(read, version):
    payloads = [noise(size, size) for size in [65507, *range(1300, 20000, 400)]]
    pieces = [p for i, data in enumerate(payloads) for p in fragments(version, udp(data), i)]
    pieces.remove(list(fragments(version, udp(payloads[9]), 9))[1])
    random.Random(1).shuffle(pieces)
    found = read(pcap([pieces[0], *pieces]))
    assert sorted(found.payloads, key=len) == sorted(payloads[:9] + payloads[10:], key=len)
    assert found.drops == (0, 1)


def test_fragments_of_two_datagrams_never_mix(read):
    old, new = (list(fragments(4, udp(noise(3000, seed)))) for seed in (1, 2))
    found = read(pcap([old[0], old[2], *new]))
    assert (found.payloads, found.drops) == ([noise(3000, 2)], (0, 1))

    # With no overlap to tell by, only the distance does.
    found = read(pcap([*old[1:], *[ipv4(b"", protocol=c.TCP)] * 20000, *new]))
    assert (found.payloads, found.drops) == ([noise(3000, 2)], (0, 1))


def test_endless_first_fragments_are_counted_and_block_nothing(read):
    firsts = [next(fragments(4, udp(bytes(2000)), i)) for i in range(2, 502)]
    found = read(pcap([*firsts, *fragments(4, udp(noise(2000)))]))
    assert (found.payloads, found.drops) == ([noise(2000)], (0, 500))


def test_the_snap_length(read):
    packets = [ipv4(udp(bytes(72))), ipv4(udp(bytes(73))), *fragments(4, udp(bytes(3000)))]
    found = read(pcap([*packets, ipv4(udp(bytes(73), 9))], snap=100), "?flow=5000")
    assert (found.payloads, found.drops) == ([bytes(72)], (2, 0))
    assert read(pcap(packets[:1], snap=24)).drops == (1, 0)


FLOWS = [
    *[framed(ipv4(udp(b"a", 6000), "239.1.2.1"))] * 4,
    *[framed(ipv4(udp(b"b", 6000), "239.1.2.2"))] * 3,
    *[framed(ipv6(udp(b"c", 7000), "ff3e::1"))] * 2,
    framed(b"d" * 50, tags=[0x8100], ether_type=0xAEFE),
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", b"abcd"),
        ("?flow=6000", b"ab"),
        ("?flow=:7000", b"c"),
        ("?flow=239.1.2.2", b"b"),
        ("?FLOW=239.1.2.1:6000, eCPRI", b"ad"),
        ("?flow=ff3e::1", b"c"),
        ("?flow=[ff3e::1]", b"c"),
        ("?flow=[ff3e::1]:7000&flow=239.1.2.2:6000", b"bc"),
    ],
)
def test_choosing_flows(read, query, expected):
    found = read(pcap(FLOWS, c.ETHERNET), query)
    assert (bytes(sorted({p[0] for p in found.payloads})), found.status) == (expected, ENODATA)
    names = ["239.1.2.1:6000", "239.1.2.2:6000", "[ff3e::1]:7000", "ecpri"]
    assert found.flows == list(zip(names, [4, 3, 2, 1], strict=True))


def test_wrong_choices(read):
    content = pcap(FLOWS, c.ETHERNET)
    found = read(content, "?flow=239.1.2.1:7000")
    assert (found.payloads, found.status) == ([], ENOMSG)
    assert "239.1.2.1:6000 (4 packets), 239.1.2.2:6000 (3 packets)" in found.why
    for query in ["flow=", "flow=65536", "flow=a:1", "flow=[::1", "flow=" + "1," * 65, "port=1"]:
        found = read(content, "?" + query)
        assert (found.status, "flow=" in found.why) == (EINVAL, True), query
    assert "no flows" in read(vdif(0, 64), "?flow=1").why


def test_a_large_flow_is_found_among_many(read):
    packets = [ipv4(udp(b"", 10000 + i)) for i in range(1000)]
    packets += [ipv4(udp(b"", port)) for i in range(500) for port in (9, 20000 + i)]
    found = read(pcap(packets), "?flow=8")
    assert (len(found.flows), found.flows[0]) == (256, ("192.0.2.2:9", 500))
    assert found.why.endswith(" more")


@pytest.mark.parametrize(("size", "legacy"), [(24, True), (8032, False), (4 << 20, False)])
def test_vdif(read, size, legacy):
    frames = [vdif(i, size, legacy) for i in range(3)]
    found = read(b"".join(frames), ring_bytes=0)
    assert (found.payloads, found.status, found.times) == (frames, ENODATA, [0] * 3)


def test_a_frame_larger_than_the_ring(read):
    found = read(vdif(0, 2 << 20))
    assert (found.status, "raise ring_bytes" in found.why) == (EMSGSIZE, True)


@pytest.mark.parametrize("kind", ["pcap", "pcapng", "vdif"])
def test_a_cut_or_damage_keeps_what_came_before(read, kind):
    frames = [vdif(i, 64) for i in range(4)]

    def file(count):
        if kind == "vdif":
            return b"".join(frames[:count])
        return {"pcap": pcap, "pcapng": pcapng}[kind](ipv4(udp(f)) for f in frames[:count])

    for size in range(len(file(3)) + 1, len(file(4)), 5):
        found = read(file(4)[:size])
        assert (found.payloads, found.status) == (frames[:3], EBADMSG)
        assert f"cut short at byte {size}" in found.why
    found = read(file(3) + b"\xfe" * 500)
    assert (found.payloads, found.status) == (frames[:3], EBADMSG)
    assert "damaged" in found.why
    assert int(found.why.split(" byte ")[1].split()[0][:-1]) - len(file(3)) in range(17)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(pcap([]), mtime=0), "gzip"),
        (b"time,value\r\n" * 10, "looks like text"),
        (bytes(100), "starts with 00 00"),
        (vdif(0, 64) + noise(1000), "not pcap, pcapng or VDIF"),
        (pcap([])[:10], "cut short in its header"),
        (pcap([], link=105), "802.11"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files(read, content, words):
    found = read(content)
    assert found.status == EBADMSG
    assert words in found.why


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("a b", "file:a b"),
        ("a b", "FILE://{}/a%20b"),
        ("a%20b", "file:a%20b?flow=5000"),
        ("100%", "file://localhost{}/100%"),
        ("what?", "file:{}/what??flow=5000"),
        ("a?flow=9", "file:a?flow=9"),
        ("é#&", "file:~/é#&"),
    ],
)
def test_paths(tmp_path, monkeypatch, name, url):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(name).write_bytes(pcap([ipv4(udp(b"here"))]))
    assert read_url(url.format(tmp_path)).payloads == [b"here"]


def test_wrong_paths(tmp_path):
    for path, status in [("", EINVAL), (tmp_path, EISDIR), (tmp_path / "\033[2J", ENOENT)]:
        found = read_url(f"file:{path}")
        assert (found.status, "\033" in found.why) == (status, False)


STANDARD_INPUT = """
import ctypes, sys
lib, queue = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
packets = ctypes.create_string_buffer(1 << 16)
assert lib.gpudx_rx_open(None, b"file:/dev/stdin", None, ctypes.byref(queue)) == 0
total = 0
while (count := lib.gpudx_recv(queue, packets, 1024, ctypes.c_uint64(20 * 10**9))) > 0:
    lib.gpudx_release(queue, packets, count)
    total += count
print(total, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_a_long_capture_from_standard_input_takes_little_memory(prefix):
    records = pcap(p for i in range(100) for p in fragments(4, udp(bytes(10000)), i))[24:]
    command = [sys.executable, "-c", STANDARD_INPUT, prefix / "lib/libgpudx.so.0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.writelines([pcap([]), *[records] * 200])
        packets, peak_kib = map(int, child.communicate(timeout=60)[0].split())
    assert packets == 100 * 200
    assert peak_kib < 64 << 10  # of 200 MB
