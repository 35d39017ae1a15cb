"""Each flat format on a real model: its size, its error, and the perplexity that it gives a text. Runs on the CPU."""

import math
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer
from torch import Tensor

import tritongemm as tg

FORMATS = [(None, 0), ("lossless", 0), ("int8", 0), ("fp8", 0), ("int4", 32), ("int4", 64), ("int4", 128)]


def main(
    text: Annotated[Path, typer.Argument(help="A text file in UTF-8.")],
    model: Annotated[str, typer.Option(help="A Hugging Face name or folder.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    windows: Annotated[int, typer.Option(min=1, help="How many windows to score, from the text's start.")] = 4,
    window: Annotated[int, typer.Option(min=2, help="Tokens in a window.")] = 1024,
) -> None:
    words = " ".join(text.read_text(encoding="utf-8-sig").split())
    tokens = transformers.AutoTokenizer.from_pretrained(model)(words, return_tensors="pt").input_ids[0]
    if len(tokens) < windows * window:
        raise typer.BadParameter(f"{text} has {len(tokens)} tokens, fewer than {windows} windows of {window}")
    print(f"{'format':10} {'size':>7} {'largest':>7} {'error':>8} {'same bits':>9} {'perplexity':>10}")
    for format, group_size in FORMATS:
        network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
        before = dict(network.named_parameters())
        tg.convert(network, format, group_size=group_size)
        sizes = {
            f"{name}.weight": layer.flat.nbytes
            for name, layer in network.named_modules()
            if isinstance(layer, tg.FlatLinear)
        }
        after = dict(tg.unconvert(network).named_parameters())
        old, new = (torch.cat([each[name].detach().flatten() for name in sizes]) for each in (before, after))
        size, largest = sum(sizes.values()) / old.nbytes, max(sizes[name] / before[name].nbytes for name in sizes)
        error = (new.double() - old).norm() / old.double().norm()
        same = torch.equal(old.view(torch.int16), new.view(torch.int16))
        score = perplexity(network.float(), tokens[: windows * window].view(windows, window))
        label = f"{format}/{group_size}" if group_size else str(format)
        print(f"{label:10} {size:7.4f} {largest:7.4f} {error:8.2%} {same!s:>9} {score:10.3f}", flush=True)


@torch.no_grad()
def perplexity(network: Any, windows: Tensor) -> float:
    losses = [network(window[None], labels=window[None]).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


if __name__ == "__main__":
    typer.run(main)
