"""What the kernel for a config holds and loads: its shared memory, its registers and its share of an SM."""

from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.flat import CHUNK, Layout
from tritongemm.policy.problem import SCALE_BLOCK, Fusion, Problem, Scale, cdiv, next_power_of_2
from tritongemm.policy.staging import staging_bytes
from tritongemm.policy.target import Target

BARRIER_BYTES = 960  # the Hopper mainloop's barriers, and the arguments that its warps share
RESERVED_BYTES = 1024  # of shared memory, which the driver keeps for each program
CORNER_GRAIN = 8  # a tile starts at a multiple of this, which keeps its accesses aligned
_SM_REGISTERS = 65536
_HELD_REGISTERS = {None: 180, 128: 160, 80: 60}  # of a thread's, by its limit


def decoded(config: Config, problem: Problem) -> Layout | None:
    """The flat weight, if this config's mainloop decodes it. Any other config runs on the unpacked weight."""
    in_registers = config.schedule == "portable" or (config.swap and config.schedule != "pingpong")
    return problem.coded if config.flat_b and in_registers and config.block_k % CHUNK == 0 else None


def rereads(config: Config, problem: Problem) -> bool:
    """Whether a pair's teams load the tall operand into registers, once for all the pieces of the wide one."""
    return config.schedule == "paired" and len(config.pieces) > 1 and problem.a.itemsize > 1


def woven(config: Config, problem: Problem) -> bool:
    """Whether a gated weight passes through registers, so that each warp can take rows from both of its halves."""
    in_registers = problem.exact_fp32 or rereads(config, problem) or decoded(config, problem) is not None
    return problem.gated and config.swap and in_registers and not config.slices


def sums_by_blocks(config: Config, problem: Problem) -> bool:
    """Whether each block of K is multiplied apart, and then scaled and added in fp32.

    For int4 that takes fewer instructions than scaling the weights, where a tile has few rows. It rounds differently.
    """
    layout = decoded(config, problem)
    if layout and config.on_hopper and not problem.batch_invariant:
        return layout.group_size >= max(4 * config.wide, CHUNK, _slice_depth(config))
    return problem.promoted


def _slice_depth(config: Config) -> int:
    return config.block_k // config.slices if config.slices else 0


