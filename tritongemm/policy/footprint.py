"""What the kernel for a config holds and loads: its shared memory, its registers and its share of an SM."""

from tritongemm.policy.config import Config
from tritongemm.policy.flat import CHUNK, Layout
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.staging import staging_bytes
from tritongemm.policy.target import Target

BARRIER_BYTES = 1024  # the Hopper mainloop's barriers, and the arguments that its warps share
RESERVED_BYTES = 1024  # of shared memory, which the driver keeps for each program
_HELD_REGISTERS = {1: 180, 2: 160, 3: 80}  # of a thread's, by the programs that share an SM


def decoded(config: Config, problem: Problem) -> Layout | None:
    """The flat weight, if this config's mainloop decodes it. Any other config runs on the unpacked weight."""
    in_registers = config.schedule == "portable" or (config.swap and config.schedule != "pingpong")
    return problem.coded if config.flat_b and in_registers and config.block_k % CHUNK == 0 else None


def pieces_of(config: Config, problem: Problem) -> tuple[int, ...]:
    """An 8-bit piece is at most 128 wide: a promoted product needs registers, and Triton has no int8 one of 256."""
    return (128, 128) if problem.a.itemsize == 1 and config.wide == 256 else config.pieces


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


def stage_bytes(config: Config, problem: Problem) -> int:
    """One step's operands."""
    a_bits, b_bits = stage_bits(config, problem)
    return (config.block_m * a_bits + config.block_n * b_bits) * config.block_k // 8


def shared_bytes(config: Config, problem: Problem, target: Target) -> int:
    """The shared memory that a config needs. For the portable mainloop the compiler has the last word."""
    stage = stage_bytes(config, problem)
    if config.on_hopper:
        return config.num_stages * stage + staging_bytes(config, problem.out, problem.halves) + BARRIER_BYTES
    if config.schedule == "stacked":
        return stage * config.stack
    # Where the tensor cores read from registers, one stage is held there.
    return stage * (config.num_stages if target.arch in ("sm90", "sm100") else max(config.num_stages - 1, 1))


def residents(config: Config, problem: Problem, target: Target) -> int:
    """How many Hopper programs share an SM. They hide each other's latency, or let the next kernel start early."""
    if config.teams > 1 or config.num_warps > 4 or config.block_m * config.block_n > 64 * 64:
        return 1
    layout = decoded(config, problem)
    deepest = 64 if not layout else 256 if layout.planes == 1 else 128  # that three programs have registers for
    most = 3 if config.block_m * config.block_n * config.block_k <= 64 * 16 * deepest else 2
    return max(min(target.shared_bytes // (shared_bytes(config, problem, target) + RESERVED_BYTES), most), 1)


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
    room = _HELD_REGISTERS[residents(config, problem, target)]
    return bool(bias) and held + bias <= room, bool(addend) and held + bias + addend <= room
