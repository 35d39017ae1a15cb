"""CUTLASS in C++: version 2's `GemmShape` and CuTe's `Shape`, alone, under aliases or inside a kernel's type."""

import re
from itertools import dropwhile

from tritongemm.policy.descriptors.cpp import Code, Term, element, elements, named, sizes
from tritongemm.policy.descriptors.words import Fields, assign, number, tile, word
from tritongemm.policy.source import DescriptorError, Sizes, Source

_CUTE_SHAPE = "Shape|tuple|make_shape|make_tile|Tile"
# What an alias's name says of its shape. The first that matches wins.
_ROLES = {
    "other": r"epi|problem|atom|perm|scale|layout|warpcount",
    "cluster": r"cluster",
    "warp_tile": r"warp",
    "instruction": r"inst|op(shape)?$",
    "block": r"block|cta|tile|^tb",
}
_TYPES = {
    "dtype_a": "element(input)?a|t(ype)?a",
    "dtype_b": "element(input)?b|t(ype)?b",
    "dtype_acc": "elementacc(um|umulator)?",
    "dtype_c": "elementc",
    "dtype_out": "element(d|output)",
}
_KERNEL = r"(Default)?(Sparse)?Gemm(?!Shape)\w*|CollectiveBuilder|CollectiveMma"


def read(code: Code) -> Source | None:
    classic = [term for term in code.terms if term.name == "GemmShape"]
    cute = [term for term in code.terms if named(term, _CUTE_SHAPE) and len(sizes(term)) == 3 - term.cut_short]
    if not classic and not cute:
        return None
    shapes = _shapes(code, classic or cute, is_cute=not classic)
    op_class = word(r"OpClass(Simt|(?:Wmma)?TensorOp)", code.text)
    schedule = word(r"Kernel\w{0,40}WarpSpecialized(Cooperative|Pingpong|[12]Sm)", code.text)
    return Source(
        family="cpp_gemmshape" if classic else "cpp_cute",
        arch=number(r"(?:\b|Mainloop)Sm", code.text),
        op_class=op_class and op_class.lower().replace("wmma", "wmma_"),
        schedule=schedule and schedule.lower(),
        stages=_stages(code),
        split_k=code.number("k?splitk(slices|factor)?"),
        stream_k=True if "StreamK" in code.text else None,
        **tile(shapes.pop("block", None)),
        **shapes,
        **_types(code),
    )


def _shapes(code: Code, terms: list[Term], is_cute: bool) -> Fields:
    """An alias's name gives a shape its role. The other shapes take the roles that are left, in the usual order."""
    aliases = {value: name.lower() for name, value in reversed(code.defined.items())}
    roles = {
        term: next((role for role in _ROLES if re.search(_ROLES[role], aliases.get(term, ""))), None) for term in terms
    }
    found: dict[str, Sizes] = {}
    for term in sorted(terms, key=lambda term: roles[term] is None):
        shape = sizes(term)
        if roles[term]:
            free = [str(roles[term])]
        elif is_cute:
            free = ["cluster" if max(shape) <= 16 and shape[-1] < 4 else "block"]
        else:
            free = ["block", "warp_tile", "instruction"]
        role = next((role for role in free if role not in found), "other")
        if role != "other" and (len(shape) == 3 or (term.cut_short and role == "block")):
            found[role] = shape
        elif role != "other" and not term.cut_short:
            raise DescriptorError(
                "GemmShape takes three positive numbers, or names defined as such: GemmShape<128, 64, 32>"
            )
    return dict(found)


def _stages(code: Code) -> int | None:
    """A mainloop's first number, or the first after a kernel's shapes, or else a constant that is named for it."""
    if "StageCountAuto" in code.text:
        return 0
    mainloop, kernel = code.find(r"Mainloop\w*|StageCount|MmaMultistage"), _kernel(code)
    after_shapes = dropwhile(lambda arg: not named(arg, "GemmShape"), kernel.args if kernel else ())
    numbers = (arg for arg in (mainloop.args if mainloop else after_shapes) if isinstance(arg, int))
    return next(numbers, code.number("k?(num|pipeline)?stages?(count)?"))


def _kernel(code: Code) -> Term | None:
    """The kernel's or mainloop's type, which lists the element types from A on. An epilogue's builder has no A."""
    candidates = (term for term in code.terms if named(term, _KERNEL))
    return next((term for term in candidates if elements(term.args[:3])), None)


def _types(code: Code) -> Fields:
    kernel = _kernel(code)
    by_place = assign("dtype_a dtype_b", elements(kernel.args) if kernel else None)
    return by_place | {field: name for field, aliases in _TYPES.items() if (name := element(code.lookup(aliases)))}
