"""A Hopper team's walk along K where the tall operand is a flat weight, whose words it decodes in registers."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma

from tritongemm.kernels.formats import CHUNK, WORD_COLUMNS, Flat, decoded, load_table
from tritongemm.kernels.multiply import accumulator_layout, load_tall, settle, wide_block, zero_sums
from tritongemm.kernels.outliers import add_outliers, turns_of
from tritongemm.kernels.pairs import halves
from tritongemm.kernels.ring import Ring, next_stage
from tritongemm.kernels.schedule import Tile
from tritongemm.kernels.sides import side_column
from tritongemm.kernels.weave import stored_rows
from tritongemm.kernels.write import Job, halve_until, places_in


@triton.constexpr_function
def _words_layout(warps: int) -> gl.DotOperandLayout:
    """That of a 32-bit operand, in which lane `t` of four holds words `t`, `t + 4` and so on."""
    return gl.DotOperandLayout(0, accumulator_layout(warps, 8, 32), 1)


@gluon.jit
def row_factors(job: Job, tile: Tile, BAND: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """An 8-bit weight's scale for each row of a team's band, as a column."""
    band = BAND * job.tiling.band + gl.arange(0, job.tiling.band, gl.SliceLayout(1, LAYOUT))[:, None]
    return load_table(job.weight, stored_rows(job.work, tile, band, job.tiling), 0).to(gl.float32, bitcast=True)


@gluon.jit
def group_tables(job: Job, ring: Ring, stage: gl.tensor, BAND: gl.constexpr) -> gl.tuple:
    """The table's words for each group of a step."""
    tables = ()  # type: gl.tuple
    for group in gl.static_range(job.sides[0].depths):
        words = side_column(ring.sides[0].index(stage), BAND * job.tiling.band, job.tiling.band, group)
        tables += (words.load(_words_layout(gl.num_warps())).to(gl.uint32, bitcast=True),)
    return tables


