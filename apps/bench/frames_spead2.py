"""The rival of gpudx-bench's frames/spead2-*: spead2, tuned as its manual advises.

Each trial is a request on standard input, answered with the port, and then an empty request once
the stream has been sent, answered with the counts.
"""

import json
import logging
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import spead2
import spead2.recv

DATA_ITEM = 0x4300
SO_RCVBUFFORCE = 33
UDP_GRO = 104
OPEN_HEAPS = 2
RING_HEAPS = 16
POOL_HEAPS = OPEN_HEAPS + RING_HEAPS + 6  # with those in hand and between queues


@dataclass
class Request:
    payload: int
    parts: int
    worker_cpu: int
    consumer_cpu: int
    socket_bytes: int
    nontemporal: bool
    every_byte: bool


def say(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def open_socket(size: int) -> socket.socket:
    udp = socket.socket(type=socket.SOCK_DGRAM)
    try:
        udp.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, size)
    except PermissionError:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)
    udp.bind(("127.0.0.1", 0))
    return udp


def open_stream(request: Request, udp: socket.socket) -> spead2.recv.Stream:
    size = request.payload * request.parts
    config = spead2.recv.StreamConfig(
        max_heaps=OPEN_HEAPS,
        memory_allocator=spead2.MemoryPool(
            0, size, POOL_HEAPS, POOL_HEAPS, spead2.MmapAllocator(prefer_huge=True)
        ),
        memcpy=spead2.MEMCPY_NONTEMPORAL if request.nontemporal else spead2.MEMCPY_STD,
    )
    stream = spead2.recv.Stream(
        spead2.ThreadPool(1, [request.worker_cpu]),
        config,
        spead2.recv.RingStreamConfig(heaps=RING_HEAPS),
    )
    stream.add_udp_reader(udp)
    return stream


def consume(stream: spead2.recv.Stream, request: Request) -> dict[str, object]:
    """Checks that each packet's payload starts with its number."""
    numbers = np.arange(request.parts, dtype="<u8")
    checked = checksum = end_ns = 0
    for heap in stream:
        item = next(item for item in heap.get_items() if item.id == DATA_ITEM)
        words = np.frombuffer(item, "<u8")  # type: ignore[call-overload]
        if (words[:: request.payload // 8] != numbers + (heap.cnt - 1) * request.parts).any():
            raise ValueError(f"heap {heap.cnt} is wrong")
        if request.every_byte:
            checksum += int(words.sum())
        checked += request.parts
        end_ns = time.monotonic_ns()
    return {"checked": checked, "checksum": str(checksum % 2**64), "end_ns": end_ns}


def main() -> None:
    logging.getLogger("spead2").setLevel(logging.ERROR)  # it warns of each lost heap
    while line := sys.stdin.readline():
        request = Request(**json.loads(line))
        os.sched_setaffinity(0, {request.consumer_cpu})
        with open_socket(request.socket_bytes) as udp, ThreadPoolExecutor(1) as consumer:
            stream = open_stream(request, udp)
            counts = consumer.submit(consume, stream, request)
            # spead2 turns GRO on if it was built with it, which its wheels on PyPI are not.
            gro = udp.getsockopt(socket.SOL_UDP, UDP_GRO)
            say(ports=[udp.getsockname()[1]])
            sys.stdin.readline()
            stream.stop()
        say(packets=stream.stats.packets, gro=gro, **counts.result())


if __name__ == "__main__":
    main()
