"""What limits a cell's answer, as far as the plan knows. The manifest stores these sentences with the cell.

A sentence does not name its cell, so that cells which share a limit can be named together.
"""

from collections.abc import Iterator, Sequence

import numpy as np

import data_prep
from models.settings.in_context import examples_that_fit, opening
from models.settings.keywords import SEEDS, keywords
from models.settings.paths import MOST_BYTES, MOST_FILES
from search.deciding.finals import ScoredRows
from search.planning.cells import Cell
from search.planning.lengths import Lengths
from search.planning.rows import RowSource
from search.study import Study

_MOST_CLASSES = 10
_NO_ROWS = (
    "A function's intervals and verdicts count seeds and tunings alone: episweep does not see its test rows, "
    "so it cannot count their luck."
)


class Limits:
    """Of the cells of one data set. `cells` are all the study's."""

    def __init__(
        self, study: Study, sources: Sequence[RowSource], lengths: Lengths, cells: Sequence[Cell]
    ) -> None:
        folds = [source.dataset for source in sources]
        self._study, self._folds, self._labels = study, folds, sources[0].labels
        self._lengths = {"texts": lengths}
        self._lengths |= {f"texts of {name}": Lengths([split]) for name, split in folds[0].tests.items()}
        self._tuned = list(
            dict.fromkeys([*study.tune, *(n for cell in cells for n in cell.space.dimensions)])
        )
        self._short: dict[int, dict[str, int]] = {}

    def of(self, cell: Cell) -> list[str]:
        if not self._study.has_data:
            return list(
                dict.fromkeys([_NO_ROWS, *_untested(cell), *self._tuning(cell), *_huge_folders(cell)])
            )
        found = [
            *(sentence for fold in self._folds for sentence in fold.limits),
            *self._few_draws(cell),
            *self._short_classes(cell),
            *self._cut_texts(cell),
            *self._full_prompts(cell),
            *self._tuning(cell),
            *_fixed_seeds(cell),
            *_huge_folders(cell),
        ]
        return list(dict.fromkeys(found))

    def _few_draws(self, cell: Cell) -> Iterator[str]:
        tested = [fold.test or fold.validation for fold in self._folds]
        if any(split.groups is not None and not np.ptp(split.groups) for split in tested):
            yield "A test split or fold is all one row or `group`, which leaves no verdict: it needs two."
        rows = ScoredRows("", len(tested), sum(map(len, tested)), len(self._folds[0].train))
        if rows.training_luck > 1 and any(setup.shots for setup in cell.probes):
            yield (
                f"With just {rows.pool:,} training rows, their luck widens the intervals more than the test "
                "rows' does. `folds` would train on the test rows too."
            )

    def _short_classes(self, cell: Cell) -> Iterator[str]:
        shots = max((setup.shots for setup in cell.probes if isinstance(setup.shots, int)), default=0)
        if shots not in self._short:
            found = [each for fold in self._folds for each in data_prep.short_classes(fold, shots)]
            # Of a class's counts in the folds, the lowest comes last, and stays.
            self._short[shots] = dict(sorted(found, key=lambda each: -each[1]))
        if short := sorted(self._short[shots].items(), key=lambda each: each[1]):
            listed = ", ".join(f"{label} ({rows})" for label, rows in short[:_MOST_CLASSES])
            more = f" and {len(short) - _MOST_CLASSES} more" * (len(short) > _MOST_CLASSES)
            what = "Parts of the range" if self._folds[0].reading.target == "number" else "Classes"
            yield f"{what} with fewer rows than {shots} shots give all: {listed}{more}."

    def _cut_texts(self, cell: Cell) -> Iterator[str]:
        readings = [
            (setup.config.room, recipe.encoder, recipe.max_length)
            for setup in cell.probes
            for recipe in setup.config.inputs[:1]
        ]
        readings += [
            (config.settings.max_length, config.llm, config.settings.max_length)
            for config in (setup.config for setup in cell.probes)
            if config.llm
        ]
        for what, lengths in self._lengths.items() if readings else ():
            counts = {reading: lengths.count_over(*reading[:2]) for reading in readings}
            (_, encoder, max_length), count = max(counts.items(), key=lambda each: each[1])
            if not count:
                continue
            about = "About " * lengths.is_estimate(encoder)
            about = "Up to " + about.lower() if len(set(counts.values())) > 1 else about
            share = f"{count / len(lengths):.0%}" if 100 * count >= len(lengths) else "under 1%"
            yield (
                f"{about}{count:,} of {len(lengths):,} {what} ({share}) {'is' if count == 1 else 'are'} "
                f"cut at the end to fit max_length: {max_length}."
            )

    def _full_prompts(self, cell: Cell) -> Iterator[str]:
        for config, shots in ((setup.config, setup.shots) for setup in cell.probes):
            if config.llm is None:
                continue
            prompt = f"A prompt of {config.values['prompt_tokens']:,} tokens"
            if not opening(config, self._labels).lists_classes:
                yield f"{prompt} has no room to list the classes, so only examples can name them."
            tokens = self._lengths["texts"].mean(config.settings.max_length, config.llm)
            rows = shots * len(self._labels.names) if isinstance(shots, int) else len(self._folds[0].train)
            fitting = examples_that_fit(config, self._labels, tokens)
            if fitting < min(config.values["examples"], rows):
                yield f"{prompt} has room for about {fitting} examples, so the farther ones are left out."

    def _tuning(self, cell: Cell) -> Iterator[str]:
        study = self._study
        tuned_on = [study.search.tune_on] if study.search.tune_on else list(study.metrics)
        if cell.space.dimensions and tuned_on in (["nll"], ["joint_nll"]):
            yield (
                f"Tuned on {tuned_on[0]}, which can prefer a model that has hardly learnt. "
                "`search.tune_on` names another score."
            )
        if cell.space.dimensions or not self._tuned:
            return
        config = cell.probes[0].config
        own = [each.name for each in config.method.settings if config.source and each.name != "encoder"]
        yield (
            f"Not tuned, since no tuned setting ({', '.join(self._tuned)}) applies to it: "
            "a tuned cell may lead it by tuning alone."
            + f" Its own settings, which can be tuned, are {', '.join(own)}."
            * bool(own)
        )


def _untested(cell: Cell) -> Iterator[str]:
    for method in (setup.config.method for setup in cell.probes if cell.space.dimensions):
        if "final" not in method.asks:
            yield (
                f"{method.name} does not declare `final`, so it is tested on what it was tuned on, which "
                "flatters its scores."
            )


def _fixed_seeds(cell: Cell) -> Iterator[str]:
    for config in (
        setup.config for setup in cell.probes if setup.config.source and setup.config.method.whole
    ):
        for keyword in (
            keyword for keyword in SEEDS if keyword in config.values and keyword in keywords(config.model)
        ):
            yield (
                f"{config.method.name} has a default for `{keyword}`, so seeds change its rows but not that. "
                f"With `{keyword}=None` in its constructor, it gets each trial's seed."
            )


def _huge_folders(cell: Cell) -> Iterator[str]:
    for path in (path for setup in cell.probes for path in setup.config.paths if not path.revision):
        yield (
            f"The folder {path.name} has over {MOST_FILES:,} files or {MOST_BYTES / 1e9:g} GB, so it is "
            "neither hashed nor sent to other machines: results from before an edit there are reused."
        )
