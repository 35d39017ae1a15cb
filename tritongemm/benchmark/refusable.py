"""Products for which torch's call takes only some sizes, layouts and GPUs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.plain import Inputs, Product

_refusals: dict[tuple[Case, torch.device], str] = {}


class Refusable(Product, ABC):
    stand_in_is: ClassVar[str]

    @abstractmethod
    def torchs(self, *inputs: Tensor) -> Tensor:
        """Raises RuntimeError or ValueError to refuse."""

    @abstractmethod
    def stand_in(self, *inputs: Tensor) -> Tensor:
        """The same result from calls that refuse nothing."""

    def eager(self, *inputs: Tensor) -> Tensor:
        return self.compilable(inputs)(*inputs)

    def compilable(self, inputs: Inputs) -> Callable[..., Tensor]:
        return self.stand_in if self.refusal(inputs) else self.torchs

    def refusal(self, inputs: Inputs) -> str:
        key = self.case, inputs[0].device
        if key not in _refusals:
            try:
                self.torchs(*inputs)
                _refusals[key] = ""
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, ValueError) as error:
                reason = str(error).strip().partition("\n")[0].rstrip(".")
                _refusals[key] = f"{reason}; {self.stand_in_is} stands in"
        return _refusals[key]
