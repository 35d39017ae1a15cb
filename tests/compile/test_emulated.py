"""Tests of the kernels that need a Hopper GPU, run on the emulator.

A few small tiles reach each path. `TRITONGEMM_TEST_ALL=1` adds the cases that these tests have on a GPU.
"""

import inspect
from itertools import product

import pytest
import torch
from emulator import emulate
from ground_truth import sample

from tests.flat import test_linear as flat
from tests.kernels import test_eight_bit as eight_bit
from tests.kernels import test_fp32 as fp32
from tests.kernels import test_groups as groups
from tests.kernels import test_menu as menu
from tests.kernels import test_schedules as schedules
from tests.ops import test_translated as translated
from tritongemm import Config

HALF, BF16, FP32 = torch.float16, torch.bfloat16, torch.float32


@pytest.fixture
def device(monkeypatch):
    """Twelve tiles of 64 x 64 make two waves on it, and a tail of two."""
    return emulate(monkeypatch, sms=5)


@pytest.mark.parametrize(
    ("config", "dtype", "layout", "misaligned"),
    [
        pytest.param(Config(64, 64, 64, 4, 3, "cooperative"), BF16, "nt", False, id="cooperative"),
        pytest.param(Config(64, 64, 64, 4, 3, "pingpong", split_k=2, split_tail=True), BF16, "nn", False, id="tail"),
        pytest.param(Config(128, 32, 64, 4, 3, "paired"), HALF, "tn", True, id="paired, repacked, stored by threads"),
        pytest.param(Config(64, 24, 32, 4, 3, "cooperative", split_k=2), BF16, "nn", False, id="pieces, workspace"),
        pytest.param(
            Config(48, 128, 64, 4, 3, "paired", split_k=2, cluster=True, swap=True), BF16, "nt", False, id="edge"
        ),
        pytest.param(Config(32, 32, 128, 4, 2, "sliced", swap=True), BF16, "nn", False, id="sliced"),
        pytest.param(Config(64, 64, 64), BF16, "nt", False, id="portable"),
    ],
)
def test_a_schedule(config, dtype, layout, misaligned, device):
    schedules.test_each_element_is_right_and_nothing_else_is_written(config, dtype, layout, misaligned, device)


@pytest.mark.parametrize(
    "config",
    [
        Config(64, 64, 32, 4, 3, "pingpong"),
        Config(16, 128, 32, 4, 2, "cooperative", split_k=2, cluster=True, swap=True),
    ],
    ids=str,
)
def test_a_gated_layer_and_its_gradient(config, device):
    schedules.test_a_gated_layer_and_its_gradient(config, BF16, 208, device)


def test_a_gated_weight_that_passes_through_registers(device):
    fp32.test_values_too_large_for_the_pieces_meet_their_own_gate(
        Config(16, 128, 32, 4, 3, "paired", swap=True), device
    )
    config = flat.on_hopper(16, 64, 128, 4, 2, "cooperative", split_k=2, cluster=True)
    flat.test_hoppers_schedules_decode_it(device, "lossless", 128, config, True)


def test_fp32_is_exact_and_mended(device):
    config = Config(128, 32, 32, 4, 3, "paired")
    fp32.test_the_identity_changes_no_bit(config, 254, device)
    fp32.test_infinities_and_nan_stay_in_their_rows_and_columns(config, device)


def test_block_scales(device):
    config = Config(128, 32, 128, 4, 3, "paired")
    eight_bit.test_a_gated_layer(config, (eight_bit.STRIPS, eight_bit.BLOCKS), device)


def test_a_piece_from_each_half_of_a_gated_weight(device):
    eight_bit.test_a_gated_layer(Config(128, 256, 128, 4, 3, "paired"), (eight_bit.ROWS, eight_bit.ROWS), device)


def test_a_second_piece_overwrites_the_first_ones_product(device):
    config, dtypes = Config(128, 256, 128, 4, 3, "paired"), (eight_bit.E4M3,) * 2
    eight_bit.test_every_factor_meets_its_own_codes(config, dtypes, (eight_bit.STRIPS, eight_bit.BLOCKS), 400, device)


