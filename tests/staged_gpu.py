"""Stand-ins for the GPU's part of tuning. They run in the tuner's workers, so they live in a module of their own."""

import os
import time
from dataclasses import dataclass, field

from tritongemm.benchmark.products import Product
from tritongemm.tuning import trials

USUAL_US, TORCH_US = 100.0, 80.0


@dataclass(frozen=True)
class Clock:
    """Gives each config its scripted time, or "raises", "dies" or "hangs" in its place. None stands for torch."""

    script: dict = field(default_factory=dict)
    fails_in_company: bool = False

    def __call__(self, case, contenders, rounds):
        if self.fails_in_company and len(contenders) > 1:
            os._exit(9)
        return [self._time(contender) for contender in contenders]

    def _time(self, contender):
        match self.script.get(contender, USUAL_US if contender else TORCH_US):
            case "dies":
                os._exit(9)
            case "hangs":
                time.sleep(3600)
            case str(message):
                raise RuntimeError(message)
            case us:
                return us


@dataclass(frozen=True)
class Miscomputing:
    """The real check, on kernels that for some configs lose the last row."""

    configs: tuple

    def __call__(self, case, config):
        sound = Product.ours

        def unsound(product, *inputs):
            result = sound(product, *inputs)
            result[-1] = 0
            return result

        Product.ours = unsound if config in self.configs else sound
        try:
            trials.verify(case, config)
        finally:
            Product.ours = sound


def trusting(case, config):
    """A check that runs nothing."""
