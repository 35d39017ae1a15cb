"""How a warp's accumulator fragments go to a padded tile in shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.layouts.model import MAY_BE_ZERO, Model, Pair, Run, Triple, padding_remark
from tritongemm.policy.problem import cdiv
from tritongemm.policy.source import Rule, Source, divides

QUAD = 4  # lanes along a row of a fragment
PAIR = 2  # neighbours that a lane holds
ROWS = WARP // QUAD
COLUMNS = QUAD * PAIR
PADDING = COLUMNS


def fragment_place(lane: int) -> Pair:
    """The row and column of a lane's pair in an 8x8 fragment. `mma` and `wgmma` agree on it."""
    return lane // QUAD, lane % QUAD * PAIR


def fragment_store(pitch: int, bits: int, transposed: bool = False) -> WarpAccess:
    """A warp's store of one fragment. Transposed, a lane's pair falls in two rows and takes two such stores."""
    places = map(fragment_place, range(WARP))
    if transposed:
        return WarpAccess.of((column * pitch + row for row, column in places), 1, bits)
    return WarpAccess.of((row * pitch + column for row, column in places), PAIR, bits)


@dataclass(frozen=True)
class TileIteratorTensorOp(Model):
    """The row-major iterator. It stores eight rows of the warp's tile at a time.

    `stride` and `tile_offset` place that tile in a larger one, which several warps share.
    """

    warp: Triple
    operator: Triple
    element: str
    stride: int | None = None
    tile_offset: Pair = field(default=(0, 0), metadata=MAY_BE_ZERO)

    caption = "eight rows of a warp's tile"

    @property
    def operator_count(self) -> Pair:
        return cdiv(self.warp[0], self.operator[0]), cdiv(self.warp[1], self.operator[1])

    @property
    def pitch(self) -> int:
        return self.stride or self.warp[1] + PADDING

    def _compiles(self) -> Iterator[Rule]:
        yield self.operator[0] >= ROWS, f"the instruction needs at least {ROWS} rows, not {self.operator[0]}"

    def _sound(self) -> Iterator[Rule]:
        yield (
            self.operator[1] == COLUMNS,
            f"its store assumes an instruction N of {COLUMNS}, not {self.operator[1]}: use a shape such as 16x8x16",
        )
        yield divides("a step's rows", (ROWS,), "the instruction's M", self.operator[:1])
        stored = self.operator_count[1] * COLUMNS
        yield stored <= self.pitch, f"a row takes {stored} elements and the stride is {self.pitch}: widen the stride"

    def runs(self) -> Iterator[Run]:
        top, left = self.tile_offset[0] * ROWS, self.tile_offset[1] * self.warp[1]
        for lane in range(WARP):
            row, column = fragment_place(lane)
            yield from (Run(lane, top + row, left + column + n * COLUMNS, PAIR) for n in range(self.operator_count[1]))

    def _store(self, padding: int) -> WarpAccess:
        return fragment_store(self.warp[1] + padding, bits_of(self.element))

    def accesses(self) -> dict[str, WarpAccess]:
        return {"store": self._store(self.pitch - self.warp[1]), "store without padding": self._store(0)}

    @property
    def source(self) -> Source:
        remark = padding_remark("padding", self.pitch - self.warp[1], PAIR, self._store)
        dtype = element_named(self.element)
        return Source(warp_tile=self.warp, instruction=self.operator, dtype_acc=dtype, remarks=(remark,))

    def derived(self) -> dict[str, Any]:
        per_instruction = self.operator[0] // ROWS
        iterations = self.operator_count[0] * per_instruction
        lane_offsets: list[list[int]] = [[] for _ in range(WARP)]
        for run in self.runs():
            lane_offsets[run.thread] += (run.row * self.pitch + run.column + i for i in range(run.length))
        return vars(self) | {
            "element": element_named(self.element),
            "element_bits": bits_of(self.element),
            "shape": (ROWS, self.warp[1]),
            "padding": (0, PADDING),
            "fragment_elements": self.operator_count[1] * PAIR,
            "iterations": iterations,
            "policy": {
                "operator_count": self.operator_count,
                "elements_per_access": PAIR,
                "rows_per_iteration": ROWS,
                "divisible": self.warp[0] % self.operator[0] == 0 and self.warp[1] % self.operator[1] == 0,
                "iterations_per_instruction": per_instruction,
                "accumulator_row_stride": PAIR,
                "accumulator_column_stride": PAIR * iterations,
            },
            "lanes_in_quad": QUAD,
            "stride": self.pitch,
            "lane_offsets": lane_offsets,
        }
