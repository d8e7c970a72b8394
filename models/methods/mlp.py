"""The base network μ of the epistemic methods."""

from torch import Tensor, nn

from models.head import Context, Head, Output, Sample
from models.methods.label_odds import base_odds
from models.methods.standardizer import Standardizer


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def start_at_base_rates(weight: Tensor, bias: Tensor, context: Context, sample: Sample) -> None:
    """From 0.5 for each of several labels, a short training would only learn that most are rare.

    A number starts at the mean, since random weights would leave noise in it that few rows cannot undo.
    """
    if not context.target.has_classes:
        weight.zero_()
    if context.target.has_several and getattr(context.settings, "on_top_of", "none") == "none":
        is_balanced = getattr(context.settings, "class_weight", "none") == "balanced"
        bias.copy_(base_odds(sample.labels) * (not is_balanced))


class Mlp(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.standardizer = Standardizer(context)
        self.hidden = glorot(context.width, context.settings.hidden_size)
        self.output = glorot(context.settings.hidden_size, context.classes)

    def prepare(self, sample: Sample) -> None:
        start_at_base_rates(self.output.weight, self.output.bias, self.context, sample)

    def forward(self, x: Tensor) -> Output:
        return self.base(self.standardizer(x).flatten(1))

    def base(self, features: Tensor) -> Output:
        h = self.hidden(features).relu()
        return Output(self.output(h), h)
