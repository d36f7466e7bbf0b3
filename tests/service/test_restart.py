"""Restarts and crashes under a stand-in for systemd: tenants see a pause, and nothing else.

GPUDX_SEED picks other random moments, and another order for the store's descriptors.
"""

import contextlib
import ctypes
import errno
import os
import random
import shutil
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL, SIGTERM

import pytest
from restart.tenants import (
    ANY_PORT,
    DEADLINE_S,
    MISHAPS,
    PATIENCE_NS,
    PROGRAMS,
    Stream,
    Tenant,
    ctl,
    eventually,
    far_socket,
    url_of,
    using,
)
from supervisor import supervise as supervise

SEED = int(os.environ.get("GPUDX_SEED", "1"))
UDP_SEGMENT, SO_MEMINFO = 103, 55
CLONE_NEWNET = 0x40000000
COUNTS = ("tenants", "queues", "regions", "host_bytes", "gpu_bytes")

both_signals = pytest.mark.parametrize("number", [SIGKILL, SIGTERM], ids=["kill", "term"])


@pytest.fixture
def start(supervise):
    """Starts a service for the test's tenants, which must leave nothing behind."""
    with contextlib.ExitStack() as stack:

        def start_one(**options):
            service = supervise("--workers", 2, seed=SEED, **options)
            stack.enter_context(using(service))
            stack.callback(assert_nothing_is_left, service)
            return service

        yield start_one


@pytest.fixture
def service(start):
    return start()


@pytest.fixture
def far():
    with far_socket() as far:
        yield far


def usage(service):
    status = ctl(service, "status")
    return {key: status[key] for key in COUNTS}


def tenants_names(service):
    return [name for name in service.names() if name[0] not in "sl"]


def assert_nothing_is_left(service):
    if not service.pid:
        service.start()
    eventually(lambda: not any(usage(service).values()))
    service.until(lambda: not tenants_names(service))


def end_at_random(service, times, longest_s=0.008):
    """Every fifth daemon is killed while it starts, and so perhaps while it restores."""
    choose = random.Random(SEED)
    for i in range(times):
        time.sleep(choose.uniform(0, longest_s))
        service.stop(choose.choice([SIGKILL, SIGKILL, SIGTERM]))
        if i % 5 == 0:
            service.start(wait=False)
            time.sleep(choose.uniform(0, longest_s))
            service.stop(SIGKILL)
        service.start()


def start_doomed(service, count, calls):
    service.start(wait=False, env={**MISHAPS, "KILL_AFTER": f"{count} {calls}"})


def numbered(number, size=100):
    return struct.pack("I", number).ljust(size, bytes([number % 251]))


# Traffic


@pytest.mark.parametrize(
    "streams",
    [
        ["", "trains"],
        ["apart poll", "trains apart hold"],
        ["slow", "trains slow"],
        ["lockstep", "lockstep poll apart", "hold"],
    ],
    ids=lambda streams: "; ".join(words or "plain" for words in streams),
)
def test_streams_go_through_random_ends(service, streams):
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(Stream(service, "restart-host", *words.split()))
            for words in streams
        ]
        end_at_random(service, 60)
        for stream in running:
            assert stream.finish() > 1


@pytest.mark.parametrize("call", ["recvmmsg", "sendmmsg"])
@pytest.mark.parametrize("words", ["apart", "trains", "lockstep poll"])
def test_a_kill_as_the_kernel_returns_loses_and_repeats_nothing(service, call, words):
    with Stream(service, "restart-host", *words.split()) as stream:
        service.stop()
        for count in [1, 1, 1, 2, 3, 1, 5, 2, 8, 1, 13, 1]:
            start_doomed(service, count, call)
            assert service.wait() == -SIGKILL
        service.start()
        assert stream.finish() > 12


def fill_of(fd):
    with socket.socket(fileno=os.dup(fd)) as stored:
        used, room = struct.unpack("II", stored.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 8))
    return used / room


