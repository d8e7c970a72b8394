"""The encoder in training: `top`, `lora`, `all` and learned prompts, for all the trials of a stack."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from models.encoders.batch import Batch
from models.encoders.batching import lay_out, reading_order
from models.encoders.encoding import halving, views
from models.encoders.loading import Pretrained, load_pretrained
from models.encoders.masks import Masks
from models.encoders.operands import EMBEDDINGS, LORA_DOWN, LORA_UP, Operands, rows_of
from models.encoders.packed import PackedNetwork, is_of_a_product
from models.encoders.precision import DTYPES
from models.encoders.sentence_modules import sentence_tensors
from models.encoders.template import Tokens, fill_once, load_template
from models.products import Sink, stacked
from models.prompts.learned import first_prompt, prompt_vectors
from models.runtime import sent
from models.settings.config import Config
from models.streams import Stream
from models.train.features import Chosen
from models.train.lower_states import lower_states

WORD_IDS, WORD_VECTORS = "rows.ids", "rows.vectors"
"""Under `train: all`, only the word vectors that the training texts use are trained: no other gets a
gradient. These are their ids, ascending, and the vectors."""
_NO_WORD = 2**40
_TOKENS_SENT = 2**21
"""An epoch's texts go to the device in one copy, or with more tokens than this in several."""


def tokenised(config: Config, texts: Sequence[str]) -> list[Tokens]:
    """Each text in every template, one after another."""
    templates = (load_template(recipe, config.settings.prompt_length) for recipe in config.inputs)
    filled = [fill_once(template, texts, torch.get_num_threads()) for template in templates]
    return [view for own in zip(*filled, strict=True) for view in own]


def pretrained_for(config: Config, device: torch.device) -> Pretrained:
    precision = "fp32" if config.settings.train in ("top", "all") else config.settings.precision
    return load_pretrained(config.encoder, device, DTYPES[precision])


def first_tensors(config: Config, device: torch.device, texts: Sequence[str]) -> dict[str, Tensor]:
    """What a trial trains beside its head. Until an optimiser takes them, some are the pretrained ones."""
    settings, pretrained = config.settings, pretrained_for(config, device)
    own: dict[str, Tensor] = {}
    if settings.prompt_length:
        own |= first_prompt(settings.prompt, settings.prompt_length, pretrained.words)
    if settings.train == "lora":
        for name, (outputs, inputs) in pretrained.network.adapted().items():
            own[f"{name}.{LORA_DOWN}"] = nn.Linear(inputs, settings.lora_rank, bias=False).weight
            own[f"{name}.{LORA_UP}"] = torch.zeros(outputs, settings.lora_rank)
    elif settings.train != "head":
        parts = pretrained.network.layers[-settings.top_layers :] if settings.top_layers else ["network"]
        prefixes = tuple(f"{part}." for part in parts)
        own |= {name: tensor for name, tensor in pretrained.tensors.items() if name.startswith(prefixes)}
        own |= sentence_tensors(config.inputs[0], device)
        if not config.is_paired:
            own.pop("network.second_segment", None)
    if settings.train == "all":
        used = {number for text in tokenised(config, texts) for number in text.ids if number >= 0}
        own[WORD_IDS] = torch.tensor(sorted(used), dtype=torch.int64).to(device)
        own[WORD_VECTORS] = pretrained.words[own[WORD_IDS]]
    return {name: tensor.detach().to(device) for name, tensor in own.items()}


