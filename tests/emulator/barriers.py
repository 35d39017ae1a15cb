"""Barriers of a program, of a cluster, and in shared memory."""

import numpy as np

from emulator.ptx import Fault, instruction

_MBARRIER = r"shared(?:::cta)?\.b64"


class Barrier:
    def __init__(self):
        self.arrived = self.round = 0

    def arrive(self, threads, expected):
        """Returns a function that says whether all have come."""
        joined = self.round
        self.arrived += threads
        if self.arrived == expected:
            self.arrived, self.round = 0, joined + 1
        return lambda: self.round > joined


class Mbarrier:
    """A phase ends when all its arrivals, and the bytes that they announced, have come."""

    def __init__(self, count):
        self.count = self.missing = count
        self.bytes = self.parity = 0

    def arrive(self, announced):
        if not self.missing:
            raise Fault("more arrivals at an mbarrier than its phase has")
        self.missing -= 1
        self.receive(-announced)

    def receive(self, size):
        self.bytes -= size
        if not self.missing and not self.bytes:
            self.missing, self.parity = self.count, self.parity ^ 1


def mbarrier_at(group, operand):
    address = group.address(operand)
    if address not in group.program.mbarriers:
        raise Fault(f"no mbarrier has been initialized at {address:#x}")
    return group.program.mbarriers[address]


@instruction(r"bar(?:rier)?\.sync")
def synchronize(group, operands):
    expected = group.uniform(operands[1]) if operands[1:] else group.kernel.threads
    return group.program.barriers[group.uniform(operands[0])].arrive(group.size, expected)


@instruction(r"barrier\.cluster\.arrive\.(?:release|relaxed)")
def arrive_in_cluster(group, operands):
    cluster = group.program.cluster
    group.cluster_has_arrived = cluster.barrier.arrive(group.size, cluster.threads)


@instruction(r"barrier\.cluster\.wait(?:\.acquire)?")
def wait_for_cluster(group, operands):
    return group.cluster_has_arrived


@instruction(rf"mbarrier\.init\.{_MBARRIER}")
def initialize(group, operands):
    group.program.shared.spoil(group.addresses(operands[0]), 8)
    group.program.mbarriers[group.address(operands[0])] = Mbarrier(group.uniform(operands[1]))


@instruction(rf"mbarrier\.arrive(\.expect_tx)?\.{_MBARRIER}")
def arrive(group, operands, announces):
    for _ in group.one_by_one():
        mbarrier_at(group, operands[1]).arrive(group.uniform(operands[2]) if announces else 0)


@instruction(rf"mbarrier\.try_wait\.parity\.{_MBARRIER}")
def wait_for_phase(group, operands):
    """It waits until it succeeds, so that the loop around it never spins and a deadlock shows."""
    barrier, parity = mbarrier_at(group, operands[1]), group.uniform(operands[2]) & 1
    group.set_bits(operands[0], np.ones(group.size, bool))
    return lambda: barrier.parity != parity
