"""The litepcie driver, through a real daemon, on host queues."""

import errno
import getpass
import itertools
import os
import random
import re
import subprocess
import time
import urllib.request
from ctypes import byref, c_uint64, memmove
from pathlib import Path

import pytest
from fpga.boards import ENDLESS, READER, REQUIRE_DIRECT, WRITER, Board, Tenant, counter
from fpga.boards import start_boards as start_boards
from service.restart.tenants import (
    PATIENCE_NS,
    Packet,
    check,
    ctl,
    eventually,
    far_socket,
    lib,
    url_of,
)

BUFFER = 8192
RING = 32  # buffers
LAP = 256

# What each release's gateware does.
RELEASES = {
    "2026.08": "",
    "2023.12": "early_reader",
    "2023.04": "early_reader,early_writer",
    "2022.08": "early_reader,early_writer,no_idle_bit,short_status",
}


def refused(code, words):
    return pytest.raises(OSError, match=rf"\[Errno {code}\].*{re.escape(words)}")


def send_counter(tx, sizes, channel=0):
    sent = 0
    for size in sizes:
        tx.send(counter(channel, sent, size))
        sent += size
    return sent


def assert_sunk(board, size, channel=0):
    eventually(lambda: board.stream(channel)["sunk"] == size)
    assert board.stream(channel)["wrong_words"] == 0


def assert_duplex(daemon, board, url="fpga://a/0", channel=0, count=300):
    """Both directions at once, each over several laps of its ring, and past the table's depth."""
    rx, tx = daemon.tenant.rx(url), daemon.tenant.tx(url, slots=16, max_packet=9000)
    draw, sent = random.Random(channel), 0
    for number in range(count):
        size = 64 * draw.randint(1, 140)
        tx.send(counter(channel, sent, size))
        sent += size
        rx.expect([number], channel)
    tx.flush()
    assert_sunk(board, sent, channel)
    assert (tx.stats().bytes, tx.stats().dropped, rx.stats().dropped) == (sent, 0, 0)
    return rx, tx


@pytest.mark.parametrize(
    ("name", "form", "channel", "found"),
    [
        ("basic", "csv", 0, "1 channels, 32-bit addresses, MSI, loopback, buffering\n"),
        ("quad", "json", 3, "4 channels, 64-bit addresses, MSI, loopback, buffering\n"),
        ("full", "csv", 1, "MSI-X, loopback, synchronizer, buffering, monitor\n"),
        ("renamed", "json", 2, "3 channels, 64-bit addresses, multi-vector MSI\n"),
    ],
    ids=["basic", "quad", "full", "renamed"],
)
def test_each_design(start_boards, design, name, form, channel, found):
    names = {"dma_name": "stream", "msi_name": "events"} if name == "renamed" else {}
    board = Board(f"map={design(name)}/csr.csv,seed=1", map=design(name) / f"csr.{form}", **names)
    daemon = start_boards(board)
    for queue in assert_duplex(daemon, board, f"fpga://a/{channel}", channel):
        assert queue.report()["data"] == ("staged" if name == "basic" else "direct")
        queue.close()
    assert found in daemon.log()

    board.allow(WRITER, 20 * BUFFER, channel)
    daemon.tenant.rx(f"fpga://a/{channel}?mode=loop").expect(range(20), channel)


@pytest.mark.parametrize("is_named", [True, False], ids=["named", "unknown"])
@pytest.mark.parametrize("release", RELEASES)
def test_each_release(start_boards, release, is_named):
    board = Board(f"{RELEASES[release]},seed=2", **({"release": release} if is_named else {}))
    assert_duplex(start_boards(board), board)


