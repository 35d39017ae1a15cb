"""Address spaces, which check every access."""

import numpy as np

from emulator.ptx import Fault

UNWRITTEN = 0xFF  # NaN in every float type


class Memory:
    """`blocks` maps the address of each allocation to its bytes. One instruction stays within one allocation."""

    def __init__(self, name, blocks):
        self.name, self.blocks = name, blocks

    def read(self, addresses, size):
        """`size` bytes from each address, along a new last dimension."""
        runs, offsets = self._locate(addresses, size)
        return runs[offsets][..., None].view(np.uint8)

    def write(self, addresses, values):
        """The last dimension of `values` goes to each address."""
        values = np.ascontiguousarray(values)
        runs, offsets = self._locate(addresses, values.shape[-1] * values.itemsize)
        runs[offsets] = values.view(runs.dtype)[..., 0]

    def spoil(self, addresses, size):
        """A copy is on its way here, so a read would be too early."""
        self.write(addresses, np.full(size, UNWRITTEN, np.uint8))

    def _locate(self, addresses, size):
        """The run of `size` bytes that starts at each byte of an allocation, and which of them are meant."""
        if not addresses.size:
            return np.empty(0, f"V{size}"), addresses
        low, high = int(addresses.min()), int(addresses.max()) + size
        if np.bitwise_or.reduce(addresses, None) % size:
            raise Fault(f"misaligned access of {size} bytes to {self.name} memory, near {low:#x}")
        for start, block in self.blocks.items():
            if start <= low and high <= start + len(block):
                return np.ndarray(len(block) - size + 1, f"V{size}", block, strides=(1,)), addresses - start
        held = ", ".join(f"{start:#x} to {start + len(block):#x}" for start, block in self.blocks.items())
        raise Fault(f"out of bounds: {low:#x} to {high:#x} in {self.name} memory, which has {held}")


def swizzled(addresses, width):
    """Where shared memory keeps these bytes, in rows of `width` bytes. Rows of 16 are not swizzled."""
    return addresses ^ (addresses >> 7 & width // 16 - 1) << 4
