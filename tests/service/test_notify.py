"""What gpudxd tells systemd: readiness, status, reloads, and that its workers are alive."""

import signal
import time

import pytest
from restart.tenants import MISHAPS, Tenant, ctl, eventually, far_socket, url_of, using
from supervisor import supervise as supervise

WATCHDOG_S = 0.1


def pings(service):
    return service.messages.count("WATCHDOG=1")


def await_pings(service, more):
    goal = pings(service) + more
    service.until(lambda: pings(service) >= goal)


def status(service):
    return [line for line in service.messages if line.startswith("STATUS=")][-1]


def states(service):
    return [line for line in service.messages if line.startswith(("READY", "RELOAD", "STOP"))]


@pytest.mark.parametrize("activate", [True, False], ids=["activated", "own socket"])
def test_it_serves_once_ready_and_says_when_it_stops(supervise, activate):
    service = supervise(activate=activate)
    assert ctl(service, "status")["pid"] == service.pid
    service.stop()
    assert states(service) == ["READY=1", "STOPPING=1"]
    assert pings(service) == 0


def test_without_a_store_it_keeps_nothing_and_tells_tenants_of_a_stop(supervise):
    service = supervise(store_max=0)
    with using(service), Tenant() as tenant:
        rx = tenant.rx()
        service.stop()
        with pytest.raises(OSError, match="stopped"):
            rx.recv()
    assert service.socket.exists(), "the socket is systemd's"


def test_the_status_follows_the_tenants(supervise):
    service = supervise(watchdog_s=WATCHDOG_S)
    with using(service), Tenant() as tenant:
        tenant.rx()
        tenant.rx()
        service.until(lambda: status(service) == "STATUS=Tenants: 1, queues: 2")
        service.restart(signal.SIGKILL)
        service.until(lambda: status(service) == "STATUS=Tenants: 1, queues: 2")
    service.until(lambda: status(service) == "STATUS=Tenants: 0, queues: 0")


@pytest.mark.parametrize("text", ["[daemon]\n", "[nonsense\n"], ids=["good", "bad"])
def test_a_reload_ends_in_readiness(supervise, tmp_path, text):
    config = tmp_path / "gpudxd.conf"
    config.write_text("")
    service = supervise("--config", config)
    config.write_text(text)
    service.send_signal(signal.SIGHUP)
    service.until(lambda: len(states(service)) == 3)
    assert states(service) == ["READY=1", "RELOADING=1", "READY=1"]


def test_the_watchdog_is_fed_only_while_every_worker_answers(supervise, tmp_path):
    stall = tmp_path / "stall"
    service = supervise("--workers", 2, watchdog_s=WATCHDOG_S)
    service.stop()
    service.start(env={**MISHAPS, "STALL_FILE": str(stall)})
    with using(service), Tenant() as tenant, far_socket() as far:
        stuck, free = tenant.rx(), tenant.tx(url_of(far))
        await_pings(service, 3)

        stall.touch()
        try:
            far.sendto(b"stuck", stuck.address())
            eventually(lambda: stall.stat().st_size)
            service.names()
            before = pings(service)
            time.sleep(6 * WATCHDOG_S)
            # The worker may have answered once more before it got stuck.
            assert pings(service) <= before + 1
            free.send(b"the other worker runs")
            assert far.recv(100) == b"the other worker runs"
            assert ctl(service, "status")["workers"] == 2
        finally:
            stall.unlink()
        await_pings(service, 3)
        assert stuck.recv() == b"stuck"


@pytest.mark.soak
def test_without_a_watchdog_an_order_to_a_stuck_worker_ends_the_daemon(supervise, tmp_path):
    stall = tmp_path / "stall"
    service = supervise("--workers", 1)
    service.stop()
    service.start(env={**MISHAPS, "STALL_FILE": str(stall)})
    with using(service), Tenant() as tenant, far_socket() as far:
        stuck = tenant.rx()
        stall.touch()
        far.sendto(b"stuck", stuck.address())
        eventually(lambda: stall.stat().st_size)
        service.send_signal(signal.SIGTERM)
        time.sleep(28)
        assert service.pid
        assert service.wait() == -signal.SIGABRT
        assert "a worker has been stuck for 30 s" in service.log()
        service.start()
        assert stuck.recv() == b"stuck"
