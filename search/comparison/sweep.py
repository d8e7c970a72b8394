"""The cells of one or several output folders, and their final scores as arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.storage import Folder
from search.comparison.values import NOT_READ, Spell, describe, resolve, show
from search.comparison.wording import Names
from search.deciding.baselines import GROUP_AXES, LABEL_BUDGETS, Placed, placed_axes
from search.deciding.finals import Floats, mean_of
from search.errors import StudyError
from search.store.manifest import CellInfo, DatasetInfo, TestInfo
from search.store.predictions import Answers
from search.store.records import read_trial_files
from search.store.results import Results
from search.store.schema import predictions_file

OutputFolder = str | Path | Folder | Results
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """The groups and their members keep the order of `items`."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(frozen=True, eq=False)
class SweepCell:
    """A cell of some folder, placed on the axes of the whole table."""

    results: Results
    info: CellInfo
    dataset: str
    axes: dict[str, Any]
    tuner: int
    """The position, in the sweep, of the cell whose tuning trials it uses: often its own."""
    origin: int
    """Its own position. On a further test set, that of the cell whose models were scored there."""
    further: TestInfo | None = None

    def value(self, name: str) -> Any:
        """Its value of an axis or a fixed setting."""
        found = self.axes.get(name)
        return self.info.settings.get(name) if found is None else found

    @cached_property
    def placed(self) -> Placed:
        return Placed(self.dataset, self.axes, self.info.also)

    @property
    def part(self) -> str:
        """The test rows that it is scored on, as records know them."""
        return self.further.part if self.further else "test"

    @cached_property
    def data(self) -> DatasetInfo:
        own = self.results.manifest.datasets[self.info.dataset]
        if self.further is None:
            return own
        # Every fold is scored on the same rows there.
        return own.model_copy(
            update={"rows": own.rows | {"test": self.further.rows}, "scored_on": "test", "folds": 1}
        )

    @property
    def planned(self) -> int:
        return len(self.results.manifest.seeds) * self.results.manifest.repeats_of(self.info)

    @cached_property
    def group(self) -> tuple[str, ...]:
        """Its data set and the labels that it saw."""
        return (self.dataset, *(show(self.value(name)) for name in LABEL_BUDGETS))