@pytest.mark.parametrize("train", [1, 8])
def test_what_a_full_ring_sheds_is_counted_through_kills(service, far, train):
    size, sent, kills = 8000, 0, 0
    far.setsockopt(socket.SOL_UDP, UDP_SEGMENT, size)
    with Tenant() as tenant:
        rx = tenant.rx()

        while not rx.stats().ring_full or kills < 5:
            service.stop(SIGKILL)
            # A little over the half from which the daemon sheds, so the kernel itself drops none.
            while fill_of(*service.descriptors(f"d{rx.info().id}")) < 0.55:
                for _ in range(max(1, rx.info().burst_bytes // 32 // size // train)):
                    data = b"".join(numbered(sent + i, size) for i in range(train))
                    far.sendto(data, rx.address())
                    sent += train
            kills += 1
            start_doomed(service, 1, "recvmmsg")
            assert service.wait() == -SIGKILL
            service.start()

        found = []
        eventually(lambda: found.extend(rx.drain()) or len(found) + rx.stats().dropped >= sent)
        stats, numbers = rx.stats(), [struct.unpack_from("I", data)[0] for data in found]
        assert (stats.packets, stats.ring_full) == (len(found), sent - len(found))
        assert numbers == sorted(set(numbers))
        assert found == [numbered(number, size) for number in numbers]


def test_packets_that_come_while_no_daemon_runs_wake_their_readers(service, far):
    with Tenant() as tenant, ThreadPoolExecutor() as pool:
        rx, tx = tenant.rx(), tenant.tx(url_of(far))
        for number in (SIGKILL, SIGTERM):
            sleeper = pool.submit(rx.recv, 2 * PATIENCE_NS)
            service.stop(number)
            far.sendto(b"in", rx.address())
            tx.send(b"out")
            service.start()
            assert sleeper.result(DEADLINE_S) == b"in"
            assert far.recv(100) == b"out"


@both_signals
def test_a_shared_port_keeps_its_flows_and_takes_another_queue(service, number):
    with Tenant() as tenant, contextlib.ExitStack() as stack:
        first = tenant.rx(f"{ANY_PORT}?share=on")
        url = f"udp://127.0.0.1:{first.address()[1]}"
        queues = [first, tenant.rx(f"{url}?share=on")]
        senders = [stack.enter_context(far_socket()) for _ in range(32)]

        def send():
            for i, sender in enumerate(senders):
                sender.sendto(numbered(i), first.address())

        def received(total):
            eventually(lambda: sum(rx.stats().packets for rx in queues) == total)
            found = [[] for _ in queues]
            while sum(map(len, found)) < len(senders):
                found = [old + rx.drain() for old, rx in zip(found, queues, strict=True)]
            return found

        send()
        before = received(32)
        service.stop(number)
        send()
        service.start()
        assert received(64) == before
        assert all(before)

        tenant.rx(f"{url}?share=on")
        with pytest.raises(OSError, match=rf"\[Errno {errno.EADDRINUSE}\]"):
            tenant.rx(url)


@both_signals
def test_a_from_queue_keeps_its_port_and_its_worker(service, far, number):
    with Tenant() as tenant:
        rx, closed = tenant.rx(), tenant.rx()
        pairs = [(tenant.tx(url_of(far), source), source.address()) for source in (rx, closed)]
        closed.close()
        before = ctl(service, "queues")
        service.restart(number)
        after = ctl(service, "queues")
        assert after["queues"][0]["worker"] == after["queues"][1]["worker"]
        for queue in before["queues"] + after["queues"]:
            del queue["worker"]
        assert after == before

        pairs.append((tenant.tx(url_of(far), rx), rx.address()))
        for tx, address in pairs:
            tx.send(b"hello")
            assert far.recvfrom(100) == (b"hello", address)


@pytest.fixture
def own_network():
    """For this thread, and for the processes that it starts."""
    libc = ctypes.CDLL(None)
    if not shutil.which("ip"):
        pytest.skip("it needs the program ip")
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) < 0:
            pytest.skip("a network namespace needs root")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up", "multicast", "on"], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def test_multicast_groups_stay_joined(own_network, service, far):
    group = ("239.1.2.3", 4991)
    far.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
    with Tenant() as tenant:
        url = "udp://{}:{}?iface=lo".format(*group)
        listeners, tx = [tenant.rx(url), tenant.rx(url)], tenant.tx(url)
        for number in (SIGKILL, SIGTERM):
            service.stop(number)
            far.sendto(b"while down", group)
            service.start()
            tx.send(b"afterwards")
            for rx in listeners:
                assert [rx.recv(), rx.recv()] == [b"while down", b"afterwards"]


# Regions


@both_signals
def test_regions_keep_their_contents_and_their_accounts(service, number):
    contents = random.Random(SEED).randbytes(1 << 20)
    with Tenant("it's mine") as tenant:
        regions = [tenant.region(len(contents)) for _ in range(3)]
        regions[0].data.raw = contents
        regions.pop().close()
        before, [was] = usage(service), ctl(service, "tenants")["tenants"]
        service.restart(number)
        [now] = ctl(service, "tenants")["tenants"]
        assert now.pop("age_s") >= was.pop("age_s")
        assert (usage(service), now) == (before, was)
        assert (before["regions"], before["host_bytes"]) == (2, 2 << 20)
        assert regions[0].data.raw == contents
        regions.pop().close()
        assert usage(service)["host_bytes"] == 1 << 20


@pytest.mark.parametrize("gpu", ["model", pytest.param("real", marks=pytest.mark.gpu)])
def test_a_resident_kernel_and_its_region_go_through_random_ends(start, gpu):
    on_model = gpu == "model"
    if not on_model and not (PROGRAMS / "restart-gpu").exists():
        pytest.skip("built without nvcc")
    service = start(env={"LD_LIBRARY_PATH": str(PROGRAMS / "cuda-model")} if on_model else {})
    with Stream(service, "restart-gpu-model" if on_model else "restart-gpu") as stream:
        end_at_random(service, 25)
        assert stream.finish() > 1


# Control calls


def visit(ids):
    """Every kind of call that a tenant makes."""
    with Tenant() as tenant, far_socket() as far:
        rx = tenant.rx()
        tx = tenant.tx(url_of(far), rx)
        region = tenant.region(4096)
        ids += [rx.info().id, tx.info().id]
        far.sendto(b"ping", rx.address())
        tx.send(rx.recv())
        assert far.recv(100) == b"ping"
        assert rx.stats().packets == 1
        region.close()
        url = "udp://{}:{}".format(*rx.address())
        rx.close()
        tx.send(b"it keeps the port")
        assert far.recv(100) == b"it keeps the port"
        tx.close()
        ids.append(tenant.rx(url).info().id)


def test_calls_go_through_random_ends_and_ids_are_never_reused(service):
    ids, stop = [], threading.Event()

    def hammer():
        while not stop.is_set():
            visit(ids)

    with ThreadPoolExecutor() as pool:
        hammers = [pool.submit(hammer) for _ in range(2)]
        try:
            end_at_random(service, 60, 0.015)
        finally:
            stop.set()
        for future in hammers:
            future.result()
    assert len(set(ids)) == len(ids) > 0


def test_calls_go_through_a_kill_after_each_message(service):
    """To or from the tenant, or to the store."""
    count, outlived = 0, False
    with ThreadPoolExecutor() as pool:
        while not outlived:
            count += 1
            service.stop(SIGKILL)
            start_doomed(service, count, "sendmsg recvmsg accept4")
            future = pool.submit(visit, [])
            eventually(
                lambda f=future: not service.pid or (f.done() and not tenants_names(service))
            )
            outlived = bool(service.pid)
            service.stop(SIGKILL)
            service.start()
            future.result()
            service.until(lambda: not tenants_names(service))
    assert count > 20


def test_a_retried_call_makes_one_object(service):
    with Tenant() as tenant, ThreadPoolExecutor() as pool:
        for count in range(1, 11):
            service.stop(SIGKILL)
            start_doomed(service, count, "sendmsg recvmsg")
            future = pool.submit(lambda: (tenant.region(4096), tenant.rx()))
            eventually(lambda f=future: not service.pid or f.done())
            service.restart(SIGKILL)
            future.result()
            assert [usage(service)[key] for key in COUNTS[:3]] == [1, count, count]


@both_signals
def test_ids_of_those_who_have_left_are_not_reused(service, number):
    seen = []
    for _ in range(3):
        with Tenant() as tenant:
            seen.append((tenant.rx().info().id, ctl(service, "tenants")["tenants"][-1]["id"]))
        service.until(lambda: not tenants_names(service))
        service.restart(number)
    assert seen == [(1, 1), (2, 2), (3, 3)]


# Leaving


@both_signals
def test_a_tenant_that_dies_while_no_daemon_runs_is_cleaned_up(service, number):
    with Stream(service, "restart-host"):
        url = ctl(service, "queues")["queues"][0]["url"]
        service.stop(number)
    assert tenants_names(service)
    service.start()
    assert_nothing_is_left(service)
    with Tenant() as tenant:
        tenant.rx(url)


@pytest.mark.parametrize("close_delay_s", [0, 0.005], ids=["systemd 252", "systemd 254"])
def test_a_port_can_be_opened_again_at_once(start, close_delay_s):
    service = start(close_delay_s=close_delay_s)
    with Tenant() as tenant:
        rx = tenant.rx()
        url = "udp://{}:{}".format(*rx.address())
        for i in range(20):
            if i % 5 == 0:
                service.restart(SIGKILL)
            rx.close()
            rx = tenant.rx(url)


def test_an_eviction_holds_through_a_restart(service):
    with Tenant() as tenant:
        rx = tenant.rx()
        service.restart(SIGKILL)
        ctl(service, "evict", ctl(service, "tenants")["tenants"][0]["id"])
        service.restart(SIGKILL)
        with pytest.raises(ConnectionAbortedError):
            rx.recv()
        assert_nothing_is_left(service)


def test_a_real_stop_ends_every_wait(service):
    with Tenant() as tenant:
        rx = tenant.rx()
        service.stop()
        service.release_store()
        with pytest.raises(OSError, match=rf"Errno ({errno.ESHUTDOWN}|{errno.ECONNRESET})"):
            rx.recv()


def test_without_a_socket_unit_its_own_listener_is_kept(start):
    service = start(activate=False)
    with Tenant() as tenant, ThreadPoolExecutor() as pool:
        rx = tenant.rx()
        for number in (SIGKILL, SIGTERM):
            service.stop(number)
            visitor = pool.submit(visit, [])
            time.sleep(0.02)
            service.start()
            visitor.result()
            assert rx.stats().packets == 0


def test_a_full_store_refuses_what_it_could_not_keep(start, far):
    service = start(store_max=24)
    with Tenant() as tenant:
        queues, regions = [], []
        for make, made in ((tenant.rx, queues), (lambda: tenant.region(4096), regions)):
            with pytest.raises(OSError, match=rf"\[Errno {errno.EDQUOT}\]"):
                for _ in range(24):
                    made.append(make())
        service.restart(SIGKILL)
        with pytest.raises(OSError, match=rf"\[Errno {errno.EDQUOT}\]"):
            tenant.rx()
        queues.pop().close()
        queues.append(tenant.rx())
        for rx in queues:
            far.sendto(b"kept", rx.address())
            assert rx.recv() == b"kept"
        for rx in queues:
            rx.close()


# Damage. A record has 8 bytes of magic, a version, a length, a checksum, facts, and live progress.

VERSION, LENGTH, FACTS, LIVE = 8, 12, 24, 2048


def rewritten(change):
    def damage(service, name):
        [old] = service.descriptors(name)
        new = os.memfd_create("damaged")
        os.write(new, change(os.pread(old, 1 << 20, 0)))
        service.remove(name)
        service.add(name, new)

    return damage


def overwritten(offset, new):
    return rewritten(lambda old: old[:offset] + new + old[offset + len(new) :])


def missing(service, name):
    assert service.descriptors(name)
    service.remove(name)


def not_what_it_was(service, name):
    missing(service, name)
    service.add(name, os.open(os.devnull, os.O_RDWR))


DAMAGE = {
    "no magic": ("q", overwritten(0, b"?")),
    "newer version": ("q", overwritten(VERSION, struct.pack("I", 1000))),
    "wrong length": ("q", overwritten(LENGTH, b"\xff" * 4)),
    "changed facts": ("q", overwritten(FACTS + 3, b"\x7f")),
    "progress of zeros": ("q", overwritten(LIVE, bytes(512))),
    "progress of ones": ("q", overwritten(LIVE, b"\xff" * 512)),
    "empty record": ("q", rewritten(lambda old: b"")),
    "truncated record": ("q", rewritten(lambda old: old[: LIVE + 8])),
    "no record": ("q", missing),
    "no bell": ("b", missing),
    "no socket": ("d", missing),
    "record is a device": ("q", not_what_it_was),
    "socket is a device": ("d", not_what_it_was),
}


def assert_ended(call, *args):
    with pytest.raises(OSError, match=rf"\[Errno {errno.ENETRESET}\].*gpudx_queue_reopen"):
        call(*args)


def assert_passes(far, rx, tx):
    far.sendto(b"in", rx.address())
    assert rx.recv() == b"in"
    tx.send(b"out")
    assert far.recv(100) == b"out"


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_ends_only_its_queues_and_they_reopen(service, far, how):
    letter, damage = DAMAGE[how]
    with Tenant() as tenant, ThreadPoolExecutor() as pool:
        rx, tx = tenant.rx(), tenant.tx(url_of(far))
        answers, address = tenant.tx(url_of(far), rx), rx.address()
        whole = tenant.rx(), tenant.tx(url_of(far))
        sleeper = pool.submit(rx.recv, 2 * PATIENCE_NS)
        service.stop(SIGKILL)
        for queue in (rx, tx):
            damage(service, f"{letter}{queue.info().id}")
        service.start()

        assert_ended(sleeper.result, DEADLINE_S)
        assert_ended(tx.send, b"lost")
        assert_ended(answers.send, b"lost")
        assert_passes(far, *whole)
        assert usage(service)["queues"] == 2

        for queue in (rx, tx, answers):
            queue.reopen()
        service.restart(SIGKILL)
        assert rx.address() == address
        assert_passes(far, rx, tx)
        answers.send(b"from the same port")
        assert far.recvfrom(100) == (b"from the same port", address)


def test_a_reopening_that_fails_can_be_tried_again(service, far):
    with Tenant() as tenant:
        rx, tx = tenant.rx(), tenant.tx(url_of(far))
        with pytest.raises(OSError, match=rf"\[Errno {errno.EINVAL}\]"):
            rx.reopen()
        service.stop()
        missing(service, f"d{rx.info().id}")
        with socket.socket(type=socket.SOCK_DGRAM) as squatter:
            squatter.bind(rx.address())
            service.start()
            with pytest.raises(OSError, match="is in use"):
                rx.reopen()
            assert_ended(rx.recv)
        rx.reopen()
        assert_passes(far, rx, tx)


def test_a_queue_without_its_ring_frees_its_port_and_harms_no_other(service, far):
    with Tenant() as tenant:
        lost, whole = tenant.rx(), (tenant.rx(), tenant.tx(url_of(far)))
        service.stop()
        missing(service, f"m{lost.info().id}")
        service.start()
        assert_passes(far, *whole)
        tenant.rx("udp://{}:{}".format(*lost.address()))


@pytest.mark.parametrize("name", ["t1", "c1"])
def test_a_tenant_that_cannot_be_resumed_is_told_and_the_others_go_on(service, far, name):
    with Tenant() as lost, Tenant() as tenant:
        rx, whole = lost.rx(), (tenant.rx(), tenant.tx(url_of(far)))
        lost.region(4096)
        service.stop(SIGKILL)
        missing(service, name)
        service.start()
        with pytest.raises(OSError, match=rf"Errno ({errno.ENETRESET}|{errno.ECONNRESET})"):
            rx.recv()
        with pytest.raises(ConnectionResetError):
            rx.stats()
        assert_passes(far, *whole)
        assert [usage(service)[key] for key in COUNTS[:3]] == [1, 2, 0]


def test_ids_go_on_rising_without_the_daemons_record(service):
    with Tenant() as tenant:
        first = tenant.rx()
        service.stop(SIGKILL)
        overwritten(0, b"?")(service, "s1")
        service.start()
        assert tenant.rx().info().id > first.info().id
        assert service.names().count("s1") == 1


def test_unknown_names_are_removed(service):
    before = service.names()
    service.stop()
    for name in ("stored", "x1", "q", "q01", "t7", "m9", "from a newer version"):
        service.add(name, os.memfd_create("unknown"))
    service.start()
    assert service.names() == before
