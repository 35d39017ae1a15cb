"""Launches on NVIDIA GPUs through the driver's API.

Triton's launcher parses every argument and encodes every tensor map on each call, which takes longer than a small
product does. Here the arguments are laid out once, and a call rewrites only the addresses.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_int, c_int64, c_uint, c_uint32, c_uint64, c_void_p
from typing import Any

from tritongemm.policy.problem import EIGHT_BIT, ITEMSIZE
from tritongemm.policy.target import Target
from tritongemm.runtime.call import Integer, KernelCall, Pointer, Scalar, Slot, TensorMap, leaves
from tritongemm.runtime.compiler import compiled

# From cuda.h.
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_CLUSTER_DIMENSION = 4
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_TENSOR_MAP_TYPES = {**dict.fromkeys(EIGHT_BIT, 0), "int32": 3, "fp16": 6, "fp32": 7, "bf16": 9, "tf32": 11}
_L2_PROMOTION_128B = 2
_TENSOR_MAP_BYTES = 128

_SLOTS = struct.Struct("f4xf4x" + "P" * (len(Slot) - 2))  # eight bytes for each
_NO_VALUES = (-1,) * len(Slot)


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'unknown').decode()}")


def _bind_context(device: int) -> None:
    """A thread that has made no CUDA call yet, such as autograd's, has no context."""
    context = c_void_p()
    _check(_driver().cuCtxGetCurrent(ctypes.byref(context)))
    if not context:
        _check(_driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
        _check(_driver().cuCtxSetCurrent(context))


@functools.cache
def _load(kernel: Any, device: int) -> c_void_p:
    module, function = c_void_p(), c_void_p()
    _check(_driver().cuModuleLoadData(ctypes.byref(module), kernel.asm["cubin"]))
    _check(_driver().cuModuleGetFunction(ctypes.byref(function), module, kernel.name.encode()))
    _check(_driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.metadata.shared))
    return function


class CudaLauncher:
    """Runs a plan's kernels in order. `device` must be current."""

    def __init__(self, calls: Sequence[KernelCall], target: Target, device: int) -> None:
        _bind_context(device)
        self._device = device
        self._lock = threading.Lock()  # the arguments are shared by all threads
        self._slots = ctypes.create_string_buffer(_SLOTS.size)
        self._kept: list[Any] = []  # memory that the driver is given pointers into
        self._maps: list[tuple[int, Any, c_void_p]] = []  # each tensor map, between its slot and the value there
        self._last: Sequence[float] = _NO_VALUES  # weights stay put, and the allocator often returns the same output
        self._launches = [self._lay_out(call, compiled(call, target)) for call in calls]
        self._launch, self._readdress = _driver().cuLaunchKernelEx, _driver().cuTensorMapReplaceAddress

    def launch(self, stream: int, *values: float) -> None:
        """`values` has one number or address for each `Slot`."""
        with self._lock:
            _SLOTS.pack_into(self._slots, 0, *values)
            last, self._last = self._last, _NO_VALUES  # so that a failure leaves no map taken for up to date
            for slot, tensor_map, address in self._maps:
                if values[slot] != last[slot] and self._readdress(tensor_map, address):
                    self._again(self._readdress, tensor_map, address)
            self._last = values
            for config, reference, function, parameters in self._launches:
                config.stream = stream
                if self._launch(reference, function, parameters, None):
                    self._again(self._launch, reference, function, parameters, None)

    def _again(self, failed: Any, *arguments: Any) -> None:
        """A call that failed did nothing, and may only have lacked a context."""
        _bind_context(self._device)
        _check(failed(*arguments))

    def _lay_out(self, call: KernelCall, kernel: Any) -> tuple[Any, ...]:
        attributes = []
        if call.dependent:
            attributes.append(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))
        if call.cluster > 1:
            attributes.append(_Attribute(_CLUSTER_DIMENSION, 0, (call.cluster, 1, 1)))
        config = _LaunchConfig(
            (call.programs, 1, 1),
            (32 * kernel.metadata.num_warps, 1, 1),
            kernel.metadata.shared,
            None,
            self._keep((_Attribute * len(attributes))(*attributes)),
            len(attributes),
        )
        addresses = list(self._parameters(call, kernel))
        return config, ctypes.byref(config), _load(kernel, self._device), (c_void_p * len(addresses))(*addresses)

    def _parameters(self, call: KernelCall, kernel: Any) -> Iterator[int]:
        """Where the value of each of the kernel's parameters is."""
        boxes = iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())
        for _, leaf in leaves(call.arguments):
            match leaf:
                case Integer(value=value) | (int() as value):
                    yield self._keep(c_int64(value))  # a 32-bit parameter reads the low half
                case Scalar(slot) | Pointer(slot):
                    yield ctypes.addressof(self._slots) + 8 * slot
                case TensorMap():
                    yield self._encode(leaf, next(boxes))
                    yield from (self._keep(c_int64(value)) for value in leaf.shape + leaf.strides)
        yield from [self._keep(c_void_p())] * 2  # Triton's two scratch pointers, which these kernels do not use

    def _encode(self, leaf: TensorMap, box: dict[str, Any]) -> int:
        room = self._keep(ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES))
        address = room + -room % _TENSOR_MAP_BYTES
        rank = len(leaf.shape)
        strides = [stride * ITEMSIZE[leaf.dtype] for stride in leaf.strides[:-1]]
        block = list(box["block_size"])
        block[-2] = min(block[-2], leaf.rows or 1)
        if leaf.halved:
            block[-3:-1] = 2, block[-2] // 2
        _check(
            _driver().cuTensorMapEncodeTiled(
                c_void_p(address),
                _TENSOR_MAP_TYPES["tf32" if leaf.tf32 else leaf.dtype],
                rank,
                c_void_p(1024),  # any aligned address: each call replaces it
                (c_uint64 * rank)(*reversed(leaf.shape)),
                (c_uint64 * rank)(*reversed(strides)),
                (c_uint32 * rank)(*reversed(block)),
                (c_uint32 * rank)(*[1] * rank),
                0,  # no interleave
                box["swizzle"],
                _L2_PROMOTION_128B,
                0,  # zeros past the edges
            )
        )
        if leaf.rows:
            self._maps.append(
                (int(leaf.slot), c_void_p.from_param(address), c_void_p.from_buffer(self._slots, 8 * leaf.slot))
            )
        return address

    def _keep(self, value: Any) -> int:
        self._kept.append(value)
        return ctypes.addressof(value)
