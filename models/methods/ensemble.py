"""An ensemble of heads with random priors, after Osband et al., "Randomized Prior Functions"."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.head import Context, Head, Output, Sample
from models.methods.mlp import glorot, start_at_base_rates
from models.methods.standardizer import Standardizer


class Members(nn.Module):
    """Several networks of μ's size, run as one."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        count, hidden = context.settings.members, context.settings.hidden_size
        self.hidden = nn.Parameter(torch.cat([glorot(context.width, hidden).weight for _ in range(count)]))
        self.hidden_bias = nn.Parameter(torch.zeros(count * hidden))
        self.output = nn.Parameter(
            torch.stack([glorot(hidden, context.classes).weight for _ in range(count)])
        )
        self.output_bias = nn.Parameter(torch.zeros(count, 1, context.classes))

    def forward(self, x: Tensor) -> Output:
        h = functional.linear(x, self.hidden, self.hidden_bias).relu()
        by_member = h.unflatten(1, (len(self.output), -1)).transpose(0, 1)
        return Output(torch.baddbmm(self.output_bias, by_member, self.output.transpose(1, 2)), h)


class Ensemble(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.standardizer = Standardizer(context)
        self.learned = Members(context)
        self.prior = Members(context).requires_grad_(False)

    def prepare(self, sample: Sample) -> None:
        start_at_base_rates(self.learned.output, self.learned.output_bias, self.context, sample)

    def forward(self, x: Tensor) -> Output:
        features = self.standardizer(x).flatten(1)
        logits, h = self.learned(features)
        return Output(logits + self.context.settings.prior_scale * self.prior(features.detach()).logits, h)
