"""gpudxctl top, into a pipe and on a terminal; and gpudxctl reload."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import unicodedata

import pytest
from supervisor import supervise  # noqa: F401
from watched import DEADLINE_S, HOSTILE_NAMES, ctl, eventually, send, tenant  # noqa: F401

# ruff: noqa: F811
ENTER, LEAVE, HOME = "\x1b[?1049h", "\x1b[?1049l", "\x1b[H"


def run(daemon, *args):
    command = ["gpudxctl", *map(str, args)]
    return subprocess.run(
        command, env=daemon.env, capture_output=True, encoding="utf-8", timeout=DEADLINE_S
    )


@contextlib.contextmanager
def following(daemon):
    """Gives top's frames, from the second."""
    command = ["gpudxctl", "top", "--json", "--interval", "0.05", "--count", "400"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as process:
        try:
            frames = map(json.loads, process.stdout)
            next(frames)
            yield frames
        finally:
            process.kill()


def until(frames, condition):
    seen = []
    for frame in frames:
        seen.append(frame)
        if condition(frame):
            return seen
    return pytest.fail(f"top ended with {seen[-1:]}")


def settled(frames, daemon):
    """The frames up to one that was read wholly after this call."""
    now = ctl(daemon, "top", "--count", 1, "--interval", 0.01)["time"]
    return [*until(frames, lambda frame: frame["time"] > now), next(frames)]


def integral(frames, rate):
    return round(sum(rate(frame) * frame["interval_s"] for frame in frames))


def test_rates_add_up_to_the_traffic(start_daemon, tenant):
    daemon = start_daemon("--workers", 2)
    sink = tenant(daemon, b"sink")
    _, port = sink.listen()
    send(port, 10, 1)
    eventually(lambda: ctl(daemon, "queues")["queues"][0]["packets"] == 10)
    with following(daemon) as frames:
        source = tenant(daemon, b"source")
        source.transmit(source.open("tx", port), 54, 1000)
        eventually(lambda: ctl(daemon, "queues")["queues"][0]["packets"] == 64)
        seen = settled(frames, daemon)

    for direction in ("rx", "tx"):
        assert integral(seen, lambda f, d=direction: f[d]["packets_per_s"]) == 54
        assert integral(seen, lambda f, d=direction: f[d]["bits_per_s"]) == 54 * 8000
    assert integral(seen, lambda f: f["queues"][0]["packets_per_s"]) == 54
    assert [q["name"] for q in seen[-1]["queues"]] == ["sink", "source"]
    assert [(w["index"], w["queues"]) for w in seen[-1]["workers"]] == [(0, 1), (1, 1)]
    assert 0 < max(w["load"] for frame in seen for w in frame["workers"]) <= 1

    lines = run(daemon, "top", "--count", 1, "--interval", 0.01).stdout.splitlines()
    assert lines[1].split() == ["rx", "0", "packets/s", "0", "bits/s", "0", "drops/s"]
    row = f"rx 0 0 0 25% - udp://127.0.0.1:{port} {seen[-1]['queues'][0]['tenant']} sink"
    assert lines[6].split()[1:] == row.split()


def test_drops_show_by_cause(daemon, tenant):
    source = tenant(daemon, b"source")
    _, port = source.listen()

    def queue():
        return ctl(daemon, "queues")["queues"][0]

    with following(daemon) as frames:
        eventually(lambda: send(port, 200, 60000) or queue()["drops"]["ring_full"])
        seen = until(frames, lambda frame: frame["rx"]["drops_per_s"]["ring_full"] > 0)
    total = seen[-1]["rx"]
    assert total["dropped_per_s"] == pytest.approx(sum(total["drops_per_s"].values()))
    assert total["drops_per_s"] == seen[-1]["queues"][0]["drops_per_s"]

    with on_terminal(daemon) as terminal:
        wanted = re.compile(r"drops/s: ring_full [\d.]+k?\b")
        eventually(lambda: send(port, 20, 60000) or wanted.search(terminal.read()))


def test_the_busiest_queue_comes_first(daemon, tenant):
    tenant(daemon, b"idle").listen()
    _, port = tenant(daemon, b"busy").listen(slots=2048)
    with on_terminal(daemon) as terminal:
        eventually(lambda: send(port, 1, 1) or terminal.page()[-2].endswith("busy"))


def test_it_outlives_the_daemon(start_daemon, tenant):
    old = start_daemon()
    _, port = tenant(old, b"old").listen()
    send(port, 100, 1)
    with following(old) as frames:
        old.kill()
        until(frames, lambda frame: "no daemon listens" in (frame["error"] or ""))
        new = start_daemon(socket=old.socket)
        first = until(frames, lambda frame: not frame["error"])[-1]
        assert (first["pid"], first["rx"]) == (new.process.pid, None)
        _, port = tenant(new, b"new").listen()
        send(port, 7, 1)
        eventually(lambda: ctl(new, "queues")["queues"][0]["packets"] == 7)
        assert integral(settled(frames, new), lambda f: f["rx"]["packets_per_s"]) == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_resumed_counters_are_no_burst(supervise, tenant, number):
    service = supervise()
    _, port = tenant(service, b"kept").listen()
    send(port, 100, 1)
    eventually(lambda: ctl(service, "queues")["queues"][0]["packets"] == 100)
    with following(service) as frames:
        service.restart(number)
        seen = until(frames, lambda frame: frame.get("pid") == service.pid and frame["rx"])
    assert [q["name"] for q in seen[-1]["queues"]] == ["kept"]
    assert all(frame["rx"]["packets_per_s"] == 0 for frame in seen if frame.get("rx"))


def test_a_pipe_gets_plain_frames_with_names_as_text(daemon, tenant):
    for name in HOSTILE_NAMES:
        tenant(daemon, name).listen()
    result = run(daemon, "top", "--count", 3, "--interval", 0.01)
    lines = result.stdout.split("\n")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(line.isprintable() for line in lines)
    assert sum(line.endswith("?[2J?]0;title??") for line in lines) == 3


def test_without_a_daemon_it_fails_at_once(daemon):
    result = run(daemon, "top", "--socket", "/nonexistent/gpudxd.sock")
    assert (result.returncode, result.stdout) == (1, "")


class Terminal:
    def __init__(self, daemon, *args, term="xterm"):
        self.master, self.slave = pty.openpty()
        self.text = b""
        self.modes = termios.tcgetattr(self.slave)
        self.resize(24, 120)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "gpudxctl", "top", "--interval", "0.05", *args],
            env={**daemon.env, "TERM": term},
            stdin=self.slave,
            stdout=self.slave,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.text += os.read(self.master, 65536)
        return self.text.decode(errors="replace")

    def page(self, back=2):
        """The lines of the last page but one, which is sure to be whole."""
        eventually(lambda: self.read().count(HOME) > back)
        page = self.read().split(HOME)[-back]
        return page.replace("\x1b[K", "").removesuffix("\r\n\x1b[J").split("\r\n")

    def is_restored(self):
        text = self.read()
        shown = text.rfind("\x1b[?25h") > text.rfind("\x1b[?25l")
        left = text.count(ENTER) == text.count(LEAVE) > 0
        return shown and left and termios.tcgetattr(self.slave) == self.modes

    def wait(self):
        eventually(lambda: [self.read(), self.process.poll()][1] is not None)
        return self.process.returncode


