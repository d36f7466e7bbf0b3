"""The spectrometer example, judged by its pictures."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from cli import DEADLINE_S, MEMORIES, payloads_of, sample, send_to, started, until, vdif_frame
from PIL import Image

pytestmark = pytest.mark.parametrize("memory", MEMORIES)


@pytest.fixture
def program(prefix):
    return prefix / "libexec/gpudx-tests/example-spectrometer"


@pytest.fixture
def visible(memory):
    return {"CUDA_VISIBLE_DEVICES": ""} if memory == "host" else {}


def shades(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(float)


@pytest.fixture
def draw(program, memory, visible, tmp_path):
    def run(path, form, *average):
        command = [program, f"file:{path}", form, tmp_path / "out.png", *average]
        env = {**os.environ, **visible}
        result = subprocess.run(command, env=env, capture_output=True, timeout=DEADLINE_S)
        assert result.returncode == 0, result.stderr
        assert (b"on the GPU" if memory == "gpu" else b"on the CPU") in result.stderr
        return shades(tmp_path / "out.png")

    return run


def tone(cycles_a_sample, is_complex):
    """16 frames of 4096 bytes."""
    wave = np.exp(2j * np.pi * cycles_a_sample * np.arange(65536 >> is_complex))
    wave = wave.view(float) if is_complex else wave.real
    data = 128 + 20 * wave + np.random.default_rng(1).normal(0, 10, wave.size)
    payloads = data.astype(np.uint8).reshape(16, -1)
    return [vdif_frame(p, i, is_complex=is_complex) for i, p in enumerate(payloads)]


@pytest.mark.parametrize(
    ("frequency", "is_complex", "column"), [(300 / 2048, False, 300), (-100 / 1024, True, 412)]
)
def test_a_tone_lands_in_its_column(draw, tmp_path, frequency, is_complex, column):
    (tmp_path / "in").write_bytes(b"".join(tone(frequency, is_complex)))
    picture = draw(tmp_path / "in", "vdif", "4")
    assert picture.shape == (8, 1024)
    assert list(picture.argmax(axis=1)) == [column] * 8


def test_live(program, visible, daemon, tmp_path):
    out = tmp_path / "out.png"
    command = [program, "udp://127.0.0.1:0", "vdif", out]
    with started(command, {**daemon.env, **visible}) as listener:
        send_to(listener.url, tone(0.25, True))
        until(out.exists)
        listener.process.send_signal(signal.SIGINT)
        listener.wait()
    assert set(shades(out).argmax(axis=1)) == {768}


def test_the_sky_has_its_beacon(draw, prefix, tmp_path):
    script = prefix / "libexec/gpudx-tests/sky.py"
    subprocess.run([sys.executable, script, tmp_path / "in", "320"], check=True)
    picture = draw(tmp_path / "in", "vdif")
    assert picture.shape == (300, 1024)
    assert picture.mean(axis=0).argmax() == 512 + 0.375 * 1024


def test_recordings(draw):
    assert draw(sample("sample.vdif"), "vdif").shape == (40000 // 2048, 1024)

    difi = sample("Example1_1Msps_8bits.pcapng")
    picture = draw(difi, "vita49", "64")
    data = b"".join(p[28:] for p in payloads_of(difi) if p[0] >> 4 == 1)
    blocks = np.frombuffer(data, np.int8).astype(float).view(complex)[:65536].reshape(64, 1024)
    power = (abs(np.fft.fft(blocks * np.hanning(1025)[:-1])) ** 2).sum(axis=0)
    assert np.corrcoef(picture[0], np.log(np.fft.fftshift(power)))[0, 1] > 0.98
