"""gpudx.types: what it takes, what it gives back, and what it refuses."""

import array
import concurrent.futures
import copy
import gc
import os
import subprocess
import sys
from pathlib import Path

import memories
import numpy as np
import pytest
from gpudx import types
from gpudx.types import BLOCK, BYTE, CYCLIC, FLOAT64, INT32, NONE

MAX_DEPTH = 128
COLUMN = types.vector(3, 1, 4, INT32)


class Tensor:
    """An array that offers DLPack alone, as PyTorch's do."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def matrix():
    return np.arange(12, dtype=np.int32).reshape(3, 4)


def test_constants_have_the_sizes_and_alignments_of_numpys():
    names = [name for name in types.__all__ if name.isupper() and name[-1].isdigit()]
    assert len(names) == 14
    for name in names:
        dtype = np.dtype(name.lower().replace("bfloat", "float"))
        padded = types.struct([1, 1], [0, dtype.itemsize], [getattr(types, name), BYTE])
        assert (padded.size - 1, padded.extent) == (
            dtype.itemsize,
            dtype.itemsize + dtype.alignment,
        )


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, np.array, np.transpose])
def test_buffers_give_bytes(kind):
    packed = COLUMN.pack(kind(matrix()), origin=4)
    assert type(packed) is bytes
    assert packed == matrix()[:, 1].tobytes()


@pytest.mark.parametrize("kind", [np.array, np.transpose])
def test_tensors_give_a_tensor_that_outlives_its_maker(kind):
    packed = COLUMN.pack(Tensor(kind(matrix())), 1, 8)
    assert (packed.device, packed.nbytes) == ("cpu", 12)
    assert bytes(packed) == matrix()[:, 2].tobytes()
    target = np.zeros((3, 4), np.int32)
    COLUMN.unpack(packed, Tensor(target))
    assert target.tolist() == [[2, 0, 0, 0], [6, 0, 0, 0], [10, 0, 0, 0]]
    taken = np.from_dlpack(packed)
    del packed
    assert taken.view(np.int32).tolist() == [2, 6, 10]


@pytest.mark.parametrize("kind", [tuple, iter, bytes, np.uint8, lambda n: array.array("h", n)])
def test_lists_may_be_any_integers(kind):
    assert types.indexed(kind([1, 2]), kind([4, 1]), BYTE).pack(b"abcde") == b"ebc"


def test_a_type_outlives_its_parts_and_serves_many_threads():
    order = np.random.default_rng(1).permutation(100_000)
    t = types.dup(types.indexed_block(1, order, types.contiguous(4, BYTE)))
    gc.collect()
    values = np.arange(100_000, dtype=np.int32)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(t.pack, [values] * 8)) == {order.astype(np.int32).tobytes()}


@pytest.mark.parametrize(
    ("constructor", "arguments", "error", "says"),
    [
        ("contiguous", (-1, BYTE), ValueError, "negative"),
        ("vector", (2, -1, 1, BYTE), ValueError, "negative"),
        ("indexed", ([1, -1], [0, 1], BYTE), ValueError, "negative"),
        ("contiguous", (1.5, BYTE), TypeError, "count must be an integer"),
        ("contiguous", (1, "int"), TypeError, "not str"),
        ("indexed", ([1], [0.5], BYTE), TypeError, "displacements must be"),
        ("indexed", ([1], [0, 1], BYTE), ValueError, "1 blocks, 2 displacements"),
        ("struct", ([1], [0], []), ValueError, "0 types"),
        ("subarray", ([4], [3], [2], BYTE), ValueError, "axis 0"),
        ("subarray", ([4], [1], [0], BYTE, "Z"), ValueError, "'C' or 'F'"),
        ("subarray", ([1] * 33, [1] * 33, [0] * 33, BYTE), ValueError, "32"),
        ("darray", (2, 2, [4], [BLOCK], [None], [2], BYTE), ValueError, "rank"),
        ("darray", (3, 0, [4], [CYCLIC], [None], [2], BYTE), ValueError, "process"),
        ("darray", (2, 0, [4], [BLOCK], [1], [2], BYTE), ValueError, "axis 0"),
        ("darray", (2, 0, [4], [NONE], [None], [2], BYTE), ValueError, "axis 0"),
        ("darray", (1, 0, [4], [2**32], [None], [1], BYTE), ValueError, "BLOCK, CYCLIC or NONE"),
        ("contiguous", (2**63, BYTE), OverflowError, "count does not fit"),
        ("hindexed", ([1], [2**64], BYTE), OverflowError, "displacements does not fit"),
        ("contiguous", (2**60, FLOAT64), OverflowError, "63 bits"),
        ("hvector", (2**32, 2**32, 0, BYTE), OverflowError, "63 bits"),
        ("vector", (3, 1, 2**60, FLOAT64), OverflowError, "63 bits"),
        ("hindexed", ([1, 1], [-(2**62), 2**62], BYTE), OverflowError, "63 bits"),
        ("hindexed", ([2**62, 2**62], [0, 0], BYTE), OverflowError, "63 bits"),
        ("resized", (BYTE, 2**62, 2**62), OverflowError, "63 bits"),
        ("subarray", ([2**32] * 2, [1, 1], [0, 0], BYTE), OverflowError, "63 bits"),
        ("Type", (), TypeError, "functions of gpudx.types"),
    ],
)
def test_a_wrong_type_is_refused_with_its_cause(constructor, arguments, error, says):
    with pytest.raises(error, match=says):
        getattr(types, constructor)(*arguments)


def test_nesting_works_up_to_its_limit():
    t = BYTE
    for depth in range(1, MAX_DEPTH + 1):
        t = types.struct([1, 1], [2 * depth, 0], [BYTE, t])
    data = np.random.default_rng(1).bytes(2 * MAX_DEPTH + 1)
    assert t.pack(data) == data[::-2]
    with pytest.raises(ValueError, match=str(MAX_DEPTH)):
        types.contiguous(2, t)


def test_a_vast_regular_type_costs_nothing():
    t = types.vector(2**20, 1, 2, types.vector(2**20, 1, 2, types.vector(2**18, 1, 2, BYTE)))
    assert t.size == 2**58
    with pytest.raises(ValueError, match="buffer"):
        t.pack(bytes(100))


@pytest.mark.parametrize("kind", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("size", "options", "error", "says"),
    [
        (35, {}, ValueError, "buffer"),
        (36, {"origin": 1}, ValueError, "buffer"),
        (48, {"origin": -1}, ValueError, "buffer"),
        (48, {"count": 2}, ValueError, "buffer"),
        (48, {"count": -1}, ValueError, "negative"),
        (48, {"count": 2**62}, OverflowError, "63 bits"),
        (48, {"origin": 2**63 - 1}, (OverflowError, ValueError), "buffer|63 bits"),
        (48, {"offset": 5}, ValueError, "packed"),
        (48, {"offset": 2**63 - 1}, ValueError, "packed"),
        (48, {"offset": -1}, ValueError, "negative"),
        (48, {"stream": -1}, ValueError, "stream"),
    ],
)
def test_a_refused_move_writes_nothing(kind, size, options, error, says):
    before = np.arange(128, dtype=np.uint8)
    with memories.KINDS[kind](128) as room:
        room[:] = before
        for move in (COLUMN.unpack, COLUMN.pack_into):
            with pytest.raises(error, match=says):
                move(room[120:], room[16 : 16 + size], **options)
        assert np.array_equal(room.copy(), before)


@pytest.mark.parametrize(
    ("buffer", "error", "says"),
    [
        (bytes(48), ValueError, "buffer is read-only"),
        (np.zeros(96, np.uint8)[::2], ValueError, "not contiguous"),
        (Tensor(np.zeros((8, 12), np.uint8)[:, :6]), ValueError, "not contiguous"),
        (np.array([None] * 6), TypeError, "Python objects"),
        ([0] * 48, TypeError, "a buffer or a DLPack tensor, not list"),
        (memories.GpuBytes(4096, 48, device=(10, 0)), ValueError, "neither on the host nor"),
    ],
)
def test_unsuitable_memory_is_refused(buffer, error, says):
    with pytest.raises(error, match=says):
        COLUMN.unpack(bytes(12), buffer)


def test_a_result_too_large_for_memory_says_its_size():
    with pytest.raises(MemoryError, match=str(2**62)):
        types.resized(INT32, 0, 0).pack(bytes(4), 2**60)


def test_what_holds_a_type_can_be_copied():
    assert copy.deepcopy({"face": COLUMN})["face"].pack(matrix()) == matrix()[:, 0].tobytes()


AFTER_A_DOWNLOAD = """
from ctypes import byref, c_size_t, c_uint64, c_void_p
import memories, numpy
from gpudx import types

stream = c_void_p()
memories.cuda("cuStreamCreate", byref(stream), 1)
with memories.gpu(8) as gpu, memories.pinned(8) as pinned:
    gpu[:], pinned[:], packed = numpy.arange(8, dtype="u1"), 99, bytearray(3)
    ends = c_uint64(pinned.ctypes.data), c_uint64(gpu.address)
    memories.cuda("cuMemcpyDtoHAsync_v2", *ends, c_size_t(8), stream)
    types.vector(3, 1, 2, types.BYTE).pack_into(packed, pinned, stream=stream.value)
memories.cuda("cuStreamDestroy_v2", stream)
print(*packed)
"""


def test_a_stream_is_followed_though_the_type_has_met_no_gpu_memory(cuda_model):
    done = subprocess.run(
        [sys.executable, "-c", AFTER_A_DOWNLOAD],
        cwd=Path(__file__).parent,
        env=os.environ | cuda_model,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "0 2 4\n"), done.stderr


def test_two_gpus_are_refused():
    with pytest.raises(ValueError, match="GPU 0, but packed on GPU 1"):
        COLUMN.unpack(memories.GpuBytes(4096, 12, (2, 1)), memories.GpuBytes(8192, 48))
