"""gpudx.types with what only a GPU has: graphs, streams that really overlap, PyTorch and CuPy."""

import random
from ctypes import byref, c_uint64, c_void_p

import draws
import memories
import pytest
import trials
from gpudx import types
from memories import cuda

pytestmark = pytest.mark.gpu

GIB = 1 << 30
NON_BLOCKING, CAPTURE_GLOBAL = 1, 0
FACE = types.subarray([40, 50, 60], [40, 50, 3], [0, 0, 7], types.FLOAT32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def stream():
    handle = c_void_p()
    cuda("cuStreamCreate", byref(handle), NON_BLOCKING)
    yield handle
    cuda("cuStreamDestroy_v2", handle)


@pytest.mark.parametrize("shape", draws.SHAPES)
@pytest.mark.parametrize("packed_kind", ["gpu", "pinned"])
def test_a_graph_captures_moves_and_replays_them(stream, shape, packed_kind):
    rng, graph, runnable = random.Random(shape), c_void_p(), c_void_p()
    pair = draws.SHAPES[shape](rng, 300_000)
    with memories.gpu(64 << 20) as buffer, memories.KINDS[packed_kind](16 << 20) as packed:
        trial = trials.Trial(rng, pair, 1, (buffer, packed))
        trial.pack()
        for move, target in (trial.pack_pieces, trial.packed), (trial.unpack_pieces, trial.buffer):
            trial.renew_packed()
            before = target.image.copy()
            # This mode fails the capture if anything allocates or waits.
            cuda("cuStreamBeginCapture_v2", stream, CAPTURE_GLOBAL)
            try:
                move([(0, trial.size)], stream=stream.value)
            finally:
                cuda("cuStreamEndCapture", stream, byref(graph))
            trials.assert_same(target.whole.copy(), before, "before any launch")
            cuda("cuGraphInstantiateWithFlags", byref(runnable), graph, c_uint64(0))
            for _ in range(2):
                target.whole[:] = before
                cuda("cuGraphLaunch", runnable, stream)
                cuda("cuStreamSynchronize", stream)
                trial.check(f"replaying {move.__name__} of {pair}")
            cuda("cuGraphExecDestroy", runnable)
            cuda("cuGraphDestroy", graph)


def test_cupy_arrays_stay_on_the_gpu():
    cupy = pytest.importorskip("cupy")
    field = trials.noise(random.Random(1), FACE.extent).view("u4").reshape(40, 50, 60)
    packed = cupy.from_dlpack(FACE.pack(cupy.asarray(field)))
    assert packed.get().tobytes() == field[..., 7:10].tobytes()
    with pytest.raises(BufferError, match="from_dlpack"):
        memoryview(FACE.pack(cupy.asarray(field)))


def test_moves_follow_and_precede_the_work_of_a_side_stream(torch):
    values = torch.rand(40, 50, 60, device="cuda")
    field, other, face = torch.zeros_like(values), torch.zeros_like(values), values[..., 7:10]
    kept = torch.empty(FACE.size, dtype=torch.uint8, device="cuda")
    # Loading kernels would wait for the side stream, and so hide a race.
    FACE.unpack(FACE.pack(field), other)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        field.copy_(values)
        packed = torch.from_dlpack(FACE.pack(field))
        torch.cuda._sleep(10**8)
        kept.copy_(packed)
        del packed
        torch.cuda._sleep(10**8)
        other.copy_(values)
        FACE.unpack(torch.zeros_like(kept), other)
    torch.cuda.synchronize()
    assert torch.equal(kept.view(torch.float32).view(face.shape), face)
    face.zero_()
    assert torch.equal(other, values)


def test_pinned_tensors_work_on_either_side(torch):
    field = torch.rand(40, 50, 60)
    packed = torch.empty(40, 50, 3).pin_memory()
    FACE.pack_into(packed, field.cuda())
    assert torch.equal(packed, field[..., 7:10])
    assert bytes(FACE.pack(field.pin_memory())) == packed.numpy().tobytes()


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((5 << 16, 2047), (2049, 1)), ((25_001, 26_003), (1, 25_002)), ((5 << 27, 1), (2, 1))],
    ids=["rows", "transpose", "words"],
)
def test_over_4_gib_in_one_call(torch, shape, strides):
    t = types.hvector(
        shape[0], 1, 8 * strides[0], types.vector(shape[1], 1, strides[1], types.INT64)
    )
    assert t.size > 4 * GIB
    if torch.cuda.mem_get_info()[0] < 3 * t.extent + 2 * t.size:
        pytest.skip("the GPU has too little memory")
    buffer = torch.empty(t.extent // 8, dtype=torch.int64, device="cuda").random_()
    packed = torch.from_dlpack(t.pack(buffer)).view(torch.int64).view(shape)
    assert torch.equal(packed, buffer.as_strided(shape, strides))
    wanted = buffer.clone()
    wanted.as_strided(shape, strides).copy_(packed.random_())
    t.unpack(packed, buffer)
    assert torch.equal(buffer, wanted)
    del buffer, wanted
    torch.cuda.empty_cache()
