"""A tiling as CUTLASS, cuBLAS or CK describes it, before any translation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from math import prod
from typing import Any, NamedTuple

from tritongemm.policy.elements import bits_of, element_named

Sizes = tuple[int, ...]
Rule = tuple[bool, str]  # whether it holds, and what to say if it does not

MOST_THREADS = 1024
LARGEST = 4096  # of any size in a tiling
WGMMA_ROWS = 64
SCHEDULES = ("cooperative", "pingpong", "warpspecialized", "1sm", "2sm", "intrawave", "interwave", "default")
_MAY_BE_ZERO = ("stages", "cluster", "prefetch_stages")  # which stands for automatic
_RANKS = {"warps": (3,), "warpgroups": (3,), "warp_tile": (3,), "instruction": (2, 3), "wave_map": (2,)}


class DescriptorError(ValueError):
    """Text that names no tiling, or a tiling that its own library rejects or gets wrong."""


class GemmShape(NamedTuple):
    m: int
    n: int
    k: int


def spelled(sizes: Iterable[object]) -> str:
    return "x".join(map(str, sizes))


def enforce(subject: str, rules: Iterable[Rule]) -> None:
    """Refuse `subject` at its first broken rule, so a rule may rely on those before it."""
    for holds, reason in rules:
        if not holds:
            raise DescriptorError(f"{subject}: {reason}")


def in_range(name: str, value: Any, least: int = 1) -> Rule:
    numbers = value if isinstance(value, tuple) else (value,)
    holds = all(type(number) is int and least <= number <= LARGEST for number in numbers)
    return holds, f"{name} takes whole numbers from {least} to {LARGEST}, not {value!r}"


def is_element(spelling: str) -> Rule:
    return bits_of(str(spelling)) > 0, f"unknown element type {spelling!r}: use one such as half_t, float or int8_t"


def divides(part_name: str, part: Sequence[int], whole_name: str, whole: Sequence[int | None]) -> Rule:
    """Sizes that either side lacks are passed over."""
    known = [size for size in whole if size]
    holds = all(size % step == 0 for step, size in zip(part, known, strict=False))
    return holds, f"{part_name} {spelled(part)} does not divide {whole_name} {spelled(known)}: make it a multiple"


def fits_a_block(threads: int) -> Rule:
    return (
        threads <= MOST_THREADS,
        f"it takes {threads} threads and a block has at most {MOST_THREADS}: use fewer warps",
    )


@dataclass(frozen=True)
class Source:
    """What a descriptor says. Whatever it does not say is None. Shapes are in the order M, N, K.

    Attributes:
        family: the grammar. It tells the width of a warp, and whether the kernel is one of cuBLAS's column-major ones.
        stages: 0 is automatic.
        warps, warpgroups: how many lie along each side of the tile. On AMD they are waves of 64 lanes.
        warp_tile: the part of the tile that one warp computes.
        instruction: the tensor-core instruction's shape, which CK calls the wave tile or warp tile.
        wave_map: how often a wave repeats the instruction along M and N.
        cluster: zeros are chosen at run time.
        preshuffle: B is stored flat, in the order in which it is consumed.
        problem: the sizes of the product, where the text gives them.
        remarks: what the reader had to pass over. They become notes.
    """

    block_m: int | None = None
    block_n: int | None = None
    block_k: int | None = None
    family: str = "cpp_gemmshape"
    stages: int | None = None
    warps: Sizes | None = None
    warpgroups: Sizes | None = None
    threads: int | None = None
    warp_tile: Sizes | None = None
    instruction: Sizes | None = None
    wave_map: Sizes | None = None
    cluster: Sizes | None = None
    split_k: int | None = None
    stream_k: bool | None = None
    schedule: str | None = None
    pipeline: str | None = None
    prefetch_stages: int | None = None
    blocks_per_cu: int | None = None
    preshuffle: bool | None = None
    arch: int | None = None
    op_class: str | None = None
    layout: str | None = None
    alignment: int | None = None
    dtype_a: str | None = None
    dtype_b: str | None = None
    dtype_acc: str | None = None
    dtype_c: str | None = None
    dtype_out: str | None = None
    problem: Sizes | None = None
    remarks: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name, value in self.stated().items():
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
            elif name.startswith("dtype"):
                object.__setattr__(self, name, element_named(value) or value)

    def stated(self) -> dict[str, Any]:
        """The attributes that the text gives."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def has_tile(self) -> bool:
        return self.block_m is not None and self.block_n is not None

    @property
    def column_major(self) -> bool:
        return "cublas" in self.family

    @property
    def warp_size(self) -> int:
        return 64 if self.family.startswith(("ck", "aiter")) else 32

    @property
    def thread_count(self) -> int | None:
        """The threads that share a tile, wherever the text states or implies them."""
        if self.threads:
            return self.threads
        if self.warps:
            return prod(self.warps) * self.warp_size
        if self.warpgroups:
            return prod(self.warpgroups) * 4 * self.warp_size
        if self.warp_tile and self.has_tile:
            return self._times_in_tile(self.warp_tile) * self.warp_size
        return None

    @property
    def _tile(self) -> tuple[int | None, ...]:
        return self.block_m, self.block_n, self.block_k

    def _times_in_tile(self, part: Sequence[int]) -> int:
        return prod(size // step for size, step in zip(self._tile, part, strict=False) if size)

    def check(self) -> None:
        """Refuse a tiling that its library would reject, or that would miss or repeat elements."""
        enforce("not a valid tiling", self._ranges())
        enforce("not a valid tiling", self._rules())

    def _ranges(self) -> Iterator[Rule]:
        yield self.schedule in (None, *SCHEDULES), f"schedule is one of {', '.join(SCHEDULES)}, not {self.schedule!r}"
        for name, value in self.stated().items():
            if name.startswith("dtype") and value != "void":
                yield is_element(value)
            if name in ("block_m", "block_n", "block_k", "threads", "split_k", *_MAY_BE_ZERO, *_RANKS):
                yield in_range(name, value, least=0 if name in _MAY_BE_ZERO else 1)
            if name in _RANKS:
                ranks = _RANKS[name]
                yield isinstance(value, tuple) and len(value) in ranks, f"{name} takes {ranks[-1]} sizes, not {value}"

    def _rules(self) -> Iterator[Rule]:
        # Hopper's and Blackwell's instructions belong to several warps, or even to two blocks.
        per_warp = self.instruction and (self.instruction[0] < WGMMA_ROWS or self.warp_size == 64)
        instruction = self.instruction if per_warp else None
        if self.warp_tile:
            yield divides("the warp tile", self.warp_tile, "the block tile", self._tile)
        if instruction and self.warp_tile:
            yield divides("the instruction", instruction, "the warp tile", self.warp_tile)
        elif instruction and self.warps:
            step = [size * count for size, count in zip(instruction, self.warps, strict=False)]
            yield divides("warps times instruction", step, "the block tile", self._tile)
        elif instruction and self.wave_map:
            step = [size * count for size, count in zip(instruction, self.wave_map, strict=False)]
            yield divides("a wave's tile", step, "the block tile", self._tile)
            waves = self._times_in_tile(step)
            yield (
                self.threads in (None, 64 * waves, 32 * waves),
                f"the tile takes {waves} waves of {spelled(step)}, so {64 * waves} threads, not {self.threads}",
            )
        elif instruction:
            yield divides("the instruction", instruction, "the block tile", self._tile)
        if self.warps:
            yield divides("the arrangement of warps", self.warps, "the block tile", self._tile)
        yield fits_a_block(self.thread_count or 0)
        if self.cluster:
            yield prod(self.cluster) <= 16, f"a cluster has at most 16 blocks, not {spelled(self.cluster)}"
        if self.family in ("cutlass3", "cpp_cute") and self.arch in (None, 90) and self.block_m:
            on_hopper = self.arch == 90 or self.schedule in ("cooperative", "pingpong", "warpspecialized")
            rows = WGMMA_ROWS * (2 if self.schedule == "cooperative" else 1)
            yield (
                not on_hopper or self.block_m % rows == 0,
                f"CUTLASS's {self.schedule or 'sm90'} schedule needs an M tile that is a multiple of {rows}, "
                f"not {self.block_m}",
            )
