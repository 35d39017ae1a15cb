"""How long a config takes on Hopper: what it demands of the busiest SM and of memory, priced by fitted constants.

The formulas use arithmetic alone, so `bench/fit.py` runs them over arrays of measurements.
"""

from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.problem import WIDEST_ACCESS, Fusion, Matrix, Problem, cdiv
from tritongemm.policy.target import Target
from tritongemm.policy.units import Units

# A cluster must lie within one GPC, and those have 16 or 18 SMs. Some cards have a few smaller ones.
_SMS_PER_GPC = 16


class Demand(NamedTuple):
    waves: float  # units on the busiest SM
    steps: float  # on the busiest SM
    span: float  # steps in the longest unit
    busy: float  # share of the SMs that have work
    step_kb: float  # loaded in one step, not counting what lies past the edges
    narrow_loads: float  # 0 for 16-byte accesses, up to 7 for single 16-bit elements
    narrow_stores: float
    filled: float  # share of a tile that lies inside the output
    arithmetic: float  # whether the activation takes exponentials
    extra_tiles: float  # that the epilogue reads or writes
    registers: float  # whether a TF32 operand is transposed through registers
    read_us: float  # at the memory's full rate
    written_us: float
    copied_us: float
    copies: float  # whether there is a launch that repacks
    workspace_us: float
    workspace: float  # whether there is a launch that adds parts
    cluster: float  # its parts, or 0


class Prices(NamedTuple):
    """Constants of the GPU."""

    read: float
    write: float
    load_us_per_kb: float  # from the L2 to one SM
    crowded_load: float  # what that gains when all SMs load
    crowded_step: float
    narrow_load: float
    narrow_store: float
    arithmetic: float
    extra_tile: float
    registers: float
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
    pause: float  # the part of that in which the tensor cores stand idle


class Times(NamedTuple):
    """The first four overlap. The rest follow one another."""

    tensor_cores: float
    memory: float
    loads: float
    stores: float
    ends: float
    repacking: float
    adding_parts: float

    @property
    def total(self) -> float:
        overlapped = (self.tensor_cores**6 + self.memory**6 + self.loads**6 + self.stores**6) ** (1 / 6)
        return overlapped + self.ends + self.repacking + self.adding_parts


def times(demand: Demand, gpu: Prices, kernel: KernelPrices) -> Times:
    d = demand
    effort = 1 + gpu.narrow_store * d.narrow_stores * d.filled + gpu.arithmetic * d.arithmetic
    effort = effort + gpu.extra_tile * d.extra_tiles
    step = kernel.step * (1 + gpu.crowded_step * d.busy + gpu.registers * d.registers)
    load = gpu.load_us_per_kb * (1 + gpu.crowded_load * d.busy) * (1 + gpu.narrow_load * d.narrow_loads)
    lone = d.span * kernel.lone_step * (1 + gpu.narrow_load * d.narrow_loads)
    in_cluster = d.cluster > 0
    return Times(
        tensor_cores=d.steps * step + (d.waves - 1) * kernel.pause * effort,
        memory=gpu.read * d.read_us + gpu.write * d.written_us,
        loads=((d.steps * d.step_kb * load) ** 6 + lone**6) ** (1 / 6),
        stores=(d.waves - 1) * kernel.store * effort,
        ends=kernel.start + kernel.store * effort,
        repacking=gpu.copy_us * d.copies + gpu.copy * d.copied_us,
        adding_parts=gpu.workspace_us * d.workspace
        + gpu.workspace * d.workspace_us
        + d.waves * in_cluster * (gpu.cluster_us + gpu.cluster_store * kernel.store * d.filled)
        + gpu.cluster_part_us * d.cluster,
    )


def demand_of(problem: Problem, fusion: Fusion, target: Target, config: Config, copied: int) -> Demand:
    """The demand apart from its units, which `spread` adds. `copied` is the size of the operands' copies."""
    rows, cols = _mean_side(problem.m, config.block_m), _mean_side(problem.n, config.block_n)
    tall, wide = (cols, rows) if config.swap else (rows, cols)
    itemsize, out = problem.a.itemsize, problem.out
    wide_itemsize = 6 if config.on_hopper and problem.exact_fp32 else itemsize
    written = problem.bytes_of(out) * (1 + fusion.keeps_sums * problem.halves)
    read = problem.bytes_of(problem.a) + problem.bytes_of(problem.b)
    read += problem.bytes_of(fusion.addend) if fusion.addend else 0
    return Demand(
        waves=0,
        steps=0,
        span=0,
        busy=0,
        step_kb=(tall * itemsize + wide * wide_itemsize) * _mean_side(problem.k, config.block_k) / 1024,
        narrow_loads=0 if config.on_hopper else (_narrow(problem.a) * rows + _narrow(problem.b) * cols) / (rows + cols),
        narrow_stores=0 if out.tma_writable else 1 + _narrow(out),
        filled=rows * cols / (config.block_m * config.block_n),
        arithmetic=(fusion.activation not in (None, "relu")) / problem.halves,
        extra_tiles=bool(fusion.addend) + fusion.keeps_sums + (out.itemsize > itemsize),
        registers=problem.tf32 and (problem.b.transposed if config.swap else problem.a).column_major,
        read_us=read / target.bytes_per_us,
        written_us=written / target.bytes_per_us,
        copied_us=copied / target.bytes_per_us,
        copies=copied > 0,
        workspace_us=4 * rows * config.block_n / target.bytes_per_us,
        workspace=0,
        cluster=0,
    )


def spread(demand: Demand, units: Units, cluster: bool, target: Target) -> Demand:
    """`demand_of`'s result, once its work is cut into `units`."""
    sms = target.sms
    if cluster and units.parts > 2:
        sms = sms // _SMS_PER_GPC * (_SMS_PER_GPC // units.parts) * units.parts - (units.parts > 3) * units.parts
        sms = max(sms, units.parts)  # a slice of a GPU may have less than one GPC
    waves, whole_waves = cdiv(units.count, sms), cdiv(units.whole, sms)
    stored_parts = 0 if cluster else units.split * units.parts
    return demand._replace(
        waves=waves,
        steps=whole_waves * units.steps + (waves - whole_waves) * units.span,
        span=units.steps if units.whole else units.span,
        busy=units.count / (waves * target.sms),
        workspace_us=demand.workspace_us * stored_parts,
        workspace=stored_parts > 0,
        cluster=units.parts if cluster else 0,
    )


def _mean_side(size: int, block: int) -> float:
    return size / cdiv(size, block)


def _narrow(matrix: Matrix) -> float:
    return WIDEST_ACCESS / (matrix.access_elements * matrix.itemsize) - 1
