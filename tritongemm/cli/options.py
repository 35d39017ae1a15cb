"""Options that complete an MxNxK shape, in every command that takes one."""

from typing import Annotated

import typer

from tritongemm.benchmark.case import SCALINGS

Variant = Annotated[
    str,
    typer.Option(help=f"As in a suite: {', '.join(SCALINGS)} for 8-bit scales, grouped, and so on."),
]
Batch = Annotated[int, typer.Option(min=1, help="For shapes: how many products, or a grouped product's experts.")]
