"""What each program takes on its command line. The tests hold this to each --help."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path


class Value(Enum):
    NONE = auto()
    TEXT = auto()  # which nothing completes
    FILE = auto()
    FOLDER = auto()
    CASE = auto()  # of gpudx-bench


# A tuple lists the choices.
Argument = Value | tuple[str, ...]


@dataclass
class Option:
    name: str
    help: str
    takes: Argument = Value.NONE


@dataclass
class Command:
    """A program, whose options suit all of its `commands`, or one of those."""

    name: str
    help: str = ""
    options: list[Option] = field(default_factory=list)
    operands: Value = Value.TEXT
    commands: list["Command"] = field(default_factory=list)


TEXT, FILE = Value.TEXT, Value.FILE
FORMAT_LIST = Path(__file__).resolve().parents[1] / "dataplane/frames/formats/list.h"
FORMATS = ("auto", *re.findall(r"\bX\((\w+)\)", FORMAT_LIST.read_text()))

ABOUT = [Option("help", "print the usage"), Option("version", "print the version")]
JSON = Option("json", "print JSON")
SOCKET = Option("socket", "the control socket", FILE)
OUT = Option("out", "where the result goes", FILE)
MEMORY = Option("memory", "where the work is done", ("host", "gpu", "auto"))
BUSY_POLL = Option("busy-poll", "spin instead of sleeping")

PACKETS = Option("packets", "stop after this many", TEXT)
FROM_FILES = [
    Option("format", "of the packets", FORMATS),
    Option("flow", "from a capture, take only what was sent there", TEXT),
    Option("raw", "cut bare files into packets of this size", TEXT),
]
RECEIVING = [
    Option("idle", "seconds of silence that end the run", TEXT),
    MEMORY,
    Option("ring", "room for waiting packets", TEXT),
]
ASSEMBLING = [
    Option("convert", "the type of samples", ("raw", "i8", "i16", "f16", "bf16", "f32")),
    Option("steps", "time steps in a frame", TEXT),
    Option("window", "frames open at once", TEXT),
    Option("deadline", "seconds that a frame waits for its next packet", TEXT),
]
RATE = Option("rate", "as 2.5G, 10kpps or max", TEXT)
SECONDS = Option("seconds", "the length of a run", TEXT)

SERVING = [
    Option("protocol", "what clients speak", ("native", "chunked")),
    MEMORY,
    Option("heap", "room for large requests", TEXT),
    Option("blocks", "packets handled at once", TEXT),
    Option("expiry", "seconds after which a stalled request is dropped", TEXT),
    Option("reply-port", "where chunked replies go", TEXT),
    Option("pace", "microseconds between the packets of a chunked reply", TEXT),
]
CALLING = [
    Option("timeout", "seconds for the whole call", TEXT),
    Option("datagram", "bytes in a datagram", TEXT),
]

WATCHING = [
    Option("interval", "seconds between frames", TEXT),
    Option("count", "end after this many frames", TEXT),
]
EXAMINING = [
    Option("root", "read sys, proc and dev below this", Value.FOLDER),
    Option("timeout", "seconds to wait for the daemon and for CUDA", TEXT),
]

PROGRAMS = [
    Command(
        "gpudx",
        options=ABOUT,
        commands=[
            Command(
                "recv",
                "record a stream",
                [*FROM_FILES, *RECEIVING, *ASSEMBLING, OUT, PACKETS, JSON],
                FILE,
            ),
            Command("send", "replay a file", [*FROM_FILES, RATE, PACKETS, JSON], FILE),
            Command(
                "selftest", "test the loopback of a board", [*RECEIVING, SECONDS, PACKETS, JSON]
            ),
        ],
    ),
    Command(
        "gpudx-matmul",
        options=ABOUT,
        commands=[
            Command("serve", "multiply for clients", [*SERVING, BUSY_POLL, JSON]),
            Command("call", "ask for a product", [*CALLING, OUT, BUSY_POLL, JSON], FILE),
        ],
    ),
    Command(
        "gpudx-bench",
        options=[
            Option("list", "print the names of the cases"),
            Option("host", "use the host API even if there is a GPU"),
            Option("cpus", "the CPUs to pin threads to", TEXT),
            Option("set", "turn knobs", TEXT),
            Option("nic", "a configuration with a dpdk device", FILE),
            Option("far-port", "the port at the far end of its cable", TEXT),
            Option("device", "an RMA device of the daemon", TEXT),
            Option("board", "a configuration with a litepcie device", FILE),
            SECONDS,
            JSON,
            *ABOUT,
        ],
        operands=Value.CASE,
    ),
    Command(
        "gpudxctl",
        options=[JSON, SOCKET, *ABOUT],
        commands=[
            Command("status", "show the version and totals"),
            Command("devices", "list devices"),
            Command("tenants", "list tenants"),
            Command("queues", "list queues, with their paths and drops"),
            Command("top", "show live rates and drops", WATCHING),
            Command("evict", "disconnect a tenant"),
            Command("reload", "apply the configuration"),
            Command("doctor", "say why a path is slow or missing", EXAMINING),
        ],
    ),
    Command(
        "gpudxd",
        options=[
            Option("config", "devices, workers and policy", FILE),
            Option("check", "check the configuration, and exit"),
            Option("metrics", "the address that serves Prometheus", TEXT),
            Option("workers", "threads that move packets", TEXT),
            SOCKET,
            *ABOUT,
        ],
    ),
]
