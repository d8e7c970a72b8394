"""`report` puts the page together and writes it with its figures. `figures` gives those to a notebook."""

import base64
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from cluster.publishing import publish
from cluster.storage import Folder
from models.metrics.own import Metrics
from search.comparison import formats, table
from search.comparison.analysis import Analysis
from search.comparison.grid import Page, tidied
from search.comparison.views import classes, scores
from search.comparison.views import effects as effects_view
from search.comparison.views import tuning as tuning_views
from search.hashing import digest
from search.reporting import facts
from search.reporting.charts.canvas import STYLE, Chart
from search.reporting.charts.differences import differences, effects
from search.reporting.charts.geometry import geometry
from search.reporting.charts.predictions import coverage, predictions
from search.reporting.charts.trends import curves, spending, trends
from search.reporting.charts.tuning import fronts, tuning
from search.reporting.findings import find
from search.store.schema import FIGURES
from search.study.document import as_yaml
from search.terminal import tell

PAGE = "report.html"
_TABLE_WIDTH = 125
MOST_CHARTS = 21
"""Of one kind."""


@dataclass(frozen=True)
class Report:
    path: str
    """Of the HTML file."""
    figures: tuple[str, ...]
    """The paths of the PDF and PNG files."""
    findings: tuple[str, ...]
    cautions: tuple[str, ...]


class _Picture(NamedTuple):
    name: str
    title: str
    caption: str
    png: str
    """In base 64."""


class _Section(NamedTuple):
    title: str
    pages: Sequence[Page]
    pictures: Sequence[_Picture] = ()
    cautions: Sequence[str] = ()


def report(
    out: str | Path | Folder,
    *,
    to: str | Path | None = None,
    metrics: Metrics | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    published: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Write `report.html` and `figures/` into the output folder, or into `to`. The study may be running.

    `metrics`, `where`, `baseline` and `published` are those of `table`. `progress` is told each section.
    """
    analysis = table(out, metrics=metrics, where=where, baseline=baseline, published=published).analysis
    sweep = analysis.sweep
    source = sweep.sources[0].folder
    folder = source if to is None else Folder(to)
    folder.check_writable()
    if to is None:
        folder.check_no_link_out(FIGURES)
    own, tables, drawn = analysis.without_further_tests(), _tables(analysis), []
    files: dict[str, bytes] = {}
    with _chart_style():
        for title, kinds in _charts(analysis).items():
            progress(title)
            drawn.append(_section(title, kinds, tables.get(title, []), files))
    drawn.append(
        _Section("Failures and cost", [facts.failures(sweep), facts.cost(sweep), facts.labels_used(own)])
    )
    findings = find(analysis)
    page = formats.template("reporting/templates/report.html").render(
        manifest=sweep.manifests[0],
        written=datetime.now(UTC),
        cells=len(own.shown),
        trials=len(set(sweep.column("trial_id")[~sweep.having(status="pending")])),
        findings=findings,
        sections=[s for s in drawn if s.pictures or any(page.grids or page.notes for page in s.pages)],
        provenance=facts.provenance(sweep),
        study_file=as_yaml(sweep.manifests[0].study),
    )
    owner = [sweep.manifests[0].name] + [digest(str(source))] * (str(folder) != str(source))
    publish(folder, "report", files | {PAGE: page.encode()}, tell, owner)
    paths = tuple(f"{folder}/{name}" for name in files)
    return Report(f"{folder}/{PAGE}", paths, tuple(findings.results), tuple(findings.cautions))


def _section(
    title: str, kinds: Sequence[Iterator[Chart]], pages: list[Page], files: dict[str, bytes]
) -> _Section:
    """Each chart is added to `files` as it is drawn, so that only one figure is in memory."""
    pictures, cut_short = [], False
    for charts in kinds:
        for chart in islice(charts, MOST_CHARTS):
            name = _free_name(chart, [Path(file).stem for file in files])
            png, pdf = chart.save()
            files |= {f"{FIGURES}/{name}.png": png, f"{FIGURES}/{name}.pdf": pdf}
            pictures.append(_Picture(name, chart.title, chart.caption, base64.b64encode(png).decode()))
        cut_short |= next(charts, None) is not None
    more = [f"Only {MOST_CHARTS} charts of a kind are drawn: use --where to see the others."] * cut_short
    return _Section(title, pages, pictures, more)


def figures(
    out: str | Path,
    *,
    metrics: Metrics | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    published: bool = False,
) -> dict[str, Figure]:
    """The report's charts, by the names of its files in `figures/`. It writes nothing.

    The options are those of `table`. `figure.get_label()` gives a chart's caption.
    """
    analysis = table(out, metrics=metrics, where=where, baseline=baseline, published=published).analysis
    found: dict[str, Figure] = {}
    cut_short = False
    with _chart_style():
        for charts in (charts for kinds in _charts(analysis).values() for charts in kinds):
            for chart in islice(charts, MOST_CHARTS):
                chart.figure.set_label(chart.caption)
                found[_free_name(chart, found)] = chart.figure
            cut_short |= next(charts, None) is not None
    if cut_short:
        warnings.warn(f"only {MOST_CHARTS} charts of a kind are drawn; `where` picks others", stacklevel=2)
    return found


def _charts(analysis: Analysis) -> dict[str, list[Iterator[Chart]]]:
    """By the section's title, the charts of each kind. A chart is drawn only when it is asked for."""
    own, first, further = analysis.without_further_tests(), analysis.metrics[:1], analysis.metrics[1:]
    return {
        "Comparison": [spending(analysis, first), trends(analysis, first), differences(analysis)],
        "Effects": [effects(analysis)],
        "Further metrics": [spending(analysis, further), trends(analysis, further)],
        "Learning curves": [curves(own)],
        "Tuning": [tuning(own)],
        "Pareto front": [fronts(own)],
        "Calibration and errors": [coverage(analysis), predictions(analysis)],
        "Features": [geometry(own)],
    }


def _tables(analysis: Analysis) -> dict[str, list[Page]]:
    """By the section's title."""
    own, compared = analysis.without_further_tests(), scores.page(analysis)
    # A row with several labels has no place in a confusion matrix.
    has_several = any(analysis.sweep.cells[cell].data.target.has_several for cell in analysis.shown)
    return {
        "Comparison": [replace(compared, grids=[tidied(grid, _TABLE_WIDTH) for grid in compared.grids])],
        "Effects": [effects_view.page(analysis)] if analysis.has_averages else [],
        "Tuning": [tuning_views.settings_page(own)] if tuning_views.choices(own) else [],
        "Calibration and errors": [classes.page(analysis)] if has_several else [],
    }


@contextmanager
def _chart_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _free_name(chart: Chart, taken: Collection[str]) -> str:
    stem = "-".join(re.findall("[a-z0-9]+", chart.title.lower()))[:80]
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)
