"""`tritongemm explain`."""

from typing import Annotated

import typer

from tritongemm.benchmark.case import DTYPES, FLAT_VARIANTS, LAYOUTS, Case, dtype_named, parse_shape
from tritongemm.cli import options
from tritongemm.policy.problem import Fusion
from tritongemm.policy.target import TARGETS, target_named


def explain(
    shape: Annotated[str, typer.Argument(metavar="MxNxK", help="An M x K matrix times a K x N matrix.")],
    dtype: Annotated[str, typer.Option(help=f"{', '.join(DTYPES)}.")] = Case.dtype,
    layout: Annotated[
        str, typer.Option(help=f"{', '.join(LAYOUTS)}: for each operand, n is row-major and t is transposed.")
    ] = Case.layout,
    arch: Annotated[str, typer.Option(help=f"{', '.join(TARGETS)}.")] = "sm90",
    format: Annotated[str, typer.Option(help=f"With a flat weight: {', '.join(FLAT_VARIANTS)}.")] = "",
    variant: options.Variant = "",
    batch: options.Batch = 1,
) -> None:
    """Show the kernel and config that a product gets, and why. Needs no GPU."""
    from tritongemm.policy import explanation
    from tritongemm.policy.entry import Task
    from tritongemm.policy.table import tables_by_gpu

    if format.lower() not in ("", *FLAT_VARIANTS):
        raise ValueError(f"unknown format {format!r}: choose from {', '.join(FLAT_VARIANTS)}")
    kind = "+".join(filter(None, (format, variant))).lower()
    case = Case(*parse_shape(shape), dtype_named(dtype), layout.lower(), batch, kind)
    if case.epilogue:
        raise ValueError(f"explain shows the product alone: leave out {case.epilogue}")
    task, target = Task(case.problem.with_flat(case.flat), Fusion()), target_named(arch)
    if case.dtype == "fp8":
        target.require_fp8()
    entries = (tables.find(task, target) for tables in tables_by_gpu(target.arch).values())
    print(explanation.explain(task.problem, target, next(filter(None, entries), None)))
