"""gpudxctl, on a daemon of conftest.py's."""

import json
import subprocess


def ctl(daemon, *words):
    command = ["gpudxctl", "--socket", daemon.socket, *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def near_queue(daemon):
    return json.loads(ctl(daemon, "queues", "--json"))["queues"][0]
