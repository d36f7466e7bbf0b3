"""The receiver of `gpudx-bench frames`: loopback UDP to tensors, with a checksum of every frame.

A run prints two lines of JSON: its ports once it is ready, and its counters once the stream is
idle. The checksum is a decimal string, as it may not fit a JSON reader's integers.
"""

import argparse
import dataclasses
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

# The package of the same install; this file is in libexec/gpudx/.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "lib/python3/dist-packages"))

import gpudx

IDLE_S = 0.5
FIRST_FRAME_S = 60
WORD = 8


class TorchSum:
    """Adds frames word by word into an array: one kernel a frame, and no wait for it."""

    def __init__(self, device: str) -> None:
        self.torch = importlib.import_module("torch")
        self.torch.set_num_threads(1)
        # Zeros change no sum, but load the kernels and fill the allocator's cache.
        self.sums = self.torch.zeros(0, dtype=self.torch.int64, device=device)
        for size in (1 << 20, (1 << 20) - 1):
            self.add_bytes(self.torch.zeros(size, dtype=self.torch.uint8, device=device))
        self.result()

    def add(self, frame: gpudx.Frame) -> None:
        self.add_bytes(self.torch.from_dlpack(frame.as_bytes()))

    def add_bytes(self, data: Any) -> None:
        if short := -data.numel() % WORD:
            data = self.torch.nn.functional.pad(data, (0, short))
        words = data.view(self.torch.int64)
        if words.numel() != self.sums.numel():
            total = self.sums.sum()
            self.sums = self.torch.zeros_like(words)
            self.sums[0] = total
        self.sums.add_(words)

    def result(self) -> int:
        return int(self.sums.sum().item())


class NumpySum:
    def __init__(self) -> None:
        self.numpy = importlib.import_module("numpy")
        self.total = 0

    def add(self, frame: gpudx.Frame) -> None:
        data = self.numpy.from_dlpack(frame.as_bytes())
        whole = len(data) - len(data) % WORD
        self.total += int(data[:whole].view("<u8").sum()) + int.from_bytes(data[whole:], "little")

    def result(self) -> int:
        return self.total


def make_sum(memory: str) -> TorchSum | NumpySum:
    try:
        return TorchSum("cuda" if memory == "gpu" else "cpu")
    except ModuleNotFoundError:
        if memory == "gpu":
            raise
        return NumpySum()


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def receive(args: argparse.Namespace) -> None:
    checksum = make_sum(args.memory)
    with gpudx.open(
        ["udp://127.0.0.1:0"] * args.queues,
        args.format,
        convert=args.convert,
        memory=args.memory,
        steps=args.steps,
        busy_poll=args.busy_poll,
        ring_bytes=args.ring_bytes or None,
        idle=IDLE_S,
    ) as stream:
        report(ports=stream.ports)
        frame = stream.read(FIRST_FRAME_S)
        first = last = time.monotonic_ns()
        while frame is not None:
            checksum.add(frame)
            last = time.monotonic_ns()
            frame = stream.read()
    report(
        **dataclasses.asdict(stream.stats()),
        checksum=str(checksum.result() % 2**64),
        seconds=(last - first) / 1e9,
        end_ns=last,
        library="torch" if isinstance(checksum, TorchSum) else "numpy",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version=f"gpudx {gpudx.__version__}")
    parser.add_argument("--format", required=True, metavar="TEXT")
    parser.add_argument("--convert", default="raw", metavar="TYPE")
    parser.add_argument("--memory", choices=["gpu", "host"], default="gpu")
    parser.add_argument("--queues", type=int, default=1, metavar="N")
    parser.add_argument("--ring-bytes", type=int, metavar="B")
    parser.add_argument("--steps", type=int, metavar="N", help="in a frame")
    parser.add_argument("--busy-poll", action="store_true")
    parser.add_argument("--repeat", action="store_true", help="a run for each line of input")
    args = parser.parse_args()
    try:
        for _ in sys.stdin if args.repeat else [""]:
            receive(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
