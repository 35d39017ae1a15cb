"""A product made ready to run. A plan holds no tensor, so it serves every call with the same shapes and strides."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.target import Target
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Scalar, Slot, map_leaves
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.cuda import CudaLauncher
from tritongemm.runtime.device import DTYPES, INTERPRETER
from tritongemm.runtime.interpreter import interpret
from tritongemm.runtime.lowering import Lowering


class Plan:
    """Runs through the interpreter or Triton's own launcher. `CudaPlan` is the quick form for NVIDIA GPUs."""

    def __init__(self, lowering: Lowering, shape: tuple[int, ...], device: torch.device) -> None:
        self.config = lowering.config
        self.shape = shape
        self.dtype = DTYPES[lowering.problem.out.dtype]
        self.device = device
        self._target = lowering.target
        self._calls = lowering.calls
        self._scratch = [(slot, (count,), DTYPES[dtype]) for slot, (dtype, count) in lowering.scratch.items()]

    def __call__(
        self, a: Tensor, b: Tensor, out: Tensor | None, addend: Tensor | None, bias: Tensor | None, alpha: float, beta: float
    ) -> Tensor:
        if out is None:
            out = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        values = [alpha, beta, a, b, out, addend, bias, None, None, None]
        for slot, shape, dtype in self._scratch:
            values[slot] = torch.empty(shape, dtype=dtype, device=self.device)
        if self._target is INTERPRETER:
            interpret(self._calls, values)
        else:
            with torch.cuda.device(self.device):
                for call in self._calls:
                    _launch_through_triton(call, self._target, values)
        return out


def _launch_through_triton(call: KernelCall, target: Target, values: Sequence[Any]) -> None:
    def argument(leaf: Any) -> Any:
        match leaf:
            case Pointer(slot) | Scalar(slot):
                return values[slot]
            case Integer(value) | Constant(value):
                return value
        return leaf

    compiled(call, target)[call.programs, 1, 1](*map_leaves(argument, call.arguments), call.name)


class CudaPlan(Plan):
    def __init__(self, lowering: Lowering, shape: tuple[int, ...], device: torch.device) -> None:
        super().__init__(lowering, shape, device)
        self._index = device.index
        self._strides = torch.empty(shape, device="meta").stride()
        # What Inductor's generated code calls: the same allocator and stream, without the dispatcher's microsecond.
        self._empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        self._stream = torch._C._cuda_getCurrentRawStream
        self._current_device = torch._C._cuda_getDevice
        with torch.cuda.device(device):
            self._launch = CudaLauncher(self._calls, self._target, device.index)

    def __call__(
        self, a: Tensor, b: Tensor, out: Tensor | None, addend: Tensor | None, bias: Tensor | None, alpha: float, beta: float
    ) -> Tensor:
        if self._current_device() != self._index:
            with torch.cuda.device(self._index):
                return self(a, b, out, addend, bias, alpha, beta)
        if out is None:
            out = self._empty(self.shape, self._strides, self.dtype)
        values = [alpha, beta, a.data_ptr(), b.data_ptr(), out.data_ptr(), 0, 0, 0, 0, 0]
        if addend is not None:
            values[Slot.ADDEND] = addend.data_ptr()
        if bias is not None:
            values[Slot.BIAS] = bias.data_ptr()
        held = []  # until the launch; after it the allocator reuses the memory in stream order
        for slot, shape, dtype in self._scratch:
            held.append(self._empty(shape, (1,), dtype))
            values[slot] = held[-1].data_ptr()
        self._launch(self._stream(self._index), values)
        return out


def make_plan(
    problem: Problem, fusion: Fusion, config: Config, target: Target, shape: tuple[int, ...], device: torch.device
) -> Plan:
    """Compile what `config` needs for a result of this shape."""
    lowering = Lowering(problem, fusion, config, target)
    if target is INTERPRETER:
        return Plan(lowering, shape, device)
    for call in lowering.calls:
        if (needed := compiled(call, target).metadata.shared) > target.shared_bytes:
            raise ConfigError(
                f"cannot run {config}: compiled, it needs {needed} bytes of shared memory and this GPU has "
                f"{target.shared_bytes}; use fewer stages or a smaller tile"
            )
    return (Plan if target.is_amd else CudaPlan)(lowering, shape, device)
