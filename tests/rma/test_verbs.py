"""The verbs driver on Soft-RoCE. One boot serves all the tests.

The guest is emulated, so only `-m soak` runs the conformance cases that leave a driver alone.
"""

import contextlib
import shlex
import shutil

import pytest
from vm import CUT_LINK, MEND_LINK, Guest, add_soft_roce, why_no_vm

pytestmark = [pytest.mark.compiler, pytest.mark.timeout(900)]
TESTS = "/usr/local/libexec/gpudx-tests"
PROGRAMS = [
    "conformance-rma",
    "verbs-paths",
    "verbs-plain",
    "nic-model.so",
    "cuda-model/libcuda.so.1",
]
LIBRARIES = f"LD_LIBRARY_PATH=/usr/local/lib:{TESTS}/cuda-model"
NIC_DMA_BUF = 1  # of tests/models/nic/nic.h
MODELLED = """
[device a]
driver = verbs
interface = wire0
[device b]
driver = verbs
rdma_device = rxe1
[device absent]
driver = verbs
rdma_device = mlx5_9
[device no-gid]
driver = verbs
gid_index = 200
[user root]
devices = a, b, absent, no-gid
destinations = 192.0.2.0/30
"""
UNMODELLED = """
[device net]
driver = verbs
interface = {interface}
[user root]
devices = net
destinations = 192.0.2.0/30
"""


@pytest.fixture(scope="module")
def guest(prefix):
    if why_no_vm():
        pytest.skip(why_no_vm())
    files = ["bin/gpudxd", "lib/libgpudx.so.0", "lib/gpudx/verbs.so"]
    with Guest() as booted:
        for name in files + [f"libexec/gpudx-tests/{program}" for program in PROGRAMS]:
            copy = booted.share / "local" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(prefix / name, copy)
        booted.run("cp -r local /usr")
        add_soft_roce(booted)
        yield booted


@contextlib.contextmanager
def daemon(guest, name, config, environment):
    """Its socket is /run/NAME. It must exit 0."""
    (guest.share / f"{name}.conf").write_text(config)
    guest.run(
        f"""
        rm -f /run/{name} /run/{name}.status
        (
            {environment} /usr/local/bin/gpudxd --socket /run/{name} --config {name}.conf &
            echo $! >/run/{name}.pid
            wait $! && echo 0 >/run/{name}.status || echo $? >/run/{name}.status
        ) &>/run/{name}.log &
        until [[ -S /run/{name} || -e /run/{name}.status ]]; do sleep 0.1; done
        """
    )
    try:
        yield
    finally:
        status, log = guest.run(
            f"""
            [[ -e /run/{name}.status ]] || kill $(</run/{name}.pid)
            until [[ -s /run/{name}.status ]]; do sleep 0.1; done
            cat /run/{name}.status /run/{name}.log
            """
        ).stdout.split("\n", 1)
        print(log)
    assert status == "0"


def passes(guest, command):
    result = guest.run(f"{command} 2>&1", check=False, timeout=600)
    print(result.stdout)
    return result.returncode == 0 and "[       OK ]" in result.stdout


@pytest.fixture(scope="module")
def modelled(guest):
    """The environment for tenants of a daemon that has the NIC's model."""
    model = "GPUDX_NIC_MODEL=/run/nic"
    with daemon(
        guest, "modelled", MODELLED, f"{model} {LIBRARIES} LD_PRELOAD={TESTS}/nic-model.so"
    ):
        yield f"{model} {LIBRARIES} GPUDX_SOCKET=/run/modelled"


def test_against_plain_verbs(guest, modelled):
    assert passes(guest, f"{modelled} {TESTS}/verbs-plain")


def test_paths_and_their_order(guest, modelled):
    assert passes(guest, f"{modelled} {TESTS}/verbs-paths")


@pytest.fixture(scope="module")
def two_daemons(guest):
    """They have Soft-RoCE as it is."""
    with (
        daemon(guest, "near", UNMODELLED.format(interface="wire0"), LIBRARIES),
        daemon(guest, "far", UNMODELLED.format(interface="wire1"), LIBRARIES),
    ):
        yield "--near /run/near --far /run/far --device net"


def conforms(guest, options, cases):
    link = shlex.join(["--cut", CUT_LINK, "--mend", MEND_LINK])
    command = f"{LIBRARIES} {TESTS}/conformance-rma --percent 1 --rounds 200 --patience 60 {link}"
    return all(passes(guest, f"{command} {options} '{case}'") for case in cases.split())


def some_or_all(cases):
    everything = pytest.param("*", marks=pytest.mark.soak, id="all")
    return pytest.mark.parametrize("cases", [pytest.param(cases, id="some"), everything])


@some_or_all(
    "sizes_* large_* its_own_peer rounds_in_a_window one_word_* revoked_* disconnected_*"
    " peer_killed_* region_freed_* link_cut_*"
)
def test_conformance_in_host_memory(guest, two_daemons, cases):
    assert conforms(guest, two_daemons, cases)


@some_or_all("large_* rounds_in_a_window revoked_* peer_killed_while_receiving region_freed_*")
def test_conformance_in_staged_gpu_memory(guest, two_daemons, cases):
    assert conforms(guest, f"{two_daemons} --queues gpu", cases)


@some_or_all("rounds_in_a_window region_freed_*")
def test_conformance_in_direct_gpu_memory(guest, modelled, cases):
    guest.run(rf"printf '\x{NIC_DMA_BUF:02x}' | dd of=/run/nic conv=notrunc")
    assert conforms(guest, "--near /run/modelled --device a --far-device b --queues gpu", cases)
