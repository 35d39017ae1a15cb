"""The linear layers of a transformer, from its Hugging Face `config.json`."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tritongemm.benchmark.case import FLAT_VARIANTS, Case
from tritongemm.policy.problem import cdiv

_SPELLINGS = {
    "hidden_size": ("n_embd", "d_model", "n_embed", "dim"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads", "encoder_attention_heads"),
    "num_key_value_heads": ("num_kv_heads",),
    "head_dim": ("d_kv",),
    "intermediate_size": ("n_inner", "ffn_dim", "d_ff", "ffn_hidden_size", "hidden_dim", "encoder_ffn_dim"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
_DTYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
# Architectures, by what transformers does in them.
_ONE_QKV = ("gpt2", "gpt_neox", "gpt_bigcode", "bloom", "falcon", "mpt", "persimmon", "phi3")
_ONE_GATE_AND_UP = ("phi3", "glm", "glm4")
_UNTRANSPOSED = ("gpt2",)
_UNGATED = (
    *("gpt2", "gpt_neox", "gpt_bigcode", "gptj", "bloom", "falcon", "mpt", "opt", "persimmon", "phi", "starcoder2"),
    *("bert", "roberta"),
)
_USUAL = (
    *("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "cohere2", "olmo2", "granite"),
    *("mixtral", "qwen3_moe", "olmoe", "phimoe", "granitemoe", "glm4_moe", "deepseek_v3", "minimax_m2"),
)
KNOWN = frozenset((*_ONE_QKV, *_ONE_GATE_AND_UP, *_UNGATED, *_USUAL))
_logger = logging.getLogger("tritongemm")


class Layer(NamedTuple):
    n: int
    k: int
    experts: int = 1
    chosen: int = 1  # experts for each token
    converts: bool = True  # `convert` leaves experts, their router and a tied head dense


def model_cases(
    path: Path, tokens: Sequence[int], tp: int = 1, fused: bool = False, dtype: str = "", variant: str = ""
) -> list[Case]:
    """What one of `tp` ranks runs, with flat weights, 8-bit scales or grouped experts if `variant` says so.

    `fused` joins Q, K and V, and gate and up, as serving engines do.
    """
    model = _Model(path / "config.json" if path.is_dir() else path, tp, fused)
    layout = "nn" if model.kind in _UNTRANSPOSED and variant not in FLAT_VARIANTS else "nt"
    layers = [(layer, layout) for layer in (*model.attention(), *model.feed_forward())]
    layers += [(layer, "nt") for layer in model.head()]
    if model.kind and model.kind not in KNOWN:
        remedy = "If it has other layers, record them with TRITONGEMM_RECORD"
        _logger.warning("%s: %s is taken for a plain transformer. %s", path, model.kind, remedy)
    return [_case(m, layer, dtype or model.dtype, layout, variant) for m in tokens for layer, layout in layers]


def _case(tokens: int, layer: Layer, dtype: str, layout: str, variant: str) -> Case:
    """An expert that is not grouped with the others is given its even share of the tokens."""
    n, k, experts, chosen, converts = layer
    if variant in FLAT_VARIANTS and not converts:
        variant = ""
    if variant == "grouped":
        return Case(tokens * chosen, n, k, dtype, layout, experts, variant if experts > 1 else "")
    return Case(max(round(tokens * chosen / experts), 1), n, k, dtype, layout, variant=variant)


class _Model:
    def __init__(self, path: Path, tp: int, fused: bool) -> None:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
        if not isinstance(stored, dict):
            raise ValueError(f"{path} is not a model's config.json: it holds no object")
        text = stored.get("text_config")
        self._values: dict[str, Any] = stored | (text if isinstance(text, dict) else {})
        self._path, self._tp, self._fused = path, tp, fused
        self.kind = str(self._values.get("model_type") or "")
        self.dtype = _DTYPES.get(str(self._values.get("dtype") or self._values.get("torch_dtype")), Case.dtype)
        self._hidden = self._size("hidden_size")

    def attention(self) -> Iterator[Layer]:
        hidden, heads = self._hidden, self._size("num_attention_heads")
        own_heads = self._shard(heads, "attention heads")
        if self._size("kv_lora_rank", 0):
            yield from self._latent_attention(own_heads)
            return
        one_kv_head = self._values.get("multi_query") and not self._values.get("new_decoder_architecture")
        kv_heads = 1 if one_kv_head else self._size("num_key_value_heads", heads)
        width = self._size("head_dim", hidden // heads)
        # Where there are more ranks than key-value heads, each rank holds a copy of one.
        q, kv = own_heads * width, width * (self._shard(kv_heads, "key-value heads") if kv_heads > self._tp else 1)
        yield from (Layer(n, hidden) for n in ((q + 2 * kv,) if self._fused or self.kind in _ONE_QKV else (q, kv)))
        yield Layer(hidden, q)

    def _latent_attention(self, heads: int) -> Iterator[Layer]:
        names = ("kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim")
        kv_rank, rope, nope, value = map(self._size, names)
        if q_rank := self._size("q_lora_rank", 0):
            yield Layer(q_rank, self._hidden)
        yield Layer(heads * (nope + rope), q_rank or self._hidden)
        yield Layer(kv_rank + rope, self._hidden)
        yield Layer(heads * (nope + value), kv_rank)
        yield Layer(self._hidden, heads * value)

    def feed_forward(self) -> Iterator[Layer]:
        width = self._size("intermediate_size", 4 * self._hidden if self.kind in _UNGATED else None)
        experts = self._size("num_experts", 0)
        if not experts or self._size("first_k_dense_replace", 0):
            yield from self._mlp(width)
        if experts:
            expert_width = self._size("moe_intermediate_size", width)
            yield Layer(experts, self._hidden, converts=False)
            yield from self._mlp(expert_width, experts, self._size("num_experts_per_tok"))
            if shared := self._size(
                "shared_expert_intermediate_size", self._size("n_shared_experts", 0) * expert_width
            ):
                yield from self._mlp(shared)

    def _mlp(self, width: int, experts: int = 1, chosen: int = 1) -> Iterator[Layer]:
        own = self._shard(width, "columns of the MLP")
        joined = experts > 1 or self.kind in _ONE_GATE_AND_UP or (self._fused and self.kind not in _UNGATED)
        yield Layer(2 * own if joined else own, self._hidden, experts, chosen, converts=experts == 1)
        yield Layer(self._hidden, own, experts, chosen, converts=experts == 1)

    def head(self) -> Iterator[Layer]:
        if vocabulary := self._size("vocab_size", 0):
            tied = self._values.get("tie_word_embeddings", True)
            yield Layer(cdiv(vocabulary, self._tp), self._hidden, converts=not tied)

    def _size(self, name: str, default: int | None = None) -> int:
        for spelling in (name, *_SPELLINGS.get(name, ())):
            if value := self._values.get(spelling):
                if type(value) is not int or value < 0:
                    raise ValueError(f"{self._path}: {spelling} must be a positive whole number, not {value!r}")
                return value
        if default is None:
            raise ValueError(f"{self._path} states no {name}: record the model's products with TRITONGEMM_RECORD")
        return default

    def _shard(self, size: int, what: str) -> int:
        if size % self._tp:
            raise ValueError(f"the model's {size} {what} cannot be divided among {self._tp} ranks: choose another --tp")
        return size // self._tp
