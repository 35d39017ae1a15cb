"""Whole Hugging Face models give the same answers under `enable()`."""

import contextlib
import copy
import re

import pytest
import torch
from support import error, on_our_kernels

import tritongemm as tg

transformers = pytest.importorskip("transformers")

VOCABULARY = 61  # odd, as GPT-2's is
pytestmark = pytest.mark.parametrize("name", ["gpt2", "llama"])


def build(name, device):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
    if name == "gpt2":
        config = transformers.GPT2Config(**sizes, n_inner=64, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    else:
        config = transformers.LlamaConfig(**sizes, intermediate_size=64)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.to(device), torch.randint(VOCABULARY, (2, 16), device=device)


def train(model, tokens, steps, context=contextlib.nullcontext):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
    for _ in range(steps):
        with context():
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def test_the_same_logits_and_the_same_twenty_steps(name, device):
    model, tokens = build(name, device)
    twin = copy.deepcopy(model)
    with tg.enabled(force=True), on_our_kernels():
        logits, losses = model(tokens).logits, train(model, tokens, 20)
    assert error(logits, twin(tokens).logits.double()) < 1e-5
    torch.testing.assert_close(losses, train(twin, tokens, 20), rtol=1e-4, atol=0)
    assert losses[-1] < 0.8 * losses[0]


def test_autocast_checkpointing_and_compile_together(name, device):
    def losses():
        trained = copy.deepcopy(model)
        trained.gradient_checkpointing_enable({"use_reentrant": False})
        trained.compile(backend=backend)
        return train(trained, tokens, steps, lambda: torch.autocast(device.type, torch.bfloat16))

    model, tokens = build(name, device)
    backend, steps = ("inductor", 20) if device.type == "cuda" else ("aot_eager", 5)  # the interpreter is slow
    with tg.enabled(force=True), on_our_kernels():
        ours = losses()
    torch.testing.assert_close(ours, losses(), rtol=5e-3, atol=0)


@pytest.mark.gpu
def test_the_profiler_shows_no_cublas_kernel(name, device):
    def kernels():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            train(model, tokens, 1)
            torch.cuda.synchronize()
        return {event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA}

    def of_cublas(names):
        return [name for name in names if re.search("gemm|gemv|cublas|cutlass|nvjet|xmma|splitK", name)]

    model, tokens = build(name, device)
    assert of_cublas(kernels())
    with tg.enabled(force=True):
        names = kernels()
    ours = {name for name in names if name.startswith("tg_")}
    assert ours and not of_cublas(names - ours)
