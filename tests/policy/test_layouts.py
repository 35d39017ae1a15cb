"""The layout models against CUTLASS's and CK's own results, and against counting every element."""

import json
from collections import Counter
from itertools import product

import pytest
from ground_truth import each_row
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tritongemm.policy import DescriptorError, translate
from tritongemm.policy.layouts import (
    DefaultThreadMapWmmaTensorOp,
    FlatOrder,
    GemmSharedStoreIteratorDTraits,
    TileFlatmmShape,
    TileIteratorTensorOp,
    VoltaCrosswiseIterator,
    WarpAccess,
)

ELEMENTS = {4: "int4b_t", 8: "int8_t", 16: "half_t", 32: "float", 64: "double"}


def cpp(name, *arguments):
    return f"{name}<{', '.join(map(str, arguments))}>"


def assert_reproduces(row, derived):
    """A row lists the offsets of only some threads."""
    derived = json.loads(json.dumps(derived))
    for key in row.keys() - {"basis", "kind"}:
        got = derived[key]
        if key in ("initial_offset", "thread_offset"):
            got = {thread: got[thread] for thread in row[key]}
        assert got == row[key], key


def assert_translated_if(sound, text, row):
    if sound:
        assert_reproduces(row, translate(text).derived)
    else:
        with pytest.raises(DescriptorError, match="would miss or repeat elements"):
            translate(text)


def covers_once(layout, rows, columns):
    cells = Counter((run.row, run.column + i) for run in layout.runs() for i in range(run.length))
    return cells == Counter(product(range(rows), range(columns)))


@each_row("thread_map")
def test_thread_map(row):
    shapes = row["threadblock"], row["warp"], row["instruction"]
    rest = row["partitions_k"], ELEMENTS[row["element_bits"]], row["elements_per_access"]
    text = cpp("DefaultThreadMapWmmaTensorOp", *(cpp("GemmShape", *shape) for shape in shapes), *rest)
    if row["valid"]:
        assert_reproduces(row, DefaultThreadMapWmmaTensorOp(*shapes, *rest).derived())
        assert_translated_if(row["covers_tile_exactly_once"], text, row)
    else:
        rule = row["reason"].replace("warp does not divide tile", "warp tile .* does not divide the block tile")
        with pytest.raises(DescriptorError, match=f"does not compile: .*{rule}"):
            translate(text)


@each_row("tile_iterator")
def test_tile_iterator(row):
    model = TileIteratorTensorOp(row["warp"], row["operator"], row["element"], row["stride"], row["tile_offset"])
    assert_reproduces(row, model.derived())
    shapes = cpp("GemmShape", *row["warp"]), cpp("GemmShape", *row["operator"])
    text = cpp("TileIteratorTensorOp", *shapes, row["element"], "layout::RowMajor")
    placed = ("stride", "tile_offset", "lane_offsets") if row["stride"] != row["warp"][1] + 8 else ()
    assert_translated_if(row["operator"][1] == 8, text, {key: row[key] for key in row if key not in placed})


@each_row("shared_store")
def test_shared_store(row):
    shapes, rest = (row["output_tile"], row["warps"], row["threads_per_warp"]), (row["scalars_per_sts"], row["skew"])
    assert_reproduces(row, GemmSharedStoreIteratorDTraits(row["scalar"], *shapes, *rest).derived())
    text = cpp("GemmSharedStoreIteratorDTraits", row["scalar"], *(cpp("Shape", *shape) for shape in shapes), *rest)
    assert_translated_if(row["stores_disjoint_and_in_tile"], text, row)


@each_row("volta_crosswise")
def test_volta_crosswise(row):
    shape, bits = row.get("shape") or row["extent"], row["element_bits"]
    tile, lanes = cpp("PitchLinearShape", *shape), cpp("PitchLinearShape", *row.get("warp_thread_arrangement", (4, 8)))
    threads = cpp(
        "PitchLinearWarpRakedThreadMap", tile, row.get("threads", 32), lanes, row.get("elements_per_access", 8)
    )
    layout = cpp("VoltaTensorOpMultiplicandCrosswise", bits, shape[0])
    assert_reproduces(row, translate(cpp("RegularTileIterator", tile, ELEMENTS[bits], layout, 0, threads)).derived)


