"""The guest's kernel and initramfs, made from Debian's packages and kept under build/vm."""

import contextlib
import fcntl
import hashlib
import lzma
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build/vm"
# The first that apt knows. Debian 12's default kernel lacks udmabuf.
KERNELS = ["linux-image-6.12-amd64", "linux-image-amd64"]
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
PROGRAMS = ["qemu-system-x86_64", "busybox", "cpio", "depmod", "modprobe", "apt-get", "dpkg-deb"]
ENV = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "LC_ALL": "C"}

# Not the whole of /etc, or the guest would start the host's services.
HOST_ETC = ["alternatives", "ld.so.cache", "libibverbs.d", "login.defs"]
ETC = {
    "passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/usr/sbin/nologin\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "machine-id": "0123456789abcdef0123456789abcdef\n",
    "systemd/system/default.target": "[Unit]\nRequires=agent.service\nAllowIsolate=yes\n",
    "systemd/system/agent.service": "[Unit]\nFailureAction=poweroff-immediate\n"
    "[Service]\nExecStart=/agent\nIgnoreSIGPIPE=no\nTasksMax=infinity\n",
}
# An empty file masks a generator. Emulated, they block systemd for seconds at each reload.
GENERATORS = Path("/lib/systemd/system-generators")


def why_no_vm():
    if platform.machine() != "x86_64":
        return "the guest runs this host's programs, which must be for x86-64"
    missing = [name for name in PROGRAMS if not shutil.which(name, path=ENV["PATH"])]
    return f"no {', '.join(missing)}: see tests/vm/packages" if missing else None


def output(*command, **options):
    return subprocess.check_output(command, text=True, env=ENV, timeout=600, **options)


@contextlib.contextmanager
def locked_cache():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def kernel_package():
    for name in KERNELS:
        about = subprocess.run(
            ["apt-cache", "depends", name], capture_output=True, text=True, env=ENV
        )
        if match := re.search(r"Depends: (linux-image-\S+)", about.stdout):
            return match[1]
    raise RuntimeError(f"apt knows none of {KERNELS}: this needs Debian, and 'apt-get update'")


def unpack_kernel(target):
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        tree = Path(folder) / "tree"
        output("apt-get", "download", kernel_package(), cwd=folder)
        output("dpkg-deb", "-x", next(Path(folder).glob("*.deb")), tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        output("depmod", "-b", tree, next((tree / "lib/modules").iterdir()).name)
        tree.rename(target)


class Image:
    """`kernel`, `modules` and `initramfs` are paths. Remove build/vm to get a newer kernel."""

    def __init__(self):
        self.tree = CACHE / "kernel"
        self.modules = self.tree / "lib/modules"
        with locked_cache():
            if not self.tree.exists():
                unpack_kernel(self.tree)
            self.version = next(self.modules.iterdir()).name
            self.kernel = self.tree / f"boot/vmlinuz-{self.version}"
            self.initramfs = CACHE / f"initramfs-{self.fingerprint()}"
            if not self.initramfs.exists():
                self.pack_initramfs()

    def fingerprint(self):
        # Installing a library changes ld.so.cache.
        inputs = [HERE / "init", HERE / "agent", Path(__file__), Path("/etc/ld.so.cache")]
        contents = b"".join(path.read_bytes() for path in inputs)
        return hashlib.sha256(self.version.encode() + contents).hexdigest()[:16]

    def copy_modules(self, folder):
        find = ["modprobe", "-d", self.tree, "-S", self.version, "-C", "/dev/null", "-a"]
        listing = output(*find, "--show-depends", *BOOT_MODULES)
        paths = dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))
        folder.mkdir()
        for order, path in enumerate(paths):
            data = Path(path).read_bytes()
            data = lzma.decompress(data) if path.endswith(".xz") else data
            (folder / f"{order:02}.ko").write_bytes(data)

    def pack_initramfs(self):
        for old in CACHE.glob("initramfs-*"):
            old.unlink()
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            root = Path(folder) / "root"
            masks = {f"systemd/{GENERATORS.name}/{path.name}": "" for path in GENERATORS.glob("*")}
            for name, text in (ETC | masks).items():
                (root / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
                (root / "etc" / name).write_text(text)
            for name in HOST_ETC:
                if Path("/etc", name).exists():
                    output("cp", "-a", Path("/etc", name), root / "etc")
            (root / "bin").mkdir()
            shutil.copy(shutil.which("busybox", path=ENV["PATH"]), root / "bin")
            shutil.copy(HERE / "init", root)
            shutil.copy(HERE / "agent", root)
            self.copy_modules(root / "modules")
            output("chmod", "-R", "a+rX", root)

            archive = Path(folder) / "archive"
            pack = ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0", "-O", archive]
            output(*pack, input=output("find", ".", cwd=root), cwd=root)
            archive.rename(self.initramfs)
