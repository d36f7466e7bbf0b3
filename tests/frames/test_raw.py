"""Streams with no headers: the format raw, and files of bare bytes."""

import os

import numpy as np
import pytest
from cli import check, gpudx, recv


@pytest.fixture
def samples(tmp_path):
    values = np.random.default_rng(1).integers(-(2**15), 2**15, 3000 * 32, dtype="<i2")
    values.tofile(tmp_path / "in.bin")
    return values


@pytest.mark.parametrize("where", ["host", "model", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_packets_are_placed_in_order(samples, tmp_path, cuda_model, where):
    report = recv(
        *(tmp_path / "in.bin", "--raw", 64, "--out", tmp_path / "out.npy", "--steps", 128),
        *("--format", "raw,bits=16", "--convert", "f32"),
        *("--memory", "host" if where == "host" else "gpu"),
        env={**os.environ, **(cuda_model if where == "model" else {})},
    )
    check(report, packets=3000, placed=3000, missing=0)
    assert np.array_equal(np.load(tmp_path / "out.npy").ravel(), samples)


def test_a_short_last_packet(samples, tmp_path):
    path, out = tmp_path / "in.bin", tmp_path / "out.bin"
    check(recv(path, "--raw", 7000, "--out", out), packets=28)
    assert out.read_bytes() == samples.tobytes()
    check(recv(path, "--raw", 7000, "--format", "raw"), placed=27, malformed=1)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("in.bin --raw 64 --format raw,payload=32", 1, "the packets have 64 bytes, not 32"),
        ("in.bin in.bin --raw 64 --format raw", 2, "open a stream for each"),
        ("in.bin --raw 64 --flow 1", 2, "goes with no --flow"),
        ("in.bin --raw 2097152 --ring 1M", 1, "raise ring_bytes"),
        ("file:in.bin?raw=0", 2, "raw= takes a packet's bytes, from 1 to 4194304"),
    ],
)
def test_refusals(samples, tmp_path, args, status, words):
    assert words in gpudx("recv", *args.split(), status=status, cwd=tmp_path).stderr
