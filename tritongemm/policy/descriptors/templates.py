"""The CUTLASS templates that have a model, in their C++ spelling."""

import re
from collections.abc import Callable
from typing import Any

from tritongemm.policy import layouts
from tritongemm.policy.descriptors.cpp import Code, Term, Value, named, sizes
from tritongemm.policy.elements import bits_of
from tritongemm.policy.source import DescriptorError, enforce, is_element, spelled


def _plain(term: Term, pattern: str) -> list[Any]:
    """A template's arguments, if they fit `pattern`: `n` is a number, `t` a name, `s` a shape and `*` anything else."""

    def kind(arg: Value) -> tuple[str, Any]:
        if isinstance(arg, int):
            return "n", arg
        return ("s", sizes(arg)) if sizes(arg) else ("*", arg) if arg.args else ("t", arg.name)

    kinds = [kind(arg) for arg in term.args]
    if term.cut_short or not re.fullmatch(pattern, "".join(letter for letter, _ in kinds)):
        raise _MismatchError
    return [value for _, value in kinds]


class _MismatchError(Exception):
    """The arguments are not those of the template."""


def _thread_map(term: Term) -> layouts.Model:
    return layouts.DefaultThreadMapWmmaTensorOp(*_plain(term, "sssntn"))


def _tile_iterator(term: Term) -> layouts.Model:
    warp, operator, element, layout = _plain(term, "sstt")
    enforce(term.name, [(layout == "RowMajor", "only layout::RowMajor is modelled: use that")])
    return layouts.TileIteratorTensorOp(warp, operator, element)


def _shared_store(term: Term) -> layouts.Model:
    """CUTLASS 1's shapes have four sizes, each 1 unless it is given."""
    element, *rest = _plain(term, "tsssnn?")
    shapes: list[Any] = [(*shape, 1, 1)[:3] for shape in rest[:3]]
    return layouts.GemmSharedStoreIteratorDTraits(element, *shapes, *rest[3:])


def _volta_iterator(term: Term) -> layouts.Model:
    shape, element, layout, *_ = _plain(term, "stsn[*]n?")
    thread_map = named(term.args[4], "PitchLinearWarpRakedThreadMap")
    if not thread_map or not named(term.args[2], "VoltaTensorOpMultiplicandCrosswise"):
        raise _MismatchError
    covered, *arrangement = _plain(thread_map, "snsn?")
    expected = (bits_of(element), shape[0])
    rules = [
        is_element(element),
        (layout == expected, f"the layout must have the element's bits and the tile's K, {expected}, not {layout}"),
        (covered == shape, f"the thread map must cover the tile, {spelled(shape)}, not {spelled(covered)}"),
    ]
    enforce(term.name, rules)
    return layouts.VoltaCrosswiseIterator(shape, element, *arrangement)


_VOLTA = (
    "RegularTileIterator<PitchLinearShape<32,128>, half_t, VoltaTensorOpMultiplicandCrosswise<16,32>, 0, "
    "PitchLinearWarpRakedThreadMap<PitchLinearShape<32,128>, 128, PitchLinearShape<4,8>, 8>>"
)
_TEMPLATES: dict[str, tuple[Callable[[Term], layouts.Model], str]] = {
    "DefaultThreadMapWmmaTensorOp": (
        _thread_map,
        "DefaultThreadMapWmmaTensorOp<GemmShape<128,128,32>, GemmShape<64,64,32>, GemmShape<16,16,16>, 1, half_t, 8>",
    ),
    "TileIteratorTensorOp": (
        _tile_iterator,
        "TileIteratorTensorOp<GemmShape<64,64,32>, GemmShape<16,8,16>, float, layout::RowMajor>",
    ),
    "GemmSharedStore(Iterator|Tile)DTraits": (
        _shared_store,
        "GemmSharedStoreIteratorDTraits<float, Shape<8,128,128>, Shape<1,4,2>, Shape<1,4,8>, 4, 16>",
    ),
    "RegularTileIterator": (_volta_iterator, _VOLTA),
    # Alone the layout has no rows, so this only shows how to give them.
    "VoltaTensorOpMultiplicandCrosswise": (_volta_iterator, _VOLTA),
}


def read(code: Code) -> layouts.Model | None:
    """Inside a kernel's type these templates are details, and the kernel is what is meant: only roots count."""
    for name, (model, example) in _TEMPLATES.items():
        for term in code.roots:
            if named(term, name):
                try:
                    return model(term)
                except _MismatchError:
                    message = f"cannot read the arguments of {term.name}: write it out in full, as in {example}"
                    raise DescriptorError(message) from None
    return None
