"""The calls of `libcuda` that the launcher makes. Each returns the status of success, or raises."""

import ctypes

import numpy as np

from emulator import arithmetic, tensor_cores, transfers  # noqa: F401 (they give instructions their meanings)
from emulator.grid import Grid
from emulator.memory import Memory
from emulator.ptx import Fault, Kernel
from emulator.tma import ITEMSIZES, TensorMap
from tritongemm.runtime import compiler

_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6
_ATTRIBUTE_WORDS = 18  # an id, padding and a value of 64 bytes
_MOST_SHARED_BYTES = 227 * 1024


def bytes_at(address, count):
    return np.frombuffer((ctypes.c_char * count).from_address(address), np.uint8)


def _require(rule, holds):
    if not holds:
        raise Fault(f"the driver requires {rule}")


class Driver:
    def __init__(self):
        self.memory = Memory("global", {})
        self._kernels = {}

    def cuCtxGetCurrent(self, context):
        context._obj.value = 1
        return 0

    def cuModuleLoadData(self, module, cubin):
        kernel = Kernel(next(each.asm["ptx"] for each in compiler._compiled.values() if each.asm.get("cubin") == cubin))
        module._obj.value = id(kernel)
        self._kernels[id(kernel)] = kernel
        return 0

    def cuModuleGetFunction(self, function, module, name):
        _require("the name of a kernel in the module", name.decode() == self._kernels[module.value].name)
        function._obj.value = module.value
        return 0

    def cuFuncSetAttribute(self, function, attribute, shared_bytes):
        _require("shared memory that fits an SM", shared_bytes <= _MOST_SHARED_BYTES)
        return 0

    def cuTensorMapEncodeTiled(self, to, dtype, rank, address, shape, strides, box, steps, interleave, swizzle, *_):
        strides, row_bytes = strides[: rank - 1], box[0] * ITEMSIZES[dtype]
        _require("a map aligned to 64 bytes", to.value % 64 == 0)
        _require("at most five dimensions, none empty", rank <= 5 and min(shape) > 0)
        _require("strides that are multiples of 16 bytes", all(stride % 16 == 0 for stride in strides))
        _require("a box with sides from 1 to 256", all(1 <= side <= 256 for side in box))
        _require("rows as wide as the swizzle", row_bytes == 16 << swizzle if swizzle else row_bytes % 16 == 0)
        tensor = TensorMap(0, dtype, swizzle, rank, tuple(box), tuple(shape), (ITEMSIZES[dtype], *strides))
        ctypes.memmove(to, bytes(tensor), ctypes.sizeof(tensor))
        return self.cuTensorMapReplaceAddress(to, address)

    def cuTensorMapReplaceAddress(self, tensor, address):
        _require("a tensor aligned to 16 bytes", address.value and address.value % 16 == 0)
        TensorMap.from_address(ctypes.cast(tensor, ctypes.c_void_p).value).address = address.value
        return 0

    def cuLaunchKernelEx(self, reference, function, parameters, extra):
        config, kernel = reference._obj, self._kernels[function.value]
        words = (ctypes.c_int * _ATTRIBUTE_WORDS * config.attribute_count).from_address(config.attributes)
        attributes = {attribute[0]: attribute[2] for attribute in words}
        programs, cluster_size = config.grid[0], attributes.get(_CLUSTER_DIMENSION, 1)
        _require("whole clusters of at most eight", programs and programs % cluster_size == 0 and cluster_size <= 8)
        _require("the threads that the kernel was compiled for", config.block[0] == kernel.threads)
        arguments = [bytes_at(*each) for each in zip(parameters, kernel.parameter_bytes.values(), strict=True)]
        dependent = attributes.get(_PROGRAMMATIC_STREAM_SERIALIZATION)
        Grid(kernel, arguments, self.memory, programs, config.shared_bytes, dependent).run(cluster_size)
        return 0
