"""Flat weights on the host: rounding to a format, the kernel's order, and the saved record.

tensor ──encodings──> Rows ──order──> words, which a kernel reads
                       └────record──> bytes, which a file holds
"""

from tritongemm.flat.weight import FlatB, preshuffle

__all__ = ["FlatB", "preshuffle"]
