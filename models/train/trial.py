"""Trials of one shape, from their rows to their outcomes: acquire, fit, test."""

from collections.abc import Sequence
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from models.errors import DivergedError
from models.metrics.geometry import geometry
from models.train.active import acquire
from models.train.classifier import Classifier
from models.train.evaluation import Evaluation
from models.train.fitting import fit_all
from models.train.group import groups
from models.train.member import Member
from models.types import Outcome, Tested, TrialSpec


def run_together(trials: Sequence[TrialSpec], device: torch.device) -> list[Outcome | DivergedError]:
    """Any other error of one trial is raised for all. A pruned trial is not tested."""
    grown = acquire(trials, device)
    ready = [trial for trial in grown if isinstance(trial, TrialSpec)]
    members = fit_all(ready, device) if ready else []
    tested: dict[Member, Evaluation] = {}
    further: dict[Member, dict[str, Tested]] = {member: {} for member in members}
    for group in groups(member for member in members if member.has("test")):
        tested |= zip(group.members, group.evaluate("test"), strict=True)
        for part in group.members[0].task.tests[1:]:
            for member, found in zip(group.members, group.evaluate(part), strict=True):
                further[member][part] = found
    outcomes = iter(_outcomes(members, tested, further))
    return [next(outcomes) if isinstance(trial, TrialSpec) else trial for trial in grown]


def _outcomes(
    members: Sequence[Member], tested: dict[Member, Evaluation], further: dict[Member, dict[str, Tested]]
) -> list[Outcome | DivergedError]:
    vectors = {member: found.h for member, found in tested.items() if found.h is not None}
    on_host = {member: h.cpu().numpy() for member, h in vectors.items()}
    for member, found in tested.items():
        member.check({**found.scores, "h": float(on_host[member].sum())})
    figures = _geometry({member: h for member, h in vectors.items() if member.goes_on})
    return [
        member.error
        or Outcome(
            validation=member.validation,
            test={**tested[member].scores, **figures[member]} if member in tested else {},
            curves=member.curves,
            epochs_run=len(member.curves),
            pruned=member.pruned,
            labels_used=len(member.task.train.labels) if member.config.uses_labels else 0,
            predictions=tested[member].predictions if member in tested else None,
            h=on_host.get(member),
            weights=partial(_weights, member.model),
            fused=member.fused,
            answers=tested[member].answers if member in tested else None,
            unknown_answers=tested[member].unknown if member in tested else None,
            further=further[member],
            validated=member.validated,
            metric_errors=member.metric_errors,
        )
        for member in members
    ]


def _geometry(vectors: dict[Member, Tensor]) -> dict[Member, dict[str, float]]:
    """A CPU takes each trial by itself, since a batched product would round by the company."""
    batches: dict[object, list[Member]] = {}
    for member, h in vectors.items():
        batches.setdefault(member if h.is_cpu else h.shape, []).append(member)
    figures: dict[Member, dict[str, float]] = {}
    for members in batches.values():
        own = [vectors[member] for member in members]
        found = geometry(torch.stack(own) if own[1:] else own[0][None])
        for place, member in enumerate(members):
            figures[member] = {name: float(values[place]) for name, values in found.items()}
    return figures


def _weights(model: Classifier) -> bytes:
    return safetensors.torch.save(model.snapshot())
