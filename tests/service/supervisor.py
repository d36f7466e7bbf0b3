"""systemd's side of socket activation, sd_notify and the fd store, without a VM.

It follows src/core/service.c and manager.c. Where systemd would only log a warning, this adds to
`warnings`, and the fixture fails the test.

    from supervisor import supervise as supervise

    def test_it(supervise):
        service = supervise("--workers", 2)
        ...  # programs that run with service.env are its tenants
        service.restart(signal.SIGKILL)
"""

import array
import contextlib
import ctypes
import fcntl
import os
import platform
import random
import re
import resource
import select
import shutil
import signal
import socket
import stat
import struct
import tempfile
import threading
from pathlib import Path

import pytest
from daemons import daemon_program

DEADLINE_S = 20
MAX_MESSAGE, MAX_FDS = 4096, 768
FIRST_FD = 3
VALID_NAME = re.compile(r"[ -9;-~]{0,255}")
CREDENTIALS = struct.Struct("3i")
KCMP = {"x86_64": 312, "aarch64": 272}.get(platform.machine(), -1)
libc = ctypes.CDLL(None)


def same_file(a, b):
    """Whether two descriptors of one inode are one open file. Without kcmp, systemd guesses."""
    if (order := libc.syscall(KCMP, os.getpid(), os.getpid(), 0, a, b)) >= 0:
        return order == 0
    mode = os.fstat(a).st_mode
    is_device = stat.S_ISCHR(mode) or stat.S_ISBLK(mode)
    return not is_device and fcntl.fcntl(a, fcntl.F_GETFL) == fcntl.fcntl(b, fcntl.F_GETFL)


