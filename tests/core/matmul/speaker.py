"""Both protocols, written from docs/matmul.md and sharing nothing with the C code."""

import itertools
import socket
import struct
from typing import NamedTuple

import numpy as np

from .server import DEADLINE_S

DATA, QUERY, PULL, DONE = range(1, 5)
ANSWER, ACK, MISSING, RETRY, BUSY, TOO_LARGE, GONE = range(0x81, 0x88)
ACK_ME, READY = 1, 2
HEADER = struct.Struct("<4sBBHQQHHHHIIII")
UDP_SEGMENT = 103

ids = itertools.count(1)


class Message(NamedTuple):
    magic: bytes = b"GMM1"
    type: int = DATA
    flags: int = 0
    reserved: int = 0
    id: int = 0
    token: int = 0
    m: int = 1
    k: int = 1
    n: int = 1
    chunk: int = 64
    index: int = 0
    count: int = 0
    stamp: int = 0
    window: int = 0
    payload: bytes = b""

    def __bytes__(self):
        return HEADER.pack(*self[:-1]) + self.payload


def udp_socket():
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    sock.bind(("127.0.0.1", 0))
    sock.settimeout(DEADLINE_S)
    return sock


def pieces(floats, size):
    return [floats[at : at + size].astype("<f4").tobytes() for at in range(0, len(floats), size)]


class Request:
    def __init__(self, a, b, chunk, push=0):
        (m, k), n = a.shape, b.shape[1]
        self.header = Message(id=next(ids), m=m, k=k, n=n, chunk=chunk, count=push)
        self.chunks = pieces(np.concatenate([a.ravel(), b.ravel()]), chunk)
        self.expected = pieces((a @ b).ravel() + 0, chunk)

    def data(self, index, **fields):
        return self.header._replace(index=index, payload=self.chunks[index], **fields)

    def control(self, type, **fields):
        return self.header._replace(type=type, **fields)

    def check(self, answer):
        assert (answer.type, answer.id) == (ANSWER, self.header.id)
        got, expected = answer.payload, self.expected[answer.index]
        assert np.array_equal(np.frombuffer(got, "<f4"), np.frombuffer(expected, "<f4"))
        return answer.index


class Speaker:
    def __init__(self, address):
        self.socket = udp_socket()
        self.socket.connect(address)
        self.token = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, message):
        self.socket.send(bytes(message._replace(token=message.token or self.token)))

    def receive(self):
        datagram = self.socket.recv(65536)
        return Message(*HEADER.unpack_from(datagram), datagram[HEADER.size :])

    def ask(self, message):
        self.send(message)
        return self.receive()

    def greet(self):
        reply = self.ask(Message(type=QUERY, m=100, k=100, n=100))
        assert reply.type == RETRY
        self.token = reply.token

    def missing(self, request, index=0):
        """The missing chunks, or None if the reply is not a list of them."""
        reply = self.ask(request.control(QUERY, index=index))
        if reply.type != MISSING:
            return None
        assert len(reply.payload) == (reply.count + 31) // 32 * 4
        bits = np.unpackbits(np.frombuffer(reply.payload, np.uint8), bitorder="little")
        return [reply.index + int(i) for i in np.flatnonzero(bits)]

    def upload(self, request, indices):
        """Waits for each chunk's ACK, so that no buffer overflows."""
        for index in indices:
            assert self.ask(request.data(index, flags=ACK_ME)).type == ACK

    def is_ready(self, request):
        reply = self.ask(request.control(QUERY))
        return reply.type == ACK and reply.flags == READY

    def pull(self, request, index, count):
        self.send(request.control(PULL, index=index, count=count))
        got = sorted(request.check(self.receive()) for _ in range(count))
        assert got == list(range(index, index + count))


def chunked_packets(a, b):
    for matrix_id, matrix in enumerate([a, b]):
        chunks = pieces(matrix.ravel(), 360)
        for chunk_id, chunk in enumerate(chunks):
            yield struct.pack("<4I", matrix_id, chunk_id, len(chunks), len(chunk) // 4) + chunk


def chunked_result(sock):
    chunks, total = {}, None
    while len(chunks) != total:
        datagram = sock.recv(65536)
        matrix_id, chunk_id, total, size = struct.unpack_from("<4I", datagram)
        assert (matrix_id, len(datagram)) == (2, 16 + 4 * size)
        assert chunk_id not in chunks
        chunks[chunk_id] = datagram[16:]
    floats = np.frombuffer(b"".join(chunks[i] for i in range(total)), "<f4")
    side = round(len(floats) ** 0.5)
    return floats.reshape(side, side).T