@contextlib.contextmanager
def on_terminal(*args, **options):
    terminal = Terminal(*args, **options)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.master)
        os.close(terminal.slave)


def width(line):
    return sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line)


def test_it_fits_the_window(start_daemon, tenant):
    daemon = start_daemon("--workers", 1)
    for name in reversed(HOSTILE_NAMES):
        tenant(daemon, name).listen()
    with on_terminal(daemon) as terminal:
        assert len(terminal.page()) == 11
        assert all(line.isprintable() for line in terminal.page())
        # Names start after 76 columns, so 79 cuts through a wide character.
        for rows, columns in ((9, 79), (8, 78), (1, 3)):
            terminal.resize(rows, columns)
            eventually(lambda rows=rows: len(terminal.page()) == rows)
            page = terminal.page()
            assert columns - 1 <= max(map(width, page)) <= columns
            assert "\ufffd" not in "".join(page)
            assert rows == 1 or page[6].endswith(" 電")
            assert page[-1] == f"({12 - rows} more lines)"[:columns]


@pytest.mark.parametrize("stuck", [False, True], ids=["", "stuck-daemon"])
@pytest.mark.parametrize("key", [b"q", b"\x03"])
def test_a_key_ends_it(daemon, key, stuck):
    with on_terminal(daemon) as terminal:
        terminal.page()
        assert not terminal.is_restored()
        if stuck:
            daemon.process.send_signal(signal.SIGSTOP)
        os.write(terminal.master, b"x" + key)
        assert terminal.wait() == 0
        eventually(terminal.is_restored)


def test_signals_restore_the_terminal(daemon):
    with on_terminal(daemon) as terminal:
        terminal.page()
        os.write(terminal.master, b"\x1a")
        eventually(lambda: os.waitid(os.P_PID, terminal.process.pid, os.WSTOPPED | os.WNOHANG))
        eventually(terminal.is_restored)
        terminal.process.send_signal(signal.SIGCONT)
        eventually(lambda: terminal.read().count(ENTER) == 2)
        terminal.process.terminate()
        assert terminal.wait() == 128 + signal.SIGTERM
        eventually(terminal.is_restored)


def test_a_count_leaves_the_last_frame(daemon):
    with on_terminal(daemon, "--count", "2") as terminal:
        assert terminal.wait() == 0
        eventually(lambda: "QUEUE" in terminal.read().partition(LEAVE)[2])
        assert terminal.is_restored()


def test_a_dumb_terminal_gets_no_escapes(daemon):
    with on_terminal(daemon, "--count", "2", term="dumb") as terminal:
        assert terminal.wait() == 0
        eventually(lambda: terminal.read().count("QUEUE") == 2)
        assert "\x1b" not in terminal.read()


def test_reload_says_what_it_read_or_what_is_wrong(start_daemon, tmp_path):
    path = tmp_path / "gpudxd.conf"
    path.write_text("[daemon]\nworkers = 1\n")
    daemon = start_daemon("--config", path)
    assert ctl(daemon, "status")["config"] == str(path)
    assert run(daemon, "reload").stdout == f"Reloaded {path}\n"
    path.write_text("[daemon]\nwrokers = 1\n")
    result = run(daemon, "reload")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{path}:2" in result.stderr
