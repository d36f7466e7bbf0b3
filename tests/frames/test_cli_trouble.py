"""Streams that begin or run oddly, and must lose no more than the odd packets."""

import os
import struct
import time

import numpy as np
import pytest
from cli import capture, check, listening, recv, send_to, vdif_frame

RATE = 1000
GIVE_UP_S = 2
VITA49_DATA = [struct.pack(">2IQ8x", 0x10300006 | i % 16 << 16, 0, 2 * i) for i in range(20)]


def frame(step, invalid=False, **wild):
    header = {"number": step % RATE, "second": 100 + step // RATE, **wild}
    packet = bytearray(vdif_frame(struct.pack("<Q", step + 1), **header))
    packet[3] |= invalid << 7
    return bytes(packet)


@pytest.fixture(params=["host", "gpu"])
def read(request, tmp_path, cuda_model):
    """Returns each step's payload as a number, and the report."""

    def read(packets, *options):
        path, out = tmp_path / "in.pcap", tmp_path / "out.npy"
        path.write_bytes(capture(packets))
        options = ["--format", "vdif", "--convert", "raw", "--memory", request.param, *options]
        report = recv(path, "--out", out, *options, env={**os.environ, **cuda_model})
        return np.load(out).view("<u8")[:, 0, 0].tolist(), report

    return read


def test_two_frames_across_a_second(read):
    steps, report = read([frame(RATE - 1), frame(RATE)])
    assert steps == [RATE, RATE + 1]
    check(report, placed=2, missing=0)


@pytest.mark.parametrize(
    ("at", "wild"), [(0, {"second": 101}), (100, {"second": 99}), (400, {"number": 2000})], ids=str
)
def test_one_wild_time_does_not_set_the_rate(read, at, wild):
    steps, report = read([frame(i, **wild) if i == at else frame(i) for i in range(2500)])
    assert f"rate={RATE}," in report["format"]
    assert len(steps) == 2500 - (at == 0)
    assert sum(got != want for got, want in zip(steps[::-1], range(2500, 0, -1), strict=False)) <= 2


def test_a_wild_first_frame_number_does_not_set_the_rate(read):
    steps, report = read([frame(0, number=2000)] + [frame(i) for i in range(1, 1500)])
    assert f"rate={RATE}," in report["format"]
    assert steps[:1499] == list(range(2, 1501))


def test_another_stations_frames_are_kept_out(read):
    foreign = bytearray(vdif_frame(bytes(8), 5))
    foreign[12:14] = b"fE"
    steps, report = read([bytes(foreign)] + [frame(i) for i in range(10)])
    assert steps == list(range(1, 11))
    check(report, malformed=1, duplicate=0)


def test_auto_gives_vdif_its_axis_of_threads(tmp_path):
    path = tmp_path / "in.vdif"
    path.write_bytes(b"".join(map(frame, range(10))))
    report = recv(path, "--format", "auto", "--convert", "f32", "--out", tmp_path / "out.npy")
    check(report, shape=[80, 1, 1])


def test_a_cut_is_told_even_if_it_leaves_too_little_to_learn_from(tmp_path):
    path = tmp_path / "in.pcap"
    path.write_bytes(capture(VITA49_DATA)[:-5])
    said = recv(path, "--format", "vita49", "--convert", "f32", status=1)["said"]
    assert "give the key 'bits'" in said and "cut short" in said


@pytest.mark.parametrize("invalid", [range(600), range(900, 1100), range(700, 1500)], ids=str)
def test_long_runs_of_invalid_frames_keep_their_time(read, invalid):
    steps, report = read([frame(i, i in invalid) for i in range(1500)], "--steps", 64)
    assert steps == [0 if i in invalid else i + 1 for i in range(1500)]
    missing = len(invalid) if invalid.start > 0 and invalid.stop < 1500 else 0
    check(report, ignored=len(invalid), missing=missing, restarts=0)


def test_invalid_frames_with_no_real_time_are_passed_over(read):
    """They come first, last, and amid the run that shows a long gap."""
    sent = [*range(1100), *range(9000, 9100)]
    filler = frame(0, invalid=True, second=7)
    steps, report = read([filler, filler] + [p for i in sent for p in (frame(i), frame(i), filler)])
    assert steps == [i + 1 if i < 1100 or i >= 9000 else 0 for i in range(9100)]
    check(report, placed=len(sent), ignored=len(sent) + 2, restarts=0)


def test_a_stream_may_announce_itself_long_before_its_data(daemon):
    spead2 = pytest.importorskip("spead2")
    send = pytest.importorskip("spead2.send")
    context = struct.pack(">4IQ", 4 << 28 | 6, 0, 1 << 21, 0, 0)
    items = send.ItemGroup()
    item = items.add_item(0x1001, "data", "", (1000,), "<i2")

    with (
        listening(daemon, "--format", "vita49", "--packets", 22) as vita49,
        listening(daemon, "--format", "spead", "--packets", 12) as spead,
    ):
        port = int(spead.url.rsplit(":", 1)[1])
        stream = send.UdpStream(spead2.ThreadPool(), [("127.0.0.1", port)])
        stream.send_heap(items.get_start())
        stream.send_heap(items.get_heap(data="none"))
        send_to(vita49.url, [context] * 2)
        time.sleep(GIVE_UP_S + 0.3)
        assert vita49.process.poll() is None and spead.process.poll() is None
        send_to(vita49.url, VITA49_DATA)
        for i in range(5):
            item.value = np.full(1000, i, "<i2")
            stream.send_heap(items.get_heap())
        check(vita49.report(), placed=20, ignored=2)
        check(spead.report(), placed=10, ignored=2, frames=5)
