"""A flat layer's record in a `state_dict`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_REGROUPING = (torch.cat, torch.stack, torch.chunk, torch.split)


class RecordEntry(Tensor):
    """A record, or a view of one, that reports each write. torch's own entries share memory with their layers, and
    programs such as `torch.distributed.checkpoint.load` count on that. Copied or saved, it is a plain tensor.
    """

    written: Callable[[], None]
    is_whole: bool

    @staticmethod
    def of(record: Tensor, written: Callable[[], None], is_whole: bool = True) -> "RecordEntry":
        entry = record.as_subclass(RecordEntry)
        entry.written, entry.is_whole = written, is_whole
        return entry

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            func = Tensor.detach  # which shares the count of writes
        entries = [each for each in tree_leaves((args, kwargs)) if isinstance(each, RecordEntry)]
        with torch._C.DisableTorchFunctionSubclass():
            versions = [each._version for each in entries]
            result = func(*args, **(kwargs or {}))
            for entry, version in zip(entries, versions, strict=True):
                if entry._version != version:
                    entry.written()
                if entry.is_whole and (func in _REGROUPING or getattr(result, "ndim", 1) > 1):
                    raise RuntimeError(
                        "a flat weight's record cannot be cut, joined or reshaped like the matrix that it stands for. "
                        "Where save_pretrained does that, pass it save_original_format=False"
                    )
                result = tree_map_only(Tensor, entry._adopt, result)
        return result

    def _adopt(self, other: Tensor) -> Tensor:
        is_view = type(other) is Tensor and torch._C._is_alias_of(other, self)  # type: ignore[attr-defined]
        return RecordEntry.of(other, self.written, is_whole=False) if is_view else other

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)
