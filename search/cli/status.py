"""`episweep status`."""

from typing import Annotated

import typer

from search.cli.no_pandas import keep_pandas_out
from search.cli.options import OutArgument
from search.cli.printing import Format, print_columns, print_json
from search.terminal import show


def command(
    out: OutArgument,
    tracebacks: Annotated[
        bool, typer.Option("--tracebacks", help="Show every failure, with its traceback.")
    ] = False,
    format: Format = Format.terminal,
) -> None:
    """Show progress and failures, also while the study runs."""
    from search.monitoring import status
    from search.monitoring import status_display as words

    keep_pandas_out()
    found = status(out)
    if format is Format.json:
        print_json(found)
        return
    show(words.heading(found))
    for line in words.totals(found):
        show(f"{line}\n")
    columns = words.columns(found)
    print_columns([tuple(columns), *zip(*columns.values(), strict=True)])
    shown = found.failures if tracebacks else found.failures[: words.FAILURES_SHOWN]
    for failure in shown:
        show("\n{}\n  {}".format(*words.described(failure)))
        if tracebacks and failure.traceback:
            show(failure.traceback)
    if len(shown) < len(found.failures):
        show(f"\n{len(found.failures) - len(shown)} more causes: --tracebacks shows all")
