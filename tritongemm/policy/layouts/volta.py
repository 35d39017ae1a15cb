"""Volta's crosswise layout of an operand in shared memory, and the iterator that fills it.

Pairs are pitch-linear: first the contiguous size, which is K, then the strided one, which is M or N.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.layouts.model import Model, Pair, Run, fits_in_memory
from tritongemm.policy.source import Rule, Source, divides, fits_a_block, spelled

VECTOR_BITS = 64
SHUFFLED_ROWS = 16


@dataclass(frozen=True)
class VoltaCrosswise:
    """`VoltaTensorOpMultiplicandCrosswise`: each 64-bit column of vectors is a line, its rows shuffled in sixteens."""

    element_bits: int
    stride: int

    @property
    def vector(self) -> int:
        return VECTOR_BITS // self.element_bits

    def offset(self, contiguous: int, strided: int) -> int:
        line, within = divmod(contiguous, self.vector)
        block, row = divmod(strided, SHUFFLED_ROWS)
        quad, member = divmod(row, 4)
        # The sixteen rows are transposed as a 4x4 square, then flipped by the line and by the parity of their block.
        slot = block * SHUFFLED_ROWS + 4 * member + (quad ^ (block % 2 * 2) ^ (line // 2 % 4))
        return (line * self.stride + slot) * self.vector + within


@dataclass(frozen=True)
class VoltaCrosswiseIterator(Model):
    """`RegularTileIterator` over that layout, with a `PitchLinearWarpRakedThreadMap`."""

    shape: Pair
    element: str
    threads: int
    warp_thread_arrangement: Pair
    elements_per_access: int = 1

    caption = "the operand's tile, K along the rows"

    @property
    def layout(self) -> VoltaCrosswise:
        return VoltaCrosswise(bits_of(self.element), stride=self.shape[1])

    @property
    def delta(self) -> Pair:
        """What one access by a warp spans."""
        return self.warp_thread_arrangement[0] * self.elements_per_access, self.warp_thread_arrangement[1]

    @property
    def _warps(self) -> Pair:
        """Warps divide the rows first, and K only when there are more warps than rows of accesses."""
        count = self.threads // WARP
        strided = min(count, self.shape[1] // self.delta[1])
        return count // strided, strided

    @property
    def iterations(self) -> Pair:
        contiguous, strided = (self.shape[i] // self.delta[i] // self._warps[i] for i in (0, 1))
        return contiguous, strided

    def initial_offset(self, thread: int) -> Pair:
        warp_row, warp_column = divmod(thread // WARP, self._warps[0])
        row, access = divmod(thread % WARP, self.warp_thread_arrangement[0])
        (across, down), (width, height) = self.iterations, self.delta
        return warp_column * across * width + access * self.elements_per_access, warp_row * down * height + row

    def runs(self) -> Iterator[Run]:
        (across, down), (width, height) = self.iterations, self.delta
        for thread in range(self.threads):
            column, row = self.initial_offset(thread)
            for i, j in product(range(down), range(across)):
                yield Run(thread, row + i * height, column + j * width, self.elements_per_access)

    def _compiles(self) -> Iterator[Rule]:
        lanes = self.warp_thread_arrangement
        yield prod(lanes) == WARP, f"the warp's arrangement must hold {WARP} threads, not {spelled(lanes)}"
        yield divides("a warp of", (WARP,), "the thread count", (self.threads,))
        yield fits_a_block(self.threads)
        yield fits_in_memory(self.shape)
        yield VECTOR_BITS % bits_of(self.element) == 0, f"{self.element} does not pack into {VECTOR_BITS} bits"
        yield divides("a warp's access", self.delta, "the tile", self.shape)
        yield all(self.iterations), f"{self.threads} threads have no iterations in {spelled(self.shape)}: use fewer"

    def _sound(self) -> Iterator[Rule]:
        yield divides("the layout's vector", (self.layout.vector,), "elements per access", (self.elements_per_access,))
        yield divides("the shuffle's rows", (SHUFFLED_ROWS,), "the strided size", self.shape[1:])
        moved = self.threads * prod(self.iterations) * self.elements_per_access
        yield (
            moved == prod(self.shape) and prod(self._warps) * WARP == self.threads,
            f"{self.threads // WARP} warps cannot share {spelled(self.shape)} evenly: change the threads or the tile",
        )

    def accesses(self) -> dict[str, WarpAccess]:
        layout, places = self.layout, [self.initial_offset(lane) for lane in range(WARP)]
        offsets = {
            "store": [layout.offset(*place) for place in places],
            "store without the shuffle": [column * layout.stride + row * layout.vector for column, row in places],
        }
        return {name: WarpAccess.of(each, layout.vector, layout.element_bits) for name, each in offsets.items()}

    @property
    def source(self) -> Source:
        return Source(block_k=self.shape[0], threads=self.threads, arch=70, dtype_a=element_named(self.element))

    def derived(self) -> dict[str, Any]:
        layout, (contiguous, strided) = self.layout, self.shape
        return vars(self) | {
            "element_bits": layout.element_bits,
            "thread_map_iterations": self.iterations,
            "thread_map_delta": self.delta,
            "layout_elements_per_access": layout.vector,
            "pointer_count": min(self.iterations[1], 2),
            "iterations_per_access": self.elements_per_access // layout.vector,
            "contiguous_elements_per_line": 4,
            "fragment_elements": prod(self.iterations) * self.elements_per_access,
            "initial_offset": {thread: self.initial_offset(thread) for thread in range(self.threads)},
            "kblock": contiguous,
            "extent": self.shape,
            "stride": layout.stride,
            "capacity": contiguous * layout.stride,
            "offsets": [[layout.offset(column, row) for column in range(contiguous)] for row in range(strided)],
        }
