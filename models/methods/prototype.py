"""Class means in a whitened space, solved in closed form from the shots and the classes' names."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from models.blocks import BLOCK_ROWS, by_blocks, total
from models.encoders.recipe import LAYER_MEANS
from models.head import Context, Head, Output, Sample
from models.methods.kernel import KernelRidge
from models.methods.label_odds import fit_odds
from models.methods.neighbours import Neighbours
from models.types import Labels

LOGIT_SCALE = 25.0
"""Scores lie between −1 and 1. This suits classes that lie well apart; `calibrate` fits a better one."""
LAYER_MEANS_LENGTHS = (0.4, 0.8)
"""Of the means before the first layer and after the middle one. The last layer's vector has length 1."""
SOFT_LABEL_SCALE, SOFT_LABEL_ROUNDS = 30.0, 2
_FOLDS, _ENOUGH_HELD_OUT = 5, 2000
"""Folds are held out in turn until so many rows have been scored."""
_LEAST_SPREAD = 1e-9
"""Of rows around their class's mean. Less is rounding error, as when a class has only its name."""


def class_names(labels: Labels) -> tuple[list[str], list[int]]:
    """Each label word as a person would write it (`card_arrival` as `card arrival`), and its class."""
    named = [(word, number) for number, own in enumerate(labels.words) for word in own]
    spaced = [re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_+", " ", word).strip() or word for word, _ in named]
    return spaced, [number for _, number in named]


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


class Prototype(Head):
    """score = (cos(h, class mean) + w · kernel ridge(h)) / (1 + w), with h = unit((v − centre) A)."""

    origin: Tensor
    centre: Tensor
    whitener: Tensor
    means: Tensor
    absent: Tensor
    slopes: Tensor | None
    bias: Tensor | None
    """With several labels to a row, a label's logit is its slope × score + bias."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self._last_views = context.views - LAYER_MEANS * getattr(settings, "layer_means", False)
        self.neighbours = Neighbours() if settings.unlabelled and settings.neighbours else None
        self.kernel = KernelRidge() if settings.kernel_weight else None
        for name in ("origin", "centre", "whitener", "means", "absent"):
            self.register_buffer(name, torch.empty(0))
        for name in ("slopes", "bias"):
            self.register_buffer(name, torch.empty(0) if context.target.has_several else None)

    def forward(self, x: Tensor) -> Output:
        v, nearness = self._vectors(x)
        h = self._whitened(v)
        # A text that is far from all others must not borrow the certainty of its neighbours.
        logits = (LOGIT_SCALE if self.slopes is None else self.slopes) * nearness
        logits = logits * self._scores(h, self._kernel_scores(h))
        return Output(logits if self.bias is None else logits + self.bias, h)

    def solve(self, sample: Sample, labels: Tensor) -> None:
        """Fits everything afresh. `labels` are those of `sample.train`."""
        settings = self.context.settings
        x, labels, weights = self._with_names(sample, labels)
        pool = sample.unlabelled if settings.unlabelled else x
        self.origin = pool[:, self._last_views :].mean(0)
        if self.neighbours is not None:
            self.neighbours.keep(self._last(pool), settings.neighbours, self.context.classes)
        v = by_blocks(lambda rows: self._vectors(rows)[0], x)
        targets = self._indicators(labels).to(v.dtype)
        if self.bias is not None:
            rows = len(sample.train)
            held, scores, is_judged = self._held_out(x, v, targets, weights, rows)
            slope, self.bias = fit_odds(scores, targets[held], is_judged, targets[:rows])
        h = self._fit(v, targets, weights)
        if self.bias is not None:
            self.slopes = slope * ~self.absent
        elif settings.unlabelled and settings.unlabelled_weight:
            self._add_soft_labels(pool, (targets.T * weights) @ h)

    def _held_out(
        self, x: Tensor, v: Tensor, targets: Tensor, weights: Tensor, rows: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Some of the first `rows`, their scores from fits without them, and where those fits knew the label.

        A row's own score says little of a new text's, since the fit has pulled it towards the row's labels.
        """
        order = torch.randperm(len(v), generator=torch.Generator().manual_seed(0)).to(v.device)
        order = order[order < rows][: rows * (len(v) > 1)]
        held, scores, is_judged = [order[:0]], [targets[:0]], [targets[:0] > 0]
        for fold in order.tensor_split(_FOLDS):
            if len(fold) and sum(map(len, held)) < _ENOUGH_HELD_OUT:
                kept = torch.ones_like(weights, dtype=torch.bool).index_fill(0, fold, False)
                self._fit(v[kept], targets[kept], weights[kept])
                held.append(fold[:_ENOUGH_HELD_OUT])
                own, nearness = self._vectors(x[held[-1]])
                h = self._whitened(own)
                scores.append(nearness * self._scores(h, self._kernel_scores(h)))
                is_judged.append(~self.absent.expand_as(scores[-1]))
        return torch.cat(held), torch.cat(scores), torch.cat(is_judged)

    def _fit(self, v: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The whitening, the means and the kernel ridge. Gives the rows' h."""
        settings, counts = self.context.settings, weights @ targets
        self.absent = counts == 0
        means = (targets.T * weights) @ v / counts.clamp(min=1e-9)[:, None]
        self.centre = means.sum(0) / (~self.absent).sum().clamp(min=1)
        # A row lies around the mean of its labels' means, or with no label around that of all.
        owners = torch.where(targets.sum(1, keepdim=True) > 0, targets, 1.0)
        self.whitener = _whitener(v, means, owners / owners.sum(1, keepdim=True), weights, settings.shrinkage)
        self.means = _unit((means - self.centre) @ self.whitener)
        h = by_blocks(self._whitened, v)
        if self.kernel is not None:
            # A name steadies its class's mean, but is only one place where the class lies.
            self.kernel.solve(h, targets, weights.clamp(max=1))
        return h

    def _indicators(self, labels: Tensor) -> Tensor:
        return labels if labels.ndim == 2 else functional.one_hot(labels, self.context.classes)

    def _with_names(self, sample: Sample, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features, labels and weights of the training rows, then of the names, which share their weight."""
        weights, name_weight = (
            labels.new_ones(len(labels), dtype=torch.float32),
            self.context.settings.name_weight,
        )
        if not name_weight:
            return sample.train, labels, weights
        names, classes = class_names(self.context.labels)
        shares: Sequence[float] = [name_weight / len(self.context.labels.words[own]) for own in classes]
        return (
            torch.cat([sample.train, sample.of(names)]),
            torch.cat([self._indicators(labels), self._indicators(labels.new_tensor(classes))]),
            torch.cat([weights, weights.new_tensor(shares)]),
        )

    def _add_soft_labels(self, pool: Tensor, labelled_sums: Tensor) -> None:
        """Moves each class's mean towards the unlabelled texts that it claims."""
        last = self._last(pool) if self.neighbours is None else self.neighbours.of_kept()
        h = by_blocks(self._whitened, self._with_layer_means(last, pool))
        kernel_scores = by_blocks(self._kernel_scores, h)
        for _ in range(SOFT_LABEL_ROUNDS):
            claims = (SOFT_LABEL_SCALE * self._scores(h, kernel_scores)).softmax(1) * ~self.absent
            self.means = _unit(labelled_sums + self.context.settings.unlabelled_weight * claims.T @ h)

    def _last(self, x: Tensor) -> Tensor:
        return _unit(_unit(x[:, : self._last_views]).flatten(1))

    def _with_layer_means(self, last: Tensor, x: Tensor) -> Tensor:
        # Means over a text's tokens share one large direction, which would hide what tells texts apart.
        lower = _unit(x[:, self._last_views :] - self.origin).unbind(1)
        return torch.cat([last, *map(torch.mul, lower, LAYER_MEANS_LENGTHS)], 1)

    def _vectors(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """v, of [rows, width], and how near each row is to its neighbours."""
        last, nearness = (self._last(x), 1.0) if self.neighbours is None else self.neighbours(self._last(x))
        return self._with_layer_means(last, x), nearness

    def _whitened(self, v: Tensor) -> Tensor:
        return _unit((v - self.centre) @ self.whitener)

    def _kernel_scores(self, h: Tensor) -> Tensor:
        return h.new_zeros(len(h), 1) if self.kernel is None else self.kernel(h)

    def _scores(self, h: Tensor, kernel_scores: Tensor) -> Tensor:
        weight = self.context.settings.kernel_weight
        return ((h @ self.means.T + weight * kernel_scores) / (1 + weight)).masked_fill(self.absent, -1.0)


def _whitener(v: Tensor, means: Tensor, owners: Tensor, weights: Tensor, shrinkage: float) -> Tensor:
    """A with A Aᵀ = S⁻¹, where S = (1 − shrinkage) · Σ / τ + shrinkage · I.

    Σ is the covariance of the rows v around their classes' means, and τ its mean variance.
    `owners` holds each class's share in each row.
    """
    blocks = zip(*(part.split(BLOCK_ROWS) for part in (v, owners, weights / weights.sum())), strict=True)
    residuals = ((rows - own @ means) * shares.sqrt()[:, None] for rows, own, shares in blocks)
    covariance = total(block.T @ block for block in residuals)
    identity = torch.eye(len(covariance), device=v.device)
    variance = covariance.diagonal().sum().clamp(min=_LEAST_SPREAD) / len(covariance)
    lower = torch.linalg.cholesky((1 - shrinkage) * covariance / variance + shrinkage * identity)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T.contiguous()
