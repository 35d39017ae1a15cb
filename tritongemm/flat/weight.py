"""`FlatB`, and the ways to make one."""

from dataclasses import dataclass
from typing import Any, final

import torch
from torch import Tensor

from tritongemm.flat import encodings, order, record
from tritongemm.flat.rows import Rows, blocks_of
from tritongemm.policy.flat import GROUP_SIZES, OUTLIER_WORDS, Layout
from tritongemm.policy.problem import LARGEST_SIZE
from tritongemm.runtime.device import DTYPE_NAMES, DTYPES

FORMATS = (None, "lossless", *encodings.LOSSY)
FLAT_DTYPES = (torch.float16, torch.bfloat16)
Device = torch.device | str | int


@final
@dataclass(frozen=True, eq=False, repr=False)
class FlatB:
    """An [N, K] weight, stored in the order in which `tritongemm.linear` reads it. `preshuffle` makes one."""

    words: Tensor
    layout: Layout

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.layout.n, self.layout.k))

    @property
    def dtype(self) -> torch.dtype:
        """That of the weight it stands for, and of the inputs it takes."""
        return DTYPES[self.layout.dtype]

    @property
    def device(self) -> torch.device:
        return self.words.device

    @property
    def format(self) -> str | None:
        return None if self.layout.format == "plain" else self.layout.format

    @property
    def nbytes(self) -> int:
        return self.words.nbytes

    def to(self, device: Device) -> "FlatB":
        if isinstance(device, torch.dtype):
            raise TypeError(f"a flat weight keeps its dtype: preshuffle `flat.unshuffle().to({device})` instead")
        return FlatB(self.words.to(device), self.layout)

    def unshuffle(self, device: Device | None = None) -> Tensor:
        """The [N, K] tensor that it stands for, on its own device unless another is named."""
        weight = torch.empty(self.shape, dtype=self.dtype, device=self.device if device is None else device)
        for block in blocks_of(self.layout):
            weight[block] = encodings.decode(order.unshuffle(self.words, self.layout, block), self.layout, block.start)
        return weight

    def serialize(self) -> Tensor:
        """A 1-D uint8 tensor on the CPU, which any later release can `deserialize` on any device."""
        return record.write(self.words, self.layout)

    @classmethod
    def deserialize(cls, stored: Tensor, device: Device | None = None) -> "FlatB":
        """Raises ValueError if `stored` is cut short, damaged, inconsistent or of a newer format."""
        return cls(*record.read(stored, stored.device if device is None else torch.device(device)))

    @classmethod
    def from_quantized(cls, q: Tensor, scales: Tensor, zeros: Tensor, group_size: int) -> "FlatB":
        """The int4 weight `(q - zeros) * scales`, as GPTQ, AWQ and HQQ make it.

        Args:
            q: [N, K], whole numbers from 0 to 15.
            scales: [N, ceil(K / group_size)], in the dtype of the inputs.
            zeros: of the same shape. They need not be whole, but the dtype of `scales` must hold them exactly.
        """
        _check_matrix("q", q)
        _check_matrix("scales", scales, FLAT_DTYPES)
        _check_matrix("zeros", zeros)
        check_format("int4", group_size)
        layout = Layout("int4", DTYPE_NAMES[scales.dtype], q.shape[0], q.shape[1], group_size)
        for name, tensor in (("scales", scales), ("zeros", zeros)):
            if tensor.shape != (layout.n, layout.groups):
                raise ValueError(
                    f"{name} has shape {tuple(tensor.shape)}, and a q of {tuple(q.shape)} in groups of {group_size} "
                    f"needs {(layout.n, layout.groups)}"
                )
            if tensor.device != q.device:
                raise ValueError(f"{name} is on the device {tensor.device}, and q is on {q.device}")
            check_finite(name, tensor, "int4")
        scales, narrow = scales.detach(), zeros.detach().to(scales.dtype)
        if (narrow.double() != zeros).any():
            raise ValueError(f"the scales' {scales.dtype} cannot hold these zeros exactly: round them to it first")
        if (narrow.abs() > encodings.LARGEST_ZERO).any():
            raise ValueError(f"zeros is out of range: a zero point's size is at most {encodings.LARGEST_ZERO}")

        def rows_at(block: slice) -> Rows:
            rows = encodings.int4_rows(q[block], scales[block], narrow[block])
            if (wrong := (rows.codes & 15) != q[block]).any():
                raise ValueError(
                    f"q is out of range: it holds {q[block][wrong][0].item()}, not a whole number in 0..15"
                )
            check_finite("(q - zeros) * scales", encodings.decode(rows, layout, block.start), "int4")
            return rows

        return cls(order.shuffle(layout, rows_at, q.device), layout)

    def __deepcopy__(self, memo: dict[int, Any]) -> "FlatB":
        return FlatB(self.words.clone(), self.layout)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may outlive the kernel's order, so it holds the record."""
        return FlatB.deserialize, (self.serialize().to(self.device),)

    def __repr__(self) -> str:
        return f"FlatB({tuple(self.shape)}, {self.dtype}, format={self.format!r}, device='{self.device}')"


