"""Reading text: each family's grammar, noise around it, and text that must be refused."""

import csv
import json
import random
import re
import time
from contextlib import suppress

import pytest
from ground_truth import OWN_DESCRIPTORS, each_row, lines, tiled_descriptors

from tritongemm.policy import DescriptorError, descriptors, translate

NAME = "cutlass_tensorop_f16_s16816gemm_f16_256x128_32x3_nn_align8"
THREAD_MAP = (
    "DefaultThreadMapWmmaTensorOp<GemmShape<128,128,32>, GemmShape<64,64,32>, GemmShape<16,16,16>, 1, half_t, 8>"
)
GRAMMAR = {
    "ampere_sgemm_128x64_tn": {"block_m": 128, "block_n": 64, "dtype_a": "f32", "layout": "tn"},
    "turing_h1688gemm_256x64_ldg8_stages_32x1_nt": {"block_k": 32, "stages": 1, "instruction": (16, 8, 8)},
    "sm80_xmma_gemm_i8i8_i8i32_f32_tn_n_tilesize96x128x64_stage4_warpsize2x2x1_tensor16x8x32": {
        "block_m": 96,
        "dtype_a": "s8",
        "warps": (2, 2, 1),
        "instruction": (16, 8, 32),
    },
    "nvjet_sm100_qqtst_128x256_128x6_2x2_2cta_h_bz_TNT": {"arch": 100, "dtype_b": "e4m3", "stages": 6},
    "cutlass3x_sm100_bstensorop_gemm_ue8m0xe2m1_ue8m0xe2m1_f32_void_f32_128x128x256_0x0x1_0_tnt_align32_1sm": {
        "dtype_a": "e2m1",
        "cluster": (0, 0, 1),
        "schedule": "1sm",
    },
    "--threadblock-shape::m=64 --threadblock-shape::n 32 --stages=4,5": {"block_m": 64, "block_n": 32, "stages": 4},
    "device::Gemm<half_t, RowMajor, half_t, ColumnMajor, float, RowMajor, float, OpClassTensorOp, arch::Sm80, "
    "GemmShape<128,64,64>, GemmShape<64,32,64>, GemmShape<16,8,16>, LinearCombination<float, 4>, Swizzle<>, 5>": {
        "block_n": 64,
        "warp_tile": (64, 32, 64),
        "stages": 5,
        "arch": 80,
        "dtype_a": "f16",
    },
    "CollectiveMma<MainloopSm90TmaGmmaWarpSpecialized<5, tuple<C<2>,C<1>,C<1> >, KernelTmaWarpSpecializedPingpong>, "
    "tuple<C<64>,C<256>,C<64> >, bfloat16_t": {"block_n": 256, "cluster": (2, 1, 1), "schedule": "pingpong"},
    "constexpr int K = 128 / sizeof(half_t); using Tile = Shape<_128, Int<192>, Int<K>>;": {"block_k": 64},
    "using WarpShape = GemmShape<32,32,16>; typedef GemmShape<64,96,16> BlockShape;": {"block_n": 96},
    "DeviceBatchedGemmXdl<256, 256, 128, 4, 8, 32, 32, 4, 2>": {"block_k": 32, "wave_map": (4, 2)},
    "a8w8_blockscale_1x128x128_256x64x128x128_16x16_32x32_8x32x1_8x32x1_1x32x1x8_8_1x1_intrawave_v3": {
        "threads": 256,
        "block_m": 64,
        "instruction": (32, 32),
    },
    "BlockFlatmmASmemBSmemCRegV1<FlatmmPipelineProblem<fp8_t, fp8_t, float, "
    "TileFlatmmShape<sequence<128,256,128>, sequence<1,4,1>, sequence<16,16,64>>>>": {"preshuffle": True},
}
REFUSED = {
    "--cta_m=128 --cta_n=128 --cta_k=32 --warps_m=3 --warps_n=2 --warps_k=1": "warps 3x2x1 does not divide",
    "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_void_f16_96x128x64_2x1x1_0_tnn": "multiple of 64, not 96",
    "": "These are understood",
    "hello": "These are understood",
    "--m=8192 --n=1 --k=8192": "has no tile(?s:.*)These are understood",
    NAME[:40]: "has no tile",
    "GemmShape<0, 128, 32>": "block_m takes whole numbers from 1",
    "Shape<_0, _128, _64>": "block_m takes whole numbers from 1",
    "GemmShape<-128, 128, 32>": "three positive numbers",
    "GemmShape<128.5, 128, 32>": "three positive numbers",
    "GemmShape<M, 128, 32>": "three positive numbers",
    "GemmShape<128,128,32>, GemmShape<48,64,32>": "warp tile 48x64x32 does not divide",
    "GemmShape<128,128,32>, GemmShape<64,64,32>, GemmShape<16,24,16>": "instruction 16x24x16 does not divide",
    "GemmShape<256,256,32>, GemmShape<16,16,32>": "a block has at most 1024",
    "Shape<_128,_128,_64>, Shape<_8,_4,_1>": "a cluster has at most 16",
    OWN_DESCRIPTORS[0].replace("128x256", "64x256"): "multiple of 128",
    "DeviceGemmXdl<64, 128, 128, 4, 8, 32, 32, 2, 2>": "256 threads, not 64",
    "TileGemmShape<sequence<128,96,32>, sequence<2,2,1>, sequence<32,32,8>>": "warps times instruction",
    "TileFlatmmShape<sequence<128,100,64>, sequence<1,4,1>, sequence<16,16,32>>": "would miss or repeat",
    THREAD_MAP.replace("half_t", "quad_t"): "unknown element type",
    THREAD_MAP.replace(", 8>", ">"): "write it out in full",
    "TileIteratorTensorOp<GemmShape<64,64,32>, GemmShape<16,8,16>, float, ColumnMajor>": "RowMajor",
    NAME + " " * 2**16: "over 64 KiB",
    "Shape<" * 65: "over 64 deep",
}
NOISE = (
    lambda text: f'  "{text}"\n',
    lambda text: f"/* was GemmShape<8, 8, 8> */\n{text} // cutlass_simt_sgemm_32x32_8x2_nn",
    lambda text: re.sub("([<>,=])", " \\1\r\n\t", text),
)


