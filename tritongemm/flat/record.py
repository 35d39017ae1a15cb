"""A flat weight as the bytes that files hold. docs/flat.md gives the layout, which every later release must read."""

import struct
import zlib
from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.flat import encodings, order
from tritongemm.flat.rows import Rows, blocks_of
from tritongemm.policy.flat import BITS, GROUP_SIZES, OUTLIER_WORDS, Layout
from tritongemm.policy.problem import LARGEST_SIZE, cdiv

MAGIC = b"TGFLATB\0"
VERSION = 1
_PREFIX = struct.Struct("<8sII")  # the magic, the version, and the CRC-32 of all that follows
_FIELDS = struct.Struct("<8s8sQQQII")  # the format, the dtype, n, k, outliers, the group size and `transposed`
HEADER_BYTES = _PREFIX.size + _FIELDS.size


class Header(NamedTuple):
    layout: Layout
    outliers: int
    transposed: bool  # the layer that it came from held it as [K, N]. The record's own order is the same


def write(words: Tensor, layout: Layout, transposed: bool = False) -> Tensor:
    """A uint8 tensor on the CPU."""
    count = int(words[layout.outliers_at - 1]) if layout.has_outliers else 0
    record = torch.empty(_size(layout, count), dtype=torch.uint8, device="cpu")
    table, outliers, whole, nibbles = _sections(record, layout, count)
    written = 0
    for block in blocks_of(layout):
        rows = order.unshuffle(words, layout, block)
        table[block] = rows.table
        outliers[written : written + len(rows.outliers)] = rows.outliers
        written += len(rows.outliers)
        for byte in range(layout.bits // 8):
            whole[block, :, byte] = (rows.codes >> 8 * byte).to(torch.uint8)
        if layout.bits % 8:
            top = F.pad(rows.codes >> layout.bits - 4, (0, layout.k % 2))
            nibbles[block] = (top[:, ::2] | top[:, 1::2] << 4).to(torch.uint8)
    memory = record.numpy().data
    names = (layout.format.encode(), layout.dtype.encode())
    _FIELDS.pack_into(memory, _PREFIX.size, *names, layout.n, layout.k, count, layout.group_size, transposed)
    _PREFIX.pack_into(memory, 0, MAGIC, VERSION, zlib.crc32(memory[_PREFIX.size :]))
    return record


def read(record: Tensor, device: torch.device) -> tuple[Tensor, Layout]:
    """The words and their layout. Raises ValueError unless the record is whole and every value in it is allowed."""
    layout, count, _ = header_of(record)
    record = record.cpu().contiguous()
    if zlib.crc32(record.numpy().data[_PREFIX.size :]) != _PREFIX.unpack(_bytes(record[: _PREFIX.size]))[2]:
        raise ValueError("the stored weight is damaged: its checksum does not match its bytes")
    table, outliers, whole, nibbles = _sections(
        record.clone() if record.storage_offset() % 4 else record, layout, count
    )
    _check_places(outliers, layout)

    def rows_at(block: slice) -> Rows:
        codes = torch.zeros(block.stop - block.start, layout.k, dtype=torch.int16, device=device)
        for byte in range(layout.bits // 8):
            codes |= whole[block, :, byte].to(device).short() << 8 * byte
        if layout.bits % 8:
            two = nibbles[block].to(device)
            codes |= torch.stack((two & 15, two >> 4), 2).flatten(1)[:, : layout.k].short() << layout.bits - 4
        inside = (outliers[:, 0] >= block.start) & (outliers[:, 0] < block.stop)
        rows = Rows(codes, table[block].to(device), outliers[inside].to(device))
        _check_values(rows, layout, block.start)
        return rows

    return order.shuffle(layout, rows_at, device), layout


def header_of(record: Tensor) -> Header:
    """Raises ValueError unless it is of a version that we read, and agrees with the record's length."""
    if record.dtype != torch.uint8 or record.dim() != 1 or _bytes(record[: len(MAGIC)]) != MAGIC:
        raise ValueError(
            f"a stored flat weight is a 1-D uint8 tensor that starts with {MAGIC!r}; this {record.dtype} tensor of "
            f"shape {tuple(record.shape)} is not one"
        )
    if len(record) < HEADER_BYTES:
        raise ValueError(f"the stored weight is cut short: it has {len(record)} bytes, less than a header")
    header = _bytes(record[:HEADER_BYTES])
    if (version := _PREFIX.unpack_from(header)[1]) != VERSION:
        raise ValueError(
            f"the stored weight has format version {version}, and this release reads version {VERSION}: "
            "if a newer one wrote it, upgrade tritongemm"
        )
    format, dtype, n, k, count, group_size, transposed = _FIELDS.unpack_from(header, _PREFIX.size)
    layout = Layout(format.rstrip(b"\0").decode("latin-1"), dtype.rstrip(b"\0").decode("latin-1"), n, k, group_size)
    if not (
        layout.format in BITS
        and layout.dtype in (("bf16",) if layout.has_outliers else ("fp16", "bf16"))
        and group_size in (GROUP_SIZES if layout.format == "int4" else (0,))
        and max(n, k, count) <= LARGEST_SIZE
        and (layout.has_outliers or not count)
        and transposed in (0, 1)
    ):
        raise ValueError(f"the stored weight is inconsistent: no weight has {layout} and {count} outliers")
    if len(record) != (size := _size(layout, count)):
        fault = "cut short" if len(record) < size else "inconsistent"
        raise ValueError(f"the stored weight is {fault}: it has {len(record)} bytes, and its header calls for {size}")
    return Header(layout, count, bool(transposed))


def _bytes(tensor: Tensor) -> bytes:
    return bytes(tensor.tolist())


def _shapes(layout: Layout, count: int) -> list[tuple[tuple[int, ...], torch.dtype]]:
    """The sections after the header: the table, the outliers, each code's whole bytes, and its top four bits."""
    return [
        ((layout.n, layout.groups), torch.int32),
        ((count, OUTLIER_WORDS), torch.int32),
        ((layout.n, layout.k, layout.bits // 8), torch.uint8),
        ((layout.n, cdiv(layout.k, 2) if layout.bits % 8 else 0), torch.uint8),
    ]


def _size(layout: Layout, count: int) -> int:
    return HEADER_BYTES + sum(prod(shape) * dtype.itemsize for shape, dtype in _shapes(layout, count))


def _sections(record: Tensor, layout: Layout, count: int) -> list[Tensor]:
    shapes = _shapes(layout, count)
    parts = record[HEADER_BYTES:].split([prod(shape) * dtype.itemsize for shape, dtype in shapes])
    return [part.view(dtype).view(shape) for part, (shape, dtype) in zip(parts, shapes, strict=True)]


def _require(holds: Tensor, fault: str) -> None:
    if not holds.all():
        raise ValueError(f"the stored weight is inconsistent: {fault}")


def _check_places(outliers: Tensor, layout: Layout) -> None:
    """Kernels use the rows and columns as addresses."""
    row, column, _ = outliers.long().unbind(1)
    _require((row >= 0) & (row < layout.n) & (column >= 0) & (column < layout.k), "an outlier lies outside it")
    _require((row * layout.k + column).diff() > 0, "its outliers are not in row-major order")


def _check_values(rows: Rows, layout: Layout, top: int) -> None:
    """Rules out all that the kernels and `encodings.decode` would read differently."""
    if layout.format in encodings.LOSSY:
        _require(encodings.decode(rows, layout, top).isfinite(), "it is quantized, yet not finite")
    if layout.format == "int4":
        zeros = encodings.scales_and_zeros(rows.table, layout)[1]
        _require(zeros.abs() <= encodings.LARGEST_ZERO, "a zero point is out of range")
    if layout.has_outliers:
        shifts = encodings.shifts_of(rows.table).clamp(encodings.SHIFTS[0], encodings.SHIFTS[-1])
        _require(rows.table == encodings.power_of_two(shifts), "a row's scale is not a power of two from 2^7 to 2^127")
        _require(rows.codes[rows.outliers[:, 0] - top, rows.outliers[:, 1]] == 0, "an outlier's code is not zero")
