import json
import warnings
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritongemm.policy import Config, Problem, table, target_named
from tritongemm.policy.entry import Entry, Task, served_rows
from tritongemm.policy.problem import Fusion, cdiv
from tritongemm.policy.table import Tables

GPU, HOPPER = "sm90-test", target_named("sm90")
ENTRY = Entry("Mx512x256 bf16 nt", 60, 33, 64, Config(64, 64, 64), 5.0, 6.0)
# Every later release must read this line as it stands.
VERSION_1 = (
    '{"version": 1, "product": "Mx512x256 bf16 nt", "m": 60, "m_from": 33, "m_to": 64, "config": {"block_m": 64, '
    '"block_n": 64, "block_k": 64, "num_warps": 4, "num_stages": 3, "schedule": "portable", "split_k": 1, '
    '"split_tail": false, "cluster": false, "group_m": 8, "swap": false, "stack": 1, "flat_b": false}, '
    '"us": 5.0, "torch_us": 6.0, "untuned_us": null, "measured": ""}\n'
)


def write(folder, text, name=f"{GPU}.jsonl"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def find(m=60, gpu=GPU, **flags):
    return Tables(gpu).find(Task(replace(Problem.dense(m, 512, 256), **flags), Fusion()), HOPPER)


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n\r\n"), VERSION_1.strip()])
def test_version_1_is_read(folder, text):
    write(folder, text)
    assert find() == ENTRY


@pytest.mark.filterwarnings("error")
def test_a_later_releases_keys_and_lines_are_passed_over(folder):
    later = json.dumps({"version": 2, "product": ENTRY.product, "anything": []})
    write(folder, VERSION_1.replace('"us"', '"joules": 3, "us"') + later)
    assert find() == ENTRY


def test_an_entry_serves_only_its_range_on_its_gpu(folder):
    table.append(table.new_file(GPU), ENTRY)
    assert [find(m) for m in (32, 33, 64, 65)] == [None, ENTRY, ENTRY, None]
    assert find(gpu="sm90") is None
    assert list(table.tables_by_gpu("sm90")) == [GPU] and not table.tables_by_gpu("sm9")


def test_the_nearest_m_wins_then_the_latest_and_the_user_over_the_shipped():
    near, again, shipped = replace(ENTRY, m=40), replace(ENTRY, us=4.0), replace(ENTRY, m=50, m_from=1)
    write(table.SHIPPED, shipped.line())
    for entry in (ENTRY, near, again):
        table.append(table.new_file(GPU), entry)
    assert [find(m) for m in (8, 45, 50, 60)] == [shipped, near, again, again]


def test_an_entry_never_breaks_a_mode_or_a_limit(folder):
    split = replace(ENTRY, config=Config(64, 64, 64, split_k=2))
    too_deep = replace(ENTRY, m=61, config=Config(64, 64, 64, num_stages=99))
    write(folder, split.line() + too_deep.line())
    assert find(61) == split
    assert find(may_split_k=False) is None
    assert find(batch_invariant=True) is None


@pytest.mark.parametrize(
    "damage",
    [
        VERSION_1[:100],
        VERSION_1[: VERSION_1.index("}") + 1],
        "\x00\xff[]",
        VERSION_1.replace('"m": 60', '"m": "60"'),
        VERSION_1.replace('"m": 60', '"m": 600'),
        VERSION_1.replace('"swap": false', '"swap": []'),
        VERSION_1.replace('"block_m": 64', '"block_m": 0'),
        VERSION_1.replace('"version": 1, ', ""),
    ],
)
def test_damage_is_reported_once_costs_one_line_and_is_never_overwritten(folder, damage):
    file = write(folder, text := VERSION_1 + damage, f"{GPU}.1.jsonl")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert find() == ENTRY
        table.append(table.new_file(GPU), newer := replace(ENTRY, us=1.0))
        assert find() == newer
    assert len(said) == 1 and f"{file} is damaged at line 2" in str(said[0].message)
    assert file.read_bytes() == text.encode()


def test_a_table_that_cannot_be_read_is_reported(folder):
    (folder / f"{GPU}.jsonl").mkdir(parents=True)
    with pytest.warns(UserWarning, match="cannot be read"):
        assert find() is None


@given(st.integers(1, 100_000), st.sampled_from([8, 16, 64, 96, 256]))
def test_a_range_holds_its_m_and_keeps_the_count_of_tiles(m, block_m):
    low, high = served_rows(m, Config(block_m, 64, 64))
    assert 1 <= low <= m <= high <= max(16, 2 * low)
    assert cdiv(low, block_m) == cdiv(high, block_m)
