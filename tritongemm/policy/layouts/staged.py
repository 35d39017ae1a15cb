"""Our own staged epilogue in the models' terms: the tile iterator's stores, then the thread map's loads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.layouts.model import Drawable, Run, all_hold, best_padding
from tritongemm.policy.layouts.thread_map import OutputThreadMap
from tritongemm.policy.layouts.tile_iterator import PAIR, fragment_store


@dataclass(frozen=True)
class StagedBand(Drawable):
    """Rows of the output tile on their way through padded shared memory. All the sizes are powers of two.

    `widest` is how many neighbours the output lets one access take. A `transposed` band holds swapped accumulators.
    """

    rows: int
    cols: int
    warps: int
    bits: int
    widest: int
    transposed: bool

    @cached_property
    def thread_map(self) -> OutputThreadMap:
        """The map with the widest access that still gives every thread elements of its own."""
        warps = min(self.warps, self.rows, self.rows * self.cols // WARP)
        widths = (self.widest >> shift for shift in range(self.widest.bit_length()))
        maps = (OutputThreadMap(self.rows, self.cols, warps, elements, self.bits) for elements in widths)
        return next(each for each in maps if all_hold(chain(each.compiles(), each.covers())))

    @cached_property
    def padding(self) -> int:
        """Only multiples of the longest access are tried, so that every access stays aligned."""
        return best_padding(max(self.thread_map.elements, PAIR), self.passes)

    def _store(self, padding: int) -> WarpAccess:
        return fragment_store(self.cols + padding, self.bits, self.transposed)

    def passes(self, padding: int) -> int:
        """The passes of shared memory that it takes to store the whole band and to load it again."""
        size = self.rows * self.cols * self.bits // 8
        accesses = self._store(padding), self.thread_map.load(padding)
        return sum(size // (WARP * access.width) * access.passes for access in accesses)

    @property
    def caption(self) -> str:
        return f"a band of the output tile in the staged epilogue, padded by {self.padding}"

    def runs(self) -> Iterator[Run]:
        """The lanes follow the thread map. The warps take the rows in turn, as in Gluon's `BlockedLayout`."""
        warps, height = self.thread_map.warps, self.thread_map.access_rows
        for run in self.thread_map.runs():
            yield run._replace(thread=run.row // height % warps * WARP + run.thread % WARP)

    def accesses(self) -> dict[str, WarpAccess]:
        return {
            "store": self._store(self.padding),
            "load": self.thread_map.load(self.padding),
            "store without padding": self._store(0),
        }
