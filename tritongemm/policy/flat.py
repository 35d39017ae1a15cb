"""Where the parts of a flat weight lie in memory, and the config for a product with it."""

from dataclasses import replace
from typing import NamedTuple

from tritongemm.policy import limits
from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Problem, cdiv
from tritongemm.policy.target import Target

BITS = {"plain": 16, "lossless": 12, "fp8": 8, "int8": 8, "int4": 4}
GROUP_SIZES = (32, 64, 128)
BAND = 64  # rows that are stored together: the height of Hopper's instruction
CHUNK = 64  # columns that are stored together. Any wider, and padding would show in a K of 576
PLANE = BAND * CHUNK // 8  # the 32-bit words that hold four bits of each weight in a chunk of a band
OUTLIER_WORDS = 3  # the row, the column and the bits

# Above this many rows it pays to unpack the weight once and run the dense kernel. An estimate from an H100's rates.
MOST_FLAT_ROWS = 512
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


def choose_flat(problem: Problem, layout: Layout, target: Target) -> Config | None:
    """A config for the flat mainloop, or None where the weight is better unpacked."""
    if problem.batch_count * problem.m > MOST_FLAT_ROWS and not problem.batch_invariant:
        return None
    block_m = min(max(16, 1 << (problem.m - 1).bit_length()), 128)
    tall = block_m > 64 and not problem.batch_invariant
    block_n = 2 * BAND if tall else BAND
    block_k = 64 if block_m > 64 else 128 if block_m > 32 or layout.format == "plain" else 256
    tiles = problem.batch_count * cdiv(problem.m, block_m) * cdiv(problem.n, block_n)

    # Memory is kept busy by programs that share an SM, so K is split until there are about two for each.
    parts = 1
    if problem.may_split_k and not problem.batch_invariant:
        parts = max(min(2 * target.sms // max(tiles, 1), problem.k // 512, 8), 1)
    stage_bytes = (2 * block_m + block_n * layout.bits // 8) * block_k
    sharing = min(max(cdiv(tiles * parts, target.sms), 2), 4)
    stages = min(max(target.shared_bytes // sharing // stage_bytes, 3), 4)
    if stages * stage_bytes > target.shared_bytes or target.is_amd:
        stages = 2
    return Config(block_m, block_n, block_k, 4, stages, split_k=parts, flat_b=True)