class Sweep:
    """Arrays of final trials have the shape [cells, repeats, seeds], so equal positions are paired.

    Each cell stands once more for each further test set, after all the others, with copies of its finals.
    """

    def __init__(
        self,
        out: OutputFolder | Sequence[OutputFolder],
        further: bool = True,
        names: Mapping[str, str] | None = None,
    ) -> None:
        sources = [out] if isinstance(out, OutputFolder) else list(out)
        if not sources:
            raise StudyError("name at least one output folder")
        self.sources = [source if isinstance(source, Results) else Results(source) for source in sources]
        self.manifests = [source.manifest for source in self.sources]
        self.name = ", ".join(dict.fromkeys(manifest.name for manifest in self.manifests))
        self.objectives = self.manifests[0].metrics
        self.tuned_on = self.manifests[0].tuned_on or self.objectives[0]
        self.axes, self.cells = _merge(self.sources)
        self.trials = pa.concat_tables(source.trials for source in self.sources)
        starts = np.cumsum([0, *(len(manifest.cells) for manifest in self.manifests)])[:-1]
        offsets = np.repeat(starts, [len(manifest.slots) for manifest in self.manifests])
        self.cell_of: NDArray[np.int64] = self.column("cell") + offsets
        """The position of each trial's cell."""
        self.own_cells = len(self.cells)
        """How many cells the studies have themselves."""
        self.metric_names = {key: name for each in self.manifests for key, name in each.metric_names.items()}
        self.has_data = any(each.has_data for each in self.manifests)
        self._further: list[tuple[Results, str, NDArray[np.intp]]] = []
        if further:
            self._add_further_tests()
        self.by_repeat = np.array([cell.results.manifest.repeats > 1 for cell in self.cells], bool)
        self.finals = self._place_finals()
        """The row in `trials` of each ok final trial, or -1."""
        self.runs: NDArray[np.int64] = (self.finals >= 0).sum(axis=(1, 2))
        self.is_sequential = any(manifest.decide for manifest in self.manifests)
        """Some study's scores decided how many repeats it ran."""
        self._scores: dict[tuple[str, str], Floats] = {}
        self.names = Names(self.axes, names or {})

    def _add_further_tests(self) -> None:
        if not any(cell.data.tests for cell in self.cells):
            return
        self.axes = (
            {name: self.axes[name] for name in self.axes if name == "dataset"} | {"test": []} | self.axes
        )
        own = [
            replace(cell, axes=dict.fromkeys(self.axes) | cell.axes | {"test": cell.data.scored_on})
            for cell in self.cells
        ]
        self.cells, tables, owners = list(own), [self.trials], [self.cell_of]
        is_final, start = self.having(stage="final", status="ok"), 0
        parts: dict[tuple[str, str], str] = {}
        for source in self.sources:
            end = start + len(source.trials)
            copies: dict[tuple[str, str], dict[int, int]] = {}
            for cell in (cell for cell in own if cell.results is source):
                for name, test in cell.data.tests.items():
                    # Two folders may give one name to other rows.
                    is_taken = parts.setdefault((cell.dataset, name), test.part) != test.part
                    name += f" ({cell.axes.get('study')})" * is_taken
                    copies.setdefault((name, test.part), {})[cell.origin] = len(self.cells)
                    axes = cell.axes | {"test": name}
                    self.cells.append(
                        replace(cell, dataset=f"{cell.dataset}, {name}", axes=axes, further=test)
                    )
            for (_, part), copy_of in copies.items():
                rows = np.flatnonzero((is_final & np.isin(self.cell_of, list(copy_of)))[start:end])
                self._further.append((source, part, rows))
                tables.append(source.trials.take(rows))
                owners.append(np.array([copy_of[cell] for cell in self.cell_of[start + rows]], np.int64))
            start = end
        self.trials, self.cell_of = pa.concat_tables(tables), np.concatenate(owners)
        self.axes["test"] = list(dict.fromkeys(cell.axes["test"] for cell in self.cells))

    def margin(self, metric: str) -> float:
        """Within which a difference is `equivalent`. It is 0 for a metric that no study decides."""
        stated = (each.decide.margin for each in self.manifests if each.decide and each.metrics[0] == metric)
        return min(stated, default=0.0)

    def column(self, name: str) -> NDArray[Any]:
        return np.asarray(self.trials[name].to_numpy())

    def having(self, **values: str) -> NDArray[np.bool_]:
        """Which trials have these values, such as `stage="tune"`."""
        tests = [pc.equal(self.trials[name], value).to_numpy() for name, value in values.items()]
        return np.asarray(np.all(tests, axis=0))

    @cached_property
    def is_rerun(self) -> NDArray[np.bool_]:
        """Which trials are a finalist's further ones."""
        first = np.array([cell.results.manifest.tuning_seeds or np.inf for cell in self.cells])
        return np.asarray(self.having(stage="tune") & (self.column("seed") >= first[self.cell_of]))

    def count(self, **values: str) -> NDArray[np.intp]:
        """For each cell, the number of its trials that have these values."""
        counts = np.bincount(self.cell_of[self.having(**values)], minlength=len(self.cells))
        return counts[[cell.origin for cell in self.cells]]

    def trial_scores(self, split: str, metric: str) -> Floats:
        """A score for each row of `trials`; NaN where it is missing or not finite."""
        if (split, metric) not in self._scores:
            parts = [source.scores(split, metric).to_numpy() for source in self.sources]
            for source, part, rows in self._further:
                parts.append(source.scores(part if split == "test" else split, metric).to_numpy()[rows])
            found = np.concatenate(parts)
            self._scores[split, metric] = np.where(np.isfinite(found), found, np.nan)
        return self._scores[split, metric]

    def at_finals(self, values: NDArray[Any]) -> Floats:
        """A value for each row of `trials`, laid out as [cells, repeats, seeds]."""
        return np.append(values.astype(float), np.nan)[self.finals]

    def scores(self, split: str, metric: str) -> Floats:
        return self.at_finals(self.trial_scores(split, metric))

    def cell_means(self, values: NDArray[Any]) -> Floats:
        """The mean over each cell's ok final trials."""
        placed = self.at_finals(values)
        return mean_of(placed.reshape(len(placed), placed.shape[1] * placed.shape[2]))

    def test_means(self, metric: str) -> Floats:
        return self.cell_means(self.trial_scores("test", metric))

    def on_equal_repeats(self, values: Floats, cells: Sequence[int], means: Floats) -> Floats:
        """The `means` of these cells' `values`, made fit to be ranked.

        Under `decide` a cell may have had only a few repeats, with easy or hard rows. So each is set against
        the cell that has the most, on the repeats that they share.
        """
        if not self.is_sequential:
            return means
        fullest = int(np.argmax(self.runs[list(cells)]))
        gaps = mean_of((values[list(cells)] - values[cells[fullest]]).reshape(len(cells), -1))
        return np.where(np.isnan(gaps), means, means[fullest] + gaps)

    def final_rows(self, cell: int) -> list[int]:
        """The rows in `trials` of a cell's ok final trials, in the order of their slots."""
        return sorted(int(row) for row in self.finals[cell].ravel() if row >= 0)

    def trial_id(self, row: int) -> str:
        return str(self.trials["trial_id"][row].as_py())

    def answers(self, cell: int, *columns: str) -> dict[tuple[int, int], Answers]:
        """The stored predictions of a cell's ok final trials, by the position of repeat and seed.

        `columns` are those to read beside the labels and the predictions.
        """
        results, part, finals = self.cells[cell].results, self.cells[cell].part, self.finals[cell]
        places = [(int(repeat), int(seed)) for repeat, seed in np.argwhere(finals >= 0)]
        names = [predictions_file(self.trial_id(finals[place]), part) for place in places]
        tables = read_trial_files(results.folder, names, ["label", "prediction", *columns])
        return {at: Answers.of(table) for at, table in zip(places, tables, strict=True) if table is not None}

    def matching(self, where: Mapping[str, Any]) -> list[int]:
        """The cells that pass the filters. A cell passes on an axis that it does not read."""
        allowed = {name: [None, *resolve(self.axes, name, typed)] for name, typed in where.items()}
        found = [
            position
            for position, cell in enumerate(self.cells)
            if all(any(value in allowed[name] for value in cell.placed.stands_for(name)) for name in allowed)
        ]
        if not found:
            raise StudyError(f"no cell has {describe(where)}")
        return found

    def groups(self, cells: Sequence[int]) -> list[list[int]]:
        return list(grouped(cells, lambda cell: self.cells[cell].group).values())

    def by_dataset(self, cells: Iterable[int]) -> list[list[int]]:
        return list(grouped(cells, lambda cell: self.cells[cell].dataset).values())

    def rivals(self, cells: Sequence[int]) -> dict[int, list[int]]:
        """The sets of cells that compete for the best score, each under a member that has its labels.

        A cell that does not read a budget, as a zero-shot one has no shots, competes at each of its values.
        """
        groups = grouped(cells, lambda cell: self.cells[cell].group)
        joined = {
            key: {(key[0], *rest) for rest in product(*((value, NOT_READ) for value in key[1:]))}
            for key in groups
        }
        guests = {other for key, others in joined.items() for other in others if other != key}
        return {
            group[0]: sorted(cell for other in joined[key] for cell in groups.get(other, ()))
            for key, group in groups.items()
            if key not in guests
        }

    def group_axes(self, cells: Sequence[int]) -> list[str]:
        """What their sets of rivals differ in. It may be a setting that variants fix."""
        hosts = [self.cells[cell] for cell in self.rivals(cells)]
        return [name for name in GROUP_AXES if len({show(cell.value(name)) for cell in hosts}) > 1]

    @cached_property
    def _budgets(self) -> list[str]:
        return [name for name in self.group_axes(range(len(self.cells))) if name in LABEL_BUDGETS]

    def budget(self, cell: int) -> str:
        """The labels that set a cell's group apart, such as `5 shots`. Empty when there are none."""
        words = (self.names.brief(name, self.cells[cell].value(name)) for name in self._budgets)
        return ", ".join(filter(None, words))

    def label(self, cell: int, spell: Spell = describe) -> str:
        """A cell's name: its values on the axes that vary."""
        axes = self.cells[cell].axes
        return spell({name: axes[name] for name in axes if len(self.axes[name]) > 1}) or self.name

    def _place_finals(self) -> NDArray[np.int64]:
        rows = np.flatnonzero(self.having(stage="final", status="ok"))
        seeds, seed_of = np.unique(self.column("seed")[rows], return_inverse=True)
        repeats = max(manifest.repeats for manifest in self.manifests)
        finals = np.full((len(self.cells), repeats, max(len(seeds), 1)), -1)
        finals[self.cell_of[rows], self.column("repeat")[rows], seed_of] = rows
        return finals


