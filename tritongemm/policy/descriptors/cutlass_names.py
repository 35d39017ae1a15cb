"""The names that CUTLASS's generator gives its kernels, and those of the CUTLASS kernels inside cuBLAS."""

import re

from tritongemm.policy.descriptors.words import Fields, assign, dtypes, number, operands, shape, shapes, tile, word
from tritongemm.policy.source import Source

_SUMS = {"h": "f16", "s": "f32", "d": "f64", "i": "s32", "c": "cf32", "z": "cf64", "gz": "cf64"}
# The letter of the sums' type, the instruction's M, N and K run together, and the operation: `s16816gemm`.
_CORE = r"_(gz|[hsdicz])(?:(8|16|32)(8|16|32)(4|8|16|32|64|128|256))?[a-z0-9]{0,16}?(?:gemm|fprop|[dw]grad|cudnn)"
_OP_CLASS = r"_(simt|(?:wmma_|sp|bs)?tensorop)"
_LAYOUT = r"_([ntch]\d{0,2}[ntch]\d{0,2})[nt]?(?![a-z0-9])"


def classic_fields(name: str) -> Fields:
    """`[out_]s16816gemm[_a[_b]]_MxN[_KxSTAGES]_tn`, which CUTLASS 2 took over from cuBLAS."""
    core = re.search(_CORE, name)
    if not core:
        return {}
    before, after = name[: core.start()], name[core.end() :]
    sums = _SUMS[core[1]]
    tiles = shapes(after)
    types = dtypes(re.split(r"_\d", after)[0])
    # Types that equal the sums' are left out of the name, which only a name that goes on to its tile can show.
    return (
        tile(tiles[0][:2] if tiles else None)
        | assign("block_k stages", tiles[1] if len(tiles) > 1 else None)
        | operands(types or [sums] * bool(tiles))
        | {
            "instruction": tuple(map(int, core.group(2, 3, 4))) if core[2] else None,
            "dtype_acc": sums,
            "dtype_out": [sums, *dtypes(before)][-1],
            "layout": word(_LAYOUT, after),
        }
    )


def read_2(name: str) -> Source:
    """cuBLAS's copies have the architecture after `cutlass_`."""
    arch = number("^cutlass_", name)
    return Source(
        family="cutlass2_cublas" if arch else "cutlass2",
        arch=arch,
        op_class=word(_OP_CLASS, name),
        alignment=number("_align", name),
        **classic_fields(name),
    )


def read_3(name: str) -> Source:
    """`cutlass3x_sm90_tensorop_[s64x128x16]gemm_A_B_ACC_C_D_TILE_CLUSTER_STAGES_tnn_align8[_stream_k]_SCHEDULE`."""
    found = shapes(name)
    schedule = word(r"_(cooperative|pingpong|[12]sm)", name) or word(r"_(warpspecialized)", name)
    return Source(
        family="cutlass3",
        arch=number("_sm", name),
        op_class=word(_OP_CLASS, name),
        instruction=shape("tensorop_[a-z]{1,2}", name) or classic_fields(name).get("instruction"),
        cluster=next((sizes for sizes in found[1:2] if len(sizes) == 3), None),
        stages=number(r"x\d{1,9}_", name, "(?:_|$)"),
        layout=word(_LAYOUT, name),
        alignment=number("_align", name),
        stream_k="_stream_k" in name if "_align" in name else None,
        schedule=schedule,
        **tile(found[0] if found else None),
        **assign("dtype_a dtype_b dtype_acc dtype_c dtype_out", dtypes(name.partition("gemm")[2])),
    )
