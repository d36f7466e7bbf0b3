"""The demo itself. scripts/demo runs it, with the gpudx programs first on PATH."""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

SHAPES = [(16, 16, 16), (64, 64, 64), (300, 77, 501), (1024, 1024, 1024), (2048, 2048, 2048)]
DEADLINE_S = 120
PR_SET_PDEATHSIG = 1
# Relative to |A| @ |B|. Summing in float32 stays far below it; TF32, at 2**-11 a term, does not.
TOLERANCE = 2e-6


class DemoError(Exception):
    pass


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S)
    if result.returncode != 0:
        raise DemoError(result.stderr.strip() or f"{command[0]} ended with {result.returncode}")
    return result.stdout


@contextlib.contextmanager
def service(*command: str) -> Iterator["subprocess.Popen[str]"]:
    """Runs a program for as long as the block, or this process, lasts."""
    prctl = ctypes.CDLL(None).prctl
    print("$", *command, "&")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # Ctrl-C then reaches this process alone, which stops the tenant before the daemon.
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # noqa: PLW1509
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            if process.wait() != 0:
                log.seek(0)
                sys.stderr.write(log.read())
        if process.returncode != 0:
            raise DemoError(f"{command[0]} ended with {process.returncode}")


def wait_for_daemon(daemon: "subprocess.Popen[str]") -> None:
    deadline = time.monotonic() + DEADLINE_S
    while subprocess.run(["gpudxctl", "status"], capture_output=True).returncode != 0:
        if daemon.poll() is not None or time.monotonic() > deadline:
            raise DemoError("gpudxd did not start")
        time.sleep(0.02)


def wait_for_server(server: "subprocess.Popen[str]") -> str:
    """Shows the path that the server took, and returns its URL."""
    assert server.stdout
    ready = select.select([server.stdout], [], [], DEADLINE_S)[0] and server.stdout.readline()
    if not ready:
        raise DemoError("gpudx-matmul did not start")
    print(ready)
    queues = json.loads(run("gpudxctl", "--json", "queues"))["queues"]
    rx = next(queue for queue in queues if queue["direction"] == "rx")
    print("Path: {driver} driver, {memory} memory, {data} data, {doorbell} doorbell\n".format(**rx))
    return str(rx["url"])


def error_of(a: Matrix, b: Matrix, c: Matrix) -> float:
    if c.shape != (a.shape[0], b.shape[1]) or c.dtype != np.float32:
        raise DemoError(f"{a.shape} times {b.shape} came back as {c.dtype} {c.shape}")
    exact = a.astype(np.float64) @ b.astype(np.float64)
    return float(np.max(np.abs(c - exact) / (np.abs(a) @ np.abs(b))))


def multiply(url: str, folder: Path) -> None:
    random = np.random.default_rng()
    a_path, b_path, c_path = (folder / f"{name}.npy" for name in "abc")
    print(f"{'M x K x N':>18}  {'ms':>8}  {'Gb/s':>6}  {'GFLOP/s':>8}  error against NumPy")
    for m, k, n in SHAPES:
        a = random.standard_normal((m, k), np.float32)
        b = random.standard_normal((k, n), np.float32)
        np.save(a_path, a)
        np.save(b_path, b)
        report = run("gpudx-matmul", "call", url, a_path, b_path, "--out", c_path, "--json")
        seconds = json.loads(report)["seconds"]
        c = np.load(c_path)
        error = error_of(a, b, c)
        gigabits, gigaflop = (a.nbytes + b.nbytes + c.nbytes) * 8e-9, 2e-9 * m * k * n
        print(
            f"{f'{m} x {k} x {n}':>18}  {seconds * 1e3:8.3f}  {gigabits / seconds:6.2f}"
            f"  {gigaflop / seconds:8.2f}  {error:.1e}"
        )
        if not error <= TOLERANCE:
            raise DemoError(f"that product is wrong: float32 stays within {TOLERANCE}")


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    # Not $TMPDIR, which can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory(prefix="gpudx-demo-", dir="/tmp") as folder:
        socket = os.environ["GPUDX_SOCKET"] = f"{folder}/gpudxd.sock"
        with service("gpudxd", "--socket", socket) as daemon:
            wait_for_daemon(daemon)
            with service("gpudx-matmul", "serve", "udp://127.0.0.1:0") as server:
                multiply(wait_for_server(server), Path(folder))
                for command in ("devices", "tenants", "queues"):
                    print(f"\n$ gpudxctl {command}\n{run('gpudxctl', command)}", end="")
    print(f"\nAll {len(SHAPES)} products match NumPy.")


if __name__ == "__main__":
    try:
        main()
    except (DemoError, OSError, subprocess.TimeoutExpired) as failure:
        sys.exit(f"demo: {failure}")
