"""The programs, unchanged on each driver. Their peers at the far end use the kernel."""

import subprocess

import numpy as np
import pytest
from core.matmul.server import Server, assert_product, call, matrices
from frames.cli import check, gpudx, recv, report_of, sample
from service.restart.tenants import DEADLINE_S

from nic import crafted
from nic.device import device_fixture, start_device_fixture  # noqa: F401
from nic.wire import FAR, NEAR, each_version, url, wire_fixture  # noqa: F401


@each_version
def test_the_matrix_server(wire, device, version, tmp_path):
    with Server("host", device.daemon, url=url(NEAR[version], 5000)) as server, wire.far():
        for shape in [(4, 4, 4), (96, 80, 64)]:
            a, b = matrices(*shape)
            assert_product(call(server.url, tmp_path, a, b)[0], a, b)


@pytest.mark.parametrize("direction", ["in", "out"])
@pytest.mark.parametrize(
    ("name", "form", "packets"),
    [
        ("sample_mwa.vdif", "vdif", 10),
        ("Example1_1Msps_8bits.pcapng", "vita49", 112),
        ("ST2022-7-Audio_dropped_in_both.pcap", "rtp", 374),
    ],
)
def test_a_recording_crosses_the_wire(
    wire, device, start_daemon, tmp_path, direction, name, form, packets
):
    with wire.far():
        far_daemon = start_daemon("--workers", 1)
    sender, receiver, to = far_daemon, device.daemon, url(NEAR[4], 5000)
    if direction == "out":
        sender, receiver, to = receiver, sender, url(FAR[4], 5000)
    expected = recv(sample(name), "--format", form, "--out", tmp_path / "file.npy")

    command = ["gpudx", "recv", to, "--format", form, "--out", tmp_path / "wire.npy", "--json"]
    command += ["--packets", str(packets), "--deadline", "60", "--ring", "4M"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=receiver.env, **pipes) as listener:
        try:
            assert "listening" in listener.stderr.readline()
            gpudx("send", sample(name), to, "--format", form, "--rate", "10kpps", env=sender.env)
            report = report_of(*listener.communicate(timeout=DEADLINE_S))
        finally:
            listener.kill()
    check(report, packets=packets, dropped=0, placed=expected["placed"])
    assert np.array_equal(np.load(tmp_path / "wire.npy"), np.load(tmp_path / "file.npy"))


@pytest.mark.parametrize("start_device", ["xdp"], indirect=True)
def test_recv_explains_what_a_nic_driver_dropped(wire, device):
    here, tap = (NEAR[4], 5000), wire.far_tap()
    command = ["gpudx", "recv", url(*here), "--packets", "1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=device.daemon.env, **pipes) as listener:
        try:
            assert "listening" in listener.stderr.readline()
            for odd in ({"udp_sum": 1}, {"udp_length": 7}, {"place": 0x2000}, {}):
                tap.send(crafted.frame(wire.mac(), FAR[4], *here, b"payload", **odd))
            output, said = listener.communicate(timeout=DEADLINE_S)
        finally:
            listener.kill()
    check(report_of(output, said), dropped=3, dropped_malformed=2, dropped_fragments=1)
    assert "2 dropped by the NIC driver" in said and "1 dropped, IP fragments" in said
