"""What the tests share: inputs, outputs that show a missed element, and the accuracy rule."""

import contextlib

import torch

import tritongemm as tg

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FP32_FLOOR = 2.5e-7  # an fp32 error under this passes, whatever torch's is


def randn(*shape, dtype=torch.bfloat16, device="cpu", grad=False):
    return torch.randn(shape, device=device).to(dtype).requires_grad_(grad)


def nans(*shape, dtype=torch.bfloat16, device="cpu"):
    """An output in which any element that is not written stays NaN."""
    return torch.full(shape, torch.nan, dtype=dtype, device=device)


def among_nans(tensor, offset=0, pitch=None):
    """The same matrices, `offset` elements into a buffer of NaN, with rows `pitch` apart."""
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
