"""The updates of a stack's trials, in as many launches as one trial's takes."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from models.fusion.stack import Stack
from models.train.optimizer import Optimizer, gradient_factor
from models.train.updates import Trained, adamw, riemannian_adam


class FusedUpdate:
    """Each trial's parameters lie in a row of one matrix, and so do its moments. Its optimiser keeps views of
    them, so it can still be saved, or take a step by itself.

    AdamW's kernel takes one rate. Here it only finds each direction, which the trial's rate then scales.
    """

    def __init__(self, stack: Stack, optimizers: Sequence[Optimizer]) -> None:
        self._optimizers, self._device = optimizers, stack.device
        self._own = [{each.name: each for each in optimizer.trained} for optimizer in optimizers]
        self._clips = any(optimizer.most < math.inf for optimizer in optimizers)
        first = self._own[0]
        # Parameters that learn alike in every trial stand together, as one block of columns.
        self._names = sorted((name for name in first if not first[name].on_manifold), key=self._learning)
        self._flat = self._flattened(stack)
        blocks = [list(names) for _, names in groupby(self._names, self._learning)]
        widths = [sum(first[name].parameter.numel() for name in names) for names in blocks]
        self._blocks = list(
            zip(self._weights.split(widths, 1), self._flat.parameter.split(widths, 1), strict=True)
        )
        self._points = [self._stacked_points(stack, name) for name in first if first[name].on_manifold]
        leaders = [*(names[0] for names in blocks), *(points.name for points in self._points)]
        self._rates, self._decays = np.array([self._learning(name) for name in leaders]).transpose(2, 0, 1)

    @staticmethod
    def serves(stack: Stack, optimizers: Sequence[Optimizer]) -> bool:
        """A CPU has no launches to save, and each trial's own update is then the one that it takes alone."""
        types = {each.parameter.dtype for each in optimizers[0].trained if not each.on_manifold}
        return len(stack) > 1 and stack.device.type != "cpu" and types == {torch.float32}

    def _learning(self, name: str) -> list[tuple[float, float]]:
        """Each trial's rate and decay. A trial that lacks the parameter has a stand-in, which stays still."""
        return [(own[name].rate, own[name].decay) if name in own else (0.0, 0.0) for own in self._own]

    def _each(self, name: str) -> list[Trained]:
        return [own.get(name, self._own[0][name]) for own in self._own]

    @torch.no_grad()
    def _flattened(self, stack: Stack) -> Trained:
        shapes = [self._own[0][name].parameter.shape for name in self._names]

        def views(matrix: Tensor) -> list[Tensor]:
            parts = matrix.split([shape.numel() for shape in shapes], 1)
            return [part.view(len(matrix), *shape) for part, shape in zip(parts, shapes, strict=True)]

        self._weights = torch.cat([stack.tensors[name].reshape(len(stack), -1) for name in self._names], 1)
        for name, view in zip(self._names, views(self._weights), strict=True):
            stack.move(name, view.detach().requires_grad_())
        moments = []
        for moment in ("exp_avg", "exp_avg_sq"):
            by_trial = zip(*map(self._each, self._names), strict=True)
            matrix = torch.cat([getattr(each, moment).flatten() for own in by_trial for each in own])
            moments.append(matrix.view_as(self._weights))
            for name, view in zip(self._names, views(moments[-1]), strict=True):
                self._lend(name, moment, view)
        return Trained("", torch.zeros_like(self._weights), 1.0, 1.0, moments[0], moments[1])

    def _stacked_points(self, stack: Stack, name: str) -> Trained:
        from geoopt import ManifoldParameter

        each = self._each(name)
        moments = {m: torch.stack([getattr(own, m) for own in each]) for m in ("exp_avg", "exp_avg_sq")}
        for moment, stacked in moments.items():
            self._lend(name, moment, stacked)
        points = ManifoldParameter(stack.tensors[name].detach(), manifold=each[0].parameter.manifold)  # type: ignore[attr-defined]
        return Trained(name, points, 1.0, 0.0, moments["exp_avg"], moments["exp_avg_sq"])

    def _lend(self, name: str, moment: str, stacked: Tensor) -> None:
        for own, view in zip(self._own, stacked, strict=True):
            if name in own:
                setattr(own[name], moment, view)

    @torch.no_grad()
    def step(self, numbers: Sequence[int], gradients: Mapping[str, Tensor]) -> bool:
        """False, with nothing done, unless all trials take this step and have taken as many before."""
        trained = [each for optimizer in self._optimizers for each in optimizer.trained]
        counts = {each.steps for each in trained}
        if len(counts) > 1:
            return False
        trials = len(self._optimizers)
        flat = torch.cat([gradients[name].reshape(trials, -1) for name in self._names], 1)
        of_points = [gradients[points.name] for points in self._points]
        rates = self._rates * [each.share(n) for each, n in zip(self._optimizers, numbers, strict=True)]
        limits = np.array([(each.most, each.scale) for each in self._optimizers]).T
        sent = torch.from_numpy(np.concatenate([limits, rates, 1 - rates * self._decays]).astype(np.float32))
        most, scale, *columns = sent.to(self._device, non_blocking=True)[..., None]
        if (self._clips or self._optimizers[0].scales) and not self._clip([flat, *of_points], most, scale):
            return False

        for each in (self._flat, *self._points):
            each.steps = trained[0].steps
        # At a rate and a decay of 1, AdamW forgets the parameter, and leaves minus its direction there.
        adamw([self._flat], [flat], 1.0, 1.0)
        for (weights, moves), rate, kept in zip(self._blocks, columns, columns[len(rates) :], strict=False):
            weights.mul_(kept).addcmul_(moves, rate)
        for points, own, rate in zip(self._points, of_points, columns[len(self._blocks) :], strict=False):
            riemannian_adam(points, own, _by_trial(rate, own))
        for each in trained:
            each.steps += 1
        return True

    def _clip(self, gradients: Sequence[Tensor], most: Tensor, scale: Tensor) -> bool:
        norms = [torch.linalg.vector_norm(each.flatten(1), dim=1, keepdim=True).float() for each in gradients]
        norm = torch.linalg.vector_norm(torch.cat(norms, 1), dim=1, keepdim=True) if norms[1:] else norms[0]
        if self._optimizers[0].scales:
            if not norm.isfinite().all():
                return False
            for optimizer in self._optimizers:
                optimizer.count_step(True)
        factor = gradient_factor(norm, most, scale)
        for each in gradients:
            each.mul_(_by_trial(factor, each))
        return True


def _by_trial(numbers: Tensor, like: Tensor) -> Tensor:
    return numbers.view(-1, *[1] * (like.ndim - 1))
