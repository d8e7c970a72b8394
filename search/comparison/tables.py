"""`table`, and the comparison that it returns."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
from rich.console import Console
from rich.segment import Segment, Segments

from cluster.publishing import publish
from cluster.storage import Folder
from models.metrics.declared import METRICS, metric_of, returned_key
from models.metrics.own import Metrics, OwnMetric, metric_names
from search.comparison import formats, latex
from search.comparison.analysis import Analysis, Options
from search.comparison.estimates import Interval
from search.comparison.grid import Page
from search.comparison.sweep import OutputFolder, Sweep
from search.comparison.values import check_known, describe, separated, show
from search.comparison.views import classes, effects, scores, tuning
from search.deciding.baselines import LABEL_BUDGETS
from search.errors import StudyError
from search.store import schema
from search.store.rescoring import Rescorer
from search.store.results import Results
from search.terminal import tell

if TYPE_CHECKING:
    import pandas

View = Literal["scores", "effects", "settings", "trials", "importance", "winners", "classes", "pareto"]
VIEWS = {
    "scores": (scores.page, scores.columns),
    "effects": (effects.page, effects.columns),
    "settings": (tuning.settings_page, tuning.settings_columns),
    "trials": (tuning.trials_page, tuning.trials_columns),
    "importance": (tuning.importance_page, tuning.importance_columns),
    "winners": (scores.winners_page, scores.winners_columns),
    "classes": (classes.page, classes.columns),
    "pareto": (tuning.pareto_page, tuning.pareto_columns),
}
_OF_TUNING = ("settings", "trials", "importance", "pareto")
SUFFIXES = {
    "terminal": "txt",
    "md": "md",
    "csv": "csv",
    "latex": "tex",
    "json": "json",
    "html": "html",
    "parquet": "parquet",
}
_NARROWEST, _PIPED = 60, 100


class Comparison:
    """A table that can take any format."""

    def __init__(self, analysis: Analysis, view: View = "scores") -> None:
        check_known("view", view, VIEWS)
        if view in ("winners", "classes") and not analysis.sweep.has_data:
            raise StudyError(
                f"the view {view} needs the final trials' answers on the study's rows, and a function gives "
                "only its scores. `episweep best` has the winners of its tuning"
            )
        self.analysis = analysis.without_further_tests() if view in _OF_TUNING else analysis
        self.view = view
        self._make_page, self._make_columns = VIEWS[view]

    @cached_property
    def page(self) -> Page:
        return self._make_page(self.analysis)

    @cached_property
    def _columns(self) -> formats.Columns:
        columns = self._make_columns(self.analysis)
        names = self.analysis.sweep.metric_names
        typed = {f"val_{key}": f"val_{name}" for key, name in names.items()}
        if "metric" in columns:
            columns["metric"] = [names.get(metric, metric) for metric in columns["metric"]]
        return {typed.get(name, name): values for name, values in columns.items()}

    def to_arrow(self) -> pa.Table:
        """For the view `scores`, a row for each cell and metric."""
        return formats.to_arrow(self._columns)

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `to_arrow`, with figures that are not rounded."""
        return self.to_arrow().to_pandas()

    def render(self, format: str = "terminal", width: int = _PIPED) -> str:
        """As `terminal` (no colours, in `width` columns), `md`, `csv`, `latex`, `html` or `json`."""
        check_known("format", format, SUFFIXES)
        if format == "parquet":
            raise StudyError("parquet is not text: use to_bytes or to_arrow")
        if format in ("csv", "json"):
            return (formats.to_csv if format == "csv" else formats.to_json)(self._columns)
        if format == "terminal":
            return formats.to_terminal(self.page, max(width, _NARROWEST))
        if format in ("md", "html"):
            return (formats.to_markdown if format == "md" else formats.to_html)(self.page)
        options = self.analysis.options
        paper = Comparison(self.analysis.laid_out(for_paper=True), self.view)
        words = [
            self.analysis.sweep.name,
            self.view,
            *(metric.partition("@")[0] for metric in options.metrics),
            *options.columns,
            describe(options.where),
        ]
        return latex.render(paper.page, options.label or latex.label_of(words), options.caption)

    def to_bytes(self, format: str) -> bytes:
        """A file's content in any format, `parquet` included."""
        return schema.to_parquet(self.to_arrow()) if format == "parquet" else self.render(format).encode()

    def print(self) -> None:
        """To standard output, in colour on a terminal."""
        console = Console()
        width = max(shutil.get_terminal_size((_PIPED, 24)).columns, _NARROWEST)
        if not console.is_terminal:
            console.file.write(self.render("terminal", width))
            return
        segments = [
            Segment(text, console.get_style(style or "none"))
            for line in formats.terminal_lines(self.page, width)
            for text, style in [*line, ("\n", "")]
        ]
        console.print(Segments(segments), crop=False)

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return self.render("html")


