"""Fixtures for every suite. The tests run against an install, which GPUDX_PREFIX names."""

import ctypes
import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from daemons import Daemon, install_prefix


@functools.cache
def why_no_gpu():
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver"
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or count.value == 0:
        return "no GPU"
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")
    config.addinivalue_line("markers", "soak: takes many minutes, so runs only with -m soak")
    os.environ["PATH"] = f"{install_prefix() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    # Otherwise a program reports undefined behaviour and carries on to exit 0.
    os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")


def pytest_collection_modifyitems(config, items):
    if "soak" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may be skipped in CI: {report.longrepr}"


@pytest.fixture(scope="session")
def prefix():
    return install_prefix()


@pytest.fixture(scope="session")
def cuda_model(prefix):
    """Added to a program's environment, this gives it the model's GPUs, which run on the CPU."""
    folders = [str(prefix / "libexec/gpudx-tests/cuda-model"), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture(scope="session")
def rdma65(prefix):
    """rdma65(env) is `env` with rdma-core 65 first on the library path, instead of the system's."""
    bundled = prefix / "libexec/gpudx-tests/rdma-core"
    usual = bundled if bundled.exists() else Path(__file__).parents[1] / "build/conda/rdma-core"
    folder = Path(os.environ.get("GPUDX_RDMA_CORE", usual)).resolve() / "lib"
    if not (folder / "libefa.so.1").exists():
        pytest.skip("no rdma-core 65: `scripts/test direct` gets it where micromamba is installed")

    def add_to(env=None):
        rest = {**os.environ, **(env or {})}.get("LD_LIBRARY_PATH")
        path = os.pathsep.join(filter(None, [str(folder), rest]))
        # A copy that was moved cannot find its list of providers.
        return {**(env or {}), "LD_LIBRARY_PATH": path, "RDMAV_DRIVERS": "efa:mlx5"}

    return add_to


@pytest.fixture
def run_cmocka(capfd):
    """Runs a cmocka program, which must pass. If it skips a test, so does the caller."""

    def run(*command, timeout=120):
        # The output is not captured here, so that pytest shows it even after a timeout.
        assert subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout).returncode == 0
        output = "".join(capfd.readouterr())
        print(output)
        if skipped := set(re.findall(r"^\[  SKIPPED \] (\w+)$", output, re.MULTILINE)):
            pytest.skip(f"the rest passed, but this host cannot run {', '.join(sorted(skipped))}")

    return run


@pytest.fixture
def start_daemon():
    """start_daemon("--workers", 2, env={...}). Each must exit 0, unless the test killed it."""
    started = []
    # Not tmp_path: that can be longer than a socket's path may be.
    root = Path(tempfile.mkdtemp(prefix="gpudx-test-"))

    def start(*args, env=None, socket=None, launcher=()):
        folder = root / str(len(started))
        folder.mkdir()
        started.append(Daemon(folder, args, env or {}, socket, launcher))
        started[-1].wait_until_ready()
        return started[-1]

    yield start
    ends = [(daemon.stop(), daemon.log()) for daemon in started]
    shutil.rmtree(root)
    for status, log in ends:
        assert status in (0, -signal.SIGKILL), f"gpudxd ended with {status}:\n{log}"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()
