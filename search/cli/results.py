"""The commands that read an output: `status`, `best`, `table`, `report` and `history`."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import search
from cluster.writing import Destination
from search.cli.cluster import Address, Cluster
from search.cli.options import OutArgument
from search.cli.printing import Format, in_columns, print_json
from search.errors import StudyError
from search.terminal import for_standard_output, printable, show, tell

TableFormat = StrEnum("TableFormat", "terminal md csv latex html json parquet")
View = StrEnum("View", "scores effects settings trials importance winners classes pareto")
Interval = StrEnum("Interval", "auto rows seeds")

Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", "--metrics", "-m", metavar="NAMES", help="Metrics to show, between commas."),
]
Where = Annotated[list[str] | None, typer.Option(metavar="AXIS=VALUES", help="Keep these, as in shots=5,10.")]
Baseline = Annotated[list[str] | None, typer.Option(metavar="AXIS=VALUE", help="Replaces the study's own.")]
Published = Annotated[bool, typer.Option("--published", help="Show the papers' figures too.")]


def status(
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
    if not (out or cluster or address):
        raise StudyError("name the study's output folder, or its cluster's launch file")
    _keep_pandas_out()
    if watch:
        found = _followed(search.watch(out, cluster=cluster, address=address))
    else:
        found = search.status(out, cluster=cluster, address=address)
    if format is Format.json:
        print_json(found)
    else:
        show("\n".join(_status_lines(found, tracebacks)))
    raise typer.Exit(int(watch and (found.state != "done" or found.failed > 0)))


def _followed(statuses: Iterable["search.Status"]) -> "search.Status":
    """A terminal shows each in place of the one before, and a log gets a line when more trials have ended."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from search.monitoring.progress import totals

    console, ended = Console(stderr=True), None
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for found in statuses:
            if console.is_terminal:
                live.update(Text(printable("\n".join(_status_lines(found, tracebacks=False)))), refresh=True)
            elif found.driver and ended != (ended := found.ok + found.pruned + found.failed):
                tell(" ".join(totals(found)))
    return found


def _status_lines(found: "search.Status", tracebacks: bool) -> Iterator[str]:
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


def best(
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
    from search.comparison.values import parse_pairs

    _keep_pandas_out()
    found = search.best(out, where=parse_pairs(where or ()), to=to, force=force, base=base)
    if format is Format.json:
        print_json(found.cells)
    else:
        found.table.print()
    if found.study:
        tell(f"Wrote {found.study}. Run it with: episweep run {shlex.quote(str(found.study))} --out FOLDER")


def table(
    out: Annotated[list[str], typer.Argument(metavar="OUT...", help="Output folders or URIs.")],
    format: Annotated[
        TableFormat | None, typer.Option("--format", "-f", help="By default terminal, or as --to ends.")
    ] = None,
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to the screen.")] = None,
    view: Annotated[
        View,
        typer.Option(
            help="Which table. effects: of each axis; settings: the tuned ones; trials: of the tuning."
        ),
    ] = View.scores,
    metric: Metrics = None,
    rows: Annotated[list[str] | None, typer.Option(metavar="AXES", help="Axes that lead the rows.")] = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="AXES", help="Axes across the top.")] = None,
    where: Where = None,
    baseline: Baseline = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="What to print for a value, an axis or a metric. Repeat it."),
    ] = None,
    differences: Annotated[bool, typer.Option(help="Without them, scores carry the verdicts' marks.")] = True,
    percent: Annotated[bool, typer.Option("--percent", help="Show differences as per cent change.")] = False,
    interval: Annotated[
        Interval, typer.Option(help="With seeds, a score's interval leaves out the test rows' sampling.")
    ] = Interval.auto,
    published: Published = False,
    digits: Annotated[int | None, typer.Option(help="Decimals to show.")] = None,
    scale: Annotated[
        int | None, typer.Option(help="100 shows 0.412 as 41.2. LaTeX does, unless this is 1.")
    ] = None,
    caption: Annotated[str | None, typer.Option(help="For LaTeX: the words that open the caption.")] = None,
    label: Annotated[str | None, typer.Option(help="For LaTeX: the table's label.")] = None,
) -> None:
    """Compare the cells of one or several studies, with intervals."""
    from search.comparison.tables import SUFFIXES
    from search.comparison.values import parse_pairs
    from search.store.schema import STATE

    by_suffix = {f".{suffix}": name for name, suffix in SUFFIXES.items()}
    chosen = format or by_suffix.get(to.suffix.lower() if to else "", "terminal")
    if chosen == "parquet" and to is None and sys.stdout.isatty():
        raise StudyError("parquet is not text: name a file with --to, or redirect the output")
    _keep_pandas_out()
    comparison = search.table(
        out,
        metrics=metric,
        rows=rows,
        columns=columns,
        where=parse_pairs(where or ()),
        baseline=parse_pairs(baseline or ()),
        names={old.strip(): new for old, _, new in (pair.partition("=") for pair in name or ())},
        differences=differences,
        percent=percent,
        interval=interval.value,  # type: ignore[arg-type]
        published=published,
        digits=digits,
        scale=scale,
        caption=caption,
        label=label,
        view=view.value,  # type: ignore[arg-type]
    )
    if to is not None:
        folders = [source.folder for source in comparison.analysis.sweep.sources]
        inputs = [path for folder in folders for name in STATE if (path := folder.local_path(name))]
        Destination(to, replace=True, inputs=inputs, error=StudyError).write(comparison.to_bytes(chosen))
    elif chosen == "terminal":
        comparison.print()
    elif chosen == "parquet":
        sys.stdout.buffer.write(comparison.to_bytes(chosen))
    else:
        sys.stdout.buffer.write(for_standard_output(comparison.render(chosen)).encode())


def report(
    out: OutArgument,
    to: Annotated[str | None, typer.Option(metavar="FOLDER", help="Write here, not into OUT.")] = None,
    metric: Metrics = None,
    where: Where = None,
    baseline: Baseline = None,
    published: Published = False,
) -> None:
    """Write report.html, which needs no network, and its figures as PDF and PNG."""
    from search.comparison.values import parse_pairs

    written = search.report(
        out,
        to=to,
        metrics=metric,
        where=parse_pairs(where or ()),
        baseline=parse_pairs(baseline or ()),
        published=published,
        progress=lambda section: tell(f"drawing: {section.lower()}"),
    )
    show(written.path)


def history(
    out: OutArgument, to: Annotated[Path, typer.Option(help="The SQLite file to write.")] = Path("history.db")
) -> None:
    """Export the tuning history for optuna-dashboard."""
    url = f"sqlite:///{search.history(out, to)}"
    tell(f"Open it with: optuna-dashboard {shlex.quote(url)}")


class _NoPandas:
    """An import hook under which pandas seems not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _keep_pandas_out() -> None:
    """pyarrow looks for pandas when it builds its first array, which takes longer than a whole table."""
    import pyarrow as pa

    hook = _NoPandas()
    sys.meta_path.insert(0, hook)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(hook)
