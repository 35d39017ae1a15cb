"""What the tests share: inputs, outputs that show a missed element, and the accuracy rule."""

import contextlib
import os

import pytest
import torch

import tritongemm as tg
from tritongemm.runtime.device import interpreting

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FP32_FLOOR = 2.5e-7  # an fp32 error under this passes, whatever torch's is


def randn(*shape, dtype=torch.bfloat16, device="cpu", grad=False):
    return torch.randn(shape, device=device).to(dtype).requires_grad_(grad)


def nans(*shape, dtype=torch.bfloat16, device="cpu"):
    """An output in which any element that is not written stays NaN."""
    return torch.full(shape, torch.nan if dtype.is_floating_point else 127, dtype=dtype, device=device)


def among_nans(tensor, offset=0, pitch=None):
    """The same matrices, `offset` elements into a buffer of NaN (127 for int8), with rows `pitch` apart."""
    *outer, cols = tensor.shape
    pitch = pitch or cols
    buffer = nans(offset + tensor.shape[:-1].numel() * pitch + 64, dtype=tensor.dtype, device=tensor.device)
    return buffer[offset:-64].view(*outer, pitch)[..., :cols].copy_(tensor)


def error(result, exact):
    """The norm of the error, relative to that of the float64 answer."""
    return ((result.detach().double() - exact.detach()).norm() / exact.detach().norm().clamp(min=1e-300)).item()


def assert_accurate(result, exact, torchs=None, slack=1.1):
    """`result` is within `slack` times torch's error, or, with no `torchs`, that of rounding `exact` once."""
    torchs = exact.to(result.dtype) if torchs is None else torchs
    assert (result.shape, result.dtype) == (torchs.shape, torchs.dtype)
    ours, bound = error(result, exact), max(slack * error(torchs, exact), FP32_FLOOR)
    assert ours <= bound, f"the error is {ours:.3g}, and at most {bound:.3g} is allowed"


def assert_like_torch(result, function, *tensors, slack=1.1):
    """`result` is as close to `function` in float64 as torch's own `function(*tensors)` is."""
    assert_accurate(result, function(*(tensor.double() for tensor in tensors)), function(*tensors), slack)


@contextlib.contextmanager
def on_our_kernels(calls=None):
    """Fails if the block leaves a product to torch, or runs none of ours (or not exactly `calls`)."""
    before = tg.stats()
    yield
    after = tg.stats()
    taken = after["taken"] - before["taken"]
    assert after["left"] == before["left"], f"products were left to torch: {before['left']} became {after['left']}"
    assert taken > 0 if calls is None else taken == calls, f"our kernels took {taken} calls"


def integers(*shape, dtype=torch.half, device="cpu", grad=False):
    """Small whole numbers, which every dtype holds and whose sums are exact in any order."""
    return torch.randint(-2, 3, shape, device=device).to(dtype).requires_grad_(grad)


def assert_same(ours, torchs):
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


def skip_without_fp8(device):
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        pytest.skip("needs a GPU with fp8")


def block_of(block, rows, k):
    """How many rows and columns of a [rows, K] operand share a factor."""
    return {"tensor": (max(rows, 1), max(k, 1)), "row": (1, max(k, 1)), "1x128": (1, 128), "128x128": (128, 128)}[block]


def whole_scale(block, rows, k, device="cpu"):
    """Random factors for a [rows, K] operand that keep small sums exact."""
    height, width = block_of(block, rows, k)
    return torch.randint(1, 9, (-(-rows // height), -(-k // width)), device=device) / 4


def dequantized(values, scale, block):
    """The float64 values that a [rows, K] operand and its scale stand for."""
    rows, k = values.shape
    height, width = block_of(block, rows, k)
    factors = torch.atleast_2d(scale).double().repeat_interleave(height, 0).repeat_interleave(width, 1)
    return values.double() * factors[:rows, :k]


def grouped_by_masks(a, b, offs):
    """`grouped_mm` in torch's dense operators, which autograd knows. What is not a group's is masked out."""
    if offs is None:
        return a @ b
    bounds = torch.cat((offs.new_zeros(1), offs)).cummax(0).values[:, None]
    places = torch.arange(a.shape[0] if b.dim() == 3 else b.shape[-1 if a.dim() == 3 else 0], device=a.device)
    masks = (bounds[:-1] <= places) & (places < bounds[1:])
    if b.dim() == 3:
        return (a.where(masks[:, :, None], 0) @ b).sum(0)
    if a.dim() == 3:
        return (a @ b.where(masks[:, None], 0)).sum(0)
    return a.where(masks[:, None], 0) @ b.where(masks[:, :, None], 0)


def soil_memory(device):
    """Leaves NaN in the allocator's free blocks, where the next results will lie."""
    for size in (2**8, 2**12, 2**16, 2**20):
        [nans(size, device=device) for _ in range(4)]


def assert_repeats(product):
    """On a GPU, calls beside a competing stream give the same bits: 10,000 of them with `TRITONGEMM_TEST_ALL`."""
    if interpreting() or not torch.cuda.is_available():
        return
    first = product()
    noise, other = randn(2048, 2048, device=first.device), torch.cuda.Stream()
    differs = torch.zeros((), dtype=torch.bool, device=first.device)
    for _ in range(10_000 if os.environ.get("TRITONGEMM_TEST_ALL") else 100):
        with torch.cuda.stream(other):
            noise.neg_()
        differs |= (product() != first).any()
    torch.cuda.synchronize()
    assert not differs
