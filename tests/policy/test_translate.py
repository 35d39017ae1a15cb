"""From what a text says to a config and its notes."""

from itertools import product

import pytest
from ground_truth import OWN_DESCRIPTORS, tiled_descriptors

from tritongemm.policy import Config, DescriptorError, GemmShape, Problem, Source, layouts, target_named, translate
from tritongemm.policy.descriptors import EXAMPLES
from tritongemm.policy.limits import objections
from tritongemm.policy.target import TARGETS
from tritongemm.policy.translation import config_for

COOPERATIVE, STREAM_K, NVJET, SPLIT_K, FLATMM = OWN_DESCRIPTORS
TILE_ITERATOR = "TileIteratorTensorOp<GemmShape<64,64,32>, GemmShape<16,8,16>, float, layout::RowMajor>"


def noted(translation, words):
    return any(words in note for note in translation.notes)


@pytest.mark.parametrize("arch", TARGETS)
def test_the_tile_is_kept_wherever_it_can_run_and_each_change_is_noted(arch):
    for text in (*EXAMPLES, *OWN_DESCRIPTORS, *tiled_descriptors()):
        translation = translate(text, arch)
        source, config, problem, target = translation.source, translation.config, translation.problem, TARGETS[arch]
        assert not list(objections(config, problem, target)), text
        m, n = (source.block_n, source.block_m) if source.column_major else (source.block_m, source.block_n)
        kept = (config.block_m, config.block_n) == (m, n)
        assert kept != noted(translation, "tile changed"), text
        assert (source.block_k in (None, config.block_k)) != noted(translation, "block_k changed"), text
        assert source.stages in (None, 0, config.num_stages) or noted(translation, "stages changed"), text
        if not kept or source.block_k not in (None, config.block_k):
            forms = product((4, 8, 16), (1, 2), ("portable", "cooperative"))
            for form, swap in product(forms, (False, True)):
                wanted = Config(m, n, source.block_k if kept else 32, *form, swap=swap)
                assert list(objections(wanted, problem, target)), text


def test_hoppers_schedule_carries_over_to_hopper_alone():
    hopper, ampere = translate(COOPERATIVE), translate(COOPERATIVE, "sm80")
    assert hopper.config == Config(128, 256, 64, 8, 4, "cooperative")
    assert noted(hopper, "cluster 2x1x1")
    assert ampere.config == Config(128, 256, 64, 8, 3)
    assert noted(ampere, "schedule changed from cooperative to portable")


def test_cublas_tiles_are_swapped_in_the_config_alone():
    translation = translate(NVJET)
    assert (translation.source.block_m, translation.source.block_n) == (128, 40)
    assert (translation.config.block_m, translation.config.block_n) == (40, 128)
    assert noted(translation, "column-major")


@pytest.mark.parametrize(("arch", "warps"), [("sm90", 8), ("gfx942", 4)])
def test_waves_become_as_many_threads(arch, warps):
    translation = translate(FLATMM, arch)
    assert (translation.config.num_warps, translation.config.flat_b) == (warps, True)
    assert noted(translation, "waves of 64") == (arch == "sm90")


def test_split_k_and_stream_k():
    assert translate(SPLIT_K).config.split_k == 3
    assert translate(STREAM_K).config.split_tail
    assert noted(translate("nvjet_tst_64x24_64x16_4x1_v_bz_splitK_TNT"), "set split_k")


def test_a_volta_kernel_takes_the_targets_swizzle():
    assert noted(translate("volta_h884gemm_128x128_ldg8_nn"), "swizzle")


def test_dtype_counts_only_where_the_text_names_none():
    text = "--cta_m=128 --cta_n=128 --cta_k=64 --stages=5"
    halves, floats = translate(text, "sm80"), translate(text, "sm80", "fp32")
    assert halves.config.num_stages == 5 > floats.config.num_stages
    assert translate(text + " --A=f16:row", "sm80", "fp32").config == halves.config


def test_config_for_fits_the_real_product():
    problem, target = Problem.dense(100, 200, 300, "fp32"), target_named("sm86")
    assert list(objections(translate(COOPERATIVE, "sm86").config, problem, target))
    assert not list(objections(config_for(COOPERATIVE, problem, target), problem, target))


def test_a_template_with_no_block_tile_has_no_config():
    assert translate(TILE_ITERATOR).config is None
    with pytest.raises(DescriptorError, match="has no tile"):
        config_for(TILE_ITERATOR, Problem.dense(64, 64, 64), target_named("sm90"))
    with pytest.raises(DescriptorError, match="has no tile"):
        translate(TILE_ITERATOR).autotune_configs()


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (GemmShape(128, 64, 32), "GemmShape<128, 64, 32>"),
        (
            Source(128, 64, 32, warp_tile=GemmShape(64, 32, 32), stages=5, dtype_a="fp16"),
            "using ElementA = half_t; int Stages = 5; GemmShape<128, 64, 32>, GemmShape<64, 32, 32>",
        ),
        (layouts.TileFlatmmShape((128, 128, 64), (1, 4, 1), (16, 16, 32)), FLATMM),
        (layouts.TileIteratorTensorOp((64, 64, 32), (16, 8, 16), "float"), TILE_ITERATOR),
    ],
)
def test_typed_constructors_give_the_same_as_text(typed, text):
    assert translate(typed) == translate(text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None,), "not NoneType"),
        ((Source(128.0, 128),), "whole numbers"),
        ((Source(128, 128, schedule="ping"),), "schedule is one of"),
        ((Source(128, 128, dtype_a="real"),), "unknown element type"),
        ((COOPERATIVE, "sm70"), "unknown architecture"),
        ((COOPERATIVE, "sm90", "real"), "unknown dtype"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        translate(*arguments)


def test_autotune_configs_are_distinct_portable_neighbours():
    translation = translate(STREAM_K)
    configs = translation.autotune_configs({"block_m": "M", "block_n": "N", "block_k": "K"})
    settings = [(*(each.kwargs[name] for name in "MNK"), each.num_warps, each.num_stages) for each in configs]
    assert len(set(settings)) == len(settings) > 4
    for setting in settings:
        assert not list(objections(Config(*setting), translation.problem, translation.target))
    nearest = translate("GemmShape<128, 64, 32>").autotune_configs()[0]
    assert nearest.kwargs == {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32}
    with pytest.raises(ValueError, match="must be among"):
        translation.autotune_configs({"tile_m": "M"})