def table(
    out: OutputFolder | Sequence[OutputFolder],
    *,
    metrics: Metrics | None = None,
    rows: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    names: Mapping[str, str] | None = None,
    differences: bool = True,
    percent: bool = False,
    interval: Interval = "auto",
    published: bool = False,
    digits: int | None = None,
    view: View = "scores",
    scale: int | None = None,
    caption: str | None = None,
    label: str | None = None,
) -> Comparison:
    """Compare the cells of one or several output folders.

    Args:
        metrics: what to show, the leading one first. By default the study's `metric` and `report`.
            A function, or `FILE.py:function`, is your own metric, worked out from the stored predictions.
        rows: axes that lead the rows. Those named nowhere follow them.
        columns: axes that go across the top.
        where: the values to keep on some axes, such as `{"shots": "5,10"}`.
        baseline: replaces the study's baseline.
        names: what to print for some values, axes or metrics, such as `{"tara_tml": "TARA"}`. A key such as
            `variant:100` names the value of one axis alone. Formats for programs keep the study's names.
        differences: without them, each score has the mark of its verdict.
        percent: show differences as a per cent change from the baseline.
        interval: with `seeds`, the interval of a score leaves out the sampling of the test rows, and with
            `rows` a score has no interval unless that can be counted. A difference always counts it.
        published: put the papers' figures beside ours.
        digits: decimals shown. Formats for programs are never rounded.
        view: `scores`, the `effects` of the axes, tuned `settings`, their `importance`, the tuning `trials`,
            `winners` on validation rows, `classes`, or the `pareto` front.
        scale: 100 shows scores that run from 0 to 1 in hundredths, which LaTeX does unless this is 1.
        caption: for LaTeX, the words that open the caption.
        label: for LaTeX, the first table's label.
    """
    sweep = Sweep(out, names={show(key): str(name).strip() for key, name in (names or {}).items()})
    options = Options(
        metrics=[_metric_key(sweep, name) for name in _names(metric_names(metrics or ()))],
        rows=_names(rows),
        columns=_names(columns),
        where=separated(sweep.axes, where or {}),
        baseline=separated(sweep.axes, baseline or {}),
        differences=differences,
        percent=percent,
        interval=interval,
        published=published,
        digits=digits,
        scale=scale,
        caption=caption,
        label=label,
    )
    sweep.names.check([*(metric_of(key).title for key in sweep.metric_names), *METRICS])
    return Comparison(Analysis(sweep, options), view)


def write_tables(folder: Folder, rescorer: Rescorer | None = None) -> Comparison:
    """Write the study's tables into `tables/`, and return the default comparison."""
    comparison = table(Results(folder, rescorer))
    analysis = comparison.analysis
    sweep = analysis.sweep
    files = _files("comparison", comparison, ("csv", "json", "parquet", "md", "latex"))
    for axis in (*LABEL_BUDGETS, "test"):
        across = Comparison(analysis.laid_out(columns=[axis])) if len(sweep.axes.get(axis, ())) > 1 else None
        files |= _files(f"by_{axis}", across, ("md", "latex"))
    tuned = Comparison(analysis, "settings") if any(cell.info.space for cell in sweep.cells) else None
    files |= _files("settings", tuned, ("csv", "md"))
    front = Comparison(analysis, "pareto") if len(sweep.objectives) > 1 else None
    files |= _files("pareto", front, ("csv", "md"))
    publish(folder, schema.TABLES, files, tell, [sweep.manifests[0].name])
    return comparison


def _files(stem: str, comparison: Comparison | None, written_as: Sequence[str]) -> dict[str, bytes | None]:
    """With no comparison the names are cleared, since a file there would pass for this study's."""
    return {
        f"{schema.TABLES}/{stem}.{SUFFIXES[format]}": comparison.to_bytes(format) if comparison else None
        for format in written_as
    }


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Each text may hold several, between commas."""
    texts = [given] if isinstance(given, str) else given or ()
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def _metric_key(sweep: Sweep, name: str) -> str:
    """A file that is here is run, since the user named it. Otherwise the study's stored scores are shown."""
    known = {
        spelling: key
        for key, own in sweep.metric_names.items()
        for spelling in (own.rpartition(":")[2], metric_of(key).title, own, key)
    }
    if not sweep.has_data:
        return known.get(name) or _unnamed_score(name)
    known |= {built_in: built_in for built_in in METRICS}
    if ":" in name and (name not in known or Path(name.rpartition(":")[0]).is_file()):
        metric = OwnMetric.named(name, Path.cwd())
        sweep.metric_names.setdefault(metric.key, name)
        for source in sweep.sources:
            source.rescorer.ask_for(metric)
        return metric.key
    if name not in known:
        check_known("metric", name, [*METRICS, *sweep.metric_names.values()])
    targets = [cell.data.target for cell in sweep.cells]
    if not any(target.has(known[name]) for target in targets):
        raise StudyError(f"{name} cannot be measured, since the labels are {targets[0].wording}")
    return known[name]


def _unnamed_score(name: str) -> str:
    if name not in METRICS:
        raise StudyError(
            f"nothing says which way {name!r} is better. If the function returns it, list it under `report`, "
            f"as in {{name: NAME, goal: minimize}}, and run the study again, which reuses its trials"
        )
    return returned_key(name, METRICS[name].maximize)
