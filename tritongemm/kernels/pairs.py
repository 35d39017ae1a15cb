"""Arithmetic on two 16-bit floats in one 32-bit word. Each primitive is one instruction, beside its plain meaning."""

import triton
import triton.language as tl


@triton.constexpr_function
def twice(bits: int) -> int:
    """The same 16 bits in both halves of a word."""
    return bits * 0x10001


@triton.constexpr_function
def power_of_two(exponent: int, dtype: tl.dtype) -> int:
    return ((exponent + dtype.exponent_bias) << dtype.fp_mantissa_width) * 0x10001


@triton.jit
def halves(word: tl.tensor, DTYPE: tl.constexpr) -> tl.tuple:
    return word.to(tl.uint16).to(DTYPE, bitcast=True), (word >> 16).to(tl.uint16).to(DTYPE, bitcast=True)


@triton.jit
def _fma_of_halves(a: tl.tensor, b: tl.tensor, c: tl.tensor, HALF: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    x, y, z = halves(a, DTYPE)[HALF], halves(b, DTYPE)[HALF], halves(c, DTYPE)[HALF]
    exact = x.to(tl.float32) * y.to(tl.float32) + z.to(tl.float32)
    return exact.to(DTYPE).to(tl.uint16, bitcast=True).to(tl.uint32) << 16 * HALF


@triton.jit
def fma(a: tl.tensor, b: tl.tensor, c: tl.tensor, DTYPE: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    """`a * b + c` in each half. `b` and `c` may be constants."""
    if not PTX:
        b, c = tl.zeros_like(a) | b, tl.zeros_like(a) | c
        return _fma_of_halves(a, b, c, 0, DTYPE) | _fma_of_halves(a, b, c, 1, DTYPE)
    elif DTYPE.is_bf16():
        return tl.inline_asm_elementwise("fma.rn.bf16x2 $0, $1, $2, $3;", "=r,r,r,r", [a, b, c], tl.uint32, True, 1)
    else:
        return tl.inline_asm_elementwise("fma.rn.f16x2 $0, $1, $2, $3;", "=r,r,r,r", [a, b, c], tl.uint32, True, 1)


@triton.jit
def add(a: tl.tensor, b: tl.tensor, DTYPE: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    """Ampere has no other way to add bf16, and the assembler makes a plain addition of it where there is one."""
    return fma(a, power_of_two(0, DTYPE), b, DTYPE, PTX)


@triton.jit
def and_or(a: tl.tensor, b: tl.tensor, c: tl.tensor, PTX: tl.constexpr) -> tl.tensor:
    """`a & b | c`. Left to itself, the assembler spends an instruction on each constant."""
    if PTX:
        return tl.inline_asm_elementwise("lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,r,r", [a, b, c], tl.uint32, True, 1)
    else:
        return a & (tl.zeros_like(a) | b) | c
