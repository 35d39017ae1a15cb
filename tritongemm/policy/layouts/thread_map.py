"""Which thread writes which element of the output: CUTLASS's optimal output thread map, and its WMMA default."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.layouts.model import Model, Run, Triple, all_hold, fits_in_memory
from tritongemm.policy.source import Rule, Source, divides, fits_a_block

PREFERRED_BYTES = 256  # that a warp should write along one row


@dataclass(frozen=True)
class OutputThreadMap:
    """`OutputTileOptimalThreadMap` for one band of `rows` x `columns`, which `warps` warps share.

    Each warp takes its share of the rows. Its lanes form a grid, `access_width` wide and `access_rows` high, that
    steps across and down them.
    """

    rows: int
    columns: int
    warps: int
    elements: int
    bits: int

    @property
    def two_dimensional(self) -> bool:
        """With a row or less for each warp, CUTLASS lays the whole warp along the row."""
        return self.rows > self.warps

    @property
    def _preferred_width(self) -> int:
        return PREFERRED_BYTES // (self.elements * self.bits // 8)

    @property
    def _grid(self) -> tuple[int, int]:
        if not self.two_dimensional:
            return 1, WARP
        share = self.rows // self.warps
        if WARP // self._preferred_width > share:
            return share, WARP // share
        width = min(self.columns // self.elements, WARP, self._preferred_width)
        return min(self.rows, WARP // width), width

    @property
    def access_rows(self) -> int:
        return self._grid[0]

    @property
    def access_width(self) -> int:
        return self._grid[1]

    @property
    def column_step(self) -> int:
        return self.access_width * self.elements

    @property
    def row_iterations(self) -> int:
        return self.rows // self.warps // self.access_rows if self.two_dimensional else 1

    @property
    def column_iterations(self) -> int:
        return self.columns // self.column_step

    def compiles(self) -> Iterator[Rule]:
        if not self.two_dimensional:
            return
        fewer = "use fewer elements per access"
        yield (
            8 <= self.elements * self.bits < 8 * (PREFERRED_BYTES + 1),
            f"division by zero: an access must hold 1 to {PREFERRED_BYTES} bytes, not {self.elements * self.bits} bits",
        )
        yield (
            self.elements <= self.columns,
            f"division by zero: an access of {self.elements} elements is wider than {self.columns} columns: {fewer}",
        )
        yield (
            self.column_iterations > 0,
            f"no column iterations: a warp spans {self.column_step} columns and the tile has {self.columns}: {fewer}",
        )
        yield (
            self.row_iterations > 0,
            f"no row iterations: a warp spans {self.access_rows} rows and owns {self.rows // self.warps}: {fewer}",
        )

    def covers(self) -> Iterator[Rule]:
        """Together these mean that each element is written exactly once."""
        yield (
            self.access_width * self.access_rows == WARP,
            f"{self.access_rows} rows of {self.access_width} lanes are not a warp of {WARP}, so the other lanes write "
            "where they should not: change the tile's N or the elements per access",
        )
        yield (
            self.columns % self.column_step == 0,
            f"a warp writes {self.column_step} columns at a time, which does not divide the tile's {self.columns}: "
            "change the tile's N or the elements per access",
        )
        written = self.warps * self.row_iterations * self.access_rows
        yield (
            written == self.rows,
            f"{self.warps} warps write {written} rows of a band of {self.rows}: use a number of warps that divides it",
        )

    def initial_offset(self, thread: int) -> tuple[int, int]:
        warp, lane = divmod(thread, WARP)
        row, access = divmod(lane, self.access_width)
        return warp * self.row_iterations * self.access_rows + row, access * self.elements

    def runs(self) -> Iterator[Run]:
        steps = list(product(range(self.row_iterations), range(self.column_iterations)))
        down, across = self.access_rows, self.column_step
        for thread in range(self.warps * WARP):
            row, column = self.initial_offset(thread)
            yield from (Run(thread, row + i * down, column + j * across, self.elements) for i, j in steps)

    def load(self, padding: int) -> WarpAccess:
        """A warp's read of the band from shared memory, where `padding` elements follow each row."""
        places = map(self.initial_offset, range(WARP))
        offsets = (row * (self.columns + padding) + column for row, column in places)
        return WarpAccess.of(offsets, self.elements, self.bits)


@dataclass(frozen=True)
class DefaultThreadMapWmmaTensorOp(Model):
    """The tile leaves in steps. In each, every row of warps gives one band, as high as the instruction."""

    threadblock: Triple
    warp: Triple
    instruction: Triple
    partitions_k: int
    element: str
    elements_per_access: int

    caption = "the output tile"

    @property
    def warp_count(self) -> Triple:
        return self.threadblock[0] // self.warp[0], self.threadblock[1] // self.warp[1], self.partitions_k

    @property
    def threads(self) -> int:
        return WARP * prod(self.warp_count)

    @property
    def steps(self) -> int:
        return self.warp[0] // self.instruction[0]

    @property
    def band(self) -> OutputThreadMap:
        rows, columns, warps = self.instruction[0], self.threadblock[1], prod(self.warp_count[1:])
        return OutputThreadMap(rows, columns, warps, self.elements_per_access, bits_of(self.element))

    def _compiles(self) -> Iterator[Rule]:
        yield divides("the warp tile", self.warp[:2], "the block tile", self.threadblock[:2])
        yield fits_a_block(self.threads)
        yield fits_in_memory(self.threadblock[:2])
        yield from self.band.compiles()

    def _sound(self) -> Iterator[Rule]:
        yield divides("the instruction's M", self.instruction[:1], "the warp tile's M", self.warp[:1])
        yield from self.band.covers()

    def initial_offset(self, thread: int) -> tuple[int, int]:
        band = self.band
        group, member = divmod(thread, band.warps * WARP)
        row, column = band.initial_offset(member)
        return group * self.steps * band.rows + row, column

    def runs(self) -> Iterator[Run]:
        band = self.band
        for group, step, run in product(range(self.warp_count[0]), range(self.steps), band.runs()):
            first_thread, first_row = group * band.warps * WARP, (group * self.steps + step) * band.rows
            yield Run(first_thread + run.thread, first_row + run.row, run.column, run.length)

    def accesses(self) -> dict[str, WarpAccess]:
        return {"load from unpadded rows": self.band.load(padding=0)}

    @property
    def source(self) -> Source:
        return Source(
            *self.threadblock,
            warp_tile=self.warp,
            warps=self.warp_count,
            instruction=self.instruction,
            op_class="wmma_tensorop",
            dtype_out=element_named(self.element),
            remarks=("the thread map is worked out anew for each output, whose alignment sets the access's width",),
        )

    def derived(self) -> dict[str, Any]:
        def output_tile_shape(column: int, row: int, group: int = 1, tile: int = 1) -> dict[str, int]:
            return {"column": column, "row": row, "group": group, "cluster": 1, "tile": tile}

        band = self.band
        return vars(self) | {
            "element_bits": band.bits,
            "valid": True,
            "threads": self.threads,
            "warp_count": self.warp_count,
            "shape": output_tile_shape(band.columns, band.rows, group=self.warp_count[0]),
            "count": output_tile_shape(1, self.steps, tile=self.steps),
            "iterations": output_tile_shape(band.column_iterations, band.row_iterations),
            "delta": output_tile_shape(band.column_step, band.access_rows),
            "access_width": band.access_width,
            "access_rows": band.access_rows,
            "row_arrangement": "2d" if band.two_dimensional else "1d",
            "initial_offset": {thread: self.initial_offset(thread) for thread in range(self.threads)},
            "covers_tile_exactly_once": all_hold(self._sound()),
        }
