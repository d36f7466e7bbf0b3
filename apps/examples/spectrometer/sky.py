#!/usr/bin/env python3
"""Writes a made-up radio sky as 8-bit complex VDIF: a pulsar, a chirp and beacons, in noise.

Usage: sky.py FILE.vdif [SPECTRA], where a spectrum is 1024 samples; 4800 by default.
"""

import sys

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.complex128]
FRAME_SAMPLES = 4096
FRAMES_A_SECOND = 1000

random = np.random.default_rng(1967)


def noise(size: int) -> Signal:
    return random.normal(0, 0.5**0.5, 2 * size).view(np.complex128)


def carrier(frequency: NDArray[np.float64]) -> Signal:
    """Frequencies are in cycles a sample, from -0.5 to 0.5."""
    return np.asarray(np.exp(2j * np.pi * np.cumsum(frequency)))


def pulsar(t: NDArray[np.float64]) -> Signal:
    """Bursts of noise, through plasma that delays each frequency by its inverse square."""
    phase = (4 * t) % 1
    profile = np.exp(-(((phase - 0.2) / 0.022) ** 2))
    profile += 0.35 * np.exp(-(((phase - 0.28) / 0.06) ** 2))
    sky = np.fft.fftfreq(t.size) + 1.0
    dispersion = np.exp(2j * np.pi * 0.21 * t.size / sky)
    scintillation = (1 + 0.3 * np.sin(23 * sky) + 0.15 * np.sin(71 * sky)) / sky**0.7
    return np.fft.ifft(np.fft.fft(profile * noise(t.size)) * dispersion * scintillation)


def scene(size: int) -> Signal:
    t = np.arange(size) / size
    beacon = carrier(np.full(size, 0.375))
    keyed = carrier(np.full(size, 0.42)) * np.isin((t * 40).astype(int) % 10, (0, 1, 2, 4, 6, 7, 8))
    satellite = carrier(0.22 - 0.07 * np.tanh(7 * (t - 0.5))) * (0.3 + np.sin(np.pi * t))
    chirp = carrier(-0.46 + 0.5 * t)
    return noise(size) + 4.5 * pulsar(t) + 0.2 * (beacon + keyed + satellite + chirp)


def vdif(signal: Signal) -> bytes:
    levels = np.clip(np.rint(127.5 + 16 * signal.view(np.float64)), 0, 255).astype(np.uint8)
    payloads = levels.reshape(-1, 2 * FRAME_SAMPLES)
    seconds, frames = np.divmod(np.arange(len(payloads)), FRAMES_A_SECOND)
    headers = np.zeros((len(payloads), 8), "<u4")
    headers[:, 0] = seconds
    headers[:, 1] = 50 << 24 | frames  # half-years since 2000
    headers[:, 2] = (32 + 2 * FRAME_SAMPLES) // 8
    headers[:, 3] = 1 << 31 | (8 - 1) << 26  # complex, 8 bits
    return np.hstack([headers.view(np.uint8), payloads]).tobytes()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    spectra = int(sys.argv[2]) if len(sys.argv) == 3 else 4800
    with open(sys.argv[1], "wb") as file:
        file.write(vdif(scene(-(-spectra * 1024 // FRAME_SAMPLES) * FRAME_SAMPLES)))
