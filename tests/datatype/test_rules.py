"""Types whose answers were worked out by hand. They hold the model to account, and gpudx too."""

import mmap
import random

import memories
import numpy as np
import pytest
import trials
import typemap
from draws import make, primitive
from gpudx import types
from typemap import BLOCK, CYCLIC

GIB = 1 << 30
BYTE, I32, F64 = map(primitive, ["BYTE", "INT32", "FLOAT64"])
EMPTY = make("contiguous", 0, I32)
GRID = (4, 1, [4, 4], [BLOCK, BLOCK], [None, None], [2, 2], I32)

# The type; a count; size, lb, extent, true_lb and true_extent; the runs, as offset+bytes.
EXAMPLES = {
    "negative stride": (
        make("vector", 3, 2, -4, I32),
        2,
        (24, -32, 40, -32, 40),
        "0+8 -16+8 -32+8 40+8 24+8 8+8",
    ),
    "negative extent": (make("resized", I32, 0, -4), 3, (4, 0, -4, 0, 4), "0+4 -4+4 -8+4"),
    "zero extent": (make("resized", I32, 0, 0), 3, (4, 0, 0, 0, 4), "0+4 0+4 0+4"),
    "empty blocks": (make("indexed", [0, 2, 0], [-5, 3, 100], I32), 1, (8, 12, 8, 12, 8), "12+8"),
    "padding from lb": (
        make("struct", [1, 1], [1, 8], [BYTE, F64]),
        2,
        (9, 1, 16, 1, 15),
        "1+1 8+8 17+1 24+8",
    ),
    "C order": (
        make("subarray", [4, 6], [2, 3], [1, 2], I32),
        1,
        (24, 0, 96, 32, 36),
        "32+12 56+12",
    ),
    "Fortran order": (
        make("subarray", [4, 6], [2, 3], [1, 2], I32, "F"),
        1,
        (24, 0, 96, 36, 40),
        "36+8 52+8 68+8",
    ),
    "short last cycle": (
        make("darray", 2, 1, [11], [CYCLIC], [3], [2], I32),
        1,
        (20, 0, 44, 12, 32),
        "12+12 36+8",
    ),
    "darray in C order": (make("darray", *GRID, "C"), 1, (16, 0, 64, 8, 24), "8+8 24+8"),
    "darray in Fortran order": (make("darray", *GRID, "F"), 1, (16, 0, 64, 32, 24), "32+8 48+8"),
    "stride of -1": (make("hvector", 4, 1, -1, BYTE), 1, (4, -3, 4, -3, 4), "0+1 -1+1 -2+1 -3+1"),
    "padded hvector": (make("hvector", 2, 1, 5, I32), 2, (8, 0, 12, 0, 9), "0+4 5+4 12+4 17+4"),
    "padded once": (
        make("struct", [1, 1, 1], [8, 1, 0], [F64, BYTE, BYTE]),
        1,
        (10, 0, 16, 0, 16),
        "8+8 1+1 0+1",
    ),
    "inherited markers": (
        make("struct", [1, 1], [0, 16], [make("resized", I32, 0, 4), I32]),
        2,
        (8, 0, 4, 0, 20),
        "0+4 16+4 4+4 20+4",
    ),
    "empty member": (make("struct", [1, 1], [0, 100], [I32, EMPTY]), 2, (4, 0, 4, 0, 4), "0+8"),
    "markers alone": (make("contiguous", 3, make("resized", EMPTY, 0, 8)), 2, (0, 0, 24, 0, 0), ""),
    "rank with nothing": (
        make("darray", 4, 3, [3], [BLOCK], [None], [4], I32),
        1,
        (0, 0, 12, 0, 0),
        "",
    ),
}


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def kind(request):
    return request.param


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, kind):
    pair, count, bounds, runs = EXAMPLES[name]
    runs = [[int(n) for n in run.split("+")] for run in runs.split()]
    places = [start + i for start, size in runs for i in range(size)]
    assert trials.bounds(pair.model) == trials.bounds(pair.ours) == bounds
    assert typemap.contiguous(count, pair.model).places.tolist() == places
    with memories.KINDS[kind](8192) as room:
        trials.Trial(random.Random(name), pair, count, (room[:4096], room[4096:])).run()


@pytest.fixture
def huge(kind):
    size = 6 * GIB + 8
    if kind == "gpu":
        with memories.gpu(size) as room:
            yield room
    else:
        no_reserve = 0x4000
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
        yield np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)


@pytest.mark.parametrize("backwards", [False, True])
def test_displacements_past_4_gib(huge, kind, backwards):
    step = -3 * GIB if backwards else 3 * GIB
    origin, span = 6 * GIB * backwards, 6442450952
    places = [origin + i * step for i in range(3)]
    for seed, t in enumerate(
        [
            types.hvector(3, 1, step, types.FLOAT64),
            types.hindexed([4, 4, 8, 8], [0, 4, step, 2 * step], types.BYTE),
            types.struct([1, 2, 8], [0, step, 2 * step], [types.INT64, types.INT32, types.BYTE]),
        ]
    ):
        assert trials.bounds(t) == (24, -origin, span, -origin, span)
        data = trials.noise(random.Random(seed), 24)
        with memories.KINDS[kind](48) as room:
            room[:24] = data
            t.unpack(room[:24], huge, origin=origin)
            t.pack_into(room[24:], huge, origin=origin)
            trials.assert_same(room[24:].copy(), data, "packed")
        found = np.concatenate([huge[at : at + 8].copy() for at in places])
        trials.assert_same(found, data, "unpacked")


def test_packed_offsets_past_4_gib(huge, kind):
    t = types.vector(GIB, 5, 6, types.BYTE)
    assert trials.bounds(t) == (5 * GIB, 0, 6 * GIB - 1, 0, 6 * GIB - 1)
    rng = random.Random(1)
    for offset in (4 * GIB - 5003, 5 * GIB - 10_001):
        stream = offset + np.arange(10_001)
        places = stream // 5 * 6 + stream % 5
        window = huge[places[0] - 9 : places[-1] + 9]
        window[:] = wanted = trials.noise(rng, len(window))
        places -= places[0] - 9
        with memories.KINDS[kind](len(stream)) as piece:
            t.pack_into(piece, huge, offset=offset)
            trials.assert_same(piece.copy(), wanted[places], "packed")
            piece[:] = wanted[places] = trials.noise(rng, len(stream))
            t.unpack(piece, huge, offset=offset)
        trials.assert_same(window.copy(), wanted, "unpacked")
