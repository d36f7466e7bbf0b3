"""What is the dpdk driver's alone."""

import contextlib
import errno
import fcntl
import http.client
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from rma import veth
from service.restart.tenants import DEADLINE_S, ctl, eventually

from nic import crafted
from nic import wire as net
from nic.device import DEVICE, Device, ethdev_model
from nic.wire import CABLE, FAR, GROUP, LINK, NEAR, each_version, url, wire_fixture  # noqa: F401

RTM_DELLINK = 17
TUNSETIFF, TUNSETPERSIST, IFF_TAP_NO_PI = 0x400454CA, 0x400454CB, 0x1002
AF_PACKET = f"port = net_af_packet0,iface={CABLE}"
PCAP = f"port = net_pcap0,rx_iface_in={CABLE},tx_iface={CABLE}"
MODEL = "port = net_null0\nsteering = off"
ON_TAP = f"interface = {LINK}\naddress = {NEAR[4]}/24, {NEAR[6]}/64"


def configure(folder, keys):
    config = folder / "gpudxd.conf"
    config.write_text(f"[device {DEVICE}]\ndriver = dpdk\n{keys}\n")
    return config


@pytest.fixture(name="start")
def start_fixture(wire, start_daemon, tmp_path):
    def start(keys, **options):
        arguments = ["--config", configure(tmp_path, keys), "--metrics", "127.0.0.1:0"]
        return Device("dpdk", start_daemon(*arguments, "--workers", 1, **options), stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(name="on_tap")
def on_tap_fixture(wire, start):
    def on_tap(keys=AF_PACKET, **options):
        with wire.behind_a_tap():
            return start(f"{keys}\n{ON_TAP}", **options)

    return on_tap


def metric(device, name):
    server = http.client.HTTPConnection(ctl(device.daemon, "status")["metrics"], timeout=DEADLINE_S)
    with contextlib.closing(server):
        server.request("GET", "/metrics")
        text = server.getresponse().read().decode()
    return int(re.search(rf'^gpudx_device_{name}{{device="{DEVICE}"}} (\d+)$', text, re.M)[1])


def set_mtu(wire, mtu):
    for end in wire.ends:
        with veth.inside(end):
            net.change_link(net.IFLA_MTU, struct.pack("I", mtu))


def echo(wire, rx, tx, payload, version=4):
    far = wire.far_udp(FAR[version])
    far.sendto(payload, (NEAR[version], rx.port))
    tx.send_to(*rx.recv_from())
    assert far.recv(len(payload) + 1) == payload


def ping(wire, version):
    """Sends an echo request (RFCs 792 and 4443), and returns a wait for its reply."""
    protocol, request, reply, skip = {4: (1, 8, 0, 20), 6: (58, 128, 129, 0)}[version]
    with wire.far():
        icmp = wire.socket(net.family_of(FAR[version]), socket.SOCK_RAW, protocol)
    body = b"\0\1\0\1anyone there"
    checksum = crafted.ones_sum(bytes([request, 0]) + body) ^ 0xFFFF
    icmp.sendto(struct.pack(">BxH", request, checksum) + body, (NEAR[version], 0))
    answers = (data[skip:] for data in iter(lambda: icmp.recv(2048), None))
    return lambda: next(answer for answer in answers if answer[0] == reply)[4:] == body


def test_the_kernel_answers_through_the_tap_with_no_queue_open(wire, on_tap):
    mac = wire.mac()
    device = on_tap()
    eventually(lambda: metric(device, "link_up"))
    assert wire.mac() == mac
    assert ping(wire, 4)() and ping(wire, 6)()
    with wire.far():
        assert mac.hex(":") in Path("/proc/thread-self/net/arp").read_text()

    tap = wire.far_tap()
    device.rx(url(GROUP[4], 6000, f"?iface={LINK}"))
    frames = iter(lambda: tap.recv(2048), None)
    assert next(f for f in frames if f[23] == socket.IPPROTO_IGMP).endswith(net.packed(GROUP[4]))

    wire.cut()
    assert metric(device, "link_up") == 0
    device.daemon.kill()
    assert LINK not in dict(socket.if_nameindex()).values()


def test_an_administrators_tap_outlives_the_daemon(wire, start):
    wire.give_away()
    with open("/dev/net/tun", "rb") as tun:
        fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", LINK.encode(), IFF_TAP_NO_PI))
        fcntl.ioctl(tun, TUNSETPERSIST, 1)
    net.add_address(NEAR[4])
    for _ in range(2):
        device = start(f"{AF_PACKET}\ninterface = {LINK}")
        rx = device.rx(url(NEAR[4], 5000))
        echo(wire, rx, device.tx(None, rx), b"kept")
        device.daemon.kill()


def test_a_stream_to_a_closed_port_does_not_starve_the_kernel(wire, on_tap):
    device, far = on_tap(f"{AF_PACKET},framecnt=2048"), wire.far_udp(FAR[4])
    assert ping(wire, 4)()
    device.daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, device.daemon.process.pid, os.WSTOPPED)
    for _ in range(1500):
        far.sendto(b"unwanted", (NEAR[4], 5000))
    answered = ping(wire, 4)
    device.daemon.process.send_signal(signal.SIGCONT)
    assert answered()
    assert 1000 < metric(device, "shed_packets_total") < 1500


