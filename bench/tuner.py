"""What the tuner's pruning loses, and what it gains over the cost model. Run as `python -m bench.tuner`."""

import os
import sys
import tempfile
import time
from enum import StrEnum
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import torch
import typer
from rich.console import Console

from bench.models import LLAMA
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.tuning import trials
from tritongemm.tuning.display import tune_and_show
from tritongemm.tuning.job import Job, merged
from tritongemm.tuning.model import model_cases
from tritongemm.tuning.tuner import Gpu, Outcome, Settings, tune

TOKENS = (1, 4, 16, 64, 256, 1024, 2048, 4096)
RANDOM_CASES = 30
ROUNDS = 5
CONSOLE = Console(markup=False, highlight=False, soft_wrap=True)


class Part(StrEnum):
    LLAMA = "llama"
    RANDOM = "random"


def llama(gpu: Gpu, every: int) -> None:
    jobs = merged(map(Job, model_cases(LLAMA, TOKENS)))
    start = time.perf_counter()
    pruned = tune_and_show(jobs, gpu, Settings(retune=True), CONSOLE)
    CONSOLE.print(f"Llama-3-8B at {len(TOKENS)} token counts, from a cold cache: {time.perf_counter() - start:.0f} s")
    searched = list(tune(jobs[::every], gpu, Settings(retune=True, exhaustive=True)))
    losses = {str(ours.case): loss(ours, best) for ours, best in zip(pruned[::every], searched, strict=True)}
    worst = max(losses, key=losses.__getitem__)
    CONSOLE.print(
        f"The tuned time over the exhaustive search's, on {len(losses)} products, is "
        f"{geometric_mean(losses.values()):.3f}, and at most {losses[worst]:.3f} ({worst}).\n"
    )


def loss(pruned: Outcome, exhaustive: Outcome) -> float:
    """Two different winners race again, since each was chosen for its own lucky timing."""
    if not (pruned.entry and exhaustive.entry):
        sys.exit(f"{pruned.case} was not tuned: {pruned.note or exhaustive.note}")
    if pruned.entry.config == exhaustive.entry.config:
        return 1.0
    ours, best = trials.times_us(pruned.case, [pruned.entry.config, exhaustive.entry.config], ROUNDS)
    return ours / best


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default both.")] = None,
    seed: Annotated[int, typer.Option(help="Of the random cases.")] = 0,
    every: Annotated[int, typer.Option(min=1, help="Search only every so many of Llama's products exhaustively.")] = 1,
    tables: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep Llama's tables here.")] = None,
) -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    parts, gpu = parts or list(Part), Gpu.first()
    with tempfile.TemporaryDirectory() as empty:
        if Part.LLAMA in parts:
            os.environ.update(TRITON_CACHE_DIR=f"{empty}/triton", TRITONGEMM_CACHE_DIR=str(tables or empty))
            llama(gpu, every)
        if Part.RANDOM in parts:
            os.environ["TRITONGEMM_CACHE_DIR"] = empty
            tune_and_show(list(map(Job, random_cases(RANDOM_CASES, seed))), gpu, Settings(retune=True), CONSOLE)


if __name__ == "__main__":
    typer.run(main)
