"""`tritongemm tune` and `tritongemm warmup`."""

import json
import os
import tempfile
from typing import TYPE_CHECKING, Annotated

import typer

from tritongemm.benchmark.case import Case
from tritongemm.cli import options, problems
from tritongemm.policy import table
from tritongemm.policy.target import TARGETS, target_named

if TYPE_CHECKING:
    from rich.console import Console

    from tritongemm.tuning.tuner import Gpu


def tune(
    shapes: problems.Shapes = None,
    files: problems.Files = None,
    models: problems.Models = None,
    tokens: problems.Tokens = "",
    tp: problems.Ranks = 1,
    fused: problems.Fused = False,
    train: problems.Train = False,
    dtype: problems.Dtype = "",
    layout: problems.Layout = Case.layout,
    format: problems.Format = "",
    variant: options.Variant = "",
    batch: options.Batch = 1,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Begin no other product after this long.")
    ] = None,
    retune: Annotated[bool, typer.Option("--retune", help="Measure again what your tables already have.")] = False,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Time every candidate, unpruned.")] = False,
    compilers: problems.Compilers = None,
    dry_run: problems.DryRun = False,
    as_json: problems.Json = False,
) -> None:
    """Find the fastest config for each product on this GPU, for every later run to use."""
    jobs = problems.Problems(
        shapes, files, models, tokens, tp, fused, train, dtype, layout, format, variant, batch
    ).jobs()
    if dry_run:
        problems.list_jobs(jobs, as_json)
        return
    gpu = _this_gpu("tuning times kernels, so it needs a GPU", "--dry-run lists the problems without one")
    _require_writable_folder()

    from tritongemm.tuning.display import as_dict, tune_and_show
    from tritongemm.tuning.tuner import Settings

    outcomes = tune_and_show(jobs, gpu, Settings(budget, retune, exhaustive, compilers), _console(stderr=as_json))
    if as_json:
        print(json.dumps([problems.described(outcome.case) | as_dict(outcome) for outcome in outcomes]))
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


def warmup(
    shapes: problems.Shapes = None,
    files: problems.Files = None,
    models: problems.Models = None,
    tokens: problems.Tokens = "",
    tp: problems.Ranks = 1,
    fused: problems.Fused = False,
    train: problems.Train = False,
    dtype: problems.Dtype = "",
    layout: problems.Layout = Case.layout,
    format: problems.Format = "",
    variant: options.Variant = "",
    batch: options.Batch = 1,
    arch: Annotated[str, typer.Option(help=f"Compile with no GPU, for one of {', '.join(TARGETS)}.")] = "",
    compilers: problems.Compilers = None,
    dry_run: problems.DryRun = False,
    as_json: problems.Json = False,
) -> None:
    """Compile the products' kernels into Triton's cache, so that a later run compiles nothing."""
    jobs = problems.Problems(
        shapes, files, models, tokens, tp, fused, train, dtype, layout, format, variant, batch
    ).jobs()
    if dry_run:
        problems.list_jobs(jobs, as_json)
        return
    if as_json:
        raise ValueError("warmup prints JSON only with --dry-run")
    os.environ.pop("TRITON_INTERPRET", None)  # a process that interprets cannot compile
    tables: list[table.Tables | None]
    if arch:
        target = target_named(arch)
        tables = [None, *table.tables_by_gpu(target.arch).values()]
        _require_triton()
    else:
        gpu = _this_gpu("warmup compiles for this machine's GPU", "name the one to compile for, as in --arch sm90")
        target, tables = gpu.target, [table.Tables(gpu.key)]

    from tritongemm.tuning.warmup import warm_up

    if not warm_up(jobs, target, tables, compilers, _console()):
        raise typer.Exit(1)


def _this_gpu(need: str, remedy: str) -> "Gpu":
    import torch

    from tritongemm.runtime.device import interpreting

    if not torch.cuda.is_available():
        raise RuntimeError(f"{need}, and torch finds none: {remedy}")
    if interpreting():
        raise RuntimeError(f"{need}, and TRITON_INTERPRET keeps the kernels off it: unset that")
    _require_triton()
    from tritongemm.tuning.tuner import Gpu

    return Gpu.first()


def _require_triton() -> None:
    from tritongemm.runtime.device import has_triton

    if not has_triton():
        raise RuntimeError("compiling kernels needs Triton, which has wheels for Linux only")


def _require_writable_folder() -> None:
    folder = table.users_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write tables to {folder} ({error.strerror}): set TRITONGEMM_CACHE_DIR") from None


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
