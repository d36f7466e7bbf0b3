"""Two network namespaces joined by a veth, made without the `ip` program.

As a program, `veth.py NAMESPACE up|down` mends or cuts the link at one end.
"""

import contextlib
import ctypes
import os
import socket
import struct
import sys

CLONE_NEWNET = 0x40000000
RTM_NEWLINK, RTM_NEWADDR = 16, 20
REQUEST_ACK, CREATE = 0x5, 0x400
IFLA_IFNAME, IFLA_LINKINFO, IFLA_NET_NS_FD = 3, 18, 28
IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 1, 2, 1
IFA_LOCAL, IFF_UP = 2, 1

LINK = "wire"
ADDRESSES = ("10.0.0.1", "10.0.0.2")

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def inside(namespace=None):
    """Holds this thread, and the processes that it starts meanwhile. None makes a new one."""
    with open("/proc/thread-self/ns/net") as home:
        check(libc.setns(namespace, CLONE_NEWNET) if namespace else libc.unshare(CLONE_NEWNET))
        try:
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))


def attribute(kind, value):
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def request(kind, flags, body):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as line:
        line.send(struct.pack("IHHII", 16 + len(body), kind, REQUEST_ACK | flags, 0, 0) + body)
        if error := -struct.unpack_from("i", line.recv(4096), 16)[0]:
            raise OSError(error, os.strerror(error))


def link_named(name, flags=0, index=0):
    return struct.pack("4xiII", index, flags, IFF_UP) + attribute(IFLA_IFNAME, f"{name}\0".encode())


def set_link(name, is_up):
    request(RTM_NEWLINK, 0, link_named(name, IFF_UP if is_up else 0))


@contextlib.contextmanager
def joined_namespaces():
    """Gives a descriptor of each."""
    with contextlib.ExitStack() as stack:
        ends = []
        for _ in ADDRESSES:
            with inside():
                ends.append(stack.enter_context(open("/proc/thread-self/ns/net")).fileno())
        # With equal indices, the kernel may take a second to tell of a change of carrier.
        near, far = link_named(LINK, index=101), link_named(LINK, index=102)
        far += attribute(IFLA_NET_NS_FD, struct.pack("i", ends[1]))
        kind = attribute(IFLA_INFO_KIND, b"veth")
        kind += attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, far))
        with inside(ends[0]):
            request(RTM_NEWLINK, CREATE, near + attribute(IFLA_LINKINFO, kind))
        for end, address in zip(ends, ADDRESSES, strict=True):
            with inside(end):
                body = struct.pack("BB2xI", socket.AF_INET, 24, socket.if_nametoindex(LINK))
                request(RTM_NEWADDR, CREATE, body + attribute(IFA_LOCAL, socket.inet_aton(address)))
                set_link("lo", True)
                set_link(LINK, True)
        yield ends


if __name__ == "__main__":
    with inside(os.open(sys.argv[1], os.O_RDONLY)):
        set_link(LINK, sys.argv[2] == "up")
