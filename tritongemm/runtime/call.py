"""One launch of a kernel, described without tensors, so that it can be compiled with no GPU and kept in a plan.

An argument is a leaf below, a plain `int` (32 bits, nothing assumed of it), None, or a tuple of arguments. Only what
a leaf states is compiled in, so no kernel is specialized on a size by accident.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple


class Slot(IntEnum):
    """The values that change from call to call, in the order in which a plan passes them."""

    ALPHA = 0
    BETA = 1
    A = 2
    B = 3
    OUT = 4
    ADDEND = 5
    BIAS = 6
    SUMS = 7
    SUMS_UP = 8  # the second half of a gated product's sums
    SCALE_A = 9
    SCALE_B = 10
    OFFSETS = 11
    PACKED_A = 12
    PACKED_B = 13
    PARTIALS = 14


_TRITON_NAMES = {"e4m3": "fp8e4nv", "e5m2": "fp8e5", "int8": "i8", "int32": "i32"}


def triton_name(dtype: str) -> str:
    return _TRITON_NAMES.get(dtype, dtype)


class Constant(NamedTuple):
    value: Any


class Integer(NamedTuple):
    value: int
    bits: int
    divisor: int


class Scalar(NamedTuple):
    slot: Slot


class Pointer(NamedTuple):
    slot: Slot
    dtype: str
    alignment: int


class TensorMap(NamedTuple):
    slot: Slot
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]
    halved: bool  # the block's rows are really two runs, one for each index of the dimension before them
    tf32: bool  # the copy engine rounds what it loads
    rows: int  # of the block's that are loaded; 0 if this launch never uses the map


class NextParameter(NamedTuple):
    """A constant: the place of the next leaf among the compiled kernel's parameters."""


_LEAVES = {Constant, Integer, Scalar, Pointer, TensorMap, NextParameter, int, bool, type(None)}


@dataclass(frozen=True)
class KernelCall:
    kernel: Any
    name: str  # what a profile shows
    arguments: tuple[Any, ...]
    programs: int
    num_warps: int
    num_stages: int = 1
    registers: int | None = None  # a limit for each thread
    cluster: int = 1
    dependent: bool = False


def leaves(arguments: tuple[Any, ...], path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    for index, argument in enumerate(arguments):
        if type(argument) in _LEAVES:
            yield (*path, index), argument
        else:
            yield from leaves(argument, (*path, index))


def map_leaves(function: Callable[[Any], Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    mapped = [function(each) if type(each) in _LEAVES else map_leaves(function, each) for each in arguments]
    return tuple.__new__(type(arguments), mapped)
