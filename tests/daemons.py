"""Running gpudxd. Not in conftest.py, since a suite's own file of that name would hide it."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

DEADLINE_S = 20


def install_prefix():
    if "GPUDX_PREFIX" not in os.environ:
        raise pytest.UsageError("run scripts/test, or set GPUDX_PREFIX to an install with tests")
    return Path(os.environ["GPUDX_PREFIX"]).resolve()


def daemon_program(env):
    """With GPUDX_MODEL_DMA, it is the one in tests/models/dma, whose device reaches GPU memory."""
    is_direct = "GPUDX_MODEL_DMA" in env
    return install_prefix() / ("libexec/gpudx-tests/dma/gpudxd" if is_direct else "bin/gpudxd")


class Daemon:
    """A private gpudxd. Programs that run with `env` are its tenants."""

    def __init__(self, folder, args, env, socket_path, launcher=()):
        self.socket = Path(socket_path or folder / "gpudxd.sock")
        self.env = {**os.environ, **env, "GPUDX_SOCKET": str(self.socket)}
        self.log_path = folder / "log"
        command = [daemon_program(self.env), "--socket", self.socket, *map(str, args)]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*launcher, *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_until_ready(self):
        deadline = time.monotonic() + DEADLINE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
                if probe.connect_ex(str(self.socket)) == 0:
                    return
            time.sleep(0.005)
        pytest.fail(f"gpudxd did not start:\n{self.log()}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Returns the exit status, or None if the daemon had to be killed."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(DEADLINE_S)
        except subprocess.TimeoutExpired:
            self.kill()
            return None