def test_integers_in_a_cluster(device):
    config = Config(32, 64, 128, 4, 4, "cooperative", split_k=2, cluster=True, swap=True)
    eight_bit.test_integers_are_exact_past_what_fp32_holds(config, False, device)


@pytest.mark.parametrize("test", [groups.test_groups_of_rows, groups.test_groups_of_k])
def test_groups(test, device):
    test(Config(64, 64, 64, 4, 3, "cooperative"), BF16, 72, "tn", device)


def test_an_early_addend(device):
    schedules.test_an_addend_gives_the_same_bits_whether_it_is_loaded_before_the_mainloop_or_after(device)


def test_an_out_of_one_row_that_is_the_addend(device):
    schedules.test_an_out_that_is_the_addend_is_added_once(
        Config(16, 64, 64, 4, 3, "cooperative", swap=True), 1, device
    )


def test_tf32(device):
    schedules.test_tf32_rounds_its_operands(Config(128, 64, 32, 4, 3, "paired"), "tn", device)


@pytest.mark.parametrize(("format", "dtype"), [("lossless", BF16), ("fp8", BF16), ("int8", HALF), ("int4", HALF)])
def test_a_flat_format(format, dtype, device):
    flat.test_every_format(device, format, dtype)


def test_a_flat_weight_in_pieces_in_a_cluster(device):
    config = flat.on_hopper(24, 128, 128, 4, 2, "paired", split_k=2, cluster=True)
    flat.test_hoppers_schedules_decode_it(device, "int4", 32, config, False)


@pytest.mark.parametrize(("format", "gated"), [("lossless", True), ("int4", False)])
def test_a_flat_weight_in_slices(format, gated, device):
    flat.test_hoppers_schedules_decode_it(device, format, 32, flat.on_hopper(32, 64, 128, 4, 2, "sliced"), gated)


def test_unpacking(device):
    flat.test_unpacking_gives_the_same_weight(device, "lossless")


def cases_of(test):
    """The test with each set of arguments that its `parametrize` marks, and its module's, give it."""
    marks = [*getattr(test, "pytestmark", ())]
    if shared := getattr(inspect.getmodule(test), "pytestmark", None):
        marks.append(shared)
    for parts in product(*(arguments_of(*mark.args) for mark in marks if mark.name == "parametrize")):
        arguments = {name: value for part in parts for name, value in part}
        yield pytest.param(test, arguments, id=", ".join(map(str, (test.__name__, *arguments.values()))))


def arguments_of(names, rows):
    for row in rows:
        if isinstance(names, str):
            yield [(names, *getattr(row, "values", [row]))]
        else:
            yield list(zip(names, getattr(row, "values", row), strict=True))


# Three need streams or graphs, and the last two would take minutes.
LEFT_OUT = (
    schedules.test_repeats_beside_a_competing_stream_give_the_same_bits,
    schedules.test_a_dependent_launch_waits_for_the_product_before_it,
    flat.test_a_graph_captures_the_first_call_and_sees_a_weight_written_just_before,
    flat.test_a_busy_gpu_decodes_no_step_over_one_that_still_runs,
    fp32.test_a_product_whose_copies_pass_the_limit_runs_in_portions,
)
GPU_TESTS = [
    test
    for module in (schedules, fp32, flat, eight_bit, groups, menu)
    for name, test in vars(module).items()
    if name.startswith("test_") and test not in LEFT_OUT
] + [translated.test_gemm_is_right_with_a_descriptor]


@pytest.mark.parametrize(("test", "arguments"), sample([case for test in GPU_TESTS for case in cases_of(test)], 0))
def test_as_on_a_gpu(test, arguments, request):
    fixtures = inspect.signature(test).parameters.keys() - arguments.keys()
    test(**arguments, **{name: request.getfixturevalue(name) for name in fixtures})
