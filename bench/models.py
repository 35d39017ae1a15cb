"""Whole models with random weights, with and without tritongemm. Run as `python -m bench.models`."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich import print
from rich.table import Table
from torch import Tensor

import tritongemm as tg
from bench.llama import Llama
from tritongemm.benchmark import timing
from tritongemm.benchmark.accuracy import relative_distance
from tritongemm.benchmark.case import FLAT_VARIANTS
from tritongemm.policy.entry import Task
from tritongemm.runtime.device import DTYPES
from tritongemm.tuning.job import Job, with_gradients
from tritongemm.tuning.model import model_cases
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.warmup import compile_for_gpu, tasks_of

CONFIGS = Path(__file__).parents[1] / "examples" / "models"
GPT2, LLAMA = CONFIGS / "gpt2.json", CONFIGS / "llama-3-8b.json"
SEQUENCES, LENGTH = 8, 1024
TRAINING_DTYPES = ("fp32", "bf16")
STEPS, ROUNDS = 2, 3
BATCHES, CONTEXT = (1, 16), 512
GPU = torch.device("cuda")


class Part(StrEnum):
    GPT2 = "gpt2"
    LLAMA = "llama"


def gpt2_tasks() -> Iterator[Task]:
    for dtype in TRAINING_DTYPES:
        for case in model_cases(GPT2, [SEQUENCES * LENGTH], dtype=dtype):
            forward, *backward = with_gradients(Job(case))
            yield from tasks_of(forward)
            yield from (task_of(job.case) for job in backward)


def new_gpt2(dtype: str) -> Any:
    """Without dropout, so that two runs agree, and with torch's one kernel for its GELU."""
    import transformers

    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = json.loads(GPT2.read_text()) | dropouts | {"activation_function": "gelu_pytorch_tanh", "use_cache": False}
    with GPU:
        return transformers.GPT2LMHeadModel(transformers.GPT2Config.from_dict(config)).to(DTYPES[dtype]).train()


def backward(model: Any, tokens: Tensor) -> None:
    model.zero_grad()
    model(tokens, labels=tokens).loss.backward()


def gradients(model: Any, tokens: Tensor) -> Tensor:
    backward(model, tokens)
    return torch.cat([each.grad.flatten() for each in model.parameters()])


def step_us(model: Any, optimizer: torch.optim.Optimizer, tokens: Tensor, enabled: bool) -> float:
    def step() -> None:
        backward(model, tokens)
        optimizer.step()

    with tg.enabled() if enabled else nullcontext():
        return timing.loop_us(step, [()], STEPS)


def gpt2() -> Table:
    title = f"GPT-2 124M, a training step on {SEQUENCES} x {LENGTH} tokens in a plain loop"
    table = Table("dtype", "torch ms", "enabled ms", "ratio", "gradients apart", title=title)
    for dtype in TRAINING_DTYPES:
        model = new_gpt2(dtype)
        tokens = torch.randint(model.config.vocab_size, (SEQUENCES, LENGTH), device=GPU)
        expected = gradients(model, tokens)
        with tg.enabled():
            distance = relative_distance(gradients(model, tokens), expected)
        timer = partial(step_us, model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True), tokens)
        times = timing.race({"torch": partial(timer, False), "ours": partial(timer, True)}, ROUNDS)
        table.add_row(dtype, *figures(times), f"{distance:.1e}")
    return table


def llama_tasks(formats: list[str]) -> Iterator[Task]:
    return (task_of(case) for format in formats for case in model_cases(LLAMA, BATCHES, variant=format))


def llama(formats: list[str]) -> Table:
    title = f"Llama-3-8B in bf16, a decode step at {CONTEXT} tokens in a CUDA graph"
    table = Table("format", "packing s", "batch", "torch ms", "converted ms", "ratio", "logits apart", title=title)
    config = json.loads(LLAMA.read_text())
    plain = Llama.random(config, GPU)
    input_sets = {batch: [plain.inputs(batch, CONTEXT)] for batch in BATCHES}
    plain_graphs = {batch: timing.capture(plain, sets) for batch, sets in input_sets.items()}
    for format in formats:
        model = Llama.random(config, GPU)
        packing_s = converting_s(model, format)
        for batch, sets in input_sets.items():
            distance = relative_distance(model(*sets[0]), plain(*sets[0]))
            times = timing.race({"torch": plain_graphs[batch].call_us, "ours": timing.capture(model, sets).call_us})
            table.add_row(format, f"{packing_s:.1f}", str(batch), *figures(times), f"{distance:.1e}")
        del model
    return table


def converting_s(model: Llama, format: str) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    tg.convert(model, None if format == "flat" else format)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def figures(times: dict[str, float]) -> tuple[str, str, str]:
    return f"{times['torch'] / 1e3:.2f}", f"{times['ours'] / 1e3:.2f}", f"{times['torch'] / times['ours']:.2f}"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default both.")] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", help=f"For Llama. By default all: {', '.join(FLAT_VARIANTS)}.")
    ] = None,
) -> None:
    parts, formats = parts or list(Part), formats or list(FLAT_VARIANTS)
    if not set(formats) <= FLAT_VARIANTS.keys():
        raise typer.BadParameter(f"choose formats from {', '.join(FLAT_VARIANTS)}")
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    print(torch.cuda.get_device_name())
    logging.getLogger("tritongemm").setLevel(logging.ERROR)  # or each `convert` says that it left the embedding
    compile_for_gpu(task for part in parts for task in (gpt2_tasks() if part is Part.GPT2 else llama_tasks(formats)))
    for part in parts:
        print(gpt2() if part is Part.GPT2 else llama(formats))


if __name__ == "__main__":
    typer.run(main)
