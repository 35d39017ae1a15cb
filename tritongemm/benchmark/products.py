"""The kinds of product. A new kind is a class and its row in `KINDS`."""

from tritongemm.benchmark.case import SCALINGS, Case
from tritongemm.benchmark.eight_bit import Integers, Scaled
from tritongemm.benchmark.grouped import Grouped
from tritongemm.benchmark.layers import ACTIVATIONS, GATED, Activated, Flat, Quantized, WithResidual
from tritongemm.benchmark.plain import Inputs, Product, Sample, total_bytes
from tritongemm.flat.encodings import LOSSY
from tritongemm.policy.config import Config

__all__ = ["ACTIVATIONS", "GATED", "Grouped", "Inputs", "Product", "Sample", "Scaled", "product_of", "total_bytes"]

KINDS: dict[str, type[Product]] = {
    "": Product,
    **dict.fromkeys(ACTIVATIONS, Activated),
    "residual": WithResidual,
    **dict.fromkeys(("flat", "lossless"), Flat),
    **dict.fromkeys(LOSSY, Quantized),
    **dict.fromkeys(SCALINGS, Scaled),
    "grouped": Grouped,
}


def product_of(case: Case, config: Config | None = None) -> Product:
    kind = Integers if case.dtype == "int8" and not case.kind else KINDS[case.family or case.epilogue]
    return kind(case, config)
