"""What a Hopper team does with a tile's sums: it cuts them into slices, and finishes them or passes them on."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels import cluster, fp32, ptx
from tritongemm.kernels.epilogue import Epilogue, finish, halve, load_addends, load_biases, pointers, store
from tritongemm.kernels.multiply import accumulator_layout, zero_sums
from tritongemm.kernels.schedule import Tile, Tiling, Work
from tritongemm.kernels.split_k import store_part
from tritongemm.kernels.staged import Exit, store_slice
from tritongemm.kernels.tensor_map import Mapped
from tritongemm.kernels.weave import unweave


class Job(NamedTuple):
    """What the producer and the consumers both read."""

    sources: tuple[Mapped, ...]  # the tall operand, then each piece of the wide one; all are seen as `[rows, K]`
    operands: Any  # A and B as they were given, to mend fp32 sums or to meet a flat weight's outliers
    weight: Any  # the tall operand, if it is a flat weight
    scales: Any  # the `Factors` of A and of B, or nothing
    sides: Any  # the policy's `Side`s
    out: Exit
    partials: Any  # None if the kernel cannot split K
    epilogue: Epilogue
    work: Work
    clustered: Any  # split tiles are added inside a cluster, not through `partials`; None if the kernel cannot
    tiling: Tiling


@gluon.jit
def prefetch_terms(job: Job, tile: Tile) -> None:
    """Start the tile's bias and addend toward the L2. Each slice of the epilogue would wait for memory in turn."""
    lanes = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    width: gl.constexpr = job.tiling.n // job.tiling.halves
    last_col = gl.minimum(tile.col + width, job.work.n) - 1
    if job.epilogue.bias is not None:
        for half in gl.static_range(job.tiling.halves):
            cols = gl.minimum(tile.col + 2 * lanes, last_col) + half * job.work.n
            ptx.prefetch(job.epilogue.bias.base + cols * job.epilogue.bias.col_stride)
    if job.epilogue.addend is not None:
        addend = job.epilogue.addend
        line: gl.constexpr = 1024 // addend.base.dtype.element_ty.primitive_bitwidth
        last_row = gl.minimum(tile.row + job.tiling.m, job.work.m) - 1
        for top in range(tile.row, last_row + 1, 128):
            for col in range(tile.col, last_col + 1, line):
                ptx.prefetch(pointers(addend, tile.at, gl.minimum(top + lanes, last_row), col))


@gluon.jit
def halve_until(x: gl.tensor, COLS: gl.constexpr) -> gl.tuple:
    """Cut into slices of `COLS` columns. Every element stays in its register."""
    if x.shape[1] == COLS:
        slices = (x,)
    else:
        left, right = halve(x)
        slices = halve_until(left, COLS) + halve_until(right, COLS)
    return slices


@gluon.jit
def slices_of(job: Job, sums: gl.tuple) -> gl.tuple:
    """The sums in the staging's slices, the way round that the output is. A gate's come before its other half's."""
    width: gl.constexpr = job.out.staging.rows if job.tiling.swap else job.out.staging.cols
    slices, others = (), ()  # type: gl.tuple, gl.tuple
    for piece in gl.static_range(len(sums)):
        cut = halve_until(sums[piece], width)
        for index in gl.static_range(len(cut)):
            x = cut[index]
            if not job.tiling.slices:
                x = gl.convert_layout(x, accumulator_layout(gl.num_warps(), width, 16), assert_trivial=True)
            if job.tiling.woven:
                gate, other = unweave(x)
                slices, others = slices + (gate.permute(1, 0),), others + (other.permute(1, 0),)
            elif job.tiling.swap and job.tiling.halves == 2:
                gate, other = halve(x.permute(1, 0))
                slices, others = slices + (gate,), others + (other,)
            else:
                slices += (x.permute(1, 0) if job.tiling.swap else x,)
    return slices + others


@gluon.jit
def corner_of(x: gl.tensor, index: gl.tensor, BAND: gl.constexpr, tiling: Tiling) -> gl.tuple:
    """Where a slice lies in its tile."""
    if tiling.swap:
        return index * x.shape[0] % tiling.m, index * x.shape[0] // tiling.m * (tiling.n // 2) + BAND * x.shape[1]
    else:
        return BAND * x.shape[0], index * x.shape[1]


@gluon.jit
def places_in(x: gl.tensor, row: gl.tensor, col: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """The row and column of each element of a slice with this corner."""
    rows = gl.arange(0, x.shape[0], gl.SliceLayout(1, x.type.layout))[:, None]
    cols = gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout))[None, :]
    return row + rows, col + cols