def _merge(sources: Sequence[Results]) -> tuple[dict[str, list[Any]], list[SweepCell]]:
    """The union of the folders' axes. Several folders add the axis `study`."""
    studies = _study_names(sources)
    datasets = _dataset_names(sources, studies)
    axes: dict[str, list[Any]] = {}
    if len({name for names in datasets for name in names.values()}) > 1:
        axes["dataset"] = []
    if len(sources) > 1:
        axes["study"] = []
    for source in sources:
        for name, values in source.manifest.axes.items():
            axes.setdefault(name, []).extend(values if name != "dataset" else [])
    cells: list[SweepCell] = []
    for source, study, names in zip(sources, studies, datasets, strict=True):
        start = len(cells)
        for position, info in enumerate(source.manifest.cells):
            own = placed_axes(info, source.manifest.axes)
            known = {**info.settings, **own, "study": study, "dataset": names[info.dataset]}
            tuner = start + (position if info.tuned_by is None else info.tuned_by)
            placed = {name: known.get(name) for name in axes}
            cells.append(SweepCell(source, info, known["dataset"], placed, tuner, origin=len(cells)))
    for name, values in axes.items():
        seen = [*values, *(cell.axes[name] for cell in cells)]
        axes[name] = list({show(value): value for value in seen if value is not None}.values())
    return axes, cells


def _study_names(sources: Sequence[Results]) -> list[str]:
    """The first kind of name that tells the folders apart."""
    places = [source.folder.location.rstrip("/") for source in sources]
    for names in ([source.manifest.name for source in sources], [Path(p).name for p in places], places):
        if len(set(names)) == len(names):
            return names
    raise StudyError(f"{Counter(places).most_common(1)[0][0]} is named twice")


def _dataset_names(sources: Sequence[Results], studies: Sequence[str]) -> list[dict[str, str]]:
    """Across folders a data set is known by its rows, so that only scores on the same rows are paired."""
    known: dict[str, tuple[str, int]] = {}
    renamed = []
    for source, study in zip(sources, studies, strict=True):
        own = {name: (info.fingerprint, info.folds) for name, info in source.manifest.datasets.items()}
        # Two data sets of one folder may hold the same rows under other settings, and must stay apart.
        names = {name: name for name, rows in own.items() if known.get(name) == rows}
        for name, rows in own.items():
            same = (other for other in known if known[other] == rows and other not in names.values())
            names.setdefault(name, next(same, f"{name} ({study})" if name in known else name))
        known |= {names[name]: rows for name, rows in own.items()}
        renamed.append(names)
    return renamed
