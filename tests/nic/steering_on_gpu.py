"""The cases of test_steering.py that have rings in the CUDA model's GPU memory."""

import pytest
from service.restart.tenants import eventually

from nic.test_steering import (  # noqa: F401
    assert_echoes,
    path,
    start_fixture,
    test_jumbo_frames_lap_the_ring,
    told,
)
from nic.wire import FAR, LINK, NEAR, url, wire_fixture  # noqa: F401


@pytest.mark.parametrize(
    ("traits", "memory", "barrier"),
    [([], "GPU memory", "CUDA"), (["gpudev", "dma-buf", "no-peermem"], "a dma-buf", "gpudev")],
)
def test_payloads_are_visible_before_their_slots(wire, start, traits, memory, barrier):
    device = start(*traits)
    rx = device.rx(url(NEAR[4], 5000))
    tx = device.tx(None, rx)
    assert path(device, rx) == path(device, tx) == ("direct", "")
    assert_echoes(wire, rx, tx)
    assert rx.latest.data % 64 == 0
    assert (told(device, f"mapped {memory}"), told(device, f"barrier by {barrier}")) == (2, 1)
    tx.close()
    rx.close()
    eventually(lambda: told(device, "unmapped") == 2)


@pytest.mark.parametrize(
    ("trait", "host", "why"),
    [
        ("no-split", NEAR[4], "cannot split headers"),
        ("no-checksums", NEAR[4], "cannot verify UDP checksums"),
        ("no-peermem", NEAR[4], "nvidia-peermem"),
        ("gpudev", "::", "headers are split at one length"),
    ],
)
def test_otherwise_the_nic_writes_host_memory(wire, start, trait, host, why):
    device = start(trait)
    rx = device.rx(url(host, 5000, f"?iface={LINK}"))
    data, reason = path(device, rx)
    assert (data, why in reason, told(device, "mapped host")) == ("staged", True, 1)
    assert_echoes(wire, rx)


def test_a_frame_that_was_not_split_is_counted(wire, start):
    device = start("glitch")
    rx = device.rx(url(NEAR[4], 5000))
    wire.far_udp(FAR[4]).sendto(b"in one piece", (NEAR[4], 5000))
    assert_echoes(wire, rx)
    assert device.drops(rx) == {"bad_length": 1}
