"""Turns a problem and a config into the kernel calls that run it, and the scratch memory that they need."""

from collections.abc import Iterator
from itertools import accumulate
from math import gcd, prod
from typing import Any

import triton.language as tl

from tritongemm.kernels.division import divisor
from tritongemm.kernels.flat import flat_gemm
from tritongemm.kernels.hopper import hopper_gemm
from tritongemm.kernels.portable import portable_gemm
from tritongemm.kernels.repack import Repack, repack
from tritongemm.kernels.schedule import Grid, Tiling, Work
from tritongemm.kernels.split_k import add_parts
from tritongemm.kernels.stacked import stacked_gemm
from tritongemm.kernels.staged import Exit
from tritongemm.kernels.tensor_map import Mapped
from tritongemm.kernels.write import Job
from tritongemm.policy.config import Config
from tritongemm.policy.copies import Copy, copies_of, workspace_bytes
from tritongemm.policy.footprint import (
    CORNER_GRAIN,
    Side,
    decoded,
    early_terms,
    edge_grain,
    kernel_name,
    last_corner,
    pieces_of,
    register_limit,
    rereads,
    residents,
    sides_of,
    split_code,
    sums_by_blocks,
    woven,
)
from tritongemm.policy.problem import LARGEST_SIZE, WIDEST_ACCESS, Fusion, Matrix, Problem, cdiv
from tritongemm.policy.staging import staging_for
from tritongemm.policy.target import Target
from tritongemm.policy.units import units_of
from tritongemm.runtime.arguments import epilogue, mapped, mapped_words, outputs, scales, strided, with_edge
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Slot
from tritongemm.runtime.flat import flat_weight, unpack_call

_PACKED = {Slot.A: Slot.PACKED_A, Slot.B: Slot.PACKED_B}


