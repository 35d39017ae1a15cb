"""A line of a tuning table: the config that was measured fastest for one product, over a range of M.

docs/tuning.md states the format, which every later release must read. A release may add keys to a line and words to a
product's name. It raises `VERSION` only where an older release would misread a line, and those pass over such lines.
"""

import json
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

from tritongemm.policy import limits
from tritongemm.policy.config import Config
from tritongemm.policy.problem import Fusion, Problem, cdiv, next_power_of_2
from tritongemm.policy.target import Target

VERSION = 1
_CLEAR_WIN = 1.02  # two timings of one kernel agree within 2%
_FEW_ROWS = 16


class Task(NamedTuple):
    """All that decides a product's kernels."""

    problem: Problem
    fusion: Fusion

    @property
    def variant(self) -> str:
        """The kind of product, in the benchmark's words. A bias costs too little to make another kind."""
        if family := self._family:
            return f"{family}+{self.fusion.activation}" if self.problem.gated else family
        if self.problem.batch_count > 1:
            return ""
        if isinstance(self.fusion.activation, str):
            return self.fusion.activation
        return "residual" if self.fusion.addend else ""

    @property
    def _family(self) -> str:
        if flat := self.problem.flat:
            return "flat" if flat.format == "plain" else flat.format
        if scales := self.problem.scales:
            if any(scale.depth_stride or scale.rows > 1 for scale in scales):
                return "block"
            return "row" if any(scale.row_stride for scale in scales) else "tensor"
        return "grouped" if self.problem.ragged else ""

    @property
    def dtype(self) -> str:
        """In the benchmark's words too. The two kinds of fp8 run equally fast."""
        return "fp8" if self.problem.dtype in ("e4m3", "e5m2") else self.problem.precision

    @property
    def layout(self) -> str:
        return "".join("t" if matrix.column_major else "n" for matrix in (self.problem.a, self.problem.b))

    @property
    def name(self) -> str:
        """What a table knows the product by, such as `Mx4096x1024 bf16 nt swiglu`."""
        problem = self.problem
        batch = f"{problem.batch_count} x " if problem.batch_count > 1 else ""
        words = (self.dtype, self.layout, self.variant)
        unaligned = "" if problem.a.tma_readable and problem.b.tma_readable else "unaligned"
        return " ".join(filter(None, (f"{batch}Mx{problem.n}x{problem.k}", *words, unaligned)))

    def allows(self, config: Config, target: Target) -> bool:
        if config.split_k > 1 and not self.problem.may_split_k:
            return False
        return not any(limits.objections(config, self.problem, target))


@dataclass(frozen=True)
class Entry:
    product: str  # a task's name
    m: int  # at which it was measured
    m_from: int
    m_to: int
    config: Config
    us: float
    torch_us: float
    untuned_us: float | None = None  # None where the untuned config failed
    measured: str = ""  # when and with what, for people

    @property
    def beats_torch(self) -> bool:
        return self.torch_us > _CLEAR_WIN * self.us

    def line(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}) + "\n"

    @classmethod
    def parse(cls, line: str) -> "Entry | None":
        """None for a later release's line. Raises ValueError for a damaged one."""
        stored = json.loads(line)
        try:
            if stored["version"] > VERSION:
                return None
            known = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
            known["config"] = Config(**stored["config"])
            entry = cls(**known)
            hash(entry)  # a list or an object in place of a value
            if entry.m_from <= entry.m <= entry.m_to and min(entry.us, entry.torch_us) > 0:
                return entry
        except (KeyError, TypeError) as error:
            raise ValueError(f"a key is missing or has the wrong type: {error}") from None
        raise ValueError("m must lie between m_from and m_to, and the times must be positive")


def served_rows(m: int, config: Config) -> tuple[int, int]:
    """The values of M that run the same tiles as `m` does, and lie between the same two powers of two."""
    tiles = cdiv(m, config.block_m)
    power = max(next_power_of_2(m), _FEW_ROWS)
    lowest = power // 2 + 1 if power > _FEW_ROWS else 1
    return max((tiles - 1) * config.block_m + 1, lowest), min(tiles * config.block_m, power)
