"""The `episweep` command. A subcommand imports what it needs only when it runs, as `search`'s names do."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from cluster.errors import ClusterError
from data_prep.errors import DataError
from models.errors import ModelError
from search.cli import cluster, onboarding, results, running, serving
from search.errors import StudyError
from search.garbage import collect_rarely
from search.terminal import show, tell

COMMANDS = (
    *(running.run, running.plan, running.doctor, running.fetch),
    *(results.status, results.best, results.table, results.report, results.history),
    *(onboarding.data, onboarding.init, running.studies),
    *(serving.export, serving.predict, serving.evaluate, serving.rank, cluster.pull),
)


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
    for command in COMMANDS:
        app.command()(command)
    app.add_typer(cluster.app, name="cluster")
    app.add_typer(running.cache, name="cache")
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
