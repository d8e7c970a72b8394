"""Runs a study of the `Reader` as `episweep run` does, but for its workers, which take most of the time.

The plan, the rows, the schedule, the store and the table are the product's own.
"""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa

import search
from benchmarks.verdicts.reader import Reader
from cluster.storage import Folder
from data_prep.loading import load
from data_prep.spec import DataSpec
from data_prep.types import Dataset
from models.metrics.scores import FORMULAS
from search.comparison.tables import Comparison
from search.planning.design import Design
from search.planning.trials import Trial
from search.scheduling.ended import ended_from
from search.scheduling.schedule import Schedule
from search.store.manifest import write_manifest
from search.store.predictions import Answers, Sensitivity, sensitivity
from search.store.records import Record, write_records
from search.store.rescoring import Gatherer
from search.study import load_study

_KEYWORDS = ("view", "skims", "skimmed_words", "skewed", "collapse", "salt")


class Runner:
    """It remembers the rows of each file, and what equal models did on equal rows."""

    def __init__(self) -> None:
        self._data: dict[str, tuple[Dataset, ...]] = {}
        self._texts: dict[str, list[str]] = {}
        self._tested: dict[tuple[object, ...], tuple[float, Sensitivity | None]] = {}

    def run(self, study: dict[str, Any], out: Path) -> Comparison:
        with patch("data_prep.load", self._load):
            design = Design.of(load_study(study))
        schedule, records, folder = Schedule(design, {}), [], Folder(out)
        while new := schedule.take_new():
            for pending in new:
                records.append(self._record(pending.trial, design.study.metrics[0]))
                schedule.finish(pending.trial.id, ended_from(records[-1], design.study))
        write_records(folder, records)
        gatherer = Gatherer(folder)
        gatherer.add(records)
        gatherer.flush()
        write_manifest(folder, schedule.described_in(design.manifest()))
        return search.table(out)

    def _load(self, spec: DataSpec, base: Path) -> tuple[Dataset, ...]:
        if (key := f"{spec.file} {spec.default_folds}") not in self._data:
            self._data[key] = load(spec, base)
        return self._data[key]

    def _record(self, trial: Trial, metric: str) -> Record:
        values, train, test = trial.setup.values, trial.row_sets["train"], trial.row_sets["test"]
        model = Reader(**{name: values[name] for name in _KEYWORDS}, seed=trial.model_seed % 2**32)
        key = (metric, train.digest, test.digest, *vars(model).values())
        if key not in self._tested:
            for rows in (train, test):
                if rows.digest not in self._texts:
                    self._texts[rows.digest] = rows.texts()
            model.fit(self._texts[train.digest], train.split.labels[train.draw()[0]].tolist())
            predicted = model.predict_proba(self._texts[test.digest]).argmax(axis=1)
            answers = Answers(pa.table({"label": test.split.labels, "prediction": predicted}))
            formula = FORMULAS[metric]
            self._tested[key] = float(formula.of(answers.scored())), sensitivity(formula, answers)
        score, found = self._tested[key]
        return Record(
            *(trial.id, trial.stage, "ok", trial.seed, trial.repeat, json.dumps(values)),
            validation={metric: 0.0},
            test={metric: score},
            sensitivities={} if found is None else {metric: found},
        )
