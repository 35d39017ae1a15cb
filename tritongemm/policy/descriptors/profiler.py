"""The flags of `cutlass_profiler`, from its command line or from the arguments that it prints."""

import re
from dataclasses import replace

from tritongemm.policy.descriptors import names
from tritongemm.policy.descriptors.cpp import Code
from tritongemm.policy.descriptors.words import NUMBER, Fields, tile, word
from tritongemm.policy.elements import element_named
from tritongemm.policy.source import Source

_TILE = "cta_|threadblock_shape::"
_SHAPES = {
    "warps": "warps_|warp_count::",
    "instruction": "inst_|instruction_shape::",
    "cluster": "cluster_|cluster_shape::",
    "problem": "|problem_size::",
}
_NUMBERS = {"stages": "stages|threadblock_stages", "split_k": "split_k_slices", "arch": "min_cc"}
_TYPES = {"dtype_a": "a", "dtype_b": "b", "dtype_c": "c", "dtype_out": "d", "dtype_acc": "accum|accumulator_type"}


def read(code: Code) -> Source | None:
    """Of a list or a range of values, the first. The flags add to a kernel's name, if the text has one."""
    text = re.sub(r"(?<=\w)-", "_", code.text.lower())

    def value(flag: str, pattern: str = r"(\w{1,40})") -> str | None:
        return word(rf"--(?:{flag})(?:\s*=|\s)\s*{pattern}", text)

    def number(flag: str) -> int | None:
        digits = value(flag, f"(-?{NUMBER})")
        return int(digits) if digits else None

    def shape(prefix: str) -> tuple[int | None, ...]:
        return tuple(number(f"(?:{prefix}){axis}") for axis in "mnk")

    fields: Fields = tile(shape(_TILE)) | {"op_class": value("op_class|opcode_class", "(simt|(?:wmma_?)?tensorop)")}
    fields |= {name: number(flag) for name, flag in _NUMBERS.items()}
    fields |= {name: element_named(value(flag) or "") for name, flag in _TYPES.items()}
    for name, prefix in _SHAPES.items():
        m, n, k = shape(prefix)
        if m is not None and n is not None:
            fields[name] = (m, n, 1 if k is None else k)
    orders = [value(operand, r"\w{1,9}:(row|col|t|n)") for operand in "ab"]
    if all(orders):
        fields["layout"] = "".join("t" if order in ("row", "t") else "n" for order in orders)
    stated = {name: each for name, each in fields.items() if each is not None}
    if not stated:
        return None
    return replace(names.read(code) or Source(family="cutlass_profiler"), **stated)
