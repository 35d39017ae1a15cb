"""`enable()`: our kernels in place of aten's, below autograd and autocast, so that every product of torch arrives."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import aten
from tritongemm.ops.call import DEVICE_TYPES
from tritongemm.ops.modes import never_compiled
from tritongemm.ops.plans import INVALID, count_left, lookup

Kernel = Callable[..., Tensor]

_DTYPE_OVERLOADS = ("", ".out", ".dtype", ".dtype_out")
# Each form, and the overloads that have its rules. The composites (matmul, linear, einsum, mv) are made of these.
_PRODUCTS = {
    "mm": [f"mm{overload}" for overload in _DTYPE_OVERLOADS],
    "bmm": [f"bmm{overload}" for overload in _DTYPE_OVERLOADS],
    "dot": ["dot", "vdot"],
}
_SUMS = {
    "addmm": [
        *(f"addmm{overload}" for overload in _DTYPE_OVERLOADS),
        "addmm_",
        "_addmm_activation",
        "_addmm_activation.out",
    ],
    "baddbmm": [*(f"baddbmm{overload}" for overload in _DTYPE_OVERLOADS), "baddbmm_"],
    "addmv": ["addmv", "addmv.out", "addmv_"],
}


@dataclass(eq=False)
class _Request:
    force: bool


_lock = threading.Lock()
_requests: list[_Request] = []
_library: torch.library.Library | None = None
_measured_only = True


def enable(force: bool = False) -> None:
    """Run torch's own matmul family on our kernels, forward and backward, in the whole process.

    Calls nest: each is undone by one `disable()`. On a GPU that has not been measured it takes only the products that
    `tritongemm tune` has found faster than torch, unless `force` is given.
    """
    _begin(_Request(force))


def disable() -> None:
    """Undo the latest `enable()`, if there is one. After the last, torch is exactly as it was."""
    _end(_requests[-1] if _requests else None)


@contextlib.contextmanager
def enabled(force: bool = False) -> Iterator[None]:
    """`enable()` for the length of a block."""
    request = _Request(force)
    _begin(request)
    try:
        yield
    finally:
        _end(request)


def _begin(request: _Request) -> None:
    global _library, _measured_only
    with _lock:
        if _library is None:
            _library = _override()
        _requests.append(request)
        _measured_only = not any(each.force for each in _requests)


def _end(request: _Request | None) -> None:
    global _library, _measured_only
    with _lock:
        if request in _requests:
            _requests.remove(request)
        _measured_only = not any(each.force for each in _requests)
        if _library is not None and not _requests:
            _library._destroy()
            _library = None


def _override() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for key in map(str.upper, DEVICE_TYPES):
            for name, make in _makers().items():
                if torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", key):
                    library.impl(name, make(name, key), key, allow_override=True)
    return library


def _makers() -> dict[str, Callable[[str, str], Kernel]]:
    """For each overload, what makes its kernel from its name and the dispatch key."""
    makers: dict[str, Callable[[str, str], Kernel]] = dict.fromkeys(aten.OPERATORS, _adapted_kernel)
    for forms, make in ((_PRODUCTS, _product_kernel), (_SUMS, _sum_kernel)):
        makers |= {name: functools.partial(make, form) for form, names in forms.items() for name in names}
    return makers


def _torchs_kernel(name: str, key: str) -> Kernel:
    """The kernel that is registered now, for what we do not run and for torch's own errors."""
    kernel = torch.library.get_kernel(f"aten::{name}", key)
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))

    def call(reason: str, *arguments: Any, **options: Any) -> Tensor:
        count_left(reason)
        return kernel.call_boxed(keys, *arguments, **{name: each for name, each in options.items() if each is not None})

    return call


def _adapted_kernel(name: str, key: str) -> Kernel:
    torchs, ours = _torchs_kernel(name, key), aten.OPERATORS[name]

    @never_compiled
    def kernel(*arguments: Any, **options: Any) -> Tensor:
        result = ours(_measured_only, *arguments, **options)
        return torchs(result, *arguments, **options) if isinstance(result, str) else result

    return kernel


def _if_given(out_dtype: torch.dtype | None) -> tuple[torch.dtype, ...]:
    """Only some overloads have this argument."""
    return () if out_dtype is None else (out_dtype,)


def _product_kernel(form: str, name: str, key: str) -> Kernel:
    torchs = _torchs_kernel(name, key)

    @never_compiled
    def kernel(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Tensor:
        launch = lookup(form, a, b, None, None, out, 1, 1, None, out_dtype, None, False, _measured_only)
        if isinstance(launch, str):
            return torchs(launch, a, b, *_if_given(out_dtype), out=out)
        return launch(a, b, out, None, None, 1.0, 1.0)

    return kernel


def _sum_kernel(form: str, name: str, key: str) -> Kernel:
    torchs = _torchs_kernel(name, key)
    in_place, activates = name.endswith("_"), name.startswith("_addmm_activation")
    gelu = "gelu_tanh" if key == "CUDA" else "gelu"  # as torch's own kernels differ

    @never_compiled
    def kernel(
        addend: Tensor,
        a: Tensor,
        b: Tensor,
        out_dtype: torch.dtype | None = None,
        *,
        beta: Any = 1,
        alpha: Any = 1,
        use_gelu: bool | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        activation = (gelu if use_gelu else "relu") if activates else None
        into = addend if in_place else out
        launch: Any
        if type(alpha) is complex or type(beta) is complex:
            launch = "complex factor"
        elif in_place and addend.shape != a.shape[:-1] + b.shape[a.dim() - 1 :]:  # it cannot be resized as `out` can
            launch = INVALID
        else:
            launch = lookup(
                form, a, b, addend, None, into, alpha, beta, activation, out_dtype, None, False, _measured_only
            )
        if isinstance(launch, str):
            return torchs(
                launch, addend, a, b, *_if_given(out_dtype), beta=beta, alpha=alpha, use_gelu=use_gelu, out=out
            )
        return launch(a, b, into, addend, None, alpha, beta)

    return kernel
