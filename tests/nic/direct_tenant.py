"""A tenant of the CUDA model, in a process of its own: direct_tenant.py SCENE GPU."""

import ctypes
import errno
import json
import sys
from ctypes import byref, c_char_p, c_uint32, c_void_p

import pytest
from service.restart import tenants
from service.restart.tenants import ANY_PORT, check, eventually, fields, lib

ON_GPU, REQUIRE_DIRECT = 1, 2


class Info(ctypes.Structure):
    _fields_ = (*tenants.Info._fields_, *fields(c_char_p, "url driver data doorbell why"))


class Descriptor(ctypes.Structure):
    _fields_ = (
        *fields(c_uint32, "version slot_bits stride max_packet"),
        *fields(c_void_p, "header words meta done data claim"),
    )


class Queue(tenants.Queue):
    def path(self):
        info = self._describe(lib().gpudx_queue_get_info, Info)
        return {"data": info.data.decode(), "why": info.why.decode()}

    def descriptor(self):
        descriptor = Descriptor()
        check(lib().gpudx_queue_get_descriptor(self.handle, 1, byref(descriptor)))
        return descriptor

    def status(self):
        return int.from_bytes(download(self.descriptor().header + 4, 4), "little")

    def first_payload(self):
        """As a kernel would find it. The ring starts 100 slots before its end."""
        ring = self.descriptor()
        at = ring.words + 8 * ((1 << ring.slot_bits) - 100)
        word = eventually(lambda: int.from_bytes(download(at, 8), "little") & (1 << 55) - 1)
        return ring.data + (word & 0xFFFFFFFF), word >> 32


def download(address, size):
    data = ctypes.create_string_buffer(size)
    assert cuda.cuMemcpyDtoHAsync_v2(data, c_void_p(address), ctypes.c_size_t(size), None) == 0
    return data.raw


def open_rx(tenant, **options):
    return Queue(lib().gpudx_rx_open, tenant, ANY_PORT, memory=ON_GPU, **options)


def assert_receives(rx):
    with tenants.far_socket() as far:
        far.sendto(b"a payload", rx.address())
    assert download(*rx.first_payload()) == b"a payload"


def say(**facts):
    print(json.dumps(facts), flush=True)
    sys.stdin.readline()


def hold(tenant, **options):
    try:
        rx = open_rx(tenant, **options)
    except OSError as error:
        say(errno=error.errno, error=error.strerror)
        return
    assert_receives(rx)
    say(**rx.path())
    rx.close()
    say()


def insist(tenant):
    hold(tenant, flags=REQUIRE_DIRECT)


def touch(tenant):
    rx = open_rx(tenant)
    assert_receives(rx)
    with pytest.raises(OSError, match="this queue is for kernels"):
        rx.recv()
    say()
    ctypes.string_at(*rx.first_payload())


def outlive(tenant):
    rx, plain = open_rx(tenant), tenant.rx()
    tx = Queue(lib().gpudx_tx_open, tenant, None, memory=ON_GPU, slots=4, source=rx.handle)
    address = rx.address()
    assert_receives(rx)
    say()
    eventually(lambda: rx.status() == tx.status() == errno.ENETRESET)
    assert download(*rx.first_payload()) == b"a payload"
    rx.reopen()
    tx.reopen()
    assert rx.address() == address
    assert_receives(rx)
    assert plain.stats().packets == 0
    say(rx=rx.path(), tx=tx.path())


if __name__ == "__main__":
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), int(sys.argv[2]))
    cuda.cuCtxPushCurrent_v2(context)
    with tenants.Tenant() as connection:
        globals()[sys.argv[1]](connection)
