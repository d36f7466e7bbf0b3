"""What baseband and spead2 write decodes to what they read, and spead2 takes what we replay."""

import socket
import struct

import numpy as np
import pytest
from capture_files import ipv4, pcap, udp
from cli import gpudx, recv

FRAME_SAMPLES = 2000
HEAPS = 5


def receive(path, *options):
    out = path.with_suffix(".npy")
    report = recv(f"file:{path}", "--out", out, *options)
    return np.load(out), report


@pytest.fixture(scope="module")
def vdif():
    module = pytest.importorskip("baseband.vdif")
    iers = pytest.importorskip("astropy.utils.iers")
    # Its table of leap seconds is to come from the package, however old that is.
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        yield module


def check_vdif(vdif, path, frames=4, rate=100, first=0, invalid=(), **header):
    from astropy import time, units

    sample_rate = FRAME_SAMPLES * rate * units.Hz
    start = time.Time("2018-03-04T05:06:07") + first / rate * units.s
    random = np.random.default_rng(1)
    settings = {"sample_rate": sample_rate, "squeeze": False}
    header.setdefault("samples_per_frame", FRAME_SAMPLES)
    with vdif.open(path, "ws", time=start, **settings, **header) as writer:
        for frame in range(frames):
            shape = (writer.samples_per_frame, *writer.sample_shape)
            data = random.normal(size=(2, *shape)) * 2
            data = data[0] + 1j * data[1] if writer.complex_data else data[0]
            writer.write(data, valid=frame not in invalid)
    with vdif.open(path, "rs", **settings) as reader:
        expected = reader.read()
    got, counts = receive(path, "--format", "vdif", "--convert", "f32")
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got, expected)
    assert counts["malformed"] == 0
    return counts


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("is_complex", [False, True])
def test_vdif_samples(vdif, tmp_path, bits, is_complex):
    header = {"bps": bits, "complex_data": is_complex, "nthread": 3, "nchan": 4, "edv": 0}
    assert check_vdif(vdif, tmp_path / "a.vdif", **header)["placed"] == 12


@pytest.mark.parametrize("edv", [False, 0, 1])
@pytest.mark.parametrize(("frames", "first"), [(8, 96), (330, 0)])
def test_vdif_across_a_second(vdif, tmp_path, edv, frames, first):
    """The longer stream's first second ends after its geometry has been learned."""
    rate = 300 if frames > 100 else 100
    counts = check_vdif(vdif, tmp_path / "a.vdif", frames, rate, first, edv=edv, bps=2, nchan=2)
    assert (counts["placed"], counts["missing"]) == (frames, 0)


@pytest.mark.parametrize("is_complex", [False, True])
def test_vdif_states_its_rate(vdif, tmp_path, is_complex):
    samples = 10000 if is_complex else 20000
    header = {"edv": 3, "bps": 2, "complex_data": is_complex, "samples_per_frame": samples}
    counts = check_vdif(vdif, tmp_path / "a.vdif", rate=1000, nthread=2, **header)
    assert f"rate={FRAME_SAMPLES * 1000 // samples}," in counts["format"]


@pytest.mark.parametrize("frame", [0, 1, 3])
def test_vdif_invalid_frames_are_zeros(vdif, tmp_path, frame):
    header = {"edv": 0, "bps": 2, "nthread": 2, "nchan": 2}
    counts = check_vdif(vdif, tmp_path / "a.vdif", invalid=[frame], **header)
    assert (counts["placed"], counts["ignored"]) == (6, 2)


@pytest.fixture(scope="module")
def spead2():
    pytest.importorskip("spead2.send")
    pytest.importorskip("spead2.recv")
    return pytest.importorskip("spead2")