def test_dpdk_leaves_the_daemon_as_it_was(start, start_daemon):
    def traits(daemon):
        process = Path(f"/proc/{daemon.process.pid}")
        handlers = re.findall(r"Sig(?:Ign|Cgt):.*", (process / "status").read_text())
        cpus = {frozenset(os.sched_getaffinity(int(t.name))) for t in process.glob("task/*")}
        return handlers, cpus

    plain = start_daemon("--workers", 1)
    device = start(f"port = net_null0,no-rx=1\ninterface = {LINK}")
    device.rx(url(NEAR[4], 5000))
    assert traits(device.daemon) == traits(plain)
    assert "dpdk" not in Path("/proc/thread-self/net/unix").read_text()
    assert all(line.startswith("gpudxd: ") for line in device.daemon.log().splitlines())
    assert "error" not in device.daemon.log()


def test_a_virtual_port_beside_an_interface_needs_no_tap(wire, start):
    device = start(f"port = net_af_packet0,iface={LINK}\ninterface = {LINK}")
    rx = device.rx(url(NEAR[4], 5000))
    echo(wire, rx, device.tx(None, rx), b"beside")
    assert device.report(rx)["driver"] == "dpdk"


def test_a_memif_server_takes_over_only_a_dead_socket(start, tmp_path):
    file = tmp_path / "memif"
    keys = f"port = net_memif0,role=server,socket={file},socket-abstract=no\ninterface = {LINK}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as earlier:
        earlier.bind(str(file))
        earlier.listen()
        device = start(keys)
        with pytest.raises(OSError, match="Address already in use"):
            device.rx(url(NEAR[4], 5000))
        device.daemon.kill()
    start(keys).rx(url(NEAR[4], 5000))


def test_jumbo_frames(wire, on_tap):
    set_mtu(wire, 9000)
    device = on_tap(f"{PCAP}\nmtu = 9000\ndescriptors = 64")
    rx = device.rx(url(NEAR[4], 5000))
    echo(wire, rx, device.tx(None, rx, max_packet=9000), os.urandom(8972))


def test_several_hardware_queues_and_workers(wire, on_tap):
    device = on_tap(f"{AF_PACKET},qpairs=4\nshared_queues = 4\ndescriptors = 64\nworkers = 2")
    listeners = [device.rx(url(NEAR[4], port)) for port in (5000, 5001)]
    pairs = [(rx, device.tx(None, rx)) for rx in listeners * 2]
    # The kernel spreads flows by their hash: 64 of them miss a queue once in 10^7 runs.
    for number in range(64):
        echo(wire, *pairs[number % 4], b"%d" % number)


