"""Turns a model's linear layers into flat ones, and back."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from torch import Tensor, nn

from tritongemm.flat.encodings import LOSSY
from tritongemm.flat.weight import FLAT_DTYPES, Device, FlatB, check_finite, check_format, preshuffle
from tritongemm.ops.flat.layers import FlatLayer, FlatLinear, give_all_back

Model = TypeVar("Model", bound=nn.Module)
_MOST_NAMES_SHOWN = 3
_logger = logging.getLogger("tritongemm")


@dataclass(frozen=True)
class Coverage:
    """How much of a model is flat. Counts are of weights; `left` gives each other matrix's count and the reason."""

    flat: int
    total: int
    nbytes: int  # of the flat ones
    left: dict[str, tuple[int, str]]

    @property
    def share(self) -> float:
        return self.flat / max(self.total, 1)

    def __str__(self) -> str:
        names = defaultdict(list)
        for name, (_, reason) in self.left.items():
            names[reason].append(name)
        lines = [
            f"{self.share:.1%} of the weights are flat ({self.flat:,} of {self.total:,}), in {self.nbytes:,} bytes"
        ]
        for reason, group in names.items():
            share, hidden = sum(self.left[name][0] for name in group) / max(self.total, 1), group[_MOST_NAMES_SHOWN:]
            shown = ", ".join(group[:_MOST_NAMES_SHOWN]) + (f" and {len(hidden)} more" if hidden else "")
            lines.append(f"  left {share:.1%}, {reason}: {shown}")
        return "\n".join(lines)


def convert(
    model: Model,
    format: str | None = None,
    skip: str | Iterable[str] = (),
    device: Device | None = None,
    *,
    group_size: int = 128,
) -> Model:
    """Give each `nn.Linear` and `Conv1D` a frozen flat weight, in place and a layer at a time. It logs `coverage`.

    Args:
        format, group_size: as in `preshuffle`.
        skip: modules to leave, with all inside them: names such as "lm_head" or "layers.0", or glob patterns.
        device: where the model goes. Each layer arrives there packed.
    """
    return convert_from(lambda layer: layer.get_parameter("weight"), model, format, skip, device, group_size)


def convert_from(
    weight_of: Callable[[nn.Module], Tensor],
    model: Model,
    format: str | None,
    skip: str | Iterable[str],
    device: Device | None,
    group_size: int,
) -> Model:
    """`convert`, with each layer's values from `weight_of`. All that can be checked is, before anything changes."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert takes an nn.Module, not {type(model).__name__}")
    check_format(format, group_size)
    layers = _chosen(model, format, group_size, _skipped(model, skip))
    for name, layer in layers.items():
        if format in LOSSY:
            weight = layer.flat.unshuffle() if isinstance(layer, FlatLayer) else weight_of(layer)
            check_finite(f"the weight of {name or 'the layer'}", weight, format)
            del weight
    with _devices_restored_on_failure(model):
        for layer in layers.values():
            take_over(layer, preshuffle(_rows_of(layer, weight_of), format, group_size, device=device))
        if device is not None:
            model.to(device)
    report = coverage(model)
    _logger.log(logging.WARNING if report.left else logging.INFO, "tritongemm: %s", report)
    return model


def unconvert(model: Model) -> Model:
    """Turn each flat layer back into what it was, in place. A lossy format's rounding stays."""
    give_all_back(model)
    return model


def coverage(model: nn.Module) -> Coverage:
    """The share of the weights that are flat, and why each other matrix is not."""
    flats = [module.flat for module in model.modules() if isinstance(module, FlatLayer)]
    obstacles = obstacles_in(model)
    left = {}
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            owner, _, leaf = name.rpartition(".")
            reason = obstacles.get(owner) if leaf == "weight" else None
            left[name] = (parameter.numel(), reason or _kind_of(parameter, leaf))
    reached = sum(flat.shape.numel() for flat in flats)
    total = reached + sum(parameter.numel() for parameter in model.parameters())
    return Coverage(reached, total, sum(flat.nbytes for flat in flats), left)


