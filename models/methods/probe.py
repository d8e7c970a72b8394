"""Logistic regression on the features, alone or on top of the zero-shot scores."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blocks import by_blocks
from models.head import Context, Head, Output, Sample
from models.methods.logistic import fit_logistic
from models.methods.standardizer import Standardizer
from models.prompts.verbalizer import Verbalizer


class Probe(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.standardizer = Standardizer(context)
        self.weight = nn.Parameter(torch.zeros(context.classes, context.width))
        self.bias = nn.Parameter(torch.zeros(context.classes))

    def offset(self, x: Tensor) -> Tensor:
        """The scores that the regression is added to: [rows, classes]."""
        return x.new_zeros(len(x), self.context.classes)

    def forward(self, x: Tensor) -> Output:
        h = self.standardizer(x).flatten(1)
        return Output(functional.linear(h, self.weight, self.bias) + self.offset(x), h)

    def fit(self, x: Tensor, labels: Tensor) -> None:
        origin, units = self.standardizer.mean.view(1, -1), self.standardizer.scale.view(1, -1)
        offset, penalty = by_blocks(self.offset, x), self.context.settings.penalty
        balanced = getattr(self.context.settings, "class_weight", "none") == "balanced"
        target = self.context.target
        weight, bias = fit_logistic(x.flatten(1), origin, units, labels, offset, penalty, balanced, target)
        self.weight.copy_(weight)
        self.bias.copy_(bias)


class Blend(Probe):
    centre: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verbalizer = Verbalizer(context)
        self.register_buffer("centre", torch.zeros(context.classes))

    def prepare(self, sample: Sample) -> None:
        self.centre = by_blocks(self.verbalizer, sample.train).mean(0)

    def offset(self, x: Tensor) -> Tensor:
        return self.context.settings.blend_weight * (self.verbalizer(x) - self.centre)
