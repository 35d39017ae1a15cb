"""A long-lived process that keeps meeting new shapes."""

import gc
import random
import resource
import sys
from itertools import pairwise

import torch
from support import randn

import tritongemm as tg
from tritongemm.ops import plans

STRETCHES = 10


def usage(device):
    """Python's objects, the host's bytes, and the bytes of the GPU that torch and all else hold."""
    gc.collect()
    host = sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if device.type != "cuda":
        return *host, 0, 0
    return *host, torch.cuda.memory_allocated(), -torch.cuda.mem_get_info()[0]


def test_memory_stops_growing(device, monkeypatch):
    """On a GPU, 100,000 calls over 10,000 shapes. A leak shows in every stretch, and a late compile in one."""
    rows, depths, repeats = (1000, (256, 4096), 10) if device.type == "cuda" else (20, (16,), 1)
    shapes = [(m, n, k) for m in range(1, rows + 1) for n in (16, 32, 48, 56, 64) for k in depths]
    random.Random(0).shuffle(shapes)
    monkeypatch.setattr(plans, "_plans", {})
    monkeypatch.setattr(plans, "MOST_PLANS", min(plans.MOST_PLANS, len(shapes) // 2))
    x, weight = randn(rows, max(depths), device=device), randn(64, max(depths), device=device)
    marks = []
    for stretch in range(STRETCHES):
        for m, n, k in shapes[stretch::STRETCHES] * repeats:
            tg.linear(x[:m, :k], weight[:n, :k])
        marks.append(usage(device))
    objects, host, *gpu = (min(b - a for a, b in pairwise(each)) for each in zip(*marks[-4:], strict=True))
    per_stretch = len(shapes) // STRETCHES
    assert objects < 50 + per_stretch // 2 and host < 2**20 and max(gpu) <= 0, marks
    assert tg.stats()["plans"] == plans.MOST_PLANS
