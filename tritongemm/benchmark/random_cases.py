"""Seeded random cases over every regime, for finding where the policy is slow."""

import math
import random
from collections.abc import Callable
from dataclasses import replace

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.targets import floor_us
from tritongemm.policy.target import TARGETS

_LONGEST_FLOOR_US = 700  # on an H100, with four times the traffic: a call then takes about a millisecond at most
_FLAT_REGIMES = {
    "flat": "flat",
    "lossless": "flat-lossless",
    "fp8": "flat-8bit",
    "int8": "flat-8bit",
    "int4": "flat-int4",
}

Family = tuple[int, Callable[[], Case]]  # its weight, and how to draw one


def random_cases(count: int, seed: int, unaligned: float = 0.5) -> list[Case]:
    """`count` different cases with log-uniform sizes, that share of them unaligned. A larger count only adds cases."""
    draws = _Draws(seed)
    cases: dict[Case, None] = {}
    while len(cases) < count:
        cases[draws.case(int((len(cases) + 1) * unaligned) > int(len(cases) * unaligned))] = None
    return list(cases)


class _Draws:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def case(self, unaligned: bool) -> Case:
        """A case that is too long is drawn again from its family, so that the weights hold."""
        weights, families = zip(*self._families(), strict=True)
        (draw,) = self._random.choices(families, weights)
        while True:
            case = self._unaligned(draw()) if unaligned else draw()
            if floor_us(case, 4 * case.problem.bytes, TARGETS["sm90"]) < _LONGEST_FLOOR_US:
                return case

    def _families(self) -> list[Family]:
        size, dense = self._size, self._dense
        return [
            (40, lambda: dense("decode", size(1, 32, 1), size(512, 40000, 64), size(512, 16384, 64), "nt nt nt nn")),
            (80, lambda: dense("mid", size(40, 1500), size(256, 16384, 64), size(256, 16384, 64))),
            (22, lambda: dense("mid", size(16, 768), size(16, 768), size(40, 1024))),
            (36, lambda: dense("large", size(1024, 16384), size(512, 16384, 64), size(128, 8192, 64))),
            (10, lambda: dense("mid", size(8, 8192), size(200, 50000), size(128, 4096, 64))),
            (8, lambda: dense("skinny", size(4096, 500000), size(8, 128), size(64, 8192), "nt nt nn")),
            (8, lambda: dense("skinny", size(16, 512), size(16, 512), size(8192, 300000, 64), "tn")),
            (4, lambda: dense("skinny", size(1024, 30000), size(256, 8192), size(8, 32), "nt nt nn")),
            (24, lambda: self._batched(size(8, 4096, 1), size(8, 1024), size(16, 1024), size(40, 1024))),
            (8, lambda: self._batched(size(512, 262144, 1), size(4, 48), size(4, 48), size(4, 48))),
            (24, lambda: self._fused(size(16, 32768), size(512, 8192, 64), size(128, 4096, 64))),
            (46, lambda: replace(dense("fp32", size(4, 8192, 4), size(32, 8192), size(40, 8192)), dtype="fp32")),
            (24, lambda: replace(dense("tf32", size(4, 8192, 4), size(64, 8192), size(64, 8192)), dtype="tf32")),
            (50, lambda: self._flat(size(1, 64, 1), size(512, 30000, 64), size(512, 16384, 64))),
            (30, lambda: self._flat(size(72, 4096), size(512, 16384, 64), size(512, 16384, 64))),
            (8, lambda: self._fp8(size(1, 8192, 1), size(512, 16384, 64), size(512, 16384, 64), "tensor")),
            (12, lambda: self._fp8(size(1, 8192, 1), size(512, 16384, 64), size(512, 16384, 64), "row")),
            (14, lambda: self._fp8(size(4, 8192, 4), size(512, 16384, 128), size(512, 16384, 512), "block")),
            (16, lambda: Case(size(24, 8192), size(256, 16384, 64), size(256, 16384, 64), "int8", regime="int8")),
            (14, lambda: self._grouped(size(16, 65536), size(256, 8192, 64), size(256, 8192, 64), "nt")),
            (6, lambda: self._grouped(size(16, 65536), size(256, 8192, 64), size(256, 8192, 64), "nn")),
            (6, lambda: self._grouped(size(256, 8192, 64), size(256, 8192, 64), size(1024, 65536), "tn")),
        ]

    def _size(self, least: int, most: int, multiple: int = 8) -> int:
        size = math.exp(self._random.uniform(math.log(least), math.log(most)))
        return max(round(size / multiple), 1) * multiple

    def _half(self) -> str:
        return self._random.choice(("bf16", "bf16", "fp16"))

    def _dense(self, regime: str, m: int, n: int, k: int, layouts: str = "nt nt nt nt nt nt nn nn nn tn tn tt") -> Case:
        return Case(m, n, k, self._half(), self._random.choice(layouts.split()), regime=regime)

    def _batched(self, batch: int, m: int, n: int, k: int) -> Case:
        dtype = self._random.choice(("bf16", "bf16", "fp16", "fp32"))
        return replace(self._dense("batched", m, n, k), dtype=dtype, batch=batch)

    def _fused(self, m: int, n: int, k: int) -> Case:
        variant = self._random.choice(("relu", "gelu", "gelu_tanh", "silu", "residual", "residual", "swiglu", "swiglu"))
        return Case(m, n, k, self._half(), variant=variant, regime="fused")

    def _flat(self, m: int, n: int, k: int) -> Case:
        format = self._random.choice(("int4", "int4", "int4", "int8", "fp8", "lossless", "lossless", "flat"))
        gate = "+swiglu" if self._random.random() < 0.15 else ""
        dtype = "bf16" if format == "lossless" else self._half()
        return Case(m, n, k, dtype, variant=format + gate, regime=_FLAT_REGIMES[format] if m <= 64 else "flat-prefill")

    def _fp8(self, m: int, n: int, k: int, scaling: str) -> Case:
        return Case(m, n, k, "fp8", variant=scaling, regime="fp8")

    def _grouped(self, m: int, n: int, k: int, layout: str) -> Case:
        return Case(m, n, k, "bf16", layout, self._size(4, 256, 1), "grouped", "grouped")

    def _unaligned(self, case: Case) -> Case:
        """With N or K or both moved off their multiples, and M too half of the time, as far as torch's call allows."""
        if case.family == "block":  # cuBLAS wants M in fours, and torch versions differ on a K that is not in 512s
            return replace(case, n=case.n + 16 * self._random.randrange(1, 8))
        names = [*self._random.choice(("n", "k", "nk")), *self._random.choice(("", "m"))]
        sizes = {name: getattr(case, name) + self._misfit(case, name) for name in names}
        regime = "odd" if case.regime in ("decode", "mid", "large") else case.regime
        return replace(case, regime=regime, **sizes)

    def _misfit(self, case: Case, name: str) -> int:
        """What to add to an aligned size."""
        if case.regime in ("fp8", "int8", "grouped") and name != (case.ragged or "m"):
            return (8 if case.regime == "grouped" else 16) * self._random.choice((1, 3))
        if case.family and name == "m" and case.m <= 64:  # any count of rows already, and it stays in its regime
            return 0
        return self._random.choice((2, 6) if name == "n" and case.epilogue == "swiglu" else (1, 1, 2, 3, 5, 6, 7))
