"""Fan-out between users, under policy, and over a restart."""

import signal
from errno import EACCES, EADDRINUSE, ENETRESET

import pytest

pytest.importorskip("prometheus_client")

from service.config.host import ALICE, BOB, eventually, host_fixture, ip  # noqa: F401
from service.restart.tenants import ANY_PORT, Tenant, far_socket, using
from service.supervisor import supervise as supervise

HERE = ("127.0.0.1", 5000)
URL = "udp://127.0.0.1:5000?fanout="


def config(alice, bob):
    return f"[user {ALICE}]\n{alice}\n[user {BOB}]\n{bob}\n"


def assert_all_receive(takers, size, to=HERE):
    with far_socket() as far:
        far.sendto(bytes(size), to)
    assert [actor.do("recv", queue) for actor, queue in takers] == [size] * len(takers)


def test_fanout_on_stays_within_a_user(host):
    host.start(config("", "fanout_ports = any"))
    takers = [(a, a.do("rx", URL + "on")) for a in (host.tenant(ALICE), host.tenant(ALICE))]
    for value in ("on", "all"):
        assert "another user" in host.tenant(BOB).fails(EADDRINUSE, "rx", URL + value)
    assert_all_receive(takers, 10)


def test_policy_says_who_takes_a_stream_with_other_users(host):
    host.start(config("fanout_ports = 5000", ""))
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    first = alice.do("rx", URL + "all")
    assert "the default, fanout_ports = none" in bob.fails(EACCES, "rx", URL + "ALL")
    assert "must say the same" in bob.fails(EADDRINUSE, "rx", URL + "on")

    host.reload(config("fanout_ports = 5000", "fanout_ports = 4000-6000"))
    second = bob.do("rx", URL + "all")
    assert_all_receive([(alice, first), (bob, second)], 10)

    host.reload(config("fanout_ports = none", "fanout_ports = 4000-6000"))
    assert_all_receive([(bob, second)], 20)
    alice.fails(EACCES, "recv", first)
    assert alice.do("packets", first) == 1


def test_what_waits_at_closing_is_counted(host):
    host.start(config("", ""), "--metrics", "127.0.0.1:0")
    alice = host.tenant(ALICE)
    queues = [alice.do("rx", URL + "on", 256 << 10) for _ in range(2)]
    witness = alice.do("rx", URL + "on")
    for _ in range(20):
        assert_all_receive([(alice, witness)], 60000)
    for queue in [witness, *queues]:
        alice.do("close", queue)
    labels = {"device": "kernel", "direction": "rx"}
    closed = host.metric("device_dropped_packets_total", cause="closed", **labels)
    assert 0 < closed == 3 * 20 - host.metric("device_packets_total", **labels)


def test_users_share_a_group_and_a_slow_one_loses_alone(host):
    ip("link set lo multicast on")
    host.start(config("", ""))
    group, size = ("239.1.2.3", 5000), 60000
    url = "udp://{}:{}?iface=lo".format(*group)
    alice, bob = host.tenant(ALICE), host.tenant(BOB)
    fast, slow = alice.do("rx", url), bob.do("rx", url + "&fanout=all", 256 << 10)
    count = 700  # more than the slow one's ring and half its socket hold
    for _ in range(count):
        assert_all_receive([(alice, fast)], size, group)

    def settled():
        _, queue = host.query("queues")
        return queue["packets"] + queue["dropped"] == count

    assert_all_receive([(alice, fast)], 1, group)
    count += 1
    while bob.do("recv", slow) == size:
        pass
    eventually(settled)
    assert [queue["dropped"] > 0 for queue in host.query("queues")] == [False, True]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_takers_reopen_after_a_restart(supervise, number):
    service = supervise("--workers", 2)
    with using(service), Tenant() as one, Tenant() as other, far_socket() as far:
        first = one.rx(ANY_PORT + "?fanout=on")
        address = first.address()
        takers = [other.rx("udp://{}:{}?fanout=on".format(*address)), first]
        far.sendto(b"before", address)
        eventually(lambda: all(rx.stats().packets for rx in takers))
        service.restart(number)
        for rx in takers:
            assert rx.recv() == b"before"
            with pytest.raises(OSError, match="reopen") as ended:
                rx.recv()
            assert ended.value.errno == ENETRESET
            rx.reopen()
        far.sendto(b"after", address)
        assert [rx.recv() for rx in takers] == [b"after", b"after"]
