"""What each format's codes mean: from rows of a weight to `Rows`, and back.

Every device gives the same codes. So nothing is divided by a constant, which CUDA would round differently.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.flat.rows import Rows
from tritongemm.policy.flat import OUTLIER_WORDS, Layout
from tritongemm.runtime.device import DTYPES

LOSSY = ("fp8", "int8", "int4")
# A lossless row's scale is 2 ** shift. From 7 up, each of its codes is zero or a normal bf16, which nothing flushes.
SHIFTS = range(7, 128)
LARGEST_ZERO = 2**15  # the kernel adds 1024 to an fp16 zero point, which must stay finite
_BYTES = {"fp8": (torch.float8_e4m3fn, 448), "int8": (torch.int8, 127)}  # with the largest code


def encode(weight: Tensor, layout: Layout, top: int) -> Rows:
    """`weight` is the rows from `top` on."""
    match layout.format:
        case "plain":
            return _without_outliers(weight.view(torch.int16), weight.new_empty(len(weight), 0, dtype=torch.int32))
        case "lossless":
            return _encode_lossless(weight.view(torch.int16), top)
        case "int4":
            return _encode_int4(weight, layout)
    return _encode_bytes(weight, layout)


def decode(rows: Rows, layout: Layout, top: int) -> Tensor:
    dtype = DTYPES[layout.dtype]
    match layout.format:
        case "plain":
            return rows.codes.view(dtype)
        case "lossless":
            bits = _lossless_bits(rows.codes, shifts_of(rows.table))
            row, column, values = rows.outliers.unbind(1)
            bits[row - top, column] = values.short()
            return bits.view(dtype)
        case "int4":
            scales, zeros = (_spread(each.float(), layout) for each in scales_and_zeros(rows.table, layout))
            return (rows.codes - zeros).mul_(scales).to(dtype)
    values = rows.codes.to(torch.uint8).view(_BYTES[layout.format][0])
    return values.float().mul_(rows.table.view(torch.float32)).to(dtype)


def int4_rows(q: Tensor, scales: Tensor, zeros: Tensor) -> Rows:
    return _without_outliers(q.short(), torch.stack((scales, zeros), 2).view(torch.int32).squeeze(2))


def scales_and_zeros(table: Tensor, layout: Layout) -> tuple[Tensor, ...]:
    return table.unsqueeze(2).view(DTYPES[layout.dtype]).unbind(2)


def shifts_of(table: Tensor) -> Tensor:
    return ((table >> 23) - 127).short()


def power_of_two(exponent: Tensor) -> Tensor:
    """As the bits of an fp32."""
    return exponent.int() + 127 << 23


def _without_outliers(codes: Tensor, table: Tensor) -> Rows:
    return Rows(codes, table, table.new_empty(0, OUTLIER_WORDS))


def _encode_lossless(bits: Tensor, top: int) -> Rows:
    """Each row takes the fifteen exponents that cover most of it. Exponent code 0 is subnormal, and so holds zero."""
    exponents = bits >> 7 & 0xFF
    counts = bits.new_zeros(len(bits), 256, dtype=torch.int32)
    below = counts.scatter_add_(1, exponents.long(), counts.new_ones(()).expand(bits.shape)).cumsum(1)
    covered = (below[:, 15:] - below[:, :-15])[:, SHIFTS.start : SHIFTS.stop]
    shifts = (covered.argmax(1, keepdim=True) + SHIFTS.start).short()

    above, mantissas = exponents - shifts, bits & 0x7F
    codes = torch.where(above > 0, (above & 15) << 7 | mantissas, (mantissas | 0x80) >> (1 - above).clamp_(0, 8))
    codes |= bits >> 4 & 0x800
    missed = _lossless_bits(codes, shifts) != bits
    row, column = missed.nonzero(as_tuple=True)
    outliers = torch.stack((row + top, column, bits[row, column].long() & 0xFFFF), 1).int()
    return Rows(codes.masked_fill_(missed, 0), power_of_two(shifts), outliers)


def _lossless_bits(codes: Tensor, shifts: Tensor) -> Tensor:
    sizes = codes & 0x7FF
    small = (sizes * power_of_two(shifts - 133).view(torch.float32)).bfloat16().view(torch.int16)
    return torch.where(sizes > 0x7F, sizes + (shifts << 7), small) | (codes & 0x800) << 4


def _encode_bytes(weight: Tensor, layout: Layout) -> Rows:
    dtype, largest = _BYTES[layout.format]
    wide = F.pad(weight, (0, 1)).float()  # with a zero, an empty row has a maximum too
    scales = wide.abs().amax(1, keepdim=True) * (1 / largest)
    scaled = (wide[:, :-1] / _nonzero(scales)).clamp_(-largest, largest)
    codes = (scaled if dtype.is_floating_point else scaled.round_()).to(dtype)
    return _without_outliers(codes.view(torch.uint8).short(), scales.view(torch.int32))


def _encode_int4(weight: Tensor, layout: Layout) -> Rows:
    """Sixteen even steps over each group's range, which is widened to hold zero. Zero is one of the steps."""
    padded = F.pad(weight, (0, -layout.k % layout.group_size))
    groups = padded.float().view(len(weight), layout.groups, layout.group_size)
    low, high = groups.amin(2, keepdim=True).clamp_(max=0), groups.amax(2, keepdim=True).clamp_(min=0)
    limits = torch.finfo(weight.dtype)
    scales = (high * (1 / 15) - low * (1 / 15)).clamp_(min=limits.smallest_normal * limits.eps).to(weight.dtype)
    step = _nonzero(scales.float())
    zeros = (-low / step).round_().clamp_(0, 15)
    finite = (limits.max / step).floor_()
    q = (groups.div_(step).round_().clamp_(-finite, finite) + zeros).clamp_(0, 15)
    return int4_rows(q.flatten(1)[:, : layout.k], scales.squeeze(2), zeros.squeeze(2).to(weight.dtype))


def _nonzero(scales: Tensor) -> Tensor:
    return scales.masked_fill(scales == 0, 1)


def _spread(per_group: Tensor, layout: Layout) -> Tensor:
    return per_group.repeat_interleave(layout.group_size, 1)[:, : layout.k]
