"""The kernel names in AITER's tuning tables."""

import re

from tritongemm.policy.descriptors.words import assign, dtypes, operands, shape, shapes, tile, word
from tritongemm.policy.source import Source


def _preshuffled(name: str) -> bool | None:
    """AITER spells it in several ways, one of them `bpreshuflle`."""
    return True if re.search(r"(?i)(?<!nob)preshuf|flatmm", name) else None


def _types(text: str) -> list[str]:
    return [{"f8": "fp8"}.get(name, name) for name in dtypes(text)]


def read_generated(name: str) -> Source:
    """The names of generated kernels, told apart by their shapes.

    CK: `..._[SCALES_]THREADSxMxNxK_[VECTORS_]INSTRUCTION_..._intrawave_v3`.
    ck_tile and flatmm: `..._[OPTIONS_]MxNxK_WARPS_INSTRUCTION`, where the last option is the blocks per CU.
    FlyDSL: `..._MxNxK_A_B_OUT_OPTIONS`.
    """
    found = shapes(name)
    triples = [sizes for sizes in found if len(sizes) == 3]
    if name.startswith("flydsl"):
        fields = tile(triples[0] if triples else shape("_t", name))
        fields |= assign("dtype_a dtype_b dtype_out", _types(name))
    elif "cktile" in name or name.startswith("flatmm"):
        fields = tile(triples[0] if triples else None) | assign("warps instruction", triples[1:])
        fields |= assign("blocks_per_cu", (sizes[-1] for sizes in found if len(sizes) == 10))
    else:
        fields = assign("threads block_m block_n block_k", next((sizes for sizes in found if len(sizes) == 4), None))
        pairs = [sizes for sizes in found if len(sizes) == 2]
        fields |= assign("instruction", pairs[1:] if re.search("preshuffle|blockscale", name) else pairs)
    return Source(
        family="aiter",
        schedule=word(r"_(intrawave|interwave|default)", name.lower()),
        pipeline=word(r"wave_(v\d)", name),
        preshuffle=_preshuffled(name),
        **fields,
    )


def read_assembly(name: str) -> Source:
    """`I8gemm_OUT_SCALES[_BpreShuffle]_MxN`, mostly inside a mangled symbol."""
    operand, _, rest = name.partition("gemm")
    return Source(
        family="aiter",
        preshuffle=_preshuffled(name),
        **tile(shape("_", rest)),
        **operands(_types(operand)),
        **assign("dtype_out", _types(rest)),
    )
