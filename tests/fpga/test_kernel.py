"""The real module in a guest, on model boards. After each test, no DMA has gone astray."""

import re
import shutil
import subprocess
import time

import pytest
from pci_guest import DRIVER, Machine, our_module
from vm import why_no_vm
from vm.headers import build_module, default_version

pytestmark = [pytest.mark.compiler, pytest.mark.timeout(600)]
# A loop runs for as long as it is let, so these sources are slow.
SLOW = "rate=20000000"
BOARDS = {
    "basic": ("basic", SLOW),
    "quad": ("quad", f"{SLOW},seed=1"),
    "full": ("full", SLOW),
    "renamed": ("renamed", SLOW),
    "spare": ("quad", SLOW),
    "stock": ("basic", "max_payload=512"),
}
FILES = ["libexec/gpudx-tests/vm-module", "lib/libgpudx.so.0"]
STOCK_BUFFER = 8192


@pytest.fixture(scope="module")
def booted(prefix, design):
    if why_no_vm():
        pytest.skip(why_no_vm())
    boards = {name: (design(made), options) for name, (made, options) in BOARDS.items()}
    machine = Machine(prefix, boards)
    try:
        for name in FILES:
            (machine.guest.share / "local" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(prefix / name, machine.guest.share / "local" / name)
        machine.guest.run("cp -r local /opt; ln -s /opt/libexec/gpudx-tests/vm-* /usr/bin")
        yield machine
    finally:
        machine.close()


def pinned_pages(machine):
    counts = dict(
        map(str.split, machine.guest.run("grep foll_pin /proc/vmstat").stdout.splitlines())
    )
    return int(counts["nr_foll_pin_acquired"]) - int(counts["nr_foll_pin_released"])


@pytest.fixture
def machine(booted):
    faults = {name: board.tell()["faults"] for name, board in booted.boards.items()}
    yield booted
    assert booted.complaints() == []
    assert {name: board.tell()["faults"] for name, board in booted.boards.items()} == faults


def case(board, pattern):
    return f"vm-module {board.address} {board.name}.map '{pattern}'"


def run(board, pattern, count=1):
    result = board.machine.guest.run(f"{case(board, pattern)} 2>&1")
    assert f"[  PASSED  ] {count} test" in result.stdout


def interrupt(board, pattern, act):
    """Runs a case, and acts in the middle of its stream."""
    guest = board.machine.guest
    guest.run(f"""
        rm -f /run/status
        (set +e; {case(board, pattern)}; echo $? >/run/status) &>/run/output &
        until [[ -e /run/streaming || -e /run/status ]]; do sleep 0.05; done
        [[ -e /run/streaming ]] || {{ cat /run/output; false; }}
    """)
    try:
        act()
    finally:
        guest.run("""
            rm /run/streaming
            until [[ -s /run/status ]]; do sleep 0.05; done
            cat /run/output
            exit $(</run/status)
        """)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def assert_at_rest(board):
    """Another board's stream shows that time passes."""
    before = board.tell()
    run(board.machine.boards["basic"].bind(), "streams_own")
    assert board.tell() == before


def test_it_builds_without_warnings_for_the_distributions_kernel():
    if why_no_vm():
        pytest.skip(why_no_vm())
    version = default_version()
    assert f"vermagic={version} ".encode() in our_module(version).read_bytes()


def test_it_binds_only_where_it_is_told(machine):
    driver = f"/sys/bus/pci/drivers/{DRIVER}"
    board = machine.boards["quad"].bind()
    found = machine.guest.run(f"""
        echo 10ee 7024 >{driver}/new_id
        echo 10ee 7024 >{driver}/remove_id
        [[ ! -e {machine.boards["stock"].sysfs}/driver ]]
        stat -c '%a %U' /dev/{DRIVER}-{board.address}
    """)
    assert found.stdout == "600 root\n"


@pytest.mark.parametrize(
    ("name", "domain", "pattern", "count", "vectors"),
    [
        ("quad", "DMA", "streams_*", 4, 1),
        ("full", "identity", "streams_*", 4, 2),
        ("renamed", "DMA", "streams_p*", 2, 2),
        ("basic", "identity", "streams_own", 1, 1),
        ("basic", "DMA", "streams_p*", 2, 1),
        ("quad", "DMA", "polled", 1, 0),
    ],
)
def test_data_goes_in_and_out(machine, name, domain, pattern, count, vectors):
    board = machine.boards[name].bind(domain)
    before, pins = board.tell(), pinned_pages(machine)
    run(board, pattern, count)
    after = board.tell()
    assert after["wrong_words"] == before["wrong_words"]
    assert after["read"] - before["read"] == after["written"] - before["written"] > count << 20
    assert (after["interrupts"] > before["interrupts"]) == (vectors > 0)
    assert after["vectors"].bit_count() >= vectors
    assert pinned_pages(machine) == pins


def test_a_32_bit_board_refuses_memory_that_it_cannot_reach(machine):
    run(machine.boards["basic"].bind("identity"), "too_high")


def test_a_loop_of_scattered_pages_runs_if_the_table_holds_it(machine):
    run(machine.boards["full"].bind("identity"), "scattered")


def test_wrong_requests_and_wrong_maps_are_refused(machine):
    run(machine.boards["full"].bind(), "guards_*", 4)


def test_dma_stops_before_memory_goes_and_other_channels_go_on(machine):
    run(machine.boards["quad"].bind(), "ends_*")


def test_a_board_is_removed_in_mid_stream_and_found_again(machine):
    board = machine.boards["full"].bind()

    def remove():
        board.remove()
        assert_at_rest(board)

    interrupt(board, "removed", remove)
    machine.guest.run("echo 1 >/sys/bus/pci/rescan")
    run(board.bind(), "streams_peer")


def test_a_board_that_will_not_stop_keeps_its_pages_until_it_is_stopped_anew(machine):
    board, pins = machine.boards["spare"].bind(), pinned_pages(machine)
    interrupt(board, "loops_until_told", lambda: board.tell("deaf", 1))
    (complaint,) = machine.complaints()
    assert "channel 0 does not stop" in complaint
    assert pinned_pages(machine) == pins + 256
    written = board.tell()["written"]
    wait_for(lambda: board.tell()["written"] > written)

    board.tell("deaf", 0)
    run(board, "configures")
    assert_at_rest(board)


def test_a_board_is_unplugged_in_mid_stream(machine):
    board, pins = machine.boards["spare"].bind(), pinned_pages(machine)
    interrupt(board, "unplugged", lambda: board.tell("vanish"))
    assert pinned_pages(machine) == pins
    board.remove()


@pytest.fixture(scope="module")
def stock(booted, litex, design, tmp_path_factory):
    """LitePCIe's own driver has /dev/litepcie0."""
    software, headers = litex / "litepcie/software", design("basic")
    kbuild = tmp_path_factory.mktemp("stock") / "Kbuild"
    kbuild.write_text("obj-m := litepcie.o\nlitepcie-y := main.o\n")
    files = [*sorted(software.glob("kernel/*.[ch]")), *sorted(headers.glob("*.h")), kbuild]
    module = build_module(booted.version, "litepcie", files)
    shutil.copy(module, booted.guest.share)

    library = software / "user/liblitepcie"
    build = ["gcc", "-O2", "-w", *(f"-I{path}" for path in (headers, software / "kernel", library))]
    build += [software / "user/litepcie_util.c", *library.glob("*.c")]
    subprocess.run([*build, "-o", booted.guest.share / "litepcie_util"], check=True)

    for board in booted.boards.values():
        override = "litepcie" if board.name == "stock" else DRIVER
        booted.guest.run(f"echo {override} >{board.sysfs}/driver_override", check=False)
    booted.guest.run("insmod litepcie.ko; test -c /dev/litepcie0")
    return booted.boards["stock"]


def test_the_stock_driver_passes_its_own_dma_test(machine, stock):
    guest = machine.guest
    assert "gpudx basic design" in guest.run("./litepcie_util info").stdout

    def rows():
        """Each has the buffers received so far, and the errors since the row before."""
        text = (guest.share / "dma_test").read_text()
        return [(int(a), int(b)) for a, b in re.findall(r"\t *(\d+)\t *\d+\t *(\d+)\n", text)]

    def advance(buffers):
        """Loop mode waits for nobody, so the board waits for the emulated guest."""
        stock.tell("limit", start + buffers * STOCK_BUFFER)
        wait_for(lambda: any(received > buffers - 40 for received, _ in rows()))

    start = stock.tell("limit", 0)["written"]
    guest.run(": >dma_test; stdbuf -oL ./litepcie_util -z dma_test &>dma_test & echo $! >/run/pid")
    # It checks nothing in the first 128 laps.
    unchecked = 128 * 256
    for buffers in range(unchecked - 64, unchecked + 600, 128):
        advance(buffers)
    assert {errors for _, errors in rows()} == {0}

    stock.tell("spoil", 1)
    advance(buffers + 128)
    wait_for(lambda: any(errors for _, errors in rows()))
    stock.tell("spoil", 0)
    guest.run("kill $(</run/pid); while [[ -e /proc/$(</run/pid)/fd/3 ]]; do sleep 0.05; done")
    stock.tell("limit", 2**64 - 1)
