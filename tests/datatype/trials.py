"""Puts types through gpudx, and compares every byte with the model's answer.

As a program, for the CUDA model: trials.py SHAPE BUFFER:PACKED FIRST_SEED COUNT SIZE
"""

import itertools
import os
import random
import sys

import draws
import memories
import numpy as np
import typemap

GUARD = 256
BOUNDS = ("size", "lb", "extent", "true_lb", "true_extent")


def bounds(t):
    return tuple(getattr(t, name) for name in BOUNDS)


def assert_same(got, wanted, what):
    if not np.array_equal(got, wanted):
        assert len(got) == len(wanted), what
        wrong = np.flatnonzero(got != wanted)
        raise AssertionError(f"{what}: {len(wrong)} of {len(got)} bytes differ, at {wrong[:8]}")


def noise(rng, size):
    return np.frombuffer(draws.generator(rng).bytes(size), np.uint8).copy()


class Guarded:
    """`size` bytes of noise between guards of more. `wanted` is what they should hold."""

    def __init__(self, rng, room, size, lead):
        self.image = noise(rng, lead + size + GUARD)
        assert len(self.image) <= len(room), "the test's own memory is too small"
        self.whole = room[: len(self.image)]
        self.data = self.whole[lead : lead + size]
        self.wanted = self.image[lead : lead + size]
        self.upload()

    def upload(self):
        self.whole[:] = self.image

    def check(self, what):
        assert_same(self.whole.copy(), self.image, what)


def pieces(rng, size):
    """In no order. Most cuts fall inside a primitive, and some pieces are empty."""
    if size <= 1000 and rng.randrange(4) == 0:
        cuts = list(range(0, size, rng.choice([28, 113, max(1, size // 12)])))
    else:
        grain = rng.choice([1, 1, 16])
        cuts = sorted(rng.randint(0, size) // grain * grain for _ in range(rng.randint(1, 4)))
    found = list(itertools.pairwise([0, *cuts, size]))
    rng.shuffle(found)
    return found


class Trial:
    """A type in a buffer that it only just fits, beside room for its packed bytes."""

    def __init__(self, rng, pair, count, rooms):
        assert bounds(pair.ours) == bounds(pair.model)
        items = typemap.contiguous(count, pair.model)
        self.rng, self.type, self.size = rng, pair.ours, items.size
        self.where = count, -items.true_lb
        self.places = items.places - items.true_lb
        leads = [GUARD + rng.choice([0, 0, 0, 4, 8, rng.randrange(16)]) for _ in rooms]
        self.buffer = Guarded(rng, rooms[0], items.true_extent, leads[0])
        self.packed = Guarded(rng, rooms[1], items.size, leads[1])

    def check(self, what):
        self.packed.check(f"packed, after {what}")
        self.buffer.check(f"the buffer, after {what}")

    def pack(self):
        got = self.type.pack(self.buffer.data, *self.where)
        if isinstance(self.buffer.data, memories.GpuBytes):
            assert got.device == "cuda:0"
            got = np.from_dlpack(memories.OnHost(got))
        assert_same(np.frombuffer(got, np.uint8), self.buffer.wanted[self.places], "pack()")

    def pack_pieces(self, chosen, **options):
        for start, stop in chosen:
            piece = self.packed.data[start:stop]
            self.type.pack_into(piece, self.buffer.data, *self.where, start, **options)
            self.packed.wanted[start:stop] = self.buffer.wanted[self.places[start:stop]]

    def renew_packed(self):
        """Where a type names a byte twice, both values are the same."""
        self.packed.wanted[:] = noise(self.rng, len(self.buffer.wanted))[self.places]
        self.packed.upload()

    def unpack_pieces(self, chosen, **options):
        for start, stop in chosen:
            piece = self.packed.data[start:stop]
            self.type.unpack(piece, self.buffer.data, *self.where, start, **options)
            self.buffer.wanted[self.places[start:stop]] = self.packed.wanted[start:stop]

    def run(self):
        self.pack()
        for move in (self.pack_pieces, self.unpack_pieces):
            if move == self.unpack_pieces:
                self.renew_packed()
                move([(0, self.size)])
                self.check("unpacking it all")
                self.renew_packed()
            # Only before the rest have come does it show if a piece wrote past its ends.
            chosen = pieces(self.rng, self.size)
            for some in (chosen[::2], chosen[1::2]):
                move(some)
                self.check(f"{move.__name__}({some})")


def room_for(size):
    return 40 * size + (40 << 20)


def run(shape, route, seeds, size=0):
    """`route` names the memory of the buffer and of the packed bytes, as in "gpu:pinned"."""
    first, second = (memories.KINDS[kind] for kind in route.split(":"))
    with first(room_for(size)) as buffer, second(room_for(size) // 2) as packed:
        for seed in seeds:
            rng, pair = random.Random(f"{shape} {seed}"), None
            count = rng.choice([0, 1, 1, 1, 2, 3, 7] if shape == "nested" else [1, 1, 1, 2])
            try:
                pair = getattr(draws, shape)(rng, round(size * 16 ** -rng.random()))
                Trial(rng, pair, count, (buffer, packed)).run()
            except Exception as error:
                error.add_note(f"trials.py {shape} {route} {seed} 1 {size}: {count} of {pair}")
                raise
    return len(seeds)


if __name__ == "__main__":
    first_seed, seed_count, most = map(int, sys.argv[3:])
    print(
        run(*sys.argv[1:3], range(first_seed, first_seed + seed_count), most), "right", flush=True
    )
    if "host" in sys.argv[2]:
        # The library keeps its staging buffers for good, which the model would take for a leak.
        os._exit(0)
