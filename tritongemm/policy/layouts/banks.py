"""The bank-conflict count that every shared-memory layout is judged by."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tritongemm.policy.problem import WIDEST_ACCESS

WARP = 32
BANKS = 32
WORD = 4  # bytes that a bank serves in one pass


@dataclass(frozen=True)
class WarpAccess:
    """One load or store by a warp: each lane moves `width` bytes at its byte offset in shared memory."""

    offsets: tuple[int, ...]
    width: int

    @classmethod
    def of(cls, offsets: Iterable[int], elements: int, bits: int) -> "WarpAccess":
        """From offsets in elements. Of a run too long for one instruction, the first instruction."""
        return cls(tuple(offset * bits // 8 for offset in offsets), max(1, min(elements * bits // 8, WIDEST_ACCESS)))

    def words(self, lane: int) -> range:
        start = self.offsets[lane]
        return range(start // WORD, (start + self.width - 1) // WORD + 1)

    @property
    def phases(self) -> list[range]:
        """The lanes that are served together: a warp, or its halves at 8 bytes a lane, or its quarters at 16."""
        size = min(WARP, BANKS * WORD // self.width)
        return [range(first, min(first + size, WARP)) for first in range(0, WARP, size)]

    def depths(self, phase: range) -> Counter[int]:
        """How many different words a phase asks of each bank. Lanes that want the same word share it."""
        return Counter(word % BANKS for word in {word for lane in phase for word in self.words(lane)})

    @property
    def passes(self) -> int:
        return sum(max(self.depths(phase).values()) for phase in self.phases)

    @property
    def conflicts(self) -> int:
        """The passes beyond the one that each phase needs."""
        return self.passes - len(self.phases)
