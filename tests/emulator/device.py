"""Makes the package take the CPU for a Hopper GPU."""

import contextlib
import sys
from dataclasses import replace

import torch

import tritongemm.runtime.gradient  # noqa: F401 (loaded now, or it would keep the replaced `target_of` for good)
from emulator.driver import Driver, bytes_at
from emulator.memory import UNWRITTEN
from tritongemm.ops import plans
from tritongemm.policy import target_named
from tritongemm.runtime import cuda, launch

_DRIVER = Driver()  # one for the process, because the package caches what it has loaded
_scratch = {}  # by address
_through_driver = launch._through_driver


def emulate(monkeypatch, sms):
    """Returns the device. With few SMs, small products give each program several tiles."""
    target = replace(target_named("sm90"), sms=sms)
    _replace_everywhere(monkeypatch, "target_of", lambda device: target if device.type == "cpu" else None)
    _replace_everywhere(monkeypatch, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(plans, "_plans", {})
    monkeypatch.setattr(cuda, "_driver", lambda: _DRIVER)
    monkeypatch.setattr(launch, "_through_driver", _within_its_tensors)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Emulator")
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: None, raising=False)  # the CPU's index
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, raising=False)
    monkeypatch.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", _allocate)
    monkeypatch.setattr(torch._C, "_cuda_cudaCachingAllocator_raw_alloc", _allocate_scratch, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_cudaCachingAllocator_raw_delete", _scratch.pop, raising=False)
    return torch.device("cpu")


def _replace_everywhere(monkeypatch, name, value):
    for path, module in list(sys.modules.items()):
        if path.startswith("tritongemm.") and name in vars(module):
            monkeypatch.setattr(module, name, value)


def _within_its_tensors(*description):
    """The real plan. Global memory is the storage of the tensors that it is given, and of those that it allocates."""
    plan = _through_driver(*description)

    def run(*arguments):
        _DRIVER.memory.blocks.clear()
        for tensor in filter(torch.is_tensor, arguments):
            _expose(tensor)
        return plan(*arguments)

    return run


def _allocate(shape, strides, dtype):
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    _expose(tensor).fill(UNWRITTEN)
    return tensor


def _allocate_scratch(size, stream):
    tensor = _allocate((size,), (1,), torch.uint8)
    _scratch[tensor.data_ptr()] = tensor
    return tensor.data_ptr()


def _expose(tensor):
    storage = tensor.untyped_storage()
    block = _DRIVER.memory.blocks[storage.data_ptr()] = bytes_at(storage.data_ptr(), storage.nbytes())
    return block
