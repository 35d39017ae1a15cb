from collections import Counter
from itertools import product

import pytest

from tritongemm.policy import Config
from tritongemm.policy.problem import Matrix
from tritongemm.policy.staging import band_for, staging_for

CONFIGS = [
    Config(*((wide, tall) if swap else (tall, wide)), 64, warps, 2, "cooperative", swap=swap)
    for (tall, warps), wide, swap in product([(64, 4), (128, 4), (256, 8)], [8, 48, 96, 128], [False, True])
]
UNALIGNED = [
    *(Matrix.dense("bf16", (), 100, cols) for cols in (1001, 1002, 1004)),
    *(Matrix.dense("fp32", (), 100, cols) for cols in (1001, 1002)),
    Matrix.dense("fp16", (), 1000, 104).transposed,
]


@pytest.mark.parametrize("config", CONFIGS, ids=str)
def test_threads_share_a_band_in_aligned_accesses(config):
    for out in UNALIGNED:
        staging, band = staging_for(config, out), band_for(config, out)
        assert not staging.by_tma
        assert out.access_elements % staging.elements == staging.padding % staging.elements == 0
        assert staging.padding.bit_count() <= 1
        cells = Counter((run.row, run.column + i) for run in band.runs() for i in range(run.length))
        assert cells == Counter(product(range(band.rows), range(staging.cols)))
        assert {run.thread for run in band.runs()} == set(range(32 * config.num_warps))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("out", UNALIGNED)
def test_padding_leaves_a_full_slice_without_conflicts(out, swap):
    accesses = band_for(Config(128, 128, 64, 8, 4, "cooperative", swap=swap), out).accesses()
    assert accesses["store"].conflicts == accesses["load"].conflicts == 0 < accesses["store without padding"].conflicts


@pytest.mark.parametrize(("cols", "elements", "lanes"), [(1001, 1, 32), (1002, 2, 32), (1004, 4, 16)])
def test_accesses_are_as_wide_as_the_output_allows(cols, elements, lanes):
    staging = staging_for(Config(128, 256, 64, 8, 4, "cooperative"), Matrix.dense("bf16", (), 100, cols))
    assert (staging.elements, staging.lanes) == (elements, lanes)
