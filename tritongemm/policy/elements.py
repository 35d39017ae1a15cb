"""Element types, under the short names that CUTLASS and CK give them."""

# The short name, its bits, and its other spellings without `_t`.
_TYPES = (
    ("f16", 16, "fp16 half float16"),
    ("bf16", 16, "b16 bfloat16 bhalf nv_bfloat16"),
    ("tf32", 32, "tfloat32"),
    ("f32", 32, "fp32 float float32"),
    ("f64", 64, "fp64 double float64"),
    ("cf32", 64, ""),
    ("cf64", 128, ""),
    ("e4m3", 8, "float_e4m3 float8_e4m3fn"),
    ("e5m2", 8, "float_e5m2 float8_e5m2"),
    ("fp8", 8, "f8_fnuz f8_ocp"),
    ("bf8", 8, "bf8_fnuz bf8_ocp"),
    ("f8", 8, ""),
    ("f6", 6, "fp6"),
    ("e2m3", 6, "float_e2m3"),
    ("e3m2", 6, "float_e3m2"),
    ("f4", 4, "fp4 pk_fp4"),
    ("e2m1", 4, "float_e2m1"),
    ("s64", 64, "int64"),
    ("s32", 32, "i32 int int32"),
    ("u32", 32, "uint32"),
    ("s16", 16, "int16 short"),
    ("u16", 16, "uint16"),
    ("s8", 8, "i8 int8 char"),
    ("u8", 8, "uint8"),
    ("s4", 4, "i4 int4 int4b pk_int4"),
    ("u4", 4, "uint4 uint4b"),
    ("s2", 2, "int2b"),
    ("u2", 2, "uint2b"),
    ("b1", 1, "uint1b"),
    ("void", 0, ""),
)
_BITS = {name: bits for name, bits, _ in _TYPES}
_NAMES = {spelling: name for name, _, others in _TYPES for spelling in (name, *others.split())}


def element_named(spelling: str) -> str | None:
    """The short name of `half_t`, `F16`, `torch.half` and the like, or None for a word that is no element type."""
    return _NAMES.get(spelling.lower().removeprefix("torch.").lstrip("_").removesuffix("_t"))


def bits_of(spelling: str) -> int:
    """0 for `void`, and for a word that is no element type."""
    return _BITS[element_named(spelling) or "void"]
