"""How the Hopper epilogue passes a tile through shared memory, one slice at a time."""

from dataclasses import dataclass

from tritongemm.policy.config import Config
from tritongemm.policy.problem import LINE, WIDEST_ACCESS, Matrix

SLICE_BYTES = 16 * 1024  # two such slices fit beside four stages of the largest tile


@dataclass(frozen=True)
class Staging:
    """A slice of the output tile in shared memory, and how it leaves.

    With `by_tma` the slice is swizzled and the copy engine stores it. Otherwise its rows are padded, and the threads
    store it by the thread map: `elements` neighbours a thread, `lanes` threads of a warp along a row.
    """

    rows: int
    cols: int
    buffers: int  # for each team
    by_tma: bool
    padding: int  # elements after each row
    elements: int
    lanes: int


def staging_for(config: Config, out: Matrix) -> Staging:
    width = min(config.pieces[-1], LINE // out.itemsize, SLICE_BYTES // (config.tall * out.itemsize))
    rows, cols = (width, config.tall) if config.swap else (config.tall, width)
    if out.tma_writable:
        buffers = min(2 // config.teams, config.wide // width)
        return Staging(rows, cols, buffers, by_tma=True, padding=0, elements=0, lanes=0)
    elements = 1 if out.column_major else out.access_elements
    padding = WIDEST_ACCESS // out.itemsize
    return Staging(rows, cols, 1, by_tma=False, padding=padding, elements=elements, lanes=min(32, cols // elements))


def staging_bytes(config: Config, out: Matrix) -> int:
    staging = staging_for(config, out)
    return config.teams * staging.buffers * staging.rows * (staging.cols + staging.padding) * out.itemsize
