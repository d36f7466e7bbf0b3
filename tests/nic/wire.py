"""A veth with both kinds of address. The test's thread lives at its near end."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
from ctypes import c_uint32
from pathlib import Path

import pytest
from rma import veth
from rma.veth import CREATE, LINK, attribute, request
from service.restart.tenants import DEADLINE_S, Address, eventually

NEAR = {4: veth.ADDRESSES[0], 6: "fd00::1"}
FAR = {4: veth.ADDRESSES[1], 6: "fd00::2"}
GROUP = {4: "239.129.2.3", 6: "ff15::8001:203"}
MAX_PAYLOAD = {4: 1500 - 28, 6: 1500 - 48}
CABLE = "cable"

RTM_DELADDR, RTM_NEWROUTE, RTM_NEWNEIGH, RTM_SETNEIGHTBL, REPLACE = 21, 24, 28, 67, 0x100
IFLA_ADDRESS, IFLA_MTU, IFLA_LINK = 1, 4, 5
IFA_F_NODAD, IFF_RUNNING = 2, 0x40
SIOCGIFFLAGS, SIOCETHTOOL, ETHTOOL_GLINK, ETHTOOL_STXCSUM = 0x8913, 0x8946, 0xA, 0x17
ETH_P_ALL = 3

each_version = pytest.mark.parametrize("version", [4, 6], ids=["ipv4", "ipv6"])


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def packed(host):
    return socket.inet_pton(family_of(host), host)


def url(host, port, options=""):
    return f"udp://[{host}]:{port}{options}" if ":" in host else f"udp://{host}:{port}{options}"


def to_address(host, port):
    ip = packed(host if ":" in host else f"::ffff:{host}")
    return Address((c_uint32 * 4).from_buffer_copy(ip), 0, port)


def from_address(address):
    return socket.inet_ntop(socket.AF_INET6, bytes(address.ip)).removeprefix(
        "::ffff:"
    ), address.port


def add_address(host, link=LINK):
    length = 64 if ":" in host else 24
    body = struct.pack("BBBxI", family_of(host), length, IFA_F_NODAD, socket.if_nametoindex(link))
    request(veth.RTM_NEWADDR, CREATE | REPLACE, body + attribute(veth.IFA_LOCAL, packed(host)))


def add_route(host, gateway):
    """A unicast route to one host, in the main table."""
    body = struct.pack("BB2xBBxB4x", family_of(host), 8 * len(packed(host)), 254, 4, 1)
    request(RTM_NEWROUTE, CREATE, body + attribute(1, packed(host)) + attribute(5, packed(gateway)))


def pin_neighbour(host, mac):
    body = struct.pack("B3xiH2x", family_of(host), socket.if_nametoindex(LINK), 0x80)
    request(RTM_NEWNEIGH, CREATE | REPLACE, body + attribute(1, packed(host)) + attribute(2, mac))


def hasten_solicitations():
    """One that is lost while the link is down is repeated in 50 ms, rather than a second."""
    parameters = attribute(1, struct.pack("I", socket.if_nametoindex(LINK)))
    parameters += attribute(5, struct.pack("Q", 50))
    for family, table in [(socket.AF_INET, b"arp_cache\0"), (socket.AF_INET6, b"ndisc_cache\0")]:
        body = struct.pack("B3x", family) + attribute(1, table) + attribute(6, parameters)
        request(RTM_SETNEIGHTBL, 0, body)


def add_vlan(name, tag):
    kind = attribute(veth.IFLA_INFO_KIND, b"vlan")
    kind += attribute(veth.IFLA_INFO_DATA, attribute(1, struct.pack("H", tag)))
    body = veth.link_named(name, veth.IFF_UP) + attribute(veth.IFLA_LINKINFO, kind)
    parent = struct.pack("I", socket.if_nametoindex(LINK))
    try:
        request(veth.RTM_NEWLINK, CREATE, body + attribute(IFLA_LINK, parent))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        pytest.skip("this kernel has no 802.1Q")


def change_link(kind, value):
    request(veth.RTM_NEWLINK, 0, veth.link_named(LINK, veth.IFF_UP) + attribute(kind, value))


def ask_link(call, argument=b""):
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        return fcntl.ioctl(any_socket, call, struct.pack("16s24s", LINK.encode(), argument))[16:]


def is_running():
    """The flag lags behind the carrier by up to a second, so a new TAP has it without one."""
    command = (c_uint32 * 2)(ETHTOOL_GLINK, 0)
    ask_link(SIOCETHTOOL, struct.pack("P", ctypes.addressof(command)))
    return bool(command[1] and struct.unpack_from("H", ask_link(SIOCGIFFLAGS))[0] & IFF_RUNNING)


def finish_checksums():
    """Otherwise the kernel leaves them to the veth, which does nothing."""
    command = (c_uint32 * 2)(ETHTOOL_STXCSUM, 0)
    ask_link(SIOCETHTOOL, struct.pack("P", ctypes.addressof(command)))


class Wire:
    def __init__(self, ends, stack):
        self.ends, self.stack = ends, stack
        self.mend()

    def far(self):
        return veth.inside(self.ends[1])

    def cut(self):
        with self.far():
            veth.set_link(LINK, False)
        eventually(lambda: not is_running())

    def mend(self):
        with self.far():
            veth.set_link(LINK, True)
        for end, host in zip(self.ends, (NEAR[6], FAR[6]), strict=True):
            with veth.inside(end):
                eventually(is_running)
                # The kernel solicits from a link-local address, and its own takes seconds to vet.
                add_address(host.replace("fd00", "fe80"))
                add_address(host)
                # An address is not the host's own until a moment later.
                with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
                    probe.bind((host, 0))
                    probe.settimeout(0.005)
                    eventually(lambda probe=probe: hears_itself(probe))

    def give_away(self):
        """The near end becomes CABLE, on which the kernel hears nothing, as if DPDK owned it."""
        index = socket.if_nametoindex(LINK)
        veth.set_link(LINK, False)
        request(RTM_DELADDR, 0, struct.pack("B3xI", socket.AF_INET, index))
        Path(f"/proc/sys/net/ipv6/conf/{LINK}/disable_ipv6").write_text("1")
        Path(f"/proc/sys/net/ipv4/conf/{LINK}/rp_filter").write_text("1")
        Path(f"/proc/sys/net/ipv4/conf/{LINK}/arp_ignore").write_text("8")
        request(
            veth.RTM_NEWLINK,
            0,
            veth.link_named(CABLE, 0, index) + attribute(IFLA_MTU, struct.pack("I", 9500)),
        )
        veth.set_link(CABLE, True)
        with self.far():
            finish_checksums()

    @contextlib.contextmanager
    def behind_a_tap(self):
        """Around the start of a daemon that takes CABLE, and makes a TAP in LINK's place."""
        self.give_away()
        yield
        self.mend()

    def socket(self, *args):
        opened = self.stack.enter_context(socket.socket(*args))
        opened.settimeout(DEADLINE_S)
        return opened

    def udp(self, host, port=0):
        """A socket at whichever end the thread is, which sends to groups by the wire."""
        udp = self.socket(family_of(host), socket.SOCK_DGRAM)
        index = socket.if_nametoindex(LINK)
        if ":" in host:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, index)
        else:
            udp.setsockopt(socket.SOL_IP, socket.IP_MULTICAST_IF, struct.pack("8xi", index))
        udp.bind((host, port))
        return udp

    def far_udp(self, host, port=0):
        with self.far():
            return self.udp(host, port)

    def far_member(self, group):
        with self.far():
            member = self.udp(group)
            join = packed(group) + bytes(0 if ":" in group else 4)
            join += struct.pack("i", socket.if_nametoindex(LINK))
        if ":" in group:
            member.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, join)
        else:
            member.setsockopt(socket.SOL_IP, socket.IP_ADD_MEMBERSHIP, join)
        return member

    def tap(self):
        """Sends and sees whole frames, at whichever end the thread is."""
        tap = self.socket(socket.AF_PACKET, socket.SOCK_RAW)
        tap.bind((LINK, ETH_P_ALL))
        return tap

    def far_tap(self):
        with self.far():
            return self.tap()

    def mac(self):
        return self.tap().getsockname()[4]


def hears_itself(udp):
    udp.sendto(b"?", udp.getsockname())
    with contextlib.suppress(TimeoutError):
        return udp.recv(1)
    return False


@pytest.fixture(name="wire")
def wire_fixture():
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with veth.joined_namespaces() as ends, veth.inside(ends[0]), contextlib.ExitStack() as stack:
        yield Wire(ends, stack)
