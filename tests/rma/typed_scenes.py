"""What three ranks do with gpudx.rma. What must arrive is worked out by NumPy's indexing."""

import ctypes
import errno
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from gpudx import rma, types
from typed_ranks import PATIENCE, memories

WINDOW = 16384
FRAGMENT = WINDOW // 4 - 256
SIZES = [0, 1, 8, 200, FRAGMENT - 1, FRAGMENT, FRAGMENT + 1, 4 * FRAGMENT, 9 * FRAGMENT + 24]
SOON = {"timeout": PATIENCE}


def noise(size, *seed):
    return np.random.default_rng(seed).integers(1, 256, size, dtype=np.uint8)


def draw(size, *seed):
    """A type of that packed size, the bytes that it names, and a size for its buffer."""
    rng = np.random.default_rng(seed)
    if size and size % 8 == 0 and rng.integers(2):
        index = (np.arange(size // 8)[:, None] * 24 + np.arange(8)).ravel()
        return types.vector(size // 8, 1, 3, types.FLOAT64), index, 3 * size
    cuts = np.sort(rng.integers(0, size + 1, 6))
    blocks = np.diff(cuts, prepend=0, append=size)
    starts = np.cumsum(blocks + rng.integers(0, 40, 7)) - blocks
    blocks, starts = rng.permutation([blocks, starts], axis=1)
    index = np.concatenate([np.arange(s, s + b) for s, b in zip(starts, blocks, strict=True)])
    return types.hindexed(blocks, starts, types.BYTE), index, size + 300


def packed_of(size, *seed):
    _, index, room = draw(size, *seed)
    return noise(room, *seed)[index]


def source(w, size, *seed):
    t, _, room = draw(size, *seed)
    return rma.View(t, w.array(noise(room, *seed)))


class Target:
    def __init__(self, w, size, *seed):
        t, self.index, room = draw(size, *seed, 99)
        self.view = rma.View(t, w.array(np.zeros(room, np.uint8)))

    def check(self, packed):
        expected = np.zeros(len(self.view.buffer), np.uint8)
        expected[self.index] = packed
        wrong = np.flatnonzero(self.view.buffer.copy() != expected)
        assert not wrong.size, f"{wrong.size} bytes of {self.index.size} are wrong, from {wrong[0]}"


def fails(w, code, *calls):
    with pytest.raises(OSError) as caught:
        for call in calls:
            call()
        w.finish()
    assert caught.value.errno == code, caught.value
    return caught.value


def plain_calls(w):
    q, peers = w.connect(channels=2)
    region, right, left = q.region(4096), (w.rank + 1) % w.size, (w.rank - 1) % w.size
    mine, theirs = region.place, region.share(peers, w.all_to_all)[right]
    assert region.device == q.device == ("cpu" if w.processor == "host" else "cuda:0")

    q.put_value(theirs + 16, -2 - w.rank, 2, defer=True)
    q.add(theirs, 5)
    q.wait_signal(mine, 5, **SOON)
    q.put(theirs + 24, mine + 16, 2, signal=theirs, addend=2)
    q.wait_signal(mine, 7, **SOON)
    q.flush(**SOON)
    q.get(mine + 32, theirs + 16, 2, channel=1)
    q.notify(2**63 + 1, channel=1)
    q.flush(channel=1, **SOON)
    words = w.read(region).view(np.int16)
    assert q.next_completion(channel=1, **SOON) == (2**63 + 1, 0)
    assert list(words[[0, 8, 12, 16]]) == [7, -2 - left, -2 - (left - 1) % w.size, -2 - w.rank]
    with pytest.raises(TimeoutError):
        q.next_completion(timeout=0)


def one_sided(w):
    """All ranks put into rank 0. Without all rights, `local` does not map the region."""
    q, peers = w.connect(window=WINDOW)
    starts = 8 + np.cumsum([0, *SIZES * w.size])
    for rights in rma.Rights.ALL, rma.Rights.PUT | rma.Rights.ADD:
        region = q.region(int(starts[-1]))
        to = region.share(peers, w.all_to_all, rights)[0]
        readable = region.share(peers, w.all_to_all, rights if rights == 7 else rma.Rights.GET)[0]
        views = [source(w, size, w.rank, size) for size in SIZES]
        for view, start in zip(views, starts[w.rank * len(SIZES) :], strict=False):
            q.put_typed(to + int(start), view, **SOON)
            view.buffer[:] = np.zeros(len(view.buffer), np.uint8)
        q.add(to)
        expected = [packed_of(size, rank, size) for rank in range(w.size) for size in SIZES]
        if w.rank == 0:
            q.wait_signal(region.place, w.size, **SOON)
            assert (w.read(region)[8:] == np.concatenate(expected)).all()
        w.finish()
        w.barrier()

        targets = [Target(w, size, size) for size in SIZES]
        for target, start in zip(targets, starts, strict=False):
            q.get_typed(target.view, readable + int(start), **SOON)
        w.finish()
        for target, packed in zip(targets, expected, strict=False):
            target.check(packed)


def exchange(w, peers, sizes, *seed):
    """sizes[a][b] lists the messages from rank a to rank b. Returns how to check them."""

    def messages(pairs):
        return sorted((i, a, b, size) for a, b in pairs for i, size in enumerate(sizes[a][b]))

    ranks = range(w.size)
    sent, received = messages((w.rank, b) for b in ranks), messages((a, w.rank) for a in ranks)
    sends = [(peers[m[2]], source(w, m[3], *seed, *m)) for m in sent]
    targets = [Target(w, m[3], *seed, *m) for m in received]
    receives = [(peers[m[1]], t.view) for m, t in zip(received, targets, strict=True)]
    w.q.exchange(sends, receives, **SOON)
    return lambda: (
        sends,
        [t.check(packed_of(m[3], *seed, *m)) for m, t in zip(received, targets, strict=True)],
    )


def everyone_at_once(w):
    _, peers = w.connect(window=WINDOW)
    rng, ranks = np.random.default_rng(1), range(w.size)
    plans = [[[[SIZES[-1]]] * w.size] * w.size, [[[8, 3] * 7] * w.size] * w.size]
    for _ in range(6):
        plans.append([[rng.choice(SIZES, rng.integers(4)).tolist() for _ in ranks] for _ in ranks])
    checks = [exchange(w, peers, sizes, i) for i, sizes in enumerate(plans)]
    w.finish()
    for check in checks:
        check()


def large(w):
    """With the usual window, to the right."""
    _, peers = w.connect()
    size = 2**20 + 8 if w.processor == "model" else 5 * 2**20 + 8
    sizes = [[[size] * (b == (a + 1) % w.size) for b in range(w.size)] for a in range(w.size)]
    check = exchange(w, peers, sizes)
    w.finish()
    check()


def many_peers(w):
    """More than one launch's errands."""
    q, peers = w.connect(window=4096)
    for _ in range(11):
        peers += q.connect_all(w.size, w.all_to_all, exchanges=True)
    sent, got = w.array(noise(8 * len(peers), w.rank)), w.array(np.zeros(8 * len(peers), np.uint8))
    words = [slice(8 * i, 8 * i + 8) for i in range(len(peers))]
    q.exchange(
        *([(p, a[s]) for p, s in zip(peers, words, strict=True)] for a in (sent, got)), **SOON
    )
    w.finish()
    rows = np.stack([noise(len(sent), rank).reshape(-1, w.size, 8) for rank in range(w.size)])
    assert (got.copy() == rows[:, :, w.rank].swapaxes(0, 1).ravel()).all()


def start_afresh(w, peers):
    w.barrier()
    w.q.recover()
    w.barrier()
    keys = w.all_to_all([peer.offer_exchanges() for peer in peers])
    for peer, key in zip(peers, keys, strict=True):
        peer.accept_exchanges(key)


def mismatches(w):
    q, peers = w.connect(window=WINDOW)
    for sent, wanted in ([100], [99]), ([0], [8]), ([16, 32], [32, 16]), ([SIZES[-1]], [SIZES[-2]]):
        if w.rank == 0:
            sends = [(peers[1], source(w, size, 0)) for size in sent]
            fails(w, errno.EBADE, *[lambda sends=sends: q.exchange(sends, **SOON)] * 2)
        if w.rank == 1:
            targets = [Target(w, size) for size in wanted]
            receives = [(peers[0], target.view) for target in targets]
            error = fails(w, errno.EBADE, lambda r=receives: q.exchange(receives=r, **SOON))
            assert w.processor != "host" or f" {sum(sent)} bytes" in error.strerror
            for target in targets:
                target.check(0)
        start_afresh(w, peers)
    check = exchange(w, peers, [[[SIZES[-1]]] * w.size] * w.size)
    w.finish()
    check()


def unequal_windows(w):
    q, peers = w.connect(window=WINDOW << w.rank)
    if w.rank == 0:
        q.exchange([(peers[1], source(w, 8, 0))], **SOON)
        w.finish()
    if w.rank == 1:
        fails(w, errno.EBADE, lambda: q.exchange([], [(peers[0], Target(w, 8).view)], **SOON))


def timeouts(w):
    """A send that gives up must not overwrite the one before it."""
    q, peers = w.connect(window=WINDOW)
    target = Target(w, 200)
    if w.rank == 0:
        q.exchange([(peers[1], source(w, 200, 1))], **SOON)
        q.flush(**SOON)
        fails(w, errno.ETIME, lambda: q.exchange([(peers[1], source(w, 200, 2))], timeout=0.05))
    if w.rank == 2:
        fails(w, errno.ETIME, lambda: q.exchange([], [(peers[1], target.view)], timeout=0.05))
    w.barrier()
    if w.rank == 1:
        q.exchange([], [(peers[0], target.view)], **SOON)
        w.finish()
    target.check(packed_of(200, 1) if w.rank == 1 else 0)


def bad_places(w):
    q, peers = w.connect(window=WINDOW)
    region, target = q.region(1000), Target(w, 200)
    theirs = region.share(peers, w.all_to_all)[(w.rank + 1) % w.size]

    def put(place):
        q.put_typed(place, source(w, 200, 0), **SOON)
        q.flush(**SOON)

    fails(w, errno.ERANGE, lambda: put(theirs + 801))
    q.recover()
    w.barrier()
    region.close()
    w.barrier()
    assert (
        fails(w, errno.EKEYREVOKED, lambda: put(theirs))
        and q.recover() is peers[(w.rank + 1) % w.size]
    )
    fails(w, errno.EKEYREVOKED, lambda: q.get_typed(target.view, theirs, **SOON))
    w.barrier()
    target.check(0)
    assert not w.read(region).any()


def refusals(w):
    """They do nothing, so the next exchange works."""
    q, peers = w.connect(window=WINDOW)
    good, short = (peers[0], source(w, 8, 0)), rma.View(types.FLOAT64, w.array(noise(8)), 2)
    with pytest.raises(ValueError, match=r"receive 1: .* outside the buffer of 8 bytes"):
        q.exchange([good], [(peers[0], Target(w, 8).view), (peers[1], short)])
    with pytest.raises(OSError, match=r"send 1: peer \d+ is not ready"):
        q.exchange([good, (q.offer(), source(w, 8, 0))])
    with pytest.raises(ValueError, match="no channel 1"):
        q.exchange([good], channel=1)
    with pytest.raises(ValueError, match="take no flags"):
        q.exchange([good], defer=True)
    with pytest.raises(ValueError, match="no open offer"):
        peers[0].accept_exchanges(bytes(256))
    if w.processor != "host":
        with pytest.raises(ValueError, match="only GPU memory and pinned"):
            q.exchange([(peers[0], bytes(8))])
    check = exchange(w, peers, [[[8]] * w.size] * w.size)
    w.finish()
    check()


def graph(w):
    if w.processor != "gpu":
        return
    q, peers = w.connect(window=WINDOW)
    size, left = 5 * FRAGMENT + 8, (w.rank - 1) % w.size
    sent, got = w.array(noise(size)), w.array(noise(size))
    messages = [(peers[(w.rank + 1) % w.size], sent)], [(peers[left], got)]
    stream, captured, runnable = (ctypes.c_void_p() for _ in range(3))
    q.exchange(*messages, **SOON)
    w.finish()
    memories.cuda("cuStreamCreate", ctypes.byref(stream), 1)
    memories.cuda("cuStreamBeginCapture_v2", stream, 0)
    q.exchange(*messages, stream=stream.value, **SOON)
    memories.cuda("cuStreamEndCapture", stream, ctypes.byref(captured))
    memories.cuda(
        "cuGraphInstantiateWithFlags", ctypes.byref(runnable), captured, ctypes.c_uint64()
    )
    for i in range(3):
        sent[:] = noise(size, i, w.rank)
        memories.cuda("cuGraphLaunch", runnable, stream)
        w.finish()
        assert (got.copy() == noise(size, i, left)).all(), f"replay {i} is wrong"


def death(w):
    """The last scene: rank 2 dies while rank 0 waits for it to make room."""
    q, peers = w.connect(window=WINDOW)
    view = source(w, SIZES[-1], 0)
    w.barrier()
    if w.rank == 2:
        fails(w, errno.ETIME, lambda: q.exchange([(peers[0], view)], timeout=0.01))
        os._exit(0)
    if w.rank == 0:
        fails(w, errno.EHOSTUNREACH, lambda: q.exchange([(peers[2], view)], **SOON))


def moe(w):
    """The example, with NumPy."""
    path = Path(os.environ["GPUDX_PREFIX"]) / "libexec/gpudx-tests/moe.py"
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("moe", path)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    w.q = w.stack.enter_context(rma.Queue(w.url, memory="host"))
    layer = example.Layer(w.q, w.rank, w.size, w.all_to_all, np, np.asarray)
    assert example.run(layer, w.rank, w.size, np.array, np.array) == 0
    assert all(layer.counts), "an expert got no tokens from a rank"
    w.barrier()


ALL = [plain_calls, one_sided, everyone_at_once, large, many_peers, mismatches, unequal_windows]
ALL += [timeouts, bad_places, refusals, graph, death]
