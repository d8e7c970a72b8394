"""The plain prompt, and its contextual calibration. `h` is the vector at the mask."""

import torch
from torch import Tensor, nn

from models.head import Context, Head, Output, Sample
from models.prompts.verbalizer import Verbalizer

CONTENT_FREE = ("N/A", "", "[MASK]")


class Cloze(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verbalizer = Verbalizer(context)

    def forward(self, x: Tensor) -> Output:
        return Output(self.verbalizer(x), self.verbalizer.summary(x))


class ContextCalibration(Cloze):
    """scale ⊙ scores + shift, after Zhao et al., "Calibrate Before Use".

    It starts by dividing out the probabilities that empty inputs get.
    """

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
