"""Models' answers on rows, and their scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.blocks import BLOCK_ROWS
from models.fusion.stack import Stack
from models.methods.on_prototypes import OnPrototypes
from models.metrics.joint import cycle, partners, row_nlls
from models.metrics.measuring import entropy, usual_scores
from models.runtime import free_memory, is_out_of_memory
from models.streams import Streams
from models.targets.several import tuned_thresholds
from models.train.classifier import Classifier
from models.types import Answers, Predictions, Rows, Tested

ROUGH_INDICES = 100
"""An epistemic model's curves use this many indices; its final scores use all."""
_PAIRS_AT_ONCE = 65_536
"""Pairs of a row and an index, for each trial."""
_ROWS_AT_ONCE = 1024
_PAIRS_KEPT = 2**21
"""The most pairs of a row and an index whose log-probabilities wait for the joint NLL, for each trial."""
_LOGITS_KEPT = 2**23
"""The most that one trial's temperature is fitted on, unless a single index gives more."""

_Summary = Callable[[slice | Tensor, Tensor, Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Evaluation(Tested):
    """Of one trial. If it has diverged, some scores are not finite."""

    h: Tensor | None = None


def _indices(stack: Stack, limit: int | None) -> int:
    return int(min(stack.first.config.count("eval_indices", 1), limit or math.inf))


def _summarised(
    stack: Stack, x: Tensor, index_limit: int | None, summary: _Summary, chosen: Tensor | None = None
) -> list[Tensor]:
    """Runs the heads on all rows or the chosen ones, a few at a time, since many indices take much memory.

    `summary` gets those rows, their logits as [trials, classes, indices, rows], and their `h`.
    It gives tensors of [trials, rows, ...], which are joined.
    """
    stack.first.head.index_limit = index_limit
    count = x.shape[1] if chosen is None else len(chosen)
    size = max(1, min(_ROWS_AT_ONCE, _PAIRS_AT_ONCE // _indices(stack, index_limit), count))

    def run(some: slice) -> Sequence[Tensor]:
        rows = some if chosen is None else chosen[some]
        logits, h = stack.call(lambda model, own: tuple(model.answer(own)), x[:, rows])
        # A softmax over a short last axis is slow on a CPU.
        return summary(rows, logits.permute(0, 3, 1, 2).contiguous(), h)

    parts, start = [], 0
    while start < count:
        try:
            parts.append(run(slice(start, start + size)))
            start += size
            continue
        except Exception as error:
            if size == 1 or not is_out_of_memory(error):
                raise
        size //= 2
        free_memory(stack.device)
    stack.check_unchanged()
    return [torch.cat(each, 1) if len(each) > 1 else each[0] for each in zip(*parts, strict=True)]


@torch.no_grad()
def evaluate(
    stack: Stack,
    x: Tensor,
    rows: Sequence[Rows],
    *,
    rough: bool = False,
    keep_h: bool = False,
    keep_answers: bool = False,
    tunes: bool = False,
) -> list[Evaluation]:
    """Scores the features `x` of each trial's rows. The models must be in evaluation mode.

    With `tunes`, models that have thresholds first choose them on these rows.
    """
    labels, target = np.stack([own.labels for own in rows]), stack.first.config.target
    sent = torch.from_numpy(labels).to(x.device, non_blocking=True)
    form, limit = stack.first.config.settings.joint_form, ROUGH_INDICES if rough else None

    def summary(some: slice | Tensor, logits: Tensor, h: Tensor) -> Sequence[Tensor]:
        p, of_labels = target.likelihoods(logits, sent[:, some])
        mean = p.mean(2)
        return [
            of_labels.mT,
            mean.mT,
            *[h] * keep_h,
            *(_doubts(stack, logits, p, mean) if keep_answers else ()),
        ]

    def by_row(chosen: Tensor | None, partner: NDArray[np.int64]) -> list[Tensor]:
        of_labels, *others = _summarised(stack, x, limit, summary, chosen)
        return [row_nlls(of_labels.mT, partner, form), *others]

    count, most = x.shape[1], max(1, min(BLOCK_ROWS, _PAIRS_KEPT // _indices(stack, limit)))
    nlls, means, *rest = by_row(None, partners(count)) if count <= most else _along_the_pairs(by_row, x, most)
    probabilities = means.contiguous().cpu().numpy()
    if tunes and stack.first.thresholds is not None:
        for model, p, own in zip(stack.models, probabilities, rows, strict=True):
            model.thresholds = tuned_thresholds(model.config.settings.thresholds, p, own.labels, own.weights)
    found = _answers(stack, probabilities, rest[keep_h:]) if keep_answers else [None] * len(rows)
    weights = np.stack([np.ones(x.shape[1]) if own.weights is None else own.weights for own in rows])
    scored = target.scored(labels, probabilities, weights, _decided(stack, probabilities))
    of_rows, pairs = nlls.cpu().movedim(-1, 0).contiguous().double().numpy()
    # Over several indices, that of a row's labels together is not the sum of each label's.
    scored.exact_nlls = None if target.has_several and stack.first.config.method.epistemic else of_rows
    return [
        Evaluation(
            scores,
            Predictions(probabilities[trial], pairs[trial].astype(np.float32), scored.predicted[trial]),
            found[trial],
            h=rest[0][trial] if keep_h else None,
        )
        for trial, scores in enumerate(usual_scores(scored, of_rows, pairs))
    ]


def _along_the_pairs(
    by_row: Callable[[Tensor, NDArray[np.int64]], list[Tensor]], x: Tensor, most: int
) -> list[Tensor]:
    """`by_row` for all rows, so many at a time. They go in the order of their pairing, so a block needs only
    one row of the next, and no row's log-probabilities under each index are kept for later."""
    order = cycle(x.shape[1])
    closed = torch.from_numpy(np.append(order, order[0])).to(x.device, non_blocking=True)
    wholes: list[Tensor] = []
    for start in range(0, len(order), most):
        chosen = closed[start : start + most + 1]
        parts = by_row(chosen, np.roll(np.arange(len(chosen)), -1))
        wholes = wholes or [part.new_empty(len(part), len(order), *part.shape[2:]) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[:, chosen[:-1]] = part[:, :-1]
    return wholes


def _novelty(stack: Stack) -> str:
    head, kind = stack.first.head, stack.first.config.novelty
    # While the encoder learns under a head that has yet to, there are no indices to disagree.
    return (
        "max_logit" if kind == "epistemic" and isinstance(head, OnPrototypes) and not head.is_ready else kind
    )


def _doubts(stack: Stack, logits: Tensor, p: Tensor, mean: Tensor) -> list[Tensor]:
    """What the mean probabilities do not tell, each [trials, rows]: the aleatoric entropy and the variance
    if there are several indices, then the highest logit if `novelty` reads it."""
    found = []
    if p.shape[2] > 1:
        aleatoric = stack.first.config.target.entropy(p, torch.special.entr, 1).mean(1)
        found += [aleatoric, (p - mean[:, :, None]).square_().mean(2).sum(1)]
    return found + ([logits.mean(2).amax(1)] if _novelty(stack) == "max_logit" else [])


@np.errstate(all="ignore")  # The caller reports a trial that diverged.
def _answers(stack: Stack, probabilities: NDArray[np.float32], doubts: Sequence[Tensor]) -> list[Answers]:
    parts, kind = [part.contiguous().cpu().numpy() for part in doubts], _novelty(stack)
    total = entropy(stack.first.config.target, probabilities)
    aleatoric, variance = parts[:2] if len(parts) > 1 else (total, np.zeros_like(total))
    epistemic = (total - aleatoric).clip(min=0)
    novelty = -parts[-1] if kind == "max_logit" else epistemic if kind == "epistemic" else total
    fields = _decided(stack, probabilities), probabilities, total, aleatoric, epistemic, variance, novelty
    return [Answers(*own) for own in zip(*fields, strict=True)]


def _decided(stack: Stack, probabilities: NDArray[np.float32]) -> NDArray[np.int64]:
    own = [model.thresholds for model in stack.models if model.thresholds is not None]
    return stack.first.config.target.decide(probabilities, np.stack(own) if own else None)


@torch.no_grad()
def answers(stack: Stack, x: Tensor, *, rough: bool = False, keep_h: bool = False) -> list[Answers]:
    """Probabilities and uncertainties for each trial's features. The models must be in evaluation mode."""

    def summary(_: slice | Tensor, logits: Tensor, h: Tensor) -> Sequence[Tensor]:
        p = stack.first.config.target.probabilities(logits, 1)
        mean = p.mean(2)
        return [mean.mT, *[h] * keep_h, *_doubts(stack, logits, p, mean)]

    if not x.shape[1]:
        nothing = np.empty((len(x), 0, stack.first.head.context.classes), np.float32)
        return _answers(stack, nothing, [x.new_empty(len(x), 0)])
    means, *rest = _summarised(stack, x, ROUGH_INDICES if rough else None, summary)
    found = _answers(stack, means.contiguous().cpu().numpy(), rest[keep_h:])
    if keep_h:
        return [replace(own, h=h) for own, h in zip(found, rest[0].flatten(2).cpu().numpy(), strict=True)]
    return found


def answer(model: Classifier, x: Tensor, *, keep_h: bool = False) -> Answers:
    """One model's, for features of [rows, views, size]."""
    return answers(Stack([model], Streams([torch.get_rng_state()])), x[None], keep_h=keep_h)[0]


@torch.no_grad()
def all_logits(stack: Stack, x: Tensor) -> Tensor:
    """[trials, indices, rows, classes], under as many indices as fit."""
    limit = max(1, min(ROUGH_INDICES, _LOGITS_KEPT // (x.shape[1] * stack.first.head.context.classes)))
    [logits] = _summarised(stack, x, limit, lambda _, logits, __: [logits.permute(0, 3, 2, 1)])
    return logits.transpose(1, 2)
