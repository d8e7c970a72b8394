"""The `episweep` command. Each subcommand's file imports what it needs only when it runs."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from cluster.errors import ClusterError
from data_prep.errors import DataError
from models.errors import ModelError
from search.errors import StudyError
from search.garbage import collect_rarely
from search.terminal import show, tell

COMMANDS = (
    "run",
    "plan",
    "doctor",
    "fetch",
    "status",
    "best",
    "table",
    "report",
    "history",
    "data",
    "init",
    "studies",
    "export",
    "predict",
    "evaluate",
    "rank",
    "pull",
)
GROUPS = ("cluster", "cache")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        show(f"episweep {metadata.version('episweep')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find out which variant of a text classifier is really better."""


def build() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name in COMMANDS:
        app.command(name)(import_module(f"search.cli.{name}").command)
    for name in GROUPS:
        app.add_typer(import_module(f"search.cli.{name}").app, name=name)
    return app


def main() -> None:
    """Exit with 0 when done, 1 when trials failed or the run stopped, and 2 for a mistake in the input."""
    collect_rarely()
    atexit.register(gc.freeze)  # Spares the exiting interpreter a last search of the heap.
    try:
        build()(prog_name="episweep")
    except (StudyError, DataError, ModelError, ClusterError) as error:
        tell(f"error: {error}")
        sys.exit(2)
