"""One product to check and time, described without torch."""

import re
from dataclasses import dataclass, replace

from tritongemm.policy.flat import BITS, GROUP_SIZES, Layout
from tritongemm.policy.problem import ACTIVATIONS, FLOATS, GATED_ACTIVATIONS, LARGEST_SIZE, Problem

DTYPES = (*FLOATS, "tf32")
LAYOUTS = ("nn", "nt", "tn", "tt")
FLAT_VARIANTS = {"flat" if name == "plain" else name: name for name in BITS}  # and the format of each
VARIANTS = (*ACTIVATIONS, "residual", *FLAT_VARIANTS)
_FLAT_REGIMES = ("flat", "flat-lossless", "flat-8bit", "flat-int4", "flat-prefill")


def parse_shape(text: str) -> tuple[int, int, int]:
    if not re.fullmatch(r"\d+x\d+x\d+", text, re.IGNORECASE):
        raise ValueError(f"{text!r} is not a shape: write MxNxK, such as 16x4096x1024 for [16, 1024] @ [1024, 4096]")
    m, n, k = map(int, text.lower().split("x"))
    return m, n, k


@dataclass(frozen=True)
class Case:
    m: int
    n: int
    k: int
    dtype: str = "bf16"
    layout: str = "nt"
    batch: int = 1
    variant: str = ""  # chooses the kind of product
    regime: str = "custom"  # any label; results are averaged under it

    def __post_init__(self) -> None:
        for name, choices in (("dtype", DTYPES), ("layout", LAYOUTS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"unknown {name} {getattr(self, name)!r}: choose from {', '.join(choices)}")
        for name in ("m", "n", "k", "batch"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        if max(self.m, self.n, self.k, self.batch) > LARGEST_SIZE:
            raise ValueError(f"{self} is too large: M, N, K and the batch may each be at most {LARGEST_SIZE}")
        if self.kind:
            self._check_layer()

    def _check_layer(self) -> None:
        if self.kind not in VARIANTS:
            raise ValueError(f"unknown variant {self.kind!r}: leave it empty or choose from {', '.join(VARIANTS)}")
        if self.kind in FLAT_VARIANTS and (self.batch > 1 or self.dtype not in ("fp16", "bf16")):
            raise ValueError("a flat weight is fp16 or bf16, and has no batch")
        if self.batch > 1:
            raise ValueError(f"{self.kind} is a linear layer, which has no batch: multiply m by it instead")
        if self.kind in GATED_ACTIVATIONS and self.n % 2:
            raise ValueError(f"{self.kind} needs an even n, not {self.n}")

    @property
    def kind(self) -> str:
        """The variant, which the flat regimes may leave out."""
        return self.variant or ("flat" if self.regime in _FLAT_REGIMES else "")

    @property
    def flat(self) -> Layout | None:
        format = FLAT_VARIANTS.get(self.kind)
        return (
            Layout(format, self.dtype, self.n, self.k, GROUP_SIZES[-1] if format == "int4" else 0) if format else None
        )

    @property
    def problem(self) -> Problem:
        return Problem.dense(self.m, self.n, self.k, self.dtype, self.layout, self.batch)

    def shrunk(self) -> "Case":
        """The same case at a size that Triton's interpreter runs in a moment. Each size keeps its alignment."""
        m, n, k = (min(size, most + size % 16) for size, most in ((self.m, 128), (self.n, 128), (self.k, 512)))
        return replace(self, m=m, n=n, k=k, batch=min(self.batch, 3))

    def __str__(self) -> str:
        batch = f"{self.batch} x " if self.batch > 1 else ""
        return f"{batch}{self.m}x{self.n}x{self.k} {self.dtype} {self.layout} {self.variant}".rstrip()
