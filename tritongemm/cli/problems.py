"""The ways to name problems, which `tune` and `warmup` share."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from tritongemm.benchmark.case import DTYPES, FLAT_VARIANTS, LAYOUTS, SCALINGS, Case, dtype_named, parse_shape
from tritongemm.tuning.job import Job, merged, with_flat_weight, with_gradients
from tritongemm.tuning.model import model_cases
from tritongemm.tuning.workload import read_workload

Shapes = Annotated[list[str] | None, typer.Argument(metavar="MxNxK", help="Products, each [M, K] @ [K, N].")]
Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--from", metavar="FILE", help="A suite, a recording, or CUTLASS profiler, AITER or TunableOp results."
    ),
]
Models = Annotated[
    list[Path] | None, typer.Option("--model", metavar="DIR_OR_CONFIG", help="A Hugging Face model's linear layers.")
]
Tokens = Annotated[str, typer.Option(metavar="1,16,4096", help="The model's token counts.")]
Ranks = Annotated[int, typer.Option("--tp", min=1, help="Shard the model among this many tensor-parallel ranks.")]
Fused = Annotated[bool, typer.Option("--fused", help="Join the model's Q, K and V, and its gate and up.")]
Train = Annotated[bool, typer.Option("--train", help="Add the products of the backward pass.")]
Dtype = Annotated[str, typer.Option(help=f"{', '.join(DTYPES)}. By default the model's, or {Case.dtype}.")]
Layout = Annotated[str, typer.Option(help=f"{', '.join(LAYOUTS)}, for shapes and for rows that name none.")]
Format = Annotated[str, typer.Option(help=f"Make the weights flat: {', '.join(FLAT_VARIANTS)}.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the problems. Needs no GPU.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Compilers = Annotated[
    int | None, typer.Option(min=1, help="Processes that compile. By default one for each spare core.")
]


@dataclass(frozen=True)
class Problems:
    shapes: list[str] | None
    files: list[Path] | None
    models: list[Path] | None
    tokens: str
    tp: int
    fused: bool
    train: bool
    dtype: str
    layout: str
    format: str
    variant: str
    batch: int

    def jobs(self) -> list[Job]:
        if not self.models and (self.tokens or self.tp > 1 or self.fused):
            raise ValueError("--tokens, --tp and --fused describe a model: name one with --model")
        dtype = dtype_named(self.dtype)
        layout, format, variant = (each.lower() for each in (self.layout, self.format, self.variant))
        if format and format not in FLAT_VARIANTS:
            raise ValueError(f"unknown format {self.format!r}: choose from {', '.join(FLAT_VARIANTS)}")
        usual = Case(1, 1, 1, dtype or Case.dtype, layout)  # refuses a bad option even where no row needs it
        jobs = [with_flat_weight(job, format) if format else job for job in self._listed(usual.dtype, layout)]
        for model in self.models or ():
            if variant and (format or variant not in (*SCALINGS, "grouped")):
                raise ValueError(f"a model takes either --format, or a --variant among {', '.join(SCALINGS)}, grouped")
            cases = model_cases(model, self._token_counts(), self.tp, self.fused, dtype, format or variant)
            jobs += map(Job, cases)
        if not jobs:
            raise ValueError("name some problems: MxNxK, --from FILE, or --model DIR with --tokens")
        return merged((each for job in jobs for each in with_gradients(job)) if self.train else jobs)

    def _listed(self, dtype: str, layout: str) -> Iterator[Job]:
        for shape in self.shapes or ():
            yield Job(Case(*parse_shape(shape), dtype, layout, self.batch, self.variant.lower()))
        for file in self.files or ():
            jobs, notes = read_workload(file, {"dtype": dtype, "layout": layout})
            for note in notes:
                print(note, file=sys.stderr)
            yield from jobs

    def _token_counts(self) -> list[int]:
        if not re.fullmatch(r" *[1-9]\d*( *, *[1-9]\d*)* *", self.tokens):
            raise ValueError(f"--model needs token counts, such as --tokens 1,16,4096, not {self.tokens!r}")
        return [int(count) for count in self.tokens.split(",")]


def described(case: Case) -> dict[str, Any]:
    sizes = {"m": case.m, "n": case.n, "k": case.k}
    return sizes | {"dtype": case.dtype, "layout": case.layout, "batch": case.batch, "variant": case.variant}


def list_jobs(jobs: list[Job], as_json: bool) -> None:
    if as_json:
        print(json.dumps([described(job.case) | {"kernels": [hint.name for hint in job.hints]} for job in jobs]))
    else:
        print("\n".join(str(job.case) for job in jobs))
