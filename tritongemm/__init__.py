"""Matrix products in Triton, as a faster drop-in for torch's."""

import importlib
from typing import TYPE_CHECKING, Any

from tritongemm import policy
from tritongemm.policy import Config, ConfigError

if TYPE_CHECKING:
    from tritongemm import report as report
    from tritongemm.ops import (
        FlatB,
        FlatLinear,
        addmm,
        baddbmm,
        bmm,
        convert,
        coverage,
        disable,
        enable,
        enabled,
        explain,
        gemm,
        grouped_mm,
        int_mm,
        linear,
        load,
        matmul,
        mm,
        preshuffle,
        quantize,
        scaled_mm,
        set_batch_invariant,
        stats,
        unconvert,
    )

__all__ = [
    "Config",
    "ConfigError",
    "FlatB",
    "FlatLinear",
    "addmm",
    "baddbmm",
    "bmm",
    "convert",
    "coverage",
    "disable",
    "enable",
    "enabled",
    "explain",
    "gemm",
    "grouped_mm",
    "int_mm",
    "linear",
    "load",
    "matmul",
    "mm",
    "policy",
    "preshuffle",
    "quantize",
    "scaled_mm",
    "set_batch_invariant",
    "stats",
    "unconvert",
]


def __getattr__(name: str) -> Any:
    """Import torch at the first use of a product, so that the policy and the command line start without it."""
    if name == "report":  # not in `__all__`, where a star import would load pandas and matplotlib
        return importlib.import_module("tritongemm.report")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    ops = importlib.import_module("tritongemm.ops")
    globals().update({each: getattr(ops, each) for each in ops.__all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "report"})
