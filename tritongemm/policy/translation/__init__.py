"""From a CUTLASS, cuBLAS or CK descriptor to the nearest config that runs, with a note for each difference."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from tritongemm.policy import descriptors
from tritongemm.policy.config import Config
from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.layouts import Model
from tritongemm.policy.layouts.model import Drawable
from tritongemm.policy.problem import FLOATS, Problem
from tritongemm.policy.source import DescriptorError, GemmShape, Source
from tritongemm.policy.staging import band_for
from tritongemm.policy.target import Target, target_named
from tritongemm.policy.translation.nearest import Search
from tritongemm.policy.translation.notes import notes_on_config, notes_on_source

if TYPE_CHECKING:
    import triton

Descriptor = str | GemmShape | Source | Model
_DTYPES = {element_named(dtype): dtype for dtype in (*FLOATS, "tf32")}
_KERNEL_NAMES = {"block_m": "BLOCK_M", "block_n": "BLOCK_N", "block_k": "BLOCK_K"}


@dataclass(frozen=True)
class Translation:
    """What a descriptor says and what runs in its place. `config` is None for a template that fixes no block tile."""

    source: Source
    config: Config | None
    notes: list[str]
    model: Model | None
    problem: Problem = field(repr=False)  # the large product for which the config was fitted
    target: Target = field(repr=False)

    @property
    def derived(self) -> dict[str, Any]:
        """A template's constants, with the bank conflicts of its accesses. Other descriptors have none."""
        if not self.model:
            return {}
        conflicts = {name: access.conflicts for name, access in self.model.accesses().items()}
        return self.model.derived() | {"bank_conflicts": conflicts}

    @property
    def layout(self) -> Drawable:
        """The template's model, or else that of our own staged epilogue on this config's tile."""
        if self.model:
            return self.model
        assert self.config
        return band_for(self.config, self.problem.out)

    def to_dict(self) -> dict[str, Any]:
        config = self.config and asdict(self.config)
        return {"source": self.source.stated(), "derived": self.derived, "config": config, "notes": self.notes}

    def autotune_configs(self, names: Mapping[str, str] | None = None) -> list["triton.Config"]:
        """Configs for a plain `@triton.jit` kernel: the nearest to the descriptor, then its neighbours.

        `names` maps fields of `Config` to the kernel's parameters, and only those are passed. The default passes
        `BLOCK_M`, `BLOCK_N` and `BLOCK_K`.
        """
        import triton

        descriptors.require_tile(self.source)
        names = _KERNEL_NAMES if names is None else names
        known = (*_KERNEL_NAMES, "group_m", "split_k", "num_warps", "num_stages")
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"names has {unknown}: its keys must be among {', '.join(known)}")
        settings = dict.fromkeys(
            (tuple(getattr(config, name) for name in names), config.num_warps, config.num_stages)
            for config in Search(self.source, self.problem, self.target).portable_neighbours()
        )
        return [
            triton.Config(dict(zip(names.values(), values, strict=True)), num_warps=warps, num_stages=stages)
            for values, warps, stages in settings
        ]


def translate(text: Descriptor, arch: str = "sm90", dtype: str = "bf16") -> Translation:
    """Translate a kernel's name, C++ or profiler flags, or the same as Python objects, for one architecture.

    `dtype` counts only where the descriptor names none.
    """
    target = target_named(arch)
    fallback = element_named(str(dtype))
    if fallback in (None, "void"):
        raise ValueError(f"unknown dtype {dtype!r}: choose from {', '.join(_DTYPES.values())}")
    source, model = _checked(text)
    element = source.dtype_a if source.dtype_a not in (None, "void") else fallback
    runs_as = _DTYPES.get(element) or ("fp32" if bits_of(str(element)) > 16 else "bf16")
    problem = Problem.dense(4096, 4096, 4096, runs_as)
    notes = list(notes_on_source(source))
    if not source.has_tile:
        return Translation(
            source, None, [*notes, "it fixes no block tile, so there is no config"], model, problem, target
        )
    if element not in _DTYPES:
        notes.append(f"no kernel here takes {element}, so the config is fitted for {runs_as}")
    search = Search(source, problem, target)
    config = search.nearest()
    return Translation(source, config, [*notes, *notes_on_config(search, config)], model, problem, target)


def config_for(text: Descriptor, problem: Problem, target: Target) -> Config:
    """The translation for one real product, whose dtype and output decide what fits, whatever the text names."""
    source, _ = _checked(text)
    descriptors.require_tile(source)
    return Search(source, problem, target).nearest()


def _checked(text: Descriptor) -> tuple[Source, Model | None]:
    found = descriptors.read(text) if isinstance(text, str) else text
    if isinstance(found, GemmShape):
        found = Source(*found)
    if not isinstance(found, Source | Model):
        raise DescriptorError(
            f"a descriptor is text, a GemmShape, a Source or a layout model, not {type(found).__name__}"
        )
    found.check()
    if isinstance(found, Model):
        return found.source, found
    descriptors.require_tile(found)
    return found, None