class Lowering:
    """`calls` and `scratch` (a dtype and a count for each slot) for one product."""

    def __init__(self, problem: Problem, fusion: Fusion, config: Config, target: Target) -> None:
        self.problem, self.fusion, self.config, self.target = problem, fusion, config, target
        self.units = units_of(config, problem, target)
        if self.units.count > LARGEST_SIZE:
            raise ValueError(f"{problem} has more than {LARGEST_SIZE} tiles under {config}")
        self.copies = {slot: copy for slot, copy in zip(_PACKED, copies_of(config, problem), strict=True) if copy}
        self.scratch = {_PACKED[slot]: (copy.copy.dtype, copy.elements) for slot, copy in self.copies.items()}
        self._partials = Pointer(Slot.PARTIALS, "int32" if problem.out.dtype == "int32" else "fp32", WIDEST_ACCESS)
        if workspace := workspace_bytes(config, problem, target):
            self.scratch[Slot.PARTIALS] = (self._partials.dtype, workspace // 4)
        self._outs = tuple(strided(*each) for each in outputs(problem, fusion))
        self._decoded = decoded(config, problem)
        self._weight = flat_weight(self._decoded, target, sums_by_blocks(config, problem)) if self._decoded else None
        self._name = kernel_name(config, problem)
        self.calls = list(self._calls()) if self.units.count else []

    def _calls(self) -> Iterator[KernelCall]:
        copies = dict(self.copies)
        if self.problem.coded and copies.pop(Slot.B, None) and self.problem.k:
            yield unpack_call(self.problem.coded, self.target, Slot.PACKED_B)
        if copies:
            jobs = tuple(_repack_job(copy, slot) for slot, copy in copies.items())
            programs = sum(job.programs for job in jobs)
            yield KernelCall(repack, f"tg_repack_{self.problem.dtype}", (jobs,), programs, 4, dependent=True)
        yield self._hopper() if self.config.on_hopper else self._plain()
        if Slot.PARTIALS in self.scratch:
            yield self._add_parts()

    def _plain(self) -> KernelCall:
        problem, config, dependent = self.problem, self.config, self.target.dependent_launch
        b = self._weight or strided(problem.b, Slot.PACKED_B if self.copies else Slot.B)
        operands = (strided(problem.a, Slot.A), b)
        shared = (epilogue(self.fusion), self._work(problem.a, problem.b), self._tiling())
        arguments: tuple[Any, ...]
        if config.schedule == "stacked":
            kernel, arguments = stacked_gemm, (*operands, self._outs, *shared, Constant(config.stack))
        else:
            kernel, inputs = (flat_gemm, operands) if self._weight else (portable_gemm, (*operands, scales(problem)))
            arguments = (*inputs, self._outs, self._partials, *shared, Constant(self._method()))
        return KernelCall(
            kernel,
            self._name,
            (*arguments, Constant(dependent)),
            self.units.count,
            config.num_warps,
            config.num_stages,
            dependent=dependent,
        )

    def _method(self) -> str:
        if self.problem.exact_fp32:
            return "pieces" if self.target.splits_fp32 else "fma"
        if self._weight and self.target.is_hopper:
            # Triton would leave a step running while the next one overwrites the registers that hold its operand.
            return "fma"
        return "tf32" if self.problem.tf32 else "native"

    def _hopper(self) -> KernelCall:
        problem, config = self.problem, self.config
        tall, wide = (Slot.B, Slot.A) if config.swap else (Slot.A, Slot.B)
        sources = (*self._sources(tall, (config.tall,)), *self._sources(wide, pieces_of(config, problem)))
        staging = staging_for(config, problem.out, problem.halves)
        outs, bounded = outputs(problem, self.fusion), problem.ragged == "m"
        maps = (mapped(*each, problem.batch, staging.rows, staging.cols, bounded=bounded) for each in outs)
        clustered = config.cluster and self.units.split > 0
        splits, clusters = split_code(config, config.split_k, config.cluster)
        transposes_tf32 = problem.tf32 and sources[0].transposed.value
        operands = (strided(problem.a, Slot.A), strided(problem.b, Slot.B))
        job = Job(
            sources,
            operands if problem.exact_fp32 else operands[:1] if self._decoded and self._decoded.has_outliers else None,
            self._weight,
            scales(problem),
            tuple(Side._make(map(Constant, side)) for side in sides_of(config, problem)),
            Exit(tuple(maps) if staging.by_tma else None, self._outs, Constant(staging)),
            self._partials if splits else None,
            epilogue(self.fusion),
            self._work(),
            int(clustered) if clusters else None,
            self._tiling(registers=problem.exact_fp32 or transposes_tf32 or rereads(config, problem)),
        )
        sharing = residents(config, problem, self.target)
        return KernelCall(
            hopper_gemm,
            self._name,
            (job,),
            self.units.count if clustered else min(self.units.count, self.target.sms * sharing),
            config.num_warps,
            registers=register_limit(config, problem, self.target),
            cluster=self.units.parts if clustered else 1,
            dependent=True,
        )

    def _sources(self, slot: Slot, pieces: tuple[int, ...]) -> Iterator[Mapped]:
        problem, config = self.problem, self.config
        if slot is Slot.B and self._decoded:
            yield mapped_words(self._decoded, problem.batch, config.tall, config.block_k, problem.halves)
            return
        grain = edge_grain(config, problem) if slot is Slot.A else 0
        matrix = problem.a if slot is Slot.A else problem.b.transposed
        halves = problem.halves if slot is Slot.B and len(pieces) == 1 else 1
        if copy := self.copies.get(slot):
            matrix, slot = copy.copy.transposed if copy.transposed else copy.copy, _PACKED[slot]
        planes = copy.planes if copy else 1
        for rows, first in zip(pieces, accumulate(pieces, initial=0), strict=False):
            source = mapped(
                matrix, slot, problem.batch, rows, config.block_k, halves, problem.tf32, planes, problem.ragged == "k"
            )
            if grain:
                loaded = config.block_m - -problem.m % config.block_m // grain * grain
                source = with_edge(source, first, loaded, problem.m > config.block_m)
            yield source

    def _add_parts(self) -> KernelCall:
        problem, config, units = self.problem, self.config, self.units
        parts, quads = (8, 64) if units.parts <= 16 else (64, 8)
        width = config.block_n // problem.halves
        arguments = (
            self._partials,
            self._outs,
            epilogue(self.fusion),
            self._work(),
            config.block_m,
            width,
            config.group_m,
            *map(Constant, (problem.halves, parts, quads, self.target.dependent_launch)),
        )
        programs = units.split * cdiv(min(config.block_m, problem.m) * width // 4, quads)
        name = f"tg_add_parts_{problem.out.dtype}"
        return KernelCall(add_parts, name, arguments, programs, 4, dependent=self.target.dependent_launch)

    def _tiling(self, registers: bool = False) -> Tiling:
        problem, config = self.problem, self.config
        tile = (config.block_m, config.block_n, config.block_k, problem.halves, config.group_m)
        ring = (config.num_stages, config.teams, config.band, config.slices, config.swap, edge_grain(config, problem))
        sums = tl.int32 if problem.dtype == "int8" and not problem.promoted else tl.float32
        walk = (registers, woven(config, problem), sums, sums_by_blocks(config, problem), problem.ragged)
        return Tiling(*map(Constant, (*tile, *ring, *walk, *early_terms(config, problem, self.fusion, self.target))))

    def _work(self, a: Matrix | None = None, b: Matrix | None = None) -> Work:
        """A size states its divisor only where a masked access runs along it, so that M usually states none."""
        problem, config, units = self.problem, self.config, self.units
        sizes, divisors = {"m": problem.m, "n": problem.out.cols, "k": problem.k}, {"m": 1, "n": 1, "k": 1}
        for matrix, names in ((a, "mk"), (b, "kn"), (problem.out, "mn"), (self.fusion.addend, "mn")):
            if matrix:
                name = names[0] if matrix.column_major else names[1]
                divisors[name] = max(divisors[name], gcd(matrix.access_elements, sizes[name]))
        # A stacked tile that is the matrix's own size needs no mask.
        blocks = (config.block_m, config.block_n, config.block_k) if config.schedule == "stacked" else (None,) * 3
        m, n, k = (
            Constant(block) if sizes[name] == block else Integer(sizes[name], 32, divisors[name])
            for name, block in zip("mnk", blocks, strict=True)
        )
        offsets = Pointer(Slot.OFFSETS, "int32", 4) if problem.ragged else None
        corner = tuple(Integer(at, 32, CORNER_GRAIN) for at in last_corner(config, problem, self.fusion))
        cut = (units.whole, units.split, divisor(units.parts), units.span)
        return Work(problem.batch, m, n, k, *cut, self._grid(), offsets, corner if config.on_hopper else ())

    def _grid(self) -> Grid:
        """No tile's number reaches the count of units, so that count serves for any larger divisor."""
        config = self.config
        rows, cols = cdiv(self.problem.m, config.block_m), cdiv(self.problem.n, config.block_n)
        sizes = (rows * cols, config.group_m * cols, rows % config.group_m or 1)
        return Grid(*(divisor(min(size, self.units.count)) for size in sizes))


def _repack_job(copy: Copy, slot: Slot) -> Repack:
    source = copy.source
    elements = 8192 // source.itemsize  # for each program
    cols = 64 if source.column_major or source.cols <= 64 else 1024 if source.cols > 2048 else 256
    rows = elements // cols
    across, down = cdiv(source.cols, cols), cdiv(source.rows, rows)
    return Repack(
        strided(source, slot),
        strided(copy.copy, _PACKED[slot]),
        copy.batch,
        Integer(source.rows, 32, source.access_elements if source.column_major else 1),
        Integer(source.cols, 32, 1 if source.column_major else source.access_elements),
        divisor(across),
        divisor(down),
        prod(copy.batch) * down * across,
        *map(Constant, (rows, cols, copy.planes > 1)),
    )
