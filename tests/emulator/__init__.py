"""A small Hopper GPU on the CPU, which runs the PTX that Triton compiles from our kernels.

`emulate` sends CPU tensors down the GPU's path: the policy, the lowering, the compiler and the launcher are the real
ones. Warpgroups and copies take turns in a seeded random order. A `Fault` reports an unknown instruction, a deadlock,
an access that is misaligned or outside the call's tensors, a tensor-core operand that changes while it is in use, and
a dependent launch that touches memory before it waits. Memory that nothing has written yet reads as NaN.

It does not model:

- timing, occupancy or register limits. Kernels run one after another, and so do the clusters of a kernel;
- streams, graphs, or calls from several of the host's threads at once;
- races inside a warpgroup, whose threads run in step, or the lack of a fence;
- the tensor cores' truncated sums and the error of approximate instructions. Results are rounded correctly;
- the assembler or the real driver. The meaning of each instruction is our reading of NVIDIA's manual.
"""

from emulator.device import emulate
from emulator.ptx import Fault

__all__ = ["Fault", "emulate"]
