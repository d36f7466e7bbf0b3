"""The PyTorch peers of `gpudx-bench datatype`: eager and compiled, each in its best expression.

Reads a list of layouts as a line of JSON, and prints a line of microseconds for each. Other lines
tell of trouble, or only that it is alive. Every layout has a process. They all compile at once,
without running what they compile, and then take turns to tune, check and time it.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import functools
import importlib
import json
import math
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# The layouts' processes are the parallelism. A pool in each would only add to the start-up.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE", "1")

torch: Any = importlib.import_module("torch")
Tensor = Any
Step = Callable[[Tensor, Tensor, Tensor], None]

RUNS = 21
FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 1_000_000  # for Python to queue a run before the GPU reaches it
WORDS = {16: torch.complex128, 8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
PR_SET_PDEATHSIG = 1


def strided_pack(spread: Tensor, packed: Tensor, _: Tensor) -> None:
    packed.copy_(spread)


def strided_unpack(spread: Tensor, packed: Tensor, _: Tensor) -> None:
    spread.copy_(packed)


def select_pack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    torch.index_select(spread, 1, index, out=packed)


def index_pack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    torch.ops.aten.index.Tensor_out(spread, [None, index], out=packed)


def fused_pack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    packed.copy_(spread[:, index])


def copy_unpack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    spread.index_copy_(1, index, packed)


def index_unpack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    spread[:, index] = packed


def rows_pack(spread: Tensor, packed: Tensor, index: Tensor) -> None:
    """Gathers along the first axis have kernels of their own."""
    torch.index_select(spread[0], 0, index, out=packed[0])


STRIDED: dict[str, Step] = {"pack": strided_pack, "unpack": strided_unpack}
FUSED: dict[str, Step] = {"pack": fused_pack, "unpack": index_unpack}
EAGER: dict[str, list[Step]] = {
    "pack": [select_pack, index_pack, rows_pack],
    "unpack": [copy_unpack, index_unpack],
}


def read_table(path: str, device: str) -> Tensor:
    return torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=torch.int64).to(device)


class Part:
    """Blocks in loops, or listed rows in loops, in bytes. Uneven blocks become rows of a word."""

    def __init__(self, spec: dict[str, Any], start: int, device: str) -> None:
        self.start, self.size, self.origin = start, spec["size"], spec["origin"]
        self.loops, self.block = spec["loops"], spec["block"]
        self.places = read_table(spec["places"], device) if spec["places"] else None
        if spec["starts"]:
            assert self.places is not None
            starts = read_table(spec["starts"], device)
            self.block = math.gcd(16, *starts.tolist(), *self.places.tolist())
            shifts = (self.places - starts[:-1]).repeat_interleave(starts.diff() // self.block)
            self.places = shifts + torch.arange(len(shifts), device=device) * self.block
        self.word = math.gcd(16, start, self.origin, self.block, *(by for _, by in self.loops))

    def word_places(self, word: int, device: str) -> Tensor:
        """Where each packed word lies, by arithmetic alone."""
        places = torch.arange(self.block // word, device=device) + self.origin // word
        if self.places is not None:
            places = (self.places[:, None] // word + places).flatten()
        for count, stride in reversed(self.loops):
            steps = torch.arange(count, device=device) * (stride // word)
            places = (steps[:, None] + places).flatten()
        return places

    def operands(self, buffer: Tensor, packed: Tensor, word: int, index: Any, flat: bool) -> Any:
        # Views of one storage would make the compiler copy all of it around a mutation.
        words = torch.from_dlpack(buffer).view(WORDS[word])
        ours = torch.from_dlpack(packed[self.start : self.start + self.size]).view(WORDS[word])
        width, origin = self.block // word, self.origin // word
        if self.places is None:
            axes = [(count, stride // word) for count, stride in self.loops] + [(width, 1)]
            spread = words.as_strided(*zip(*axes, strict=True), origin)
            return spread, ours.view(spread.shape), None

        ((count, stride),) = self.loops or [(1, 0)]
        rows = self.places // self.block
        if flat:
            steps = torch.arange(count, device=rows.device) * (stride // self.block)
            rows, count = (steps[:, None] + rows).flatten(), 1
        height = int(rows.max()) + 1
        pitch = stride // word if count > 1 else height * width
        spread = words.as_strided((count, height, width), (pitch, width, 1), origin)
        return spread, ours.view(count, -1, width), rows.to(index)


@dataclasses.dataclass
class Variant:
    peer: str
    direction: str
    name: str
    run: Callable[[], None]


class Rehearsal:
    """Inductor, whose output runs only once allowed to: a first run tunes, so it needs quiet."""

    def __init__(self) -> None:
        self.over = False
        # Every trial would first save the gigabytes that it writes, and need not.
        tuner = importlib.import_module(
            "torch._inductor.runtime.triton_heuristics"
        ).CachingAutotuner
        tuner.copy_args_to_cpu_if_needed = lambda *_, **__: {}
        tuner.maybe_clone_args = lambda _, __, *args, **keywords: (args, keywords)

    def __call__(self, graph: Any, inputs: list[Tensor]) -> Callable[..., Any]:
        compiled = importlib.import_module("torch._inductor.compile_fx").compile_fx(graph, inputs)
        return lambda *operands: compiled(*operands) if self.over else ()


def run_parts(step: Step, operands: list[Any]) -> None:
    for spread, packed, index in operands:
        step(spread, packed, index)


class Layout:
    def __init__(self, spec: dict[str, Any], device: str) -> None:
        self.device, self.parts, size = device, [], 0
        for part in spec["parts"]:
            self.parts.append(Part(part, size, device))
            size += part["size"]
        self.word = math.gcd(*(part.word for part in self.parts))
        self.buffer = torch.empty(-(-spec["span"] // 16) * 16, dtype=torch.uint8, device=device)
        self.packed = torch.empty(size, dtype=torch.uint8, device=device)
        self.rehearsal = Rehearsal()

    def operands(self, word: int, index: Any, flat: bool = False) -> list[Any]:
        return [part.operands(self.buffer, self.packed, word, index, flat) for part in self.parts]

    def eager_variants(self) -> Iterator[Variant]:
        for word in {self.word, min(self.word, 8)}:
            if self.parts[0].places is None:
                for direction, step in STRIDED.items():
                    run = functools.partial(run_parts, step, self.operands(word, None))
                    yield Variant("eager", direction, f"copy_/{word}", run)
                continue
            for index in (torch.int32, torch.int64):
                operands = self.operands(word, index, flat=True)
                for direction, steps in EAGER.items():
                    for step in steps:
                        if step is not copy_unpack or index is torch.int64:
                            run = functools.partial(run_parts, step, operands)
                            yield Variant("eager", direction, f"{step.__name__}/{word}", run)

    def compiled_variants(self) -> Iterator[Variant]:
        """Inductor has no words of 16 bytes, and joins narrower ones itself."""
        operands = self.operands(min(self.word, 8), torch.int32)
        for direction, step in (STRIDED if self.parts[0].places is None else FUSED).items():
            compiled = torch.compile(
                run_parts, backend=self.rehearsal, dynamic=False, fullgraph=True
            )
            run = functools.partial(compiled, step, operands)
            yield Variant("compile", direction, step.__name__, run)

    @functools.cached_property
    def places(self) -> Tensor:
        return torch.cat([part.word_places(min(self.word, 8), self.device) for part in self.parts])

    def is_right(self, variant: Variant) -> bool:
        """Gaps are checked by a sum of the buffer, from which the layout's words are taken out."""
        whole = self.buffer.view(torch.int64).random_(-(2**63), None)
        words = self.buffer.view(WORDS[min(self.word, 8)])
        packed = self.packed.random_().view(words.dtype)
        before, total = words[self.places], whole.sum()
        wanted = before if variant.direction == "pack" else packed.clone()
        variant.run()
        right = torch.equal(packed, wanted) and torch.equal(words[self.places], wanted)
        words[self.places] = before
        return bool(right and whole.sum() == total)

    def microseconds(self, run: Callable[[], None]) -> float:
        if self.device == "cpu":
            start = time.perf_counter()
            run()
            return (time.perf_counter() - start) * 1e6
        dirt = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=self.device)
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(RUNS)]
        for first, last in events:
            torch.cuda._sleep(HEAD_START_CYCLES)
            dirt.fill_(1)
            first.record()
            run()
            last.record()
        torch.cuda.synchronize()
        return float(statistics.median(first.elapsed_time(last) for first, last in events) * 1000)


