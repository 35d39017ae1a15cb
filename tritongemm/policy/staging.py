"""How the Hopper epilogue passes a tile through shared memory, one slice at a time."""

from dataclasses import dataclass
from functools import cache

from tritongemm.policy.config import Config
from tritongemm.policy.layouts.staged import StagedBand
from tritongemm.policy.problem import LINE, Matrix, cdiv

SLICE_BYTES = 16 * 1024  # two such slices fit beside four stages of the largest tile
BAND_ROWS = 32  # that the threads store at a time, so that their addresses stay in registers
_ALIGNMENT = 1024  # of a swizzled block, which may follow a padded slice

_band = cache(StagedBand)  # a band keeps its thread map and padding, so each is worked out once


@dataclass(frozen=True)
class Staging:
    """A slice of the output tile in shared memory, and how it leaves.

    With `by_tma` the slice is swizzled and the copy engine stores it. Otherwise its rows are padded, and the threads
    store it by the thread map: `elements` neighbours a thread, `lanes` threads of a warp along a row.
    """

    rows: int
    cols: int
    buffers: int  # for each team; none where the sums leave straight from registers
    by_tma: bool
    padding: int  # elements after each row
    elements: int
    lanes: int


def _slice_shape(config: Config, out: Matrix, halves: int) -> tuple[int, int]:
    most = min(LINE // out.itemsize, SLICE_BYTES // (config.tall * out.itemsize))
    if config.swap:
        return min(config.pieces[-1], most), config.band // halves
    return config.band, min(config.pieces[-1] // halves, most)


def band_for(config: Config, out: Matrix, halves: int = 1) -> StagedBand:
    """The model of how the threads would store `out`."""
    rows, cols = _slice_shape(config, out, halves)
    widest = 1 if out.column_major else out.access_elements
    return _band(min(rows, BAND_ROWS), cols, config.num_warps, 8 * out.itemsize, widest, config.swap)


def staging_for(config: Config, out: Matrix, halves: int = 1) -> Staging:
    if config.slices:
        return Staging(config.block_m, config.block_n // halves, 0, by_tma=False, padding=0, elements=0, lanes=0)
    rows, cols = _slice_shape(config, out, halves)
    if out.tma_writable:
        wanted = config.store_buffers or (1 if config.schedule == "pingpong" else 2)
        buffers = min(wanted, config.band * config.wide // (rows * cols))
        return Staging(rows, cols, buffers, by_tma=True, padding=0, elements=0, lanes=0)
    band = band_for(config, out, halves)
    elements, lanes = band.thread_map.elements, band.thread_map.access_width
    return Staging(rows, cols, 1, by_tma=False, padding=band.padding, elements=elements, lanes=lanes)


def staging_bytes(config: Config, out: Matrix, halves: int = 1) -> int:
    staging = staging_for(config, out, halves)
    size = staging.buffers * staging.rows * (staging.cols + staging.padding) * out.itemsize
    return config.teams * (size if staging.by_tma else cdiv(size, _ALIGNMENT) * _ALIGNMENT)
