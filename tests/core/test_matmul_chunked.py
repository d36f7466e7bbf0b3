"""The chunked protocol, spoken as its Python client speaks it."""

import contextlib
import random
import socket
import struct
import time

import pytest
from matmul.server import KINDS, Server, assert_product, in_order, matrices, shared_server
from matmul.speaker import chunked_packets, chunked_result, udp_socket

SO_RCVBUFFORCE = 33


@pytest.fixture(scope="module")
def receiver():
    with udp_socket() as receiver:
        # So that a busy machine may hold this process up.
        with contextlib.suppress(PermissionError):
            receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        yield receiver


@pytest.fixture(scope="module", params=KINDS)
def server(request, receiver):
    options = ["--protocol=chunked", "--expiry=60", "--reply-port", receiver.getsockname()[1]]
    with shared_server(request.param, *options) as server:
        yield server


def send(sock, server, packets):
    for i, packet in enumerate(packets):
        sock.sendto(packet, server.address)
        # The real client does not pause, and so needs a daemon that is never held up.
        if i % 128 == 127:
            time.sleep(0.002)


# 19 has a last chunk of one float, 60 has a full one, and 88 is the last that a team multiplies.
@pytest.mark.parametrize("side", [1, 16, 19, 60, 88, 89, 257])
def test_sides(server, receiver, side):
    a, b = matrices(side, side, side)
    with udp_socket() as sock:
        send(sock, server, chunked_packets(a, b))
    assert_product(chunked_result(receiver), a, b)


def test_a_large_reply_is_paced(server, receiver):
    side = 200 if server.kind == "teams" else 1024  # barriers are slow on a CPU
    a, b = matrices(side, side, side)
    *packets, last = chunked_packets(a, b)
    with udp_socket() as sock:
        send(sock, server, packets)
        start = time.monotonic()
        send(sock, server, [last])
    c = chunked_result(receiver)
    assert time.monotonic() - start > side * side // 360 * 200e-6
    assert_product(c, a, b)


def test_one_socket_sends_shuffled_requests_in_turn(server, receiver):
    with udp_socket() as sock:
        for seed, side in enumerate([16, 16, 17, 100, 100]):
            a, b = matrices(side, side, side, seed)
            packets = list(chunked_packets(a, b))
            random.Random(seed).shuffle(packets)
            send(sock, server, packets)
            assert_product(chunked_result(receiver), a, b)


def test_an_unfinished_request_holds_up_no_other(server, receiver):
    slow, quick = matrices(50, 50, 50, seed=1), matrices(50, 50, 50, seed=2)
    first, *rest = chunked_packets(*slow)
    with udp_socket() as one, udp_socket() as other:
        send(one, server, rest)
        send(other, server, chunked_packets(*quick))
        assert_product(chunked_result(receiver), *quick)
        send(one, server, [first])
        assert_product(chunked_result(receiver), *slow)


def packet(matrix_id, chunk_id, total, size, floats=None):
    payload = b"\x7f" * 4 * (size if floats is None else floats)
    return struct.pack("<4I", matrix_id, chunk_id, total, size) + payload


@pytest.mark.parametrize("kind", KINDS)
def test_bad_chunks_are_counted_and_harm_nothing(kind, daemon):
    a, b = matrices(30, 30, 30)  # three chunks each
    *early, last = chunked_packets(a, b)
    bad = [
        b"",
        early[0][:15],
        early[0][:-1],
        early[0] + bytes(4),
        b"\0\0" + struct.pack(">4I", 0, 0, 3, 360) + bytes(1440),
        packet(2, 0, 3, 360),
        packet(1, 3, 3, 360),
        packet(1, 2**32 - 1, 3, 360),
        packet(1, 0, 0, 360),
        packet(1, 0, 745656, 360),
        packet(1, 0, 2**32 - 1, 360),
        packet(1, 0, 2912, 360),  # no square needs that many
        packet(1, 0, 3, 100),
        packet(1, 2, 3, 0),
        packet(1, 2, 3, 181),  # 901 floats
        packet(1, 2, 3, 369),
        packet(1, 2, 3, 180, floats=100),
        packet(1, 2, 3, 2**30 + 180, floats=180),
    ]
    with udp_socket() as receiver, udp_socket() as sock:
        options = ["--protocol=chunked", "--expiry=60", "--reply-port", receiver.getsockname()[1]]
        with Server(kind, daemon, *options, *in_order(kind)) as server:

            def round_trip():
                with udp_socket() as other:
                    send(other, server, chunked_packets(a, b))
                assert_product(chunked_result(receiver), a, b)

            send(sock, server, [*early, *bad, *early, packet(0, 0, 745655, 360)])
            round_trip()
            send(sock, server, [packet(1, 2, 3, 241)])  # side 31, where A's is 30
            round_trip()
            send(sock, server, [last])
            assert_product(chunked_result(receiver), a, b)
            counters = server.stop()
    assert counters["malformed"] == len(bad) + 1
    assert (counters["duplicate"], counters["too_large"], counters["answers"]) == (5, 1, 3)
