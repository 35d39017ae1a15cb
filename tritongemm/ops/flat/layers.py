"""Layers that hold a flat weight. `convert` changes a layer's class in place, so its hooks and its identity stay."""

import functools
import warnings
import weakref
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tritongemm.flat import FlatB, preshuffle, record
from tritongemm.ops.flat.frozen import Frozen, refuse_write
from tritongemm.ops.flat.linear import flat_linear
from tritongemm.ops.flat.record_entry import RecordEntry
from tritongemm.ops.modes import never_compiled
from tritongemm.policy.flat import Layout


class FlatLayer(nn.Module):
    """What takes the place of a layer's `weight` parameter. A subclass also derives from the `original` class."""

    original: type[nn.Module]
    transposed: bool  # the original's weight is [K, N]
    words: Tensor
    layout: Layout
    was_trainable: bool
    bias: Any

    @classmethod
    def take_over(cls, layer: nn.Module, flat: FlatB) -> None:
        weight = layer._parameters.pop("weight", None)
        layer.__class__ = cls
        assert isinstance(layer, FlatLayer)
        if weight is not None:
            layer.was_trainable = weight.requires_grad
        layer._hold(flat)

    def give_back(self, frozen: bool = False) -> None:
        """Become the original layer again, with the values that the flat weight stands for."""
        weight = nn.Parameter(self._dense(self.words.device), self.was_trainable and not frozen)
        del self.words, self.layout, self.was_trainable
        self.__class__ = self.original  # type: ignore[assignment]
        self._parameters = {"weight": weight, **self._parameters}

    @property
    def flat(self) -> FlatB:
        return FlatB(self.words, self.layout)

    @property
    @never_compiled
    def weight(self) -> Tensor:
        if is_dynamo_compiling():
            torch._dynamo.graph_break()  # a graph would hold an unpacked copy, and lose what is written to it
        return Frozen(self.flat, self.transposed)

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(self, FlatLayer):  # a hook, such as accelerate's, has kept this method past `give_back`
            return type(self).forward(self, input)
        return flat_linear(input, self.words, self.layout, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.layout.k}, out_features={self.layout.n}"
        return f"{sizes}, bias={self.bias is not None}, format={self.flat.format!r}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif not (isinstance(value, Frozen) and getattr(value.source, "words", None) is self.words):
            refuse_write("replace the weight")  # PEFT assigns a layer its own weight, which changes nothing

    def _hold(self, flat: FlatB) -> None:
        self.register_buffer("words", flat.words, persistent=False)
        self.layout = flat.layout
        _watch_for_trained_copies()

    def _dense(self, device: torch.device | str) -> Tensor:
        weight = self.flat.unshuffle(device)
        return weight.t().contiguous() if self.transposed else weight

    def _stored(self) -> Tensor:
        """With no format it is the original layer's own entry, which loads anywhere."""
        if self.flat.format:
            return self._record()
        if self.layout.k == self.layout.padded_k and not self.transposed:
            return self.words.view(self.flat.dtype).view(self.flat.shape)
        with torch.inference_mode():  # safetensors takes no strided view, and an inference tensor refuses writes
            return self._dense("cpu")

    def _record(self) -> Tensor:
        def written() -> None:
            if isinstance(layer := owner(), FlatLayer):
                layer._load(copy, layer.words.device)

        with torch.inference_mode(False):  # an inference tensor does not count its writes
            owner, copy = weakref.ref(self), record.write(self.words, self.layout, self.transposed)
            return RecordEntry.of(copy, written)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """To refuse a cast would break the model, since the modules before this one have been cast by now."""
        words, like = self.words, fn(self.words.new_empty(0, dtype=self.flat.dtype))
        if like.dtype != self.flat.dtype:
            warnings.warn(f"a cast to {like.dtype} unconverts the flat layers: convert after it", stacklevel=1)
            self.give_back(frozen=True)
            return self._apply(fn, recurse)
        casts_integers = fn(words.new_empty(0)).dtype != words.dtype  # as `Module.type` does
        return super()._apply(lambda x: x.to(like.device) if casts_integers and x is words else fn(x), recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[prefix + "weight"] = self._stored()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        key = prefix + "weight"
        if key not in state:
            missing.append(key)
        else:
            try:
                # An entry on the CPU says nothing about a device: `state_dict` puts its copies there.
                moves = metadata.get("assign_to_params_buffers") and (self.words.is_meta or not state[key].is_cpu)
                self._load(state[key], (state[key] if moves else self.words).device)
            except (TypeError, ValueError) as error:
                errors.append(f"{key}: {error}")
                return
        rest = {name: value for name, value in state.items() if name != key}
        super()._load_from_state_dict(rest, prefix, metadata, strict, missing, unexpected, errors)

    def _load(self, stored: Tensor, device: torch.device) -> None:
        """A record brings its own format. A plain weight is packed in this layer's."""
        old = self.flat
        if stored.is_floating_point() and stored.dim() == 2:
            weight = (stored.t() if self.transposed else stored).to(old.dtype)
            new = preshuffle(weight, old.format, old.layout.group_size, device=device)
        else:
            new = FlatB.deserialize(stored, device)
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise ValueError(f"size or dtype mismatch: the checkpoint holds {new}, and the layer {old}")
        if (new.layout, new.nbytes, new.device) == (old.layout, old.nbytes, old.device):
            self.words.copy_(new.words)  # in place, where a captured graph reads it
        else:
            self._hold(new)

    def __getstate__(self) -> dict[str, Any]:
        """The words go as a `FlatB`, whose pickle does not depend on the kernel's order."""
        return super().__getstate__() | {"_buffers": self._buffers | {"words": self.flat}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._hold(state["_buffers"]["words"])


def give_all_back(model: nn.Module) -> None:
    """PEFT freezes a model through its parameters, and so passes over the flat layers."""
    has_adapters = any(hasattr(type(module), "adapter_layer_names") for module in model.modules())
    for module in model.modules():
        if isinstance(module, FlatLayer):
            module.give_back(frozen=has_adapters)


@functools.cache
def _watch_for_trained_copies() -> None:
    """PEFT trains a whole copy of each of its `modules_to_save`. A flat copy would silently stay as it is."""

    def unconvert_if_wrapped(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        wrapped = name == "original_module" and "modules_to_save" in getattr(type(parent), "adapter_layer_names", ())
        if wrapped and child is not None:
            give_all_back(child)

    nn.modules.module.register_module_module_registration_hook(unconvert_if_wrapped)


class FlatLinear(FlatLayer, nn.Linear, metaclass=ABCMeta):  # type: ignore[override]
    """An `nn.Linear` with a frozen flat weight. Every converted layer is an instance of it."""

    original, transposed = nn.Linear, False

    def __init__(self, weight: FlatB, bias: Tensor | None = None) -> None:
        if not isinstance(weight, FlatB):
            raise TypeError(f"FlatLinear takes a FlatB, as `preshuffle` returns, not {type(weight).__name__}")
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.was_trainable = False
        self._hold(weight)
        self.register_parameter("bias", bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(bias))
