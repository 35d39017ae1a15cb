"""Matrix products of a warp (`mma`) and of a warpgroup (`wgmma`). Every operand is `[rows, K]`."""

import functools

import numpy as np

from emulator.memory import swizzled
from emulator.ptx import Fault, instruction
from emulator.values import BITS, decode, encode

_ROW_BYTES = (16, 128, 64, 32)  # by a descriptor's swizzle mode
_DEPTH_BYTES = 32


def _from_registers(group, registers, kind, rows):
    """Each warp's operand. A register is a word of 8 rows by 4 lanes, and the registers go down before across."""
    words = group.gather(registers, "b32").reshape(-1, 8, 4, len(registers) * 8 // rows, rows // 8)
    words = words.transpose(0, 4, 1, 3, 2).reshape(len(words), rows, -1)
    return decode(np.ascontiguousarray(words).view(BITS[kind]), kind).astype(np.float64)


def _accumulate(group, to, products, addends, kind="f32"):
    """`products` is `[warp, 16, N]`. In each 8 columns, a lane has two neighbours in each of two rows."""
    sums = products.reshape(len(products), 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5).reshape(group.size, -1)
    if addends:
        sums = sums + decode(group.gather(addends, kind), kind)
    group.scatter(to, encode(sums, kind))


@instruction(r"mma\.sync\.aligned\.m16n8k\d+\.row\.col(?:\.satfinite)?\.([fs]32)\.(b?f16|tf32|s8)\.\2\.\1")
def multiply_in_warps(group, operands, sums_kind, kind):
    to, a, b, addends = operands
    products = _from_registers(group, a, kind, 16) @ _from_registers(group, b, kind, 8).swapaxes(1, 2)
    _accumulate(group, to, products, addends, sums_kind)


@functools.lru_cache(maxsize=1024)
def _described(descriptor, rows, itemsize, transposed):
    """The addresses of a matrix in shared memory."""
    start, leading, stride = ((descriptor >> at & 0x3FFF) * 16 for at in (0, 16, 32))
    width = _ROW_BYTES[descriptor >> 62]
    if descriptor >> 49 & 7:
        raise Fault(f"the base offset of descriptor {descriptor:#x} is not modelled")
    row, k = np.ogrid[:rows, : _DEPTH_BYTES // itemsize]
    line, along = (k, row * itemsize) if transposed else (row, k * itemsize)
    return swizzled(start + line // 8 * stride + line % 8 * width + along // width * leading + along % width, width)


def _from_shared(group, descriptor, kind, rows, transposed):
    shared, itemsize = group.program.shared, BITS[kind].itemsize
    addresses = group.program.window + _described(group.uniform(descriptor, "u64"), rows, itemsize, transposed == "1")
    data = shared.read(addresses, itemsize)

    def check_unchanged():
        if not np.array_equal(shared.read(addresses, itemsize), data):
            raise Fault("race: shared memory changed while the tensor cores were reading it")

    group.products.open.append(check_unchanged)
    return decode(data.view(BITS[kind])[..., 0], kind).astype(np.float64)


@instruction(r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k\d+\.([fs]32)(?:\.satfinite)?\.(\w+)\.(\w+)")
def multiply_in_warpgroup(group, operands, cols, sums_kind, kind, b_kind):
    sums, a, b, accumulates = operands[:4]
    *_, a_transposed, b_transposed = "0", "0", *operands[6:]
    if isinstance(a, tuple):
        left = _from_registers(group, a, kind, 16)
    else:
        left = _from_shared(group, a, kind, 64, a_transposed).reshape(4, 16, -1)
    products = left @ _from_shared(group, b, b_kind, int(cols), b_transposed).T
    _accumulate(group, sums, products, sums if group.uniform(accumulates, "pred") else None, sums_kind)


@instruction(r"wgmma\.commit_group\.sync\.aligned")
def commit_products(group, operands):
    group.products.commit()
    return lambda: True  # the others get a turn while the products run


@instruction(r"wgmma\.wait_group\.sync\.aligned")
def wait_for_products(group, operands):
    group.products.wait(int(operands[0]))
