"""Which configs a GPU can run, and why not the others."""

from collections.abc import Iterator

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Problem
from tritongemm.policy.staging import staging_bytes
from tritongemm.policy.target import Target

BARRIER_BYTES = 1024  # the Hopper mainloop's barriers, and the arguments that its warps share
LARGEST_CLUSTER = 8
TMA_BATCH_DIMS = 3  # a tensor map has five dimensions


def shared_bytes(config: Config, problem: Problem, target: Target) -> int:
    """The shared memory that a config needs. For the portable mainloop the compiler has the last word."""
    stage = (config.block_m + config.block_n) * config.block_k * problem.a.itemsize
    if config.schedule != "portable":
        return config.num_stages * stage + staging_bytes(config, problem.out) + BARRIER_BYTES
    # Where the tensor cores read from registers, one stage is held there.
    return stage * (config.num_stages if target.arch in ("sm90", "sm100") else max(config.num_stages - 1, 1))


def objections(config: Config, problem: Problem, target: Target) -> Iterator[str]:
    """Each reason why `config` cannot run `problem` on `target`."""
    rules = _portable_rules if config.schedule == "portable" else _hopper_rules
    checked = (*rules(config, problem, target), *_cluster_rules(config, problem))
    broken = [reason for holds, reason in checked if not holds]
    yield from broken
    if not broken and (needed := shared_bytes(config, problem, target)) > target.shared_bytes:
        yield (
            f"it needs {needed} bytes of shared memory and {target.arch} has {target.shared_bytes}: "
            "use fewer stages or a smaller tile"
        )


def check(config: Config, problem: Problem, target: Target) -> None:
    if reasons := list(objections(config, problem, target)):
        raise ConfigError(f"cannot run {config}: {'; '.join(reasons)}")


def _portable_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    for name in ("block_m", "block_n", "block_k"):
        size = getattr(config, name)
        yield size in (16, 32, 64, 128, 256, 512), f"{name} must be a power of two from 16 to 512, not {size}"
    yield config.num_warps in (1, 2, 4, 8, 16), f"num_warps must be 1, 2, 4, 8 or 16, not {config.num_warps}"
    yield not config.swap, "only the Hopper schedules swap their operands"
    yield _accumulators_fit(config, target, 256)


def _hopper_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    tall, wide = ("block_n", "block_m") if config.swap else ("block_m", "block_n")
    yield target.is_hopper, f"the {config.schedule} schedule needs an sm90 GPU, not {target.arch}"
    yield problem.a.itemsize == 2, f"the {config.schedule} schedule takes fp16 and bf16, not {problem.dtype}"
    yield len(problem.batch) <= TMA_BATCH_DIMS, f"TMA walks at most {TMA_BATCH_DIMS} separate batch dimensions"
    yield config.tall in (64, 128, 256), f"{tall} must be 64, 128 or 256, not {config.tall}"
    yield config.wide % 8 == 0 and config.wide <= 256, f"{wide} must be a multiple of 8 up to 256, not {config.wide}"
    yield (
        config.block_k in (16, 32, 64, 128, 256),
        f"block_k must be a power of two from 16 to 256, not {config.block_k}",
    )
    warps = (4, 8) if config.schedule == "cooperative" and config.tall > 64 else (4,)
    yield config.num_warps in warps, f"num_warps must be {' or '.join(map(str, warps))}, not {config.num_warps}"
    yield 2 <= config.num_stages <= 32, f"num_stages must be from 2 to 32, not {config.num_stages}"
    yield _accumulators_fit(config, target, 208)


def _cluster_rules(config: Config, problem: Problem) -> Iterator[tuple[bool, str]]:
    if config.cluster:
        yield config.schedule == "cooperative", "only the cooperative schedule splits K in a cluster"
        yield config.split_k <= LARGEST_CLUSTER, f"a cluster has at most {LARGEST_CLUSTER} parts, not {config.split_k}"
        yield not config.split_tail, "a cluster splits every tile, not the last wave alone"
        ring = config.num_stages * (config.block_m + config.block_n) * config.block_k * problem.a.itemsize
        yield ring >= config.block_m * (config.block_n + 4) * 4, "the stages are too small to hold a tile's fp32 sums"


def _accumulators_fit(config: Config, target: Target, most: int) -> tuple[bool, str]:
    each = config.block_m * config.block_n // (config.num_warps * target.warp_size)
    return each <= most, f"each thread would hold {each} sums and has registers for {most}: use more warps"
