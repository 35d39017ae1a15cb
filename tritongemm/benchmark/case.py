"""One product to check and time, described without torch."""

import functools
import re
from dataclasses import dataclass, replace

from tritongemm.policy.elements import element_named
from tritongemm.policy.flat import BITS, GROUP_SIZES, Layout
from tritongemm.policy.problem import (
    ACTIVATIONS,
    FLOATS,
    GATED_ACTIVATIONS,
    LARGEST_SIZE,
    SCALE_BLOCK,
    Problem,
    Scale,
    cdiv,
)

EIGHT_BIT_DTYPES = ("fp8", "int8")
DTYPES = (*FLOATS, "tf32", *EIGHT_BIT_DTYPES)
LAYOUTS = ("nn", "nt", "tn", "tt")
FLAT_VARIANTS = {"flat" if name == "plain" else name: name for name in BITS}  # and the format of each
SCALINGS = ("tensor", "row", "block")
_EPILOGUES = (*ACTIVATIONS, "residual")
_UNJOINED = (*_EPILOGUES, *FLAT_VARIANTS, *SCALINGS, "grouped")
VARIANTS = (*_UNJOINED, *(f"{family}+{gate}" for family in (*FLAT_VARIANTS, *SCALINGS) for gate in GATED_ACTIVATIONS))
_FLAT_REGIMES = ("flat", "flat-lossless", "flat-8bit", "flat-int4", "flat-prefill")
_BY_ELEMENT = {element_named(dtype): dtype for dtype in DTYPES} | dict.fromkeys(("e4m3", "e5m2", "f8"), "fp8")


@functools.cache
def dtype_named(spelling: str) -> str:
    """Our name for `torch.float16`, `half` and the like. A word for none of `DTYPES` is returned as it is."""
    return _BY_ELEMENT.get(element_named(spelling), spelling)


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
    batch: int = 1  # or the experts of a grouped product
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
        if self.kind or self.dtype in EIGHT_BIT_DTYPES:
            self._check_kind()

    def _check_kind(self) -> None:
        if self.kind and self.kind not in VARIANTS:
            raise ValueError(
                f"unknown variant {self.kind!r}: leave it empty or choose from {', '.join(_UNJOINED)}. "
                "A flat format or a scaling may be gated, as in int4+swiglu"
            )
        if self.family in FLAT_VARIANTS and (self.batch > 1 or self.dtype not in ("fp16", "bf16")):
            raise ValueError("a flat weight is fp16 or bf16, and has no batch")
        if self.kind and (self.family in SCALINGS) != (self.dtype in EIGHT_BIT_DTYPES):
            raise ValueError(
                f"{self.dtype} has no variant {self.kind}: the scalings {', '.join(SCALINGS)} are the variants of "
                "fp8 and int8, and of no other dtype"
            )
        if self.batch > 1 and self.family != "grouped":
            raise ValueError(
                f"{self.kind or self.dtype} is a linear layer, which has no batch: multiply m by it instead"
            )
        if self.epilogue in GATED_ACTIVATIONS and self.n % 2:
            raise ValueError(f"{self.kind} needs an even n, not {self.n}")

    @property
    def kind(self) -> str:
        """The variant, which fp8 and the flat and grouped regimes may leave out."""
        if self.variant or self.regime == "grouped":
            return self.variant or "grouped"
        return "flat" if self.regime in _FLAT_REGIMES else "tensor" if self.dtype == "fp8" else ""

    @property
    def family(self) -> str:
        """The kind without its epilogue: a flat variant, a scaling, "grouped" or nothing."""
        return "" if self.kind in _EPILOGUES else self.kind.partition("+")[0]

    @property
    def epilogue(self) -> str:
        return self.kind if self.kind in _EPILOGUES else self.kind.partition("+")[2]

    @property
    def ragged(self) -> str:
        """The size that a grouped case cuts among its experts. With A transposed it is the weights' gradient."""
        return "" if self.family != "grouped" else "k" if self.layout[0] == "t" else "m"

    @property
    def flat(self) -> Layout | None:
        format = FLAT_VARIANTS.get(self.family)
        return (
            Layout(format, self.dtype, self.n, self.k, GROUP_SIZES[-1] if format == "int4" else 0) if format else None
        )

    @property
    def problem(self) -> Problem:
        """The operands, without the epilogue and with a flat weight as the dense one that it stands for."""
        dtype = "e4m3" if self.dtype == "fp8" else self.dtype
        problem = Problem.dense(self.m, self.n, self.k, dtype, self.layout, self.batch)
        if self.family == "grouped":
            return self._grouped(problem)
        if self.family in SCALINGS:
            return replace(problem, out=replace(problem.out, dtype="bf16"), scales=self._scales())
        return problem

    def _grouped(self, batched: Problem) -> Problem:
        a, b, out = (replace(each, batch_strides=(0,)) for each in (batched.a, batched.b, batched.out))
        if self.ragged == "k":
            out = replace(out, batch_strides=(self.m * self.n,))
            return replace(batched, a=a, b=b, out=out, batch=(self.batch,), ragged="k")
        b = replace(b, batch_strides=(self.n * self.k,))
        return replace(batched, a=a, b=b, out=out, batch=(self.batch,), ragged="m")

    def _scales(self) -> tuple[Scale, Scale]:
        """As cuBLAS wants them: block scales have M contiguous for A, and K contiguous and padded to four for B."""
        if self.family == "block":
            return Scale(1, self.m), Scale(4 * cdiv(self.k, 4 * SCALE_BLOCK), 1, SCALE_BLOCK)
        scale = Scale(row_stride=int(self.family == "row"))
        return scale, scale

    def shrunk(self) -> "Case":
        """The same case at a size that Triton's interpreter runs in a moment. Each size keeps its alignment."""
        m, n, k = (min(size, most + size % 16) for size, most in ((self.m, 64), (self.n, 128), (self.k, 256)))
        return replace(self, m=m, n=n, k=k, batch=min(self.batch, 3))

    def __str__(self) -> str:
        batch = f"{self.batch} x " if self.batch > 1 else ""
        variant = self.kind if self.family == "grouped" else self.variant
        return f"{batch}{self.m}x{self.n}x{self.k} {self.dtype} {self.layout} {variant}".rstrip()
