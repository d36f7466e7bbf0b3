"""The real module in a guest, on model boards. After each test, no DMA has gone astray."""

import array
import contextlib
import json
import re
import shutil
import subprocess
import time

import pytest
from pci_guest import DRIVER, ROOT, Machine
from vm import why_no_vm
from vm.headers import build_module, default_version, unpack_headers
from vm.image import ENV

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
FILES = [
    *("bin/gpudxd", "bin/gpudx", "lib/libgpudx.so.0", "lib/gpudx/litepcie.so"),
    *("libexec/gpudx-tests/vm-module", "libexec/gpudx-tests/cuda-model/libcuda.so.1"),
    "lib/udev/rules.d/70-gpudxd.rules",
]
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
    """Each CPU keeps part of these counts to itself, for up to a second, unless it is asked."""
    script = "echo 1 >/proc/sys/vm/stat_refresh; grep foll_pin /proc/vmstat"
    counts = dict(map(str.split, machine.guest.run(script).stdout.splitlines()))
    return int(counts["nr_foll_pin_acquired"]) - int(counts["nr_foll_pin_released"])


def dma_bufs(machine):
    """How many there are, and how many attachments they have."""
    table = machine.guest.run("cat /sys/kernel/debug/dma_buf/bufinfo").stdout
    attached = re.findall(r"Total (\d+) devices", table)
    return len(attached), sum(map(int, attached))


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
    """The boards run between any two commands, and a loop would move many buffers meanwhile."""
    before = board.tell()
    board.machine.guest.run("sleep 0.1")
    assert board.tell() == before


def test_dkms_builds_it_without_warnings_for_the_distributions_kernel(tmp_path):
    dkms = ROOT / "build/unpacked/dkms/usr/sbin/dkms"
    if why_no_vm() or not dkms.exists():
        pytest.skip(why_no_vm() or "no dkms: `scripts/test fpga` gets it")
    version = default_version()
    conf = shutil.copytree(ROOT / "kernel", tmp_path / f"{DRIVER}-1") / "dkms.conf"
    conf.write_text(conf.read_text().replace("#MODULE_VERSION#", "1"))

    # The headers' own Makefile looks for them in /usr/src.
    sources, kernel, tree = unpack_headers(version), tmp_path / "kernel", tmp_path / "dkms"
    (makefile,) = sources.glob("linux-headers-*-common/Makefile")
    headers = sources / f"linux-headers-{version}"
    kernel.mkdir()
    tree.mkdir()
    for name in ".config", "include":
        (kernel / name).symlink_to(headers / name)
    flags = "CONFIG_DEBUG_INFO_BTF_MODULES= W=1 KCFLAGS=-Werror"
    (kernel / "Makefile").write_text(
        f"modules clean:\n\tmake -C {headers} -f {makefile} {flags} $@\n"
    )

    command = [dkms, "build", f"{DRIVER}/1", "-k", version, "-j", "2", "--kernelsourcedir", kernel]
    command += ["--sourcetree", tmp_path, "--dkmstree", tree]
    done = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=500)
    logs = [path.read_text() for path in tree.glob("*/1/build/make.log")]
    assert done.returncode == 0, (done.stdout, done.stderr, logs)
    (module,) = tree.glob(f"*/1/{version}/*/module/{DRIVER}.ko")
    assert f"vermagic={version} ".encode() in module.read_bytes()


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
        ("full", "identity", "streams_p*", 2, 2),
        ("renamed", "DMA", "streams_pages", 1, 2),
        ("basic", "identity", "streams_own", 1, 1),
        ("basic", "DMA", "streams_peer", 1, 1),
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
    assert dma_bufs(machine) == (0, 0)
    assert pinned_pages(machine) == pins


def test_a_32_bit_board_refuses_memory_that_it_cannot_reach(machine):
    run(machine.boards["basic"].bind("identity"), "too_high")


def test_a_loop_of_scattered_pages_runs_if_the_table_holds_it(machine):
    run(machine.boards["full"].bind("identity"), "scattered")


