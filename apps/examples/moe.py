"""A mixture-of-experts layer, with one expert on each rank, on the GPU if there is one.

    torchrun --standalone --nproc-per-node 4 moe.py

Each token goes to the two experts that score it highest. Dispatch is one-sided: a typed put gathers
the tokens for an expert into its inbox. The answers return in an exchange, which scatters them into
place. PyTorch's gloo only swaps addresses and keys. All but main() works with NumPy too.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from gpudx import rma, types

Array = Any  # PyTorch's or NumPy's
Convert = Callable[[Any], Array]

TOKENS, HIDDEN, CHOICES, LAYERS = 512, 256, 2, 3
TOKEN = types.contiguous(HIDDEN, types.FLOAT32)
ARRIVED, COUNTS = 0, 8  # where an inbox has its signal, and each rank's count of tokens


class Layer:
    """`xp` is torch or numpy, and `as_array` makes one of its arrays from a region."""

    def __init__(
        self,
        q: rma.Queue,
        rank: int,
        ranks: int,
        all_to_all: rma.AllToAll,
        xp: Any,
        as_array: Convert,
    ) -> None:
        self.q, self.rank, self.xp, self.rounds = q, rank, xp, 0
        self.peers = q.connect_all(ranks, all_to_all, exchanges=True)
        self.first_token = (COUNTS + 8 * ranks + 255) // 256 * 256
        self.inbox = q.region(self.first_token + ranks * TOKENS * TOKEN.size)
        self.inboxes = self.inbox.share(self.peers, all_to_all)
        raw = as_array(self.inbox)
        self.counts = raw[COUNTS : COUNTS + 8 * ranks].view(xp.int64)
        self.tokens = raw[self.first_token :].view(xp.float32).reshape(ranks, TOKENS, HIDDEN)

    def __call__(self, x: Array, experts: Array, weights: Array) -> Array:
        """`experts` has each token's choices, on the host; `weights` are this rank's expert's."""
        q, ranks = self.q, len(self.peers)
        picks = [np.flatnonzero(experts == rank) for rank in range(ranks)]
        # These last until the end, since freeing a type waits for the GPU.
        gathers = [types.indexed_block(1, pick // CHOICES, TOKEN) for pick in picks]
        scatters = [types.indexed_block(1, pick, TOKEN) for pick in picks]

        our_row = self.first_token + self.rank * TOKENS * TOKEN.size
        for inbox, pick, gather in zip(self.inboxes, picks, gathers, strict=True):
            q.put_typed(inbox + our_row, rma.View(gather, x))
            q.put_value(inbox + COUNTS + 8 * self.rank, len(pick))
            q.add(inbox + ARRIVED)
        self.rounds += 1
        q.wait_signal(self.inbox.place + ARRIVED, self.rounds * ranks)
        counts = self.counts.tolist()
        q.check()

        # Every rank waits for every answer, so no inbox is filled again while it is being read.
        answers = [expert(self.tokens[r, :count], weights) for r, count in enumerate(counts)]
        y = self.xp.stack([x] * CHOICES, 1)
        q.exchange(
            sends=zip(self.peers, answers, strict=True),
            receives=zip(self.peers, (rma.View(t, y) for t in scatters), strict=True),
        )
        return y.sum(1)


# Small integers keep float32 exact, so the results must equal the serial ones to the last bit.
def expert(tokens: Array, weights: Array) -> Array:
    return (tokens @ weights) % 7


def weights_of(rank: int) -> Array:
    return np.random.default_rng([1, rank]).integers(0, 4, (HIDDEN, HIDDEN)).astype(np.float32)


def route(x: Array, ranks: int) -> Array:
    """Any scores would do. These are a token's first values."""
    return np.argsort(-x[:, :ranks], axis=1, kind="stable")[:, :CHOICES]


def run(layer: Layer, rank: int, ranks: int, to_device: Convert, to_host: Convert) -> int:
    """Returns how many of this rank's values differ from a run with every expert in one process."""
    serial = np.random.default_rng([0, rank]).integers(0, 7, (TOKENS, HIDDEN)).astype(np.float32)
    x, weights = to_device(serial), to_device(weights_of(rank))
    for _ in range(LAYERS):
        x = layer(x, route(to_host(x), ranks), weights)
    result = to_host(x)
    layer.q.check()

    for _ in range(LAYERS):
        every = np.stack([expert(serial, weights_of(r)) for r in range(ranks)])
        serial = every[route(serial, ranks), np.arange(TOKENS)[:, None]].sum(1)
    return int((result != serial).sum())


def main() -> None:
    torch = importlib.import_module("torch")
    dist = torch.distributed

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if not CHOICES <= ranks <= HIDDEN:
        raise SystemExit(f"moe.py needs {CHOICES} to {HIDDEN} ranks")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.synchronize()  # gives this thread the context, which the queue goes by

    def all_to_all(blobs: list[bytes]) -> list[bytes]:
        ours = torch.tensor([list(blob) for blob in blobs], dtype=torch.uint8)
        theirs = torch.empty_like(ours)
        dist.all_to_all_single(theirs, ours)
        return [bytes(row) for row in theirs.tolist()]

    with rma.Queue(memory="gpu" if torch.cuda.is_available() else "host") as q:
        layer = Layer(q, rank, ranks, all_to_all, torch, torch.from_dlpack)
        wrong = run(
            layer,
            rank,
            ranks,
            lambda a: torch.tensor(a, device=q.device),
            lambda t: t.cpu().numpy(),
        )
        print(f"rank {rank}, {q.driver}, {q.device}: {wrong} values differ from the serial result")
        dist.barrier()
    dist.destroy_process_group()
    raise SystemExit(wrong != 0)


if __name__ == "__main__":
    main()
