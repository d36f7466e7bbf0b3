"""Two tenants in a process that has a GPU. It evaluates each line that it reads, and answers.

`near` has a GPU queue with as many channels as the first argument says, and `far` a host queue
with as many as the second. They are a pair, and `there` is far's region.
"""

import ctypes
import json
import os
import struct
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "rma"))
from control_tenant import ALL, GPU, U64, Tenant, call, made


def synchronize():
    assert ctypes.CDLL("libcuda.so.1").cuCtxSynchronize() == 0


def while_kernels_spin(action):
    """Only a kernel that waits takes much of the time of the thread that runs the model."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuCtxGetCurrent(ctypes.byref(context)) == 0

    def run():
        assert cuda.cuCtxPushCurrent_v2(context) == 0
        synchronize()
        cuda.cuCtxPopCurrent_v2(None)

    thread = threading.Thread(target=run)
    thread.start()
    clock = time.pthread_getcpuclockid(thread.ident)
    while time.clock_gettime(clock) < 0.05:
        time.sleep(0.005)
    action()
    thread.join()


def attach_gpu_region(tenant):
    region = made(ctypes.c_void_p, "region_create", tenant.handle, GPU, U64(4096))
    call("rma_attach", tenant.q, region, ctypes.byref(U64()))


def open_for(tenant, kernels):
    options = struct.pack("=Q4IQ", 32, GPU, 0, 0, 0, 0)
    made(ctypes.c_void_p, "rma_open_for", kernels, tenant.handle, b"rma://near", options)


def descriptor(tenant, version):
    storage = ctypes.create_string_buffer(64 * b"\xff", 64)
    call("rma_get_descriptor", tenant.q, version, storage)
    return list(storage.raw)


def main():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    near, far = (Tenant(os.environ["GPUDX_SOCKET"]) for _ in range(2))
    near.open("rma://near", memory=GPU, channels=int(sys.argv[1]), timeout_ms=2000)
    far.open("rma://far", channels=int(sys.argv[2]), timeout_ms=2000)
    near.pair(far)
    there = near.take(far.export(ALL))
    far.take(near.export(ALL))

    def put(value):
        near.put(there, value)
        synchronize()
        return far.words[0]

    names = globals() | {"near": near, "far": far, "there": there, "put": put}
    for line in sys.stdin:
        try:
            answer = eval(line, names)
        except OSError as error:
            answer = [error.errno, error.strerror]
        print(json.dumps(answer), flush=True)
    near.leave()
    far.leave()
    cuda.cuCtxPopCurrent_v2(None)


if __name__ == "__main__":
    main()
