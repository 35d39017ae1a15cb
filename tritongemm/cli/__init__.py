"""The command line. Each command imports what it needs when it runs, so that the light ones start at once."""

import sys

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def tritongemm() -> None:
    """Matrix products in Triton."""


def main() -> None:
    try:
        app(prog_name="tritongemm")
    except (ValueError, OSError) as error:
        sys.exit(f"tritongemm: {error}")
