"""An epistemic head on top of `prototype` or `contrastive`."""

import math
from dataclasses import replace
from types import SimpleNamespace

from torch import Tensor, nn

from models.head import Context, Head, Output, Sample
from models.methods.mlp import Mlp
from models.methods.prototype import LOGIT_SCALE, Prototype


class OnPrototypes(Head):
    """prototype(x) + top(h), where h is the prototype's whitened vector."""

    is_ready = True
    """False while the encoder learns. The head on top has yet to, and is left out."""

    def __init__(self, context: Context, top: type[Head]) -> None:
        super().__init__(context)
        self.prototype = Prototype(context)
        settings = SimpleNamespace(**vars(context.settings), standardize=False)
        self.top = top(replace(context, settings=settings))
        if isinstance(self.top, Mlp):
            # The prototypes take the place of μ, so all that it adds is learned.
            nn.init.zeros_(self.top.output.weight)

    def solve(self, sample: Sample, labels: Tensor) -> None:
        self.prototype.solve(sample, labels)

    def forward(self, x: Tensor) -> Output:
        logits, h = self.prototype(x)
        if not self.is_ready:
            return Output(logits, h)
        self.top.index_limit = self.index_limit
        # At this length each feature has a variance near 1, as after standardising.
        added, slopes = self.top(math.sqrt(h.shape[1]) * h.view_as(x)).logits, self.prototype.slopes
        # Where the prototypes' logits are flatter, its random prior would drown them.
        return Output(logits + (added if slopes is None else added * (slopes.max() / LOGIT_SCALE)), h)
