"""`tritongemm explain`."""

from typing import Annotated

import typer

from tritongemm.benchmark.case import DTYPES, LAYOUTS, Case, parse_shape
from tritongemm.policy.target import TARGETS, target_named


def explain(
    shape: Annotated[str, typer.Argument(metavar="MxNxK", help="An M x K matrix times a K x N matrix.")],
    dtype: Annotated[str, typer.Option(help=f"{', '.join(DTYPES)}.")] = Case.dtype,
    layout: Annotated[
        str, typer.Option(help=f"{', '.join(LAYOUTS)}: for each operand, n is row-major and t is transposed.")
    ] = Case.layout,
    arch: Annotated[str, typer.Option(help=f"{', '.join(TARGETS)}.")] = "sm90",
) -> None:
    """Show the kernel and config that a product gets, and why. Needs no GPU."""
    from tritongemm.policy import explanation

    case = Case(*parse_shape(shape), dtype.lower(), layout.lower())
    print(explanation.explain(case.problem, target_named(arch)))
