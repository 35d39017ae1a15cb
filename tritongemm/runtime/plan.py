"""From a problem to a function that runs it."""

import torch
from torch import Tensor
from triton.compiler.errors import CompilationError

from tritongemm.policy.choice import choose
from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.portions import Portion, portions_of
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.target import Target
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.device import DTYPES, INTERPRETER
from tritongemm.runtime.launch import Plan, ready
from tritongemm.runtime.lowering import Lowering


def make_plan(
    problem: Problem,
    fusion: Fusion,
    config: Config | None,
    target: Target,
    shape: tuple[int, ...],
    device: torch.device,
) -> Plan:
    """Compile what `config`, or else the policy's choice, needs for a result of this shape."""
    result = torch.empty(shape, dtype=DTYPES[problem.out.dtype], device="meta")
    if config is not None:
        return _plan(problem, fusion, config, target, result, device)
    config = choose(problem, fusion, target)
    try:
        return _plan(problem, fusion, config, target, result, device)
    except ConfigError:
        return _plan(problem, fusion, choose(problem, fusion, target, cautious=True), target, result, device)


def _plan(
    problem: Problem, fusion: Fusion, config: Config, target: Target, result: Tensor, device: torch.device
) -> Plan:
    portions = portions_of(problem, fusion, config)
    lowerings = [Lowering(portion.problem, portion.fusion, config, target) for portion in portions]
    if target is not INTERPRETER:
        for lowering in lowerings:
            compile_within_limits(lowering)
    plans = [ready(lowering.calls, lowering.scratch, target, result, device) for lowering in lowerings]
    return plans[0] if len(plans) == 1 else _one_after_another(plans, portions, result, device)


def compile_within_limits(lowering: Lowering) -> None:
    config, target = lowering.config, lowering.target
    for call in lowering.calls:
        try:
            needed = compiled(call, target).metadata.shared
        except (CompilationError, RuntimeError) as error:
            if not (config.on_hopper and callable(lowering.fusion.activation)):
                raise
            raise ConfigError(
                f"cannot run {config}: the activation does not compile in Gluon, where a function may make no new "
                "tensor; use the portable schedule"
            ) from error
        if needed > target.shared_bytes:
            raise ConfigError(
                f"cannot run {config}: compiled, it needs {needed} bytes of shared memory and this GPU has "
                f"{target.shared_bytes}; use fewer stages or a smaller tile"
            )


def _one_after_another(plans: list[Plan], portions: list[Portion], result: Tensor, device: torch.device) -> Plan:
    def plan(
        a: Tensor,
        b: Tensor,
        out: Tensor | None,
        addend: Tensor | None,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        sums: Tensor | None = None,
    ) -> Tensor:
        if out is None:
            out = torch.empty_like(result, device=device)
        for run, portion in zip(plans, portions, strict=True):
            *tensors, kept = (
                None if tensor is None else tensor.as_strided((1,), (1,), tensor.storage_offset() + offset)
                for tensor, offset in zip((a, b, out, addend, bias, sums), portion.offsets, strict=True)
            )
            run(*tensors, alpha, beta, kept)
        return out

    return plan