@each_row("flat_b")
def test_flat_order(row):
    if row["variant"] == "aiter_shuffle_weight":
        order = FlatOrder.of_aiter(row["element_bytes"], row["layout"][0])
    else:
        order = FlatOrder.of_ck_tile(row["warp_tile"], row["element_bytes"] if row["variant"].endswith("v0") else None)
    assert (order.n_tile, order.k_run) == (row["n_tile"], row["k_run"])
    assert order.source_index(row["n"], row["k"]) == row["source_index"]
    if row["variant"] == "ck_tile_shuffle_b":
        shapes = (32, row["n"], row["k"]), (1, 1, 1), row["warp_tile"]
        text = cpp("TileFlatmmShape", *(cpp("sequence", *shape) for shape in shapes))
        assert translate(text).derived["source_index"] == row["source_index"]


@settings(max_examples=150)
@given(
    warp=st.tuples(st.sampled_from([8, 16, 24, 32]), st.sampled_from([8, 16, 24, 32, 64])),
    counts=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 2)),
    rows=st.sampled_from([8, 16, 32]),
    bits=st.sampled_from([8, 16, 32]),
    elements=st.sampled_from([1, 2, 4, 8]),
)
def test_thread_map_is_called_sound_when_it_writes_each_element_once(warp, counts, rows, bits, elements):
    m, n = warp[0] * counts[0], warp[1] * counts[1]
    try:
        model = DefaultThreadMapWmmaTensorOp(
            (m, n, 32), (*warp, 32), (rows, 8, 16), counts[2], ELEMENTS[bits], elements
        )
    except DescriptorError:
        assume(False)
    assert model.derived()["covers_tile_exactly_once"] == covers_once(model, m, n)


def test_volta_iterator_moves_each_element_to_a_place_of_its_own():
    model = VoltaCrosswiseIterator((32, 128), "half_t", 128, (4, 8), 8)
    assert covers_once(model, 128, 32)
    assert sorted(offset for row in model.derived()["offsets"] for offset in row) == list(range(32 * 128))


def test_flatmm_waves_read_the_flat_order_from_end_to_end():
    model = TileFlatmmShape((128, 128, 64), (1, 4, 1), (16, 16, 32))
    assert covers_once(model, 128, 64)
    lane_at = {run.row * 64 + run.column: run.thread % 64 for run in model.runs()}
    lanes = [lane_at[index] for index in model.order.source_index(128, 64)[:: model.order.k_run]]
    assert lanes == list(range(64)) * 16


@pytest.mark.parametrize(
    ("stride", "width", "conflicts"),
    [(4, 4, 0), (0, 4, 0), (2, 2, 0), (8, 4, 1), (128, 4, 31), (132, 4, 0), (8, 8, 0), (16, 16, 0), (128, 16, 28)],
)
def test_bank_conflicts_of_strided_accesses(stride, width, conflicts):
    assert WarpAccess(tuple(lane * stride for lane in range(32)), width).conflicts == conflicts


@pytest.mark.parametrize(
    "model",
    [
        TileIteratorTensorOp((64, 64, 32), (16, 8, 16), "float"),
        GemmSharedStoreIteratorDTraits("float", (8, 128, 128), (1, 4, 2), (1, 4, 8), 4, 16),
        VoltaCrosswiseIterator((32, 128), "half_t", 128, (4, 8), 8),
    ],
)
def test_padding_skew_and_shuffle_remove_conflicts(model):
    with_it, without = (access.conflicts for access in model.accesses().values())
    assert with_it == 0 < without


def test_a_poor_skew_is_told_a_better_one():
    model = GemmSharedStoreIteratorDTraits("float", (8, 128, 128), (1, 4, 2), (1, 4, 8), 4, 0)
    assert any("16 would leave 0" in note for note in translate(model).notes)
