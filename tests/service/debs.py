"""The Debian packages, built once for all the tests that need them."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NAMES = ["gpudxd", "libgpudx0", "libgpudx-dev", "gpudx-tools"]


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"no {', '.join(missing)}")


@functools.cache
def folder():
    need("dpkg-buildpackage", "dh")
    target = ROOT / "build/test-packages"
    shutil.rmtree(target, ignore_errors=True)
    quick = {"DEB_BUILD_PROFILES": "pkg.gpudx.nocuda", "DEB_CFLAGS_APPEND": "-O1 -g1"}
    env = {**os.environ, **quick}
    subprocess.run([ROOT / "scripts/package", target], env=env, check=True, timeout=600)
    return target


def path(name):
    (deb,) = folder().glob(f"{name}_*.deb")
    return deb


def repack(name, suffix, target, scratch):
    """Writes the same package with a higher version, as an upgrade."""
    tree = scratch / name
    subprocess.run(["dpkg-deb", "--raw-extract", path(name), tree], check=True)
    control = tree / "DEBIAN/control"
    version = path(name).name.split("_")[1]
    control.write_text(control.read_text().replace(version, version + suffix))
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Znone", "-b", tree, target], check=True)