@contextlib.contextmanager
def telling(parent: Connection, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        parent.send(("trouble", f"{what}: {type(error).__name__}: {error}"))


def serve(spec: dict[str, Any], device: str, parent: Connection, deadline: float) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_num_threads(1)
    with telling(parent, "setting up"):
        layout = Layout(spec, device)
        variants = list(layout.eager_variants())
        for variant in layout.compiled_variants():
            with telling(parent, f"{variant.direction} {variant.name}"):
                if time.monotonic() > deadline:
                    raise TimeoutError("no time was left to compile it")
                variant.run()
                variants.append(variant)
        layout.rehearsal.over = True
        parent.send(("ready", None))
        parent.recv()
        for variant in variants:
            with telling(parent, f"{variant.direction} {variant.name}"):
                if not layout.is_right(variant):
                    raise ValueError("wrong bytes")
                us = layout.microseconds(variant.run)
                parent.send(("time", (variant.direction, variant.peer, variant.name, us)))
        if device == "cuda":
            torch.cuda.empty_cache()
        parent.send(("ready", None))
        parent.recv()


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


class Worker:
    def __init__(self, spec: dict[str, Any], device: str, deadline: float) -> None:
        self.number, self.troubled = spec["number"], False
        self.figures: dict[str, dict[str, Any]] = {"pack": {}, "unpack": {}}
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve, args=(spec, device, theirs, deadline), daemon=True
        )
        self.process.start()
        theirs.close()

    def complain(self, text: str) -> None:
        print(f"layout {self.number}: {text}", file=sys.stderr)
        if not self.troubled:
            text = " ".join(text.encode("ascii", "replace").decode().split())
            say(trouble=f"layout {self.number}: {text[:200]}")
        self.troubled = True

    def record(self, direction: str, peer: str, name: str, us: float) -> None:
        if us < self.figures[direction].get(peer, math.inf):
            self.figures[direction] |= {peer: us, f"{peer} variant": name}

    def wait(self, deadline: float) -> bool:
        """Whether it got ready in time."""
        try:
            while True:
                while not self.pipe.poll(1):
                    say()
                    if time.monotonic() > deadline:
                        raise TimeoutError("its process ran out of time")
                kind, value = self.pipe.recv()
                if kind == "ready":
                    return True
                if kind == "time":
                    self.record(*value)
                else:
                    self.complain(value)
        except (EOFError, OSError) as error:
            self.complain(str(error) or "its process ended")
            self.process.kill()
            return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--patience", type=float, default=50, metavar="S", help="for compiling")
    args = parser.parse_args()
    specs = json.loads(sys.stdin.readline())
    rounds = math.ceil(len(specs) / len(os.sched_getaffinity(0)))
    deadline = time.monotonic() + args.patience * rounds
    workers = [Worker(spec, args.device, deadline) for spec in specs]
    ready = [worker for worker in workers if worker.wait(deadline + args.patience / 3)]
    for worker in workers:
        if worker in ready:
            with contextlib.suppress(OSError):
                worker.pipe.send("go")
            worker.wait(time.monotonic() + args.patience / 3)
        say(number=worker.number, **worker.figures)
    for worker in workers:
        worker.process.kill()


if __name__ == "__main__":
    main()
