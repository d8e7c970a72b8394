"""The epinet of Osband et al., "Epistemic Neural Networks", and the form that Kubík et al. used."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.head import Context, Output
from models.methods.mlp import Mlp, glorot


class IndexedNetwork(nn.Module):
    """MLP([x, z]) for every row and index, without ever building the pairs [x, z]."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        settings = context.settings
        self._projected = settings.epinet_form == "projected"
        self._sizes = [context.width, settings.index_size]
        self.hidden = glorot(sum(self._sizes), settings.hidden_size)
        columns = settings.index_size if self._projected else 1
        self.output = glorot(settings.hidden_size, context.classes * columns)
        # Each column gets the Glorot scale of μ's own last layer, or a larger index would shrink the prior.
        fans = settings.hidden_size + context.classes
        self.output.weight.data *= math.sqrt((settings.hidden_size + context.classes * columns) / fans)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        """x: [rows, width] and z: [indices, index size] give [indices, rows, classes]."""
        for_x, for_z = self.hidden.weight.split(self._sizes, dim=1)
        hidden = (
            functional.linear(x, for_x, self.hidden.bias) + functional.linear(z, for_z)[:, None]
        ).relu_()
        if not self._projected:
            return self.output(hidden)
        # Multiplying the weights by z first spares a classes × size matrix for each row and index.
        size = z.shape[1]
        z = z / math.sqrt(size)
        weight = torch.einsum("is,csh->ich", z, self.output.weight.unflatten(0, (-1, size)))
        bias = functional.linear(z, self.output.bias.view(-1, size))
        return torch.baddbmm(bias[:, None], hidden, weight.transpose(1, 2))


class Epinet(Mlp):
    """μ(x) + learned(x̃, z) + prior_scale · prior(x̃, z), where x̃ is x with its gradient stopped."""

    indices: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self.learned = IndexedNetwork(context)
        self.prior = IndexedNetwork(context).requires_grad_(False)
        self._draw = torch.randn if settings.epinet_form == "projected" else torch.rand
        self.register_buffer("indices", self._draw(settings.eval_indices, settings.index_size))

    def forward(self, x: Tensor) -> Output:
        settings = self.context.settings
        features = self.standardizer(x).flatten(1)
        logits, h = self.base(features)
        if self.training:
            z = self._draw(settings.train_indices, settings.index_size, device=x.device)
        else:
            z = self.indices[: self.index_limit]
        stopped = features.detach()
        return Output(logits + self.learned(stopped, z) + settings.prior_scale * self.prior(stopped, z), h)
