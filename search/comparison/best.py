"""`best`: the winning hyperparameters, as data and as a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.settings.keywords import with_nones
from search.comparison.analysis import Analysis
from search.comparison.best_study import write_study
from search.comparison.caveats import caveats
from search.comparison.sweep import OutputFolder
from search.comparison.tables import Comparison, table
from search.comparison.tuning import Choice, at_edges
from search.comparison.views.tuning import choices
from search.errors import StudyError

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class CellBest:
    axes: Mapping[str, Any]
    settings: Mapping[str, Any]
    """The tuned ones. Of several repeats' winners, the one that lies nearest to the others."""
    at_edge: Mapping[str, str]
    """`low` or `high`, for those at an end of their range."""
    metric: str
    score: float | None
    """The mean test score of the cell's final trials, in which each repeat ran its own winner."""
    repeats: Sequence[Mapping[str, Any]]
    """Each repeat's winner."""
    limits: Sequence[str]


@dataclass(frozen=True)
class Best:
    cells: Sequence[CellBest]
    """Those that tune something, and have a finished final trial."""
    table: Comparison = field(repr=False, compare=False)
    """The view `settings`."""
    study: Path | None = None
    """The file that was written."""

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the only cell."""
        if len(self.cells) > 1:
            raise StudyError(f"{len(self.cells)} cells have winners: read `cells`, or pick one with `where`")
        return dict(self.cells[0].settings)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each cell: its axes, its tuned settings and its score."""
        import pandas

        frame = pandas.DataFrame([{**cell.axes, **cell.settings} for cell in self.cells])
        frame.insert(frame.shape[1], "score", [cell.score for cell in self.cells], allow_duplicates=True)
        return frame

    def _repr_html_(self) -> str:
        return self.table.render("html")


def best(
    out: OutputFolder,
    *,
    where: Mapping[str, Any] | None = None,
    to: str | Path | None = None,
    force: bool = False,
    base: str | Path | None = None,
) -> Best:
    """The hyperparameters that each cell's tuning chose.

    Args:
        where: the values to keep on some axes, such as `{"shots": 20}`.
        to: a new YAML file, for a study of those cells with their winners fixed.
        force: replace that file.
        base: the folder of the original study file, if it has moved.
    """
    shown = table(out, where=where, view="settings")
    analysis, found = shown.analysis, choices(shown.analysis)
    if not any(analysis.sweep.cells[cell].info.space for cell in analysis.shown):
        which = "these cells tune" if where else f"the study in {out} tunes"
        command = "episweep table" + " --view winners" * analysis.sweep.has_data
        raise StudyError(f"{which} nothing. `{command}` names the best cell")
    if not found:
        raise StudyError("no tuned cell has a finished final trial yet: see `episweep table --view trials`")
    written = None if to is None else write_study(analysis, found, Path(to).expanduser(), force, base)
    return Best([_of_cell(analysis, each) for each in found], shown, written)


def _of_cell(analysis: Analysis, found: Choice) -> CellBest:
    sweep, metric = analysis.sweep, analysis.sweep.objectives[0]
    score = float(sweep.test_means(metric)[found.cell])
    return CellBest(
        axes=sweep.cells[found.cell].axes,
        settings=with_nones(found.values),
        at_edge=at_edges(sweep, found.cell, found.values),
        metric=sweep.manifests[0].typed(metric),
        score=None if isnan(score) else score,
        repeats=list(map(with_nones, found.by_repeat.values())),
        limits=list(caveats(analysis, [found.cell])),
    )