def test_wrong_requests_and_wrong_maps_are_refused(machine):
    run(machine.boards["full"].bind(), "guards_*", 4)


def test_msi_x_is_not_used_where_its_address_is_over_32_bits(machine):
    board = machine.boards["full"].bind()
    board.tell("high", 1)
    try:
        run(board, "is_left_to_poll")
    finally:
        board.tell("high", 0)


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
    wait_for_data(board, 0)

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


# As the unit runs it: as its own user, and with no capability.
START_DAEMON = """
export LD_LIBRARY_PATH=/opt/libexec/gpudx-tests/cuda-model
export GPUDX_MODEL_EXPORTER=${exporter:-/dev/exporter}
rm -f /run/gpudx/socket
ulimit -l unlimited
setpriv --reuid gpudxd --regid nogroup --clear-groups \
    /opt/bin/gpudxd --socket /run/gpudx/socket --config gpudxd.conf --workers 1 &>>daemon.log &
echo $! >/run/daemon
until [[ -S /run/gpudx/socket ]]; do kill -0 $! || { cat daemon.log; false; }; sleep 0.05; done
"""
TENANT = (
    "GPUDX_SOCKET=/run/gpudx/socket LD_LIBRARY_PATH=/opt/libexec/gpudx-tests/cuda-model"
    " GPUDX_MODEL_EXPORTER=/dev/exporter /opt/bin/gpudx"
)
RING_BYTES = 1 << 20
SELFTEST = f"--json --ring {RING_BYTES} --idle 120"


def kill(machine, name):
    """Returns once the process has closed its files."""
    machine.guest.run(f"""
        process=$(</run/{name})
        kill -KILL $process
        while [[ -e /proc/$process ]]; do sleep 0.05; done
    """)


@contextlib.contextmanager
def paused(machine, name):
    """Its queues stay as they are, in mid-stream, and the guest's one CPU is left to others."""
    machine.guest.run(f"kill -STOP $(</run/{name})")
    try:
        yield
    finally:
        machine.guest.run(f"kill -CONT $(</run/{name})")


@pytest.fixture(scope="module")
def service(booted):
    """The udev rule alone gives the daemon its nodes."""
    config = "[user root]\ndevices = basic, quad, full, stock\n"
    for name in "basic", "quad", "full", "stock":
        config += f"[device {name}]\ndriver = litepcie\nmap = /share/{name}.csv\n"
        config += f"pci = {booted.boards[name].address}\nrelease = 2026.08\n"
    (booted.guest.share / "gpudxd.conf").write_text(f"{config}stock = /dev/litepcie0\n")
    for name, domain in ("basic", "identity"), ("quad", "DMA"), ("full", "DMA"):
        booted.boards[name].bind(domain)
    booted.guest.run(f"""
        echo gpudxd:x:900:65534::/:/usr/sbin/nologin >>/etc/passwd
        install -d -o gpudxd /run/gpudx
        rm -r /usr/lib/udev
        install -Dt /etc/udev/rules.d /opt/lib/udev/rules.d/*
        for node in /sys/class/{DRIVER}/*; do udevadm test $node; done
        {START_DAEMON}
    """)
    yield
    print((booted.guest.share / "daemon.log").read_text())


def selftest(machine, channel, memory):
    """Returns the path that the data took."""
    command = f"{TENANT} selftest fpga://{channel} --memory {memory} --packets 80 {SELFTEST}"
    report = json.loads(machine.guest.run(command).stdout)
    assert (report["passed"], report["packets"], report["memory"]) == (True, 80, memory)
    return report["data"], report.get("why", "")


def wait_for_data(board, size=200_000):
    written = board.tell()["written"]
    wait_for(lambda: board.tell()["written"] > written + size)


