"""Plans for flat weights: the flat mainloop, and unpacking for the dense one."""

import functools

import torch
import triton.language as tl

from tritongemm.kernels.flat import flat_gemm, unpack
from tritongemm.kernels.formats import DECODERS, Flat
from tritongemm.policy.config import Config
from tritongemm.policy.flat import CHUNK, Layout, sums_steps_apart
from tritongemm.policy.problem import LINE, WIDEST_ACCESS, Fusion, Problem, cdiv
from tritongemm.policy.target import Target
from tritongemm.runtime.arguments import epilogue, strided
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Slot
from tritongemm.runtime.device import DTYPES, INTERPRETER
from tritongemm.runtime.launch import Plan, ready
from tritongemm.runtime.lowering import Lowering
from tritongemm.runtime.plan import compile_within_limits

_UNPACK_DEPTH = 128


class FlatLowering(Lowering):
    """The portable schedule, with the flat mainloop in place of its own. `Slot.B` is the weight's words."""

    def __init__(self, problem: Problem, fusion: Fusion, config: Config, target: Target, layout: Layout) -> None:
        self.layout = layout
        super().__init__(problem, fusion, config, target)

    def _plain(self) -> KernelCall:
        problem, config, layout, dependent = self.problem, self.config, self.layout, self.target.dependent_launch
        arguments = (
            strided(problem.a, Slot.A),
            _weight(layout, config.block_k, self.target),
            self._outs,
            Pointer(Slot.PARTIALS, "fp32", WIDEST_ACCESS),
            epilogue(self.fusion),
            self._work(problem.a),
            self._tiling(),
            cdiv(4 * (layout.words - layout.table_at), LINE),
            Constant("fma" if sums_steps_apart(config, layout) else "native"),
            Constant(dependent),
        )
        name = f"tg_flat_{config.block_m}x{config.block_n}x{config.block_k}_{layout.dtype}_{layout.format}"
        programs = self.units.count
        return KernelCall(
            flat_gemm, name, arguments, programs, config.num_warps, config.num_stages, dependent=dependent
        )


def flat_plan(lowering: FlatLowering, shape: tuple[int, ...], device: torch.device) -> Plan:
    if lowering.target is not INTERPRETER:
        compile_within_limits(lowering)
    result = torch.empty(shape, dtype=DTYPES[lowering.problem.out.dtype], device="meta")
    return ready(lowering.calls, lowering.scratch, lowering.target, result, device)


def unpack_call(layout: Layout, target: Target) -> KernelCall:
    out, dependent = Pointer(Slot.OUT, layout.dtype, WIDEST_ACCESS), target.dependent_launch
    arguments = (_weight(layout, _UNPACK_DEPTH, target), out, layout.n, Constant(_UNPACK_DEPTH), Constant(dependent))
    programs = layout.bands * cdiv(layout.k, _UNPACK_DEPTH)
    return KernelCall(unpack, f"tg_unpack_{layout.format}_{layout.dtype}", arguments, programs, 4, dependent=dependent)


@functools.lru_cache(maxsize=1024)
def unpack_plan(layout: Layout, target: Target, device: torch.device) -> Plan:
    """Takes the words as both operands, and returns the weight with its rows padded to whole chunks."""
    call = unpack_call(layout, target)
    result = torch.empty((layout.n, layout.chunks * CHUNK), dtype=DTYPES[layout.dtype], device="meta")
    return ready([call] if call.programs else [], {}, target, result, device)


def _weight(layout: Layout, depth: int, target: Target) -> Flat:
    outliers = (Integer(at, 64, 1) if layout.has_outliers else None for at in (layout.starts_at, layout.outliers_at))
    constants = (
        DECODERS[layout.format],
        tl.dtype(layout.dtype),
        layout.bits // 4,
        layout.group_size,
        layout.bits == 8,
        layout.k % depth != 0,
        target is not INTERPRETER and not target.is_amd,
    )
    words, table_at = Pointer(Slot.B, "i32", WIDEST_ACCESS), Integer(layout.table_at, 64, 4)
    return Flat._make((words, layout.chunks, layout.groups, table_at, *outliers, *map(Constant, constants)))
