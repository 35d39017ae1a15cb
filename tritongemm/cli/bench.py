"""`tritongemm bench`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tritongemm.benchmark.case import DTYPES, LAYOUTS, Case, parse_shape


def bench(
    shapes: Annotated[
        list[str] | None, typer.Argument(metavar="MxNxK", help="Products to run in place of the built-in suite.")
    ] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV file of cases, with columns m, n and k at least.")
    ] = None,
    regime: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this regime of the suite. May be repeated.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(DTYPES)}. Shapes default to {Case.dtype}; a suite keeps only such rows."),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(LAYOUTS)}. Shapes default to {Case.layout}; a suite keeps only such rows."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where the results go.")] = Path("tritongemm-bench.csv"),
    inductor: Annotated[bool, typer.Option("--inductor", help="Also race torch.compile's max-autotune.")] = False,
    batch_invariant: Annotated[bool, typer.Option("--batch-invariant", help="Run in batch-invariant mode.")] = False,
    sustained: Annotated[bool, typer.Option("--sustained", help="Also time half a second without rest.")] = False,
) -> None:
    """Check products against float64 and time them beside torch."""
    only = {name: value.lower() for name, value in (("dtype", dtype), ("layout", layout)) if value}
    cases = [
        Case(*parse_shape(shape), only.get("dtype", Case.dtype), only.get("layout", Case.layout))
        for shape in shapes or ()
    ]
    timed = _choose_gpu_or_interpreter()

    from tritongemm.benchmark.measure import Settings
    from tritongemm.benchmark.run import run
    from tritongemm.benchmark.suite import builtin_suite, read_suite

    if suite or regime or not cases:
        suite = suite or builtin_suite()
        cases += read_suite(suite, regime or (), only)
        if out.exists() and out.samefile(suite):
            raise ValueError(f"the results would overwrite the suite {suite}: name another file with --out")
    if not run(cases, Settings(timed, inductor, sustained, batch_invariant), out):
        raise typer.Exit(1)


def _choose_gpu_or_interpreter() -> bool:
    """True for the GPU. Triton reads its variable when it is imported, so this must come first."""
    import torch

    from tritongemm.runtime.device import has_triton, interpreting

    if not has_triton():
        raise RuntimeError("the benchmark runs kernels, which need Triton; it has wheels for Linux only")
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    return not interpreting()
