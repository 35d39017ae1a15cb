"""Outside data, which lies beside the repository or in `TRITONGEMM_TEST_DATA`. Tests that need it skip without it."""

import json
import os
import random
from pathlib import Path
from typing import Any, TypeVar

import pytest

T = TypeVar("T")

# One for each way in which a translation ends, for machines without the data.
OWN_DESCRIPTORS = (
    "cutlass3x_sm90_tensorop_gemm_bf16_bf16_f32_void_bf16_128x256x64_2x1x1_0_tnn_align8_warpspecialized_cooperative",
    "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_64x176x64_1x1x1_0_tnn_align8_stream_k_warpspecialized_pingpong",
    "nvjet_tst_128x40_64x8_2x1_v_bz_TNT",
    "--cta_m=64 --cta_n=128 --cta_k=8 --stages=2 --split_k_slices=3 --A=f32:row",
    "TileFlatmmShape<sequence<128,128,64>, sequence<1,4,1>, sequence<16,16,32>>",
)


def lines(name: str) -> list[str]:
    """Nothing where there is no data: pytest skips a test that has no parameters."""
    folder = Path(os.environ.get("TRITONGEMM_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    return (folder / name).read_text().splitlines() if folder.exists() else []


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in lines(f"{name}.jsonl")]


def each_row(name: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("row", rows(name))


def tiled_descriptors() -> list[str]:
    return [row["text"] for row in rows("descriptors") if "block_m" in row["expected"]]


def sample(cases: list[T], count: int) -> list[T]:
    """A seeded few, or all of them with `TRITONGEMM_TEST_ALL=1`."""
    if os.environ.get("TRITONGEMM_TEST_ALL") == "1":
        return cases
    return random.Random(0).sample(cases, min(count, len(cases)))
