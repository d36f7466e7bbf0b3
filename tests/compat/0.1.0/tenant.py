"""A program written for release 0.1.0: a stream, a type, and remote memory access."""

import socket

import gpudx
import numpy as np
from gpudx import rma, types

samples = np.arange(8, dtype="<i2").reshape(2, 4)
options = {"format": "raw,bits=16,payload=8", "convert": "f32", "memory": "host", "steps": 2}

with (
    gpudx.open("udp://127.0.0.1:0", packets=2, ring_bytes=1 << 20, **options) as stream,
    socket.socket(type=socket.SOCK_DGRAM) as sender,
):
    for row in samples:
        sender.sendto(row.tobytes(), ("127.0.0.1", stream.ports[0]))
    frame = stream.read(timeout=20)
    assert (frame.whole, frame.device, frame.dtype, frame.step) == (True, "cpu", "<f4", 0)
    assert np.from_dlpack(frame).ravel().tolist() == list(range(8))
    assert np.asarray(frame.mask).all()
    assert list(stream) == []
    assert (stream.stats().placed, stream.stats().missing) == (2, 0)

with gpudx.assemble(samples, **options) as stream:
    assert [np.asarray(frame).sum() for frame in stream] == [28]

matrix = np.arange(9, dtype=np.int32)
column = types.vector(3, 1, 3, types.INT32)
assert (column.size, column.extent) == (12, 28)
assert column.pack(matrix, origin=4) == matrix[1::3].tobytes()

with rma.Queue("rma://local", memory="host") as q:
    peers = q.connect_all(1, lambda blobs: blobs, exchanges=True)
    region = q.region(4096)
    [theirs] = region.share(peers, lambda blobs: blobs)
    q.put_typed(theirs + 64, rma.View(column, matrix))
    q.add(theirs)
    q.wait_signal(region.place, 1)
    assert np.asarray(region)[64:76].view(np.int32).tolist() == [0, 3, 6]

    received = np.zeros(3, np.int32)
    q.exchange([(peers[0], rma.View(column, matrix, origin=8))], [(peers[0], received)])
    assert received.tolist() == [2, 5, 8]

print("ok")