@gluon.jit
def fp32_slices(
    job: Job, scaled: gl.tensor, tile: Tile, first: gl.tensor, steps: gl.tensor, BAND: gl.constexpr
) -> gl.tuple:
    """`slices_of` for sums of fp32's pieces."""
    slices = slices_of(job, (scaled * fp32.UNSCALE,))
    if fp32.needs_mending(scaled):
        a, b = job.operands
        for turn in range(len(slices)):  # unrolled, this rare path would be a third of the code
            row, col = corner_of(slices[0], turn, BAND, job.tiling)
            down, across = places_in(slices[0], row, col)
            exact = fp32.exact_sums(a, b, job.work, tile, down, across, first, steps, job.tiling)
            slices = slices[1:] + (fp32.mend(slices[0], exact),)  # each comes to the front in its turn
    return slices


@gluon.jit
def halves_of(job: Job, slices: gl.tuple) -> gl.tuple:
    """The sums behind each slice of the output."""
    count: gl.constexpr = len(slices) // job.tiling.halves
    halves = ()  # type: gl.tuple
    for index in gl.static_range(count):
        halves += ((slices[index],) if job.tiling.halves == 1 else (slices[index], slices[index + count]),)
    return halves


@gluon.jit
def early_terms(job: Job, tile: Tile, BAND: gl.constexpr) -> gl.tuple:
    """For each slice of the output, the biases and the addends that are loaded while the tile is multiplied."""
    like = halves_of(job, slices_of(job, zero_sums(job.sources, job.tiling)))
    terms = ()  # type: gl.tuple
    for index in gl.static_range(len(like)):
        down, across = corner_of(like[index][0], index, BAND, job.tiling)
        rows, cols = places_in(like[index][0], tile.row + down, tile.col + across)
        biases = load_biases(job.epilogue, job.work, cols, job.tiling.halves) if job.tiling.early_bias else ()
        addends = load_addends(job.epilogue, job.work, tile.at, rows, cols) if job.tiling.early_addend else ()
        terms += ((biases, addends),)
    return terms


@gluon.jit
def write_whole(
    job: Job, buffers: gl.shared_memory_descriptor, tile: Tile, slices: gl.tuple, early: gl.tuple, BAND: gl.constexpr
) -> None:
    halves, outputs = halves_of(job, slices), job.out.strided
    for index in gl.static_range(len(halves)):
        down, across = corner_of(halves[index][0], index, BAND, job.tiling)
        row, col = tile.row + down, tile.col + across
        rows, cols = places_in(halves[index][0], row, col)
        biases, addends = early[index]
        if not job.tiling.early_bias:
            biases = load_biases(job.epilogue, job.work, cols, job.tiling.halves)
        if not job.tiling.early_addend:
            addends = load_addends(job.epilogue, job.work, tile.at, rows, cols)
        results = finish(halves[index], job.epilogue, biases, addends)
        for which in gl.static_range(len(outputs)):
            if job.out.staging.buffers == 0:
                store(results[which], outputs[which], job.work, tile.at, rows, cols)
            else:
                store_slice(
                    results[which],
                    job.out,
                    buffers,
                    job.work,
                    tile,
                    job.tiling,
                    row,
                    col,
                    which,
                    index * len(outputs) + which,
                )


@gluon.jit
def write(
    job: Job,
    buffers: gl.shared_memory_descriptor,
    unit: gl.tensor,
    tile: Tile,
    slices: gl.tuple,
    early: gl.tuple,
    BAND: gl.constexpr,
) -> None:
    zero = unit >> 31  # keeps the compiler from hoisting every address of a part above the mainloop
    if unit < job.work.whole:
        write_whole(job, buffers, tile, slices, early, BAND)
    elif job.clustered is not None and job.clustered:
        cluster.wait_for_ring(job.tiling)
        for index in gl.static_range(len(slices)):
            row, col = corner_of(slices[index], index, BAND, job.tiling)
            down, across = places_in(slices[index], row + zero, col)
            cluster.share_part(slices[index], down, across, job.tiling)
        cluster.add_shared_parts(job.out.strided, job.epilogue, job.work, unit, tile, job.tiling, BAND)
    elif job.partials is not None:
        for index in gl.static_range(len(slices)):
            row, col = corner_of(slices[index], index, BAND, job.tiling)
            down, across = places_in(slices[index], row + zero, col)
            store_part(slices[index], job.partials, job.work, unit, tile, down, across, job.tiling)