class Reader:
    """One pass for all the trials, which share whatever is frozen."""

    def __init__(
        self, configs: Sequence[Config], learned: Sequence[Mapping[str, Tensor]], device: torch.device
    ):
        self.config, self.device, self._learned = configs[0], device, learned
        settings = self.config.settings
        self.dtype = DTYPES[settings.precision]
        self.tensors: dict[str, Tensor] = {}
        """The trials' own, [trials, ...]. The first pass stacks those that no optimiser has put here."""
        self.sinks: dict[str, Sink] = {}
        self._pretrained = pretrained_for(self.config, device)
        self._frozen = self._pretrained.shared | sentence_tensors(self.config.inputs[0], device)
        self._network = self._pretrained.network.for_one_reader()
        self._scales = None
        if settings.lora_rank:
            scales = np.array([own.settings.lora_alpha / settings.lora_rank for own in configs], np.float32)
            [self._scales] = sent([scales[:, None, None]], device)
        self.depth = self.config.encoder.layers - settings.top_layers
        """Under `top`, the number of frozen layers."""
        # Dropout acts only in layers that learn, so frozen layers give what cached features hold.
        self._drops_from = {"head": None, "top": self.depth}.get(settings.train, EMBEDDINGS)

    def dtype_of(self, name: str) -> torch.dtype:
        """What a pass takes this tensor in."""
        return self.dtype if is_of_a_product(name) else self._learned[0][name].dtype

    def __call__(self, batch: Batch, below: Tensor | None, streams: Sequence[Stream] | None = None) -> Tensor:
        """[trials, texts, views, size], with dropout if there are `streams`.

        `below` may hold the frozen layers' states, text after text.
        """
        for name in self._learned[0].keys() - self.tensors.keys():
            whole = stacked([own[name] for own in self._learned], _NO_WORD if name == WORD_IDS else 0)
            self.tensors[name] = whole.to(self.dtype_of(name))
        drops_from = self._drops_from if streams else None
        masks = self._masks(batch, streams, drops_from) if streams and drops_from is not None else None
        operands = Operands(
            self._frozen | self.tensors, self.dtype, self.sinks, self._scales, drops_from, masks
        )
        if below is not None and isinstance(self._network, PackedNetwork):
            layers = range(self.depth, self.config.encoder.layers)
            states = self._network.through(below[batch.tokens], batch, operands, layers)
        else:
            [states] = self._network.states(self._word_vectors(batch.ids), batch, operands, ())
        return views(self.config.inputs[0], batch, operands, states)

    def _masks(self, batch: Batch, streams: Sequence[Stream], first: int) -> Masks | None:
        may_share = self.config.encoder.architecture.packed or self._scales is not None
        sites = self._network.dropout_sites(self._pretrained.words, first) if may_share else None
        if sites is None and len(streams) > 1:
            name = self.config.encoder.name
            raise NotImplementedError(f"{name!r} applies dropout or adapters to more than a text's states")
        if sites is None:
            streams[0].seed(self.device)
        return Masks(sites, streams, batch, self.dtype) if sites else None

    def _word_vectors(self, ids: Tensor) -> Tensor:
        words = self._pretrained.words[ids]
        if (known := self.tensors.get(WORD_IDS)) is not None:
            rows = torch.searchsorted(known, ids).clamp(max=known.shape[1] - 1)
            is_own = known.gather(1, rows) == ids
            words = torch.where(is_own[..., None], rows_of(self.tensors[WORD_VECTORS], rows), words)
        if self.config.settings.prompt_length:
            vectors = rows_of(prompt_vectors(self.tensors), (-1 - ids).clamp(min=0))
            words = torch.where(ids[..., None] < 0, vectors, words)
        return words


class Texts:
    """As many rows for each trial, as `tokenised` gives them. It serves as `Features` does."""

    def __init__(self, reader: Reader, tokens: Sequence[Sequence[Tokens]]) -> None:
        self._reader, self._tokens, config = reader, tokens, reader.config
        self._templates, self._below = len(config.inputs), None
        if config.settings.top_layers and not config.settings.prompt_length:
            self._below = lower_states(config.encoder, reader.depth, tokens, reader.device, reader.dtype)

    @torch.no_grad()
    def read(self) -> Tensor:
        """[trials, rows, views, size], without dropout."""
        device, recipe = self._reader.device, self._reader.config.inputs[0]
        lengths = np.array([[len(text.ids) for text in own] for own in self._tokens], np.int64)
        order, groups = reading_order(lengths, recipe.encoder, device)
        features = torch.empty(*lengths.shape, recipe.views, recipe.size, device=device)
        numbers = order + lengths.shape[1] * np.arange(len(order))[:, None]
        for group, vectors in halving(lambda group: next(self._passes([order[:, group]], None)), groups):
            [places] = sent([numbers[:, group].ravel()], device)
            features.flatten(0, 1).index_copy_(0, places, vectors.flatten(0, 1))
        return self._by_row(features)

    def batches(self, chosen: Sequence[Chosen], streams: Sequence[Stream]) -> Iterator[Tensor]:
        """The same for the chosen rows of each batch in turn, with dropout and gradients."""
        each = np.arange(self._templates)
        texts = [[(rows[:, None] * self._templates + each).ravel() for rows in own] for own in chosen]
        longest = max(len(text.ids) for own in self._tokens for text in own)
        at_once = max(_TOKENS_SENT // (longest * sum(map(len, texts[0]))), 1)
        for start in range(0, len(texts), at_once):
            yield from map(self._by_row, self._passes(texts[start : start + at_once], streams))

    def _passes(self, chosen: Sequence[Chosen], streams: Sequence[Stream] | None) -> Iterator[Tensor]:
        """For the positions of texts, and not of rows."""
        reader, known = self._reader, self._below
        texts = [
            [[own[at] for at in some.tolist()] for own, some in zip(self._tokens, batch, strict=True)]
            for batch in chosen
        ]
        batches = [lay_out(own, reader.config.encoder, reader.device) for own in texts]
        Batch.send(batches, reader.device)
        for batch, by_trial in zip(batches, texts, strict=True):
            below = torch.cat([known[text] for own in by_trial for text in own]) if known else None
            yield reader(batch, below, streams)

    def _by_row(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (features.shape[1] // self._templates, self._templates)).flatten(2, 3)
