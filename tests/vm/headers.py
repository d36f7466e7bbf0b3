"""Builds kernel modules against Debian's header packages, which it unpacks under build/vm."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .image import CACHE, ENV, locked_cache, output


def dependencies(package, pattern):
    return re.findall(rf"Depends: ({pattern})$", output("apt-cache", "depends", package), re.M)


def default_version():
    """That of the distribution's own kernel, such as 6.1.0-59-amd64."""
    (package,) = dependencies("linux-headers-amd64", r"linux-headers-\S+")
    return package.removeprefix("linux-headers-")


def unpack_headers(version):
    """Installing them would bring in a kernel image, and a boot loader's hooks."""
    target = CACHE / f"headers-{version}"
    with locked_cache():
        if not target.exists():
            main = f"linux-headers-{version}"
            others = dependencies(main, r"linux-headers-\S+|linux-kbuild-\S+")
            with tempfile.TemporaryDirectory(dir=CACHE) as folder:
                output("apt-get", "download", main, *others, cwd=folder)
                for package in Path(folder).glob("*.deb"):
                    output("dpkg-deb", "-x", package, Path(folder, "tree"))
                Path(folder, "tree").rename(target)
    return target / "usr/src"


def build_module(version, name, files, *arguments):
    """Returns the path of NAME.ko, made from copies of `files`. `arguments` are for make."""
    digest = hashlib.sha256(repr(arguments).encode() + b"".join(map(Path.read_bytes, files)))
    target = CACHE / f"modules/{version}-{digest.hexdigest()[:16]}/{name}.ko"
    if target.exists():
        return target
    sources = unpack_headers(version)
    (makefile,) = sources.glob("linux-headers-*-common/Makefile")
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        for path in files:
            shutil.copy(path, folder)
        command = ["make", "-sj2", "-C", sources / f"linux-headers-{version}", "-f", makefile]
        command += [f"M={folder}", "CONFIG_DEBUG_INFO_BTF_MODULES=", *arguments, "modules"]
        made = subprocess.run(command, capture_output=True, text=True, env=ENV, timeout=600)
        assert made.returncode == 0, made.stdout + made.stderr
        target.parent.mkdir(parents=True, exist_ok=True)
        output("strip", "--strip-debug", "-o", target, Path(folder, target.name))
    return target
