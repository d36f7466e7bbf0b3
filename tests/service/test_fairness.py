"""Beside a flood, a neighbour on the same worker gets on and loses nothing. Nothing is timed."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from restart.tenants import Stream, Tenant, eventually, far_socket, url_of, using

MIN_ROUNDS = 20  # of the flood, while the neighbour works


def send_on_queues(tenant, rounds, count=1, query="?gso=off"):
    with far_socket() as sink:
        queues = [tenant.tx(url_of(sink) + query) for _ in range(count)]
        sent = [0] * count
        for _ in rounds:
            sent = [before + tx.fill() for before, tx in zip(sent, queues, strict=True)]
        for tx, packets in zip(queues, sent, strict=True):
            tx.flush()
            assert (tx.stats().packets, tx.stats().dropped) == (packets, 0)


def ask_for_stats(tenant, rounds):
    rx = tenant.rx()
    for _ in rounds:
        assert rx.stats().packets == 0


def open_and_close(tenant, rounds):
    for _ in rounds:
        tenant.rx().close()


FLOODS = {
    "small packets": send_on_queues,
    "trains": functools.partial(send_on_queues, query=""),
    "16 queues": functools.partial(send_on_queues, count=16),
    "stats calls": ask_for_stats,
    "opens": open_and_close,
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_neighbour_gets_on_and_loses_nothing(start_daemon, flood):
    daemon = start_daemon("--workers", 1)
    stop, done = threading.Event(), []

    def rounds():
        while not stop.is_set():
            yield
            done.append(True)

    with using(daemon), Tenant("flood") as tenant, ThreadPoolExecutor() as pool:
        flooding = pool.submit(FLOODS[flood], tenant, rounds())
        try:
            eventually(lambda: done)
            # It connects, opens, streams, reads its counters and leaves, all within the flood.
            with Stream(daemon, "restart-host", "trains") as neighbour:
                goal = len(done) + MIN_ROUNDS
                time.sleep(0.1)
                eventually(lambda: len(done) >= goal)
                assert neighbour.finish() > 0
            assert not flooding.done()
        finally:
            stop.set()
            flooding.result()
