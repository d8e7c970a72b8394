"""The plain prompt: `h` is the vector at the mask."""

from torch import Tensor

from models.head import Context, Head, Output
from models.prompts.verbalizer import Verbalizer


class Cloze(Head):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verbalizer = Verbalizer(context)

    def forward(self, x: Tensor) -> Output:
        return Output(self.verbalizer(x), self.verbalizer.summary(x))
