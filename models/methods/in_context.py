"""A language model that is shown the nearest training rows, as in Milios et al., arXiv 2309.10954."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.nn import functional

from models.encoders.answering import Answering, load_llm
from models.encoders.encoding import encode
from models.encoders.precision import DTYPES
from models.prompts.dialogue import Dialogue, Text
from models.runtime import using_threads
from models.settings.in_context import retrieval
from models.settings.whole import WholeConfig
from models.types import Labels, pair

_ROWS, _VECTORS = "examples.json", "examples.safetensors"
_PROMPTS_AT_ONCE = 1024
"""Bounds the memory that token ids take."""


class InContext:
    def __init__(self, config: WholeConfig, labels: Labels, device: str) -> None:
        self._config, self._device, self._dialogue = config, device, Dialogue(config, labels)
        self.classes_ = labels.names
        self._examples: list[tuple[Text, int]] = []
        self._vectors = torch.empty(0)
        self._answered: dict[Text, NDArray[np.float64]] | None = None
        """A trial asks about its validation rows up to three times. A loaded model remembers nothing."""

    def fit(self, texts: Sequence[Text], labels: Sequence[str]) -> None:
        self._answered = {}
        if self._config.values["examples"] and texts:
            places = {name: place for place, name in enumerate(self.classes_)}
            self._examples = [(text, places[label]) for text, label in zip(texts, labels, strict=True)]
            self._vectors = self._encoded(texts)

    def predict_proba(self, texts: Sequence[Text]) -> NDArray[np.float64]:
        """p(class) ∝ the likelihood of its whole name and the marker that ends it."""
        known = {} if self._answered is None else self._answered
        new = [text for text in dict.fromkeys(texts) if text not in known]
        for start in range(0, len(new), _PROMPTS_AT_ONCE):
            some = new[start : start + _PROMPTS_AT_ONCE]
            known.update(zip(some, self._answering.log_likelihoods(self.prompts(some)), strict=True))
        return np.asarray(special.softmax([known[text] for text in texts], axis=1))

    @cached_property
    def _answering(self) -> Answering:
        llm, dtype = self._config.pretrained["llm"], DTYPES[self._config.values["precision"]]
        model = load_llm(llm, torch.device(self._device), dtype)
        return Answering(llm, model, self._dialogue.answers, self._dialogue.shared)

    def prompts(self, texts: Sequence[Text]) -> list[list[int]]:
        shown = self._nearest(texts) if self._examples else [[] for _ in texts]
        return list(map(self._dialogue.prompt, texts, shown))

    def _nearest(self, texts: Sequence[Text]) -> list[list[tuple[Text, int]]]:
        """By cosine, the nearest first. A text at a time on one thread, so that no company rounds a tie."""
        vectors, count = self._encoded(texts), self._config.values["examples"]
        with using_threads(1):
            cosines = (self._vectors @ own.clone() for own in vectors)
            rows = [own.sort(descending=True, stable=True).indices[:count].clone() for own in cosines]
        return [[self._examples[row] for row in own] for own in torch.stack(rows).cpu().tolist()]

    def _encoded(self, texts: Sequence[Text]) -> Tensor:
        joined = [text if isinstance(text, str) else pair(*text) for text in texts]
        vectors = torch.tensor(encode(retrieval(self._config), joined, self._device))
        return functional.normalize(vectors, dim=1).to(self._device)

    def save(self, folder: Path) -> None:
        (folder / _ROWS).write_text(json.dumps(self._examples), "utf-8")
        (folder / _VECTORS).write_bytes(safetensors.torch.save({"vectors": self._vectors.cpu()}))

    @classmethod
    def load(cls, folder: Path, config: WholeConfig, labels: Labels, device: str) -> Self:
        model = cls(config, labels, device)
        rows: list[Any] = json.loads((folder / _ROWS).read_text("utf-8"))
        model._examples = [(text, range(len(labels.names)).index(label)) for text, label in rows]
        model._vectors = safetensors.torch.load_file(folder / _VECTORS)["vectors"].to(device, copy=True)
        if len(model._vectors) != len(rows):
            raise ValueError(f"{_ROWS} and {_VECTORS} differ in their rows")
        return model