class Supervisor:
    """One service. It starts the daemon only when told to, so a test decides how long it is down.

    store_max      FileDescriptorStoreMax=; 0 for no store
    activate       whether there is a socket unit
    watchdog_s     WatchdogSec=; pings are recorded, and nothing is killed
    close_delay_s  how late a removed descriptor is closed: systemd 254 leaves that to a child
    """

    def __init__(
        self,
        folder,
        *args,
        env=None,
        store_max=12000,
        activate=True,
        watchdog_s=0,
        close_delay_s=0,
        seed=0,
    ):
        self.socket = folder / "gpudxd.sock"
        self.env = {**os.environ, **(env or {}), "GPUDX_SOCKET": str(self.socket)}
        program = daemon_program(self.env)
        self.command = [str(word) for word in (program, "--socket", self.socket, *args)]
        self.log_path = folder / "log"
        self.store_max, self.watchdog_s, self.close_delay_s = store_max, watchdog_s, close_delay_s
        self.pid = None
        self.messages = []  # the lines of the latest daemon's, but for the store and barriers
        self.warnings = []

        self._random = random.Random(seed)
        self._store = {}  # descriptor: (name, inode)
        self._closers = []
        self._changed = threading.Condition()
        self._status = self._pidfd = self._listener = None
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._notify.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._notify.bind(str(folder / "notify"))
        if activate:
            self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._listener.bind(str(self.socket))
            self._listener.listen(socket.SOMAXCONN)
            self.socket.chmod(0o666)

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        self._quit = os.eventfd(0)
        self._epoll, self._hangups = select.epoll(), select.epoll()
        for source in (self._quit, self._notify, self._hangups):
            self._epoll.register(source, select.EPOLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    # The daemon

    def start(self, wait=True, env=None):
        """Passes on the listener and the store. `env` is for this daemon alone."""
        with self._changed:
            assert self.pid is None
            fds = [(fd, name) for fd, (name, _) in self._store.items()]
            self._random.shuffle(fds)
            if self._listener:
                self._listener.setblocking(True)
                fds.insert(0, (self._listener.fileno(), "control"))
            self.messages, self._status = [], None
            self.pid = self._spawn(fds, env or {})
            self._pidfd = os.pidfd_open(self.pid)
            self._epoll.register(self._pidfd, select.EPOLLIN)
        if wait:
            self.until(lambda: "READY=1" in self.messages or self.pid is None)
            assert self.pid, f"gpudxd ended with {self._status}:\n{self.log()}"

    def send_signal(self, number):
        with self._changed:
            if self.pid:
                os.kill(self.pid, number)

    def wait(self):
        """Returns the daemon's exit status, or minus the signal that ended it."""
        self.until(lambda: self.pid is None)
        return self._status

    def stop(self, number=signal.SIGTERM):
        """The first half of a restart: the store stays."""
        self.send_signal(number)
        status = self.wait()
        expected = 0 if number == signal.SIGTERM else -number
        assert status == expected, f"gpudxd ended with {status}:\n{self.log()}"

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        self.start()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def until(self, condition):
        """Waits for a condition on the messages, the store or the process."""
        with self._changed:
            met = self._changed.wait_for(condition, DEADLINE_S)
        assert met, f"gave up with {self.names()} in the store:\n{self.log()[-3000:]}"

    def close(self):
        self.send_signal(signal.SIGKILL)
        self.wait()
        os.eventfd_write(self._quit, 1)
        self._thread.join()
        self.release_store()
        for closer in self._closers:
            closer.join()
        for source in (self._epoll, self._hangups, self._notify, self._listener):
            if source:
                source.close()
        os.close(self._quit)

    # The store

    def names(self):
        """What is stored, once all that the daemon has sent so far is handled."""
        with self._changed:
            self._receive_all()
            return sorted(name for name, _ in self._store.values())

    def descriptors(self, name):
        """The store still owns them."""
        with self._changed:
            self._receive_all()
            return [fd for fd, (its_name, _) in self._store.items() if its_name == name]

    def add(self, name, fd, poll=False):
        """Takes the descriptor."""
        status = os.fstat(fd)
        inode = (status.st_dev, status.st_ino)
        with self._changed:
            if len(self._store) >= self.store_max:
                self.warnings.append(f"the store is full, so {name} is lost")
                os.close(fd)
            elif any(i == inode and same_file(fd, old) for old, (_, i) in self._store.items()):
                os.close(fd)
            else:
                self._store[fd] = (name, inode)
                if poll:
                    with contextlib.suppress(PermissionError):  # a file, which never hangs up
                        self._hangups.register(fd, 0)

    def remove(self, name):
        with self._changed:
            for fd in [fd for fd, (its_name, _) in self._store.items() if its_name == name]:
                self._drop(fd)

    def release_store(self):
        """The second half of `systemctl stop`."""
        with self._changed:
            for fd in list(self._store):
                self._drop(fd)

    def _drop(self, fd):
        del self._store[fd]
        with contextlib.suppress(OSError):
            self._hangups.unregister(fd)
        if self.close_delay_s:
            self._closers.append(threading.Timer(self.close_delay_s, os.close, [fd]))
            self._closers[-1].start()
        else:
            os.close(fd)

    def _spawn(self, fds, extra):
        env = {**self.env, "NOTIFY_SOCKET": self._notify.getsockname(), **extra}
        own_pid = []
        if self.store_max:
            env["FDSTORE"] = str(self.store_max)
        if fds:
            env["LISTEN_FDS"] = str(len(fds))
            env["LISTEN_FDNAMES"] = ":".join(name for _, name in fds)
            own_pid.append("LISTEN_PID=$$")
        if self.watchdog_s:
            env["WATCHDOG_USEC"] = str(int(self.watchdog_s * 1e6))
            own_pid.append("WATCHDOG_PID=$$")

        # By way of spare numbers, since a descriptor's place may be taken by another.
        spare = max([FIRST_FD + len(fds), *(fd for fd, _ in fds)]) + 1
        actions = [(os.POSIX_SPAWN_DUP2, fd, spare + i) for i, (fd, _) in enumerate(fds)]
        for i in range(len(fds)):
            actions.append((os.POSIX_SPAWN_DUP2, spare + i, FIRST_FD + i))
            actions.append((os.POSIX_SPAWN_CLOSE, spare + i))
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
        actions.append((os.POSIX_SPAWN_OPEN, 1, str(self.log_path), append, 0o600))
        actions.append((os.POSIX_SPAWN_DUP2, 1, 2))
        shell = ["/bin/sh", "-c", f'{" ".join(own_pid)} exec "$@"', "sh", *self.command]
        return os.posix_spawn(shell[0], shell, env, file_actions=actions)

    def _run(self):
        while self._quit not in (ready := dict(self._epoll.poll())):
            with self._changed:
                # systemd too reads a process's last messages before it learns of its end.
                self._receive_all()
                for fd, _ in self._hangups.poll(0):
                    self._drop(fd)
                if self._pidfd in ready:
                    self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
                    self._epoll.unregister(self._pidfd)
                    os.close(self._pidfd)
                    self.pid = self._pidfd = None
                self._changed.notify_all()

    def _receive_all(self):
        room = socket.CMSG_SPACE(CREDENTIALS.size) + socket.CMSG_SPACE(4 * MAX_FDS)
        while True:
            try:
                data, parts, flags, _ = self._notify.recvmsg(
                    MAX_MESSAGE, room, socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                return
            by_type = {kind: value for _, kind, value in parts}
            fds = array.array("i", by_type.get(socket.SCM_RIGHTS, b"")).tolist()
            if CREDENTIALS.unpack(by_type[socket.SCM_CREDENTIALS])[0] != self.pid:
                self.warnings.append(f"not from the main process: {data}")
            elif flags & (socket.MSG_TRUNC | socket.MSG_CTRUNC) or b"\0" in data[:-1]:
                self.warnings.append(f"too long, or has a NUL: {data}")
            else:
                self._handle([line for line in data.decode().split("\n") if line], fds)
            for fd in fds:
                os.close(fd)
            self._changed.notify_all()

    def _handle(self, lines, fds):
        """Takes out of `fds` those that it keeps."""
        name = next((line[7:] for line in lines if line.startswith("FDNAME=")), None)
        if name is not None and not VALID_NAME.fullmatch(name):
            self.warnings.append(f"not a valid name: {name!r}")
            name = None
        if "BARRIER=1" in lines:
            if len(lines) != 1 or len(fds) != 1:
                self.warnings.append(f"a barrier with {lines} and {len(fds)} descriptors")
            return
        self.messages += [line for line in lines if not line.startswith("FD")]
        if "FDSTOREREMOVE=1" in lines:
            if name is None:
                self.warnings.append("a removal without a name")
            self.remove(name)
        elif "FDSTORE=1" in lines:
            while fds:
                self.add("stored" if name is None else name, fds.pop(), "FDPOLL=0" not in lines)


@pytest.fixture
def supervise():
    """Takes gpudxd's arguments and Supervisor's options. A daemon left running must exit 0."""
    started = []
    # Not tmp_path: that can be longer than a socket's path may be.
    root = Path(tempfile.mkdtemp(prefix="gpudx-test-"))
    root.chmod(0o755)

    def start(*args, **options):
        folder = root / str(len(started))
        folder.mkdir()
        started.append(Supervisor(folder, *args, **options))
        started[-1].start()
        return started[-1]

    yield start
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, root)
        for service in started:
            stack.callback(service.close)
        for service in started:
            if service.pid:
                service.stop()
            print(service.log()[-4000:])
            assert service.warnings == []
