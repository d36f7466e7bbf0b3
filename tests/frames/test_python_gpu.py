"""The Python package on a GPU, with PyTorch and CuPy."""

import contextlib
import errno
import os

import gpudx
import numpy as np
import pytest
from python_streams import FORMAT, PAYLOAD, THREADS, cells, rows, run_python, vdif

pytestmark = pytest.mark.gpu

STEPS = 256
FRAME_BYTES = len(THREADS) * STEPS * PAYLOAD


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def first_frame(memory, convert):
    packets, _ = vdif(8)
    with gpudx.assemble(rows(packets), FORMAT, memory=memory, convert=convert, steps=4) as stream:
        return next(stream)


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [("raw", "uint8"), ("i8", "int8"), ("f16", "float16"), ("bf16", "bfloat16")],
)
def test_torch_takes_frames_with_no_copy(torch, convert, dtype):
    frame = first_frame("auto", convert)
    tensor = torch.from_dlpack(frame)
    assert (tensor.shape, tensor.dtype) == (frame.shape, getattr(torch, dtype))
    assert str(tensor.device) == frame.device == "cuda:0"
    assert tensor.data_ptr() == torch.from_dlpack(frame).data_ptr()
    assert torch.equal(tensor.cpu(), torch.from_dlpack(first_frame("host", convert)))


def test_cupy_and_torch_see_the_same_memory(torch, cupy):
    frame = first_frame("gpu", "f32")
    array = cupy.from_dlpack(frame)
    assert array.data.ptr == torch.from_dlpack(frame).data_ptr()
    assert np.array_equal(array.get(), np.asarray(first_frame("host", "f32")))


def test_numpy_gets_advice_or_a_copy():
    class OnHost:
        def __dlpack__(self, **_):
            return frame.__dlpack__(dl_device=(1, 0))

        def __dlpack_device__(self):
            return 1, 0

    frame = first_frame("gpu", "i8")
    with pytest.raises(BufferError, match='memory="host"'):
        np.asarray(frame)
    assert np.array_equal(np.from_dlpack(OnHost()), np.asarray(first_frame("host", "i8")))


def test_a_frame_is_not_recycled_while_a_side_stream_reads_a_dropped_tensor(torch):
    packets, samples = vdif(48 * STEPS)
    options = {"convert": "i8", "steps": STEPS, "window": 2, "pool_bytes": 16 * FRAME_BYTES}
    side = torch.cuda.Stream()
    with gpudx.assemble(rows(packets), FORMAT, memory="gpu", **options) as stream:
        tensor = torch.from_dlpack(next(stream))
        # Allocating and loading kernels would wait for the side stream, so do that first.
        copy = torch.zeros_like(tensor)
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(2 * 10**9)
            copy.copy_(tensor)
        del tensor
        assert not side.query()

        # The rest need that memory twice over: they must wait for it, or go without.
        taken = 1
        with contextlib.suppress(OSError):
            for _ in stream:
                taken += 1
        side.synchronize()
        assert taken + sum(1 for _ in stream) == 48
    assert np.array_equal(cells(copy.cpu()), samples[:, :STEPS])


def test_tensors_hold_their_frames(cupy):
    packets, samples = vdif(48 * STEPS)
    options = {"convert": "i8", "steps": STEPS, "window": 2, "pool_bytes": 16 * FRAME_BYTES}
    held = []
    stream = gpudx.assemble(rows(packets), FORMAT, memory="gpu", **options)
    with stream, pytest.raises(OSError, match="release") as full:
        held.extend(map(cupy.from_dlpack, stream))
    assert full.value.errno == errno.ENOBUFS
    got = np.concatenate([cells(array.get()) for array in held], axis=1)
    assert np.array_equal(got, samples[:, : len(held) * STEPS])


@pytest.mark.usefixtures("torch", "cupy")
def test_tensors_may_be_left_to_the_interpreters_exit():
    code = """
        import gpudx, torch, cupy
        from python_streams import *

        stream = gpudx.assemble(rows(vdif(16)[0]), FORMAT, memory="gpu", steps=4)
        cycle = [torch.from_dlpack(next(stream)), cupy.from_dlpack(next(stream)), next(stream)]
        cycle.append(cycle)
        print("done")
    """
    assert run_python(code, cwd=os.path.dirname(__file__)) == "done\n"
