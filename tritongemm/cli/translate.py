"""`tritongemm translate`: what a CUTLASS, cuBLAS or CK descriptor says, and what runs in its place."""

import json
import sys
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tritongemm import policy
from tritongemm.policy.descriptors import LONGEST_TEXT

WIDTH = 100


def translate(
    text: Annotated[list[str], typer.Argument(help="A kernel's name, C++ or profiler flags; - reads standard input.")],
    arch: Annotated[str, typer.Option(help="The GPU to translate for.")] = "sm90",
    dtype: Annotated[str, typer.Option(help="The operands' type, where the text names none.")] = "bf16",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every table in full.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the thread map and the banks to a PNG, SVG or PDF.")] = None,
) -> None:
    """Translate a CUTLASS, cuBLAS or CK kernel's tiling to a config."""
    descriptor = sys.stdin.read(LONGEST_TEXT + 1) if text == ["-"] else " ".join(text)
    translation = policy.translate(descriptor, arch, dtype)
    if plot:
        from tritongemm.cli.layout_plot import draw

        draw(translation.layout, plot)
    print(json.dumps(translation.to_dict()) if as_json else "\n".join(_lines(translation)))


def _lines(translation: policy.Translation) -> Iterator[str]:
    yield from _section("Source", translation.source.stated())
    yield from _section("Derived", translation.derived)
    if translation.config:
        yield f"Config for {translation.target.arch}: {translation.config}"
        yield f"  tg.{translation.config!r}"
    if translation.notes:
        yield "Notes"
        for note in translation.notes:
            yield textwrap.fill(note, WIDTH, initial_indent="  - ", subsequent_indent="    ")


def _section(title: str, values: Mapping[str, Any]) -> Iterator[str]:
    if values:
        yield title
        indent = max(map(len, values))
        for name, value in values.items():
            shown = textwrap.shorten(str(value), WIDTH - indent - 4, placeholder=" ... (see --json)")
            yield f"  {name:{indent}}  {shown}"
