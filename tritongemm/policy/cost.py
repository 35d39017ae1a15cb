"""How long a config takes on Hopper: what it demands of the busiest SM and of memory, priced by fitted constants.

The formulas use arithmetic alone, so `bench/fit.py` runs them over arrays of measurements.
"""

from collections.abc import Callable
from math import log2
from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.footprint import decoded, edge_grain, last_corner, stage_bits
from tritongemm.policy.problem import LINE, WIDEST_ACCESS, Fusion, Matrix, Problem, cdiv
from tritongemm.policy.target import Target
from tritongemm.policy.units import Units, likely_groups, likely_work


class Demand(NamedTuple):
    waves: float  # units on the busiest SM
    full_steps: float  # of the waves that fill every SM
    last_steps: float  # of the last wave
    last_busy: float  # the share of the SMs that it fills
    span: float  # steps in the longest unit
    depth: float  # of a step, as a share of the one that was priced
    step_kb: float  # loaded in one step, not counting what lies past the edges
    narrow_loads: float  # 0 for 16-byte accesses, up to 7 for single 16-bit elements
    straddling: float  # share of the loads whose rows do not start on cache lines
    short_rows: float  # in one step, of less than a cache line: the copy engine takes as long for those
    fillers: float  # lines past the edges that one step of the worst tile has the copy engine fill in
    filling: float  # the same for the average tile and step, with those past the end of K
    cut_lines: float  # in the average step, that K ends in the middle of
    narrow_stores: float
    filled: float  # share of a tile that lies inside the output
    arithmetic: float  # whether the activation takes exponentials
    extra_tiles: float  # that the epilogue reads or writes
    registers: float  # whether a TF32 operand is transposed through registers
    factors: float  # whether each step loads block scales
    ragged: float
    read_us: float  # at the memory's full rate
    rereads: float  # log2 of how many tiles read each block of the larger operand
    written_us: float
    copied_us: float
    copies: float  # whether there is a launch that repacks
    workspace_us: float
    workspace: float  # whether there is a launch that adds parts
    part_kb: float  # of one part's sums
    cluster: float  # its parts, or 0


class Prices(NamedTuple):
    """Constants of the GPU."""

    overlap: float
    memory_overlap: float
    write: float
    load_us_per_kb: float  # from the L2 to one SM
    crowded_load: float  # the same when all SMs load
    crowded_step: float
    narrow_load: float
    unpipelined_step: float  # single elements cannot be copied asynchronously
    straddling: float
    short_row_us: float
    filler_us: float
    crowded_filler_us: float  # all SMs queue for the same fill
    cut_line_us: float
    shared_reads: float  # SMs that read the same block wait for each other
    narrow_store: float
    arithmetic: float
    extra_tile: float
    last_store: float
    registers: float
    factors: float
    finding_us: float  # a tile's group
    copy_us: float
    copy: float
    workspace_us: float
    workspace: float
    cluster_us: float
    cluster_part_us: float
    cluster_store: float


class KernelPrices(NamedTuple):
    """Constants of one kernel, in microseconds."""

    start: float
    step: float  # when the SM has enough work to hide latency
    lone_step: float  # when it has not
    store: float  # a tile's epilogue
    memory: float  # not a time: how much slower than memory's rate it reads
    pause: float  # the part of that in which the tensor cores stand idle


class Times(NamedTuple):
    """The first four overlap, and `total` is less than the sum."""

    tensor_cores: float
    memory: float
    loads: float
    stores: float
    ends: float
    repacking: float
    adding_parts: float
    total: float


def times(d: Demand, gpu: Prices, kernel: KernelPrices) -> Times:
    effort = 1 + gpu.narrow_store * d.narrow_stores * d.filled + gpu.arithmetic * d.arithmetic
    effort = effort + gpu.extra_tile * d.extra_tiles
    narrow = 1 + gpu.narrow_load * d.narrow_loads + gpu.unpipelined_step * (d.narrow_loads > 3)
    step = kernel.step * d.depth * (1 + gpu.registers * d.registers + gpu.factors * d.factors) * narrow
    step = step + gpu.short_row_us * d.short_rows
    awkward = 1 + gpu.straddling * d.straddling
    memory = kernel.memory * d.read_us * (1 + gpu.shared_reads * d.rereads) + gpu.write * d.written_us
    full_share = d.full_steps / (d.full_steps + d.last_steps * d.last_busy)

    def waves(steps: float, busy: float, share: float, tiles: float) -> tuple[float, ...]:
        """Each unit's time over some waves, and then the time that they take together."""
        tensor_cores = steps * step * (1 + gpu.crowded_step * busy) + tiles * kernel.pause * effort
        tensor_cores = tensor_cores + (tiles + share) * gpu.finding_us * d.ragged
        loads = steps * d.step_kb * awkward * _overlapped(3, gpu.load_us_per_kb, gpu.crowded_load * busy)
        queueing = gpu.crowded_filler_us * d.filling + gpu.cut_line_us * d.cut_lines
        loads = loads + steps * (gpu.filler_us * d.fillers + queueing * busy)
        stores = tiles * kernel.store * effort
        on_chip = _overlapped(gpu.overlap, tensor_cores, loads, stores)
        return tensor_cores, loads, stores, _overlapped(gpu.memory_overlap, on_chip, memory * share)

    full, last = waves(d.full_steps, 1, full_share, d.waves - 1), waves(d.last_steps, d.last_busy, 1 - full_share, 0)
    tensor_cores, loads, stores, running = (first + second for first, second in zip(full, last, strict=True))
    running = _overlapped(gpu.overlap, running, d.span * kernel.lone_step * narrow)
    ends = kernel.start + kernel.store * effort * gpu.last_store
    repacking = gpu.copy_us * d.copies + gpu.copy * d.copied_us
    adding = gpu.workspace_us * d.workspace + gpu.workspace * d.workspace_us + gpu.cluster_part_us * d.cluster
    adding = adding + (d.cluster > 0) * (gpu.cluster_us + gpu.cluster_store * d.part_kb)
    return Times(tensor_cores, memory, loads, stores, ends, repacking, adding, running + ends + repacking + adding)


