import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {"tritongemm": "tritongemm", "bench": "tritongemm/bench", "configs": "tritongemm/configs"}


def python(code, folder):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, because a build leaves files behind."""
    source = tmp_path_factory.mktemp("source")
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    return source


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    built = python("from setuptools import build_meta; build_meta.build_wheel('dist')", source)
    assert built.returncode == 0, built.stderr
    installed = tmp_path_factory.mktemp("installed")
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(installed)
    return installed


def test_the_wheel_holds_every_module_and_data_file(source, installed):
    needed = [
        Path(place, file.relative_to(source / folder))
        for folder, place in INSTALLED_AS.items()
        for file in (source / folder).rglob("*")
        if file.suffix in (".py", ".typed", ".json", ".jsonl", ".html") or file.name == "suite.csv"
    ]
    assert Path("tritongemm/bench/suite.csv") in needed
    assert [file for file in needed if not (installed / file).is_file()] == []


def test_the_installed_package_finds_its_suite(installed):
    found = python("from tritongemm.benchmark.suite import builtin_suite; print(builtin_suite())", installed)
    assert Path(found.stdout.strip()) == installed / "tritongemm/bench/suite.csv", found.stderr


def command_without(modules, line, installed):
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules})); sys.argv[1:] = {line.split()}"
    return python(f"{hide}; from tritongemm.cli import main; main()", installed)


def test_explain_needs_no_torch_triton_or_pandas(installed):
    finished = command_without(["torch", "triton", "pandas"], "explain 512x512x512", installed)
    assert finished.returncode == 0, finished.stderr
    assert "512x512x512" in finished.stdout


def test_without_triton_the_benchmark_says_so(installed):
    finished = command_without(["triton"], "bench", installed)
    assert finished.returncode == 1
    assert finished.stderr.startswith("tritongemm: the benchmark runs kernels, which need Triton")
