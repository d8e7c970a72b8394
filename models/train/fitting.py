"""Fits trials of one shape: the head's first fit, the epochs, the class frequencies, then the temperature."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.methods.on_prototypes import OnPrototypes
from models.metrics.declared import TUNABLE
from models.runtime import sent
from models.settings.config import Config
from models.train.calibration import fit_temperature, frequency_shift
from models.train.evaluation import OF_LOGITS
from models.train.features import Features
from models.train.loop import run_epochs
from models.train.member import Member, SharedInputs, Stage
from models.train.model import Classifier
from models.train.parts import alike
from models.train.reports import Pruned, end_epoch, reported
from models.train.scoring import evaluations, score
from models.train.stack import Stack
from models.train.whole import WholeModel
from models.types import TrialSpec


def fit(trials: Sequence[TrialSpec], device: torch.device) -> list[Member]:
    """One that diverges has its `error` set, and the others go on."""
    shared: SharedInputs = {}
    members = [Member(trial, device, shared) for trial in trials]
    config, settings = members[0].config, members[0].config.settings
    base = config.traits.base if isinstance(config, Config) else "none"
    if isinstance(members[0].model, WholeModel):
        _fit_whole(members[0], members[0].model)
    elif base == "prototype":
        for member in members:
            member.solve()
    elif config.method.fit == "exact" and (settings.head_first or not settings.epochs):
        for some in _stackable(members):
            _fit_exactly(some)

    stages = [Stage.HEAD] * bool(settings.head_epochs) + [Stage.EPOCHS] * bool(settings.epochs)
    for stage in reversed(stages) if base == "contrastive" else stages:
        contrasts = base == "contrastive" and stage == Stage.EPOCHS
        for member in members:
            member.begin(stage)
            if isinstance(member.model.head, OnPrototypes):
                member.model.head.is_ready = not contrasts
        while waiting := [member for member in members if member.has_epochs_left]:
            # Contrast calls no head, so it needs none alike.
            some = waiting if contrasts else _stackable(waiting)[0]
            for member in some:
                member.outcome.fused = max(member.outcome.fused, len(some))
            run_epochs(some)
            for member in some:
                if not member.has_epochs_left:
                    member.leave(others_stay=any(other.has_epochs_left for other in some))

    calibration = members[0].model.calibration
    if "shift" in calibration:
        _estimate_frequencies(members)
    if "temperature" in calibration:
        _fit_temperatures(members)
    has_changed = calibration.keys() & OF_LOGITS or (base == "contrastive" and settings.head_epochs)
    score([member for member in members if has_changed or not member.outcome.validation], "validation")
    return members


def _fit_whole(member: Member, model: WholeModel) -> None:
    """Its reports are scored on the validation rows, unless they bring built-in metrics themselves."""

    def report(*given: Mapping[str, Any], **named: Any) -> None:
        found = reported(given, named)
        scores = {name: found.pop(name) for name in TUNABLE if name in found}
        member.forget_answers()
        if not scores and model.can_answer:
            score([member], "validation")
        end_epoch(member.outcome, member.trial.hooks, scores or member.outcome.validation, found)

    with suppress(Pruned):
        model.fit(member.trial.task, report)
    if not member.outcome.pruned:
        member.forget_answers()


def _stackable(members: Sequence[Member]) -> list[list[Member]]:
    return [[members[place] for place in places] for places in alike([member.model for member in members])]


@torch.no_grad()
def _fit_exactly(members: Sequence[Member]) -> None:
    def fit_head(model: Classifier, x: Tensor, labels: Tensor) -> tuple[Tensor]:
        model.head.fit(x, labels)
        return (labels,)  # vmap needs a result.

    stack = Stack([member.model for member in members])
    stack.share_memory()
    [labels] = sent([np.stack([member.train_labels for member in members])], stack.device)
    x = Features([member.sample.train for member in members]).read()
    stack.call(fit_head, [member.stream(Stage.HEAD) for member in members], x, labels)


def _estimate_frequencies(members: Sequence[Member]) -> None:
    for some, evaluation in evaluations(members, "pool"):
        for member, found in zip(some, evaluation.predict(doubts=False), strict=True):
            labels, model = torch.tensor(member.parts["train"].labels), member.model
            assert isinstance(model, Classifier)
            if model.config.settings.class_weight == "balanced" or model.config.traits.has_prototypes:
                labels = labels.unique()  # The model has seen its classes as equally frequent.
            model.calibration["shift"] = frequency_shift(torch.tensor(found.probabilities), labels)


def _fit_temperatures(members: Sequence[Member]) -> None:
    for some, evaluation in evaluations(members, "validation"):
        for member, logits in zip(some, evaluation.all_logits(), strict=True):
            rows = member.parts["validation"]
            weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights
            given = (sent([each], logits.device)[0] for each in (rows.labels, weights))
            temperature = fit_temperature(*member.config.target.as_choices(logits, *given))
            member.model.calibration["temperature"] = temperature.cpu()
