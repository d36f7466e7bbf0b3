"""Runs scenes in several processes, as a launcher would.

typed_ranks.py host|model|gpu URL [SCENE...], with each rank's daemon in $GPUDX_SOCKETS.
"""

import contextlib
import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import sys
import traceback
from pathlib import Path

import numpy as np
from gpudx import rma

sys.path.append(str(Path(__file__).parents[1] / "datatype"))
import memories

PATIENCE = 10


class World:
    def __init__(self, rank, mail, processor, url):
        self.rank, self.size, self.mail = rank, len(mail), mail
        self.processor, self.url, self.stack = processor, url, contextlib.ExitStack()

    def all_to_all(self, items):
        for other, item in enumerate(items):
            self.mail[self.rank][other][1].send(item)
        for row in self.mail:
            assert row[self.rank][0].poll(2 * PATIENCE), "another rank is stuck"
        return [row[self.rank][0].recv() for row in self.mail]

    def barrier(self):
        self.all_to_all([None] * self.size)

    def connect(self, **options):
        """A queue, which lasts for the scene, and its peers."""
        memory = "host" if self.processor == "host" else "gpu"
        self.q = self.stack.enter_context(rma.Queue(self.url, memory=memory, **options))
        return self.q, self.q.connect_all(self.size, self.all_to_all, exchanges=True)

    def array(self, data):
        """The bytes, in the processor's ordinary memory."""
        allocate = memories.host if self.processor == "host" else memories.gpu
        array = self.stack.enter_context(allocate(max(1, len(data))))[: len(data)]
        array[:] = data
        return array

    def finish(self):
        if self.processor != "host":
            memories.cuda("cuCtxSynchronize")
        self.q.check()

    def read(self, region):
        with contextlib.suppress(OSError):
            self.finish()
        return np.array(np.from_dlpack(memories.OnHost(region)))


def play(world, scenes, socket):
    os.environ["GPUDX_SOCKET"] = socket
    faulthandler.dump_traceback_later(8 * PATIENCE, exit=True)
    for scene in scenes:
        try:
            scene(world)
            if scene is not scenes[-1]:
                world.barrier()
            world.stack.close()
        except BaseException:
            print(f"rank {world.rank}, {scene.__name__}:\n{traceback.format_exc(-3)}", flush=True)
            os._exit(1)
    if world.rank == 0:
        print(f"played {len(scenes)} scenes")


def launch(scenes, processor, url):
    sockets = os.environ["GPUDX_SOCKETS"].split(os.pathsep)
    forks = multiprocessing.get_context("fork")
    mail = [[forks.Pipe(duplex=False) for _ in sockets] for _ in sockets]
    ranks = [
        forks.Process(target=play, args=(World(rank, mail, processor, url), scenes, socket))
        for rank, socket in enumerate(sockets)
    ]
    for rank in ranks:
        rank.start()
    while (live := [r for r in ranks if r.is_alive()]) and not any(r.exitcode for r in ranks):
        multiprocessing.connection.wait([rank.sentinel for rank in live])
    statuses = [rank.exitcode for rank in ranks]
    for rank in ranks:
        rank.kill()
        rank.join()
    sys.exit(f"the ranks ended with {statuses}" if any(statuses) else 0)


if __name__ == "__main__":
    import typed_scenes

    launch(
        [getattr(typed_scenes, name) for name in sys.argv[3:]] or typed_scenes.ALL, *sys.argv[1:3]
    )
