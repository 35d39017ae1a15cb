"""ck_tile's flatmm: A passes through shared memory, and B is stored in the order in which the waves consume it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from tritongemm.policy.layouts.banks import WarpAccess
from tritongemm.policy.layouts.model import Model, Run, Triple, fits_in_memory
from tritongemm.policy.problem import WIDEST_ACCESS
from tritongemm.policy.source import Rule, Source, divides, enforce, fits_a_block

WAVE = 64


@dataclass(frozen=True)
class FlatOrder:
    """The preshuffle of a row-major W[N, K]: by tiles of `n_tile` rows, then by runs of `k_run`, then by row."""

    n_tile: int
    k_run: int

    @classmethod
    def of_aiter(cls, element_bytes: int, n_tile: int = 16) -> "FlatOrder":
        return cls(n_tile, WIDEST_ACCESS // element_bytes)

    @classmethod
    def of_ck_tile(cls, warp_tile: Triple, element_bytes: int | None = None) -> "FlatOrder":
        """A run is one lane's share of the instruction. `shuffle_b_v0` cuts it to 16 bytes: give `element_bytes`."""
        _, n, k = warp_tile
        run = k * n // WAVE
        return cls(n, min(run, cls.of_aiter(element_bytes).k_run) if element_bytes else run)

    def source_index(self, n: int, k: int) -> list[int]:
        """For each place in the flat order, the index in `W.flat` of the element that belongs there."""
        enforce("cannot preshuffle", [divides("the flat tile", (self.n_tile, self.k_run), "the weight", (n, k))])
        order = product(range(0, n, self.n_tile), range(0, k, self.k_run), range(self.n_tile), range(self.k_run))
        return [(top + row) * k + left + column for top, left, row, column in order]


@dataclass(frozen=True)
class TileFlatmmShape(Model):
    """The shape of `BlockFlatmmASmemBSmemCRegV1`. Its `warp_tile` is the instruction's shape."""

    block_tile: Triple
    block_warps: Triple
    warp_tile: Triple

    caption = "the block's tile of B, K along the rows"
    warp_size = WAVE

    @property
    def order(self) -> FlatOrder:
        return FlatOrder.of_ck_tile(self.warp_tile)

    @property
    def _step(self) -> list[int]:
        return [count * size for count, size in zip(self.block_warps, self.warp_tile, strict=True)]

    def _compiles(self) -> Iterator[Rule]:
        _, n, k = self.warp_tile
        yield n in (16, 32), f"a flat B needs a warp tile whose N is 16 or 32, not {n}"
        yield divides("the lanes along K", (WAVE // n,), "the warp tile's K", (k,))
        yield fits_a_block(WAVE * prod(self.block_warps))
        yield fits_in_memory(self.block_tile[1:])

    def _sound(self) -> Iterator[Rule]:
        yield divides("warps times warp tile", self._step, "the block tile", self.block_tile)

    def runs(self) -> Iterator[Run]:
        """Of the waves that hold the same part of B, the first."""
        n_tile, k_run = self.order.n_tile, self.order.k_run
        for n, k in product(range(self.block_tile[1]), range(0, self.block_tile[2], k_run)):
            wave, lane = n // n_tile % self.block_warps[1], (k // k_run * n_tile + n % n_tile) % WAVE
            yield Run(wave * WAVE + lane, n, k, k_run)

    def accesses(self) -> dict[str, WarpAccess]:
        """None: B goes straight to registers."""
        return {}

    @property
    def source(self) -> Source:
        warps, instruction = self.block_warps, self.warp_tile
        return Source(*self.block_tile, "ck_tile_shape", warps=warps, instruction=instruction, preshuffle=True)

    def derived(self) -> dict[str, Any]:
        _, n, k = self.block_tile
        return vars(self) | {
            "threads": WAVE * prod(self.block_warps),
            "iterations_per_warp": [size // step for size, step in zip(self.block_tile, self._step, strict=True)],
            "n": n,
            "k": k,
            **vars(self.order),
            "source_index": self.order.source_index(n, k),
        }
