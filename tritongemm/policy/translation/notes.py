"""In words: each thing that could not carry over, and what stands in its place."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from tritongemm.policy.config import Config
from tritongemm.policy.source import Source, spelled
from tritongemm.policy.translation.nearest import Search


def notes_on_source(source: Source) -> Iterator[str]:
    """What carries over to no target."""
    yield from source.remarks
    if source.arch == 70 or (source.instruction == (8, 8, 4) and source.dtype_a in (None, "f16")):
        yield "Triton has no tensor cores on Volta (sm_70): the target's own instruction and swizzle stand in"
    if source.dtype_acc == "f16":
        yield "its sums are fp16; here they are always fp32"
    if source.dtype_a and source.dtype_b and source.dtype_a != source.dtype_b:
        yield f"its A is {source.dtype_a} and its B is {source.dtype_b}; here both have one type"
    if source.op_class == "simt":
        yield "it uses no tensor cores (SIMT); here the dtype decides that"
    elif source.op_class in ("sptensorop", "bstensorop"):
        yield "its sparse or block-scaled operands do not carry over: the config is for a plain dense product"
    elif source.instruction:
        yield f"Triton picks the target's own instruction in place of {spelled(source.instruction)}"
    for name in ("warps", "warpgroups", "warp_tile", "wave_map"):
        if sizes := getattr(source, name):
            yield f"Triton arranges the warps within the tile itself, in place of {name} {spelled(sizes)}"
            break
    if source.cluster and prod(source.cluster) != 1:
        shape = spelled(source.cluster) if all(source.cluster) else "shape, chosen at run time,"
        yield f"the cluster {shape} and its multicast are dropped: tiles are walked in groups that share the L2 instead"
    if source.schedule == "2sm":
        yield "with 2sm two blocks share the tile; here one program computes all of it"
    if source.warp_size == 64 and (words := " ".join(filter(None, (source.schedule, source.pipeline)))):
        yield f"CK's scheduler and pipeline ({words}) do not carry over: the config's schedule stands in"
    if source.blocks_per_cu:
        yield f"the hint of {source.blocks_per_cu} blocks per CU is dropped: registers and shared memory decide"
    if source.preshuffle:
        yield "its B is preshuffled, so the config is marked flat_b; it also runs on an ordinary B"


def notes_on_config(search: Search, config: Config) -> Iterator[str]:
    """Each setting that was changed, with the target's objection to the source's value, and each that was assumed."""
    source, (m, n) = search.source, search.tile

    def changed(what: str, wanted: object, got: object, **settings: Any) -> Iterator[str]:
        if wanted is not None and wanted != got:
            reason = search.objection(replace(config, **settings)) or "that does not fit beside the other settings"
            yield f"{what} changed from {wanted} to {got}: {reason}"

    if source.column_major:
        yield f"cuBLAS is column-major, so M and N are swapped: its {n}x{m} tile is {m}x{n} in torch's order"
    yield from changed("tile", f"{m}x{n}", f"{config.block_m}x{config.block_n}", block_m=m, block_n=n)
    yield from changed("block_k", source.block_k, config.block_k, block_k=source.block_k)
    yield from changed("schedule", search.schedule, config.schedule, schedule=search.schedule)
    if source.thread_count and source.warp_size != search.target.warp_size:
        waves = source.thread_count // source.warp_size
        yield (
            f"its {source.thread_count} threads are {waves} waves of {source.warp_size} lanes, "
            f"which make {search.warps} warps of {search.target.warp_size}"
        )
    yield from changed("warps", search.warps, config.num_warps, num_warps=search.warps)
    if source.prefetch_stages and not source.stages:
        yield f"{source.prefetch_stages} steps prefetched to registers and one in use count as {search.stages} stages"
    yield from changed("stages", search.stages, config.num_stages, num_stages=search.stages)
    if source.stages == 0:
        yield f"its stages are automatic: {config.num_stages} are used on {search.target.arch}"
    if config.split_tail:
        yield f"stream-K becomes split-K {config.split_k} on the last, partly filled wave"
    yield from changed("split-K", search.split_k, config.split_k, split_k=search.split_k)
    if not search.schedule and config.schedule != "portable":
        yield f"it names no Hopper schedule: assumed {config.schedule}, which can run this tile"
    if source.schedule == "warpspecialized" and config.on_hopper:
        yield f"it is warp-specialized but names neither cooperative nor ping-pong: assumed {config.schedule}"
    if config.swap:
        yield f"the operands trade places in the instruction (swap), whose columns take the {config.block_m} rows"
    assumed = {
        f"block_k {config.block_k}": source.block_k,
        f"{config.num_warps} warps": search.warps,
        f"{config.num_stages} stages": search.stages or source.stages,
    }
    if missing := [setting for setting, stated in assumed.items() if stated is None]:
        yield f"assumed, since the text does not say: {', '.join(missing)}"