# An early report comes with no interrupt, so only a queue that is polled would fall for it.
@pytest.mark.parametrize("interrupts", ["on", "off"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_stalled_source_gives_every_whole_buffer_and_no_more(start_boards, release, interrupts):
    board = Board(f"{RELEASES[release]},held", interrupts=interrupts)
    rx = start_boards(board).tenant.rx("fpga://a/0")
    for number in range(3):
        board.allow(WRITER, (number + 1) * BUFFER - 8)
        eventually(lambda n=number: board.stream()["written"] >= (n + 1) * BUFFER - 512)
        with pytest.raises(TimeoutError):
            rx.recv(20_000_000)
        board.allow(WRITER, (number + 1) * BUFFER)
        rx.expect([number])


def test_an_early_writer_is_found_out_though_the_model_gets_no_time(start_boards):
    daemon = start_boards(Board("early_writer,held,threads=0"))
    daemon.tenant.rx("fpga://a/0")
    assert "before 2023.12" in daemon.log()


@pytest.mark.parametrize("words", ["scattered", "scattered,address_bits=32,early_writer"])
def test_pages_that_lie_apart_on_the_bus(start_boards, words):
    board = Board(words)
    daemon = start_boards(board)
    assert_duplex(daemon, board)[0].close()
    board.allow(WRITER, 21 * BUFFER)
    daemon.tenant.rx("fpga://a/0?mode=loop").expect(range(20))


@pytest.mark.parametrize("size", [64, 1000, 65536, 1 << 20])
def test_buffer_sizes(start_boards, size):
    daemon = start_boards(Board("bulk", data_width=64))
    rx = daemon.tenant.rx(f"FPGA://A?Buffer={size}", ring_bytes=2 << 20)
    rx.expect(range(min(600, (8 << 20) // size)), size=size)
    assert rx.report()["url"] == f"fpga://a/0?buffer={size}"


def test_the_status_wraps(start_boards):
    board = Board(f"first_status={2**32 - 100}")
    assert_duplex(start_boards(board), board)


@pytest.mark.parametrize(
    ("words", "size", "lap"),
    [("", 1 << 20, 4), pytest.param("stock", BUFFER, LAP, marks=pytest.mark.soak)],
)
def test_a_loop_wraps(start_boards, words, size, lap):
    board = Board(f"{words},held,stamps", release="2026.08")
    url = f"fpga://a/0?mode=loop&buffer={size}"
    rx = start_boards(board).tenant.rx(url, ring_bytes=max(2 * size, 256 << 10))
    for laps in range(10_000, 80_000, 10_000):
        board.allow(WRITER, laps * lap * size)
        eventually(lambda laps=laps: rx.stats().dropped >= (laps - 2) * lap)
    number = 0
    while number < 70_000 * lap - 1:
        number, data = rx.numbered()
        assert data[:8] == counter(0, number * size, 8)
    assert rx.stats().packets + rx.stats().dropped == 70_000 * lap


@pytest.mark.parametrize("words", ["", "address_bits=32"], ids=["direct", "staged"])
def test_a_slow_reader_holds_the_source_back(start_boards, words):
    board = Board(words)
    rx = start_boards(board).tenant.rx("fpga://a/0")
    held = (RING + (LAP if words else 0)) * BUFFER
    eventually(lambda: board.stream()["written"] == held and rx.stats().packets == RING)
    rx.expect(range(400))
    assert rx.drops() == {}


def test_a_slow_sink_holds_the_sender_back(start_boards):
    board = Board("held")
    tx = start_boards(board).tenant.tx("fpga://a/0", slots=8)
    sent = send_counter(tx, [32768] * 8)
    eventually(lambda: tx.stats().packets == 8)
    assert tx.report()["slots_used"] == 8
    board.allow(READER, ENDLESS)
    tx.flush()
    assert_sunk(board, sent)


def assert_flush_waits_for_the_sink(tenant, board, channel=0):
    """These fit the board's FIFOs, which a close would empty."""
    board.allow(READER, 0, channel)
    tx = tenant.tx(f"fpga://a/{channel}")
    sent = send_counter(tx, [2048] * 3, channel)
    eventually(lambda: tx.stats().packets == 3 and tx.report()["slots_used"] <= 1)
    assert lib().gpudx_flush(tx.handle, c_uint64(30_000_000)) == -errno.ETIMEDOUT
    board.allow(READER, ENDLESS, channel)
    tx.flush()
    tx.close()
    assert_sunk(board, sent, channel)


def test_a_flush_waits_for_the_boards_fifos(start_boards, design):
    board = Board(f"map={design('quad')}/csr.csv")
    assert_flush_waits_for_the_sink(start_boards(board).tenant, board)


def assert_last_marks_each_end(tenant, board):
    before, sizes = board.stream()["marks"], [64, 8192, 4160, 512, 9024]
    for option, marks in ("off", 0), ("on", sum(itertools.accumulate(sizes))):
        tx = tenant.tx(f"fpga://a/0?last={option}")
        assert_sunk(board, send_counter(tx, sizes))
        tx.close()
        assert board.stream()["marks"] - before == marks


def test_last_marks_a_packets_end_and_no_piece_of_it(start_boards):
    board = Board("scattered", release="2026.08")
    tenant = start_boards(board, Board(release="2026.04")).tenant
    assert_last_marks_each_end(tenant, board)
    with refused(errno.EINVAL, "`last` needs a bitstream of LitePCIe 2026.08"):
        tenant.tx("fpga://b/0?last=on")


def test_a_flush_waits_until_a_loop_has_pushed_the_last_packet_out(start_boards):
    board = Board("held", release="2026.08")
    tx = start_boards(board).tenant.tx("fpga://a/0?mode=loop")
    tx.send(bytes(BUFFER))
    eventually(lambda: tx.stats().packets == 1)
    # The first packet goes some 36 buffers ahead. The next silent ones count as underruns.
    for number in range(30, 50):
        board.allow(READER, number * BUFFER)
        eventually(lambda number=number: board.stream()["sunk"] == number * BUFFER)
        if lib().gpudx_flush(tx.handle, c_uint64(10_000_000)) == 0:
            break
    tx.flush()
    assert tx.stats().underrun * BUFFER >= 17 << 10


@pytest.mark.parametrize("words", ["", "stock"])
def test_pps_waits_for_a_pulse_of_its_own(start_boards, design, words):
    board = Board(f"{words},held,pulse,map={design('full')}/csr.csv")
    tenant = start_boards(board).tenant
    rx = tenant.rx("fpga://a/0?pps=on")
    board.allow(WRITER, 4 * BUFFER)
    rx.expect(range(2))
    rx.close()
    board.allow(WRITER, 0)
    rx = tenant.rx("fpga://a/0?pps=on")
    board.allow(WRITER, 4 * BUFFER)
    eventually(lambda: board.stream()["written"] == 4 * BUFFER)
    with pytest.raises(TimeoutError):
        rx.recv(30_000_000)


def test_a_numbered_buffer_is_forwarded_like_any_packet(start_boards):
    tenant = start_boards(Board()).tenant
    rx = tenant.rx("fpga://a/0?buffer=1024")
    rx.expect(range(3), size=1024)
    with far_socket() as far:
        tx, got, reply = tenant.tx(url_of(far)), Packet(), Packet()
        check(lib().gpudx_recv(rx.handle, byref(got), 1, c_uint64(PATIENCE_NS)))
        check(lib().gpudx_reserve(tx.handle, byref(reply), 1, c_uint64(PATIENCE_NS)))
        memmove(reply.data, got.data, got.size)
        reply.size, reply.peer, reply.time_ns = got.size, got.peer, got.time_ns
        check(lib().gpudx_send(tx.handle, byref(reply), 1))
        assert (got.peer.scope, far.recv(2048)) == (3, counter(0, 3 * 1024, 1024))


def test_a_buffer_in_more_pages_than_the_table_holds(start_boards):
    tenant = start_boards(Board("scattered")).tenant
    with refused(errno.E2BIG, "lower `buffer`: a buffer is in more pieces"):
        tenant.rx("fpga://a/0?buffer=1048576", ring_bytes=2 << 20)
    tenant.rx("fpga://a/0?buffer=524288", ring_bytes=2 << 20).expect(range(5), size=524288)


@pytest.mark.parametrize("words", ["", "stock"])
def test_overruns_are_counted_exactly(start_boards, words):
    board = Board(f"held,{words}", release="2026.08")
    rx = start_boards(board).tenant.rx("fpga://a/0?mode=loop")
    board.allow(WRITER, RING * BUFFER)
    eventually(lambda: rx.stats().packets == RING)
    # The buffer that the board is about to write is lost too.
    kept = range(1000 - (LAP - 1), 1000)
    board.allow(WRITER, 1000 * BUFFER)
    eventually(lambda: rx.stats().ring_full == kept[0] - RING)
    rx.expect([*range(RING), *kept])
    assert (rx.drops(), rx.stats().packets) == ({"overrun": kept[0] - RING}, RING + len(kept))


@pytest.mark.parametrize("words", ["", "stock"])
def test_a_racing_source_never_gives_a_torn_buffer(start_boards, words):
    board = Board(f"bulk,hasty,threads=0,{words}", release="2026.08")
    board_buffers = 20_000
    tenant = start_boards(board).tenant
    board.allow(WRITER, board_buffers * BUFFER)
    rx = tenant.rx("fpga://a/0?mode=loop", ring_bytes=16 << 20)
    numbers = [-1]
    while numbers[-1] < board_buffers - 1:
        number, data = rx.numbered()
        assert number > numbers[-1]
        assert data == counter(0, number * BUFFER, BUFFER)
        numbers.append(number)
    assert rx.drops() == {"overrun": board_buffers - len(numbers[1:])}


def test_underruns_are_silent_and_counted_exactly(start_boards):
    size, held = 32768, 8
    tenant = start_boards(Board(release="2026.08")).tenant
    rx = tenant.rx(f"fpga://a/0?loopback=on&buffer={size}")
    tx = tenant.tx(f"fpga://a/0?mode=loop&buffer={size}")
    got = []
    for burst in range(2):
        packets = [counter(1 + burst, i * size, size) for i in range(10)]
        for packet in packets:
            tx.send(packet)
        eventually(lambda burst=burst: tx.stats().packets == 10 * (burst + 1))
        # Over a lap, so that old data would come round again.
        new = [rx.recv() for _ in range(180)]
        assert [data for data in new if any(data)] == packets
        got += new
    first = next(i for i, data in enumerate(got) if any(data))
    silent = len(got) + held - first - 20
    eventually(lambda: tx.stats().underrun == silent)
    assert tx.drops() == {"underrun": silent}


def test_sizes_that_the_engine_cannot_take_are_counted(start_boards):
    board = Board(data_width=128)
    tenant = start_boards(board).tenant
    tx = tenant.tx("fpga://a/0")
    for data in [counter(0, 0, 16), b"", bytes(8), counter(0, 16, 65504), bytes(17)]:
        tx.send(data)
    tx.flush()
    assert_sunk(board, 65520)
    assert (tx.drops(), tx.stats().packets, tx.stats().malformed) == ({"bad_length": 3}, 2, 3)
    tx.close()

    tx = tenant.tx("fpga://a/0?mode=loop")
    tx.send(bytes(4096))
    tx.flush()
    assert tx.drops() == {"bad_length": 1}


def test_bad_urls(start_boards):
    tenant = start_boards(Board()).tenant
    for url, code, words in [
        ("fpga://b/0", errno.ENODEV, "there is no board 'b'"),
        ("fpga://a/1", errno.ENODEV, "channels are 0 to 0, not 1"),
        ("fpga://a/x", errno.EINVAL, "name a channel"),
        ("fpga://a:1", errno.EINVAL, "name a channel"),
        ("fpga://a/0?buffer=0", errno.EINVAL, "a multiple of 64 bytes"),
        ("fpga://a/0?buffer=1000", errno.EINVAL, "a multiple of 64 bytes"),
        ("fpga://a/0?buffer=262144", errno.EINVAL, "ring_bytes must hold two buffers"),
        ("fpga://a/0?mode=fast", errno.EINVAL, "mode is program or loop"),
        ("fpga://a/0?last=on", errno.EINVAL, "has no option 'last'"),
    ]:
        with refused(code, words):
            tenant.rx(url)
    with refused(errno.EINVAL, "max_packet must hold a buffer of 8192 bytes"):
        tenant.tx("fpga://a/0?mode=loop", max_packet=4096)
    tenant.rx("fpga://a/0").expect(range(2))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("map = /csr.csv", "pci = 0000:01:00.0"),
        ("pci = 01:00.0", "map = "),
        ("pci = ../01:00.0\nmap = /csr.csv", "is not a PCI address"),
        ("pci = 01:00.0\nmap = csr.csv", "the whole path"),
        ("pci = 01:00.0\nmap = /csr.csv\nrelease = 2021.12", "2022.08 or later"),
        ("pci = 01:00.0\nmap = /csr.csv\ndata_width = 96", "64, 128, 256 or 512"),
        ("stock = /dev/null\nmap = /csr.csv", "is not a node such as"),
    ],
)
def test_bad_sections(tmp_path, lines, words):
    (tmp_path / "conf").write_text(f"[device a]\ndriver = litepcie\n{lines}\n")
    command = ["gpudxd", "--check", "--config", tmp_path / "conf"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert words in done.stderr


@pytest.mark.parametrize("words", ["", "stock"])
def test_a_stale_map_is_refused_until_it_is_replaced(start_boards, words):
    board = Board(f"{words},held")
    tenant = start_boards(board).tenant
    text = board.map.read_text()
    board.map.write_text(text.replace("config_identifier,", "config_identifier,older "))
    writes = board.counts()["writes"]
    with refused(errno.ENXIO, "the map is stale: it is for 'older "):
        tenant.rx("fpga://a/0")
    board.map.write_text(re.sub(r".*writer_table_level.*\n", "", text))
    with refused(errno.EINVAL, "pcie_dma0_writer_table_level is missing"):
        tenant.rx("fpga://a/0")
    assert board.counts()["writes"] == writes

    board.map.write_text(text)
    board.allow(WRITER, 4 * BUFFER)
    tenant.rx("fpga://a/0").expect(range(3))


@pytest.mark.parametrize("words", ["", "stock"])
def test_a_map_whose_scratch_register_is_none(start_boards, words):
    board = Board(words)
    tenant = start_boards(board).tenant
    text = board.map.read_text()
    (identifier,) = re.findall(r"csr_base,identifier_mem,(\w+)", text)
    wrong = f"ctrl_scratch,{int(identifier, 16) + 4:#x}"
    board.map.write_text(re.sub(r"ctrl_scratch,\w+", wrong, text))
    with refused(errno.ENXIO, "scratch"):
        tenant.rx("fpga://a/0")


def test_an_option_needs_its_block(start_boards, design):
    tenant = start_boards(Board(f"map={design('renamed')}/csr.csv", dma_name="stream")).tenant
    for option, block in ("loopback", "loopback"), ("pps", "synchronizer"):
        with refused(errno.EINVAL, f"channel 0 has no {block}"):
            tenant.rx(f"fpga://a/0?{option}=on")


def test_a_board_that_is_not_bound(start_boards):
    with refused(errno.ENODEV, "there is no /dev/gpudx-litepcie-0000:ff:1f.7: bind the module"):
        start_boards(Board(pci="FF:1F.7")).tenant.rx("fpga://a/0")


def test_a_direction_has_one_queue(start_boards):
    board = Board("channels=2")
    daemon = start_boards(board)
    rx = daemon.tenant.rx("fpga://a/1")
    with Tenant(daemon) as other:
        with refused(errno.EADDRINUSE, "channel 1 has its rx queue already"):
            other.rx("fpga://a/1")
        other.rx("fpga://a/0").expect(range(40), 0)
    rx.expect(range(40), 1)
    tx = daemon.tenant.tx(None, source=rx.handle)
    assert_sunk(board, send_counter(tx, [640], 1), 1)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be a second user")
def test_a_channel_has_one_user(start_boards):
    daemon = start_boards(Board("channels=2"), config="[user nobody]\ndevices = a\n")
    for path in (daemon.socket, *daemon.socket.parents[:2]):
        path.chmod(0o777)
    os.seteuid(65534)
    try:
        other = Tenant(daemon)
    finally:
        os.seteuid(0)
    with other:
        rx = daemon.tenant.rx("fpga://a/0")
        with refused(errno.EADDRINUSE, "another user has channel 0"):
            other.tx("fpga://a/0?loopback=on")
        other.tx("fpga://a/1")
        rx.close()
        other.tx("fpga://a/0")


@pytest.mark.parametrize(
    ("words", "options", "why"),
    [
        ("address_bits=32", "", "the bitstream has 32-bit addresses, and no IOMMU"),
        ("", "?mode=loop", "in loop mode the board never waits"),
        ("stock", "", "the stock driver loops"),
    ],
)
def test_a_staged_queue_says_why(start_boards, words, options, why):
    tenant = start_boards(Board(words)).tenant
    for direction in tenant.rx, tenant.tx:
        with refused(errno.EOPNOTSUPP, why):
            direction(f"fpga://a/0{options}", flags=REQUIRE_DIRECT)
        assert direction(f"fpga://a/0{options}").report()["data"] == "staged"


def test_a_stage_counts_against_the_quota(start_boards):
    rules = f"[user {getpass.getuser()}]\ndevices = a\nhost_memory = 6M\n"
    tenant = start_boards(Board("held,channels=3"), config=rules).tenant
    first = tenant.rx("fpga://a/0?mode=loop&buffer=16384")
    with refused(errno.EDQUOT, "includes a stage: in loop mode"):
        tenant.rx("fpga://a/1?mode=loop")
    tenant.rx("fpga://a/1")
    first.close()
    # It pays for 256 buffers, which leaves room for the next.
    tenant.rx("fpga://a/0?mode=loop&buffer=1024")
    tenant.rx("fpga://a/2?mode=loop")


def send_into_a_loop(tx):
    # The first packet goes some 40 buffers ahead. For each such lead, one piece of each is right.
    for i in range(20):
        tx.send(b"".join(counter(1, (32 + j + i) * BUFFER + 512 * j, 512) for j in range(16)))
    eventually(lambda: tx.stats().packets == 20)


def test_the_stock_driver_sends(start_boards, design):
    board = Board(f"stock,held,map={design('full')}/csr.csv")
    tenant = start_boards(Board(), board).tenant
    with refused(errno.EINVAL, "the stock driver was built for buffer=8192"):
        tenant.rx("fpga://b/1?buffer=4096")
    tx = tenant.tx("fpga://b/1")
    send_into_a_loop(tx)
    board.allow(READER, 80 * BUFFER, 1)
    tx.flush()
    eventually(lambda: board.stream(1)["sunk"] == 80 * BUFFER)
    assert board.stream(1)["wrong_words"] == (80 * BUFFER - 20 * 512) // 8


@pytest.mark.parametrize(
    ("words", "keys", "sleeps"),
    [
        ("interrupts=msi", {}, True),
        ("interrupts=multi", {}, True),
        ("interrupts=msix", {}, True),
        ("no_vectors", {}, False),
        ("", {"interrupts": "off"}, False),
    ],
)
def test_an_idle_queue_sleeps(start_boards, words, keys, sleeps):
    board = Board(f"held,channels=2,{words}", **keys)
    tenant = start_boards(board).tenant
    queues = [tenant.rx(f"fpga://a/{channel}") for channel in range(2)]

    def is_left_alone():
        before = board.counts()["steps"]
        time.sleep(0.03)
        return board.counts()["steps"] - before <= (0 if sleeps else 60)

    for number in range(2):
        for channel, rx in enumerate(queues):
            eventually(is_left_alone)
            board.allow(WRITER, (number + 1) * BUFFER, channel)
            rx.expect([number], channel)
    assert sleeps or board.counts()["interrupts"] == 0


def test_a_buffer_costs_three_writes_and_a_poll_one_read(start_boards):
    board = Board("held,bulk", interrupts="off")
    rx = start_boards(board).tenant.rx("fpga://a/0", ring_bytes=16 << 20)
    board.allow(WRITER, 10 * BUFFER)
    rx.expect(range(10))
    before = board.counts()
    board.allow(WRITER, 1010 * BUFFER)
    rx.expect(range(10, 1010))
    after = board.counts()
    assert after["writes"] - before["writes"] <= 3 * 1010
    assert after["reads"] - before["reads"] <= after["steps"] - before["steps"] + 8


@pytest.mark.parametrize("words", ["", "stock"])
def test_removal_ends_one_boards_queues(start_boards, words):
    board, other = Board(f"held,{words}", release="2026.08"), Board()
    daemon = start_boards(board, other)
    rx, tx = daemon.tenant.rx("fpga://a/0"), daemon.tenant.tx("fpga://a/0")
    board.allow(WRITER, 5 * BUFFER)
    send_counter(tx, [BUFFER] * 10)
    eventually(lambda: rx.stats().packets == 5)
    board.remove()
    rx.expect(range(5))
    for wait in rx.recv, tx.flush:
        with refused(errno.EIO, ""):
            wait()
    rx.close()
    with pytest.raises(OSError, match="/dev/"):
        daemon.tenant.rx("fpga://a/0")
    assert_duplex(daemon, other, "fpga://b/0", count=40)


def test_policy_and_metrics(start_boards):
    rules = f"[user {getpass.getuser()}]\ndevices = a\nsend_rate = 1 MB/s\n"
    board = Board("held")
    daemon = start_boards(board, Board(), config=f"{rules}[daemon]\nmetrics = 127.0.0.1:0\n")
    with refused(errno.EACCES, "device"):
        daemon.tenant.rx("fpga://b/0")
    board.allow(READER, ENDLESS)
    tx = daemon.tenant.tx("fpga://a/0", max_packet=BUFFER)
    start = time.monotonic()
    sent = send_counter(tx, [BUFFER] * 24)
    tx.flush()
    assert time.monotonic() - start > 0.8 * (sent - 4 * BUFFER) / 1e6
    assert_sunk(board, sent)

    address = re.search(r"127\.0\.0\.1:\d+", daemon.log()).group()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as page:
        assert re.search(rf'_bytes_total{{device="a".*"tx"}} {sent}\n', page.read().decode())


def test_a_loop_does_not_repeat_a_packet_while_its_user_is_over_the_rate(start_boards):
    rules = f"[user {getpass.getuser()}]\ndevices = a\nsend_rate = 1 kB/s\n"
    tenant = start_boards(Board(release="2026.08"), config=rules).tenant
    rx = tenant.rx("fpga://a/0?loopback=on&buffer=32768")
    tx = tenant.tx("fpga://a/0?mode=loop&buffer=32768")
    packet = counter(1, 0, 32768)
    tx.send(packet)
    eventually(lambda: tx.stats().packets == 1)
    assert [data for _ in range(300) if any(data := rx.recv())] == [packet]


def test_a_forbidden_loop_falls_silent(start_boards):
    board, rules = Board("stock,held,channels=2"), f"[user {getpass.getuser()}]\ndevices = a\n"
    daemon = start_boards(board, config=rules)
    tx = daemon.tenant.tx("fpga://a/1")
    send_into_a_loop(tx)
    config = board.map.with_name("gpudxd.conf")
    config.write_text(config.read_text().replace("devices = a", "devices = kernel"))
    ctl(daemon, "reload")
    with refused(errno.EACCES, ""):
        tx.flush()
    board.allow(READER, 80 * BUFFER, 1)
    eventually(lambda: board.stream(1)["sunk"] == 80 * BUFFER)
    assert board.stream(1)["wrong_words"] == 80 * BUFFER // 8


def test_the_real_gateware(start_boards, gateware, design):
    board = Board(gateware("full"), map=Path(design("full")) / "csr.csv", data_width=64)
    daemon = start_boards(board)
    for queue in assert_duplex(daemon, board, "fpga://a/1", 1, count=40):
        queue.close()
    assert "before 2023.12" not in daemon.log()
    assert_flush_waits_for_the_sink(daemon.tenant, board)
    assert_last_marks_each_end(daemon.tenant, board)
    board.allow(WRITER, 20 * 512, 0)
    daemon.tenant.rx("fpga://a/0?mode=loop&buffer=512").expect(range(20), size=512)
