"""A configured daemon in a network namespace of its own, and other users to try it."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

DEADLINE_S = 20
CLONE_NEWNET = 0x40000000
PREFIX = Path(os.environ["GPUDX_PREFIX"])
PROGRAMS = PREFIX / "libexec/gpudx-tests"
ALICE, BOB, STAFF, LAB = 61001, 61002, 62001, 62002


def eventually(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Actor:
    """See actor.c for the commands."""

    def __init__(self, env, uid, gids):
        self.process = subprocess.Popen(
            [PROGRAMS / "actor", str(uid), *map(str, gids)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def tell(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def answer(self):
        result, _, sentence = self.process.stdout.readline().rstrip("\n").partition(" ")
        assert result, f"the actor ended with {self.process.wait()}"
        return int(result), sentence

    def attempt(self, *words):
        self.tell(*words)
        return self.answer()

    def do(self, *words):
        result, sentence = self.attempt(*words)
        assert result >= 0, sentence
        return result

    def fails(self, code, *words):
        result, sentence = self.attempt(*words)
        assert result == -code, sentence
        return sentence

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()


class Host:
    def __init__(self, folder, start_daemon):
        self.folder = folder
        self.file = folder / "gpudxd.conf"
        self.actors = []
        self._start_daemon = start_daemon
        # Other users may be unable to reach the install.
        shutil.copy(PREFIX / "bin/gpudxctl", folder)

    def start(self, text, *args, env=None):
        """With no text, there is no --config."""
        if text is not None:
            self.file.write_text(text)
            args = ("--config", self.file, *args)
        self.daemon = self._start_daemon(*args, env=env, socket=self.folder / "socket")

    def actor(self, uid, *gids, env=None):
        """The first of `gids` is the primary group."""
        self.actors.append(Actor({**self.daemon.env, **(env or {})}, uid, gids or [uid]))
        return self.actors[-1]

    def tenant(self, uid, *gids, env=None):
        actor = self.actor(uid, *gids, env=env)
        actor.do("connect", f"of-{uid}")
        return actor

    def ctl(self, *args, uid=0):
        return subprocess.run(
            [self.folder / "gpudxctl", *map(str, args)],
            env=self.daemon.env,
            user=uid,
            group=uid,
            extra_groups=[],
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )

    def query(self, command, uid=0):
        result = self.ctl("--json", command, uid=uid)
        assert result.returncode == 0, result.stderr
        reply = json.loads(result.stdout)
        return reply if command == "status" else reply[command]

    def reload(self, text):
        self.file.write_text(text)
        result = self.ctl("reload")
        assert result.returncode == 0, result.stderr

    def hang_up(self, text):
        self.file.write_text(text)
        self.daemon.process.send_signal(signal.SIGHUP)

    def metric(self, name, **labels):
        url = f"http://{self.query('status')['metrics']}/metrics"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=DEADLINE_S) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        [value] = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"gpudx_{name}" and sample.labels == labels
        ]
        return value


@contextlib.contextmanager
def private_network():
    """Holds this thread, and the processes that it starts meanwhile."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if os.geteuid() != 0 or libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip("needs root, for other users and a network namespace")
        try:
            ip("link set lo up")
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(name="host")
def host_fixture(start_daemon):
    with private_network(), tempfile.TemporaryDirectory(prefix="gpudx-test-") as folder:
        os.chmod(folder, 0o755)
        host = Host(Path(folder), start_daemon)
        yield host
        for actor in host.actors:
            actor.kill()