def obstacles_in(model: nn.Module) -> dict[str, str | None]:
    """For each module that has a weight parameter, why it cannot be converted, or None if it can."""
    holders = Counter(id(each) for module in model.modules() for each in module._parameters.values())
    adapters = {
        inner
        for module in model.modules()
        for name in getattr(type(module), "adapter_layer_names", ())  # PEFT's layers list their adapters there
        if isinstance(adapter := getattr(module, name, None), nn.Module)
        for inner in adapter.modules()
    }

    def obstacle(module: nn.Module, weight: Tensor) -> str | None:
        if module in adapters:
            return "adapters"
        if holders[id(weight)] > 1:
            return "tied"
        if flat_class(module) is None:
            return f"{type(module).__name__} layers"
        if type(weight) is not nn.Parameter:
            return f"{type(weight).__name__} weights"
        if weight.is_meta:
            return "on the meta device"
        return None if weight.dtype in FLAT_DTYPES else str(weight.dtype)

    weights = ((name, module, module._parameters.get("weight")) for name, module in model.named_modules())
    return {name: obstacle(module, weight) for name, module, weight in weights if weight is not None}


def flat_class(layer: nn.Module) -> type[FlatLayer] | None:
    """None for subclasses too, which may compute something else."""
    kind = type(layer)
    if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D"):
        from tritongemm.ops.flat.conv1d import FlatConv1D

        return FlatConv1D
    return kind if issubclass(kind, FlatLayer) else FlatLinear if kind is nn.Linear else None


def take_over(layer: nn.Module, flat: FlatB) -> None:
    kind = flat_class(layer)
    assert kind is not None
    kind.take_over(layer, flat)


def _rows_of(layer: nn.Module, weight_of: Callable[[nn.Module], Tensor]) -> Tensor:
    if isinstance(layer, FlatLayer):
        return layer.flat.unshuffle()
    return weight_of(layer) if isinstance(layer, nn.Linear) else weight_of(layer).t()


def _kind_of(parameter: Tensor, leaf: str) -> str:
    if parameter.dim() > 2:
        return f"{parameter.dim()}-D weights"
    return "skipped" if leaf == "weight" else "not a layer's weight"


def _skipped(model: nn.Module, skip: str | Iterable[str]) -> set[nn.Module]:
    skipped: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not isinstance(pattern, str):
            raise TypeError(f"skip takes the names of modules, not {type(pattern).__name__}")
        modules = model.named_modules(remove_duplicate=False)
        named = [module for name, module in modules if fnmatchcase(f".{name}", f"*.{pattern}")]
        if not named:
            raise ValueError(f"skip has {pattern!r}, which names no module of the model")
        skipped.update(inner for module in named for inner in module.modules())
    return skipped


def _chosen(model: nn.Module, format: str | None, group_size: int, skipped: set[nn.Module]) -> dict[str, nn.Module]:
    """A flat layer is packed again only for a new format, and never rounded twice."""
    obstacles = obstacles_in(model)
    modules = {name: module for name, module in model.named_modules() if module not in skipped}
    linear = {name: module for name, module in modules.items() if flat_class(module)}
    chosen = {}
    for name, layer in linear.items():
        if not isinstance(layer, FlatLayer):
            if obstacles.get(name, "no parameter") is None:
                chosen[name] = layer
        elif format and (format != layer.layout.format or layer.layout.group_size not in (0, group_size)):
            if layer.layout.format in LOSSY:
                raise ValueError(
                    f"{name or 'the layer'} is already quantized, to {layer.layout.format}: leave out format"
                )
            chosen[name] = layer
    if not chosen and not any(isinstance(layer, FlatLayer) for layer in linear.values()):
        for name, layer in linear.items():
            if name in obstacles and (
                (weight := layer.get_parameter("weight")).dtype not in FLAT_DTYPES or weight.is_meta
            ):
                raise TypeError(
                    f"no layer can be converted: {name or 'the layer'} has dtype {weight.dtype} on {weight.device}, "
                    "and flat weights are made from fp16 or bf16 values. Cast the model first"
                )
    return chosen


@contextmanager
def _devices_restored_on_failure(model: nn.Module) -> Iterator[None]:
    """A model works with only some layers flat, but not with only some moved."""
    homes = {
        module: tensor.device
        for module in model.modules()
        for tensor in (*module.buffers(recurse=False), *module.parameters(recurse=False))
    }
    try:
        yield
    except BaseException:
        for module, home in homes.items():
            module._apply(functools.partial(Tensor.to, device=home), recurse=False)
        raise
