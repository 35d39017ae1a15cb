"""Where the parts of a flat weight lie in memory."""

from typing import NamedTuple

BITS = {"plain": 16, "lossless": 12, "fp8": 8, "int8": 8, "int4": 4}
GROUP_SIZES = (32, 64, 128)
CHUNK = 64  # K is padded to a multiple of this. Any wider, and the padding would show in a K of 576
WORD_COLUMNS = 8  # a word of a plane holds four bits of this many weights
OUTLIER_WORDS = 3  # the row, the column and the bits
_WEIGHTS_PER_OUTLIER = 2048  # trained weights have fewer outliers than this leaves room for


class Layout(NamedTuple):
    """An [n, k] weight as 32-bit words, in four regions.

    codes     [plane, row, word]; a plain weight has its rows of 16-bit values here instead
    table     [row, group]: a scale, or for int4 a scale and a zero point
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
    def planes(self) -> int:
        return self.bits // 4

    @property
    def padded_k(self) -> int:
        return self.k + -self.k % CHUNK

    @property
    def row_words(self) -> int:
        """In each plane."""
        return self.padded_k // WORD_COLUMNS

    @property
    def groups(self) -> int:
        """The table's words for each row."""
        return -(-self.k // self.group_size) if self.group_size else int(self.format != "plain")

    @property
    def row_scaled(self) -> bool:
        """Whether a row's scale multiplies its finished sums, and not its codes."""
        return self.bits == 8

    @property
    def has_outliers(self) -> bool:
        return self.format == "lossless"

    @property
    def table_at(self) -> int:
        return self.planes * self.n * self.row_words

    @property
    def starts_at(self) -> int:
        return self.table_at + self.n * self.groups

    @property
    def outliers_at(self) -> int:
        return self.starts_at + (self.n + 1) * self.has_outliers

    @property
    def words(self) -> int:
        """The least that a weight takes. It has room for the usual outliers, so a kernel may prefetch them unseen."""
        return self.outliers_at + self.n * self.k // _WEIGHTS_PER_OUTLIER * OUTLIER_WORDS * self.has_outliers
