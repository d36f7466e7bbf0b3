"""A daemon whose device is the near end of the wire, and its tenants."""

import contextlib
import ctypes
import http.client
import os
import re
from ctypes import byref, c_uint64
from importlib import import_module
from pathlib import Path

import pytest
from service.restart import tenants
from service.restart.tenants import PATIENCE_NS, Packet, check, lib

from nic.wire import CABLE, LINK, NEAR, finish_checksums, from_address, to_address

DEVICE = "wire0"
ON_GPU = "GPUDX_TEST_QUEUES_ON_GPU"  # set in a pytest whose queues are those of kernel_side.py

# A driver joins the suite with a line here: the rest of its [device] section.
DRIVERS = {
    "socket": f"interface = {LINK}",
    "xdp": f"interface = {LINK}",
    "dpdk": f"interface = {LINK}\naddress = {NEAR[4]}/24\nport = net_pcap0,iface={CABLE}",
    "dpdk-model": f"interface = {LINK}\naddress = {NEAR[4]}/24\nport = net_null0",
    "verbs": f"interface = {LINK}\nudp = on",
}


def ethdev_model(*traits, wire=CABLE):
    """The environment of a daemon whose net_null0 is the NIC of tests/models/ethdev."""
    return {
        "LD_PRELOAD": str(tenants.PROGRAMS / "ethdev-model.so"),
        "GPUDX_ETHDEV_MODEL": ",".join([wire, *traits]),
    }


def verbs_model(wire):
    """The environment of a daemon whose NIC is that of tests/models/verbs."""
    if not (tenants.PREFIX / "lib/gpudx/verbs.so").exists():
        pytest.skip("this install has no verbs driver")
    with wire.far():
        finish_checksums()  # which also has it cut up its trains, as for a cable
    return {
        "LD_PRELOAD": str(tenants.PROGRAMS / "verbs-model.so"),
        "GPUDX_VERBS_WIRE": LINK,
        "GPUDX_VERBS_TRAITS": "lags",
    }


class Queue(tenants.Queue):
    @property
    def port(self):
        return self.info().local.port

    def recv_from(self):
        packet = Packet()
        check(lib().gpudx_recv(self.handle, byref(packet), 1, c_uint64(PATIENCE_NS)))
        self.latest = packet
        data = ctypes.string_at(packet.data, packet.size)
        lib().gpudx_release(self.handle, byref(packet), 1)
        return data, from_address(packet.peer)

    def send_to(self, data, peer, time_ns=0):
        packet = Packet()
        check(lib().gpudx_reserve(self.handle, byref(packet), 1, c_uint64(PATIENCE_NS)))
        self.latest = packet
        ctypes.memmove(packet.data, data, len(data))
        packet.size, packet.time_ns = len(data), time_ns
        if peer:
            packet.peer = to_address(*peer)
        check(lib().gpudx_send(self.handle, byref(packet), 1))

    def memory(self):
        """All of the mapping that holds the latest packet."""
        for start, end in re.findall(r"^(\w+)-(\w+) ", Path("/proc/self/maps").read_text(), re.M):
            span = range(int(start, 16), int(end, 16))
            if self.latest.data in span:
                return (ctypes.c_char * len(span)).from_address(span.start)
        raise LookupError


class Device:
    def __init__(self, driver, daemon, stack):
        self.driver, self.daemon, self.stack = driver, daemon, stack
        stack.enter_context(tenants.using(daemon))
        self.first = self.tenant()
        self.queue = import_module("nic.kernel_side").Queue if ON_GPU in os.environ else Queue

    def tenant(self):
        return self.stack.enter_context(tenants.Tenant())

    def tenant_of(self, user):
        """The daemon knows a user by who connected."""
        for folder in self.daemon.socket.parents[:2]:
            folder.chmod(0o711)
        os.seteuid(user)
        try:
            return self.tenant()
        finally:
            os.seteuid(0)

    def rx(self, url, tenant=None):
        return self.queue(
            lib().gpudx_rx_open, tenant or self.first, url, slots=256, ring_bytes=1 << 20
        )

    def tx(self, url, source=None, max_packet=2048):
        options = {"slots": 64, "max_packet": max_packet, "source": source and source.handle}
        return self.queue(lib().gpudx_tx_open, self.first, url, **options)

    def report(self, queue):
        listed = tenants.ctl(self.daemon, "queues")["queues"]
        return next(entry for entry in listed if entry["id"] == queue.info().id)

    def metrics(self):
        address = tenants.ctl(self.daemon, "status")["metrics"]
        server = http.client.HTTPConnection(address, timeout=tenants.DEADLINE_S)
        with contextlib.closing(server):
            server.request("GET", "/metrics")
            return server.getresponse().read().decode().splitlines()

    def drops(self, queue):
        return {cause: count for cause, count in self.report(queue)["drops"].items() if count}


@pytest.fixture(name="start_device", params=DRIVERS)
def start_device_fixture(request, wire, start_daemon, tmp_path):
    """start_device(rules, env). Tenants may use no other device, so nothing falls back unseen."""

    def start(rules="", env=None):
        config = tmp_path / "gpudxd.conf"
        driver = request.param.removesuffix("-model")
        device = f"[device {DEVICE}]\ndriver = {driver}\n{DRIVERS[request.param]}\n"
        config.write_text(f"{device}[user root]\ndevices = {DEVICE}\n{rules}\n")
        if request.param == "verbs":
            if request.node.get_closest_marker("gpu"):
                pytest.skip("the NIC's model reaches only the GPU's model")
            env = {**verbs_model(wire), **(env or {})}
        if request.param == "dpdk-model":
            env = {**ethdev_model(), **(env or {})}
        with wire.behind_a_tap() if driver == "dpdk" else contextlib.nullcontext():
            daemon = start_daemon("--config", config, "--workers", 1, env=env)
        return Device(driver, daemon, stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(name="device")
def device_fixture(start_device):
    return start_device()
