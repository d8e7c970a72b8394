"""`episweep best`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from search.cli.no_pandas import keep_pandas_out
from search.cli.options import OutArgument
from search.cli.printing import Format, print_json
from search.cli.table import Where
from search.terminal import tell


def command(
    out: OutArgument,
    where: Where = None,
    format: Format = Format.terminal,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a study with them fixed, such as best.yaml.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file.")] = False,
    base: Annotated[Path | None, typer.Option(help="The study file's folder, if it has moved.")] = None,
) -> None:
    """Show the hyperparameters that won, or write a study that runs with them."""
    from search.comparison.best import best
    from search.comparison.values import parse_pairs

    keep_pandas_out()
    found = best(out, where=parse_pairs(where or ()), to=to, force=force, base=base)
    if format is Format.json:
        print_json(found.cells)
    else:
        found.table.print()
    if found.study:
        tell(f"Wrote {found.study}. Run it with: episweep run {shlex.quote(str(found.study))} --out FOLDER")
