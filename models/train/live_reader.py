"""The encoder in training: `top`, `lora`, `all`, and learned prompts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.adapters import Adapter, Changes, add_adapters
from models.encoders.batch import Batch
from models.encoders.loading import frozen_copy, library_sites, load_in, load_sentence_modules, thaw
from models.encoders.masks import Site
from models.encoders.packed import PackedNetwork
from models.encoders.precision import DTYPES, computing_in
from models.encoders.template import Tokens, fill_once, load_template
from models.prompts.learned import LEARNED_PROMPTS
from models.settings.config import Config
from models.train.joined_inputs import Given, JoinedInputs
from models.train.lower_states import lower_states
from models.train.readers import Inputs, Reader
from models.types import Rows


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
        self.encoder = config.encoder
        self.dtype = DTYPES[values["precision"]]
        self.thawed = values["train"] in ("top", "all")
        """Some of the encoder's own weights learn."""
        pretrained = load_in(torch.float32 if self.thawed else self.dtype, self.encoder, device)
        self._words = pretrained.words
        self.network = frozen_copy(pretrained.network)
        if isinstance(self.network, PackedNetwork) and not config.is_paired:
            self.network.second_segment = None  # It is no part of such a model's weights.
        self.rows = WordRows(self._words) if values["train"] == "all" else None
        learned = LEARNED_PROMPTS.get(values.get("prompt", ""))
        self.prompt = learned(self._words, values["prompt_length"]) if learned else None
        self._top = list(self.network.layers[-values["top_layers"] :]) if values["train"] == "top" else []
        for part in [self.network] if values["train"] == "all" else self._top:
            thaw(part)
        self.sentence = None
        if config.inputs[0].sentence:
            self.sentence = frozen_copy(load_sentence_modules(config.encoder, device))
            if self.thawed:
                thaw(self.sentence)
        if values["train"] == "lora":
            add_adapters(self.network, values["lora_rank"])
        self.adapters = {name: part for name, part in self.named_modules() if isinstance(part, Adapter)}
        scale = values["lora_alpha"] / values["lora_rank"] if self.adapters else 1.0
        self.scale = torch.full((1,), scale, device=device)
        self._holders = [
            (name, part)
            for name, part in self.named_modules()
            if name.startswith("prompt") or name.endswith(("lora_A.default", "lora_B.default"))
        ]
        self.to(device)

    def own_parameters(self) -> dict[str, Tensor]:
        """Those of the adapters and the learned prompt, as those of a group of one trial."""
        return {
            name: parameter[None]
            for prefix, holder in self._holders
            for name, parameter in holder.named_parameters(prefix, recurse=False)
        }

    @property
    def dropout_sites(self) -> Counter[Site] | None:
        """None if they cannot be given masks trial by trial."""
        if isinstance(self.network, PackedNetwork):
            return self.network.dropout_sites
        return library_sites(self.encoder, self.device, self.dtype)

    def train(self, mode: bool = True) -> Self:
        """Dropout acts only in layers that learn, so frozen layers give what cached features hold."""
        super().train(mode)
        if self.config.settings.train in ("head", "top"):
            self.network.eval()
            for layer in self._top:
                layer.train(mode)
        return self

    def inputs(self, rows: Rows, *, training: bool = False) -> Inputs:
        return self._inputs(rows.texts, training)

    def of(self, texts: Sequence[str]) -> Tensor:
        return self._inputs(texts, False).read()

    def _inputs(self, texts: Sequence[str], training: bool) -> "LiveInputs":
        learned = self.config.settings.prompt_length
        filled = [
            fill_once(load_template(recipe, learned), texts, torch.get_num_threads())
            for recipe in self.config.inputs
        ]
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

    def forward(self, batch: Batch, given: Given) -> Tensor:
        """[texts, views, size], going on from the frozen layers' states if those are given."""
        views = self._views(batch, given)
        return views if self.sentence is None else self.sentence(views, batch)

    def _views(self, batch: Batch, given: Given) -> Tensor:
        if given.below is not None and isinstance(self.network, PackedNetwork):
            with computing_in(self.dtype, self.device):
                return self.network.upper(batch.place(given.below), batch, self._frozen_depth).float()
        words = self._word_vectors(batch, given.parameters)
        changes = Changes(self.adapters, given.parameters, given.scales, batch.shares)
        with computing_in(self.dtype, self.device), changes.applied():
            return self.network(words, batch).float()

    def _word_vectors(self, batch: Batch, parameters: Mapping[str, Tensor]) -> Tensor:
        words = self._words[batch.ids] if self.rows is None else self.rows(batch.ids)
        if self.prompt is None:
            return words
        vectors = self.prompt({name.removeprefix("prompt."): own for name, own in parameters.items()})
        of_texts = vectors[:, None].expand(-1, len(batch.lengths) // len(vectors), -1, -1)
        return words.index_copy(0, batch.learned, of_texts.flatten(0, 2))


class LiveInputs:
    """One trial's rows."""

    def __init__(self, reader: LiveReader, tokens: list[Tokens], below: list[Tensor] | None) -> None:
        self._reader, self._tokens = reader, tokens
        self._alone = JoinedInputs(reader, [tokens], reader.scale, below=below)

    def take(self, positions: NDArray[np.int64]) -> Tensor:
        return self._alone.take(positions[None], None).squeeze(0)

    def read(self) -> Tensor:
        return self._alone.read().squeeze(0)

    @staticmethod
    def join(inputs: Sequence["LiveInputs"], parameters: Mapping[str, Tensor]) -> JoinedInputs:
        """The rows of trials that differ in no setting but floats, for one pass of one frozen encoder.

        `parameters` holds each of a reader's trained parameters by its name, as [trials, ...]. They are read
        at every pass, and get the gradients. Raises NotImplementedError, with the reason, for trials that
        must run alone.
        """
        first = inputs[0]._reader
        if first.thawed:
            raise NotImplementedError("trials that train the encoder's own weights cannot share it")
        if first.adapters and first.device.type != "cpu" and first.dropout_sites is None:
            raise NotImplementedError(
                f"{first.config.encoder.name!r} applies dropout or adapters to more than a text's states"
            )
        scales = torch.cat([own._reader.scale for own in inputs])
        return JoinedInputs(first, [own._tokens for own in inputs], scales, parameters)
