"""Refuses a study whose data cannot give a metric, or the label words, that it asks for."""

from collections.abc import Sequence

import numpy as np

from data_prep.names import listed
from data_prep.types import Dataset
from models.errors import ModelError
from models.settings.config import Config
from models.targets import target_of
from search.errors import StudyError
from search.planning.cells import Cell
from search.planning.rows import RowSource
from search.study import Study

_METRIC = "ood_auroc"


def check_own_metrics(study: Study, dataset: Dataset) -> None:
    """Tries each on the validation rows' labels with made-up probabilities, before anything is trained."""
    if not study.own_metrics:
        return
    labels = dataset.validation.labels
    shares = np.random.default_rng(0).dirichlet(np.ones(len(dataset.classes)), len(labels))
    rows = target_of(labels.ndim == 2).scored(labels, shares.astype(np.float32))
    for metric in study.own_metrics.values():
        try:
            metric(rows)
        except ModelError as error:
            given = f"labels of shape {labels.shape} and probabilities of shape {shares.shape}"
            raise StudyError(f"{str(error).rstrip('.')}. It was tried on {given}") from None


def check_label_words(study: Study, name: str, dataset: Dataset, cells: Sequence[Cell]) -> None:
    """A method that read ids as words would seem worse than it is."""
    for config in (setup.config for cell in cells for setup in cell.probes):
        if not isinstance(config, Config):
            continue
        reader, ids = f"method {config.settings.method}", dataset.ids
        if config.situation.has_prototypes and config.settings.name_weight:
            reader += " with a name_weight above 0"
        elif not config.method.cloze:
            continue
        elif config.settings.prompt == "ptr":
            ids = ids or dataset.coarse_ids
        if ids:
            where = _place(study, name)
            raise StudyError(
                f"{reader} reads the labels as words, but {listed(ids)} are ids. List the classes' names, in "
                f"the ids' order, under {where}.names, or give each its words under {where}.words, as in "
                f'{{"{ids[0]}": [a word, another]}}. If a label does mean itself, state it there as its word'
            )


def _place(study: Study, name: str) -> str:
    return f"datasets.{name}" if "dataset" in study.axes else "data"


def check_unknown_rows(study: Study, name: str, folds: Sequence[RowSource], cells: Sequence[Cell]) -> None:
    """`ood_auroc` needs rows of unknown classes in each split that it is measured on."""
    selected = [setup.config.settings.select_metric for cell in cells for setup in cell.probes]
    chooses = _METRIC in (*study.validation_scores, *selected)
    # A table may report it for those of its data sets that have it.
    is_elsewhere = not study.data_specs[name].unknown and any(
        spec.unknown for spec in study.data_specs.values()
    )
    if not chooses and (_METRIC not in study.report or is_elsewhere):
        return
    where = _place(study, name)
    if not study.data_specs[name].unknown:
        raise StudyError(
            f"{_METRIC} tells unknown classes from known ones: list some labels under {where}.unknown"
        )
    if _METRIC in (*study.metrics, *study.report) and any(fold.unknown_test is None for fold in folds):
        split = "validation" if folds[0].dataset.test is None else "test"
        raise StudyError(
            f"{_METRIC} cannot be measured: the {split} split{' of some fold' * (len(folds) > 1)} has no row "
            f"of a class in {where}.unknown"
        )
    if chooses and any(fold.dataset.unknown_validation is None for fold in folds):
        raise StudyError(
            f"nothing can be chosen by {_METRIC}: the validation split has no row of a class in "
            f"{where}.unknown. List it under `report`, which reads only test rows"
        )
