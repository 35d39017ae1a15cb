"""The command line. Each command imports what it needs when it runs, so that the light ones start at once."""

import sys

import typer

from tritongemm.cli.bench import bench
from tritongemm.cli.explain import explain
from tritongemm.cli.report import report
from tritongemm.cli.translate import translate
from tritongemm.cli.tune import tune, warmup

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(bench)
app.command()(explain)
app.command()(tune)
app.command()(warmup)
app.command()(report)
app.command(context_settings={"ignore_unknown_options": True})(translate)  # a profiler's flags are its text


@app.callback()
def tritongemm() -> None:
    """Matrix products in Triton."""


def main() -> None:
    try:
        app(prog_name="tritongemm")
    except (ValueError, OSError, RuntimeError) as error:
        sys.exit(f"tritongemm: {error}")
