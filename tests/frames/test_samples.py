"""Public recordings give the counts and values that other tools read in them."""

import numpy as np
import pytest
from cli import MEMORIES, check, gpudx, listening, payloads_of, recv, sample, vdif_levels

AUDIO = "ST2022-7-Audio_dropped_in_both.pcap"
CLEAN = {"dropped": 0, "missing": 0, "duplicate": 0, "late": 0, "ignored": 0, "malformed": 0}

pytestmark = pytest.mark.parametrize("memory", MEMORIES)


@pytest.fixture(params=["file", "replayed"])
def read(request, memory, tmp_path):
    """read(name, packets, *options) gives the report and the array."""

    def run(name, packets, *args):
        args = [*args, "--memory", memory, "--out", tmp_path / "out.npy"]
        if request.param == "file":
            report = recv(sample(name), *args)
        else:
            daemon = request.getfixturevalue("daemon")
            # No deadline passes, however busy the machine is.
            with listening(daemon, *args, "--packets", packets, "--deadline", 60) as listener:
                form = args[args.index("--format") + 1]
                send = ["send", sample(name), listener.url, "--format", form, "--rate", "20kpps"]
                gpudx(*send, env=daemon.env)
                report = listener.report()
        check(report, packets=packets, memory=memory)
        return report, np.load(tmp_path / "out.npy")

    return run


def vdif_payloads(name, size):
    """By frame number and thread."""
    frames = np.fromfile(sample(name), np.uint8).reshape(-1, size)
    words = frames[:, :16].copy().view("<u4")
    return {
        (int(w[1]) & 0xFFFFFF, int(w[3]) >> 16 & 1023): frame[32:].tobytes()
        for w, frame in zip(words, frames, strict=True)
    }


def test_vlbi(read):
    report, array = read("sample.vdif", 16, "--format", "vdif")
    check(report, **CLEAN, placed=16, bytes=16 * 5032)
    assert (array.shape, array.dtype) == ((40000, 8, 1), np.float32)
    high = 3.316505
    np.testing.assert_allclose(array[:8, 1, 0], [1, 1, 1, -high, 1, 1, -high, -high], rtol=1e-6)
    payloads = vdif_payloads("sample.vdif", 5032)
    for thread in range(8):
        expected = vdif_levels(payloads[0, thread] + payloads[1, thread], 2)
        np.testing.assert_allclose(array[:, thread, 0], expected, rtol=1e-6)


def test_mwa(read):
    report, array = read("sample_mwa.vdif", 10, "--format", "vdif")
    check(report, **CLEAN, placed=10, bytes=5440)
    assert (array.shape, array.dtype) == ((1280, 1, 2), np.complex64)
    assert array[0, 0, 0] == pytest.approx(2.0704 + 3.5070j, abs=1e-4)
    payloads = vdif_payloads("sample_mwa.vdif", 544)
    expected = vdif_levels(b"".join(payloads[number, 0] for number in range(10)), 8)
    np.testing.assert_allclose(array.ravel(), expected.view(np.complex64), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "bits", "payload_bytes"),
    [("Example1_1Msps_8bits.pcapng", 8, 1440), ("Example2_100Msps_12bits.pcapng", 12, 8928)],
    ids=["8-bit", "12-bit"],
)
def test_difi(read, name, bits, payload_bytes):
    report, array = read(name, 112, "--format", "vita49", "--convert", "i16")
    check(report, **{**CLEAN, "ignored": 12}, placed=100)
    assert (array.shape, array.dtype) == ((100 * payload_bytes * 4 // bits, 2), np.int16)
    data = b"".join(p[28:] for p in payloads_of(sample(name)) if p[0] >> 4 == 1)
    weights = 1 << np.arange(bits)[::-1]
    weights[0] *= -1
    expected = np.unpackbits(np.frombuffer(data, np.uint8)).reshape(-1, bits) @ weights
    np.testing.assert_array_equal(array.ravel(), expected)


@pytest.mark.parametrize(
    ("name", "packets", "frames"),
    [("ST2110-40_ancillary_data.pcap", 1000, 251), ("ST2110-40-OP47_Teletext.pcap", 1336, 1336)],
    ids=["ancillary", "teletext"],
)
def test_ancillary_data(read, name, packets, frames):
    report, array = read(name, packets, "--format", "rtp")
    check(report, **CLEAN, placed=packets, frames=frames)
    assert array.tobytes() == b"".join(p[12:] for p in payloads_of(sample(name)))


def check_audio(report, array):
    check(report, **{**CLEAN, "duplicate": 179, "missing": 5}, packets=374, placed=195)
    assert array.shape == (200, 18)
    packets = payloads_of(sample(AUDIO))
    for sequence, row in enumerate(array, 24883):
        # The paths disagree on a byte, and either may come first.
        copies = [p[12:] for p in packets if int.from_bytes(p[2:4], "big") == sequence]
        assert row.tobytes() in (copies or [bytes(18)])


def test_audio(read):
    check_audio(*read(AUDIO, 374, "--format", "rtp"))


def test_audio_by_two_paths(daemon, memory, tmp_path):
    out = tmp_path / "out.npy"
    args = ["--format", "rtp", "--packets", 374, "--deadline", 60]
    with listening(daemon, *args, "--memory", memory, "--out", out, ports=2) as listener:
        for flow, url in zip(["239.1.2.1:6000", "239.1.2.2:6000"], listener.urls, strict=True):
            gpudx("send", sample(AUDIO), url, "--flow", flow, "--rate", "20kpps", env=daemon.env)
        check_audio(listener.report(), np.load(out))


@pytest.mark.parametrize(
    ("flow", "placed", "missing"), [("239.1.2.1:6000", 189, 11), ("239.1.2.2:6000", 185, 5)]
)
def test_audio_by_one_path(memory, flow, placed, missing):
    assert f"--flow {flow} ({placed} packets)" in recv(sample(AUDIO))["said"]
    report = recv(sample(AUDIO), "--flow", flow, "--format", "rtp", "--memory", memory)
    check(report, **{**CLEAN, "missing": missing}, packets=placed, placed=placed)