def preshuffle(
    weight: Tensor, format: str | None = None, group_size: int = 128, *, device: Device | None = None
) -> FlatB:
    """Pack an fp16 or bf16 [N, K] weight for `tritongemm.linear`.

    Args:
        format: None keeps the 16 bits. "lossless" keeps a bf16's value in about 12, and stores plain what would not
            shrink. "fp8" and "int8" round with a scale for each row, and "int4" with a scale and a zero point for
            each `group_size` columns.
        device: where to pack it. The weight goes there a part at a time.
    """
    _check_matrix("the weight", weight, FLAT_DTYPES)
    check_format(format, group_size)
    weight, place = weight.detach(), weight.device if device is None else torch.device(device)
    plain = Layout("plain", DTYPE_NAMES[weight.dtype], weight.shape[0], weight.shape[1])
    if format is None or (format == "lossless" and weight.dtype != torch.bfloat16):
        return _packed(weight, plain, place)
    layout = plain._replace(format=format, group_size=group_size if format == "int4" else 0)
    try:
        return _packed(weight, layout, place)
    except _WouldNotShrink:
        return _packed(weight, plain, place)


def check_format(format: object, group_size: object) -> None:
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}: choose from {', '.join(map(repr, FORMATS))}")
    if format == "int4" and (type(group_size) is not int or group_size not in GROUP_SIZES):
        raise ValueError(f"group_size must be one of {GROUP_SIZES}, not {group_size!r}")


def check_finite(name: str, tensor: Tensor, format: str | None) -> None:
    """NaN and infinity reach the extremes, which take no temporary to find."""
    if format in encodings.LOSSY and tensor.numel() and not torch.stack((tensor.min(), tensor.max())).isfinite().all():
        raise ValueError(f"{name} has non-finite values (NaN or infinity), which {format} cannot hold")


class _WouldNotShrink(Exception):
    pass


def _packed(weight: Tensor, layout: Layout, device: torch.device) -> FlatB:
    spare = layout._replace(format="plain").table_at - layout.outliers_at

    def rows_at(block: slice) -> Rows:
        nonlocal spare
        part = weight[block].to(device).resolve_neg().contiguous()
        check_finite("the weight", part, layout.format)
        rows = encodings.encode(part, layout, block.start)
        spare -= len(rows.outliers) * OUTLIER_WORDS
        if layout.has_outliers and spare <= 0:
            raise _WouldNotShrink
        return rows

    return FlatB(order.shuffle(layout, rows_at, device), layout)


def _check_matrix(name: str, tensor: object, dtypes: tuple[torch.dtype, ...] = ()) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if dtypes and tensor.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {tensor.dtype}, and flat weights are fp16 or bf16: cast it to your inputs'")
    if tensor.dim() != 2 or tensor.layout != torch.strided or max(tensor.shape) > LARGEST_SIZE:
        raise ValueError(f"{name} must be a dense 2-D matrix, not {tensor.layout} of shape {tuple(tensor.shape)}")
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and so has no values to pack")
