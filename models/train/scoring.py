"""The scores that trials record, whatever kind of model they trained."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from models.errors import ModelError
from models.metrics.declared import SCORES
from models.metrics.geometry import geometry
from models.metrics.joint import joint_score
from models.metrics.own import formula_of, key_of
from models.metrics.scores import FORMULAS
from models.metrics.sums import Floats
from models.products import stacked
from models.targets.one import known_and_unknown
from models.targets.several import tuned_thresholds
from models.train.evaluation import Evaluation
from models.train.member import Member, Stage
from models.train.parts import alike
from models.train.stack import Stack
from models.types import Predictions, Rows


def evaluations(
    members: Iterable[Member], part: str, ready: Stack | None = None
) -> Iterator[tuple[list[Member], Evaluation]]:
    """Of those that go on and have such rows. `ready` serves if it is the very stack that is needed."""
    by_count: dict[int, list[Member]] = {}
    for member in members:
        if member.goes_on and member.count(part):
            by_count.setdefault(member.count(part), []).append(member)
    for some in by_count.values():
        models = [member.model for member in some]
        is_ready = ready is not None and ready.calls_heads and models == ready.models
        for places in [range(len(some))] if is_ready else alike(models):
            own = [some[place] for place in places]
            stack = ready if ready and is_ready else Stack([member.model for member in own])
            x = stack.joined([member.inputs(part) for member in own]).read()
            for member in own:
                member.outcome.fused = max(member.outcome.fused, len(own))
            yield own, Evaluation(stack, x, [member.stream(Stage.SCORE) for member in own])


def score(members: Sequence[Member], part: str, *, rough: bool = False, ready: Stack | None = None) -> None:
    """Puts their scores and predictions on validation or test rows into their outcomes."""
    unknown = f"unknown_{part}"
    for some, evaluation in evaluations(members, unknown, ready):
        for member, own in zip(some, evaluation.predict(rough=rough), strict=True):
            member.outcome.predicted[unknown] = own
    for some, evaluation in evaluations(members, part, ready):
        config, rows = some[0].config, [member.parts[part] for member in some]
        doubts = part != "validation" or some[0].count(unknown) > 0
        keep_h = part == "test" and not config.method.whole
        found = evaluation.predict(
            np.stack([own.labels for own in rows]), rough=rough, doubts=doubts, keep_h=keep_h
        )
        if part == "validation" and config.target.has_several:
            found = list(map(_with_tuned_thresholds, some, rows, found))
        for member, own, scores in zip(some, found, _usual_scores(some[0], rows, found), strict=True):
            scores |= _requested_scores(member, member.parts[part], own)
            if member.count(unknown):
                sides = own.novelty, member.outcome.predicted[unknown].novelty
                apart = known_and_unknown(*sides, member.parts[part].weights, member.parts[unknown].weights)
                scores["ood_auroc"] = float(FORMULAS["ood_auroc"].of(apart))
            member.outcome.scores[part], member.outcome.predicted[part] = scores, own
            member.check(scores if own.h is None else scores | {"h": float(own.h.sum())})
        if keep_h:
            _add_geometry([member for member in some if member.goes_on], some[0].model.device)


def _with_tuned_thresholds(member: Member, rows: Rows, found: Predictions) -> Predictions:
    rule = member.config.settings.thresholds
    thresholds = tuned_thresholds(rule, found.probabilities, rows.labels, rows.weights)
    member.model.calibration["thresholds"] = torch.from_numpy(thresholds)
    return replace(found, prediction=member.config.target.decide(found.probabilities, thresholds))


@np.errstate(all="ignore")  # The caller reports a trial that diverged.
def _usual_scores(
    first: Member, rows: Sequence[Rows], found: Sequence[Predictions]
) -> list[dict[str, float]]:
    """`SCORES`, for all the trials at once."""
    labels = np.stack([own.labels for own in rows])
    weights = np.stack([np.ones(len(own.labels)) if own.weights is None else own.weights for own in rows])
    p, predicted, nlls, pairs = (
        np.stack([getattr(own, name) for own in found])
        for name in ("probabilities", "prediction", "nll", "joint_nll")
    )
    target = first.model.target
    scored, names = target.scored(labels, p, weights, predicted), list(filter(target.has, SCORES))
    # Over several indices, that of a row's labels together is not the sum of each label's.
    if not (target.has_several and first.config.method.epistemic):
        scored.exact_nlls = nlls.astype(float)

    def measured(name: str) -> Floats:
        if name == "joint_nll":
            return joint_score(nlls.astype(float), pairs.astype(float), scored.sums.weights)
        return FORMULAS[name].of(scored)

    columns = [measured(name).tolist() for name in names]
    return [dict(zip(names, own, strict=True)) for own in zip(*columns, strict=True)]


def _requested_scores(member: Member, rows: Rows, found: Predictions) -> dict[str, float]:
    """A metric that fails gives NaN and adds to `metric_errors`, since the training is sound without it."""
    scores = dict.fromkeys(map(key_of, member.metrics), math.nan)
    # A trial that diverged has no answers, as its usual scores show.
    has_answers = scores and np.isfinite(found.probabilities).all() and np.isfinite(found.prediction).all()
    for metric in member.metrics if has_answers else ():
        scored = member.model.target.scored(rows.labels, found.probabilities, rows.weights, found.prediction)
        try:
            scores[key_of(metric)] = float(formula_of(metric).of(scored))
        except ModelError as error:
            member.outcome.metric_errors.append(str(error))
    return scores


def _add_geometry(members: Sequence[Member], device: torch.device) -> None:
    """A CPU takes each trial by itself, since a batched product would round by the company."""
    for some in filter(None, [[member] for member in members] if device.type == "cpu" else [members]):
        vectors = [torch.from_numpy(member.outcome.predicted["test"].h) for member in some]
        figures = geometry(stacked(vectors).to(device))
        for place, member in enumerate(some):
            member.outcome.scores["test"] |= {name: float(own[place]) for name, own in figures.items()}
