"""Seeded random products of every kind, against float64.

A family fixes what a kernel is compiled for: dtypes, layouts, alignment, epilogue and config. Its cases then vary the
sizes, pitches, offsets, groups and values, so that many cases need few kernels. The values are small whole numbers, and
all around them lies NaN. `TRITONGEMM_TEST_CASES` is how many cases run.
"""

import contextlib
import math
import os
import random
from dataclasses import dataclass, replace

import pytest
import torch
from support import DTYPES, among_nans, dequantized, grouped_by_masks, integers, nans, soil_memory, whole_scale

import tritongemm as tg
from tritongemm.flat.weight import FLAT_DTYPES, FORMATS
from tritongemm.ops.reference import activate
from tritongemm.ops.scales import BLOCKS, FP8_DTYPES
from tritongemm.policy.flat import GROUP_SIZES
from tritongemm.policy.problem import ACTIVATIONS, GATED_ACTIVATIONS
from tritongemm.runtime.device import target_of

CASES = int(os.environ.get("TRITONGEMM_TEST_CASES", 48))
FAMILIES = max(min(CASES // 3, 16), CASES // 100, 1)
DRAWS = 200  # of a schedule's configs, before the next schedule is tried
ORDERS = ("rows", "columns") * 3 + ("stepped", "expanded")


@dataclass
class Family:
    rng: random.Random
    device: torch.device
    config: tg.Config | None = None

    def __post_init__(self):
        choice, target = self.rng.choice, target_of(self.device)
        self.dtype, self.out_dtype = choice(DTYPES), choice(DTYPES)
        has_fp8 = target.has_fp8 or self.device.type == "cpu"
        fp8 = (choice(FP8_DTYPES), choice(FP8_DTYPES))
        self.narrow = choice([fp8 if has_fp8 else (torch.int8,) * 2] * 2 + [(torch.int8,) * 2])
        self.aligned = choice((True, True, False))
        self.orders = [choice(ORDERS) for _ in range(4)]
        self.blocks = choice(BLOCKS), choice(BLOCKS)
        self.activation = choice((None,) * 4 + ACTIVATIONS)
        self.has_bias, self.has_addend, self.has_batch, self.scales_sum = (choice((False, True)) for _ in range(4))
        self.schedules = ["portable", *("cooperative", "pingpong", "paired", "sliced") * target.is_hopper]
        self.rng.shuffle(self.schedules)
        self.format, self.group_size = choice(FORMATS), choice(GROUP_SIZES)
        self.flat_dtype = torch.bfloat16 if self.format == "lossless" else choice(FLAT_DTYPES)
        self.largest = 1200 if self.device.type == "cuda" else 150

    def draw_config(self, schedule):
        choice = self.rng.choice
        split_k = choice((1, 1, 2, 3))
        tile = (choice((32, 64, 128)) for _ in range(3))
        options = {"split_k": split_k, "split_tail": choice((False, True)), "group_m": choice((1, 3, 8))}
        if schedule != "portable":
            options |= {"swap": choice((False, True)), "cluster": split_k > 1 and choice((False, True))}
            tile = (choice((16, 64, 96, 128, 256)), choice((24, 64, 128, 192, 256)), choice((32, 64, 128)))
        if schedule == "sliced":
            tile = (choice((8, 16, 32)), choice((16, 32, 64, 128)), choice((64, 128, 256, 512)))
        return tg.Config(*tile, choice((4, 8)), choice((2, 3, 4)), schedule, **options)

    def size(self, free=False):
        """Log-uniform. One that is not `free` keeps the family's alignment."""
        size = round(math.exp(self.rng.uniform(math.log(2), math.log(self.largest))))
        return size if free else -(-size // 16) * 16 if self.aligned else size | 1

    def placed(self, values, order):
        if order == "columns":
            return self.placed(values.mT, "rows").mT
        if order == "expanded":
            return self.placed(values[..., :1, :], "rows").expand_as(values)
        if order == "stepped":
            return among_nans(values[..., None], self.rng.randrange(4), 2)[..., 0]
        offset, pitch = self.rng.randrange(4) * 16, -(-values.shape[-1] // 16) * 16 + self.rng.randrange(3) * 16
        return among_nans(values, offset + (not self.aligned), pitch + (not self.aligned))

    def operand(self, index, *shape, dtype=None):
        return self.placed(integers(*shape, dtype=dtype or self.dtype, device=self.device), self.orders[index])

    def epilogue(self, n):
        """The columns of the sums, and the options that every fused product takes."""
        n *= 2 if self.activation in GATED_ACTIVATIONS else 1
        bias = integers(n, dtype=self.out_dtype, device=self.device) if self.has_bias else None
        return n, {"bias": bias, "activation": self.activation, "out_dtype": self.out_dtype, "config": self.config}


def finished(sums, options):
    return activate(sums if options["bias"] is None else sums + options["bias"], options["activation"])


def gemm(family):
    m, cols, k = family.size(free=True), family.size(), family.size()
    n, options = family.epilogue(cols)
    batch = (family.rng.randint(2, 3),) * family.has_batch
    a, b = family.operand(0, *batch, m, k), family.operand(1, *batch, k, n)
    c = family.operand(2, m, n) if family.has_addend else None
    alpha, beta = family.rng.choice((-0.5, 2)) if family.scales_sum else 1, family.rng.choice((-1, 0.5))
    out = nans(*batch, m, cols, dtype=family.out_dtype, device=family.device)
    out = family.placed(out, family.orders[3].replace("expanded", "rows"))
    tg.gemm(a, b, c, alpha=alpha, beta=beta, out=out, **options)
    assert (~out._base.isnan()).sum() <= out.numel(), "something beside the output was written"
    return out, finished(alpha * a.double() @ b.double() + (0 if c is None else beta * c.double()), options)


def linear(family):
    m, cols, k = family.size(free=True), family.size(), family.size()
    n, options = family.epilogue(cols)
    x, weight = family.operand(0, *[2] * family.has_batch, m, k), family.operand(1, n, k)
    residual = family.operand(2, *x.shape[:-1], cols) if family.has_addend else None
    exact = finished(x.double() @ weight.double().T, options) + (0 if residual is None else residual)
    return tg.linear(x, weight, residual=residual, **options), exact


def whole_flat_weight(family, n, k):
    """No format rounds it: a row's largest value makes an 8-bit scale 1, and is an outlier where it is lossless."""
    like = {"dtype": family.flat_dtype, "device": family.device}
    if family.format == "int4":
        q, groups = torch.randint(16, (n, k), device=family.device), -(-k // family.group_size)
        return tg.FlatB.from_quantized(
            q, integers(n, groups, **like), 8 + integers(n, groups, **like), family.group_size
        )
    weight, largest = integers(n, k, **like), {"fp8": 448, "int8": 127, "lossless": 2**17}.get(family.format, 2)
    weight[torch.arange(n), torch.randint(k, (n,))] = largest
    return tg.preshuffle(weight, family.format)


def flat_linear(family):
    m, cols, k = family.size(free=True), family.size(), family.size()
    n, options = family.epilogue(cols)
    x, flat = family.operand(0, m, k, dtype=family.flat_dtype), whole_flat_weight(family, n, k)
    residual = family.operand(2, m, cols) if family.has_addend else None
    exact = finished(x.double() @ flat.unshuffle().double().T, options) + (0 if residual is None else residual)
    if config := family.config:  # ping-pong still takes the unpacked weight
        options["config"] = replace(config, flat_b=True, swap=config.on_hopper, block_k=max(config.block_k, 64))
    return tg.linear(x, flat, residual=residual, **options), exact


def scaled_mm(family):
    m, k = family.size(free=True), family.size()
    n, options = family.epilogue(family.size())
    sides = []
    for index, (rows, dtype, block) in enumerate(zip((m, n), family.narrow, family.blocks, strict=True)):
        values = family.operand(index, rows, k, dtype=dtype)
        scale = family.placed(whole_scale(block, rows, k, family.device), family.orders[2 + index])
        sides.append((values, scale, dequantized(values, scale, block)))
    (a, scale_a, left), (b, scale_b, right) = sides
    return tg.scaled_mm(a, b.T, scale_a, scale_b.T, **options), finished(left @ right.T, options)


def int_mm(family):
    m, n, k = family.size(free=True), family.size(), family.size()
    a, b = (
        family.placed(torch.randint(-128, 128, shape, dtype=torch.int8, device=family.device), order)
        for shape, order in zip(((m, k), (k, n)), family.orders, strict=False)
    )
    return tg.int_mm(a, b, config=family.config), a.double() @ b.double()


def grouped_mm(family):
    groups, total, inner, outer = family.rng.randint(2, 4), family.size(), family.size(), family.size()
    shapes = [((total, inner), (groups, inner, outer)), ((groups, outer, inner), (inner, total))]
    shapes += [((inner, total), (total, outer))] * 2
    a, b = (family.operand(i, *shape) for i, shape in enumerate(shapes[2 * family.has_batch + family.has_bias]))
    ends = [family.rng.randint(-2, total + 2) for _ in range(groups)]
    offs = torch.tensor(sorted(ends) if family.rng.random() < 0.8 else ends, dtype=torch.int32, device=family.device)
    return tg.grouped_mm(a, b, offs, config=family.config), grouped_by_masks(a.double(), b.double(), offs)


KINDS = (gemm, scaled_mm, grouped_mm, linear, flat_linear, gemm, scaled_mm, grouped_mm, flat_linear, int_mm)


def check(kind, family, case):
    soil_memory(family.device)
    result, exact = kind(family)
    inexact = kind not in (int_mm, grouped_mm) and family.activation not in (None, "relu")
    rtol, atol = (max(torch.finfo(result.dtype).eps, 1e-5), 1e-2) if inexact else (0, 0)
    torch.testing.assert_close(
        result, exact.to(result.dtype), rtol=rtol, atol=atol, msg=lambda text: f"case {case} of {vars(family)}: {text}"
    )


@pytest.mark.parametrize("seed", range(FAMILIES))
def test_a_family_of_random_products(device, seed):
    """One family in seven leaves the config to the policy. The others draw until one is not refused."""
    torch.manual_seed(seed)
    kind, family = KINDS[seed % len(KINDS)], Family(random.Random(seed), device)
    for schedule in [each for each in family.schedules for _ in range(DRAWS) if seed % 7]:
        family.config = family.draw_config(schedule)
        with contextlib.suppress(tg.ConfigError):
            check(kind, family, "first")
            break
    for case in range(bool(family.config), -(-CASES // FAMILIES)):
        try:
            check(kind, family, case)
        except tg.ConfigError:  # a size may take another mode of scales, or need a copy, that the config does not fit
            config, family.config = family.config, tg.Config(64, 64, 64)
            check(kind, family, case)
            family.config = config
