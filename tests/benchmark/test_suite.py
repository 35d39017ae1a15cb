import pytest

from tritongemm.benchmark import targets
from tritongemm.benchmark.case import Case, parse_shape
from tritongemm.benchmark.suite import builtin_suite, read_suite

CLEAN = "regime,dtype,batch,m,n,k,layout,variant\nmid,fp16,2,64,128,32,nn,\nMy layer,bf16,1,16,48,24,nt,swiglu\n"
CASES = [Case(64, 128, 32, "fp16", "nn", 2, regime="mid"), Case(16, 48, 24, variant="swiglu", regime="My layer")]


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments):
        path = tmp_path / "suite.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_suite(path, *arguments)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("128", "128.0"),
        CLEAN.replace(",", ";").replace("128", "128,00"),
        CLEAN.upper().replace("MY LAYER", "My layer"),
        CLEAN.replace("fp16", "Half").replace("bf16", "torch.bfloat16"),
        "\ufeff" + CLEAN,
        "Our shapes; m, n and k\n\n" + CLEAN,
    ],
)
def test_a_spreadsheets_file_reads_like_a_clean_one(read, text):
    assert read(text) == CASES


def test_only_the_sizes_are_required_and_other_columns_are_ignored(read):
    assert read("k,owner,n,m\n3,ann,2,1\n") == [Case(1, 2, 3, "bf16", "nt", 1, "", "custom")]


def test_an_option_fills_empty_cells_and_drops_rows_that_differ(read):
    cases = read("m,n,k,dtype\n1,1,1,\n2,2,2,bf16\n3,3,3,FP16\n4,4,4,FLOAT16\n", (), {"dtype": "fp16"})
    assert cases == [Case(1, 1, 1, "fp16"), Case(3, 3, 3, "fp16"), Case(4, 4, 4, "fp16")]


def test_rows_of_other_regimes_need_not_be_runnable(read):
    assert read(CLEAN + "complex,c64,1,8,8,8,nt,\n", ["MID", "my layer"]) == CASES


def test_every_bad_row_is_reported_by_its_line(read):
    faults = {
        "8,8,,,,": "k is missing",
        "8,1.000,8,,,": "n must be a positive whole number in plain digits, not '1.000'",
        "0,8,8,,,": "m must be at least 1",
        "8,8,8,,fp64,": "unknown dtype 'fp64'",
        "8,8,8,,,tanh": "unknown variant 'tanh'",
        "8,7,8,,,swiglu": "swiglu needs an even n",
        "8,8,8,,fp8,relu": "fp8 has no variant relu",
        "8,8,8,2,int8,": "int8 is a linear layer",
        "8,8,8,2,,relu": "relu is a linear layer",
        f"{2**31},8,8,,,": f"{2**31}x8x8 bf16 nt is too large",
    }
    with pytest.raises(ValueError) as raised:
        read("Title\nm,n,k,batch,dtype,variant\n\n" + "\n".join(faults))
    for line, message in enumerate(faults.values(), start=4):
        assert f"line {line}: {message}" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "regimes", "message"),
    [
        ("", (), "no header"),
        ("1,2,3\n", (), "no header"),
        ("m,n,k\n", (), "no cases"),
        ("m,n,k,M\n1,2,3,4\n", (), "more than one column named m"),
        (CLEAN + "Total,,3,80,176,56,,\n", (), "line 4: a row of totals"),
        ("m,n,k\n1,4,096,64\n", (), "line 2: the row has more cells"),
        (CLEAN.encode("utf-16"), (), "save it as CSV in UTF-8"),
        (CLEAN, ["huge"], "no regime 'huge': choose from mid, my layer"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, text, regimes, message):
    with pytest.raises(ValueError, match=message):
        read(text, regimes)


def test_the_builtin_suite_has_exactly_the_regimes_with_targets():
    assert {case.regime for case in read_suite(builtin_suite())} == set(targets.OVER_TORCH)


def test_shrinking_keeps_alignment_and_leaves_small_sizes():
    assert Case(4097, 50257, 4094, batch=96).shrunk() == Case(65, 129, 270, batch=3)
    assert Case(1, 100, 3).shrunk() == Case(1, 100, 3)


def test_a_shape_is_three_sizes():
    assert parse_shape("1x20X300") == (1, 20, 300)
    for text in ("1x2", "1x2x3x4", "1x-2x3", "1.5x2x3", ""):
        with pytest.raises(ValueError, match="write MxNxK"):
            parse_shape(text)
