"""Tenants come and go for a long time, and the daemon does not grow. See docs/testing.md."""

import os
import random
import re
import time
from pathlib import Path

import pytest
from puppet import Injector, Puppet, settled, wait_for
from supervisor import supervise  # noqa: F401

SECONDS = float(os.environ.get("GPUDX_SOAK_SECONDS", "1200"))
TENANTS = 200
ROUNDS = 10
PAUSE_S = 0.04
# For the allocator's own unevenness. The counts of what is allocated get no such allowance.
SLACK_KIB = 1024

pytestmark = [pytest.mark.soak, pytest.mark.timeout(2 * SECONDS + 300)]


def anonymous_kib(pid):
    """Resident memory, but for the rings and the program's text."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Crowd:
    def __init__(self, socket):
        self.socket = socket
        self.random = random.Random(1)
        self.tenants = []
        self.arrivals = self.kills = self.packets = 0

    def arrive(self):
        tenant = Puppet(self.socket)
        self.tenants.append(tenant)
        tenant.do("connect")
        tenant.do("reply", tenant.do("rx"))
        tenant.do("region")
        self.arrivals += 1

    def depart(self):
        tenant = self.tenants.pop(self.random.randrange(len(self.tenants)))
        if self.random.random() < 0.7:
            tenant.leave()
            return
        # Idle, in traffic, or with a request in the daemon's hands.
        for line in self.random.choice([[], [("ping", 1000)], [("close-rx",), ("rx",)]]):
            tenant.tell(*line)
        time.sleep(self.random.random() / 1000)
        tenant.kill()
        self.kills += 1

    def churn(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.depart()
            self.arrive()
            for tenant in self.random.sample(self.tenants, 2):
                assert tenant.do("ping", 4) == 4
                self.packets += 4
            time.sleep(PAUSE_S)


def test_the_daemon_stays_flat(supervise, tmp_path):  # noqa: F811
    config = tmp_path / "gpudxd.conf"
    config.write_text(
        f"[user {os.geteuid()}]\ndestinations = 127.0.0.1\nconnections = {TENANTS + 20}\n"
        f"queues = {2 * TENANTS + 40}\nhost_memory = {2 * TENANTS}M\n"
    )
    counter = Injector(tmp_path / "counts")
    service = supervise("--workers", 1, "--config", config, env=counter.env)
    crowd = Crowd(service.socket)

    def held():
        return {**counter.held_by(service.pid), "stored": len(service.names())}

    try:
        crowd.arrive()
        crowd.tenants.pop().leave()
        empty = settled(held, 2)
        while len(crowd.tenants) < TENANTS:
            crowd.arrive()
        full, resident = settled(held, 2), []
        print(f"\nwith no tenant: {empty}\nwith {TENANTS}: {full}")
        for _ in range(ROUNDS):
            crowd.churn(SECONDS / ROUNDS)
            wait_for(held, full)
            resident.append(anonymous_kib(service.pid))
            print(f"{crowd.arrivals} came, {crowd.kills} killed, {crowd.packets} packets:", end=" ")
            print(f"the same counts, and {resident[-1]} KiB resident", flush=True)
    finally:
        for tenant in crowd.tenants:
            tenant.kill()
    wait_for(held, empty)
    # The heap takes some thousands of tenants to reach its full, fragmented size.
    assert max(resident) <= max(resident[: ROUNDS // 2]) + SLACK_KIB
