"""What the models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from math import prod
from typing import Any, NamedTuple, Protocol, get_args

from tritongemm.policy.layouts.banks import WARP, WarpAccess
from tritongemm.policy.source import Rule, Source, enforce, in_range, is_element, spelled

Pair = tuple[int, int]
Triple = tuple[int, int, int]
MAY_BE_ZERO = {"least": 0}  # a field's metadata
LARGEST_TILE = 2**18  # elements; more than one multiprocessor holds, on any GPU


class Run(NamedTuple):
    """Neighbours along a row that one thread moves at once."""

    thread: int
    row: int
    column: int
    length: int


class Drawable(Protocol):
    @property
    def warp_size(self) -> int:
        return WARP

    @property
    def caption(self) -> str:
        """What `runs` covers."""

    def runs(self) -> Iterator[Run]: ...

    def accesses(self) -> dict[str, WarpAccess]:
        """The first warp's first accesses to shared memory, by what they do."""


@dataclass(frozen=True)
class Model(Drawable, ABC):
    """A C++ template with its arguments.

    Arguments that do not compile are refused at once. Those that compile and then miss or repeat elements give a model
    all the same, so that the fault can be studied; `check` refuses them.
    """

    def __post_init__(self) -> None:
        enforce(type(self).__name__, self._ranges())
        enforce(f"{type(self).__name__} does not compile", self._compiles())

    def _ranges(self) -> Iterator[Rule]:
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, list):
                object.__setattr__(self, each.name, value := tuple(value))
            if each.name == "element":
                yield is_element(value)
            elif value is not None:
                yield in_range(each.name, value, each.metadata.get("least", 1))
                rank = get_args(each.type).count(int) or 1
                given = len(value) if isinstance(value, tuple) else 1
                yield given == rank, f"{each.name} takes {rank} numbers, not {value}"

    @abstractmethod
    def _compiles(self) -> Iterator[Rule]: ...

    @abstractmethod
    def _sound(self) -> Iterator[Rule]: ...

    def check(self) -> None:
        enforce(f"{type(self).__name__} would miss or repeat elements", self._sound())

    @property
    @abstractmethod
    def source(self) -> Source: ...

    @abstractmethod
    def derived(self) -> dict[str, Any]:
        """The template's arguments and the constants that follow from them."""


def all_hold(rules: Iterable[Rule]) -> bool:
    return all(holds for holds, _ in rules)


def fits_in_memory(tile: Pair) -> Rule:
    return prod(tile) <= LARGEST_TILE, f"no GPU holds a tile of {spelled(tile)}: use a smaller one"


def best_padding(unit: int, passes: Callable[[int], int]) -> int:
    """The least padding with the fewest `passes`: none, or `unit` times a power of two, up to 64 elements."""
    return min((0, *(unit << shift for shift in range((64 // unit).bit_length()))), key=passes)


def padding_remark(word: str, given: int, unit: int, store_with: Callable[[int], WarpAccess]) -> str:
    """How a template's own padding or skew fares, and which would do better."""
    conflicts = store_with(given).conflicts
    best = best_padding(unit, lambda padding: store_with(padding).passes)
    better = f"; {best} would leave {store_with(best).conflicts}" if store_with(best).conflicts < conflicts else ""
    return (
        f"a {word} of {given} leaves {conflicts} bank conflicts in each store{better}. "
        "The staged epilogue chooses its own padding by the same count"
    )
