"""Refuses a study whose data cannot give a metric, or the label words, that it asks for."""

from collections.abc import Sequence

import numpy as np

from data_prep.names import listed
from data_prep.types import Dataset
from models.errors import ModelError
from models.metrics.declared import METRICS, TUNABLE
from models.settings.config import Config
from models.settings.in_context import opening
from search.errors import StudyError
from search.planning.cells import Cell
from search.planning.rows import RowSource
from search.study import Study

_METRIC = "ood_auroc"


def check_metrics(study: Study, name: str, source: RowSource, cells: Sequence[Cell]) -> None:
    """Those that choose must suit the labels. One under `report` may be for another of the data sets."""
    selected = [setup.config.settings.select_metric for cell in cells for setup in cell.probes]
    target, where = source.target, _place(study, name)
    for metric in [*study.validation_scores, *selected, *[*study.report] * (len(study.datasets) == 1)]:
        if not target.has(metric):
            needed = "ordinal" + " or number" * (not METRICS[metric].needs_classes)
            raise StudyError(
                f"{metric} cannot be measured, since the labels of {where} are {target.wording}. Use "
                f"{', '.join(own for own in TUNABLE if target.has(own) and own != _METRIC)}"
                + f"; or set {where}.target to {needed}" * METRICS[metric].needs_order
                + ". Numbers and unordered classes share no built-in metric, so each needs a study of its own"
                * (len(study.datasets) > 1)
            )
    if study.own_metrics:
        _try_own_metrics(study, source)


def _try_own_metrics(study: Study, source: RowSource) -> None:
    """On the validation rows' labels with made-up answers, before anything is trained."""
    labels, random = source.dataset.validation.labels, np.random.default_rng(0)
    if source.target.has_classes:
        shares = random.dirichlet(np.ones(len(source.labels.names)), len(labels)).astype(np.float32)
        rows, answers = source.target.scored(labels, shares), f"probabilities of shape {shares.shape}"
    else:
        rows = source.target.scored(labels, np.empty((len(labels), 0)), None, random.permutation(labels))
        answers = "as many predicted numbers"
    for metric in study.own_metrics.values():
        try:
            metric(rows)
        except ModelError as error:
            given = f"labels of shape {labels.shape} and {answers}"
            raise StudyError(f"{str(error).rstrip('.')}. It was tried on {given}") from None


def check_label_words(study: Study, name: str, dataset: Dataset, cells: Sequence[Cell]) -> None:
    """A method that read ids as words would seem worse than it is."""
    for config in (setup.config for cell in cells for setup in cell.probes):
        reader, ids = f"method {config.settings.method}", dataset.ids
        if not isinstance(config, Config):
            # To a language model, a rating means itself.
            ids = ids if config.llm and config.target.name != "ordinal" else ()
        elif config.traits.has_prototypes and config.settings.name_weight:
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


def check_prompts(source: RowSource, cells: Sequence[Cell]) -> None:
    """A language model needs room for a text, and a name of its own for each class."""
    try:
        for config in (setup.config for cell in cells for setup in cell.probes if setup.config.llm):
            opening(config, source.labels)
    except ModelError as error:
        raise StudyError(str(error)) from None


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
