"""PTX's types. Registers and memory hold bits, which `decode` turns into numbers and `encode` turns back."""

import numpy as np
import torch

from tritongemm.runtime.device import DTYPES

INTEGERS = {
    f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}") for kind in "bus" for size in (1, 2, 4, 8)
}
# A type that ends in x2 is a pair in one word, and decodes to twice as many numbers.
_FLOAT_BYTES = {"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "tf32": 4, "f32": 4, "f64": 8}
BITS = INTEGERS | {kind: np.dtype(f"u{size}") for kind, size in _FLOAT_BYTES.items()} | {"pred": np.dtype(bool)}
BITS |= {kind + pair: np.dtype(f"u{size}") for kind in ("e4m3", "e5m2") for pair, size in (("", 1), ("x2", 2))}
_TF32_BITS = 0xFFFFE000


def decode(bits, kind):
    bits = bits.astype(BITS[kind], copy=False)
    match kind:
        case "f32":
            return bits.view(np.float32)
        case "f64":
            return bits.view(np.float64)
        case "tf32":
            return (bits & _TF32_BITS).view(np.float32)
        case "f16" | "f16x2":
            return bits.view(np.float16).astype(np.float32)
        case "e4m3" | "e5m2" | "e4m3x2" | "e5m2x2":
            return torch.from_numpy(bits.copy()).view(DTYPES[kind[:4]]).float().numpy()
        case "bf16" | "bf16x2":
            return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return bits


def encode(numbers, kind):
    """Floats are rounded to the nearest, with ties to even."""
    match kind:
        case "f32" | "f64" | "f16" | "f16x2":
            return numbers.astype(f"float{kind[1:3]}", copy=False).view(BITS[kind])
        case "bf16" | "bf16x2":
            last_place = np.ldexp(1.0, np.maximum(np.frexp(numbers)[1], -125) - 8)
            rounded = encode(np.rint(numbers / last_place) * last_place, "f32")
            return (rounded >> 16).astype(np.uint16).view(BITS[kind])
    return numbers.astype(BITS[kind], copy=False)


def round_to_tf32(bits):
    """Ties go away from zero."""
    return np.where(np.isnan(decode(bits, "f32")), bits | 1 << 22, bits + 0x1000) & _TF32_BITS


def literal(text):
    """The bits of a number in the code."""
    if text[:2] in ("0f", "0d"):
        return int(text[2:], 16)
    return 0 if text == "0.0" else int(text.removesuffix("U"), 0) % 2**64
