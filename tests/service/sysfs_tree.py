"""Makes the parts of /sys and /proc that describe a host, laid out as the kernel does."""

import struct

THP = "sys/kernel/mm/transparent_hugepage"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build  (a@b)"
CLOSED = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 03:22:07 UTC 2024"
# Bits of the ACS control register.
VALIDATE, REQUESTS, COMPLETIONS, FORWARD, EGRESS = 0x01, 0x04, 0x08, 0x10, 0x20


def config(acs=None):
    """4 KiB of configuration space: an AER capability, then ACS with every feature on offer."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x0001 | 1 << 16 | (0 if acs is None else 0x148) << 20)
    if acs is not None:
        struct.pack_into("<IHH", space, 0x148, 0x000D | 1 << 16, 0x7F, acs)
    return bytes(space)


def resource(*bars):
    """Each BAR is (start, size, flags), or None."""
    rows = [(b[0], b[0] + b[1] - 1, b[2]) if b else (0, 0, 0) for b in (*bars, *[None] * 7)]
    return "\n".join(" ".join(f"0x{n:016x}" for n in row) for row in rows[:7])


def limits(memlock):
    return (
        "Limit                     Soft Limit           Hard Limit           Units\n"
        "Max open files            1024                 524288               files\n"
        f"Max locked memory         {memlock:<20} unlimited            bytes"
    )


class Tree:
    """A well-tuned host with two sockets of two nodes each, and no devices yet."""

    def __init__(self, root):
        self.root = root
        self.write("proc/sys/kernel/osrelease", "6.8.0-45-generic")
        self.write("proc/sys/kernel/numa_balancing", 0)
        self.write("proc/sys/net/core/rmem_max", 32 << 20)
        self.write("proc/sys/net/core/wmem_max", 4 << 20)
        self.write("proc/self/limits", limits("unlimited"))
        self.write("proc/meminfo", "MemTotal: 1 kB\nHugePages_Total:       0\nHugePages_Free:   0")
        self.write(f"{THP}/shmem_enabled", "always within_size [advise] never deny force")
        self.write(f"{THP}/hpage_pmd_size", 2 << 20)
        self.write("sys/devices/system/node/online", "0-3")
        for node in range(4):
            self.write(f"sys/devices/system/node/node{node}/cpulist", self.cpus(node))
            cpu = f"sys/devices/system/cpu/cpu{8 * node}"
            self.write(f"{cpu}/topology/physical_package_id", node // 2)

    @staticmethod
    def cpus(node):
        return f"{8 * node}-{8 * node + 7}"

    def write(self, path, content):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def link(self, path, target):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / target).mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(self.root / target)

    def at(self, address):
        return self.root / "sys/bus/pci/devices" / address

    def set(self, address, **files):
        for name, content in files.items():
            self.write(self.at(address) / name, content)

    def set_link(self, address, now, best=None):
        for which, (speed, width) in (("current", now), ("max", best or now)):
            self.write(self.at(address) / f"{which}_link_speed", f"{speed:.1f} GT/s PCIe")
            self.write(self.at(address) / f"{which}_link_width", width)

    def device(self, path, vendor, kind, node):
        """`path` is HOST_BRIDGE/BRIDGE/.../DEVICE. Makes the bridges too, and gives the address."""
        parent, address = path.rsplit("/", 1)
        above = parent.rsplit("/")[-1]
        if not above.startswith("pci") and not self.at(above).exists():
            self.device(parent, 0x10B5, 0x060400, node)
        self.link(self.at(address), f"sys/devices/{path}")
        self.set(address, vendor=f"0x{vendor:04x}", numa_node=node, config=config(VALIDATE))
        self.set(address, local_cpulist=self.cpus(node), **{"class": f"0x{kind:06x}"})
        self.set_link(address, (32, 16))
        return address

    def gpu(self, path, node=0):
        address = self.device(path, 0x10DE, 0x030200, node)
        wide = 0x14220C  # 64-bit, prefetchable
        bars = (0x2F << 40, 16 << 20, wide), None, (0x2D << 40, 128 << 30, wide)
        self.set(address, resource=resource(*bars))
        self.link(self.at(address) / "driver", "sys/bus/pci/drivers/nvidia")
        self.write("proc/driver/nvidia/version", f"{OPEN}\nGCC version:  gcc version 13.3.0")
        return address

    def nic(self, path, name, node=0, vendor=0x15B3):
        address = self.device(path, vendor, 0x020000, node)
        self.link(f"sys/class/net/{name}", f"sys/devices/{path}/net/{name}")
        self.link(f"sys/class/net/{name}/device", f"sys/devices/{path}")
        self.write(f"sys/class/net/{name}/mtu", 9000)
        self.write(f"sys/class/net/{name}/operstate", "up")
        return address

    def iommu(self, address, mode):
        group = f"sys/kernel/iommu_groups/{int(address[5:7], 16)}"
        self.link(self.at(address) / "iommu_group", group)
        if mode:
            self.write(f"{group}/type", mode)
