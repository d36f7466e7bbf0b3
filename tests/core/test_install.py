"""What an install gives its user: headers, a library, ways to find both, and examples that run."""

import contextlib
import json
import os
import random
import re
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import fatbins
import pytest

DEADLINE_S = 60
ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "apps/examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wundef", "-Werror"]
C17 = ["gcc", "-xc", "-std=c17", "-Wshadow", "-Wstrict-prototypes", *STRICT]
CXX = ["g++", "-xc++", "-std=c++11", "-Wshadow", *STRICT]


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=DEADLINE_S, **options)


@pytest.fixture
def pkg_config(prefix):
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(prefix / "lib/pkgconfig")}
    return lambda *args: shlex.split(output("pkg-config", *args, "gpudx", env=env))


@contextlib.contextmanager
def serving(program, daemon):
    """Runs an example on a free port, and gives its process and a socket connected to it."""

    def rx_urls():
        queues = json.loads(output("gpudxctl", "--json", "queues", env=daemon.env))["queues"]
        return [queue["url"] for queue in queues if queue["direction"] == "rx"]

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([program, "udp://127.0.0.1:0"], env=daemon.env, **pipes) as process,
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        try:
            deadline = time.monotonic() + DEADLINE_S
            while not (urls := rx_urls()):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
            client.settimeout(DEADLINE_S)
            client.connect(("127.0.0.1", int(urls[0].rsplit(":")[-1])))
            yield process, client
        finally:
            process.kill()


def check_ends_with(daemon, process):
    assert daemon.stop() == 0
    assert process.wait(DEADLINE_S) == 1
    assert "daemon" in process.stderr.read()


def check_receiver(program, daemon):
    with serving(program, daemon) as (process, client):
        for size in (1, 0, 1472, 65507):
            client.send(bytes(size))
            line = process.stdout.readline()
            assert line == f"{size} bytes from port {client.getsockname()[1]}\n"
        check_ends_with(daemon, process)


def test_receive_example(daemon, prefix):
    check_receiver(prefix / "libexec/gpudx-tests/example-receive", daemon)


@pytest.mark.gpu
def test_echo_example(daemon, prefix):
    with serving(prefix / "libexec/gpudx-tests/example-echo", daemon) as (process, client):
        for size in [*range(70), 1472, 8191, 65507]:
            payload = random.Random(size).randbytes(size)
            client.send(payload)
            assert client.recv(65536) == payload
        check_ends_with(daemon, process)


@pytest.mark.compiler
@pytest.mark.parametrize("compiler", [C17, CXX], ids=["c17", "c++11"])
def test_a_program_builds_through_pkg_config(compiler, pkg_config, daemon, prefix, tmp_path):
    program = tmp_path / "receive"
    flags = [*pkg_config("--cflags", "--libs"), f"-Wl,-rpath,{prefix / 'lib'}"]
    output(*compiler, EXAMPLES / "receive.c", *flags, "-o", program)
    check_receiver(program, daemon)


@pytest.mark.compiler
def test_a_program_builds_through_cmake_after_a_move(daemon, prefix, tmp_path):
    moved, build = tmp_path / "another place", tmp_path / "build"
    for folder in ("include", "lib"):
        rest = shutil.ignore_patterns("python3", "libgpudx-*")
        shutil.copytree(prefix / folder, moved / folder, symlinks=True, ignore=rest)
    output("cmake", "-S", ROOT / "tests/core/consumer", "-B", build, f"-Dgpudx_ROOT={moved}")
    commands = output("cmake", "--build", build, "--verbose")
    assert f"{moved}/include" in commands and f"{moved}/lib/libgpudx.so" in commands
    assert str(prefix) not in commands
    check_receiver(build / "receive", daemon)


@pytest.mark.compiler
def test_cmake_takes_this_version_for_itself_and_earlier_ones(prefix, tmp_path):
    ours = output("gpudxctl", "--version").split()[1]
    served = ["", "0.0.1", ours, f"{ours} EXACT", f"0...{ours}", f"{ours}...<99"]
    refused = [f"{ours}.1", "99", "0.0.1 EXACT", "0...0.0.1", f"0...<{ours}", "98...99"]
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for wanted in served + refused:
        lines += [f"find_package(gpudx {wanted} QUIET PATHS [[{prefix}]] NO_DEFAULT_PATH)"]
        lines += [f'message(STATUS "found ${{gpudx_FOUND}} for {wanted}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    said = output("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    assert re.findall("found 1 for (.*)", said) == served
    assert re.findall("found 0 for (.*)", said) == refused


@pytest.mark.compiler
def test_a_bare_host_is_told_every_package_that_the_build_needs(tmp_path):
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    with pytest.raises(subprocess.CalledProcessError) as failure:
        output("meson", "setup", tmp_path / "build", ROOT, env=env)
    named = set(re.search("apt install (.*)", failure.value.output)[1].split())
    assert {"libpcap-dev", "libuv1-dev"} <= named
    assert named <= set(re.findall(r"^ (\S+),$", (ROOT / "debian/control").read_text(), re.M))


@pytest.mark.compiler
def test_every_kernel_has_ptx_for_later_gpus(prefix):
    if not (prefix / "libexec/gpudx-tests/test-gpu").exists():
        pytest.skip("built without nvcc")
    for name in ("lib/libgpudx.so", "bin/gpudx", "bin/gpudx-matmul", "bin/gpudx-bench"):
        found = fatbins.targets((prefix / name).read_bytes())
        assert found and all("compute_" in " ".join(targets) for targets in found), name


@pytest.mark.compiler
@pytest.mark.parametrize("compiler", [C17, CXX], ids=["c17", "c++11"])
def test_each_header_stands_alone(compiler, pkg_config, prefix):
    folder = prefix / "include/gpudx"
    headers = {str(path.relative_to(folder)) for path in folder.rglob("*.h")}
    assert {"gpudx.h", "detail/ring.h"} <= headers
    # These are checked with each MPI, in the datatype suite.
    for header in headers - {"mpi.h", "detail/mpi_import.h"}:
        # The inner headers read the clock, which ISO C does not declare.
        posix = ["-D_POSIX_C_SOURCE=200809L"] if header.startswith("detail/") else []
        flags = [*posix, *pkg_config("--cflags"), "-fsyntax-only"]
        output(*compiler, *flags, "-", input=f"#include <gpudx/{header}>\n" * 2)


@pytest.mark.compiler
def test_pkg_config_has_the_version(pkg_config):
    assert pkg_config("--modversion") == output("gpudxctl", "--version").split()[1:]


@pytest.mark.compiler
def test_the_library_exports_its_api_and_nothing_else(prefix, pkg_config, tmp_path):
    symbols = output("nm", "-D", "--defined-only", prefix / "lib/libgpudx.so").splitlines()
    exported = {name.split("@")[0] for _, kind, name in map(str.split, symbols) if kind != "A"}
    declarations = tmp_path / "declarations"
    flags = [*pkg_config("--cflags"), "-fsyntax-only", "-aux-info", declarations]
    headers = "gpudx", "frames", "types", "rma", "typed"
    output(*C17, *flags, "-", input="".join(f"#include <gpudx/{name}.h>\n" for name in headers))
    assert exported == set(re.findall(r"\b(gpudx_\w+) \(", declarations.read_text()))
