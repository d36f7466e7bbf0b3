"""Makes what gpudxd leaves in the descriptor store, writes that down, and makes it again.

The daemon dies in the middle of a batch each way. It leaves one tenant, with a region and these:

  rx      port 4991; "one" was read, "two" waits in the ring, and "three" is in the batch
  tx      to port 4992; "first" has gone, "second" is in the batch, and "third" waits in the ring
  reply   sends from rx to port 4992, and is idle
  a closed rx queue, which had one packet
"""

import fcntl
import itertools
import os
import signal
import socket
import stat
import struct

from service.restart.tenants import DEADLINE_S, MISHAPS, Tenant, eventually, using

from compat import protos

RX, FAR = ("127.0.0.1", 4991), ("127.0.0.1", 4992)
ROW = 32
SEALS = 0x1F  # not F_SEAL_EXEC, which only new kernels have
OPTIONS = {
    "SO_TIMESTAMPNS": (socket.SOL_SOCKET, 35),
    "UDP_GRO": (socket.SOL_UDP, 104),
    "IP_MTU_DISCOVER": (socket.SOL_IP, 10),
    "IP_RECVERR": (socket.SOL_IP, 11),
}


def far_socket():
    far = socket.socket(type=socket.SOCK_DGRAM)
    far.settimeout(DEADLINE_S)
    far.bind(FAR)
    return far


def describe_memory(fd):
    """Rows of zeros are left out, and "START-END" stands for a row that repeats."""
    data = os.pread(fd, os.fstat(fd).st_size, 0)
    rows = {}
    for row, run in itertools.groupby(range(0, len(data), ROW), lambda at: data[at : at + ROW]):
        first, *others = run
        if any(row):
            span = f"{first}-{others[-1] + ROW}" if others else str(first)
            rows[span] = row.hex(" ", -8)
    return {"size": len(data), "seals": fcntl.fcntl(fd, fcntl.F_GET_SEALS) & SEALS, "rows": rows}


def make_memory(what):
    fd = os.memfd_create("recorded", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, what["size"])
    for span, row in what["rows"].items():
        start, _, end = span.partition("-")
        repeats = (int(end) - int(start)) // ROW if end else 1
        os.pwrite(fd, bytes.fromhex(row) * repeats, int(start))
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, what["seals"])
    return fd


def describe_socket(fd):
    with socket.socket(fileno=os.dup(fd)) as s:
        what = {"family": s.family.name, "type": s.type.name, "blocks": os.get_blocking(fd)}
        if s.family == socket.AF_UNIX:
            return what
        what["local"] = "{}:{}".format(*s.getsockname())
        what["options"] = {name: s.getsockopt(*option) for name, option in OPTIONS.items()}
        try:
            return {**what, "peer": "{}:{}".format(*s.getpeername())}
        except OSError:
            return what


def make_socket(what):
    """Returns the daemon's descriptor, and the tenant's end if there is one."""

    def address(text):
        host, port = text.rsplit(":", 1)
        return host, int(port)

    family, kind = getattr(socket, what["family"]), getattr(socket, what["type"])
    if family == socket.AF_UNIX:
        kept, other = socket.socketpair(family, kind)
        other.settimeout(DEADLINE_S)
    else:
        kept, other = socket.socket(family, kind), None
        for name, value in what["options"].items():
            kept.setsockopt(*OPTIONS[name], value)
        kept.bind(address(what["local"]))
        if "peer" in what:
            kept.connect(address(what["peer"]))
    kept.setblocking(what["blocks"])
    return kept.detach(), other


def describe_store(service):
    store = {}
    for name in service.names():
        [fd] = service.descriptors(name)
        is_socket = stat.S_ISSOCK(os.fstat(fd).st_mode)
        store[name] = (describe_socket if is_socket else describe_memory)(fd)
    return store


def fill_store(service, store):
    """Returns the tenant's ends of the sockets, by the names of the daemon's."""
    ends = {}
    for name, what in store.items():
        fd, end = make_socket(what) if "family" in what else (make_memory(what), None)
        service.add(name, fd)
        if end:
            ends[name] = end
    return ends


def describe_ring(service, queue):
    """What the tenant was told of the ring when it opened the queue."""
    number = queue.info().id
    record = os.pread(service.descriptors(f"q{number}")[0], 2048, 0)
    [length] = struct.unpack_from("I", record, 12)
    facts = protos.classes()["gpudx.state.Queue"].FromString(record[24 : 24 + length])
    layout = {key: getattr(facts, key) for key in ("slot_bits", "stride", "words", "done", "data")}
    return {"id": number, "memory": f"m{number}", "bell": f"b{number}", **layout}


def record(service, stall_file):
    """Needs a service with two workers, in a network namespace of its own."""
    with using(service), far_socket() as far, Tenant("recorded") as tenant:
        closed = tenant.rx()
        far.sendto(b"gone", closed.address())
        closed.recv()
        closed.close()
        rx, tx = tenant.rx("udp://{}:{}".format(*RX)), tenant.tx("udp://{}:{}".format(*FAR))
        queues = {"rx": rx, "tx": tx, "reply": tenant.tx("udp://{}:{}".format(*FAR), source=rx)}
        tenant.region(4096).data[:4] = b"kept"
        for payload in (b"one", b"two"):
            far.sendto(payload, RX)
        assert rx.recv() == b"one"
        eventually(lambda: rx.stats().packets == 2)
        tx.send(b"first")
        tx.flush()
        rings = {name: describe_ring(service, queue) for name, queue in queues.items()}

        # One worker sticks in its receive, and the other is killed after its send.
        service.stop()
        stall_file.touch()
        service.start(env={**MISHAPS, "STALL_FILE": str(stall_file), "KILL_AFTER": "1 sendmmsg"})
        far.sendto(b"three", RX)
        eventually(lambda: stall_file.stat().st_size)
        tx.send(b"second")
        assert service.wait() == -signal.SIGKILL
        tx.send(b"third")
        state = {"rings": rings, "store": describe_store(service)}
        service.start()
    return state
