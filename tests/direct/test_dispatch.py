"""What is alike for every NIC: the grant, quotas, and kernels that outlive their raw queues."""

import json
import os
import re
import signal
import struct
import subprocess
import urllib.request
from errno import (
    EACCES,
    EBADF,
    ECONNRESET,
    EHOSTUNREACH,
    EKEYREVOKED,
    ENETRESET,
    ENOTCONN,
    EPROTONOSUPPORT,
)

import pytest

pytest.importorskip("prometheus_client")

from rma.test_typed import RANKS, play
from service.config.host import eventually
from service.supervisor import supervise as supervise

MIB = 1 << 20
GRANT = "raw_devices = near, far"
STATE_BYTES, RING_BYTES = 8 * MIB, 2 * MIB
FOREVER, DEFERRED = (struct.pack("=IIqQ", 0, *how, 0) for how in [(0, -1), (2, 0)])
LINK_ENTRIES = 256  # a queue pair that kernels post to has more


def ctl(daemon, *words):
    command = ["gpudxctl", "--socket", daemon.socket, "--json", *words]
    return json.loads(subprocess.check_output(command))


def listed(daemon, what):
    return ctl(daemon, what)[what]


def suspend(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)


@pytest.fixture
def start(nic_daemon, gpu_pair, cuda_model):
    """The model of CUDA runs a stream's kernels only once they are waited for."""

    def start_pair(rules=GRANT, env=None):
        daemon = nic_daemon("mlx5", "gpu", env=cuda_model | (env or {}), rules=rules)
        return daemon, gpu_pair(daemon)

    return start_pair


def test_a_reload_that_withdraws_the_grant_ends_the_queue(start, tmp_path):
    daemon, ask = start(f"{GRANT}\n[daemon]\nmetrics = 127.0.0.1:0")
    url = f"http://{ctl(daemon, 'status')['metrics']}/metrics"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        doorbells = re.findall(r'queue_rma_info{.*doorbell="(\w+)"} 1', response.read().decode())
    assert doorbells == ["gpu", "cpu"]
    assert listed(daemon, "tenants")[0]["gpu_bytes"] == STATE_BYTES + RING_BYTES

    config = tmp_path / "gpudxd.conf"
    config.write_text(config.read_text().replace(GRANT, "raw_devices = far"))
    ctl(daemon, "reload")
    code, sentence = ask("put(8)")
    assert (code, "raw_devices = far" in sentence) == (EACCES, True), sentence
    eventually(lambda: listed(daemon, "tenants")[0]["gpu_bytes"] == STATE_BYTES)
    eventually(lambda: ask("far.status()") == EHOSTUNREACH)
    assert ask("far.words[0]") == 7


def test_rings_count_against_the_quota(start):
    daemon, ask = start(f"{GRANT}\ngpu_memory = 9M")
    near = listed(daemon, "queues")[0]
    assert near["doorbell"] == "gpu"
    assert "raw queues are in host memory: over quota" in near["why"]
    before = listed(daemon, "tenants")[0]
    assert before["gpu_bytes"] == STATE_BYTES
    ask("near.disconnect()")
    assert before["host_bytes"] - listed(daemon, "tenants")[0]["host_bytes"] > 128 << 10


def test_a_queue_suits_the_programs_kernels(start):
    daemon, ask = start()
    without_mlx5, without_efa = 1 << 16, 2 << 16
    for kernels in (1, 2 | without_efa, 2 | without_mlx5):
        assert ask(f"open_for(near, {kernels})") is None
    assert ask("open_for(near, 3)")[0] == EPROTONOSUPPORT
    queues = listed(daemon, "queues")[2:]
    assert [queue["doorbell"] for queue in queues] == ["gpu", "gpu", "cpu"]
    assert "GPUDX_RMA_NICS" in queues[2]["why"]

    old, new = (ask(f"descriptor(near, {version})") for version in (1, 2))
    assert (old[0], new[0], old[1:]) == (1, 2, new[1:])
    assert old[48:] == 16 * [0xFF]
    assert ask("descriptor(near, 3)")[0] == EPROTONOSUPPORT


@pytest.mark.parametrize("env", [{}, {"GPUDX_MODEL_NO_IO_MEMORY": "1"}], ids=["rung", "relayed"])
def test_an_error_ends_a_wait_for_a_signal(start, env):
    """Nobody flushes, so only the waiter can find the completion."""
    _, ask = start(env=env)
    ask("call('rma_drop', far.q, U64(far.mine))")
    ask("near.post(there, 64), call('wait_signal', near.q, U64(near.mine), U64(1), None)")
    ask("synchronize()")
    assert ask("near.status()") == EKEYREVOKED


