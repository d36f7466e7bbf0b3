"""The native protocol, through the real client and through an independent speaker."""

import json
import random
import socket
import struct
import subprocess

import numpy as np
import pytest
from matmul import speaker as wire
from matmul.relay import Relay
from matmul.server import KINDS, assert_product, call, helper, matrices, shared_server, until
from matmul.speaker import Request, Speaker


@pytest.fixture(scope="module", params=KINDS)
def server(request):
    with shared_server(request.param, "--expiry=60") as server:
        yield server


@pytest.fixture
def speaker(server):
    with Speaker(server.address) as speaker:
        speaker.greet()
        yield speaker


def many(url, calls, in_flight, max_side, datagram):
    command = [helper("matmul-many"), url, *map(str, (calls, in_flight, max_side, datagram))]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def checked(process):
    out = process.communicate(timeout=150)[0]
    assert process.returncode == 0
    return json.loads(out)["checked"]


def test_it_reports_its_path(server):
    ready = server.ready
    assert ready["memory"] == ("gpu" if server.kind == "gpu" else "host")
    assert (ready["driver"], ready["data"], ready["doorbell"]) == ("socket", "staged", "cpu")
    assert (ready["blas"] == "cuBLAS") == (server.kind == "gpu")
    assert server.address[1] != 0


@pytest.mark.parametrize("datagram", [1472, 65507])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (16, 16, 16),
        (5, 7, 3),
        (64, 64, 64),
        (100, 80, 100),  # fills the largest datagram
        (125, 1, 128),  # and so does its answer
        (100, 80, 101),
        (127, 1, 127),
        (1, 16384, 1),
        (16384, 1, 2),
        (3, 2, 16384),
        (256, 256, 256),
        (333, 517, 129),
    ],
    ids=str,
)
def test_shapes(server, tmp_path, shape, datagram):
    a, b = matrices(*shape)
    assert_product(call(server.url, tmp_path, a, b, "--datagram", datagram)[0], a, b)


def test_a_request_and_an_answer_of_many_windows(server, tmp_path):
    for shape in [(8, 600, 8000), (3000, 4, 2000)]:
        a, b = matrices(*shape)
        assert_product(call(server.url, tmp_path, a, b)[0], a, b)


@pytest.mark.parametrize("side", [16, 80, 512])
def test_products_are_full_float32(server, tmp_path, side):
    a = np.random.default_rng(side).standard_normal((side, side), np.float32)
    # Permuting the columns is exact, unless the inputs lose bits as in TF32.
    b = np.roll(np.eye(side, dtype=np.float32), 1, axis=0)
    c = call(server.url, tmp_path, a, b, "--datagram=8000")[0]
    assert np.array_equal(c, np.roll(a, -1, axis=1))


def test_many_clients_with_many_calls_in_flight(server):
    loads = [(1000, 64, 40, 0), (150, 64, 60, 1472), (40, 16, 300, 0), (20, 8, 200, 8972)]
    clients = [many(server.url, *load) for load in loads]
    assert [checked(client) for client in clients] == [load[0] for load in loads]


@pytest.mark.parametrize(
    ("shape", "datagram"), [((150, 160, 170), 1472), ((500, 300, 500), 65507)], ids=str
)
def test_a_bad_network(server, tmp_path, shape, datagram):
    a, b = matrices(*shape)
    with Relay(server.address, seed=1, loss=0.15, duplicate=0.2, reorder=0.2) as relay:
        c, report = call(relay.url, tmp_path, a, b, "--datagram", datagram)
    assert_product(c, a, b)
    assert report["losses"] > 0
    assert min(relay.counts.values()) > 0


def test_many_calls_on_a_bad_network(server):
    with Relay(server.address, seed=2, loss=0.05, duplicate=0.1, reorder=0.2) as relay:
        assert checked(many(relay.url, 100, 32, 30, 1472)) == 100


