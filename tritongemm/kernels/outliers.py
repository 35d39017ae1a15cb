"""The products of a lossless weight's outliers, which its codes hold as zeros. Gluon kernels call this too.

A row's outliers are taken in turns. A turn waits for memory twice: for its entry, then for the input at its column.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.division import divide
from tritongemm.kernels.epilogue import Strided, pointers
from tritongemm.kernels.formats import Flat
from tritongemm.kernels.pairs import halves
from tritongemm.kernels.schedule import Work
from tritongemm.policy import flat

OUTLIER_WORDS = tl.constexpr(flat.OUTLIER_WORDS)


class Turns(NamedTuple):
    """A unit takes every `stride`th of each row's outliers, from `first` on."""

    start: Any
    end: Any
    first: Any
    stride: Any


@triton.jit
def load_outliers(weight: Flat, index: tl.tensor, live: tl.tensor) -> tl.tuple:
    """Their columns, and words that hold their values. Nothing waits for either until it is used."""
    entries = weight.words + weight.outliers_at + index.to(tl.int64) * OUTLIER_WORDS
    return tl.load(entries + 1, live, 0), tl.load(entries + 2, live, 0)


@triton.jit
def bounds_of(weight: Flat, rows: tl.tensor) -> tl.tuple:
    """Where the outliers of a column of rows begin and end."""
    return tl.load(weight.words + weight.starts_at + rows), tl.load(weight.words + weight.starts_at + rows + 1)


@triton.jit
def longest(start: tl.tensor, end: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(end - start, 1), 0)


@triton.jit
def turns_of(weight: Flat, stored: tl.tensor, work: Work, unit: tl.tensor) -> Turns:
    """The parts of a split tile take turns, whatever their share of K."""
    start, end = bounds_of(weight, stored)
    first = divide(tl.maximum(unit - work.whole, 0), work.parts)[1]
    return Turns(start, end, first, tl.where(unit < work.whole, 1, work.parts.value))


@triton.jit
def load_entries(weight: Flat, turns: Turns, first: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """For each of `COUNT` turns, its columns, its values and whether a row has it."""
    entries = ()  # type: tl.tuple
    for each in tl.static_range(COUNT):
        index = turns.start + first + each * turns.stride
        entries += (load_outliers(weight, index, index < turns.end) + (index < turns.end,),)
    return entries


@triton.jit
def load_inputs(entries: tl.tuple, a: Strided, rows: tl.tensor, work: Work, at: tl.tuple) -> tl.tuple:
    inputs = ()  # type: tl.tuple
    for each in tl.static_range(len(entries)):
        inputs += (tl.load(pointers(a, at, rows, entries[each][0]), entries[each][2] & (rows < work.m), 0.0),)
    return inputs


@triton.jit
def add_products(sums: tl.tensor, entries: tl.tuple, inputs: tl.tuple) -> tl.tensor:
    for each in tl.static_range(len(entries)):
        sums += halves(entries[each][1], inputs[each].dtype)[0].to(tl.float32) * inputs[each].to(tl.float32)
    return sums


@triton.jit
def add_outliers(
    sums: tl.tensor,
    weight: Flat,
    turns: Turns,
    a: Strided,
    rows: tl.tensor,
    work: Work,
    at: tl.tuple,
    TAKEN: tl.constexpr = 0,
) -> tl.tensor:
    """`sums` is the weight's rows by the input's `rows`, and already holds the first `TAKEN` turns."""
    together: tl.constexpr = 4 if sums.shape[1] <= 32 else 1  # turns, whose loads then wait side by side
    for turn in range(turns.first + TAKEN * turns.stride, longest(turns.start, turns.end), turns.stride * together):
        entries = load_entries(weight, turns, turn, together)
        sums = add_products(sums, entries, load_inputs(entries, a, rows, work, at))
    return sums
