"""The epinet of Osband et al., "Epistemic Neural Networks", and the form that Kubík et al. used."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.head import Context, Output
from models.methods.mlp import Mlp, glorot
from models.settings.shape import widest_index


class IndexedNetwork(nn.Module):
    """MLP([x, z]) for every row and index, without ever building the pairs [x, z]."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        settings, classes = context.settings, context.classes
        self._projected, self._root = settings.epinet_form == "projected", math.sqrt(settings.index_size)
        self.hidden = glorot(context.width + settings.index_size, settings.hidden_size)
        self.output = glorot(settings.hidden_size, classes)
        if self._projected:
            # Each column has the Glorot scale of μ's last layer, or a larger index would shrink the prior.
            bound = math.sqrt(6 / (settings.hidden_size + classes))
            columns = torch.empty(classes, settings.index_size, settings.hidden_size).uniform_(-bound, bound)
            self.output.weight = nn.Parameter(columns)
            self.output.bias = nn.Parameter(torch.zeros(classes, settings.index_size))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        """x: [rows, width] and z: [indices, index size] give [indices, rows, classes]."""
        for_x, for_z = self.hidden.weight.split([int(x.shape[1]), int(z.shape[1])], dim=1)
        hidden = (
            functional.linear(x, for_x, self.hidden.bias) + functional.linear(z, for_z)[:, None]
        ).relu_()
        if not self._projected:
            return self.output(hidden)
        # Multiplying the weights by z first spares a classes × size matrix for each row and index.
        z = z / self._root
        weight = torch.einsum("is,csh->ich", z, self.output.weight)
        return torch.baddbmm(functional.linear(z, self.output.bias)[:, None], hidden, weight.transpose(1, 2))


class Epinet(Mlp):
    """μ(x) + learned(x̃, z) + prior_scale · prior(x̃, z), where x̃ is x with its gradient stopped.

    In a stack, smaller indices are padded with zeros, which reach no logit and get no gradient.
    """

    can_be_padded = True
    indices: Tensor
    used: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self.learned = IndexedNetwork(context)
        self.prior = IndexedNetwork(context).requires_grad_(False)
        self._draw = torch.randn if settings.epinet_form == "projected" else torch.rand
        # As many in any company, so that a trial's draws are its own.
        self._drawn = settings.train_indices, widest_index(settings.index_size)
        self.register_buffer("indices", self._draw(settings.eval_indices, settings.index_size))
        self.register_buffer("used", torch.ones(settings.index_size), persistent=False)

    def forward(self, x: Tensor) -> Output:
        features = self.standardizer(x).flatten(1)
        logits, h = self.base(features)
        if self.training:
            z = self._draw(self._drawn, device=x.device)[:, : len(self.used)] * self.used
        else:
            z = self.indices[: self.index_limit]
        stopped, scale = features.detach(), self.context.settings.prior_scale
        return Output(logits + self.learned(stopped, z) + scale * self.prior(stopped, z), h)
