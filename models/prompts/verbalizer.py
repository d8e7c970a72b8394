"""From vectors at masks to class scores, through the label words alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.recipe import LAYER_MEANS
from models.head import Context, Sample
from models.prompts import kpt
from models.prompts.language_head import build_transform, word_vectors


class LabelWords(nn.Module):
    """A class scores the mean logit of its words. That is linear, so it is kept as one vector."""

    def __init__(self, context: Context, words: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self._context, self._words = context, tuple(map(tuple, words))
        found = [word_vectors(context.encoder, own) for own in words]
        self.vectors = nn.Parameter(torch.stack([vectors.mean(0) for vectors, _ in found]))
        self.biases = nn.Parameter(torch.stack([biases.mean() for _, biases in found]))

    def forward(self, transformed: Tensor) -> Tensor:
        return functional.linear(transformed, self.vectors, self.biases)

    def widen(self, unlabelled: Tensor) -> None:
        """Changes to the `kpt` words, chosen on these transformed vectors: [rows, size]."""
        encoder = self._context.encoder
        candidates = kpt.candidates(encoder, self._words, self._context.settings.kpt_words)
        every = [word for own in candidates for word in own]
        vectors, biases = (part.to(unlabelled.device) for part in word_vectors(encoder, every))
        log_p = functional.linear(unlabelled, vectors, biases).log_softmax(1)
        shares, log_prior = kpt.refine(log_p, [len(own) for own in candidates])
        self.vectors.copy_(shares @ vectors)
        self.biases.copy_(shares @ (biases - log_prior))


class Verbalizer(nn.Module):
    """The masked-language head, cut down to the label words. Several templates' scores are averaged."""

    coarse_of: Tensor
    shift: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._settings, labels = context.settings, context.labels
        self._masks = context.views - LAYER_MEANS * getattr(self._settings, "layer_means", False)
        self.transform = build_transform(context.encoder)
        self.fine = LabelWords(context, labels.words)
        self.coarse = LabelWords(context, labels.coarse_words) if self._settings.prompt == "ptr" else None
        self.register_buffer("coarse_of", torch.tensor(labels.coarse_of))
        self.register_buffer("shift", torch.zeros(context.classes))
        learns = getattr(self._settings, "lm_head", "frozen")
        self.requires_grad_(learns != "frozen")
        self.transform.requires_grad_(learns == "all")

    def prepare(self, sample: Sample) -> None:
        if self._settings.verbalizer == "kpt":
            transformed = self.transform(sample.unlabelled[:, : self._masks])
            self.fine.widen(self._at_fine_masks(transformed).flatten(0, 1))
            if self.coarse is not None:
                self.coarse.widen(transformed[:, 0::2].flatten(0, 1))
        if getattr(self._settings, "prior_correction", False):
            self.shift = -self(sample.unlabelled).mean(0)

    def forward(self, h: Tensor) -> Tensor:
        """[rows, views, size] to [rows, classes]."""
        transformed = self.transform(h if h.shape[1] == self._masks else h[:, : self._masks])
        scores = self.fine(self._at_fine_masks(transformed))
        if self.coarse is not None:
            coarse = self.coarse(transformed[:, 0::2]).log_softmax(-1)
            scores = scores.log_softmax(-1) + coarse[..., self.coarse_of]
        return _mean_over_templates(scores) + self.shift

    def summary(self, h: Tensor) -> Tensor:
        """One vector a row: the mean over templates at the mask of the fine class."""
        return _mean_over_templates(self._at_fine_masks(h))

    def _at_fine_masks(self, views: Tensor) -> Tensor:
        return views if self.coarse is None else views[:, 1::2]


def _mean_over_templates(values: Tensor) -> Tensor:
    """Most studies have one, whose mean would cost a GPU two launches in each step."""
    return values.squeeze(1) if values.shape[1] == 1 else values.mean(1)
