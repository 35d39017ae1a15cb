import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tritongemm.cli import app

TEMPLATES = (
    "DefaultThreadMapWmmaTensorOp<GemmShape<64,64,32>, GemmShape<32,32,32>, GemmShape<16,16,16>, 1, half_t, 8>",
    "TileIteratorTensorOp<GemmShape<32,32,32>, GemmShape<16,8,16>, float, layout::RowMajor>",
    "GemmSharedStoreIteratorDTraits<float, Shape<8,128,128>, Shape<1,4,2>, Shape<1,4,8>, 4, 16>",
    "RegularTileIterator<PitchLinearShape<32,128>, half_t, VoltaTensorOpMultiplicandCrosswise<16,32>, 0, "
    "PitchLinearWarpRakedThreadMap<PitchLinearShape<32,128>, 128, PitchLinearShape<4,8>, 8>>",
    "TileFlatmmShape<sequence<128,128,64>, sequence<1,4,1>, sequence<16,16,32>>",
)


def output(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["translate", *map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def process(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=Path(__file__).parents[2])


def test_flags_may_be_quoted_bare_or_piped():
    flags = "--cta_m=128 --cta_n=64 --stages=4"
    printed = output(flags, "--json")
    assert printed == output(*flags.split(), "--json") == output("-", "--json", stdin=flags)
    answer = json.loads(printed)
    assert list(answer) == ["source", "derived", "config", "notes"]
    assert answer["source"]["stages"] == answer["config"]["num_stages"] == 4


def test_plain_output_has_the_constants_the_config_and_the_notes():
    printed = output(TEMPLATES[0], "--arch", "sm_80")
    assert all(words in printed for words in ("access_width", "Config for sm80: portable 64x64x32", "assumed"))


@pytest.mark.parametrize("text", [*TEMPLATES, "nvjet_tst_128x40_64x8_2x1_v_bz_TNT"], ids=lambda text: text[:20])
def test_plot(text, tmp_path):
    output(text, "--plot", tmp_path / "layout.svg")
    drawn = (tmp_path / "layout.svg").read_text()
    assert "a colour for each warp" in drawn
    assert ("bank conflicts" in drawn) != text.startswith("TileFlatmm")


def test_bad_text_exits_with_a_message():
    result = process("-m", "tritongemm", "translate", "hello")
    assert result.returncode != 0
    assert "These are understood" in result.stderr
    assert "Traceback" not in result.stderr


def test_it_imports_nothing_heavy():
    result = process("-X", "importtime", "-m", "tritongemm", "translate", TEMPLATES[0])
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "tritongemm.policy" in imported
    assert not imported & {"torch", "triton", "numpy", "pandas", "matplotlib", "rich"}
