"""The search for the runnable config nearest to a source. What can run is for `limits` alone to say."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import log2

from tritongemm.policy.config import Config, ConfigError, Schedule
from tritongemm.policy.limits import objections
from tritongemm.policy.problem import LINE, Problem, cdiv
from tritongemm.policy.source import Source
from tritongemm.policy.target import Target

SIDES = (8, 16, 32, 64, 128, 256, 512)
WARPS = (1, 2, 4, 8, 16)
MOST_STAGES = 64
LARGEST_FREE_TILE = 128 * 256  # its sums take half an SM's registers; only a tile that the source names may be larger
STREAM_K_PARTS = 2
HOPPER_SCHEDULES: dict[str | None, Schedule] = {
    "cooperative": "cooperative",
    "pingpong": "pingpong",
    "warpspecialized": "cooperative",
}


def _distance(a: int, b: int | None) -> float:
    return abs(log2(a / b)) if b else 0.0


@dataclass(frozen=True)
class Search:
    """It holds on to the tile, then its K, then the schedule, the warps and the stages, in that order.

    The properties are what the source asks for in a config's terms, and None where it asks for nothing.
    """

    source: Source
    problem: Problem
    target: Target

    @cached_property
    def tile(self) -> tuple[int, int]:
        m, n = self.source.block_m, self.source.block_n
        assert m and n
        return (n, m) if self.source.column_major else (m, n)

    @cached_property
    def schedule(self) -> Schedule | None:
        return HOPPER_SCHEDULES.get(self.source.schedule)

    @cached_property
    def warps(self) -> int | None:
        """As many threads as the source has, so that each holds as many sums: one wave of 64 lanes is two warps."""
        threads = self.source.thread_count
        return cdiv(threads, self.target.warp_size) if threads else None

    @cached_property
    def stages(self) -> int | None:
        """CK's prefetched steps wait in registers, beside the one in shared memory."""
        prefetched = self.source.prefetch_stages
        return self.source.stages or (prefetched + 1 if prefetched else None)

    @property
    def split_k(self) -> int:
        return self.source.split_k or (STREAM_K_PARTS if self.source.stream_k else 1)

    @cached_property
    def _warp_specialized(self) -> bool:
        """Whether the source is a kernel for Hopper or later, in which one warp loads for the others."""
        source = self.source
        return bool(self.schedule or source.cluster or (source.arch or 0) >= 90 or source.family == "cublas_nvjet")

    def objection(self, config: Config) -> str | None:
        return next(objections(config, self.problem, self.target), None)

    def nearest(self, portable: bool = False) -> Config:
        schedules: list[Schedule] = ["portable"]
        if not portable:
            hopper: list[Schedule] = ["cooperative", "pingpong"]
            schedules = hopper + schedules if self._warp_specialized else schedules + hopper
        for m, n, k in self._tiles():
            forms = product(schedules, (False, True), WARPS)
            shallow = (Config(m, n, k, warps, 1, schedule, swap=swap) for schedule, swap, warps in forms)
            if runnable := [config for config in map(self._with_stages, shallow) if config]:
                best = min(runnable, key=lambda config: self._cost(config, schedules))
                return self._with_split(replace(best, flat_b=bool(self.source.preshuffle)))
        raise ConfigError(f"no config can run {self.problem} on {self.target.arch}")

    def _tiles(self) -> Iterator[tuple[int, int, int]]:
        """Nearest first; of two that are as near, the smaller."""
        m, n = self.tile
        k = self.source.block_k or (LINE // self.problem.a.itemsize if self._warp_specialized else 32)
        tiles = product(*({side, cdiv(side, 8) * 8, *SIDES} for side in self.tile))
        allowed = (tile for tile in tiles if tile == self.tile or tile[0] * tile[1] <= LARGEST_FREE_TILE)
        depths = sorted({k, *SIDES}, key=lambda depth: (_distance(depth, k), depth))
        for rows, cols in sorted(allowed, key=lambda t: (_distance(t[0], m) + _distance(t[1], n), t[0] * t[1], t)):
            yield from ((rows, cols, depth) for depth in depths)

    def _with_stages(self, config: Config) -> Config | None:
        """With the stages asked for, or else the most below them that fit. If two cannot run, more cannot either."""
        two = replace(config, num_stages=2)
        if self.objection(two):
            return None if self.objection(config) else config
        usual = 8 if config.schedule != "portable" else 2 if self.target.is_amd else 3
        deeper = (replace(config, num_stages=count) for count in range(min(self.stages or usual, MOST_STAGES), 0, -1))
        return next((each for each in deeper if not self.objection(each)), two)

    def _cost(self, config: Config, schedules: list[Schedule]) -> tuple[float, ...]:
        """What the source states comes first. The rest goes by the custom of its kind of kernel."""
        large = config.block_m * config.block_n > 128 * 128
        usual_threads = 256 if large or self.source.schedule == "cooperative" else 128
        return (
            self.schedule not in (None, config.schedule),
            _distance(config.num_warps, self.warps),
            _distance(config.num_stages, self.stages),
            schedules.index(config.schedule),
            _distance(config.num_warps * self.target.warp_size, usual_threads),
            config.swap,
        )

    def _with_split(self, config: Config) -> Config:
        tail = bool(self.source.stream_k)
        splits = (replace(config, split_k=parts, split_tail=tail) for parts in range(self.split_k, 1, -1))
        return next((each for each in splits if not self.objection(each)), config)

    def portable_neighbours(self) -> list[Config]:
        """The nearest portable config, then those that differ from it by one step in one setting."""
        base = self.nearest(portable=True)
        steps = [{"num_stages": base.num_stages + step} for step in (-1, 1) if base.num_stages + step]
        for name in ("block_m", "block_n", "block_k", "num_warps"):
            steps += [{name: size} for size in (getattr(base, name) // 2, getattr(base, name) * 2) if size]
        largest = max(LARGEST_FREE_TILE, base.block_m * base.block_n)
        others = (replace(base, **step) for step in steps)  # type: ignore[arg-type]
        return [base, *(each for each in others if each.block_m * each.block_n <= largest and not self.objection(each))]
