"""One launch: clusters of programs, whose warpgroups and copies take turns."""

import random
from collections import defaultdict

import numpy as np

from emulator.barriers import Barrier
from emulator.memory import UNWRITTEN, Memory
from emulator.ptx import Fault
from emulator.warpgroup import Warpgroup

WINDOW = 1 << 24  # from one program's shared addresses to the next's in a cluster
_RESERVED = 1024  # the hardware's own bytes, at the start of a window
_PARAMETER_PITCH = 256


class Grid:
    def __init__(self, kernel, arguments, memory, programs, shared_bytes, dependent):
        self.kernel, self.memory, self.programs = kernel, memory, programs
        self.shared_bytes, self.dependent = shared_bytes, dependent
        self.symbols = {name: index * _PARAMETER_PITCH for index, name in enumerate(kernel.parameter_bytes)}
        self.parameters = Memory("parameter", dict(zip(self.symbols.values(), arguments, strict=True)))

    def run(self, cluster_size):
        order = random.Random(0)
        with np.errstate(all="ignore"):
            for first in range(0, self.programs, cluster_size):
                Cluster(self, range(first, first + cluster_size)).run(order)


class Cluster:
    def __init__(self, grid, numbers):
        self.barrier = Barrier()
        self.threads = grid.kernel.threads * len(numbers)
        self.shared = Memory("the cluster's shared", {})
        programs = [Program(grid, self, number, rank) for rank, number in enumerate(numbers)]
        self._warpgroups = [Warpgroup(each, first) for each in programs for first in range(0, grid.kernel.threads, 128)]
        self._tasks = {}  # each generator, and the function that says whether it can go on

    def start(self, task):
        self._tasks[task] = lambda: True

    def run(self, order):
        for warpgroup in self._warpgroups:
            self.start(warpgroup.run())
        while self._tasks:
            ready = [task for task, can_go_on in self._tasks.items() if can_go_on()]
            if not ready:
                raise Fault("\n".join(["deadlock:", *map(str, self._warpgroups)]))
            task = order.choice(ready)
            self._tasks[task] = next(task, None)
            if self._tasks[task] is None:
                del self._tasks[task]


class Program:
    def __init__(self, grid, cluster, number, rank):
        self.grid, self.cluster, self.number = grid, cluster, number
        self.window = rank * WINDOW
        start = self.window + _RESERVED
        self.shared = Memory("shared", {start: np.full(grid.shared_bytes, UNWRITTEN, np.uint8)})
        cluster.shared.blocks |= self.shared.blocks
        self.symbols = grid.symbols | {"global_smem": start, "%ctaid.x": number, "%nctaid.x": grid.programs}
        self.barriers, self.mbarriers = defaultdict(Barrier), {}
        self.running = grid.kernel.threads

    def leave(self, threads):
        """Shared memory goes with the last thread, though a peer may have yet to read it."""
        self.running -= threads
        if not self.running:
            del self.cluster.shared.blocks[self.symbols["global_smem"]]
