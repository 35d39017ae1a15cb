"""Which configs a GPU can run, and why not the others."""

from collections.abc import Iterator

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.footprint import decoded, pieces_of, shared_bytes, sides_of, stage_bytes, woven
from tritongemm.policy.problem import SCALE_BLOCK, Problem
from tritongemm.policy.target import Target

LARGEST_CLUSTER = 8
LARGEST_RAGGED = 2**30 - 2**16
TMA_BATCH_DIMS = 3  # a tensor map has five dimensions


def objections(config: Config, problem: Problem, target: Target) -> Iterator[str]:
    """Each reason why `config` cannot run `problem` on `target`."""
    rules = {"portable": _portable_rules, "stacked": _stacked_rules}.get(config.schedule, _hopper_rules)
    checked = (*rules(config, problem, target), *_shared_rules(config, problem))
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


def least_depth(problem: Problem) -> int:
    """Of one tensor-core instruction."""
    return max(32 // problem.a.itemsize, 16)


def _portable_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    for name in ("block_m", "block_n", "block_k"):
        size = getattr(config, name)
        yield size in (16, 32, 64, 128, 256, 512), f"{name} must be a power of two from 16 to 512, not {size}"
    if problem.promoted:
        yield config.block_k <= SCALE_BLOCK, f"scaled 8-bit operands need a block_k of {SCALE_BLOCK} or less"
    yield _accumulators_fit(config.block_m * config.block_n, config, target, 256)


def _stacked_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    for name, whole in (("block_m", problem.m), ("block_n", problem.n), ("block_k", problem.k)):
        size = getattr(config, name)
        yield size in (*range(1, 9), 16, 32), f"{name} must be 16, 32 or at most 8, not {size}"
        yield size >= whole, f"a stacked tile holds whole matrices, and {name} is less than {whole}"
    if min(config.block_m, config.block_n, config.block_k) >= 16:
        yield config.stack.bit_count() == 1, f"on the tensor cores stack must be a power of two, not {config.stack}"
    yield bool(problem.batch) and not problem.ragged, "the stacked schedule needs a batch of one size"
    yield config.split_k == 1 and not problem.gated, "the stacked schedule neither splits K nor gates"
    yield _accumulators_fit(config.stack * config.block_m * config.block_n, config, target, 128)


def _hopper_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    yield target.is_hopper, f"the {config.schedule} schedule needs an sm90 GPU, not {target.arch}"
    yield problem.k > 0, "TMA cannot describe an operand with K = 0"
    batch_dims = TMA_BATCH_DIMS - problem.exact_fp32 - problem.gated
    yield len(problem.batch) <= batch_dims, f"TMA walks at most {batch_dims} separate batch dimensions here"
    yield 2 <= config.num_stages <= 32, f"num_stages must be from 2 to 32, not {config.num_stages}"
    yield from (_sliced_rules if config.schedule == "sliced" else _warpgroup_rules)(config, problem, target)


def _sliced_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    yield config.swap, "the sliced schedule needs swap=True"
    yield problem.a.itemsize == 2 and not problem.ragged, "the sliced schedule takes 16-bit operands, and no groups"
    for name, sizes in (("block_m", (8, 16, 32)), ("block_n", (16, 32, 64, 128)), ("num_warps", (4, 8))):
        yield getattr(config, name) in sizes, f"{name} must be one of {sizes}, not {getattr(config, name)}"
    depths = tuple(depth * config.slices for depth in ((64, 128) if decoded(config, problem) else (16, 32, 64, 128)))
    yield config.block_k in depths, f"block_k must be one of {depths}, not {config.block_k}"


def _warpgroup_rules(config: Config, problem: Problem, target: Target) -> Iterator[tuple[bool, str]]:
    tall, wide = ("block_n", "block_m") if config.swap else ("block_m", "block_n")
    talls = (128, 256) if config.schedule == "paired" else (64, 128, 256)
    yield config.tall in talls, f"{tall} must be one of {talls}, not {config.tall}"
    yield config.wide % 8 == 0 and config.wide <= 256, f"{wide} must be a multiple of 8 up to 256, not {config.wide}"
    yield (
        config.block_k in (16, 32, 64, 128, 256),
        f"block_k must be a power of two from 16 to 256, not {config.block_k}",
    )
    warps = (4, 8) if config.schedule == "cooperative" and config.tall > 64 else (4,)
    yield config.num_warps in warps, f"num_warps must be {' or '.join(map(str, warps))}, not {config.num_warps}"
    if problem.exact_fp32:
        yield len(config.pieces) == 1, f"for fp32 {wide} must be a power of two"
    if problem.gated:
        yield config.block_n in (32, 64, 128, 256), "a gated product needs a block_n of 32, 64, 128 or 256"
        # Only then does one thread hold both an output's gate and its other half.
        one_thread = woven(config, problem) or config.band == config.tall >= 32 * config.num_warps
        yield one_thread or not config.swap, "a swapped gated product needs 32 columns of the whole tile to a warp"
    if problem.ragged:
        yield max(problem.m, problem.k) <= LARGEST_RAGGED, f"TMA bounds the groups of at most {LARGEST_RAGGED} rows"
        yield not (problem.tf32 and problem.ragged == "k"), "TF32 reads along K, where TMA cannot end a group"
        # `copies_of` avoids a piece of eight columns across K by a transposition, which these groups rule out.
        yield config.wide % 16 == 0 or problem.ragged == "m", f"for groups of K, {wide} must be a multiple of 16"
    if problem.promoted:
        yield config.schedule != "pingpong", "promoted sums run on the cooperative and paired schedules"
        yield _accumulators_fit(_promoted_values(config, problem), config, target, 208)
    elif problem.exact_fp32:
        yield config.schedule != "pingpong", "fp32 runs on the cooperative and paired schedules"
        yield config.block_k <= 64, "fp32 keeps its accuracy only with a block_k of 64 or less"
        yield _accumulators_fit(config.band * (2 * config.wide + config.block_k), config, target, 208)
    else:
        operands = config.block_k // 2 if decoded(config, problem) else 0
        yield _accumulators_fit(config.band * (config.wide + operands), config, target, 208)


def _promoted_values(config: Config, problem: Problem) -> int:
    """The sums, one piece's product, and the factors where each column has its own."""
    by_column = any(side.of_b != config.swap and side.rows == 1 for side in sides_of(config, problem))
    return config.band * (config.wide + pieces_of(config, problem)[0]) + 16 * config.num_warps * config.wide * by_column


def _shared_rules(config: Config, problem: Problem) -> Iterator[tuple[bool, str]]:
    if problem.a.itemsize == 1:
        yield config.block_k >= least_depth(problem), f"8-bit operands need a block_k of {least_depth(problem)} or more"
    if problem.ragged:
        yield config.split_k == 1, "a grouped product does not split K"
    if not config.on_hopper:
        yield config.num_warps in (1, 2, 4, 8, 16), f"num_warps must be 1, 2, 4, 8 or 16, not {config.num_warps}"
        yield not config.swap, "only the Hopper schedules swap their operands"
    yield config.stack == 1 or config.schedule == "stacked", "only the stacked schedule has a stack"
    if config.cluster:
        yield config.has_clusters, "only the cooperative, paired and sliced schedules have clusters"
        yield config.split_k <= LARGEST_CLUSTER, f"a cluster has at most {LARGEST_CLUSTER} parts, not {config.split_k}"
        yield not config.split_tail, "a cluster splits every tile, not the last wave alone"
        yield fits_a_cluster(config, problem), "the stages are too small to hold a tile's fp32 sums"


def fits_a_cluster(config: Config, problem: Problem) -> bool:
    return config.num_stages * stage_bytes(config, problem) >= config.block_m * (config.block_n + 4) * 4


def _accumulators_fit(sums: int, config: Config, target: Target, most: int) -> tuple[bool, str]:
    each = sums // (config.num_warps * target.warp_size)
    return each <= most, f"each thread would hold {each} values and has registers for {most}: use more warps"
