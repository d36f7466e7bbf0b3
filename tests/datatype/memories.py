"""Bytes in each kind of memory. It needs only the CUDA driver, so the model will do."""

import contextlib
import ctypes
import functools
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint64, c_void_p

import numpy as np

DL_CPU, DL_CUDA, DL_UINT = 1, 2, 1
ALIGNMENT = 256

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("axes", c_int32),
        ("type", c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("owner", c_void_p * 2),
    )


class OnHost:
    """Has NumPy ask a tensor for a copy that it can read."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **_):
        return self.tensor.__dlpack__(dl_device=(DL_CPU, 0))

    def __dlpack_device__(self):
        return DL_CPU, 0


@functools.cache
def driver():
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    return library, context


def cuda(function, *arguments):
    """The context is current only for the call, so gpudx has to find it by itself."""
    library, context = driver()
    assert library.cuCtxPushCurrent_v2(context) == 0
    result = getattr(library, function)(*arguments)
    assert library.cuCtxPopCurrent_v2(byref(c_void_p())) == 0
    assert result == 0, f"{function} failed with {result}"


class GpuBytes:
    """As much of a NumPy array as the tests use: slices, assignment and copy()."""

    def __init__(self, address, size, device=(DL_CUDA, 0)):
        self.address, self.size, self.device = address, size, device

    def __len__(self):
        return self.size

    def __getitem__(self, part):
        start, stop, _ = part.indices(self.size)
        return GpuBytes(self.address + start, stop - start)

    def __setitem__(self, part, data):
        to = self[part]
        assert len(data) == len(to)
        self.transfer("cuMemcpyHtoDAsync_v2", to.address, data.ctypes.data, len(data))

    def copy(self):
        data = np.empty(self.size, np.uint8)
        self.transfer("cuMemcpyDtoHAsync_v2", data.ctypes.data, self.address, self.size)
        return data

    @staticmethod
    def transfer(function, to, source, size):
        if size:
            cuda(function, c_uint64(to), c_uint64(source), c_size_t(size), None)
            cuda("cuStreamSynchronize", None)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        shape = ctypes.pointer(c_int64(self.size))
        self.tensor = ManagedTensor(self.address, self.device, 1, (DL_UINT, 8, 1, 0), shape)
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)


@contextlib.contextmanager
def host(size):
    memory = np.empty(size + ALIGNMENT, np.uint8)
    yield memory[-memory.ctypes.data % ALIGNMENT :][:size]


@contextlib.contextmanager
def pinned(size):
    address = c_void_p()
    cuda("cuMemHostAlloc", byref(address), c_size_t(size), 0)
    try:
        yield np.frombuffer((c_uint8 * size).from_address(address.value), np.uint8)
    finally:
        cuda("cuMemFreeHost", address)


@contextlib.contextmanager
def gpu(size):
    address = c_uint64()
    cuda("cuMemAlloc_v2", byref(address), c_size_t(size))
    try:
        yield GpuBytes(address.value, size)
    finally:
        cuda("cuMemFree_v2", address)


KINDS = {"host": host, "pinned": pinned, "gpu": gpu}
