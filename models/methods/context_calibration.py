"""Contextual calibration, after Zhao et al., "Calibrate Before Use"."""

import torch
from torch import Tensor, nn

from models.head import Context, Output, Sample
from models.methods.cloze import Cloze

CONTENT_FREE = ("N/A", "", "[MASK]")


class ContextCalibration(Cloze):
    """scale ⊙ scores + shift. It starts by dividing out the probabilities that empty inputs get."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.scale = nn.Parameter(torch.ones(context.classes))
        self.shift = nn.Parameter(torch.zeros(context.classes))

    def prepare(self, sample: Sample) -> None:
        log_prior = self.verbalizer(sample.of(CONTENT_FREE)).log_softmax(-1).logsumexp(0)
        self.shift.copy_(log_prior.mean() - log_prior)

    def forward(self, x: Tensor) -> Output:
        scores, h = super().forward(x)
        # Centred, so that a class's scale does not act as a second, far larger shift.
        return Output(self.scale * (scores - scores.mean(-1, keepdim=True)) + self.shift, h)
