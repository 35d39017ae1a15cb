"""The first CUTLASS epilogue: even and odd threads store to two long rows, which a skew keeps in different banks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.layouts.model import MAY_BE_ZERO, Model, Run, Triple, all_hold, fits_in_memory, padding_remark
from tritongemm.policy.source import Rule, Source, divides, fits_a_block, spelled


@dataclass(frozen=True)
class GemmSharedStoreIteratorDTraits(Model):
    """Its shapes are CUTLASS 1's depth, height and width, which here mean K, N and M."""

    element: str
    output_tile: Triple
    warps: Triple
    threads_per_warp: Triple
    scalars_per_sts: int
    skew: int = field(default=0, metadata=MAY_BE_ZERO)

    caption = "the two staging rows"

    @property
    def threads(self) -> int:
        return prod(self.warps) * WARP

    @property
    def _threads_along_m(self) -> int:
        return self.warps[2] * self.threads_per_warp[2]

    @property
    def scalars_per_thread(self) -> int:
        return self.output_tile[2] // self._threads_along_m

    @property
    def scalars_per_row(self) -> int:
        return self.threads // 2 * self.scalars_per_thread + self.skew

    @property
    def iterations(self) -> int:
        return self.scalars_per_thread // self.scalars_per_sts

    @property
    def delta(self) -> int:
        return self._threads_along_m * self.scalars_per_sts

    def _place(self, thread: int) -> tuple[int, int]:
        warp_n, warp_m = divmod(thread // WARP, self.warps[2])
        along_m = warp_m * self.threads_per_warp[2] + thread // 2 % 8
        along_n = warp_n * (self.threads_per_warp[1] // 2) + thread // 16 % 2
        return thread % 2, along_n * self.output_tile[2] + along_m * self.scalars_per_sts

    def thread_offset(self, thread: int) -> int:
        row, column = self._place(thread)
        return row * self.scalars_per_row + column

    def runs(self) -> Iterator[Run]:
        delta, iterations = self.delta, self.iterations
        for thread in range(self.threads):
            row, column = self._place(thread)
            yield from (Run(thread, row, column + i * delta, self.scalars_per_sts) for i in range(iterations))

    def _compiles(self) -> Iterator[Rule]:
        yield fits_a_block(self.threads)
        yield fits_in_memory((2, self.scalars_per_row))

    def _sound(self) -> Iterator[Rule]:
        yield divides("one store by all threads", (self.delta,), "the tile's M", self.output_tile[2:])
        yield divides("scalars per store", (self.scalars_per_sts,), "the skew", (self.skew,))
        starts = [run.row * self.scalars_per_row + run.column for run in self.runs()]
        yield (
            prod(self.threads_per_warp) == WARP
            and len(set(starts)) == len(starts)
            and max(starts) + self.scalars_per_sts <= 2 * self.scalars_per_row,
            "its stores overlap or leave the tile, because the offsets assume 1x4x8 threads per warp and not "
            f"{spelled(self.threads_per_warp)}",
        )

    def _store(self, skew: int) -> WarpAccess:
        offsets = map(replace(self, skew=skew).thread_offset, range(WARP))
        return WarpAccess.of(offsets, self.scalars_per_sts, bits_of(self.element))

    def accesses(self) -> dict[str, WarpAccess]:
        return {"store": self._store(self.skew), "store without skew": self._store(0)}

    @property
    def source(self) -> Source:
        k, n, m = self.output_tile
        remark = padding_remark("skew", self.skew, self.scalars_per_sts, self._store)
        return Source(m, n, k, warps=self.warps[::-1], dtype_out=element_named(self.element), remarks=(remark,))

    def derived(self) -> dict[str, Any]:
        return vars(self) | {
            "scalar": element_named(self.element),
            "scalar_bits": bits_of(self.element),
            "scalars_per_thread": self.scalars_per_thread,
            "threads": self.threads,
            "scalars_per_row": self.scalars_per_row,
            "tile": (1, 2, self.scalars_per_row // self.scalars_per_sts, self.scalars_per_sts),
            "iterations": (1, 1, self.iterations, 1),
            "delta": (0, 0, self.delta, 1),
            "thread_offset": {thread: self.thread_offset(thread) for thread in range(self.threads)},
            "stores_disjoint_and_in_tile": all_hold(self._sound()),
        }
