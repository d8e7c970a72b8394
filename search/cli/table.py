"""`episweep table`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cluster.writing import Destination
from search.cli.no_pandas import keep_pandas_out
from search.errors import StudyError
from search.terminal import for_standard_output

Format = StrEnum("Format", "terminal md csv latex html json parquet")
View = StrEnum("View", "scores effects settings trials importance winners classes pareto")
Interval = StrEnum("Interval", "auto rows seeds")

Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", "--metrics", "-m", metavar="NAMES", help="Metrics to show, between commas."),
]
Where = Annotated[list[str] | None, typer.Option(metavar="AXIS=VALUES", help="Keep these, as in shots=5,10.")]
Baseline = Annotated[list[str] | None, typer.Option(metavar="AXIS=VALUE", help="Replaces the study's own.")]
Published = Annotated[bool, typer.Option("--published", help="Show the papers' figures too.")]


def command(
    out: Annotated[list[str], typer.Argument(metavar="OUT...", help="Output folders or URIs.")],
    format: Annotated[
        Format | None, typer.Option("--format", "-f", help="By default terminal, or as --to ends.")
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
    from search.comparison.tables import SUFFIXES, table
    from search.comparison.values import parse_pairs
    from search.store.schema import STATE

    by_suffix = {f".{suffix}": name for name, suffix in SUFFIXES.items()}
    chosen = format or by_suffix.get(to.suffix.lower() if to else "", "terminal")
    if chosen == "parquet" and to is None and sys.stdout.isatty():
        raise StudyError("parquet is not text: name a file with --to, or redirect the output")
    keep_pandas_out()
    comparison = table(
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
