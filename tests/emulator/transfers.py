"""Loads, stores and copies in which each thread has its own address."""

import numpy as np

from emulator.barriers import mbarrier_at
from emulator.ptx import instruction
from emulator.values import BITS

_ACCESS = r"(param|global|shared|shared::cta|shared::cluster)(?:\.v(\d))?\.(\w+)"
_MATRICES = r"sync\.aligned\.m8n8\.x(\d)(\.trans)?\.shared\.b16"


def _place(group, space, operand):
    """The memory, and the active threads' addresses in it."""
    match space:
        case "global":
            return group.global_memory, group.addresses(operand, "u64")
        case "param":
            return group.program.grid.parameters, group.addresses(operand)
        case "shared::cluster":
            return group.program.cluster.shared, group.addresses(operand)
    return group.program.shared, group.addresses(operand)


@instruction(rf"ld\.{_ACCESS}")
def load(group, operands, space, count, kind):
    memory, addresses = _place(group, space, operands[1])
    bits = np.zeros((group.size, int(count or 1)), BITS[kind])
    bits[group.active] = memory.read(addresses, bits[0].nbytes).view(bits.dtype)
    group.scatter(operands[0], bits)


@instruction(rf"st\.{_ACCESS}")
def store(group, operands, space, count, kind):
    memory, addresses = _place(group, space, operands[0])
    memory.write(addresses, group.gather(operands[1], kind)[group.active])


def _matrix_rows(group, operand, count):
    """The addresses of 8 x 8 matrices, as `[warp, matrix, row]`."""
    return group.addresses(operand).reshape(-1, 4, 8)[:, : int(count)]


@instruction(rf"ldmatrix\.{_MATRICES}")
def load_matrices(group, operands, count, transposed):
    matrices = group.program.shared.read(_matrix_rows(group, operands[1], count), 16).view(np.uint16)
    words = (matrices.swapaxes(2, 3).copy() if transposed else matrices).view(np.uint32)
    group.scatter(operands[0], words.transpose(0, 2, 3, 1).reshape(group.size, -1))


@instruction(rf"stmatrix\.{_MATRICES}")
def store_matrices(group, operands, count, transposed):
    words = group.gather(operands[1], "b32").reshape(-1, 8, 4, int(count))
    matrices = words.transpose(0, 3, 1, 2).copy().view(np.uint16)
    rows = _matrix_rows(group, operands[0], count)
    group.program.shared.write(rows, matrices.swapaxes(2, 3) if transposed else matrices)


@instruction(r"cp\.async\.c[ag]\.shared\.global")
def copy(group, operands):
    """Triton's last operand is the whole size, or zero for a thread that fills with zeros."""
    shared, to, size = group.program.shared, group.addresses(operands[0]), group.uniform(operands[2])
    reads = group.read(operands[-1], "u32")[group.active] > 0
    data = np.zeros((len(to), size), np.uint8)
    data[reads] = group.global_memory.read(group.addresses(operands[1], "u64")[reads], size)
    shared.spoil(to, size)
    group.copies.open.append(lambda: shared.write(to, data))


@instruction(r"cp\.async\.commit_group")
def commit_copies(group, operands):
    group.copies.commit()


@instruction(r"cp\.async\.wait_group")
def wait_for_copies(group, operands):
    group.copies.wait(int(operands[0]))


@instruction(r"cp\.async\.mbarrier\.arrive\.noinc\.shared(?:::cta)?\.b64")
def arrive_after_copies(group, operands):
    """The copies land at some later turn."""
    barrier, threads = mbarrier_at(group, operands[0]), group.active.sum()
    copies, group.copies.open = group.copies.open, []

    def land():
        yield lambda: True
        for finish in copies:
            finish()
        for _ in range(threads):
            barrier.arrive(0)

    group.program.cluster.start(land())
