"""The layouts that the compiler gives the staged epilogue are those of the policy's models."""

import json
import re
from itertools import product

import pytest

from tritongemm.policy import Config, Problem, target_named
from tritongemm.policy.layouts.model import Run
from tritongemm.policy.problem import Fusion
from tritongemm.policy.staging import band_for
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.lowering import Lowering

HOPPER = target_named("sm90")


def definition(ttgir, alias):
    return re.search(f"(?m)^{alias} = (.*)", ttgir)[1]


def blocked_runs(layout, rows, cols):
    """Which thread holds which neighbours of a tensor under a row-major `#ttg.blocked` layout."""
    sizes = {name: json.loads(value) for name, value in re.findall(r"(\w+) = (\[.*?\])", layout)}
    (height, length), (lanes_down, lanes_across) = sizes["sizePerThread"], sizes["threadsPerWarp"]
    warps_down, warps_across = sizes["warpsPerCTA"]
    assert (height, warps_across, sizes["order"]) == (1, 1, [1, 0])
    for row, column in product(range(rows), range(0, cols, length)):
        yield Run(row % (warps_down * lanes_down) * lanes_across + column // length % lanes_across, row, column, length)


@pytest.mark.parametrize(
    ("config", "n"),
    [
        (Config(128, 128, 64, 8, 4, "cooperative"), 1001),
        (Config(64, 128, 64, 4, 4, "pingpong"), 1004),
        (Config(64, 72, 64, 4, 4, "cooperative"), 1004),
        (Config(16, 128, 64, 4, 4, "cooperative", swap=True), 1002),
    ],
    ids=str,
)
def test_the_compiled_layout_is_the_modelled_one(config, n):
    problem = Problem.dense(300, n, 512)
    band = band_for(config, problem.out)
    (call,) = Lowering(problem, Fusion(), config, HOPPER).calls
    ttgir = compiled(call, HOPPER).asm["ttgir"]

    loads = re.findall(r"ttg\.local_load .*memdesc<(\d+)x(\d+)xbf16, (#\w+).* -> tensor<\w+, (#\w+)>", ttgir)
    ((rows, cols, shared, blocked),) = set(loads)
    assert (int(rows), int(cols)) == (band.rows, band.cols)
    assert sorted(blocked_runs(definition(ttgir, blocked), band.rows, band.cols)) == sorted(band.runs())
    assert re.search(rf"tt\.store .*tensor<{rows}x{cols}x!tt\.ptr<bf16>, {blocked}>", ttgir)

    assert re.search(rf"ttg\.local_store .* -> !ttg\.memdesc<\w+, {shared},", ttgir)
    rows_in_order = f"padded_shared<[{cols}:+{band.padding}]" if band.padding else "maxPhase = 1,"
    assert rows_in_order in definition(ttgir, shared)
