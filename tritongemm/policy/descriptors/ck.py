"""Composable Kernel's instances: the strings that ckProfiler prints, and the C++ types behind them."""

import re
from itertools import dropwhile, takewhile

from tritongemm.policy.descriptors.cpp import Code, Term, elements
from tritongemm.policy.descriptors.words import Fields, assign, number, operands, shape, tile, word
from tritongemm.policy.source import Source

_INSTANCE = r"(?:Device|Gridwise)(?=\w*Gemm)\w*"


def read(code: Code) -> Source | None:
    text = "".join(code.text.split())
    term = code.find(_INSTANCE)
    fields: Fields
    if "BlkTile:" in text:
        fields = tile(shape("BlkTile:", text)) | {
            "threads": number("BlkSize:", text),
            "instruction": shape("(?:Wave|Wmma)Tile:", text),
            "wave_map": shape("(?:WaveMap|WmmaRepeat):", text),
        }
    elif split := shape(r"_Vec\dx\dx\d_", text):
        # GemmXdlSplitKCShuffle_SPECIALIZATION_RRR_BTHREADS_VecAxBxC_MxNxK0xK1
        fields = tile(split[:2]) | {"threads": number("_B", text, "_Vec"), "split_k": number("KBatch", text)}
        fields["block_k"] = split[2] * split[3] if len(split) == 4 else None
    elif not (term and (fields := _positional(term))):
        return None
    layout, schedule = word(r"[,_]([RC]{3})[>_]", text), word(r"Scheduler::?(Default|Int(?:er|ra)wave)", text)
    return Source(
        family="ck",
        layout=layout and layout.lower(),
        schedule=schedule and schedule.lower(),
        pipeline=word(r"PipelineVersion::?(v\d)", text),
        prefetch_stages=number("(?:PrefetchStages?|NumPrefetch):", text),
        preshuffle=True if term and "preshuffle" in term.name.lower() else None,
        **fields,
    )


def _positional(term: Term) -> Fields:
    """`<..., THREADS, M, N, K, K1[, B's K1], INSTRUCTION M, N, WAVE MAP M, N, ...>`, of which older strings print less.

    The oldest kernels count K in vectors of K1. Before the threads there may be types and a prefetch depth.
    """
    from_threads = dropwhile(lambda arg: not isinstance(arg, int) or arg < 32, term.args)
    numbers = [arg for arg in takewhile(lambda arg: isinstance(arg, int), from_threads) if isinstance(arg, int)]
    if re.search("ABScale|BlockScale", term.name):
        del numbers[1:4]  # the shape of a scale's block
    if len(numbers) < 3:
        return {}
    threads, m, n, *rest = numbers
    no_matrix_cores = re.search("Dl(_|$)", term.name)
    in_vectors = no_matrix_cores or term.name.endswith("GemmXdl") or (rest and rest[0] <= 8)
    k = (rest[0] * rest[1] if len(rest) > 1 else None) if in_vectors else next(iter(rest), None)
    wave = tuple(rest[2 if in_vectors or re.search("Wmma(?!.*V3)", term.name) else 3 :])
    fields = tile((m, n, k)) | {"threads": threads} | operands(elements(term.args))
    if len(wave) >= 4 and not no_matrix_cores:
        fields |= assign("instruction wave_map", (wave[:2], wave[2:4]))
    return fields
