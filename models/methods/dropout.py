"""Monte Carlo dropout, after Gal and Ghahramani, "Dropout as a Bayesian Approximation"."""

import torch
from torch import Tensor
from torch.nn import functional

from models.head import Context, Output
from models.methods.mlp import Mlp


class Dropout(Mlp):
    """In scoring, an index is one mask for all rows: one function, as joint predictions need."""

    masks: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        ones = torch.ones(settings.eval_indices, 1, settings.hidden_size)
        self.register_buffer("masks", functional.dropout(ones, settings.dropout))

    def forward(self, x: Tensor) -> Output:
        settings = self.context.settings
        h = self.hidden(self.standardizer(x).flatten(1)).relu()
        if self.training:
            return Output(
                self.output(functional.dropout(h.expand(settings.train_indices, -1, -1), settings.dropout)), h
            )
        return Output(self.output(h * self.masks[: self.index_limit]), h)
