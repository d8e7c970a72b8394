"""`episweep status`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from search.cli.cluster import Address, Cluster
from search.cli.no_pandas import keep_pandas_out
from search.cli.printing import Format, in_columns, print_json
from search.errors import StudyError
from search.terminal import printable, show, tell

if TYPE_CHECKING:
    from search.monitoring import Status


def command(
    out: Annotated[
        str | None,
        typer.Argument(
            metavar="OUT",
            help="A study's output folder or URI; LAUNCH.yaml:FOLDER on that cluster's head; or LAUNCH.yaml "
            "for the study submitted last. With --cluster or --address, a folder on the head.",
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow the run until it ends, and exit as it does.")
    ] = False,
    tracebacks: Annotated[
        bool, typer.Option("--tracebacks", help="Show every failure, with its traceback.")
    ] = False,
    format: Format = Format.terminal,
    cluster: Cluster = None,
    address: Address = None,
) -> None:
    """Show progress, the best score so far, the time left and failures, also while the study runs."""
    from search.remote import watching

    if not (out or cluster or address):
        raise StudyError("name the study's output folder, or its cluster's launch file")
    keep_pandas_out()
    if watch:
        found = _followed(watching.watch(out, cluster=cluster, address=address))
    else:
        found = watching.status(out, cluster=cluster, address=address)
    if format is Format.json:
        print_json(found)
    else:
        show("\n".join(_lines(found, tracebacks)))
    raise typer.Exit(int(watch and (found.state != "done" or found.failed > 0)))


def _followed(statuses: Iterable["Status"]) -> "Status":
    """A terminal shows each in place of the one before, and a log gets a line when more trials have ended."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from search.monitoring.progress import totals

    console, ended = Console(stderr=True), None
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for found in statuses:
            if console.is_terminal:
                live.update(Text(printable("\n".join(_lines(found, tracebacks=False)))), refresh=True)
            elif found.driver and ended != (ended := found.ok + found.pruned + found.failed):
                tell(" ".join(totals(found)))
    return found


def _lines(found: "Status", tracebacks: bool) -> Iterator[str]:
    from search.monitoring import progress as words

    yield from (words.heading(found), *words.totals(found), "")
    columns = words.columns(found)
    yield from in_columns([tuple(columns), *zip(*columns.values(), strict=True)])
    shown = found.failures if tracebacks else found.failures[: words.FAILURES_SHOWN]
    for failure in shown:
        yield "\n{}\n  {}".format(*words.described(failure))
        yield from words.last_printed(failure)
        if tracebacks and failure.traceback:
            yield failure.traceback
    if len(shown) < len(found.failures):
        yield f"\n{len(found.failures) - len(shown)} more causes: --tracebacks shows all"
