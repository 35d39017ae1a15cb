"""Where the parts of a flat weight lie in memory, and the config for a product with it."""

from dataclasses import replace
from typing import NamedTuple

from tritongemm.policy import limits
from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Problem, cdiv
from tritongemm.policy.target import KIB, Target

BITS = {"plain": 16, "lossless": 12, "fp8": 8, "int8": 8, "int4": 4}
GROUP_SIZES = (32, 64, 128)
BAND = 64  # rows that are stored together: the height of Hopper's instruction
CHUNK = 64  # columns that are stored together. Any wider, and padding would show in a K of 576
PLANE = BAND * CHUNK // 8  # the 32-bit words that hold four bits of each weight in a chunk of a band
OUTLIER_WORDS = 3  # the row, the column and the bits

# Above this many rows it pays to unpack the weight once and run the dense kernel. An estimate from an H100's rates.
MOST_FLAT_ROWS = 512
_LEAST_PART = 512  # of K: two steps
_PROGRAM_COST = 192  # filling the pipeline and storing the sums, as so much more of K. An estimate too
_WEIGHTS_PER_OUTLIER = 2048  # trained weights have fewer outliers than this leaves room for


class Layout(NamedTuple):
    """An [n, k] weight as 32-bit words, in four regions.

    codes     [band, chunk, plane, row in the band, 8]
    table     [band, group, row in the band]: a scale, or for int4 a scale and a zero point
    starts    [row + 1]: where each row's outliers begin (lossless only)
    outliers  [count, 3], in row-major order (lossless only)
    """

    format: str
    dtype: str
    n: int
    k: int
    group_size: int = 0  # of int4

    @property
    def bits(self) -> int:
        return BITS[self.format]

    @property
    def bands(self) -> int:
        return cdiv(self.n, BAND)

    @property
    def chunks(self) -> int:
        return cdiv(self.k, CHUNK)

    @property
    def groups(self) -> int:
        """The table's words for each row."""
        return cdiv(self.k, self.group_size) if self.group_size else int(self.format != "plain")

    @property
    def has_outliers(self) -> bool:
        return self.format == "lossless"

    @property
    def band_words(self) -> int:
        return self.chunks * self.bits // 4 * PLANE

    @property
    def table_at(self) -> int:
        return self.bands * self.band_words

    @property
    def starts_at(self) -> int:
        return self.table_at + self.bands * self.groups * BAND

    @property
    def outliers_at(self) -> int:
        return self.starts_at + (self.n + 1) * self.has_outliers

    @property
    def words(self) -> int:
        """The least that a weight takes. It has room for the usual outliers, so a kernel may prefetch them unseen."""
        return self.outliers_at + self.n * self.k // _WEIGHTS_PER_OUTLIER * OUTLIER_WORDS * self.has_outliers


def runs_flat(config: Config) -> bool:
    """Whether the flat mainloop takes this config. Any other runs the dense kernel on the unpacked weight."""
    return config.schedule == "portable" and config.block_k % CHUNK == 0


def check_flat(config: Config, problem: Problem, target: Target) -> None:
    """The portable schedule's limits. Packed stages are smaller than those count them, so the compiler judges that."""
    if reasons := list(limits.objections(replace(config, num_stages=1), problem, target)):
        raise ConfigError(f"cannot run {config}: {'; '.join(reasons)}")


def sums_steps_apart(config: Config, layout: Layout) -> bool:
    """Whether to wait for each step's product and then add it.

    Triton 3.6 fences every instruction of a product that it leaves running, where the operand is in registers. That
    is a seventh of a narrow tile's instructions. A wide tile has no registers to spare for second sums.
    """
    return layout.format != "plain" and config.block_m <= 32


def choose_flat(problem: Problem, layout: Layout, target: Target) -> Config | None:
    """A config for the flat mainloop, or None where the weight is better unpacked."""
    if problem.batch_invariant:  # whatever M is, one chain of instructions runs along K
        return _pipelined(Config(64 if problem.m <= 64 else 128, BAND, CHUNK, flat_b=True), layout, target, 2)
    if problem.batch_count * problem.m > MOST_FLAT_ROWS:
        return None
    block_m = min(max(16, 1 << (problem.m - 1).bit_length()), 128)
    # Every tile reads the input from the L2. Two bands share it where it would be twice the bytes of one.
    block_n = 2 * BAND if block_m > 64 or problem.m >= 8 * layout.bits else BAND
    tiles = max(problem.batch_count * cdiv(problem.m, block_m) * cdiv(problem.n, block_n), 1)
    resident = 4 if block_m <= 32 and block_n == BAND else 2  # the programs that an SM has registers for

    def busiest_sm(parts: int) -> float:
        """Its share of K. A lone program leaves an SM half idle, and each has a cost of its own."""
        return max(cdiv(tiles * parts, target.sms), 1.5) * (problem.k / parts + _PROGRAM_COST + block_m * (parts > 1))

    most_parts = min(resident * target.sms // tiles, problem.k // _LEAST_PART, 8) if problem.may_split_k else 1
    parts = min(range(1, max(most_parts, 1) + 1), key=busiest_sm)
    sharing = min(max(cdiv(tiles * parts, target.sms), 2), resident)
    deepest = 256 if resident == 4 and layout.format != "plain" else 128 if block_m <= 64 else 64
    return _pipelined(Config(block_m, block_n, deepest, split_k=parts, flat_b=True), layout, target, sharing)


def _pipelined(config: Config, layout: Layout, target: Target, sharing: int) -> Config:
    """The deepest steps, up to `config`'s, and then the most stages, with which `sharing` programs fit on an SM."""
    room = (target.shared_bytes + KIB) // sharing - KIB  # the hardware keeps a KiB for each
    for block_k in (depth for depth in (256, 128, 64) if depth <= config.block_k):
        for stages in (2,) if target.is_amd else (4, 3):
            held = stages - (layout.format != "plain")  # a stage that is being decoded is in registers
            weight_bits = layout.bits + (32 / layout.group_size if layout.group_size else 0)
            if (stages * 2 * config.block_m + held * config.block_n * weight_bits / 8) * block_k <= room:
                return replace(config, block_k=block_k, num_stages=stages)
    return replace(config, block_k=CHUNK, num_stages=2)