@pytest.mark.parametrize("lost", ["DATA", "RETRY", "ACK", "ANSWER", "PULL"])
def test_a_run_of_one_type_is_lost(server, tmp_path, lost):
    left = 3

    def fate(datagram):
        nonlocal left
        if datagram[4] != getattr(wire, lost) or left == 0:
            return 1
        left -= 1
        return 0

    a, b = matrices(900, 600, 900)
    with Relay(server.address, fate=fate) as relay:
        assert_product(call(relay.url, tmp_path, a, b)[0], a, b)
    assert left < 3


def test_losses_beyond_the_first_list_of_missing_chunks(server, tmp_path):
    # With chunks of 64 floats, one MISSING covers 2048 of them.
    unseen = {5, 2047, 2048, 2100}

    def fate(datagram):
        index = struct.unpack_from("<I", datagram, 32)[0]
        if datagram[4] == wire.DATA and index in unseen:
            unseen.remove(index)
            return 0
        return 1

    a, b = matrices(5, 14000, 5)
    with Relay(server.address, fate=fate) as relay:
        assert_product(call(relay.url, tmp_path, a, b, "--datagram=304")[0], a, b)
    assert not unseen


def test_a_small_request_needs_no_token(server):
    request = Request(*matrices(16, 16, 16), chunk=512)
    with Speaker(server.address) as stranger:
        answer = stranger.ask(request.data(0, stamp=77))
    assert request.check(answer) == 0
    assert answer.stamp == 77
    assert 16 << 10 <= answer.window <= 4 << 20


def test_no_large_answer_without_the_sources_own_token(server, speaker):
    request = Request(*matrices(100, 1, 100), chunk=16000)
    with Speaker(server.address) as stranger:
        for token in [0, 12345, speaker.token]:
            reply = stranger.ask(request.data(0, token=token))
            assert (reply.type, reply.payload) == (wire.RETRY, b"")
        request.check(stranger.ask(request.data(0, token=reply.token)))


def test_packets_at_any_alignment(server, speaker):
    """GRO leaves a train's datagrams back to back, so a short one misaligns those after it."""
    for shape in [(3, 3, 4), (5, 5, 5), (31, 33, 32)]:
        requests = [Request(*matrices(*shape, seed=i), chunk=4000) for i in range(5)]
        datagrams = [bytes(r.data(0, token=speaker.token)) for r in requests]
        segment = (socket.SOL_UDP, wire.UDP_SEGMENT, struct.pack("H", len(datagrams[0])))
        speaker.socket.sendmsg(datagrams, [segment])
        answers = sorted((speaker.receive() for _ in requests), key=lambda answer: answer.id)
        for request, answer in zip(requests, answers, strict=True):
            request.check(answer)


@pytest.mark.parametrize("shape", [(20, 30, 25), (130, 20, 130)], ids=["small", "large"])
def test_a_request_step_by_step(speaker, shape):
    request = Request(*matrices(*shape), chunk=100, push=3)
    order = list(range(len(request.chunks)))
    random.Random(1).shuffle(order)
    late, early = sorted(order[:5]), order[5:]

    speaker.upload(request, early + early[:3])
    until(lambda: speaker.missing(request) == late)
    reply = speaker.ask(request.control(wire.PULL, count=1))
    assert (reply.type, reply.flags) == (wire.ACK, 0)

    for index in late:
        speaker.send(request.data(index))
    assert sorted(request.check(speaker.receive()) for _ in range(3)) == [0, 1, 2]
    assert speaker.is_ready(request)
    for index in range(0, len(request.expected), 50):
        speaker.pull(request, index, min(50, len(request.expected) - index))

    speaker.send(request.control(wire.DONE))
    until(lambda: not speaker.is_ready(request))
    assert speaker.ask(request.data(0)).type == wire.GONE


def test_sources_with_equal_ids_are_kept_apart(server, speaker):
    first, second = (Request(*matrices(10, 10, 10, seed), chunk=128) for seed in (1, 2))
    second.header = first.header
    with Speaker(server.address) as other:
        other.greet()
        for index in (0, 1):
            speaker.upload(first, [index])
            other.upload(second, [index])
        for who, request in [(speaker, first), (other, second)]:
            until(lambda who=who, request=request: who.is_ready(request))
            who.pull(request, 0, 1)
            who.send(request.control(wire.DONE))
