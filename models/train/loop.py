"""The loop that every trial's steps go through. No step waits for the device."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.errors import ModelError
from models.head import checked
from models.methods.losses import contrastive
from models.runtime import sent
from models.train.batches import CONTRASTED, Batches, ContrastedBatches
from models.train.features import Features
from models.train.member import Member, Stage, save_checkpoints
from models.train.model import Classifier
from models.train.optimizer import Optimizer
from models.train.reader import Texts
from models.train.scoring import score
from models.train.stack import Stack

MAIN_TERM = "classification"


def run_epochs(members: Sequence[Member]) -> None:
    """Trains them as one model, until one has no epochs left, is pruned or diverges."""
    stack, first = Stack([member.model for member in members]), cast(Classifier, members[0].model)
    optimizer, stage = Optimizer(stack, members), members[0].stage
    contrasts = stage == Stage.EPOCHS and first.config.traits.contrasts
    batches = ContrastedBatches(members) if contrasts else Batches(members)
    if stage == Stage.HEAD:
        inputs: Features | Texts = Features([member.sample.train for member in members])
    else:
        inputs = stack.joined([member.inputs(CONTRASTED if contrasts else "train") for member in members])

    settings = [member.config.settings for member in members]
    # A term that a trial drops has no weight among its settings.
    weights = np.array(
        [[1.0, *(m.config.values.get(f"{t}_weight", 0.0) for t in stack.terms)] for m in members]
    )
    numbers = (
        weights,
        [own.label_smoothing for own in settings],
        [own.contrast_temperature for own in settings],
    )
    term_weights, smoothing, temperatures = sent([np.array(own, np.float32) for own in numbers], stack.device)
    smooths = any(own.label_smoothing for own in settings)

    while all(member.has_epochs_left for member in members):
        streams = [member.stream(stage, member.done + (stage == Stage.EPOCHS)) for member in members]
        parts, found = batches.epoch(streams), []
        for part, x in zip(parts, inputs.batches([part.rows for part in parts], streams), strict=True):
            if contrasts:
                terms = [contrastive(x.flatten(2), part.labels, part.weights, temperatures)]
            else:
                logits, *terms = stack.call(_logits_and_terms, streams, x, part.labels, training=True)
                if not first.config.method.has_own_loss:
                    loss = first.config.target.loss
                    terms.insert(0, loss(logits, part.labels, smoothing if smooths else None, part.weights))
            stacked = torch.stack(terms, 1) if terms[1:] else terms[0][:, None]
            optimizer.backward(stacked, term_weights if part.of_step == 1 else part.of_step * term_weights)
            found.append(stacked.detach())
            if part.ends_step:
                optimizer.step()
        stack.check_unchanged()

        means = _means(torch.stack(found).cpu().numpy(), [part.of_epoch for part in parts])
        names = ["contrastive" if contrasts else MAIN_TERM, *stack.terms]
        for member, own, own_weights in zip(members, means, weights.tolist(), strict=True):
            _note_losses(member, names, own, own_weights)
        if stage == Stage.EPOCHS:
            _end_epoch(members, stack, contrasts)


def _logits_and_terms(model: Classifier, x: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """For one trial."""
    output = checked(model.head(x), model.head, len(x))
    terms = [MAIN_TERM] * model.config.method.has_own_loss + sorted(model.head.context.terms)
    own = model.head.losses(x, output, labels) if terms else {}
    for term in terms:
        if term not in own or own[term].ndim:
            raise ModelError(f"{type(model.head).__name__}.losses must give a scalar for its term {term!r}")
    return output.logits, *(own[term].float() for term in terms)


@np.errstate(all="ignore")  # The caller reports a trial that diverged.
def _means(by_part: NDArray[np.float32], shares: Sequence[float]) -> list[list[float]]:
    """By a running sum, whose order is the same for any number of trials."""
    return np.cumsum(by_part * np.array(shares)[:, None, None], 0)[-1].tolist()


def _note_losses(
    member: Member, names: Sequence[str], means: Sequence[float], weights: Sequence[float]
) -> None:
    kept = {names[0], *cast(Classifier, member.model).head.context.terms}
    terms = [term for term in zip(names, means, weights, strict=True) if term[0] in kept]
    losses = {"loss": sum(mean * weight for _, mean, weight in terms)}
    losses |= {f"loss_{name}": mean for name, mean, _ in terms}
    member.check(losses)
    member.done += 1
    if member.stage == Stage.EPOCHS:
        member.outcome.curves.append({"epoch": member.done, **losses})


def _end_epoch(members: Sequence[Member], stack: Stack, contrasts: bool) -> None:
    by_roughness: dict[bool, list[Member]] = {}
    for member in filter(Member.needs_scores, members):
        if contrasts:
            member.solve()
        is_final = member.done == member.epochs and member.config.settings.select_epoch == "last"
        by_roughness.setdefault(member.config.method.epistemic and not is_final, []).append(member)
    for rough, some in by_roughness.items():
        score(some, "validation", rough=rough, ready=stack)
        for member in some:
            member.outcome.curves[-1] |= {
                f"val_{name}": own for name, own in member.outcome.validation.items()
            }
    for member in members:
        member.end_epoch()
    save_checkpoints(members)
