"""Finds a kernel's name in a line of a profile, and hands it to its family's grammar."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tritongemm.policy.descriptors import aiter, ck_tile, cublas, cutlass_names
from tritongemm.policy.descriptors.cpp import Code
from tritongemm.policy.descriptors.words import number
from tritongemm.policy.source import Source

# How each family's names begin. The first that matches wins.
_GRAMMARS = (
    (r"cutlass(?:3x)?_sm\d", cutlass_names.read_3),
    (r"cutlass_(?:\d{2,3}_)?(?:simt|(?:wmma_|sp|bs)?tensorop)", cutlass_names.read_2),
    (r"nvjet_", cublas.read_nvjet),
    (r"sm\d{2,3}_xmma", cublas.read_xmma),
    (rf"(?:{'|'.join(cublas.GENERATIONS)})_", cublas.read_legacy),
    (r"(?<![a-z0-9])(?:a\d{1,2}w\d{1,2}_|flydsl_|flatmm_uk|bf16_batched_|fp8_rowwise_)", aiter.read_generated),
    (r"(?:[Ii]8|fp?[48]|bf16|fp?16)gemm_", aiter.read_assembly),
    (r"(?:gemm|flatmm)_(?=\w{0,80}_[rc]{3,4}_)|tile_(?:gemm|flatmm)_shape_", ck_tile.read_name),
)
_REST = r"\w{0,400}"


def read(code: Code) -> Source | None:
    """A terminal may have wrapped the name, so it is also read without its breaks. The fullest reading wins."""
    lines = [line.strip() for line in code.text.splitlines()]
    spellings = dict.fromkeys(("".join(lines), code.text, "".join(code.text.split())))
    readings = [source for text in spellings if (source := _read(text))]
    return max(readings, key=lambda source: len(source.stated()), default=None)


def _read(text: str) -> Source | None:
    for start, grammar in _GRAMMARS:
        if match := re.search(f"(?:{start}){_REST}", text, re.ASCII):
            source = _without_broken_size(grammar(match[0]), match[0])
            return replace(source, remarks=(*source.remarks, *_remarks(match[0], text[match.end() :])))
    return None


def _remarks(name: str, rest: str) -> Iterator[str]:
    if re.search("(?i)_split_?k(?!_off)", name):
        yield "it splits K, but its name does not say into how many parts: set split_k"
    if rest.startswith(("...", "\u2026")):
        yield "the name is cut short: what it lacks is assumed"


def _without_broken_size(source: Source, name: str) -> Source:
    """A name that ends in `128x12` was cut inside `128x128`: whole sizes are multiples of 8."""
    last = number("x", name, "$")
    if last and last % 8:
        if last == source.block_k:
            return replace(source, block_k=None)
        if last == source.block_n:
            return replace(source, block_n=None)
    return source
