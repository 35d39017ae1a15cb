"""The kernels that the policy chooses among on Hopper, with their fitted prices, as `configs/hopper.json` has them."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.cost import KernelPrices, Prices

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
PATH = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs" / "hopper.json"


class Entry(NamedTuple):
    """`config` is not swapped and does not split K: those are chosen for each problem."""

    precision: str  # "16-bit", "fp32", "tf32", "8-bit" or "promoted"; where it decodes a flat B, such as "4-bit codes"
    config: Config
    prices: KernelPrices


class Menu(NamedTuple):
    gpu: Prices
    entries: tuple[Entry, ...]


@functools.cache
def hopper_menu() -> Menu:
    stored = json.loads(PATH.read_text())
    entries = (
        Entry(each["precision"], Config(**each["config"]), KernelPrices(**each["prices"])) for each in stored["kernels"]
    )
    return Menu(Prices(**stored["gpu"]), tuple(entries))
