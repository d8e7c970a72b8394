"""The encoder in training: `top`, `lora`, `all`, and learned prompts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.batch import Batch
from models.encoders.encoding import run_frozen
from models.encoders.loading import frozen_copy, load_pretrained, thaw
from models.encoders.packed import PackedNetwork
from models.prompts.learned import LEARNED_PROMPTS
from models.prompts.template import Tokens, load_template
from models.settings.config import Config
from models.training.lower_states import lower_states
from models.training.readers import Inputs, Reader
from models.types import Rows

_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


class WordRows(nn.Module):
    """Trainable copies of the word vectors that the training rows use. No other gets a gradient."""

    ids: Tensor

    def __init__(self, words: Tensor) -> None:
        super().__init__()
        self._words = words
        self.register_buffer("ids", torch.zeros(1, dtype=torch.int64, device=words.device))
        self.vectors = nn.Parameter(words[self.ids])

    def cover(self, texts: Sequence[Tokens]) -> None:
        used = sorted({number for text in texts for number in text.ids if number >= 0})
        self.ids = torch.tensor(used, device=self._words.device)
        self.vectors.data = self._words[self.ids]

    def forward(self, ids: Tensor) -> Tensor:
        rows = torch.searchsorted(self.ids, ids).clamp(max=len(self.ids) - 1)
        covered = self.ids[rows] == ids
        return torch.where(covered[:, None], functional.embedding(rows, self.vectors), self._words[ids])


class LiveReader(Reader):
    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        values = config.values
        pretrained = load_pretrained(config.encoder, device)
        self._words = pretrained.words
        self._dtype = _DTYPES[values["precision"]]
        self.network = frozen_copy(pretrained.network)
        self.rows = WordRows(self._words) if values["train"] == "all" else None
        learned = LEARNED_PROMPTS.get(values.get("prompt", ""))
        self.prompt = learned(self._words, values["prompt_length"]) if learned else None
        self._top = list(self.network.layers[-values["top_layers"] :]) if values["train"] == "top" else []
        for part in [self.network] if values["train"] == "all" else self._top:
            thaw(part)
        if values["train"] == "lora":
            self._add_adapters()

    def _add_adapters(self) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        values, targets = self.config.values, self.network.lora_targets
        adapters = LoraConfig(
            r=values["lora_rank"],
            lora_alpha=values["lora_alpha"],
            target_modules=targets if isinstance(targets, str) else list(targets),
        )
        inject_adapter_in_model(adapters, self.network)

    def train(self, mode: bool = True) -> Self:
        """Dropout acts only in layers that learn, so frozen layers give what cached features hold."""
        super().train(mode)
        if self.config.values["train"] in ("head", "top"):
            self.network.eval()
            for layer in self._top:
                layer.train(mode)
        return self

    def inputs(self, rows: Rows, *, training: bool = False) -> Inputs:
        return self._inputs(rows.texts, training)

    def of(self, texts: Sequence[str]) -> Tensor:
        return self._inputs(texts, False).read()

    def _inputs(self, texts: Sequence[str], training: bool) -> "LiveInputs":
        learned = self.config.values.get("prompt_length", 0)
        filled = [load_template(recipe, learned).fill(texts) for recipe in self.config.inputs]
        tokens = [view for views in zip(*filled, strict=True) for view in views]
        if training and self.rows is not None:
            self.rows.cover(tokens)
        below = None
        if self._top and self.prompt is None and isinstance(self.network, PackedNetwork):
            below = lower_states(self.config.encoder, self._frozen_depth, tokens, self.device)
        return LiveInputs(self, tokens, below)

    @property
    def _frozen_depth(self) -> int:
        return self.config.encoder.layers - len(self._top)

    def forward(self, batch: Batch, below: Tensor | None = None) -> Tensor:
        """[texts, views, size], going on from the frozen layers' states if those are given."""
        words = self._word_vectors(batch.ids) if below is None else None
        with torch.autocast(self.device.type, self._dtype, enabled=self._dtype is not None):
            if below is not None and isinstance(self.network, PackedNetwork):
                return self.network.upper(below, batch, self._frozen_depth).float()
            return self.network(words, batch).float()

    def _word_vectors(self, ids: Tensor) -> Tensor:
        tokens = ids.clamp(min=0)
        words = self._words[tokens] if self.rows is None else self.rows(tokens)
        if self.prompt is None:
            return words
        return torch.where(
            ids[:, None] < 0, functional.embedding((-1 - ids).clamp(min=0), self.prompt()), words
        )


class LiveInputs:
    """Each row's text in every template, one after another."""

    def __init__(self, reader: LiveReader, tokens: list[Tokens], below: list[Tensor] | None) -> None:
        self._reader, self._tokens, self._below = reader, tokens, below
        self._templates = len(reader.config.inputs)

    def take(self, positions: NDArray[np.int64]) -> Tensor:
        texts = (positions[:, None] * self._templates + np.arange(self._templates)).ravel().tolist()
        batch = Batch([self._tokens[text] for text in texts], self._reader.device)
        return self._by_row(self._run(batch, texts))

    def read(self) -> Tensor:
        reader = self._reader
        shape = len(self._tokens), reader.config.inputs[0].views, reader.config.encoder.hidden_size
        features = torch.empty(shape, device=reader.device)
        for texts, vectors in run_frozen(self._run, self._tokens, reader.device, exact=False):
            features[texts] = vectors
        return self._by_row(features)

    def _run(self, batch: Batch, texts: list[int]) -> Tensor:
        return self._reader(batch, torch.cat([self._below[text] for text in texts]) if self._below else None)

    def _by_row(self, features: Tensor) -> Tensor:
        return features.unflatten(0, (len(features) // self._templates, self._templates)).flatten(1, 2)
