"""Opens a Hugging Face folder, plain or saved after `convert`, without ever holding its weights unpacked.

transformers builds the model around tensors that are only mapped from the files, so its renaming, tying and checks all
apply. Each layer is then traced back to its file by its address, and packed from a mapping that is dropped at once.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tritongemm.flat import record
from tritongemm.flat.weight import Device, FlatB, check_format
from tritongemm.ops.flat.convert import convert_from, obstacles_in, take_over
from tritongemm.runtime.device import DTYPES


class Entry(NamedTuple):
    file: Path
    key: str

    def read(self) -> Tensor:
        with _opened(self.file) as tensors:
            return tensors.get_tensor(self.key)


def load(
    folder: str | os.PathLike[str],
    format: str | None = None,
    device: Device = "cuda",
    *,
    skip: str | Iterable[str] = (),
    group_size: int = 128,
    dtype: torch.dtype | None = None,
) -> nn.Module:
    """The model in a folder of safetensors, converted and on `device`. Layers that were saved flat keep their format.

    Args:
        format, skip, group_size: as in `convert`.
        dtype: fp16 or bf16, for a checkpoint that is in neither.
    """
    check_format(format, group_size)
    folder = Path(folder)
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json: load takes a folder that save_pretrained wrote")
    state: dict[str, Tensor] = {}
    entries: dict[int, Entry] = {}  # by the address of its tensor in `state`, as the records are
    records: dict[int, Entry] = {}
    for file in _files(folder):
        with _opened(file) as tensors:
            for key in tensors.keys():  # noqa: SIM118 (it is no mapping)
                entry, tensor = Entry(file, key), tensors.get_tensor(key)
                is_flat = tensor.dtype == torch.uint8 and tensor.dim() == 1 and key.endswith("weight")
                state[key] = _stand_in(entry) if is_flat else tensor
                (records if is_flat else entries)[state[key].data_ptr()] = entry
    model = _build(folder, state, dtype)
    _restore_flat_layers(model, records, state, device)

    def weight_of(layer: nn.Module) -> Tensor:
        weight = layer.get_parameter("weight")
        entry = entries.get(weight.data_ptr())
        return entry.read() if entry and weight.is_set_to(state[entry.key]) else weight

    return convert_from(weight_of, model, format, skip, device, group_size)


def _files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.is_file():
        return [single]
    if not index.is_file():
        raise FileNotFoundError(f"{folder} has neither {single.name} nor {index.name}: save the model as safetensors")
    try:
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the weight_map of {index}: {error!r}") from None


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(file, "pt") as tensors:
            yield tensors
    except safetensors.SafetensorError as error:
        raise ValueError(f"{file} is damaged or cut short: {error}") from None


@contextmanager
def _naming(entry: Entry) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{entry.key} in {entry.file}: {error}") from None


def _stand_in(entry: Entry) -> Tensor:
    """One NaN, with the dtype of the record's weight and the shape of its layer's."""
    stored = entry.read()
    with _naming(entry):
        header = record.header_of(stored)
    layout = header.layout
    shape = (layout.k, layout.n) if header.transposed else (layout.n, layout.k)
    return torch.full((), torch.nan, dtype=DTYPES[layout.dtype], device="cpu").expand(shape)


def _build(folder: Path, state: dict[str, Tensor], dtype: torch.dtype | None) -> nn.Module:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    architecture = getattr(transformers, (config.architectures or [""])[0], None)
    if architecture is None:
        raise ValueError(
            f"{folder}/config.json has architectures {config.architectures}: transformers has no such model"
        )
    if getattr(config, "quantization_config", None):
        raise ValueError(f"{folder} was quantized by another library: build its layers with FlatB.from_quantized")
    options = {"config": config, "state_dict": dict(state), "dtype": dtype or "auto", "output_loading_info": True}
    model, info = architecture.from_pretrained(None, **options)
    if missing := sorted(info["missing_keys"]):
        raise ValueError(f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if model.can_generate() and (folder / "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def _restore_flat_layers(model: nn.Module, records: dict[int, Entry], state: dict[str, Tensor], device: Device) -> None:
    """A stand-in that transformers has cast, cut up or joined to another reaches no layer whole, and is refused."""
    layers = [model.get_submodule(name) for name, obstacle in obstacles_in(model).items() if obstacle is None]
    by_address = {layer.get_parameter("weight").data_ptr(): layer for layer in layers}
    for address, entry in records.items():
        with _naming(entry):
            layer = by_address.get(address)
            if layer is None or layer.get_parameter("weight").shape != state[entry.key].shape:
                raise ValueError("no linear layer of the model takes this flat weight in its shape and dtype")
            take_over(layer, FlatB.deserialize(entry.read(), device))
