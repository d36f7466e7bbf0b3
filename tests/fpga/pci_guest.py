"""A guest with model boards on its PCI bus, behind an IOMMU, and an ivshmem BAR for GPU memory."""

import csv
import json
import re
import shutil
import socket
import struct
import subprocess
from pathlib import Path

from vm import Guest
from vm.headers import build_module
from vm.image import Image

ROOT = Path(__file__).resolve().parents[2]
DRIVER = "gpudx-litepcie"
ABSENT = 0xFFFFFFFF
FIRST_SLOT = 8
# Half of the memory lies above 4 GiB, and the guest hands that out first.
MACHINE = """
-machine kernel-irqchip=split,max-ram-below-4g=1G,memory-backend=ram
-object memory-backend-memfd,id=ram,size=2G,share=on
-device intel-iommu,intremap=on,aw-bits=48
-object memory-backend-memfd,id=gpu,size=256M,share=on -device ivshmem-plain,memdev=gpu
-qtest chardev:qtest -qtest-log none
"""


def our_module(version):
    files = sorted([*ROOT.glob("kernel/*.[ch]"), ROOT / "kernel/Kbuild"])
    return build_module(version, DRIVER, files, "W=1", "KCFLAGS=-Werror")


def packed_map(path):
    """A csr.csv as a struct gpudx_litepcie_map, without the daemon's help."""
    rows = [row for row in csv.reader(path.read_text().splitlines()) if len(row) == 5]
    base = next(int(row[2], 0) for row in rows if row[:2] == ["memory_region", "csr"])
    at = {row[1]: int(row[2], 0) - base for row in rows if row[0] == "csr_register"}
    constants = {row[1]: row[2] for row in rows if row[0] == "constant"}
    channels = sorted(m[1] for name in at if (m := re.fullmatch("(.+)_writer_table_we", name)))
    msi = "events" if "events_enable" in at else "pcie_msi"

    kind = 3 if f"{msi}_pba" in at else 1 if f"{msi}_clear" in at else 2
    words = [int(constants["dma_addr_width"]), 202608, at["ctrl_scratch"], kind]
    words += [at[f"{msi}_enable"], len(channels)]
    for i, name in enumerate(channels):
        words += [at[f"{name}_{side}_enable"] for side in ("writer", "reader")]
        words += [int(constants[f"pcie_dma{i}_{side}_interrupt"]) for side in ("writer", "reader")]
        parts = "loopback_enable", "synchronizer_bypass", "status_control"
        words += [at.get(f"{name}_{part}", ABSENT) for part in parts]
    return struct.pack(f"{len(words)}I", *words).ljust(4 * (6 + 16 * 7), b"\0")


class Board:
    def __init__(self, machine, name, slot):
        self.machine, self.name, self.slot = machine, name, slot
        self.address = f"0000:00:{slot:02x}.0"
        self.sysfs = f"/sys/bus/pci/devices/{self.address}"
        self.state = None

    def tell(self, verb="count", number=0):
        """Returns the board's counts. guest/boards.c has the verbs."""
        print(verb, self.slot, number, file=self.machine.boards_process.stdin, flush=True)
        return json.loads(self.machine.boards_process.stdout.readline())

    def bind(self, domain="DMA", driver=DRIVER):
        """With "DMA" the IOMMU translates, and with "identity" it lets everything through."""
        if self.state != (domain, driver):
            self.machine.guest.run(f"""
                [[ ! -e {self.sysfs}/driver ]] || echo {self.address} >{self.sysfs}/driver/unbind
                echo {domain} >{self.sysfs}/iommu_group/type
                echo {driver} >{self.sysfs}/driver_override
                echo {self.address} >/sys/bus/pci/drivers_probe
                [[ -e {self.sysfs}/driver ]]
            """)
            self.state = domain, driver
        return self

    def remove(self):
        self.machine.guest.run(f"echo 1 >{self.sysfs}/remove")
        self.state = None


class Machine:
    """`boards` maps a name to its design's folder and its options. The guest has NAME.csv."""

    def __init__(self, prefix, boards):
        self.version = Image().version
        exporter = sorted((ROOT / "tests/fpga/guest/exporter").iterdir())
        modules = [our_module(self.version), build_module(self.version, "exporter", exporter)]
        self.boards = {name: Board(self, name, FIRST_SLOT + i) for i, name in enumerate(boards)}

        pairs = [socket.socketpair() for _ in range(1 + len(boards))]
        ours, theirs = ([pair[end].fileno() for pair in pairs] for end in (0, 1))
        command = [prefix / "libexec/gpudx-tests/vm-boards", str(ours[0])]
        qemu = [*MACHINE.split(), "-chardev", f"socket,id=qtest,fd={theirs[0]}"]
        for i, (name, (folder, options)) in enumerate(boards.items(), 1):
            slot = self.boards[name].slot
            command += [str(ours[i]), str(slot), f"map={folder / 'csr.csv'},{options}"]
            qemu += ["-device", f"x-pci-proxy-dev,id={name},fd={theirs[i]},addr={slot:x}"]

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.boards_process = subprocess.Popen(command, pass_fds=ours, **pipes)
        self.guest = None
        try:
            for pair in pairs:
                pair[0].close()
            self.guest = Guest(
                qemu=qemu,
                # On a busy host, the check of the timer fails, and the guest panics.
                append="intel_iommu=on iommu.strict=1 no_timer_check",
                pass_fds=theirs,
                env={"LD_PRELOAD": str(prefix / "libexec/gpudx-tests/vm-late-free.so")},
            )
            next(iter(self.boards.values())).tell("iommu")
            for name, (folder, _) in boards.items():
                shutil.copy(folder / "csr.csv", self.guest.share / f"{name}.csv")
                (self.guest.share / f"{name}.map").write_bytes(packed_map(folder / "csr.csv"))
            for module in modules:
                shutil.copy(module, self.guest.share)
            self.guest.run(f"""
                mount -t debugfs none /sys/kernel/debug
                dmesg -C
                insmod {DRIVER}.ko
                insmod exporter.ko
            """)
        except BaseException:
            self.close()
            raise
        finally:
            for pair in pairs:
                pair[1].close()

    def close(self):
        if self.guest:
            self.guest.close()
        self.boards_process.kill()
        self.boards_process.communicate()

    def complaints(self):
        """The kernel's warnings since the last call, but for those about unsigned modules."""
        lines = self.guest.run("dmesg -tc --level=warn,err,crit,alert,emerg").stdout.splitlines()
        return [line for line in lines if "taint" not in line.lower() or "PID" in line]
