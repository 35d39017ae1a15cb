"""One decode step of a Llama model in plain torch, with its seven linear layers to a block as Hugging Face has them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROPE_BASE = 500_000.0
DTYPE = torch.bfloat16


class Block(nn.Module):
    def __init__(self, hidden: int, inner: int, kv_heads: int, head_dim: int) -> None:
        super().__init__()
        self.kv_heads, self.head_dim = kv_heads, head_dim
        self.attention_norm, self.mlp_norm = nn.RMSNorm(hidden, 1e-5), nn.RMSNorm(hidden, 1e-5)
        self.q, self.o = (nn.Linear(hidden, hidden, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(hidden, kv_heads * head_dim, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(hidden, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, x: Tensor, cache: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """The query heads that share a key head are given to attention as its rows."""
        normed = self.attention_norm(x)
        q, k, v = (layer(normed).view(len(x), self.kv_heads, -1, self.head_dim) for layer in (self.q, self.k, self.v))
        q, k = (torch.addcmul(each * cos, each.roll(self.head_dim // 2, -1), sin) for each in (q, k))
        keys, values = cache
        keys[:, :, -1:], values[:, :, -1:] = k, v
        x = x + self.o(F.scaled_dot_product_attention(q, keys, values).reshape(x.shape))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden, self.kv_heads = config["hidden_size"], config["num_key_value_heads"]
        self.head_dim = hidden // config["num_attention_heads"]
        self.embedding = nn.Embedding(config["vocab_size"], hidden)
        self.blocks = nn.ModuleList(
            Block(hidden, config["intermediate_size"], self.kv_heads, self.head_dim)
            for _ in range(config["num_hidden_layers"])
        )
        self.norm = nn.RMSNorm(hidden, 1e-5)
        self.head = nn.Linear(hidden, config["vocab_size"], bias=False)

    @classmethod
    def random(cls, config: dict[str, Any], device: torch.device) -> "Llama":
        """The same weights each time, made where they are used."""
        with torch.device("meta"):
            model = cls(config).to(DTYPE)
        torch.manual_seed(0)
        for weight in model.to_empty(device=device).requires_grad_(False).parameters():
            weight.normal_(std=0.02) if weight.dim() > 1 else weight.fill_(1)
        return model

    def inputs(self, batch: int, context: int) -> tuple[Tensor, ...]:
        """A token for each sequence, the cache whose last place it takes, and the rotation for that place."""
        table, half = self.embedding.weight, self.head_dim // 2
        tokens = torch.randint(len(table), (batch,), device=table.device)
        caches = table.new_empty(len(self.blocks), 2, batch, self.kv_heads, context, self.head_dim).normal_()
        angles = (context - 1) * ROPE_BASE ** (-torch.arange(half, device=table.device) / half)
        return tokens, caches, angles.cos().repeat(2).to(DTYPE), torch.cat((-angles.sin(), angles.sin())).to(DTYPE)

    def forward(self, tokens: Tensor, caches: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache, cos, sin)
        return self.head(self.norm(x))
