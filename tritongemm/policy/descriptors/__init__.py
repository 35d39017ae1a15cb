"""From text to what it says. Each module knows one family's grammar, and reads in time linear in the text."""

import re

from tritongemm.policy.descriptors import ck, ck_tile, cutlass_types, names, profiler, templates
from tritongemm.policy.descriptors.cpp import Code
from tritongemm.policy.layouts import Model
from tritongemm.policy.source import DescriptorError, Source

LONGEST_TEXT = 64 * 1024
EXAMPLES = (
    "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_void_f16_128x128x64_2x1x1_0_tnn_align8_warpspecialized_pingpong_epi_tma",
    "cutlass_tensorop_s16816gemm_bf16_128x128_32x4_tn_align8",
    "nvjet_tst_128x192_64x5_2x1_v_bz_coopB_TNN",
    "--cta_m=128 --cta_n=128 --cta_k=32 --stages=4",
    "GemmShape<128, 128, 32>",
    "Shape<_128, _256, _64>",
    "DeviceGemmXdl<256, 128, 128, 4, 8, 32, 32, 2, 2>",
    "TileFlatmmShape<sequence<128, 128, 64>, sequence<1, 4, 1>, sequence<16, 16, 32>>",
)
_UNDERSTOOD = "These are understood:\n  " + "\n  ".join(EXAMPLES)
_COMMENT = r"(?s:/\*.*?(?:\*/|\Z))|(?://|#).*"
_QUOTE = "[\"'`\u2018\u2019\u201c\u201d\\\\]"  # and the shell's line continuation
# A text that several could read goes to the first: profiler output holds a name too, and a name sits in a C++ call.
_READERS = (templates.read, profiler.read, names.read, ck_tile.read, ck.read, cutlass_types.read)


def read(text: str) -> Source | Model:
    """What `text` says, unchecked: a model for a template that has one, and otherwise a source."""
    if len(text) > LONGEST_TEXT or len(text.encode(errors="replace")) > LONGEST_TEXT:
        raise DescriptorError("the text is over 64 KiB: give only the kernel's name or the lines with its shapes")
    code = Code(re.sub(_QUOTE, "", re.sub(_COMMENT, " ", text)))
    for reader in _READERS:
        if found := reader(code):
            return found
    raise DescriptorError(f"cannot read {text.strip()[:200]!r} as a CUTLASS, cuBLAS or CK descriptor. {_UNDERSTOOD}")


def require_tile(source: Source) -> None:
    if not source.has_tile:
        stated = ", ".join(f"{name} {value}" for name, value in source.stated().items())
        raise DescriptorError(f"the descriptor has no tile; it gives only: {stated}. {_UNDERSTOOD}")
