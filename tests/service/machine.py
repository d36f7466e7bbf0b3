"""An administrator's view of a guest that runs the packaged service."""

import itertools
import json
import re
import time

DEADLINE_S = 120
# The most packets that vm-traffic has sent and not received: a window and a burst.
UNDER_WAY = 128 + 16
CONFIG = "/etc/gpudx/gpudxd.conf"


def as_user(user):
    return f"setpriv --reuid={user} --regid={user} --init-groups"


def wait_for(condition, describe):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


class Program:
    """Runs in the guest's background. The host reads its output, so watching costs the guest
    nothing."""

    def __init__(self, guest, name, command):
        self.guest = guest
        self.log, self.status = guest.share / f"{name}.log", guest.share / f"{name}.status"
        self.log.touch()
        guest.run(
            f"(set +e; {command} & echo $! >{name}.pid; wait $!; echo $? >{name}.status)"
            f" >>{name}.log 2>&1 &\n"
            f"until [ -s {name}.pid ]; do sleep 0.1; done"
        )
        self.pid = int((guest.share / f"{name}.pid").read_text())

    def lines(self):
        return self.log.read_text().split("\n")[:-1]

    def tail(self):
        return "\n".join(self.lines()[-10:])

    def ended(self):
        return self.status.exists() and self.status.read_text().strip()

    def wait(self):
        return int(wait_for(self.ended, self.tail))

    def wait_while_running(self, condition):
        result = wait_for(lambda: condition() or self.ended(), self.tail)
        assert not self.ended(), self.tail()
        return result

    def stop(self):
        if not self.ended():
            self.guest.run(f"kill {self.pid}", check=False)
        return self.wait()


class Traffic(Program):
    """A vm-traffic tenant: see guest/traffic.c."""

    seen = 0

    def reports(self):
        lines = (line for line in self.lines() if re.fullmatch(r"\d+ \d+ \d+", line))
        return [tuple(map(int, line.split())) for line in lines]

    def flow(self):
        """Waits until packets that are not yet sent have arrived both ways. Returns the longest
        pause since the last call, in ms."""
        count = len(self.reports())
        rx, tx, _ = self.wait_while_running(lambda: self.reports()[count + 1 :])[0]

        def beyond_the_window():
            now = self.reports()[-1]
            return now[0] > rx + UNDER_WAY and now[1] > tx + UNDER_WAY

        self.wait_while_running(beyond_the_window)
        reports = self.reports()
        fresh, self.seen = reports[self.seen :], len(reports)
        return max(pause for _, _, pause in fresh)

    def finish(self):
        assert (self.stop(), self.lines()[-1]) == (0, "done"), self.tail()

    def end_status(self):
        assert self.wait() == 1
        (status,) = {line.split()[1] for line in self.lines() if line.startswith("ended ")}
        return status


class Machine:
    numbers = itertools.count()

    def __init__(self, guest):
        self.guest, self.run, self.share = guest, guest.run, guest.share
        self.programs = []

    def start(self, user, command, kind=Program):
        name = f"{user}-{next(self.numbers)}"
        self.programs.append(kind(self.guest, name, f"{as_user(user)} {command}"))
        return self.programs[-1]

    def traffic(self, user, name="traffic", idle_queues=0):
        tenant = self.start(user, f"./vm-traffic {name} {idle_queues}", Traffic)
        tenant.flow()
        return tenant

    def ctl(self, command, user="root"):
        return json.loads(self.run(f"{as_user(user)} gpudxctl --json {command}").stdout)

    def show(self, *properties, unit="gpudxd.service"):
        text = self.run(f"systemctl show -p {','.join(properties)} {unit}").stdout
        values = dict(line.split("=", 1) for line in text.splitlines())
        return [values[name] for name in properties]

    def pid(self):
        return int(self.show("MainPID")[0])

    def successor(self, pid):
        """Waits until a daemon other than `pid` is ready."""

        def ready():
            now, state = self.show("MainPID", "SubState")
            return state == "running" and int(now)

        self.run(f"tail -f -s 0.2 --pid={pid} /dev/null")
        return wait_for(lambda: (now := ready()) != pid and now, lambda: f"{pid} has no successor")

    def journal(self, matches):
        text = self.run(f"journalctl --sync; journalctl -o json {matches}").stdout
        return [json.loads(line) for line in text.splitlines()]

    def configure(self, text):
        (self.share / "conf").write_text(text)
        self.run(f"cp conf {CONFIG}")
