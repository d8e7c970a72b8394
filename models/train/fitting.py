"""Fits models of one shape: the head's first fit, the epochs, the class frequencies, then the temperature."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from models.methods.on_prototypes import OnPrototypes
from models.settings.config import Config
from models.train.classifier import Classifier
from models.train.epochs import run_epochs
from models.train.evaluation import all_logits
from models.train.frequencies import frequency_shift
from models.train.group import Group, groups, partition
from models.train.member import Member, SharedInputs
from models.train.stepper import Stepper
from models.train.temperature import fit_temperature
from models.types import Hooks, Task, TrialSpec


def fit_all(trials: Sequence[TrialSpec], device: torch.device) -> list[Member]:
    """The trials must be of one shape. One that diverges has its `error` set, and the others go on."""
    shared: SharedInputs = {}
    members = [Member(trial, device, shared) for trial in trials]
    config = members[0].config
    now = config.situation
    if now.base == "prototype":
        for member in members:
            member.solve()
    elif config.uses_labels and (config.settings.head_first or not config.settings.epochs):
        for some in partition(members):
            (_fit_exactly if config.method.fit == "exact" else _fit_head_in_steps)(some)
    # Those whose scores are not yet known.
    unscored = members
    if now.contrasts and config.method.stacks:
        _fit_on_top_of_contrast(members)
    elif config.settings.epochs:
        unscored = run_epochs([m for m in members if m.goes_on])
    if members[0].model.shift is not None and members[0].has("pool"):
        for group in groups(members):
            _estimate_frequencies(group)
        unscored = members
    if members[0].model.temperature is not None and members[0].has("validation"):
        for group in groups(members):
            _calibrate(group)
        unscored = members
    for group in groups(member for member in unscored if member.has("validation")):
        for member, found in zip(group.members, group.evaluate("validation"), strict=True):
            member.note_validation(found)
    return members


def fit(config: Config, task: Task, seed: int, device: torch.device, hooks: Hooks) -> Member:
    [member] = fit_all([TrialSpec(config, task, seed, hooks)], device)
    if member.error:
        raise member.error
    return member


@torch.no_grad()
def _fit_exactly(members: Sequence[Member]) -> None:
    def fit_head(model: Classifier, x: Tensor, labels: Tensor) -> tuple[Tensor]:
        model.head.fit(x, labels)
        return (labels,)  # vmap needs a result.

    group = Group(members)
    labels = torch.from_numpy(np.stack([member.task.train.labels for member in members]))
    group.stack.call(fit_head, group.first_features().read(), labels.to(group.stack.device))


def _fit_head_in_steps(members: Sequence[Member]) -> None:
    epochs = members[0].config.settings.head_epochs
    for member in members:
        member.begin_steps(epochs, head_only=True)
    group = Group(members)
    stepper = Stepper(group, head_only=True)
    for done in range(epochs):
        for member, losses in zip(members, stepper.epoch([done] * len(members)), strict=True):
            member.check(losses)
    group.stack.train(False)


def _fit_on_top_of_contrast(members: Sequence[Member]) -> None:
    for member in members:
        head = member.model.head
        assert isinstance(head, OnPrototypes)
        head.is_ready = False
        run_epochs([member])
        head.is_ready = True
        if member.goes_on:
            if member.progress.best:
                member.solve()  # Its sample holds the last epoch's features.
            _fit_head_in_steps([member])


def _estimate_frequencies(group: Group) -> None:
    for member, answers in zip(group.members, group.answers("pool"), strict=True):
        assert member.model.shift is not None
        config, labels = member.config, torch.tensor(member.task.train.labels)
        if config.settings.class_weight == "balanced" or config.situation.has_prototypes:
            labels = labels.unique()  # The model has seen its classes as equally frequent.
        member.model.shift.copy_(frequency_shift(torch.tensor(answers.probabilities), labels))


@torch.no_grad()
def _calibrate(group: Group) -> None:
    logits = all_logits(group.stack, group.inputs("validation").read())
    for member, own in zip(group.members, logits, strict=True):
        assert member.model.temperature is not None
        rows = member.task.validation
        weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights
        sent = (torch.tensor(each).to(own.device, non_blocking=True) for each in (rows.labels, weights))
        member.model.temperature.copy_(fit_temperature(*member.config.target.as_choices(own, *sent)))