def write_spead(spead2, path, shape, address_bits=40, every=None, lone=False, ahead=0, **kind):
    """Writes a capture, and returns its packets end to end. `ahead` is an earlier item's size."""
    flavour = spead2.Flavour(4, 64, address_bits, 0)
    stream = spead2.send.BytesStream(spead2.ThreadPool())
    items = spead2.send.ItemGroup(descriptor_frequency=every, flavour=flavour)
    if ahead:
        items.add_item(0x1000, "flags", "", (ahead,), np.uint8, value=np.ones(ahead, np.uint8))
    data = items.add_item(0x1001, "data", "", shape, **kind)
    random = np.random.default_rng(2)
    stream.send_heap(items.get_start())
    for i in range(HEAPS):
        data.value = random.integers(0, 120, shape).astype(kind.get("dtype", int))
        if lone and i % 2 == 0:
            stream.send_heap(items.get_heap(descriptors="all", data="none"))
        stream.send_heap(items.get_heap(data="all"))
    stream.send_heap(items.get_end())

    wire, packets = stream.getvalue(), []
    rest = wire
    while rest:
        pointers = struct.unpack_from(f">{rest[7]}Q", rest, 8)
        values = {p << 1 >> address_bits + 1 & 0x7FFF: p & 0xFFFFFFFF for p in pointers}
        size = 8 + 8 * len(pointers) + values[4]
        packets.append(ipv4(udp(rest[:size])))
        rest = rest[size:]
    path.write_bytes(pcap(packets))
    return wire


def read_spead(spead2, attach):
    ring = spead2.recv.RingStreamConfig(heaps=32)
    stream = spead2.recv.Stream(spead2.ThreadPool(), ring_config=ring)
    attach(stream)
    items = spead2.ItemGroup()
    return np.array([items["data"].value for heap in stream if "data" in items.update(heap)])


@pytest.mark.parametrize("address_bits", [40, 48])
@pytest.mark.parametrize(
    "stream",
    [
        {"shape": (500, 3), "dtype": "<i2"},
        {"shape": (4000,), "dtype": "u1", "lone": True},
        {"shape": (10, 20, 5), "dtype": ">f4", "every": 2},
        {"shape": (700,), "dtype": "<c8", "every": 1},
        {"shape": (16,), "dtype": "<f8"},
        {"shape": (2000,), "dtype": ">i2", "ahead": 3},
        {"shape": (2000,), "dtype": "<u4", "ahead": 1501},
        {"shape": (900, 2), "format": [("i", 16)]},
    ],
    ids=lambda stream: "-".join(map(str, stream.values())),
)
def test_spead_items(spead2, tmp_path, address_bits, stream):
    wire = write_spead(spead2, tmp_path / "a.pcap", address_bits=address_bits, **stream)
    expected = read_spead(spead2, lambda reader: reader.add_buffer_reader(wire))
    got, counts = receive(tmp_path / "a.pcap", "--format", "spead")
    assert got.shape == (HEAPS, *stream["shape"])
    np.testing.assert_array_equal(got, expected)
    assert (counts["missing"], counts["malformed"], counts["duplicate"]) == (0, 0, 0)


@pytest.mark.parametrize(
    "kind", [{"dtype": ">i2", "ahead": 3}, {"dtype": "u1"}, {"format": [("i", 12)]}], ids=str
)
def test_spead_integers_convert(spead2, tmp_path, kind):
    wire = write_spead(spead2, tmp_path / "a.pcap", (1000, 2), **kind)
    expected = read_spead(spead2, lambda reader: reader.add_buffer_reader(wire))
    got, _ = receive(tmp_path / "a.pcap", "--format", "spead", "--convert", "f32")
    np.testing.assert_array_equal(got, expected.astype(np.float32), strict=True)


def test_spead2_receives_a_replay(spead2, tmp_path, daemon):
    wire = write_spead(spead2, tmp_path / "a.pcap", (500, 3), dtype="<i2")

    def replay(reader):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.bind(("127.0.0.1", 0))
            reader.add_udp_reader(udp_socket)
            url = f"udp://127.0.0.1:{udp_socket.getsockname()[1]}"
        gpudx("send", tmp_path / "a.pcap", url, "--format", "spead", env=daemon.env)

    expected = read_spead(spead2, lambda reader: reader.add_buffer_reader(wire))
    assert len(expected) == HEAPS
    np.testing.assert_array_equal(read_spead(spead2, replay), expected)