def test_chained_mbufs_are_joined(wire, on_tap):
    set_mtu(wire, 9500)
    device = on_tap(PCAP)
    rx, tap, mac = device.rx(url(NEAR[4], 5000)), wire.far_tap(), wire.mac()
    payloads = [os.urandom(size) for size in (9300, 2007, 4500, 9174)]
    for payload in payloads:
        tap.send(crafted.frame(mac, FAR[4], NEAR[4], 5000, payload))
    assert [rx.recv_from()[0] for _ in payloads[1:]] == payloads[1:]
    assert device.drops(rx) == {"too_large": 1}


def test_a_port_with_interrupts_and_checksum_offload(wire, start):
    """net_tap is a cable whose other end is an interface, which goes to the far namespace."""
    veth.request(RTM_DELLINK, 0, veth.link_named(LINK))
    device = start(f"port = net_tap0,iface={CABLE}\n{ON_TAP}")
    listeners = {version: device.rx(url(NEAR[version], 5000)) for version in (4, 6)}
    assert "and interrupts" in device.daemon.log()
    # It stays here as well, since the port follows its link.
    index = struct.pack("I", socket.if_nametoindex(CABLE))
    kind = veth.attribute(veth.IFLA_LINKINFO, veth.attribute(veth.IFLA_INFO_KIND, b"macvlan"))
    body = veth.link_named(LINK + "2") + kind + veth.attribute(net.IFLA_LINK, index)
    body += veth.attribute(veth.IFLA_NET_NS_FD, struct.pack("i", wire.ends[1]))
    veth.request(veth.RTM_NEWLINK, veth.CREATE, body)
    Path(f"/proc/sys/net/ipv4/conf/{CABLE}/arp_ignore").write_text("8")
    with wire.far():
        veth.request(veth.RTM_NEWLINK, 0, veth.link_named(LINK, 0, socket.if_nametoindex("wire2")))
        net.add_address(FAR[4])
    wire.mend()
    for version, rx in listeners.items():
        tx = device.tx(None, rx)
        for size in (0, 1, 999):
            echo(wire, rx, tx, os.urandom(size), version)


def test_the_multicast_filter_follows_the_joins(wire, on_tap):
    set_mtu(wire, 9000)
    device = on_tap(MODEL, env=ethdev_model("filters"))
    marker, far, inside = device.rx(url(NEAR[4], 5000)), wire.far_udp(FAR[4]), wire.tap()

    def passes(group):
        """A frame for no queue goes on to the kernel, unless the NIC has refused it."""
        far.sendto(b"to the group", (group, 7000))
        far.sendto(b"to the host", (NEAR[4], 7000))
        seen = iter(lambda: inside.recv(2048)[42:], b"to the host")
        return b"to the group" in list(seen)

    def join(number):
        return device.rx(url(f"239.0.1.{number}", 6000, f"?iface={LINK}"))

    assert ping(wire, 6)()
    members = [join(1)]
    assert (passes("239.0.1.1"), passes("239.0.1.99")) == (True, False)
    members += [join(number) for number in range(2, 10)]
    assert (passes("239.0.1.9"), passes("239.0.1.99")) == (True, True)
    for member in members:
        member.close()
    eventually(lambda: not passes("239.0.1.1"))

    # The model has no room for a frame over the MTU.
    wire.far_tap().send(crafted.frame(wire.mac(), FAR[4], NEAR[4], 5000, bytes(1476)))
    eventually(lambda: device.drops(marker) == {"kernel": 1})
    assert metric(device, "missed_packets_total") == 1


@each_version
def test_a_bifurcated_nic_has_a_rule_for_each_open_port(wire, start, version):
    device = start(f"{MODEL}\ninterface = {LINK}", env=ethdev_model("bifurcated", wire=LINK))
    with wire.far():
        net.finish_checksums()
    first, second = (device.rx(url(NEAR[version], 5000, "?fanout=on")) for _ in range(2))
    far = wire.far_udp(FAR[version])
    far.sendto(b"both", (NEAR[version], 5000))
    assert (first.recv(), second.recv()) == (b"both", b"both")
    first.close()
    eventually(lambda: len(ctl(device.daemon, "queues")["queues"]) == 1)
    far.sendto(b"one", (NEAR[version], 5000))
    assert second.recv() == b"one"


