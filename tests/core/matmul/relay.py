"""A bad network between one client and a server, on loopback."""

import collections
import random
import select
import threading

from .speaker import udp_socket


class Relay:
    """`fate(datagram)` may return how many copies to pass on, or None to leave it to chance."""

    def __init__(self, address, seed=0, loss=0.0, duplicate=0.0, reorder=0.0, fate=None):
        self.random = random.Random(seed)
        self.loss, self.duplicate, self.reorder = loss, duplicate, reorder
        self.fate = fate or (lambda _: None)
        self.front, self.back = udp_socket(), udp_socket()
        self.url = f"udp://127.0.0.1:{self.front.getsockname()[1]}"
        self.destinations = {self.back: address}
        self.counts = collections.Counter()
        self.held = []
        self.running = True
        self.thread = threading.Thread(target=self.run)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.running = False
        self.thread.join()
        self.front.close()
        self.back.close()

    def chance(self, name):
        happens = self.random.random() < getattr(self, name)
        self.counts[name] += happens
        return happens

    def release(self, keep):
        while len(self.held) > keep:
            sock, datagram = self.held.pop(self.random.randrange(len(self.held)))
            sock.sendto(datagram, self.destinations[sock])

    def forward(self, sock, datagram):
        copies = self.fate(datagram)
        if copies is None:
            copies = 0 if self.chance("loss") else 1 + self.chance("duplicate")
        for _ in range(copies):
            if self.chance("reorder"):
                self.held.append((sock, datagram))
            else:
                sock.sendto(datagram, self.destinations[sock])
        self.release(keep=4)

    def run(self):
        while self.running:
            ready = select.select([self.front, self.back], [], [], 0.003)[0]
            if not ready:
                self.release(keep=0)
            for sock in ready:
                datagram, source = sock.recvfrom(65536)
                if sock is self.front:
                    self.destinations[self.front] = source
                self.forward(self.back if sock is self.front else self.front, datagram)
