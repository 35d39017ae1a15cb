"""Every way to run a problem with the kernels of Hopper's menu, each with its predicted time."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tritongemm.policy import footprint, limits
from tritongemm.policy.config import Config
from tritongemm.policy.copies import copied_bytes, part_bytes
from tritongemm.policy.cost import Demand, Prices, Times, demand_of, spread, times
from tritongemm.policy.flat import CHUNK
from tritongemm.policy.menu import Entry, Menu
from tritongemm.policy.portions import MOST_COPIED, portions_of
from tritongemm.policy.problem import Fusion, Problem, cdiv, next_power_of_2
from tritongemm.policy.target import Target
from tritongemm.policy.units import cut, likely_work

_MOST_WORKSPACE = 2**26
_FEWEST_ROWS_TO_UNPACK = 128
_MOST_SLICED_ROWS = 32
_TALL_GROUP = 16
_CACHED = 2**25  # bytes of an operand that stay in the L2
_FP32_EXTRA = 1.5  # times the operands

_varied = functools.cache(replace)  # a menu's configs have few variants, and each keeps what it has worked out


class Split(NamedTuple):
    split_k: int = 1
    split_tail: bool = False
    cluster: bool = False


class Form(NamedTuple):
    """A menu's entry as it is turned and trimmed for a problem."""

    entry: Entry
    config: Config


class Kernel(NamedTuple):
    """What is compiled once."""

    form: Form
    split_code: tuple[bool, bool]


class Candidate(NamedTuple):
    form: Form
    split: Split
    demand: Demand
    times: Times

    @property
    def config(self) -> Config:
        return replace(self.form.config, **self.split._asdict())

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.form, footprint.split_code(self.form.config, self.split.split_k, self.split.cluster))


def forms(problem: Problem, target: Target, menu: Menu) -> Iterator[Form]:
    precisions = [_precision(problem)]
    if problem.coded:
        unpacks = problem.batch_count * problem.m >= _FEWEST_ROWS_TO_UNPACK and not problem.batch_invariant
        precisions = [f"{problem.coded.bits}-bit codes", *precisions * unpacks]
    for entry in menu.entries:
        if entry.precision in precisions and is_priced(entry.config, problem):
            yield from (Form(entry, config) for config in _fitted(entry.config, problem, target))


def is_priced(config: Config, problem: Problem) -> bool:
    """Sliced kernels lose with more rows, and have not been timed past 64."""
    return not config.slices or problem.m <= _MOST_SLICED_ROWS


def _precision(problem: Problem) -> str:
    """As the menu names it."""
    if problem.a.itemsize == 1:
        return "promoted" if problem.promoted else "8-bit"
    return "16-bit" if problem.a.itemsize == 2 else problem.precision


def _fitted(config: Config, problem: Problem, target: Target) -> Iterator[Config]:
    """A menu's config, turned and trimmed to suit the problem."""
    if problem.batch_invariant:
        # Sums then have one order: that of one instruction, along all of K, in fp32 with one length of step.
        if not config.on_hopper or config.slices or (problem.exact_fp32 and config.block_k != 32):
            return
    elif problem.k <= config.block_k // 2 and not config.slices:
        least = CHUNK if config.flat_b else limits.least_depth(problem)
        config = _varied(config, block_k=max(least, next_power_of_2(problem.k)))
    turned = _varied(config, block_m=config.block_n, block_n=config.block_m, swap=config.on_hopper)
    if config.flat_b or config.slices:
        turns = [turned]
    elif config.on_hopper and problem.a.itemsize == 4:
        turns = [config, turned]  # which operand is copied depends on it
    elif problem.m < problem.n and (len(config.pieces) > 1 or 64 <= config.block_n < min(config.block_m, problem.m)):
        turns = [config, turned]
    else:
        turns = [turned if config.block_n < config.block_m and problem.m < problem.n else config]
    for form in turns:
        if form.block_m >= 128 and problem.m > _TALL_GROUP * form.block_m and problem.bytes_of(problem.b) > _CACHED:
            form = _varied(form, group_m=_TALL_GROUP)  # each group of rows reads all of B from memory
        while form.num_stages > 2 and footprint.shared_bytes(form, problem, target) > target.shared_bytes:
            form = _varied(form, num_stages=form.num_stages - 1)
        if not any(limits.objections(form, problem, target)) and not _copies_into_one_bank(form, problem):
            yield form


def _copies_into_one_bank(config: Config, problem: Problem) -> bool:
    """Triton does so with unaligned fp32 columns in a portable tile of 64 rows, which then takes 2.5 times as long."""
    if problem.dtype != "fp32" or config.on_hopper or config.block_m < 64:
        return False
    return any(each.column_major and each.access_elements == 1 for each in (problem.a, problem.b))


def priced(form: Form, problem: Problem, fusion: Fusion, target: Target, gpu: Prices) -> Iterator[Candidate]:
    """The problem must not be empty."""
    entry, config = form
    copied, room = copied_bytes(config, problem), _MOST_WORKSPACE
    if problem.dtype == "fp32":
        room = min(room, int(_FP32_EXTRA * (problem.bytes_of(problem.a) + problem.bytes_of(problem.b))) - copied)
        if copied > MOST_COPIED and any(
            copied_bytes(config, portion.problem) > MOST_COPIED for portion in portions_of(problem, fusion, config)
        ):
            return
    demand = demand_of(problem, fusion, target, config, copied)._replace(depth=config.block_k / entry.config.block_k)
    tiles, steps = likely_work(config, problem)
    most_parts = room // part_bytes(config)
    for split in _splits(config, problem, target, tiles, steps, most_parts):
        units = cut(tiles, steps, split.split_k, split.split_tail, target.sms)
        if units.parts == split.split_k and (units.stored(split.cluster) <= most_parts or problem.batch_invariant):
            placed = spread(demand, units, split.cluster, target)
            yield Candidate(form, split, placed, times(placed, gpu, entry.prices))


def _splits(config: Config, problem: Problem, target: Target, tiles: int, steps: int, room: int) -> Iterator[Split]:
    """`room` is how many parts the workspace may hold."""
    yield Split()
    if not problem.splittable or steps < 4:
        return

    def even(parts: int) -> int:
        """At most `parts`, of two steps or more, none of them empty."""
        return cdiv(steps, max(cdiv(steps, parts), 2))

    sms = target.sms
    sharing = footprint.residents(config, problem, target) if config.on_hopper else 4
    if tiles < sms * sharing:
        counts = (min(units, room) for units in (sms // 2, sms, sms * sharing))
        for parts in sorted({even(max(units // tiles, 1)) for units in counts} - {1}):
            yield Split(parts)
    elif config.on_hopper and 0 < tiles % sms <= sms // 2:
        for parts in sorted({even(min(sms // (tiles % sms), most)) for most in (2, 4, 8)}):
            yield Split(parts, split_tail=True)
    if config.has_clusters and limits.fits_a_cluster(config, problem):
        for parts in sorted({even(each) for each in (2, 3, 4, 5, 6, 8)}):
            if tiles <= target.clusters_at_once(parts) * sharing:
                yield Split(parts, cluster=True)
