"""`tritongemm bench`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tritongemm.benchmark.case import DTYPES, LAYOUTS, Case, dtype_named, parse_shape
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.cli import options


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
    count: Annotated[
        int, typer.Option("--random", metavar="COUNT", min=0, help="This many random cases, over all regimes.")
    ] = 0,
    seed: Annotated[int | None, typer.Option(help="Of the random cases; 0 by default.")] = None,
    dtype: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(DTYPES)}. Shapes default to {Case.dtype}; a suite keeps only such rows."),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(LAYOUTS)}. Shapes default to {Case.layout}; a suite keeps only such rows."),
    ] = None,
    variant: options.Variant = "",
    batch: options.Batch = 1,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where the results go.")] = Path("tritongemm-bench.csv"),
    inductor: Annotated[bool, typer.Option("--inductor", help="Also race torch.compile's max-autotune.")] = False,
    int4_rivals: Annotated[
        bool, typer.Option("--int4-rivals", help="Also race torch's int4pack, and GemLite if it is installed.")
    ] = False,
    batch_invariant: Annotated[bool, typer.Option("--batch-invariant", help="Run in batch-invariant mode.")] = False,
    sustained: Annotated[bool, typer.Option("--sustained", help="Also time half a second without rest.")] = False,
) -> None:
    """Check products against float64 and time them beside torch."""
    only = {name: value.lower() for name, value in (("dtype", dtype_named(dtype or "")), ("layout", layout)) if value}
    if not shapes and (variant or batch > 1):
        raise ValueError("--variant and --batch complete a shape: name one as MxNxK, or choose a --regime")
    dtype, layout = only.get("dtype", Case.dtype), only.get("layout", Case.layout)
    cases = [Case(*parse_shape(shape), dtype, layout, batch, variant.lower()) for shape in shapes or ()]
    if seed is not None and not count:
        raise ValueError("--seed is for random cases: say how many with --random")
    if count and (regime or only):
        raise ValueError("--random draws from all regimes, dtypes and layouts: filter its results file with --suite")
    cases += random_cases(count, seed or 0)
    timed = _choose_gpu_or_interpreter()

    from tritongemm.benchmark.measure import Settings
    from tritongemm.benchmark.run import run
    from tritongemm.benchmark.suite import builtin_suite, read_suite

    if suite or regime or not cases:
        suite = suite or builtin_suite()
        cases += read_suite(suite, regime or (), only)
        if out.exists() and out.samefile(suite):
            raise ValueError(f"the results would overwrite the suite {suite}: name another file with --out")
    if timed and len(cases) > 1:
        from tritongemm.tuning.warmup import compile_for_benchmark

        compile_for_benchmark(cases, batch_invariant)
    if not run(cases, Settings(timed, inductor, sustained, batch_invariant, int4_rivals), out):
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