def last_corner(config: Config, problem: Problem, fusion: Fusion) -> tuple[int, int]:
    """Where the last tile of the output starts.

    TMA is slow to fill in what lies past an edge, so on Hopper that tile steps back, and repeats some of its
    neighbour's results. It must not where the output may be the addend, or where its rows share a block's scale.
    """
    sizes, blocks = (problem.m, problem.out.cols), (config.block_m, config.block_n // problem.halves)
    shared = [scale.rows > 1 for scale in problem.scales or (Scale(), Scale())]
    stays = (shared[0] or problem.ragged == "m" or edge_grain(config, problem), shared[1])
    row, col = (
        (size - 1) // block * block
        if fixed or fusion.addend or not config.on_hopper
        else cdiv(max(size - block, 0), CORNER_GRAIN) * CORNER_GRAIN
        for size, block, fixed in zip(sizes, blocks, stays, strict=True)
    )
    return row, col


def pieces_of(config: Config, problem: Problem) -> tuple[int, ...]:
    """An 8-bit piece is at most 128 wide: a promoted product needs registers, and Triton has no int8 one of 256."""
    return (128, 128) if problem.a.itemsize == 1 and config.wide == 256 else config.pieces


def split_code(config: Config, split_k: int, cluster: bool) -> tuple[bool, bool]:
    """Whether the kernel that runs `config` with this split has the code to split K, and to do so in a cluster.

    With one team it has both, and serves every split. Each of two teams has its own copy, which slows a compile.
    """
    return (True, True) if config.teams == 1 else (split_k > 1, split_k > 1 and cluster)


def kernel_name(config: Config, problem: Problem) -> str:
    """What a profile shows."""
    name = f"tg_{config.schedule}_{config.block_m}x{config.block_n}x{config.block_k}_{problem.precision}"
    return f"{name}_{layout.format}" if (layout := decoded(config, problem)) else name


def stage_bits(config: Config, problem: Problem) -> tuple[int, int]:
    """Of an element of A and of B in shared memory. Hopper holds the wide side of fp32 as three bf16 pieces."""
    if layout := decoded(config, problem):
        return 16, layout.bits
    if config.on_hopper and problem.exact_fp32:
        return (48, 32) if config.swap else (32, 48)
    return 8 * problem.a.itemsize, 8 * problem.b.itemsize


class Side(NamedTuple):
    """The scales of one operand for one step, as `[places, depths]` words."""

    of_b: bool
    places: int
    depths: int
    rows: int = 1  # of the operand, that share a place


def sides_of(config: Config, problem: Problem) -> tuple[Side, ...]:
    """The scales that a Hopper stage holds beside its operands. Those that serve the finished sums are not here."""
    if (layout := decoded(config, problem)) and not layout.row_scaled:
        groups = cdiv(config.block_k, layout.group_size or config.block_k)
        return (Side(True, config.tall, max(groups, config.slices)),)
    sides = []
    for of_b, scale in zip((False, True), problem.scales or (), strict=False):
        if scale.depth_stride:
            size = config.block_n if of_b else config.block_m
            aligned = of_b != config.swap and size.bit_count() == 1 and not problem.gated
            rows = SCALE_BLOCK if aligned and scale.rows == SCALE_BLOCK else 1
            sides.append(Side(of_b, cdiv(next_power_of_2(size), rows), cdiv(config.block_k, SCALE_BLOCK), rows))
    return tuple(sides)


def stage_bytes(config: Config, problem: Problem) -> int:
    """One step's operands."""
    a_bits, b_bits = stage_bits(config, problem)
    return (config.block_m * a_bits + config.block_n * b_bits) * config.block_k // 8


def shared_bytes(config: Config, problem: Problem, target: Target) -> int:
    """The shared memory that a config needs. For the portable mainloop the compiler has the last word."""
    stage = stage_bytes(config, problem)
    if config.on_hopper:
        stage += sum(4 * side.places * side.depths for side in sides_of(config, problem))
        meeting = 4 * config.slices * config.block_m * config.block_n
        return config.num_stages * stage + meeting + staging_bytes(config, problem.out, problem.halves) + BARRIER_BYTES
    if config.schedule == "stacked":
        return stage * config.stack
    # Where the tensor cores read from registers, one stage is held there.
    return stage * (config.num_stages if target.arch in ("sm90", "sm100") else max(config.num_stages - 1, 1))


def residents(config: Config, problem: Problem, target: Target) -> int:
    """How many Hopper programs share an SM. They hide each other's latency, or let the next kernel start early."""
    layout, area = decoded(config, problem), config.block_m * config.block_n
    if config.teams > 1 or area > (64 * 128 if config.num_warps == 4 and not layout else 64 * 64):
        return 1
    deepest = 64 if not layout else 256 if layout.planes == 1 else 128  # that three programs have registers for
    most = 3 if config.num_warps == 4 and not config.slices and area * config.block_k <= 64 * 16 * deepest else 2
    return max(min(target.shared_bytes // (shared_bytes(config, problem, target) + RESERVED_BYTES), most), 1)


def register_limit(config: Config, problem: Problem, target: Target) -> int | None:
    """For each thread as it starts, where programs share an SM."""
    sharing = residents(config, problem, target)
    return _SM_REGISTERS // (sharing * 32 * (config.num_warps + 4)) // 8 * 8 if sharing > 1 else None


def edge_grain(config: Config, problem: Problem) -> int:
    """The last tile loads A's rows up to a multiple of this and no further; 0 where it loads a whole block.

    On an H200, 63 rows past the edge double the time of a 64-row tile. Rows can be left out only where they run
    along K, and not in fp32, where stale values would send the tile to be mended.
    """
    if not config.on_hopper or problem.exact_fp32 or problem.a.column_major or problem.ragged:
        return 0
    pieces = pieces_of(config, problem) if config.swap else (config.tall,)
    return min(pieces[0] // 8, pieces[-1])


def early_terms(config: Config, problem: Problem, fusion: Fusion, target: Target) -> tuple[bool, bool]:
    """Whether a Hopper team has the registers to hold its bias, and its addend, all through the mainloop.

    Loaded after it, each slice of the tile waits for the L2 in turn.
    """
    if not config.on_hopper or problem.exact_fp32 or problem.promoted:
        return False, False
    threads = 32 * config.num_warps
    sums = config.band * config.wide // threads
    held = sums + (config.band * config.block_k // threads if decoded(config, problem) else 0)
    bias = addend = 0
    if fusion.bias:
        bias = 2 * config.band * 32 // (16 * threads) if config.swap else config.wide * fusion.bias.itemsize // 16
    if fusion.addend:
        paired = not config.swap and not fusion.addend.column_major and fusion.addend.access_elements > 1
        addend = sums // problem.halves * (fusion.addend.itemsize if paired else 4) // 4
    room = _HELD_REGISTERS[register_limit(config, problem, target)]
    return bool(bias) and held + bias <= room, bool(addend) and held + bias + addend <= room
