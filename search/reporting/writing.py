"""`report` puts the page together and writes it with its figures. `figures` gives those to a notebook."""

import base64
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class _Picture:
    name: str
    title: str
    caption: str
    png: str
    """In base 64."""


@dataclass(frozen=True)
class _Section:
    title: str
    pictures: list[_Picture] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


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
    gallery, own = _Gallery(progress), analysis.without_further_tests()
    compared = scores.page(analysis)
    compared = replace(compared, grids=[tidied(grid, _TABLE_WIDTH) for grid in compared.grids])
    averaged = [effects_view.page(analysis)] if analysis.has_averages else []
    tuned = [tuning_views.settings_page(own)] if tuning_views.choices(own) else []
    spent = [facts.cost(sweep), facts.labels_used(own)]
    # A row with several labels has no place in a confusion matrix.
    has_several = any(sweep.cells[cell].data.target.has_several for cell in analysis.shown)
    by_label = [classes.page(analysis)] if has_several else []
    tables = {
        "Comparison": [compared],
        "Effects": averaged,
        "Tuning": tuned,
        "Calibration and errors": by_label,
    }
    with chart_style():
        drawn = [
            gallery.section(title, kinds, tables.get(title, []))
            for title, kinds in sections(analysis).items()
        ]
    drawn.append(_Section("Failures and cost", pages=[facts.failures(sweep), *spent]))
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
    publish(folder, "report", gallery.files | {PAGE: page.encode()}, tell, owner)
    figures = tuple(f"{folder}/{name}" for name in gallery.files)
    return Report(f"{folder}/{PAGE}", figures, tuple(findings.results), tuple(findings.cautions))


class _Gallery:
    """Turns each chart into its files as it is drawn, so that only one figure is in memory."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self.files: dict[str, bytes] = {}
        self.progress = progress

    def section(self, title: str, kinds: Sequence[Iterator[Chart]], pages: Sequence[Page]) -> _Section:
        self.progress(title)
        pictures, cut_short = [], False
        for charts in kinds:
            pictures += [self._save(chart) for chart in islice(charts, MOST_CHARTS)]
            cut_short |= next(charts, None) is not None
        more = [f"Only {MOST_CHARTS} charts of a kind are drawn: use --where to see the others."] * cut_short
        return _Section(title, pictures, list(pages), more)

    def _save(self, chart: Chart) -> _Picture:
        name = free_name(chart, [Path(file).stem for file in self.files])
        png, pdf = chart.save()
        self.files |= {f"{FIGURES}/{name}.png": png, f"{FIGURES}/{name}.pdf": pdf}
        return _Picture(name, chart.title, chart.caption, base64.b64encode(png).decode())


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
    with chart_style():
        for charts in (charts for kinds in sections(analysis).values() for charts in kinds):
            for chart in islice(charts, MOST_CHARTS):
                chart.figure.set_label(chart.caption)
                found[free_name(chart, found)] = chart.figure
            cut_short |= next(charts, None) is not None
    if cut_short:
        warnings.warn(f"only {MOST_CHARTS} charts of a kind are drawn; `where` picks others", stacklevel=2)
    return found


def sections(analysis: Analysis) -> dict[str, list[Iterator[Chart]]]:
    """By the section's title, the charts of each kind. A chart is drawn only when it is asked for."""
    own = analysis.without_further_tests()

    def of(shown: Analysis, *kinds: Callable[[Analysis], Iterator[Chart]]) -> list[Iterator[Chart]]:
        return [draw(shown) for draw in kinds]

    def by_budget(metrics: Sequence[str]) -> list[Iterator[Chart]]:
        return of(analysis, partial(spending, metrics=metrics), partial(trends, metrics=metrics))

    return {
        "Comparison": by_budget(analysis.metrics[:1]) + of(analysis, differences),
        "Effects": of(analysis, effects),
        "Further metrics": by_budget(analysis.metrics[1:]),
        "Learning curves": of(own, curves),
        "Tuning": of(own, tuning),
        "Pareto front": of(own, fronts),
        "Calibration and errors": of(analysis, coverage, predictions),
        "Features": of(own, geometry),
    }


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def free_name(chart: Chart, taken: Collection[str]) -> str:
    stem = "-".join(re.findall("[a-z0-9]+", chart.title.lower()))[:80]
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)
