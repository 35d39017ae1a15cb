"""The PTX instructions that Triton has no word for. All need sm_90 or later."""

import triton
import triton.language as tl


@triton.jit
def _run(instructions: tl.constexpr) -> None:
    tl.inline_asm_elementwise(instructions + " // $0", "=r,~{memory}", [], dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def warp_slot() -> tl.tensor:
    """Unlike a number made from the thread's, the assembler knows this for the same in every lane.

    It may change when a warp is rescheduled, so no result may depend on it.
    """
    return tl.inline_asm_elementwise("mov.u32 $0, %warpid;", "=r", [], dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def by_now(x: tl.tensor) -> tl.tensor:
    """The same fp32 values, which the compiler must work out before any later product or barrier."""
    return tl.inline_asm_elementwise("mov.f32 $0, $1;", "=f,f", [x], dtype=tl.float32, is_pure=False, pack=1)


@triton.jit
def wait_for_earlier_kernels() -> None:
    """A dependent launch starts early. Until this returns it may prefetch, but neither read nor write memory."""
    _run("griddepcontrol.wait;")


@triton.jit
def let_next_kernel_start() -> None:
    _run("griddepcontrol.launch_dependents;")


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    """Start these lines toward the L2. Nothing is read, so an earlier kernel may still be writing them."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, is_pure=False, pack=1)


@triton.jit
def cluster_barrier() -> None:
    """Wait for every thread of every program in the cluster, and see what they wrote to their shared memory.

    The barrier's own release would wait for a fence across the whole GPU.
    """
    _run("fence.release.sync_restrict::shared::cta.cluster;")
    cluster_meet()


@triton.jit
def cluster_meet() -> None:
    """Wait for every thread of the cluster."""
    _run("barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;")


@triton.jit
def store_shared(index: tl.tensor, value: tl.tensor) -> None:
    """Write fp32 words at an index from the start of this program's shared memory, whatever was allocated there."""
    tl.inline_asm_elementwise(
        "{ .reg .u32 p; mov.u32 p, global_smem; mad.lo.u32 p, $1, 4, p; st.shared.f32 [p], $2; } // $0",
        "=r,r,f",
        [index, value],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def load_from_peer(index: tl.tensor, peer: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Read what `store_shared` wrote in one program of the cluster, or zero. Each thread holds runs of four words."""
    return tl.inline_asm_elementwise(
        """{ .reg .u32 p; .reg .pred live; setp.ne.u32 live, $12, 0;
        mov.f32 $0, 0.0; mov.f32 $1, 0.0; mov.f32 $2, 0.0; mov.f32 $3, 0.0;
        mov.u32 p, global_smem; mad.lo.u32 p, $4, 4, p; @live mapa.shared::cluster.u32 p, p, $8;
        @live ld.shared::cluster.v4.f32 {$0, $1, $2, $3}, [p]; }""",
        "=f,=f,=f,=f,r,r,r,r,r,r,r,r,r,r,r,r",
        [index, peer, live.to(tl.int32)],
        dtype=tl.float32,
        is_pure=False,
        pack=4,
    )
