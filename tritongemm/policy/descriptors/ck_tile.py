"""ck_tile: its shape types, the constants of its example configs, and its kernels' names."""

import re
from dataclasses import replace

from tritongemm.policy.descriptors.cpp import Code, elements, sizes
from tritongemm.policy.descriptors.words import assign, dtypes, operands, shapes, tile, word
from tritongemm.policy.layouts import Model, TileFlatmmShape
from tritongemm.policy.source import DescriptorError, Source

# How configs spell the block tile, the warps and the instruction, with {0} for m, n or k.
_CONSTANTS = ("{0}tile|tile{0}|k?{0}perblock", "{0}warps?|warpperblock{0}", "{0}warptile|warptile{0}")


def read(code: Code) -> Source | Model | None:
    flat = "flatmm" in code.text.lower() or re.search(r"(?i)preshuffleb?\s*=\s*true", code.text)
    if term := code.find("Tile(Gemm|Flatmm)Shape"):
        found = [sizes(arg) for arg in term.args[:3]]
        whole = [each for each in found if len(each) == 3]
        if len(whole) < 3 and not term.cut_short:
            raise DescriptorError(
                f"{term.name} takes three sequences of three numbers, and any name among them must be defined: "
                f"{term.name}<sequence<128, 128, 64>, sequence<1, 4, 1>, sequence<16, 16, 32>>"
            )
        if flat and len(whole) == 3:
            return TileFlatmmShape(*whole)
        fields = tile(found[0] if found else None) | assign("warps instruction", whole[1:])
        source = Source(family="ck_tile_shape", **fields)
    else:
        block, *others = (tuple(code.number(names.format(axis)) for axis in "mnk") for names in _CONSTANTS)
        if block[0] is None:
            return None
        # An instruction's K is often worked out from the element type, which the text may not give.
        warps, instruction = (tuple(size for size in each if size is not None) for each in others)
        source = Source(
            family="ck_tile_config",
            warps=(*warps, 1)[:3] if len(warps) > 1 else None,
            instruction=instruction if len(instruction) > 1 else None,
            blocks_per_cu=code.number("k?blockpercu"),
            **tile(block),
        )
    problem = code.find(r"\w*PipelineProblem")
    return replace(
        source,
        schedule=word(r"::\s*(intrawave|interwave)", code.text.lower()),
        preshuffle=True if flat else None,
        **operands(elements(problem.args) if problem else []),
    )


def read_name(name: str) -> Source:
    """`gemm_DTYPE_rcr_PIPELINE_EPILOGUE_SCHEDULER_FLAGS_TILE_WARPS_INSTRUCTION`, or a shape's own `GetName()`."""
    found = shapes(name)
    return Source(
        family="ck_tile_name",
        layout=word(r"_([rc]{3,4})_", name),
        pipeline=word(r"_[rc]{3,4}_((?:comp_|basic_)?[a-z0-9]+)_", name),
        schedule=word(r"_(intrawave|interwave)", name) or word(r"_(default)_(?:True|False|\d)", name),
        preshuffle=True if re.search("preshuffle|flatmm", name) else None,
        **tile(found[0] if found else None),
        **assign("warps instruction", found[1:]),
        **operands(dtypes(name)),
    )
