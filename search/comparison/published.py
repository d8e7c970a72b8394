"""Figures from papers, matched to cells. Each row of published.csv credits its source."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from models.metrics.declared import metric_of
from search.comparison.sweep import Sweep, SweepCell
from search.comparison.values import show

CHANGE = "_change_percent"
"""Ends the metric of a figure that is a per cent change from the paper's baseline."""
_METHODS_OF_TABLE = {
    "6": ("tara", "tara_tml"),
    "A1": ("zero_shot",),
    "A2": ("tara", "tara_tml"),
    "A3": ("prompt",),
    "1": ("epinet",),
}


@dataclass(frozen=True)
class PublishedScore:
    source: str
    table: str
    data: str
    arm: str
    shots: str
    metric: str
    value: float

    def same_task(self, cell: SweepCell) -> bool:
        """The same data set and number of shots. A cell that reads no shots is trained on none."""
        shots = cell.value("shots")
        is_same = self.data == _preset(cell) and not (cell.further or cell.data.target.name != "classes")
        return is_same and self.shots in ("", "0" if shots is None else show(shots))

    def same_arm(self, cell: SweepCell) -> bool:
        method = cell.value("method")
        if self.table not in _METHODS_OF_TABLE:
            return bool(self.arm == method)
        if method not in _METHODS_OF_TABLE[self.table]:
            return False
        name, _, value = self.arm.partition("=")
        if not value:
            return Path(show(cell.value("encoder"))).name.startswith(f"{self.arm}-")
        terms = set(value.replace("nothing", "none").split("+"))
        return terms == set(show(cell.value(name)).split("+"))


@cache
def figures() -> tuple[PublishedScore, ...]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return tuple(PublishedScore(*row[:-1], float(row[-1])) for row in rows)  # type: ignore[call-arg, arg-type]


def match(sweep: Sweep, metric: str) -> dict[int, PublishedScore]:
    """By cell, from the table that its study names as `paper`, or else the one that fits the study best."""
    matched: dict[int, PublishedScore] = {}
    for source in sweep.sources:
        named = source.manifest.study.get("paper")
        cells = {position: cell for position, cell in enumerate(sweep.cells) if cell.results is source}
        by_table: dict[str, dict[int, PublishedScore]] = {}
        for figure in figures():
            if figure.metric in (metric, metric + CHANGE) and (named is None or str(named) == figure.table):
                for position, cell in cells.items():
                    if figure.same_task(cell) and figure.same_arm(cell):
                        by_table.setdefault(figure.table, {})[position] = figure
        matched |= max(by_table.values(), key=lambda found: len(set(found.values())), default={})
    return matched


def best_figures(sweep: Sweep, cells: Sequence[int], metric: str) -> list[PublishedScore]:
    """The best published score for each data set and number of shots, by any method."""
    best = max if metric_of(metric).maximize else min
    found = []
    for group in sweep.groups(cells):
        rivals = [
            f for f in figures() if f.metric == metric and f.shots and f.same_task(sweep.cells[group[0]])
        ]
        if rivals:
            found.append(best(rivals, key=lambda figure: figure.value))
    return list(dict.fromkeys(found))


def _preset(cell: SweepCell) -> str:
    study, name = cell.results.manifest.study, cell.info.dataset
    entry = (study.get("datasets") or {}).get(name) or study.get("data")
    return str(entry.get("preset") or name) if isinstance(entry, dict) else name
