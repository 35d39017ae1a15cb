"""Other libraries' int4 products, on the codes, scales and zero points of our own weight."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.layers import activated
from tritongemm.benchmark.plain import Inputs
from tritongemm.flat import FlatB, encodings, order

_INNER_K_TILES = 8  # of 16 columns: the most that int4pack takes, and its fastest
_MIDDLE_CODE = 8


class Rival(NamedTuple):
    name: str
    pack: Callable[[Tensor, FlatB], Inputs]  # from our input and weight
    multiply: Callable[..., Tensor]

    def call(self, case: Case, *inputs: Any) -> Tensor:
        return activated(self.multiply(*inputs), case.epilogue)


def int4_rivals(case: Case) -> Iterator[Rival]:
    """Those that take the case. Both need whole groups."""
    if case.family != "int4" or not case.flat or case.k % case.flat.group_size or case.n % 8:
        return
    yield Rival("int4pack", _for_int4pack, torch._weight_int4pack_mm)
    if importlib.util.find_spec("gemlite"):
        yield Rival("gemlite", _for_gemlite, lambda a, layer: layer(a))


def _parts(flat: FlatB) -> tuple[Tensor, Tensor, Tensor]:
    rows = order.unshuffle(flat.words, flat.layout, slice(0, flat.layout.n))
    scales, zeros = encodings.scales_and_zeros(rows.table, flat.layout)
    return rows.codes.to(torch.uint8).contiguous(), scales.contiguous(), zeros.contiguous()


def _for_int4pack(a: Tensor, flat: FlatB) -> Inputs:
    """It takes only bf16, and its weight is `(q - 8) * scale + offset`."""
    q, scales, zeros = _parts(flat)
    weight = torch._convert_weight_to_int4pack(q[:, ::2] << 4 | q[:, 1::2], _INNER_K_TILES)
    table = torch.stack((scales.T, ((_MIDDLE_CODE - zeros) * scales).T), dim=2)
    return a.bfloat16().contiguous(), weight, flat.layout.group_size, table.bfloat16().contiguous()


def _for_gemlite(a: Tensor, flat: FlatB) -> Inputs:
    helper = _gemlite().helper.A16Wn(device=a.device)
    return a, helper.from_weights(*_parts(flat), W_nbits=4, group_size=flat.layout.group_size)


@functools.cache
def _gemlite() -> Any:
    """It finds its shipped configs by the card's name, and an H200 has an H100's SMs."""
    gemlite: Any = importlib.import_module("gemlite")
    if "H200" in torch.cuda.get_device_name():
        gemlite.load_config(str(Path(gemlite.__file__).with_name("configs") / "h100.json"))
    return gemlite
