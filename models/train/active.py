"""Active learning: grows the training rows from the pool, in rounds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from models.encoders.encoding import encode
from models.settings.whole import AnyConfig
from models.streams import Stream
from models.train.acquisition import CANDIDATES, acquisition_scores, varied
from models.train.fitting import fit
from models.train.member import Stage
from models.train.scoring import evaluations
from models.types import Hooks, Predictions, Rows, TrialSpec

_FIRST_CANDIDATES = 32
"""With no labels yet, this many times as many random rows as are wanted are clustered."""


def acquire(trials: Sequence[TrialSpec], device: torch.device) -> Sequence[TrialSpec]:
    """Trials of one shape, with acquired rows among their training rows. A small pool gives all it has."""
    settings, pool = trials[0].config.settings, trials[0].task.pool
    if pool is None or not (wanted := min(settings.acquire_labels, len(pool.labels))):
        return trials
    learners = [_Learner(trial, device) for trial in trials]
    if settings.acquire == "random":
        for learner in learners:
            learner.choose(np.arange(wanted))
    else:
        for part in np.array_split(np.arange(wanted), min(settings.acquire_rounds, wanted)):
            if part[0] or len(trials[0].task.train.labels):
                _round(learners, len(part), device)
            else:
                for learner in learners:
                    learner.choose_first(len(part), device)
    return [learner.grown() for learner in learners]


class _Learner:
    """One trial's choice of rows from its pool."""

    def __init__(self, trial: TrialSpec, device: torch.device) -> None:
        assert trial.task.pool is not None
        self._trial = trial
        self._train = _with_features(trial.config, trial.task.train, device)
        self._pool = _with_features(trial.config, trial.task.pool, device)
        # Shuffled, so that neither `random` nor a tie follows the order of the file.
        generator = Stream(device, trial.seed, Stage.ACQUIRE).numbers
        self.waiting = generator.permutation(len(self._pool.labels))
        self._seed = int(generator.integers(2**32))
        self._chosen = self.waiting[:0]

    def choose(self, places: NDArray[np.int64]) -> None:
        self._chosen = np.concatenate([self._chosen, self.waiting[places]])
        self.waiting = np.delete(self.waiting, places)

    def choose_first(self, count: int, device: torch.device) -> None:
        """With no labels there is no model to ask, so it takes typical rows from all over the pool."""
        recipe, rows = self._trial.config.inputs[0], self.waiting[: _FIRST_CANDIDATES * count]
        if recipe.key in self._pool.features:
            features = self._pool.features[recipe.key][rows]
        else:
            features = encode(recipe, [self._pool.texts[row] for row in rows.tolist()], str(device))
        self.choose(varied(features[:, : recipe.size], count, self._seed))

    def choose_by(self, answers: Predictions, count: int) -> None:
        """`answers` are on the whole pool, with `h` where the batch must be varied."""
        scores = acquisition_scores(answers, self._trial.config.settings.acquire)
        places = np.argsort(-scores[self.waiting], kind="stable")
        if answers.h is not None:
            places = places[: CANDIDATES * count]
            places = places[varied(answers.h[self.waiting[places]], count, self._seed)]
        self.choose(places[:count])

    def grown(self) -> TrialSpec:
        train, pool, chosen = self._train, self._pool, self._chosen
        rows = Rows(
            texts=[*train.texts, *(pool.texts[row] for row in chosen.tolist())],
            labels=np.concatenate([train.labels, pool.labels[chosen]]),
            features={
                key: np.concatenate([own, pool.features[key][chosen]]) for key, own in train.features.items()
            },
        )
        return replace(self._trial, task=replace(self._trial.task, train=rows, pool=pool))


def _round(learners: Sequence[_Learner], count: int, device: torch.device) -> None:
    trials = [replace(learner.grown(), hooks=Hooks()) for learner in learners]
    # The fits between rounds are never reported, so they score validation rows only to choose an epoch or
    # a temperature.
    chooses = any(trial.config.settings.select_epoch == "best" for trial in trials)
    if not chooses and trials[0].config.settings.calibrate == "none":
        nothing = Rows([], np.empty(0, np.int64))
        trials = [replace(trial, task=replace(trial.task, validation=nothing)) for trial in trials]
    learner_of = dict(zip(fit(trials, device), learners, strict=True))
    for member in learner_of:
        if member.error:
            raise member.error
    for some, evaluation in evaluations(learner_of, "pool"):
        found = evaluation.predict(keep_h=trials[0].config.settings.acquire == "diverse_margin")
        for member, answers in zip(some, found, strict=True):
            learner_of[member].choose_by(answers, count)


def _with_features(config: AnyConfig, rows: Rows, device: torch.device) -> Rows:
    features = {
        r.key: rows.features[r.key] if r.key in rows.features else encode(r, rows.texts, str(device))
        for r in config.recipes
    }
    return replace(rows, features=features)
