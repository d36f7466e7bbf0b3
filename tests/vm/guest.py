"""Boots the guest and runs scripts in it."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .image import CACHE, Image

BOOT_S = 240
KVM_PROBE_S = 10
# With a thread for each virtual CPU, emulated guests have been seen to crash.
ACCELERATORS = {"kvm": "kvm", "tcg": "tcg,thread=single"}


class GuestError(Exception):
    pass


def accelerator():
    """KVM if a guest boots on it promptly: /dev/kvm may open, and still run no ordinary kernel."""
    if "GPUDX_VM_ACCEL" in os.environ:
        return os.environ["GPUDX_VM_ACCEL"]
    hardware = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if not hardware or not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    verdict = CACHE / "accelerator"
    if not verdict.exists():
        try:
            with Guest(accel="kvm", boot_s=KVM_PROBE_S):
                verdict.write_text("kvm")
        except GuestError:
            verdict.write_text("tcg")
    return verdict.read_text()


def export(path, tag, options=""):
    path = str(path).replace(",", ",,")
    return ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none{options}"]


class Guest:
    """A script succeeds only if the guest says so: a panic, a hang or a power-off raises.

    `share` is the host's path of the guest's /share, where scripts start. `qemu` and `append` add
    to QEMU's and the kernel's arguments, and QEMU inherits `pass_fds` and `env`. It is killed
    after `lifetime_s` whatever becomes of this process.
    """

    def __init__(
        self,
        *,
        systemd=False,
        cpus=1,
        qemu=(),
        append="",
        pass_fds=(),
        env=None,
        accel=None,
        boot_s=BOOT_S,
        lifetime_s=900,
    ):
        image = Image()
        self.accel = accel or accelerator()
        self.folder = Path(tempfile.mkdtemp(prefix="gpudx-vm-"))
        self.share = self.folder / "share"
        (self.share / ".run").mkdir(parents=True)
        self.share.chmod(0o777)
        self.numbers = itertools.count()
        self.port, far_end = socket.socketpair()
        self.answers = self.port.makefile("rb")

        main = "/lib/systemd/systemd" if systemd else "/agent"
        command = [
            *("timeout", "--foreground", "-k", "5", str(lifetime_s), "qemu-system-x86_64"),
            *("-machine", "q35", "-accel", ACCELERATORS[self.accel], "-cpu", "max"),
            *("-smp", str(cpus), "-m", "2G", "-nic", "none", "-display", "none"),
            *("-nodefaults", "-no-user-config", "-no-reboot"),
            *("-kernel", image.kernel, "-initrd", image.initramfs),
            *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off main={main} {append}"),
            *("-serial", "stdio", "-chardev", f"socket,id=agent,fd={far_end.fileno()}"),
            *("-serial", "chardev:agent"),
            *export("/usr", "usr", ",readonly=on,multidevs=remap"),
            *export(image.modules, "modules", ",readonly=on"),
            *export(self.share, "share"),
            *qemu,
        ]
        with far_end, (self.folder / "console").open("wb") as console:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[far_end.fileno(), *pass_fds],
                env={**os.environ, **(env or {})},
            )
        try:
            while not self.answer("the boot", boot_s).endswith("ready"):
                pass
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def halt(self):
        self.process.terminate()
        self.process.wait()

    def close(self):
        self.halt()
        self.answers.close()
        self.port.close()
        shutil.rmtree(self.folder)

    def console(self):
        text = (self.folder / "console").read_text(errors="replace")
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)

    def answer(self, subject, timeout):
        self.port.settimeout(timeout)
        try:
            if line := self.answers.readline():
                return line.decode(errors="replace").strip()
            problem = "the guest ended"
        except OSError:
            problem = f"the guest gave no answer in {timeout} s"
        self.halt()
        raise GuestError(f"{problem} during {subject}\nIts console:\n{self.console()[-4000:]}")

    def run(self, script, *, check=True, timeout=120):
        """Runs a script as root under `bash -e -o pipefail`. Returns a CompletedProcess."""
        if self.process.poll() is not None:
            raise GuestError(f"the guest has ended. Its console:\n{self.console()[-4000:]}")
        path = self.share / ".run" / str(next(self.numbers))
        path.write_text(script)
        self.port.sendall(f"{path.name}\n".encode())
        status = int(self.answer(repr(script), timeout))
        out, err = (path.with_suffix(end).read_text(errors="replace") for end in (".out", ".err"))
        if check and status != 0:
            raise GuestError(f"{script!r} ended with {status}:\n{out}{err}")
        return subprocess.CompletedProcess(script, status, out, err)

    def until(self, script, *, timeout=120):
        """Runs a script again and again until it succeeds."""
        deadline = time.monotonic() + timeout
        while (result := self.run(script, check=time.monotonic() > deadline)).returncode != 0:
            time.sleep(0.1)
        return result

    def use_dpkg(self):
        """Tells the guest's dpkg which packages the host's /usr holds, though not their files."""
        fields = ["Package", "Status", "Version", "Architecture", "Multi-Arch", "Provides"]
        layout = "".join(f"{field}: ${{{field}}}\n" for field in fields)
        layout += "Maintainer: host\nDescription: of the host\n\n"
        stanzas = subprocess.check_output(["dpkg-query", "-Wf", layout], text=True).split("\n\n")
        kept = [text for text in stanzas if " ok installed" in text and "gpudx" not in text]
        (self.share / ".run/status").write_text("\n\n".join(kept) + "\n")
        self.run(
            """
            mkdir -p /var/lib/dpkg/{info,updates,triggers,alternatives}
            cp .run/status /var/lib/dpkg
            cd /var/lib/dpkg/info
            echo 1 >format
            dpkg-query -Wf '${binary:Package}.list\\n' | xargs touch
            """
        )
