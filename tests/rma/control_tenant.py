"""A tenant with one RMA queue and one region, through libgpudx."""

import ctypes
import os
import struct
from pathlib import Path
from unittest import mock

LIB = ctypes.CDLL(str(Path(os.environ["GPUDX_PREFIX"]) / "lib/libgpudx.so.0"))
LIB.gpudx_last_error.restype = ctypes.c_char_p
LIB.gpudx_region_data.restype = ctypes.c_void_p
GET, PUT, ADD, ALL = 1, 2, 4, 7
HOST, GPU = 0, 1
U64 = ctypes.c_uint64


def call(name, *args):
    if (result := getattr(LIB, f"gpudx_{name}")(*args)) < 0:
        raise OSError(-result, LIB.gpudx_last_error().decode())


def made(kind, name, *args):
    result = kind()
    call(name, *args, ctypes.byref(result))
    return result


class Tenant:
    def __init__(self, socket):
        with mock.patch.dict(os.environ, GPUDX_SOCKET=str(socket)):
            self.handle = made(ctypes.c_void_p, "connect", b"rma")

    def leave(self):
        LIB.gpudx_disconnect(self.handle)

    def open(self, url="rma://", size=4096, timeout_ms=0, memory=HOST, channels=0):
        options = struct.pack("=Q4IQ", 32, memory, 0, channels, 0, timeout_ms * 10**6)
        self.q = made(ctypes.c_void_p, "rma_open", self.handle, url.encode(), options)
        self.region = made(ctypes.c_void_p, "region_create", self.handle, HOST, U64(size))
        self.words = (U64 * (size // 8)).from_address(LIB.gpudx_region_data(self.region))
        self.attach()
        return self

    def attach(self):
        self.mine = made(U64, "rma_attach", self.q, self.region).value
        return self.mine

    def offer(self):
        peer, address = ctypes.c_uint32(), ctypes.create_string_buffer(256)
        call("rma_offer", self.q, ctypes.byref(peer), address)
        self.peer = peer.value
        return address.raw

    def connect(self, address):
        call("rma_connect", self.q, self.peer, address)

    def disconnect(self):
        call("rma_disconnect", self.q, self.peer)

    def pair(self, other):
        ours, theirs = self.offer(), other.offer()
        self.connect(theirs)
        other.connect(ours)

    def export(self, rights):
        key = ctypes.create_string_buffer(256)
        call("rma_export", self.q, U64(self.mine), self.peer, rights, key, None)
        return key.raw

    def take(self, key):
        return made(U64, "rma_import", self.q, self.peer, key).value

    def post(self, to, size):
        call("put", self.q, U64(to), U64(self.mine), U64(size), None)

    def put(self, to, value):
        call("put_value", self.q, U64(to), U64(value), 8, None)
        call("rma_flush", self.q, None)

    def status(self):
        return -LIB.gpudx_rma_status(self.q)