def _overlapped(power: float, *durations: float) -> float:
    """More than the longest, since things that overlap get in each other's way. The higher the power, the less."""
    return sum((each + 1e-4) ** power for each in durations) ** (1 / power)


def demand_of(problem: Problem, fusion: Fusion, target: Target, config: Config, copied: int) -> Demand:
    """The demand apart from its units, which `spread` adds. `copied` is the size of the operands' copies."""
    rows, cols = _mean_side(problem.m, config.block_m), _mean_side(problem.n, config.block_n)
    itemsize, b, out = problem.a.itemsize, problem.b.transposed, problem.out
    a_bits, b_bits = stage_bits(config, problem)
    written = problem.bytes_of(out) * (1 + fusion.keeps_sums * problem.halves)
    layout = decoded(config, problem)
    groups = likely_groups(problem) if problem.ragged == "m" else 1
    used = groups / problem.batch_count if problem.ragged == "m" else 1
    read = problem.bytes_of(problem.a) + (4 * layout.words if layout else problem.bytes_of(problem.b) * used)
    read += problem.bytes_of(fusion.addend) if fusion.addend else 0
    (row, col), grain = last_corner(config, problem, fusion), edge_grain(config, problem)
    past_m = -problem.m % grain if grain else row + config.block_m - problem.m
    past_n = col * problem.halves + config.block_n - problem.n
    bands = cdiv(problem.m, config.block_m * groups)
    lines = config.on_hopper * config.block_k * itemsize / LINE
    tiles_filling = (past_m / cdiv(problem.m, config.block_m) + past_n / cdiv(problem.n, config.block_n)) * lines
    past_k, cut_lines = _past_k(config, problem)
    short_pieces = sum(piece < 64 for piece in config.pieces)

    def mean(measure: Callable[[Matrix], float]) -> float:
        """Exact where the two agree, since `times` compares it with a whole number."""
        return measure(problem.a) + (measure(b) - measure(problem.a)) * cols / (rows + cols)

    return Demand(
        waves=0,
        full_steps=0,
        last_steps=0,
        last_busy=0,
        span=0,
        depth=1,
        step_kb=(rows * a_bits + cols * b_bits) * _mean_side(problem.k, config.block_k) / 8192,
        narrow_loads=0 if config.on_hopper else mean(_narrow),
        straddling=mean(lambda matrix: max(matrix.row_stride, matrix.col_stride) * itemsize % LINE > 0) * (not copied),
        short_rows=config.on_hopper * (problem.a if config.swap else b).column_major * config.block_k * short_pieces,
        fillers=(past_m + past_n) * lines,
        filling=tiles_filling + past_k,
        cut_lines=cut_lines,
        narrow_stores=0 if out.tma_writable or config.slices else 1 + _narrow(out),
        filled=rows * cols / (config.block_m * config.block_n),
        arithmetic=(fusion.activation not in (None, "relu")) / problem.halves,
        extra_tiles=bool(fusion.addend) + fusion.keeps_sums + (out.itemsize > itemsize),
        registers=problem.tf32 and (b if config.swap else problem.a).column_major,
        factors=problem.block_scaled,
        ragged=problem.ragged is not None,
        read_us=read / target.bytes_per_us,
        rereads=log2(min(bands, cdiv(problem.n, config.block_n))),
        written_us=written / target.bytes_per_us,
        copied_us=copied / target.bytes_per_us,
        copies=copied > 0,
        workspace_us=0,
        workspace=0,
        part_kb=4 * rows * config.block_n / 1024,
        cluster=0,
    )


def _past_k(config: Config, problem: Problem) -> tuple[float, float]:
    """The lines that the copy engine fills in past the end of K, and those that it cuts, as a mean over the steps."""
    past = config.block_k // 2 if problem.ragged == "k" else -problem.k % config.block_k
    if not (config.on_hopper and past):
        return 0, 0
    rows, operands = (min(config.block_m, problem.m), config.block_n), (problem.a, problem.b.transposed)
    filled = cut = 0.0
    for count, bits, operand in zip(rows, stage_bits(config, problem), operands, strict=True):
        filled += count * past * bits / (8 * LINE)
        cut += count * (past * operand.itemsize % LINE > 0 and not operand.column_major)
    steps = likely_work(config, problem)[1]
    return filled / steps, cut / steps


def spread(demand: Demand, units: Units, cluster: bool, target: Target) -> Demand:
    """`demand_of`'s result, once its work is cut into `units`."""
    sms = target.clusters_at_once(units.parts) * units.parts if cluster else target.sms
    waves, whole_waves = cdiv(units.count, sms), cdiv(units.whole, sms)
    last_steps = units.span if units.split else units.steps
    stored_parts = units.stored(cluster)
    return demand._replace(
        waves=waves,
        full_steps=whole_waves * units.steps + (waves - whole_waves) * units.span - last_steps,
        last_steps=last_steps,
        last_busy=(units.count - (waves - 1) * sms) / target.sms,
        span=units.steps if units.whole else units.span,
        workspace_us=stored_parts * demand.part_kb * 1024 / target.bytes_per_us,
        workspace=stored_parts > 0,
        cluster=units.parts if cluster else 0,
    )


def _mean_side(size: int, block: int) -> float:
    return size / cdiv(size, block)


def _narrow(matrix: Matrix) -> float:
    return WIDEST_ACCESS / (matrix.access_elements * matrix.itemsize) - 1