@pytest.mark.parametrize(
    ("interface", "traits", "words"),
    [
        ("other0", ["bifurcated"], f"set 'interface = {LINK}'"),
        (LINK, ["bifurcated", "no-flows"], "refuses a flow rule for 10.0.0.1:5000"),
        (LINK, [], f"names a TAP for it, and {LINK} is not one"),
    ],
)
def test_a_nic_and_an_interface_that_do_not_fit(start, interface, traits, words):
    device = start(f"{MODEL}\ninterface = {interface}", env=ethdev_model(*traits, wire=LINK))
    with pytest.raises(OSError, match=words):
        device.rx(url(NEAR[4], 5000, f"?iface={interface}"))


def test_queues_end_with_their_port_and_it_comes_back(wire, on_tap):
    device = on_tap()
    rx = device.rx(url(NEAR[4], 5000))
    veth.request(RTM_DELLINK, 0, veth.link_named(LINK))
    with pytest.raises(OSError, match=rf"Errno {errno.EIO}\]"):
        rx.recv()
    assert metric(device, "link_up") == 0
    rx.close()
    eventually(lambda: metric(device, "link_up"))
    wire.mend()
    rx = device.rx(url(NEAR[4], 5000))
    echo(wire, rx, device.tx(None, rx), b"again")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("port = net_none0", "cannot open 'net_none0'"),
        ("port = net_af_packet0,iface=none0", "cannot open .*SIOCGIFINDEX"),
        (
            f"port = net_af_packet0,iface={LINK}\nshared_queues = 2",
            "shared_queues is 2, and .* has 1",
        ),
        ("port = net_null0\neal = -d /nonexistent.so", "cannot start DPDK .*nonexistent.so"),
        ("port = net_null0\neal = --no-huge -m 16", r"needs \d+ MiB"),
        ("port = net_null0\nmtu = 9000", "wire is no TAP"),
    ],
)
def test_a_port_that_cannot_start_says_why(start, keys, words):
    device = start(f"interface = {LINK}\n{keys}")
    with pytest.raises(OSError, match=f"device {DEVICE}: .*{words}"):
        device.rx(url(NEAR[4], 5000))
    assert re.search(f"error: device {DEVICE}: .*{words}", device.daemon.log())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("interface = none0", "port = 0000:3b:00.0"),
        ("port = net_null0", "needs an interface"),
        ("port = net_null0, size=64", "has a blank"),
        ("address = 10.0.0.1", "'10.0.0.1' is not an address and prefix"),
        ("address = 10.0.0.1/24, fd00::1/129", "'fd00::1/129' is not"),
        ("address = 239.0.0.1/24", "'239.0.0.1/24' is not"),
        ("address = " + "10.0.0.1/24 " * 9, "8 at most"),
        ("mtu = 9199", "from 1280 to 9198"),
        ("shared_queues = 0", "from 1 to 16"),
        ("descriptors = 1000", "power of two"),
    ],
)
def test_bad_settings(tmp_path, keys, words):
    command = ["gpudxd", "--check", "--config", configure(tmp_path, keys)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=False)
    assert done.returncode != 0
    assert words in done.stderr


def test_the_drop_in_is_enough_and_doctor_knows(wire, on_tap, prefix):
    lines = (prefix / "share/gpudx/dpdk.conf").read_text().splitlines()
    names = next(line for line in lines if line.startswith("Ambient")).split("=")[1].lower()
    # The unit lifts the limit on locked memory, which a test may be unable to.
    kept = ["-all", "+ipc_lock", *names.replace("cap_", "+").split()]
    device = on_tap(launcher=["setpriv", "--bounding-set", ",".join(kept)])
    rx = device.rx(url(NEAR[4], 5000))
    echo(wire, rx, device.tx(None, rx), b"enough")
    command = ["gpudxctl", "doctor"]
    said = subprocess.run(command, env=device.daemon.env, capture_output=True, check=False).stdout
    assert b"has the capabilities for DPDK" in said
    assert b"not loaded its drivers" not in said
