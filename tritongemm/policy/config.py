"""How one product is cut up and run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

Schedule = Literal["portable", "stacked", "cooperative", "pingpong", "paired", "sliced"]


class ConfigError(ValueError):
    """A config that cannot run, with the reason."""


@dataclass(frozen=True)
class Config:
    """A tiling of `[m, k] @ [k, n]`. It is run as given or refused, never replaced.

    Attributes:
        block_m, block_n: the tile of the output that one program computes.
        block_k: how much of K one step of the mainloop consumes.
        num_warps: the warps that share a tile. Ping-pong runs two such teams.
        num_stages: how many steps' operands shared memory holds.
        schedule: "portable" is the plain Triton mainloop, and "stacked" its form for batches of tiny matrices. The
            others are the Hopper mainloop: "cooperative" has one team of warps, "pingpong" two that take turns at
            the tensor cores, and "paired" two that each take half of the tile at their own pace. "sliced" has one
            team, whose warps each take a slice of every step: it suits a swapped tile with few rows.
        split_k: into how many parts K is cut. The parts are added in fp32, in a fixed order.
        split_tail: split only the tiles of the last, partly filled wave.
        cluster: run a tile's parts as one cluster and add them in shared memory, with no workspace or second launch.
        group_m: how many rows of tiles are walked together, so that a wave's operands stay in the L2.
        swap: compute `b.T @ a.T`. Hopper's instruction has 64 rows but as few as 8 columns, so this suits a small M.
        stack: how many whole matrices one program of the stacked schedule multiplies.
        store_buffers: how many slices of a tile each Hopper team may have on their way out; by default 2, and 1 in
            ping-pong. A short K gains more from these than from stages.
        flat_b: decode a flat B in the mainloop, where the tiling allows it, and do not unpack it first. On a dense B it
            changes nothing.
    """

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int = 3
    schedule: Schedule = "portable"
    split_k: int = 1
    split_tail: bool = False
    cluster: bool = False
    group_m: int = 8
    swap: bool = False
    stack: int = 1
    store_buffers: int | None = None
    flat_b: bool = False

    def __post_init__(self) -> None:
        counts = ("block_m", "block_n", "block_k", "num_warps", "num_stages", "split_k", "group_m", "stack")
        for name in counts if self.store_buffers is None else (*counts, "store_buffers"):
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= 4096:
                raise ConfigError(f"{name} must be a whole number from 1 to 4096, not {value!r}")
        if self.schedule not in get_args(Schedule):
            raise ConfigError(f"schedule must be one of {', '.join(get_args(Schedule))}, not {self.schedule!r}")

    @cached_property
    def on_hopper(self) -> bool:
        return self.schedule not in ("portable", "stacked")

    @cached_property
    def has_clusters(self) -> bool:
        return self.on_hopper and self.schedule != "pingpong"

    @cached_property
    def teams(self) -> int:
        """How many groups of warps multiply and store independently."""
        return 2 if self.schedule in ("pingpong", "paired") else 1

    @cached_property
    def band(self) -> int:
        """One team's share of `tall`."""
        return self.tall // 2 if self.schedule == "paired" else self.tall

    @cached_property
    def slices(self) -> int:
        """Into how many a sliced step is cut, so that a warp has up to 32 rows of `tall`. 0 for other schedules."""
        return self.num_warps * min(self.tall, 32) // self.tall if self.schedule == "sliced" else 0

    @cached_property
    def tall(self) -> int:
        """The side of the tile that lies along the rows of the tensor-core instruction."""
        return self.block_n if self.swap else self.block_m

    @cached_property
    def wide(self) -> int:
        """The side of the tile that lies along the instruction's columns."""
        return self.block_m if self.swap else self.block_n

    @cached_property
    def pieces(self) -> tuple[int, ...]:
        """`wide` as falling powers of two, which are the only sizes a Triton tensor has. Each gets an accumulator."""
        return tuple(1 << bit for bit in reversed(range(self.wide.bit_length())) if self.wide >> bit & 1)

    def __str__(self) -> str:
        words = [f"{self.schedule} {self.block_m}x{self.block_n}x{self.block_k}"]
        words += [f"{self.num_warps} warps", f"{self.num_stages} stages"]
        if self.swap:
            words.append("swapped")
        if self.flat_b:
            words.append("flat B")
        if self.store_buffers:
            words.append(f"{self.store_buffers} store buffers")
        if self.stack > 1:
            words.append(f"{self.stack} matrices a program")
        if self.split_k > 1:
            words.append(
                f"split-K {self.split_k}" + " on the last wave" * self.split_tail + " in a cluster" * self.cluster
            )
        return ", ".join(words)
