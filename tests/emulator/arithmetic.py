"""Instructions from registers to registers."""

import numpy as np

from emulator.grid import WINDOW
from emulator.ptx import instruction
from emulator.values import BITS, encode

_INTEGER = r"([bus]\d+|pred)"
_FLOAT = r"(b?f16(?:x2)?|f32|f64)"

_ON_ANY_NUMBERS = {"add": np.add, "sub": np.subtract, "neg": np.negative, "abs": np.abs, "min": np.fmin, "max": np.fmax}
_ON_INTEGERS = _ON_ANY_NUMBERS | {
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
_ON_FLOATS = _ON_ANY_NUMBERS | {
    "max.NaN": np.maximum,
    "mul": np.multiply,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "div": np.divide,
    "ex2": np.exp2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "num": lambda a, b: True,
    "nan": lambda a, b: False,
}


@instruction(rf"({'|'.join(_ON_INTEGERS)})\.{_INTEGER}")
def on_integers(group, operands, name, kind):
    group.set_bits(operands[0], _ON_INTEGERS[name](*[group.read(each, kind) for each in operands[1:]]))


@instruction(rf"({'|'.join(_ON_FLOATS)})(?:\.rn|\.full|\.approx)?(\.ftz)?\.{_FLOAT}")
def on_floats(group, operands, name, flushes, kind):
    def flushed(x):
        return x * (np.abs(x) >= 2.0**-126) if flushes else x

    result = _ON_FLOATS[name](*[flushed(group.read(each, kind)) for each in operands[1:]])
    group.write(operands[0], flushed(result), kind)


@instruction(r"(?:mul|mad)\.(wide|hi)\.([us])(16|32)")
def multiply_widely(group, operands, part, sign, width):
    kind, wide = sign + width, f"{sign}{2 * int(width)}"
    product = encode(group.read(operands[1], kind), wide) * group.read(operands[2], kind)
    if part == "hi":
        product, wide = product >> int(width), kind
    group.write(operands[0], product + sum(group.read(each, wide) for each in operands[3:]), wide)


@instruction(rf"sh([lr])\.{_INTEGER}")
def shift(group, operands, direction, kind):
    x = group.read(operands[1], kind)
    places = np.minimum(group.read(operands[2], "u32"), 64).astype(x.dtype)
    group.set_bits(operands[0], x << places if direction == "l" else x >> places)


@instruction(r"shf\.([lr])\.wrap\.b32")
def shift_through_two_words(group, operands, direction):
    both = group.gather(operands[1:3], "b32").view(np.uint64).ravel()
    places = (group.read(operands[3], "u32") % 32).astype(np.uint64)
    group.set_bits(operands[0], (both << places >> 32 if direction == "l" else both >> places).astype(np.uint32))


@instruction(rf"bfe\.{_INTEGER}")
def extract_bits(group, operands, kind):
    start, length, width = int(operands[2]), int(operands[3]), int(kind[1:])
    group.set_bits(operands[0], group.read(operands[1], kind) << width - start - length >> width - length)


@instruction(r"lop3\.b32")
def look_up_bits(group, operands):
    a, b, c = (group.read(each, "b32") for each in operands[1:4])
    rows = (row for row in range(8) if int(operands[4], 0) >> row & 1)
    group.set_bits(operands[0], sum((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows))


@instruction(r"prmt\.b32")
def permute_bytes(group, operands):
    choices = group.read(operands[3], "b32")[:, None] >> np.arange(0, 16, 4)
    chosen = np.take_along_axis(group.gather(operands[1:3], "b32").view(np.int8), choices & 7, 1)
    group.scatter(operands[0], np.where(choices & 8, chosen >> 7, chosen).view(np.uint32))


@instruction(rf"setp\.({'|'.join(_COMPARISONS)})(u?)\.(\w+\d)")
def compare(group, operands, name, unordered, kind):
    a, b = (group.read(each, kind) for each in operands[1:])
    holds = np.where(np.isnan(a) | np.isnan(b), bool(unordered) or name == "nan", _COMPARISONS[name](a, b))
    for register, half in zip(operands[0].split("|"), holds.reshape(group.size, -1).T, strict=True):
        group.set_bits(register, half)


@instruction(r"selp\.(\w+)")
def select(group, operands, kind):
    a, b = (group.bits(each).astype(BITS[kind], copy=False) for each in operands[1:3])
    group.set_bits(operands[0], np.where(group.read(operands[3], "pred"), a, b))


@instruction(r"(?:mov|cvta\.param)\.(\w+)")
def move(group, operands, kind):
    """Either side may be several registers, which are the parts of the other."""
    to, source = operands
    if isinstance(source, tuple):
        group.scatter(to, group.gather(source, f"b{int(kind[1:]) // len(source)}").view(BITS[kind]))
    elif isinstance(to, tuple):
        group.scatter(to, group.gather(source, kind).view(BITS[f"b{int(kind[1:]) // len(to)}"]))
    else:
        group.set_bits(to, group.bits(source).astype(BITS[kind], copy=False))


@instruction(rf"cvt\.{_INTEGER}\.{_INTEGER}")
@instruction(rf"cvt(?:\.rn)?\.{_FLOAT}\.(\w+)")
def convert(group, operands, to, kind):
    """The first of two sources goes to the upper half."""
    group.write(operands[0], np.stack([group.read(each, kind) for each in operands[:0:-1]], 1).ravel(), to)


@instruction(r"mapa\.shared::cluster\.u32")
def address_in_peer(group, operands):
    group.set_bits(operands[0], group.read(operands[1], "u32") % WINDOW + group.read(operands[2], "u32") * WINDOW)


@instruction(r"shfl\.sync\.(idx|bfly|up)\.b32")
def shuffle(group, operands, mode):
    given = group.read(operands[2], "u32") % 32
    lanes = {"idx": given, "bfly": group.lane ^ given, "up": group.lane - given * (group.lane >= given)}[mode]
    group.set_bits(operands[0], group.read(operands[1], "b32")[group.warp * 32 + lanes])


@instruction(r"elect\.sync")
def elect(group, operands):
    group.set_bits(operands[0].split("|")[1], group.lane == 0)


@instruction(r"redux\.sync\.(max|add)\.s32")
def reduce_in_warp(group, operands, name):
    values = group.read(operands[1], "s32").reshape(-1, 32)
    group.write(operands[0], _ON_INTEGERS[name].reduce(values, 1).repeat(32), "s32")