@each_row("descriptors")
def test_real_descriptors(row):
    stated = json.loads(json.dumps(descriptors.read(row["text"]).stated()))
    assert {key: stated.get(key) for key in row["expected"]} == row["expected"]
    assert stated["family"] == row["family"]


@pytest.mark.parametrize("row", list(csv.DictReader(lines("workloads/cutlass_profiler_report.csv"))))
def test_names_agree_with_the_profilers_columns(row):
    source = translate(row["Operation"]).source
    columns = tuple(int(row[name]) for name in ("cta_m", "cta_n", "cta_k", "stages"))
    assert (source.block_m, source.block_n, source.block_k, source.stages) == columns


@pytest.mark.parametrize("line", lines("workloads/aiter_a8w8_bpreshuffle_tuned_gemm.csv")[1:])
def test_a_line_of_a_tuning_table_gives_a_flat_config(line):
    assert translate(line).config.flat_b


@pytest.mark.parametrize("text", GRAMMAR, ids=lambda text: text[:40])
def test_grammars(text):
    source = translate(text).source
    assert {key: getattr(source, key) for key in GRAMMAR[text]} == GRAMMAR[text]


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:40])
def test_refusals_name_the_cause(text):
    with pytest.raises(DescriptorError, match=REFUSED[text]):
        translate(text)


@pytest.mark.parametrize("noise", NOISE)
def test_noise_changes_nothing(noise):
    for text in (*descriptors.EXAMPLES, THREAD_MAP, *GRAMMAR, *tiled_descriptors()):
        assert descriptors.read(noise(text)) == descriptors.read(text), text


def test_a_name_may_be_wrapped_anywhere():
    for cut in range(len(NAME)):
        assert descriptors.read(f"{NAME[:cut]}\n   {NAME[cut:]}") == descriptors.read(NAME)


@pytest.mark.parametrize("end", ["_3", "_32x", "...", "_\u2026"])
def test_a_name_cut_short_says_what_was_assumed(end):
    translation = translate(NAME.partition("_32x3")[0] + end)
    assert (translation.config.block_m, translation.config.block_n) == (256, 128)
    assert translation.source.stages is None
    assert any("assumed" in note and "stages" in note for note in translation.notes)


def test_a_schedule_cut_short_says_which_was_assumed():
    notes = translate(OWN_DESCRIPTORS[1].removesuffix("pong")).notes
    assert any("assumed cooperative" in note for note in notes)


def test_a_size_cut_short_is_not_believed():
    assert translate(OWN_DESCRIPTORS[0].partition("4_2x1x1")[0]).source.block_k is None
    assert translate("GemmShape<128, 256, 6").source.block_k is None


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        *(
            ("", unit)
            for unit in ("a", "1x", " ", "/*", "<>", "::", "gemm_", "--m ", "Shape<1,1,1>", "a=b;", "DeviceGemm")
        ),
        ("cutlass3x_sm90_", "1x1_"),
        ("GemmShape<", "1*"),
        ("A = Shape<" + "1," * 15_000 + "1>; TileIteratorTensorOp<", "A,"),
        ("A = " + "b" * 30_000 + "; GemmShape<8,8,8>; Gemm<half_t,", "A,"),
    ],
    ids=lambda text: text[:16],
)
def test_the_longest_text_is_read_quickly(start, unit):
    text = (start + unit * descriptors.LONGEST_TEXT)[: descriptors.LONGEST_TEXT]
    before = time.process_time()
    with suppress(DescriptorError):
        translate(text)
    assert time.process_time() - before < 1


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_is_translated_or_refused(seed):
    rng = random.Random(seed)
    texts = [*descriptors.EXAMPLES, *GRAMMAR, *list(REFUSED)[:-2], THREAD_MAP, *tiled_descriptors()]
    words = [re.findall(r"(?s)\d+|[A-Za-z]+|.", text) for text in texts if text]
    outcomes = set()
    for _ in range(300):
        mutant = list(rng.choice(words))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutant) + 1)
            new = rng.choice([rng.choice(rng.choice(words)), str(rng.choice([0, 1, 7, 48, 4096, 10**12])), "\0", "²"])
            mutant[at : at + rng.choice([0, 1, 1, 1, 100])] = [new]
        try:
            json.dumps(translate("".join(mutant)).to_dict())
            outcomes.add("translated")
        except DescriptorError:
            outcomes.add("refused")
    assert outcomes == {"translated", "refused"}
