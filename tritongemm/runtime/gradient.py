"""Runs the gradients of a fused activation and of a bias."""

import functools
from math import gcd

import torch
from torch import Tensor

from tritongemm.kernels.activations import FUNCTIONS, SLOPES
from tritongemm.kernels.gradient import activation_gradient
from tritongemm.policy.problem import GATED_ACTIVATIONS, WIDEST_ACCESS, Matrix, cdiv
from tritongemm.runtime.arguments import strided
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Slot
from tritongemm.runtime.device import DTYPE_NAMES, DTYPES, target_of
from tritongemm.runtime.launch import Plan, ready

_ROWS, _COLS = 16, 128
_PROGRAMS_PER_SM = 8


def activation_backward(grad: Tensor, sums: Tensor, activation: str, bias_grad: bool) -> tuple[Tensor, Tensor | None]:
    """The gradients of the 2-D `sums` that the activation was given, and of a bias that was added to them."""
    plan, bands = _plan(_matrix(grad), _matrix(sums), activation, bias_grad, sums.device)
    if not bias_grad:
        return plan(grad, sums, None, None, None, 0.0, 0.0), None
    return _with_bias_grad(plan, bands, grad, sums, None)


def sum_of_rows(grad: Tensor) -> Tensor:
    """The gradient of a bias that no activation follows."""
    matrix = _matrix(grad)
    plan, bands = _plan(matrix, matrix, None, True, grad.device)
    return _with_bias_grad(plan, bands, grad, grad, grad)[1]  # this kernel writes no output


def _with_bias_grad(plan: Plan, bands: int, grad: Tensor, sums: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
    column_sums = sums.new_empty((bands, sums.shape[1]), dtype=torch.float32)
    return plan(grad, sums, out, None, column_sums, 0.0, 0.0), column_sums.sum(0).to(sums.dtype)


def _matrix(tensor: Tensor) -> Matrix:
    (rows, cols), (row_stride, col_stride) = tensor.shape, tensor.stride()
    return Matrix(
        DTYPE_NAMES[tensor.dtype], rows, cols, row_stride, col_stride, (), gcd(tensor.data_ptr(), WIDEST_ACCESS)
    )


@functools.lru_cache(maxsize=1024)
def _plan(
    grad: Matrix, sums: Matrix, activation: str | None, bias_grad: bool, device: torch.device
) -> tuple[Plan, int]:
    target = target_of(device)
    assert target is not None
    m, n = grad.rows, grad.cols
    across = cdiv(n, _COLS)
    span = _ROWS * max(cdiv(cdiv(m, _ROWS) * across, _PROGRAMS_PER_SM * target.sms), 1)
    arguments = (
        strided(grad, Slot.A),
        strided(sums, Slot.B),
        strided(Matrix.dense(sums.dtype, (), m, sums.cols), Slot.OUT),
        Pointer(Slot.BIAS, "fp32", WIDEST_ACCESS) if bias_grad else None,
        m,
        Integer(n, 32, gcd(n, WIDEST_ACCESS // sums.itemsize)),
        span,
        Constant(_ROWS),
        Constant(_COLS),
        Constant(FUNCTIONS[activation]) if activation and activation in GATED_ACTIVATIONS else None,
        Constant(SLOPES[activation]) if activation else None,
        Constant(target.dependent_launch),
    )
    name, programs = f"tg_{activation or 'bias'}_gradient_{sums.dtype}", cdiv(m, span) * across
    call = KernelCall(activation_gradient, name, arguments, programs, 4, dependent=target.dependent_launch)
    result = torch.empty((m, sums.cols), dtype=DTYPES[sums.dtype], device="meta")
    return ready([call] if programs else [], {}, target, result, device), cdiv(m, span)
