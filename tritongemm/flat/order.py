"""The kernel's order, which `kernels.formats` reads. No file holds it, so any release may change it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.flat.rows import Rows, blocks_of
from tritongemm.policy.flat import OUTLIER_WORDS, Layout


class Field(NamedTuple):
    """Some bits of the code in one of a lane's four pairs, and their place in a plane's half word."""

    pair: int
    source: int
    width: int
    plane: int
    place: int


_FIELDS = {
    4: [Field(pair, 0, 4, 0, 4 * pair) for pair in range(4)],
    8: [Field(pair, 0, 8, pair // 2, pair % 2 * 8) for pair in range(4)],
    12: [
        *(Field(pair, 0, 11, pair, 0) for pair in range(3)),
        *(Field(pair, 11, 1, pair, 15) for pair in range(3)),
        *(Field(3, 4 * plane, 4, plane, 11) for plane in range(3)),
    ],
}
_RUN = 32  # columns: four pairs, for each of four lanes


def shuffle(layout: Layout, rows_at: Callable[[slice], Rows], device: torch.device) -> Tensor:
    """The words of a weight, which `rows_at` gives a block at a time."""
    words = torch.zeros(layout.words, dtype=torch.int32, device=device)
    found = [words.new_empty(0, OUTLIER_WORDS)]
    for block in blocks_of(layout):
        rows = rows_at(block)
        codes, table = _regions(words, layout, block)
        _write_codes(codes, _padded(rows.codes, layout), layout)
        table.copy_(rows.table)
        found.append(rows.outliers)
    if not layout.has_outliers:
        return words
    outliers = torch.cat(found)
    every_row = torch.arange(layout.n + 1, dtype=torch.int32, device=device)
    words[layout.starts_at : layout.outliers_at] = torch.searchsorted(outliers[:, 0].contiguous(), every_row)
    end = layout.outliers_at + outliers.numel()
    if end > len(words):
        words = F.pad(words, (0, end - len(words)))
    words[layout.outliers_at : end] = outliers.flatten()
    return words


def unshuffle(words: Tensor, layout: Layout, block: slice) -> Rows:
    codes, table = _regions(words, layout, block)
    start = end = 0
    if layout.has_outliers:
        starts = words[layout.starts_at :]
        start, end = int(starts[block.start]), int(starts[block.stop])
    return Rows(
        _read_codes(codes, layout)[:, : layout.k],
        table,
        words[layout.outliers_at :][start * OUTLIER_WORDS : end * OUTLIER_WORDS].view(end - start, OUTLIER_WORDS),
    )


def _regions(words: Tensor, layout: Layout, block: slice) -> tuple[Tensor, Tensor]:
    """A block's half words, as `[plane, row, run, lane and half]` or if plain as `[row, column]`, and its table."""
    halves = words[: layout.table_at].view(torch.int16)
    table = words[layout.table_at : layout.starts_at].view(layout.n, layout.groups)[block]
    if layout.format == "plain":
        return halves.view(layout.n, layout.padded_k)[block], table
    return halves.view(layout.planes, layout.n, layout.padded_k // _RUN, 8)[:, block], table


def _padded(codes: Tensor, layout: Layout) -> Tensor:
    """The padding meets zeros in a product, so it must decode to finite values."""
    padded = F.pad(codes, (0, layout.padded_k - layout.k))
    if layout.format == "int4" and layout.padded_k > layout.k:
        padded[:, layout.k :] = codes[:, -1:]  # code 0 times the group's scale might overflow
    return padded


def _write_codes(planes: Tensor, codes: Tensor, layout: Layout) -> None:
    if layout.format == "plain":
        planes.copy_(codes)
        return
    pairs = codes.reshape(*planes.shape[1:3], 4, 8)
    for pair, source, width, plane, place in _FIELDS[layout.bits]:
        planes[plane].bitwise_or_(_moved(pairs[:, :, pair], source, width, place))


def _read_codes(planes: Tensor, layout: Layout) -> Tensor:
    if layout.format == "plain":
        return planes
    pairs = planes.new_zeros(*planes.shape[1:3], 4, 8)
    for pair, source, width, plane, place in _FIELDS[layout.bits]:
        pairs[:, :, pair].bitwise_or_(_moved(planes[plane], place, width, source))
    return pairs.flatten(1)


def _moved(bits: Tensor, source: int, width: int, place: int) -> Tensor:
    return (bits >> source & (1 << width) - 1) << place
