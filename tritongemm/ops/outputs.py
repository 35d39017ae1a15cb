"""The rules of `out=`: resizing, and memory that it must not share."""

import warnings
from types import SimpleNamespace

import numpy as np
from torch import Tensor, is_inference_mode_enabled
from torch._C import _increment_version


def announce_write(out: Tensor) -> None:
    """What torch does around its own kernels, so that autograd notices that a saved tensor has changed."""
    if out.is_inference() and not is_inference_mode_enabled():
        raise RuntimeError("Inplace update to inference tensor outside InferenceMode is not allowed: clone out first")
    _increment_version((out,))


def deliver(result: Tensor, out: Tensor) -> Tensor:
    """Copy a finished result into an `out` that the kernel could not write itself, resizing it as torch does."""
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized since it had shape {list(out.shape)}, which does not "
                f"match the required output shape {list(result.shape)}. Resize it to zero elements before reusing it.",
                stacklevel=2,
            )
        out.resize_(result.shape)
    return out.copy_(result)


def span(tensor: Tensor | None) -> int:
    """Bytes from a tensor's first element to the end of its last."""
    if tensor is None or not tensor.numel():
        return 0
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def refuse_self_overlap(out: Tensor) -> None:
    reach = 0
    for stride, size in sorted(zip(out.stride(), out.shape, strict=True)):
        if size > 1 and stride <= reach and out.numel():
            raise RuntimeError(
                f"out has shape {tuple(out.shape)} and strides {out.stride()}, so more than one of its elements may "
                "refer to a single memory location: clone it first"
            )
        reach += (size - 1) * stride


def refuse_overlap(out: Tensor, tensor: Tensor, is_addend: bool) -> None:
    """Exact, so views that interleave without touching pass. Each element of `out` may be its own addend."""
    if is_addend and _placement(out) == _placement(tensor):
        return
    if np.shares_memory(_footprint(out), _footprint(tensor)):
        raise RuntimeError(
            f"out overlaps an input of shape {tuple(tensor.shape)}, which would be overwritten while it is still being "
            "read: clone the input, or use another out"
        )


def _placement(tensor: Tensor) -> tuple[object, ...]:
    dims = enumerate(zip(tensor.shape, tensor.stride(), strict=True), -tensor.dim())
    return tensor.data_ptr(), tensor.dtype, [(dim, size, stride) for dim, (size, stride) in dims if size != 1]


def _footprint(tensor: Tensor) -> np.ndarray:
    """An array at the tensor's addresses, which may be a GPU's. It is for numpy's overlap solver, and never read."""
    itemsize = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"<u{itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * itemsize for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
