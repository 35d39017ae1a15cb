"""cuBLAS's kernels as profilers print them. NVIDIA does not document the names; this is their usual reading."""

import re

from tritongemm.policy.descriptors.cutlass_names import classic_fields
from tritongemm.policy.descriptors.words import Fields, assign, dtypes, number, operands, shape, shapes, tile, word
from tritongemm.policy.source import Source

GENERATIONS = {"maxwell": 50, "pascal": 60, "volta": 70, "turing": 75, "ampere": 80, "ada": 89, "hopper": 90}
_NVJET_TYPES = {"h": "f16", "t": "bf16", "s": "f32", "d": "f64", "q": "e4m3", "r": "e5m2"}


def read_legacy(name: str) -> Source:
    """`ampere_fp16_s16816gemm_fp16_MxN[_sliced1x2]_ldg8_f2f[_stages_KxSTAGES]_tn`."""
    sliced = ("its warps slice K among themselves, which Triton's do not",) if "_sliced" in name else ()
    return Source(family="cublas_legacy", arch=GENERATIONS[name.split("_")[0]], remarks=sliced, **classic_fields(name))


def read_xmma(name: str) -> Source:
    """`sm90_xmma_gemm_AB_COMPUTE_SUMS_tn_n_tilesizeMxNxK[_stage3]_warp[group]size2x1x1[_tensor16x8x16]`."""
    types = re.findall(r"[bt]?f\d\d|e\dm\d|[iu]\d\d?", word(r"gemm_(?:\w*?_)??((?:[a-z]{1,2}\d+)+)(?:_|$)", name) or "")
    return Source(
        family="cublas_xmma",
        arch=number("^sm", name),
        stages=number("_stage", name),
        warps=shape("_warpsize", name),
        warpgroups=shape("_warpgroupsize", name),
        instruction=shape("_tensor", name),
        cluster=shape("_cgasize", name),
        op_class="simt" if "_ffma" in name else None,
        layout=word(r"_([nt]{2})_", name),
        **tile(shape("_tilesize", name)),
        **operands(dtypes("_".join(types))),
    )


def read_nvjet(name: str) -> Source:
    """`nvjet[_sm90]_tst_MxN_KxSTAGES_CLUSTER_v_bz[_coopA][_splitK]_TNT`, or on sm_12x `..._mma_MxNxK_STAGES_WARP`.

    The letters are the types of the operands (one for both, or one each), of the sums and of the output.
    """
    first, second, third, *_ = *shapes(name), (), (), ()
    sizes: Fields
    if len(first) == 3:
        sizes = tile(first) | {"stages": number(r"x\d{1,9}_", name, "_")}
    else:
        sizes = tile(first) | assign("block_k stages", second) | {"cluster": third or None}
    types = [_NVJET_TYPES[letter] for letter in word(r"_([htsdqr]{3,5})_", name) or ""]
    layout = word(r"_([NT]{2})[NT]{0,2}(?:_|$)", name)
    return Source(
        family="cublas_nvjet",
        arch=number("_sm", name),
        schedule="cooperative" if "_coop" in name else None,
        layout=layout and layout.lower(),
        **sizes,
        **operands(types[: 2 if len(types) > 3 else 1]),
    )
