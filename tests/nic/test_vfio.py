"""dpdk on emulated Intel NICs, through vfio-pci and an IOMMU. A third NIC is the far kernel's."""

import json
import shutil
from pathlib import Path

import pytest
from vm import Guest, why_no_vm

pytestmark = [pytest.mark.compiler, pytest.mark.timeout(600)]
TESTS = Path(__file__).parents[1]
FILES = ["bin/gpudxd", "lib/libgpudx.so.0", "lib/gpudx/dpdk.so"]
SCRIPTS = ["nic/guest_tenant.py", "service/restart/tenants.py"]
CONFIG = """
[device whole]
driver = dpdk
port = 0000:00:05.0
interface = whole
address = 192.0.2.1/25
descriptors = 256
steering = dedicated
eal = -m 96
[device sorted]
driver = dpdk
port = 0000:00:06.0
interface = sorted
address = 192.0.2.129/25
descriptors = 256
[user root]
devices = whole, sorted
"""
# Emulated, loading each of DPDK's drivers takes most of a minute.
SET_UP = """
cp -r local /usr
find /usr/lib/*/dpdk/pmds-* -name 'librte_*' ! -name '*_bus_pci.*' ! -name '*_bus_vdev.*' \
    ! -name '*_mempool_ring.*' ! -name '*_net_e1000.*' -delete
modprobe -a vfio-pci vfio_iommu_type1 tun e1000
for slot in 0000:00:05.0 0000:00:06.0; do
    echo vfio-pci >/sys/bus/pci/devices/$slot/driver_override
    echo $slot >/sys/bus/pci/drivers_probe
done
(
    /usr/local/bin/gpudxd --socket /run/gpudxd --config gpudxd.conf --workers 1 &
    echo $! >/run/pid
    wait $! && echo 0 >/run/status || echo $? >/run/status
) &>/run/log &
ip netns add far
ip link set eth0 netns far
ip -n far -batch - <<<'address add 192.0.2.2/25 dev eth0
    address add 192.0.2.130/25 dev eth0
    link set eth0 up'
until [[ -S /run/gpudxd || -e /run/status ]]; do sleep 0.1; done
"""
VISIT = """
GPUDX_PREFIX=/usr/local GPUDX_SOCKET=/run/gpudxd python3 -S -m nic.guest_tenant \
    192.0.2.1,192.0.2.2 192.0.2.129,192.0.2.130
"""


def machine():
    words = ["-machine", "kernel-irqchip=split"]
    words += ["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48"]
    for slot, model in [(5, "e1000e"), (6, "e1000e"), (7, "e1000")]:
        words += ["-netdev", f"hubport,id=n{slot},hubid=0"]
        words += ["-device", f"{model},netdev=n{slot},addr={slot},romfile="]
    return words


def test_a_nic_writes_a_tenants_ring_or_the_daemons_buffers(prefix):
    if why_no_vm():
        pytest.skip(why_no_vm())
    with Guest(qemu=machine(), append="intel_iommu=on iommu.strict=1") as guest:
        for source, names, folder in [(prefix, FILES, "local"), (TESTS, SCRIPTS, ".")]:
            for name in names:
                (guest.share / folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / name, guest.share / folder / name)
        (guest.share / "gpudxd.conf").write_text(CONFIG)
        guest.run(SET_UP)
        visit = guest.run(VISIT, check=False)
        assert visit.returncode == 0, visit.stderr + guest.run("cat /run/log").stdout
        assert json.loads(visit.stdout) == {
            "192.0.2.1": [[True], [True]],
            "192.0.2.129": [[False], [False]],
        }
        # The port is the daemon's again: a NIC that still wrote to the ring would fault.
        guest.until("ip netns exec far busybox ping -c1 -W1 -s1000 192.0.2.1")
        guest.run("kill $(</run/pid); until [[ -s /run/status ]]; do sleep 0.1; done")
        assert guest.run("cat /run/status").stdout == "0\n"
        assert "DMAR: [DMA" not in guest.run("dmesg").stdout