@gluon.jit
def table_for(weight: Flat, tables: gl.tuple, INDEX: gl.constexpr) -> gl.tensor:
    """The words that go with one chunk of a step."""
    if weight.group_size == CHUNK // 2:
        words = gl.arange(0, CHUNK // WORD_COLUMNS, gl.SliceLayout(0, tables[0].type.layout))[None, :]
        table = gl.where(words < weight.group_size // WORD_COLUMNS, tables[2 * INDEX], tables[2 * INDEX + 1])
    else:
        table = tables[INDEX * CHUNK // weight.group_size if weight.group_size else 0]
    return table


@gluon.jit
def first_sums(job: Job, unit: gl.tensor, tile: Tile, BAND: gl.constexpr) -> gl.tuple:
    """Zeros, or the outliers' products. The ring fills while they are gathered."""
    sums = zero_sums(job.sources, job.tiling)
    if job.weight.starts_at is not None:
        top, added = tile.row, ()  # type: gl.tensor, gl.tuple
        for piece in gl.static_range(len(sums)):
            band, rows = places_in(sums[piece], BAND * job.tiling.band, top)
            turns = turns_of(job.weight, stored_rows(job.work, tile, band, job.tiling), job.work, unit)
            added += (add_outliers(sums[piece], job.weight, turns, job.operands[0], rows, job.work, tile.at),)
            top += sums[piece].shape[1]
        sums = added
    return sums


@gluon.jit
def multiply_step(
    job: Job, ring: Ring, stage: gl.tensor, tables: gl.tuple, sums: gl.tuple, BAND: gl.constexpr
) -> gl.tuple:
    """Each chunk is decoded while the one before it is multiplied. All have ended on return."""
    layout: gl.constexpr = _words_layout(gl.num_warps())
    chunks = ()  # type: gl.tuple
    for plane in gl.static_range(job.weight.planes):
        words = load_tall(job.sources, ring, stage * job.weight.planes + plane, job.tiling, BAND, layout)
        chunks += (halve_until(words.to(gl.uint32, bitcast=True), CHUNK // WORD_COLUMNS),)
    per_group: gl.constexpr = len(chunks[0]) // len(tables)
    running, groups = sums, ()  # type: gl.tuple, gl.tuple
    for chunk in gl.static_range(len(chunks[0])):
        if job.tiling.promoted and chunk % per_group == 0:
            running = zero_sums(job.sources, job.tiling)
        planes, started = (), ()  # type: gl.tuple, gl.tuple
        for plane in gl.static_range(len(chunks)):
            planes += (gl.convert_layout(chunks[plane][chunk], layout, assert_trivial=True),)
        weights = decoded(job.weight, planes, table_for(job.weight, tables, chunk))
        for piece in gl.static_range(len(sums)):
            started += (start_chunk(weights, job, ring, stage, running[piece], piece, chunk),)
        running = started
        if job.tiling.promoted and (chunk + 1) % per_group == 0:
            groups += running
    if job.tiling.promoted:
        return add_groups(job.weight, sums, settle(groups, 0), tables)
    else:
        return settle(running, 0)


@gluon.jit
def group_scales(weight: Flat, table: gl.tensor, sums: gl.tensor) -> gl.tensor:
    """What a product of `int4_steps` is multiplied by."""
    scales = halves(table, weight.dtype)[0].to(gl.float32) * (1 << weight.dtype.fp_mantissa_width - 1)
    return gl.convert_layout(scales, sums.type.layout, assert_trivial=True)


@gluon.jit
def add_groups(weight: Flat, sums: gl.tuple, products: gl.tuple, tables: gl.tuple) -> gl.tuple:
    """`products` has one for each piece of each group. Few rows of input have fewer sums to scale than weights."""
    added = ()  # type: gl.tuple
    for piece in gl.static_range(len(sums)):
        total = sums[piece]
        for group in gl.static_range(len(tables)):
            scales = group_scales(weight, tables[group], total)
            total = gl.fma(products[group * len(sums) + piece], scales, total)
        added += (total,)
    return added


@gluon.jit
def start_chunk(
    weights: gl.tensor,
    job: Job,
    ring: Ring,
    stage: gl.tensor,
    sums: gl.base_value,
    PIECE: gl.constexpr,
    INDEX: gl.constexpr,
) -> gl.base_value:
    wide = wide_block(job.sources, ring, stage, PIECE)
    if job.tiling.k > CHUNK:
        wide = wide.slice(INDEX * CHUNK, CHUNK)
    layout: gl.constexpr = gl.DotOperandLayout(0, accumulator_layout(gl.num_warps(), wide.shape[1], 16), 2)
    return warpgroup_mma(gl.convert_layout(weights, layout, assert_trivial=True), wide, sums, is_async=True)


@gluon.jit
def from_codes(
    job: Job,
    ring: Ring,
    stage: gl.tensor,
    phase: gl.tensor,
    unit: gl.tensor,
    tile: Tile,
    steps: gl.tensor,
    BAND: gl.constexpr,
) -> gl.tuple:
    factors = row_factors(job, tile, BAND, _words_layout(gl.num_warps())) if job.weight.row_scaled else None
    sums = first_sums(job, unit, tile, BAND)
    for _ in range(steps):
        mbarrier.wait(ring.full.index(stage), phase)
        tables = (0,) if job.weight.row_scaled else group_tables(job, ring, stage, BAND)  # 8 bits need none
        sums = multiply_step(job, ring, stage, tables, sums, BAND)
        mbarrier.arrive(ring.empty.index(stage))
        stage, phase = next_stage(ring, stage, phase)
    if job.weight.row_scaled:
        scaled = ()  # type: gl.tuple
        for piece in gl.static_range(len(sums)):
            scaled += (sums[piece] * gl.convert_layout(factors, sums[piece].type.layout, assert_trivial=True),)
        sums = scaled
    return sums
