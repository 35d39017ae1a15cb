"""Turns a problem and a config into the kernel calls that run it, and the scratch memory that they need."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from tritongemm.kernels import hopper
from tritongemm.kernels.activations import ACTIVATIONS
from tritongemm.kernels.epilogue import Epilogue, Strided
from tritongemm.kernels.portable import portable_gemm
from tritongemm.kernels.repack import repack
from tritongemm.kernels.schedule import Tiling, Work
from tritongemm.kernels.split_k import add_parts
from tritongemm.kernels.staged import Exit
from tritongemm.kernels.tensor_map import Mapped
from tritongemm.policy.config import Config
from tritongemm.policy.problem import LARGEST_SIZE, LINE, WIDEST_ACCESS, Fusion, Matrix, Problem, cdiv
from tritongemm.policy.staging import staging_for
from tritongemm.policy.target import Target
from tritongemm.policy.units import units_of
from tritongemm.runtime.call import Constant, Integer, KernelCall, NextParameter, Pointer, Scalar, Slot, TensorMap

KNOBS = {"prefetch": 0, "early": 0, "registers": None}


@dataclass
class Lowering:
    """`calls` and `scratch` (a dtype and a count for each slot) for one product."""

    problem: Problem
    fusion: Fusion
    config: Config
    target: Target
    calls: list[KernelCall] = field(default_factory=list)
    scratch: dict[Slot, tuple[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        config = self.config
        self.units = units_of(config, self.problem, self.target)
        if self.units.count > LARGEST_SIZE:
            raise ValueError(f"{self.problem} has more than {LARGEST_SIZE} tiles under {config}")
        self.clustered = config.cluster and self.units.split > 0
        tile = (config.block_m, config.block_n, config.block_k)
        self.tiling = Tiling(*map(Constant, (*tile, config.group_m, config.num_stages, config.teams, config.swap)))
        if not self.units.count:
            return
        self.calls.append(self._portable() if config.schedule == "portable" else self._hopper())
        if self.units.split and not self.clustered:
            count = self.units.split * self.units.parts * config.block_m * config.block_n
            self.scratch[Slot.PARTIALS] = ("fp32", count)
            self.calls.append(self._add_parts())

    def _portable(self) -> KernelCall:
        problem, config = self.problem, self.config
        arguments = (
            _strided(problem.a, Slot.A),
            _strided(problem.b, Slot.B),
            _strided(problem.out, Slot.OUT),
            _PARTIALS,
            self._epilogue(),
            self._work(problem.a, problem.b),
            self.tiling,
            Constant(problem.tf32),
            Constant(self.target.dependent_launch),
        )
        return KernelCall(
            portable_gemm,
            self._name(),
            arguments,
            self.units.count,
            config.num_warps,
            config.num_stages,
            dependent=self.target.dependent_launch,
        )

    def _hopper(self) -> KernelCall:
        problem, config = self.problem, self.config
        a = self._readable(problem.a, Slot.A, Slot.PACKED_A)
        b = self._readable(problem.b.transposed, Slot.B, Slot.PACKED_B)
        tall, wide = (b, a) if config.swap else (a, b)
        sources = [self._mapped(*tall, config.tall, config.block_k)]
        sources += [self._mapped(*wide, piece, config.block_k) for piece in config.pieces]
        staging = staging_for(config, problem.out)
        out = Exit(
            self._mapped(problem.out, Slot.OUT, staging.rows, staging.cols) if staging.by_tma else None,
            _strided(problem.out, Slot.OUT),
            Constant(staging),
        )
        job = hopper.Job(
            tuple(sources),
            out,
            _PARTIALS,
            self._epilogue(),
            self._work(),
            int(self.clustered),
            KNOBS["prefetch"],
            KNOBS["early"],
            self.tiling,
        )
        return KernelCall(
            hopper.hopper_gemm,
            self._name(),
            (job,),
            self.units.count if self.clustered else min(self.units.count, self.target.sms),
            config.num_warps,
            registers=KNOBS["registers"],
            cluster=self.units.parts if self.clustered else 1,
            dependent=True,
        )

    def _readable(self, matrix: Matrix, slot: Slot, packed: Slot) -> tuple[Matrix, Slot]:
        """The operand, or a copy of it that TMA can read. A broadcast batch is copied once."""
        if matrix.tma_readable:
            return matrix, slot
        if matrix.column_major:
            return self._repack(matrix.transposed, slot, packed).transposed, packed
        return self._repack(matrix, slot, packed), packed

    def _repack(self, matrix: Matrix, slot: Slot, packed: Slot) -> Matrix:
        batch = matrix.stored_batch(self.problem.batch)
        unit = (LINE if matrix.cols * matrix.itemsize > 8 * LINE else WIDEST_ACCESS) // matrix.itemsize
        pitch = cdiv(matrix.cols, unit) * unit
        copy = Matrix.dense(matrix.dtype, batch, matrix.rows, matrix.cols, pitch)
        kept = zip(copy.batch_strides, matrix.batch_strides, strict=True)
        copy = replace(copy, batch_strides=tuple(new if old else 0 for new, old in kept))
        self.scratch[packed] = (matrix.dtype, prod(batch) * matrix.rows * pitch)
        rows, cols = (4, 1024) if matrix.cols > 512 else (32, 128)
        arguments = (
            _strided(matrix, slot),
            _strided(copy, packed),
            batch,
            matrix.rows,
            matrix.cols,
            Constant(rows),
            Constant(cols),
        )
        programs = prod(batch) * cdiv(matrix.rows, rows) * cdiv(matrix.cols, cols)
        self.calls.append(KernelCall(repack, f"tg_repack_{matrix.dtype}", arguments, programs, 4, dependent=True))
        return copy

    def _mapped(self, matrix: Matrix, slot: Slot, rows: int, cols: int) -> Mapped:
        transposed = matrix.column_major
        if transposed:
            matrix, rows, cols = matrix.transposed, cols, rows
        kept = [(size, stride) for size, stride in zip(self.problem.batch, matrix.batch_strides, strict=True) if stride]
        shape, strides = zip(*kept, (matrix.rows, matrix.row_stride), (matrix.cols, 1), strict=True)
        return Mapped(
            NextParameter(),
            TensorMap(slot, matrix.dtype, shape, strides, (1,) * len(kept) + (rows, cols)),
            tuple(Constant(stride != 0) for stride in matrix.batch_strides),
            Constant(cols if transposed else rows),
            Constant(transposed),
        )

    def _add_parts(self) -> KernelCall:
        config, units = self.config, self.units
        parts, quads = (8, 64) if units.parts <= 16 else (64, 8)
        arguments = (
            _PARTIALS,
            _strided(self.problem.out, Slot.OUT),
            self._epilogue(),
            self._work(),
            config.block_m,
            config.block_n,
            config.group_m,
            Constant(parts),
            Constant(quads),
            Constant(self.target.dependent_launch),
        )
        programs = units.split * cdiv(min(config.block_m, self.problem.m) * config.block_n // 4, quads)
        name = f"tg_add_parts_{self.problem.out.dtype}"
        return KernelCall(add_parts, name, arguments, programs, 4, dependent=self.target.dependent_launch)

    def _work(self, a: Matrix | None = None, b: Matrix | None = None) -> Work:
        """A size states its divisor only where a masked access runs along it, so that M usually states none."""
        problem, divisors = self.problem, {"m": 1, "n": 1, "k": 1}
        for matrix, sizes in ((a, "mk"), (b, "kn"), (problem.out, "mn"), (self.fusion.addend, "mn")):
            if matrix:
                size = sizes[0] if matrix.column_major else sizes[1]
                divisors[size] = max(divisors[size], matrix.access_elements)
        m, n, k = (Integer(getattr(problem, size), 32, divisor) for size, divisor in divisors.items())
        return Work(problem.batch, m, n, k, self.units.whole, self.units.split, self.units.parts, self.units.span)

    def _epilogue(self) -> Epilogue:
        fusion = self.fusion
        return Epilogue(
            Scalar(Slot.ALPHA) if fusion.scaled else None,
            Scalar(Slot.BETA) if fusion.addend else None,
            _strided(fusion.addend, Slot.ADDEND) if fusion.addend else None,
            _strided(fusion.bias, Slot.BIAS) if fusion.bias else None,
            Constant(ACTIVATIONS[fusion.activation]) if fusion.activation else None,
        )

    def _name(self) -> str:
        config = self.config
        dtype = "tf32" if self.problem.tf32 else self.problem.dtype
        return f"tg_{config.schedule}_{config.block_m}x{config.block_n}x{config.block_k}_{dtype}"


_PARTIALS = Pointer(Slot.PARTIALS, "fp32", WIDEST_ACCESS)


def _strided(matrix: Matrix, slot: Slot) -> Strided:
    alignment = matrix.line_alignment

    def stride(value: int, contiguous: bool = False) -> Any:
        return Constant(1) if contiguous else Integer(value, 64, alignment // matrix.itemsize)

    return Strided(
        Pointer(slot, matrix.dtype, alignment),
        tuple(map(stride, matrix.batch_strides)),
        stride(matrix.row_stride, matrix.column_major),
        stride(matrix.col_stride, matrix.col_stride == 1),
    )
