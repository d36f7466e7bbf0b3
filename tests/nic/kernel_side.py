"""Queues in the CUDA model's GPU memory, which this process works as a kernel would.

The model stays loaded, so only a pytest of its own may use them: see test_steering.py.
"""

import ctypes
import errno
import functools
import struct
import time
from ctypes import byref, c_bool, c_uint8, c_uint32, c_uint64, c_void_p

from service.restart.tenants import PATIENCE_NS, Packet, eventually

from nic import device, direct_tenant
from nic.wire import from_address, to_address

FIRST_SEQ, TO_PEER, META_BYTES = 2**32 - 100, 1, 32


@functools.cache
def start_gpu():
    """Returns the model's run_kernels()."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxPushCurrent_v2(context)
    return ctypes.CFUNCTYPE(None, c_bool).in_dll(cuda, "cuda_model")


class Queue(device.Queue, direct_tenant.Queue):
    def __init__(self, *args, **options):
        start_gpu()(True)
        super().__init__(*args, memory=direct_tenant.ON_GPU, **options)
        self.ring, self.next = self.descriptor(), FIRST_SEQ

    def open_slots(self):
        return (c_uint32.from_address(self.ring.header).value - self.next) % 2**32

    def claim(self, timeout_ns):
        """Returns the slot and its lap."""
        end = time.monotonic_ns() + timeout_ns
        while not self.open_slots():
            if time.monotonic_ns() >= end:
                raise TimeoutError(errno.ETIMEDOUT, "no slot")
            time.sleep(0.0001)
        lap, slot = divmod(self.next, 1 << self.ring.slot_bits)
        self.next += 1
        return slot, lap % 256

    def recv_from(self, timeout_ns=PATIENCE_NS):
        slot, lap = self.claim(timeout_ns)
        word = c_uint64.from_address(self.ring.words + 8 * slot).value
        meta = ctypes.string_at(self.ring.meta + META_BYTES * slot, META_BYTES)
        self.latest = Packet(self.ring.data + word % 2**32, word >> 32 & 0x7FFFFF)
        self.latest.peer = type(self.latest.peer).from_buffer_copy(meta)
        self.latest.time_ns = int.from_bytes(meta[-8:], "little")
        data = ctypes.string_at(self.latest.data, self.latest.size)
        c_uint8.from_address(self.ring.done + slot).value = lap
        return data, from_address(self.latest.peer)

    def recv(self, timeout_ns=PATIENCE_NS):
        return self.recv_from(timeout_ns)[0]

    def send_to(self, data, peer):
        slot, lap = self.claim(PATIENCE_NS)
        self.latest = Packet(self.ring.meta)  # where posted packets' destinations are
        ctypes.memmove(self.ring.data + slot * self.ring.stride, data, len(data))
        if peer:
            meta = bytes(to_address(*peer)) + struct.pack("Q", 0)
            ctypes.memmove(self.ring.meta + META_BYTES * slot, meta, META_BYTES)
        word = lap << 56 | 1 << 55 | len(data) << 32 | (TO_PEER if peer else 0)
        c_uint64.from_address(self.ring.words + 8 * slot).value = word

    def send(self, data):
        self.send_to(data, None)

    def flush(self):
        eventually(lambda: self.open_slots() == 1 << self.ring.slot_bits)
