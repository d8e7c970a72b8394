"""A study with its data read and its cells checked: all that is known before any trial runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import lcm

import data_prep
from data_prep.types import Dataset
from models.encoders.description import Encoder
from models.settings.declaration import OF_TARGETS, PAIRED
from models.settings.paths import NamedPath
from search.deciding.baselines import own_baselines
from search.deciding.rule import looks
from search.errors import StudyError
from search.hashing import canonical, digest
from search.planning.cells import Cell, check_size, expand, reruns
from search.planning.lengths import Lengths
from search.planning.limits import Limits
from search.planning.rows import NO_DATA, RowSource
from search.planning.scorable import check_label_words, check_metrics, check_prompts, check_unknown_rows
from search.planning.trials import HALF_PRECISIONS, USUAL, Hardware, Setup, Trial, make_trial
from search.store import schema
from search.store.manifest import (
    CellInfo,
    DatasetInfo,
    Decide,
    Manifest,
    OwnMetricInfo,
    Stage,
    TestInfo,
    installed_versions,
)
from search.study import Study

EDITION = 3
"""It rises when a study's trials get other ids, or its rounds another rule, for no change in the study."""


@dataclass(frozen=True)
class Design:
    study: Study
    sources: Mapping[str, Sequence[RowSource]]
    """For each data set, one for each fold."""
    lengths: Mapping[str, Lengths]
    cells: Sequence[Cell]
    repeats: int
    """Under `decide`, the most that a cell may get."""
    hardware: Hardware
    present: Hardware | None = None
    """The machines that are there now, where `hardware` is that of an earlier run."""

    @classmethod
    def of(cls, study: Study, gpu: bool = False, half: str | None = USUAL) -> "Design":
        check_size(study, study.decide.most if study.decide else study.search.repeats)
        sources = {
            name: [
                RowSource(fold)
                for fold in (data_prep.load(entry.spec, study.base) if entry.spec else [NO_DATA])
            ]
            for name, entry in study.datasets.items()
        }
        # Each fold is tuned apart, since its test rows are the others' training rows.
        repeats = study.search.repeats * lcm(*map(len, sources.values()))
        repeats = study.decide.most if study.decide else repeats
        check_size(study, repeats)
        lengths = {name: Lengths.of(folds[0].dataset) for name, folds in sources.items()}
        design = cls(study, sources, lengths, [], repeats, Hardware.of(gpu, half))._expanded()
        design._check_decide()
        for name, folds in sources.items() if study.has_data else ():
            cells = [cell for cell in design.cells if cell.dataset == name]
            check_label_words(study, name, folds[0].dataset, cells)
            check_prompts(folds[0], cells)
            check_unknown_rows(study, name, folds, cells)
            check_metrics(study, name, folds[0], cells)
        if "test" in study.axes and any(folds[0].dataset.tests for folds in sources.values()):
            raise StudyError(
                "further test sets make the axis `test`, so no compared setting can have that name"
            )
        return design

    def _check_decide(self) -> None:
        if self.decide is None:
            return
        folds = max(map(len, self.sources.values()))
        if self.decide.most < (fewest := self.decide.fewest * folds):
            causes = ["search.repeats"] * (self.decide.fewest > 1) + [f"the {folds} folds"] * (folds > 1)
            raise StudyError(
                f"decide.most is {self.decide.most}, but every cell has at least {fewest} repeats, "
                f"because of {' and '.join(causes)}"
            )
        if not self.comparisons:
            raise StudyError(
                "decide: no cell has a baseline to be compared with. List some values under `compare` or "
                "`variants`, or remove `decide`"
            )

    @cached_property
    def decide(self) -> Decide | None:
        spec, fewest = self.study.decide, self.study.search.repeats
        return None if spec is None else Decide(margin=spec.margin, most=spec.most, fewest=fewest)

    @cached_property
    def comparisons(self) -> dict[int, int]:
        """What `decide` must settle: the position of each cell's baseline. Empty without it."""
        study = self.study
        return own_baselines(self.cell_infos, study.axes, study.baseline) if self.decide else {}

    def first_round(self, cell: Cell) -> int:
        """The repeats that the cell gets whatever the scores are."""
        return looks(self.decide, len(self.sources[cell.dataset]))[0] if self.decide else self.repeats

    def last_round(self, cell: Cell) -> int:
        return looks(self.decide, len(self.sources[cell.dataset]))[-1] if self.decide else self.repeats

    def tuning_trials(self, cell: Cell) -> int:
        """In one repeat, with all their seeds and reruns."""
        return cell.budget * self.study.search.seeds + reruns(self.study, cell.budget)

    def on(self, hardware: Hardware) -> "Design":
        """The same study for other hardware, which decides what `auto` means for the precisions."""
        return self if hardware == self.hardware else replace(self, hardware=hardware)._expanded()

    def continuing(self, previous: Manifest | None) -> "Design":
        """The same study, with `auto` meaning what it meant in the output's last run.

        Otherwise a move to another kind of card or CPU would change the ids, and train everything again.
        """
        earlier = {canonical(cell.settings) for cell in previous.cells} if previous else set()

        def known(design: "Design") -> int:
            return sum(canonical(cell.settings) in earlier for cell in design.cells)

        if not earlier or known(self) == len(self.cells):
            return self
        gpu = self.hardware.gpu
        others = [Hardware(gpu, half) for half in HALF_PRECISIONS] + [Hardware(gpu, "bf16", True)] * gpu
        best = max([self, *map(self.on, others)], key=known)
        return best if best is self else replace(best, present=self.hardware)

    def _expanded(self) -> "Design":
        presets = {name: _settings_of(folds[0].dataset) for name, folds in self.sources.items()}
        return replace(self, cells=expand(self.study, presets, self.lengths, self.hardware))

    def trial(self, cell: Cell, setup: Setup, stage: Stage, repeat: int, seed: int) -> Trial:
        folds = self.sources[cell.dataset]
        return make_trial(setup, folds[repeat % len(folds)], stage, repeat, seed)

    @property
    def setups(self) -> list[Setup]:
        return [setup for cell in self.cells for setup in cell.probes]

    @property
    def encoders(self) -> set[Encoder]:
        return {encoder for setup in self.setups for encoder in setup.config.encoders}

    @property
    def paths(self) -> list[NamedPath]:
        return list(dict.fromkeys(path for setup in self.setups for path in setup.config.paths))

    def first_final(self, cell: Cell, setup: Setup) -> Trial:
        """A trial that stands for the cell's others in estimates."""
        return self.trial(cell, setup, "final", 0, self.study.seeds[0])

    @cached_property
    def _limits(self) -> dict[str, Limits]:
        return {
            name: Limits(self.study, folds, self.lengths[name], self.cells)
            for name, folds in self.sources.items()
        }

    def manifest(self) -> Manifest:
        """The study's manifest, with no slots yet."""
        study = self.study
        configs = [setup.config for setup in self.setups]
        encoders = {own.values[setting]: each for own in configs for setting, each in own.pretrained.items()}
        return Manifest(
            format=schema.FORMAT,
            edition=EDITION,
            name=study.name,
            state="running",
            digest=self._digest(),
            study=dict(study.raw),
            base=str(study.base),
            metrics=list(study.metrics),
            report=list(study.report),
            axes={axis: list(values) for axis, values in study.axes.items()},
            baseline=dict(study.baseline),
            datasets=self.dataset_infos,
            cells=self.cell_infos,
            seeds=list(study.seeds),
            repeats=max(map(self.first_round, self.cells)),
            decide=self.decide,
            tuning_seeds=study.search.seeds if study.search.finalists else None,
            tuned_on=study.search.tune_on,
            versions=installed_versions() | {name: encoder.revision for name, encoder in encoders.items()},
            folder_encoders=sorted(name for name, encoder in encoders.items() if encoder.folder),
            named_paths={path.name: path.revision for path in self.paths},
            whole_models=sorted({config.settings.method for config in configs if config.method.whole}),
            own_metrics={
                key: OwnMetricInfo(name=own.name, source=asdict(own.source))
                for key, own in study.own_metrics.items()
            },
            sources={config.settings.method: asdict(config.source) for config in configs if config.source},
        )

    @cached_property
    def dataset_infos(self) -> dict[str, DatasetInfo]:
        return {name: self._dataset_info(name) for name in self.sources}

    @cached_property
    def cell_infos(self) -> list[CellInfo]:
        return [
            CellInfo(
                dataset=cell.dataset,
                axes=dict(cell.axes),
                also={axis: list(values) for axis, values in cell.also.items()},
                settings=cell.settings,
                space={name: each.as_json() for name, each in cell.space.dimensions.items()},
                tuned_by=cell.tuned_by,
                tuning_trials=cell.budget,
                reruns=reruns(self.study, cell.budget),
                repeats=self.first_round(cell) if self.decide else None,
                limits=self._limits[cell.dataset].of(cell),
                length_limit=cell.length_limit,
            )
            for cell in self.cells
        ]

    def _digest(self) -> str:
        rows = {
            name: [(fold.labels_digest, fold.digests()) for fold in folds]
            for name, folds in self.sources.items()
        }
        cells = [(cell.dataset, cell.key, cell.budget, cell.tuned_by) for cell in self.cells]
        study = self.study
        search = study.search.model_dump(exclude={"time", "gpu_hours", "timeout", "checkpoint_every"})
        deciding = [self.decide.margin, list(self.comparisons.items())] if self.decide else []
        return digest(EDITION, rows, cells, search, study.seeds, study.metrics, self.repeats, *deciding)

    def _dataset_info(self, name: str) -> DatasetInfo:
        dataset = self.sources[name][0].dataset
        splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
        splits |= {"unknown_validation": dataset.unknown_validation, "unknown_test": dataset.unknown_test}
        return DatasetInfo(
            labels=self.sources[name][0].labels,
            clean=self.study.has_data and self.study.data_specs[name].clean,
            reading=dataset.reading,
            rows={part: len(split) for part, split in splits.items() if split is not None},
            fingerprint=dataset.fingerprint,
            scored_on="validation" if dataset.test is None else "test",
            folds=len(self.sources[name]),
            notes=list(dataset.notes),
            tests={
                test: TestInfo(part=part, rows=len(dataset.tests[test]))
                for test, part in self.sources[name][0].further_parts.items()
            },
        )


def _settings_of(dataset: Dataset) -> dict[str, object]:
    """What its preset suggests, and what kind of task it is."""
    facts = {
        PAIRED: dataset.reading.is_paired,
        **{fact: name == dataset.reading.target for name, fact in OF_TARGETS.items()},
    }
    return {**dataset.settings, **{fact: True for fact, holds in facts.items() if holds}}