def test_a_kernel_survives_a_disconnection(start):
    _, ask = start()
    ask("near.put(there, 8), near.disconnect(), synchronize()")
    assert ask("near.status(), far.words[0]") == [EBADF, 7]
    ask("call('rma_recover', near.q, None), far.disconnect(), near.pair(far)")
    assert ask("near.put(near.take(far.export(ALL)), 9), synchronize(), far.words[0]")[2] == 9


def test_a_disconnection_ends_a_flush_that_is_waiting(connectx, gpu_pair, cuda_model):
    """The link is cut, and the NIC would go on trying for longer than the test takes."""
    daemon = connectx("gpu", env=cuda_model)
    ask = gpu_pair(daemon)
    ask("near.open('rma://near', memory=GPU, timeout_ms=20000) and None")
    ask("far.open('rma://far', timeout_ms=20000) and near.pair(far)")
    there = ask("near.take(far.export(ALL))")
    daemon.cut.touch()
    ask(f"near.post({there}, 8), call('rma_flush', near.q, {FOREVER!r})")
    assert ask("while_kernels_spin(near.disconnect), near.status()") == [None, ENOTCONN]

    daemon.cut.unlink()
    ask("call('rma_recover', near.q, None), far.disconnect(), near.pair(far)")
    assert ask("near.put(near.take(far.export(ALL)), 9), synchronize(), far.words[0]")[2] == 9


def test_a_raw_put_leaves_no_add_deferred_at_the_proxy(start):
    """Adds follow a notify that has had no answer to the proxy, and puts do not."""
    daemon, ask = start()
    add = "call('add', near.q, U64(there + 8), U64(1), {!r}), synchronize()".format
    suspend(daemon)
    ask("call('notify', near.q, U64(0), None), " + add(None))
    daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: ask("far.words[1]") == 1)
    ask(add(DEFERRED))
    ask("call('put_value', near.q, U64(there), U64(9), 8, None), synchronize()")
    eventually(lambda: ask("far.words[:2]") == [9, 2])


def test_a_gpu_that_needs_a_flush_gets_the_cpu_doorbell(start):
    daemon, _ = start(env={"GPUDX_MODEL_NEEDS_FLUSH": "1"})
    near = listed(daemon, "queues")[0]
    assert (near["doorbell"], "CPU has flushed" in near["why"]) == ("cpu", True)


def test_a_flush_ends_when_the_daemon_dies(start):
    """The NIC dies with it, so no completion comes, and the flush has no timeout."""
    daemon, ask = start()
    suspend(daemon)
    ask(f"near.post(there, 8), call('rma_flush', near.q, {FOREVER!r})")
    daemon.kill()
    assert ask("synchronize(), near.status()") == [None, ECONNRESET]


def test_typed_transfers_go_over_raw_queues(connectx, cuda_model):
    daemon = connectx("gpu", env=cuda_model)
    sockets = os.pathsep.join(RANKS * [str(daemon.socket)])
    scenes = "one_sided", "everyone_at_once", "bad_places"
    play(daemon.tenant_env | {"GPUDX_SOCKETS": sockets}, "model", "near", *scenes)
    assert daemon.stop() == 0
    assert sum(qp.executed for qp in daemon.events("QP") if qp.entries > LINK_ENTRIES) > 100


def test_a_restart_revokes_raw_queues(connectx, supervise, gpu_pair, cuda_model, tmp_path):
    """The tenant's mappings hold the device's context open, so exiting would not be enough."""
    model = connectx("gpu", env=cuda_model)
    assert model.stop() == 0
    env = model.env | {"GPUDX_MODEL_MAY_LEAK": "1"}
    service = supervise("--config", tmp_path / "gpudxd.conf", env=env)
    service.tenant_env = cuda_model | {"GPUDX_SOCKET": str(service.socket)}
    ask = gpu_pair(service)
    service.restart()
    assert sum(qp.entries > LINK_ENTRIES for qp in model.events("QP")) == 1
    assert ask("put(8)")[0] == ENETRESET

    ask("[(call('queue_reopen', end.q), end.attach()) for end in (near, far)], near.pair(far)")
    assert ask("near.put(near.take(far.export(ALL)), 9), synchronize(), far.words[0]")[2] == 9
