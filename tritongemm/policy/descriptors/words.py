"""The pieces that kernel names are made of."""

import re
from collections.abc import Iterable
from typing import Any

from tritongemm.policy.elements import element_named
from tritongemm.policy.source import Sizes

NUMBER = r"\d{1,9}"
SHAPE = rf"{NUMBER}(?:x{NUMBER})+|{NUMBER}(?=x$)"  # or its first size, where the name is cut after it
Fields = dict[str, Any]


def word(pattern: str, text: str) -> str | None:
    """The first group of the first match."""
    match = re.search(pattern, text, re.ASCII)
    return match[1] if match else None


def number(prefix: str, text: str, suffix: str = "") -> int | None:
    digits = word(rf"{prefix}({NUMBER}){suffix}", text)
    return int(digits) if digits else None


def shape(prefix: str, text: str) -> Sizes | None:
    """The sizes of the `128x64x32` that follows `prefix`."""
    found = word(rf"{prefix}({SHAPE})", text)
    return tuple(map(int, found.split("x"))) if found else None


def shapes(name: str) -> list[Sizes]:
    """Each word of a name that is a shape and nothing else."""
    return [tuple(map(int, each.split("x"))) for each in re.findall(rf"_({SHAPE})(?=_|x?$)", name)]


def dtypes(text: str) -> list[str]:
    """Each word that is an element type. Of a scaled type, such as `ue8m0xe2m1`, the type that is scaled."""
    return [name for each in text.split("_") if (name := element_named(each.rpartition("x")[2]))]


def assign(names: str, values: Iterable[Any] | None) -> Fields:
    """Give `values` to the fields in `names`, as far as they go."""
    return dict(zip(names.split(), values or (), strict=False))


def tile(sizes: Iterable[int | None] | None) -> Fields:
    return assign("block_m block_n block_k", sizes)


def operands(types: list[str]) -> Fields:
    """The types of A and B, where one may stand for both."""
    return assign("dtype_a dtype_b", types * 2)
