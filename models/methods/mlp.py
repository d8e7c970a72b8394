"""The base network μ of the epistemic methods."""

from torch import Tensor, nn

from models.head import Context, Head, Output
from models.methods.standardizer import Standardizer


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Mlp(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.standardizer = Standardizer(context)
        self.hidden = glorot(context.width, context.settings.hidden_size)
        self.output = glorot(context.settings.hidden_size, context.classes)

    def forward(self, x: Tensor) -> Output:
        return self.base(self.standardizer(x).flatten(1))

    def base(self, features: Tensor) -> Output:
        h = self.hidden(features).relu()
        return Output(self.output(h), h)
