"""The copy engine, which moves the boxes of a tensor map between global and shared memory."""

import ctypes

import numpy as np

from emulator.barriers import mbarrier_at
from emulator.memory import swizzled
from emulator.ptx import Fault, instruction
from emulator.values import round_to_tf32

_TF32 = 11
ITEMSIZES = {0: 1, 3: 4, 6: 2, 7: 4, 9: 2, _TF32: 4}  # by the data types of cuda.h


class TensorMap(ctypes.Structure):
    """Our own use of a map's 128 bytes. The innermost dimension comes first, and strides are in bytes."""

    _fields_ = (
        ("address", ctypes.c_int64),
        ("dtype", ctypes.c_int),
        ("swizzle", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("box", ctypes.c_int * 5),
        ("shape", ctypes.c_int64 * 5),
        ("strides", ctypes.c_int64 * 5),
    )


class Box:
    """The addresses of a box's elements: all of them in shared memory, and in global memory those `inside`."""

    def __init__(self, group, in_shared, in_map):
        self.memory, self.shared = group.global_memory, group.program.shared
        parameter = group.program.grid.parameters.read(group.addresses(in_map[:1]), 128)
        tensor = TensorMap.from_buffer_copy(parameter)
        corner, start = [group.uniform(each, "s32") for each in in_map[1:]], group.address(in_shared)
        if len(corner) != tensor.rank:
            raise Fault(f"{len(corner)} coordinates for a tensor map of rank {tensor.rank}")
        self.itemsize, self.rounds = ITEMSIZES[tensor.dtype], tensor.dtype == _TF32
        if start % 128 or corner[0] * self.itemsize % 16:
            raise Fault(f"misaligned box: from {corner} in its tensor, and at {start:#x} in shared memory")
        box, shape, strides = (each[: tensor.rank] for each in (tensor.box, tensor.shape, tensor.strides))
        places = np.indices(box[::-1]).reshape(tensor.rank, -1)[::-1].T + corner
        self.inside = ((places >= 0) & (places < shape)).all(1)
        self.in_global = tensor.address + places[self.inside] @ strides
        self.in_shared = swizzled(start + np.arange(len(places)) * self.itemsize, 16 << tensor.swizzle)

    def load(self, barrier):
        """A task, so that the box lands at some later turn."""
        yield lambda: True
        data = np.zeros((len(self.inside), 1), f"u{self.itemsize}")
        data[self.inside] = self.memory.read(self.in_global, self.itemsize).view(data.dtype)
        self.shared.write(self.in_shared, round_to_tf32(data) if self.rounds else data)
        barrier.receive(data.nbytes)

    def store(self):
        self.memory.write(self.in_global, self.shared.read(self.in_shared[self.inside], self.itemsize))


@instruction(r"cp\.async\.bulk\.tensor\.\dd\.shared::(?:cta|cluster)\.global\.mbarrier::complete_tx::bytes")
def load_boxes(group, operands):
    for _ in group.one_by_one():
        box = Box(group, operands[0], operands[1])
        group.program.shared.spoil(box.in_shared, box.itemsize)
        group.program.cluster.start(box.load(mbarrier_at(group, operands[2])))


@instruction(r"cp\.async\.bulk\.tensor\.\dd\.global\.shared::cta\.bulk_group")
def store_boxes(group, operands):
    for _ in group.one_by_one():
        group.stores.open.append(Box(group, operands[1], operands[0]).store)


@instruction(r"cp\.async\.bulk\.commit_group")
def commit_stores(group, operands):
    group.stores.commit()


@instruction(r"cp\.async\.bulk\.wait_group(?:\.read)?")
def wait_for_stores(group, operands):
    group.stores.wait(int(operands[0]))