def start_tenant(board, channel, memory, name):
    """Starts a self-test that runs until it is stopped. The board must otherwise be at rest."""
    command = f"selftest fpga://{board.name}/{channel} --memory {memory} --seconds 600 {SELFTEST}"
    board.machine.guest.run(f"""
        rm -f {name}.json
        {TENANT} {command} >{name}.json 2>{name}.log &
        echo $! >/run/{name}
    """)
    wait_for_data(board)


def report_of(machine, name):
    path = machine.guest.share / f"{name}.json"
    return json.loads(wait_for(lambda: path.read_text().endswith("\n") and path.read_text()))


@pytest.mark.parametrize(
    ("channel", "memory", "data", "why"),
    [
        ("quad/3", "host", "direct", ""),
        ("full/1", "gpu", "direct", ""),
        ("basic/0", "gpu", "staged", "32-bit"),
    ],
)
def test_the_daemon_moves_a_tenants_data(machine, service, channel, memory, data, why):
    path = selftest(machine, channel, memory)
    assert path[0] == data and why in path[1]


def test_a_killed_tenant_and_a_removed_board_harm_no_other(machine, service):
    board, removed = machine.boards["quad"], machine.boards["full"]
    pins = pinned_pages(machine)
    start_tenant(board, 0, "host", "other")
    with paused(machine, "other"):
        start_tenant(board, 1, "gpu", "victim")
        wait_for(lambda: dma_bufs(machine)[1] == 2)
        wait_for_data(board)
        kill(machine, "victim")
        wait_for(lambda: dma_bufs(machine)[1] == 0)

        start_tenant(removed, 0, "gpu", "victim")
        removed.remove()
        before = removed.tell()
        assert "nothing for" not in report_of(machine, "victim")["error"]
    wait_for_data(board)
    machine.guest.run("kill $(</run/other)")
    assert report_of(machine, "other")["passed"]
    assert removed.tell() == before
    wait_for(lambda: (dma_bufs(machine)[1], pinned_pages(machine)) == (0, pins))


def test_a_killed_daemon_leaves_the_board_at_rest(machine, service):
    board, pins = machine.boards["quad"], pinned_pages(machine)
    start_tenant(board, 0, "host", "victim")
    with paused(machine, "victim"):
        machine.guest.run(f"{TENANT} recv fpga://quad/1?mode=loop --out /dev/null &")
        wait_for_data(board, 2 * RING_BYTES)
        kill(machine, "daemon")
        before = board.tell()
        assert pinned_pages(machine) == pins
    machine.guest.run(f"chown gpudxd /dev/udmabuf; exporter=/dev/udmabuf\n{START_DAEMON}")
    assert not report_of(machine, "victim")["passed"]
    assert board.tell() == before
    # The new daemon has the same channel, and its GPU's memory is a udmabuf.
    assert selftest(machine, "quad/0", "gpu")[0] == "direct"


def test_the_daemon_works_on_the_stock_driver(machine, service, stock):
    stock.tell("limit", stock.tell()["written"] + 100 * STOCK_BUFFER)
    machine.guest.run(f"""
        chown gpudxd /dev/litepcie0
        {TENANT} recv fpga://stock/0 --packets 64 --out stock.bin
    """)
    words = array.array("Q", (machine.guest.share / "stock.bin").read_bytes())
    assert words == array.array("Q", range(64 * STOCK_BUFFER // 8))


@pytest.mark.soak
def test_the_daemon_outlives_a_board_that_the_stock_driver_had(machine, service, stock):
    (machine.guest.share / "zeros").write_bytes(bytes(1000 * STOCK_BUFFER))
    read = stock.tell("limit", 2**64 - 1)["read"]
    machine.guest.run(f"""
        chown gpudxd /dev/litepcie0
        {TENANT} send zeros fpga://stock/0 --raw 8192 --rate 1Mbit &>sender.log &
        echo $! >/run/sender
    """)
    wait_for(lambda: stock.tell()["read"] > read + 1_000_000)
    stock.remove()
    machine.guest.until("[[ ! -e /proc/$(</run/sender) ]]")
    assert selftest(machine, "quad/0", "host")[0] == "direct"
