"""A tenant that a test steers step by step (faults/puppet.c), and what a process holds."""

import mmap
import os
import struct
import subprocess
import time
from pathlib import Path

PROGRAMS = Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests"
DEADLINE_S = 20


class Puppet:
    def __init__(self, socket, env=None):
        self.process = subprocess.Popen(
            [PROGRAMS / "puppet"],
            env={**os.environ, **(env or {}), "GPUDX_SOCKET": str(socket)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def tell(self, command, number=0):
        self.process.stdin.write(f"{command} {number}\n")

    def attempt(self, command, number=0):
        """Returns the result, and the library's sentence if that is negative."""
        self.tell(command, number)
        line = self.process.stdout.readline()
        assert line, f"the tenant ended with {self.process.wait()} in '{command}'"
        result, _, sentence = line.rstrip("\n").partition(" ")
        return int(result), sentence

    def do(self, command, number=0):
        result, sentence = self.attempt(command, number)
        assert result >= 0, f"{command}: {sentence}"
        return result

    def leave(self):
        self.process.communicate(timeout=DEADLINE_S)
        assert self.process.returncode == 0

    def kill(self):
        self.process.kill()
        self.process.communicate()


class Injector:
    """The test's end of faults/inject.c, for one process that runs with `env`."""

    CONTROL = struct.Struct("qqq40s")

    def __init__(self, path):
        path.write_bytes(bytes(self.CONTROL.size))
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self._words = memoryview(self._memory).cast("q")
        self.env = {"LD_PRELOAD": str(PROGRAMS / "libinject.so"), "GPUDX_INJECT": str(path)}

    def arm(self, nth):
        self._words[3] = 0
        self._words[0] = nth

    def disarm(self):
        """Returns the name of the call that failed, or "" if there were too few."""
        self._words[0] = 0
        return self.CONTROL.unpack(self._memory)[3].partition(b"\0")[0].decode()

    def held_by(self, pid):
        return {
            "allocations": self._words[1],
            "mapped bytes": self._words[2],
            "memfd mappings": Path(f"/proc/{pid}/maps").read_text().count("/memfd:"),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "threads": len(os.listdir(f"/proc/{pid}/task")),
        }


def wait_for(measure, expected):
    """The daemon cleans up after a tenant has gone."""
    deadline = time.monotonic() + DEADLINE_S
    while (found := measure()) != expected:
        assert time.monotonic() < deadline, f"\nexpected {expected}\n   found {found}"
        time.sleep(0.001)


def settled(measure, quiet_s=0.3):
    """Returns a measure once it has stopped changing."""
    value, since = measure(), time.monotonic()
    while time.monotonic() - since < quiet_s:
        time.sleep(0.01)
        if (latest := measure()) != value:
            value, since = latest, time.monotonic()
    return value
