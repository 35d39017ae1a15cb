"""What a flat layer gives as its `.weight`: a tensor that unpacks when it is read and raises when it is written."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tritongemm.flat import FlatB
from tritongemm.ops.flat.linear import flat_linear, unpacked


def refuse_write(what: str) -> NoReturn:
    raise RuntimeError(
        f"cannot {what}: a converted weight is packed and frozen. Call tritongemm.unconvert(model) first, and "
        "convert it again afterwards"
    )


class Frozen(Tensor):
    """A flat weight or its transpose, or else a view of what was unpacked from one.

    A write to a plain view would change only that copy, and so be lost.
    """

    source: FlatB | Tensor
    transposed: bool

    @staticmethod
    def __new__(cls, source: FlatB | Tensor, transposed: bool = False) -> "Frozen":
        shape = source.shape[::-1] if transposed else source.shape
        strides, offset = (source.stride(), source.storage_offset()) if isinstance(source, Tensor) else (None, None)
        frozen = Tensor._make_wrapper_subclass(cls, shape, strides, offset, dtype=source.dtype, device=source.device)
        frozen.source, frozen.transposed = source, transposed
        return frozen

    def _read(self) -> Tensor:
        if isinstance(self.source, Tensor):
            return self.source
        weight = unpacked(self.source.words, self.source.layout)
        return (weight.t() if self.transposed else weight).contiguous()

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Having this at all also keeps torch's fused transformer layers from reading the weight past our kernels."""
        kwargs = kwargs or {}
        if func == Tensor.data.__set__ and isinstance(args[0], Frozen):  # type: ignore[attr-defined]
            refuse_write("set the weight's data")
        training = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
        if func in training and all((*args[1:], *kwargs.values())):
            refuse_write("train the weight")
        if func is Tensor.tolist:
            return args[0].clone().tolist()
        if func in (Tensor.numpy, Tensor.__array__):
            array = func(args[0].clone(), *args[1:], **kwargs)
            array.flags.writeable = False
            return array
        weight = args[1] if func is F.linear and len(args) > 1 else None
        if isinstance(weight, Frozen) and isinstance(weight.source, FlatB) and not weight.transposed:
            return flat_linear(args[0], weight.source.words, weight.source.layout, *args[2:], **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        parameters = func._schema.arguments
        given = dict(zip((each.name for each in parameters), args, strict=False)) | (kwargs or {})
        written = [given.get(each.name) for each in parameters if each.is_write]
        if any(isinstance(each, Frozen) for each in tree_leaves(written)):
            refuse_write(f"write to the weight with {func}")
        args, kwargs = tree_map_only(Frozen, Frozen._read, (args, kwargs or {}))
        result = func(*args, **kwargs)
        if not func.is_view:
            return result
        read = args[0].untyped_storage()  # `to` and `reshape` count as views, yet may copy
        return tree_map_only(Tensor, lambda each: Frozen(each) if each.untyped_storage() is read else each, result)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Frozen({self._read()!r})"
