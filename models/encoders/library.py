"""Any other encoder, run by the transformers library."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModel
from transformers.integrations import hub_kernels
from transformers.utils import logging

from models.encoders.attention import fused_attention
from models.encoders.batch import Batch, ExactBatch, in_blocks
from models.encoders.description import Encoder
from models.encoders.files import is_pickle, weight_files
from models.encoders.library_dropout import GivenDropout
from models.errors import ModelError

_BLOCK = 128
"""Smaller than the packed pass's block, since here texts of different lengths cannot share one."""
_TRIED_TOKENS = 8


class _FixedBlocks(TorchFunctionMode):
    """Runs every linear layer on blocks of one size."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.matmul and args[0].ndim == args[1].ndim == 4:
            # Attention, a text at a time: a batched product rounds by its size and alignment.
            fresh = [[text.clone(memory_format=torch.contiguous_format) for text in side] for side in args]
            return torch.stack([func(one, other) for one, other in zip(*fresh, strict=True)])
        if func is functional.scaled_dot_product_attention and len(args) == 3:
            return fused_attention(*args, **(kwargs or {}))
        if func is not functional.linear:
            return func(*args, **(kwargs or {}))
        states, *rest = args
        rows = states.reshape(-1, states.shape[-1]).contiguous()
        result = in_blocks(lambda block: func(block, *rest, **(kwargs or {})), [rows], _BLOCK)
        return result.reshape(*states.shape[:-1], -1)


class _Present(Tensor):
    """An attention mask that knows whether it is all true. The library asks, which would wait for a GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _full: bool

    @classmethod
    def of(cls, mask: Tensor, full: bool) -> "_Present":
        known = mask.as_subclass(cls)
        known._full = full
        return known

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.of(super().to(*args, **kwargs), self._full)

    def all(self, *args: Any, **kwargs: Any) -> Tensor:
        return super().all(*args, **kwargs) if args or kwargs else torch.tensor(self._full)


class LibraryNetwork(nn.Module):
    """Everything above the table of word vectors."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self._name, self._depth = encoder.name, encoder.layers
        self.model = _load(encoder)
        if isinstance(getattr(self.model, "pooler", None), nn.Module):
            self.model.pooler = None
        # The library's tensors are views of the file, and would change if that were overwritten.
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            tensor.data = tensor.data.clone()
        encoder.check_unchanged()
        table = self.model.get_input_embeddings()
        self._word_scale = (
            float(getattr(table, "embed_scale", 1.0)) if encoder.architecture.scales_words else 1.0
        )
        self._check_word_vectors(table.weight)

    @torch.no_grad()
    def _check_word_vectors(self, table: Tensor) -> None:
        """The model is given word vectors, and so must not do anything else with token ids."""
        ids = torch.arange(_TRIED_TOKENS)[None] + len(table) // 2
        given, own = self.model(inputs_embeds=self._scaled(table[ids]))[0], self.model(input_ids=ids)[0]
        if not torch.allclose(given, own, rtol=1e-3, atol=1e-3):
            raise ModelError(
                f"episweep cannot reproduce the vectors of {self._name!r}: "
                "it reads token ids in a way of its own"
            )

    def _scaled(self, words: Tensor) -> Tensor:
        return words if self._word_scale == 1 else words * self._word_scale

    @property
    def layers(self) -> nn.ModuleList:
        for module in self.model.modules():
            if isinstance(module, nn.ModuleList) and len(module) == self._depth:
                return module
        raise ModelError(f"train: top cannot find the layers of {self._name!r}; use train: lora or all")

    def forward(self, words: Tensor, batch: Batch) -> Tensor:
        """Word vectors [tokens, size] to the vectors that are read, [texts, views, hidden size]."""
        return batch.pool(self._states(words, batch, ())[0])

    def with_layer_means(self, words: Tensor, batch: Batch) -> Tensor:
        """As `forward`, then the mean of all tokens before the first layer and after the middle one."""
        last, *inner = self._states(words, batch, (0, self._depth // 2))
        return torch.cat([batch.pool(last), torch.stack([batch.mean(states) for states in inner], 1)], 1)

    def _states(self, words: Tensor, batch: Batch, depths: Sequence[int]) -> list[Tensor]:
        """All tokens' last states, then their states after each of these numbers of layers."""

        def run(laid_out: Callable[[Tensor], Tensor], mask: Tensor | None = None) -> list[Tensor]:
            segments = None if batch.segments is None or not self._has_segments else laid_out(batch.segments)
            return self._run(laid_out(words), segments, mask, depths)

        words = self._scaled(words)
        if not isinstance(batch, ExactBatch):
            present = batch.present.long()
            if not words.is_cpu:
                present = _Present.of(present, min(batch.lengths) == batch.width)
            with GivenDropout(present.shape, batch.masks.take) if batch.masks else nullcontext():
                return [batch.pack(states) for states in run(batch.pad, present)]
        with _FixedBlocks():
            runs = [run(partial(_side_by_side, tokens, count)) for _, tokens, count in batch.runs()]
        return [torch.cat([states.flatten(0, 1) for states in parts]) for parts in zip(*runs, strict=True)]

    def padded_states(
        self, words: Tensor, segments: Tensor | None, mask: Tensor, depths: Sequence[int]
    ) -> list[Tensor]:
        """As `_states`, for word vectors of [texts, width, size]."""
        return self._run(self._scaled(words), segments if self._has_segments else None, mask, depths)

    @property
    def _has_segments(self) -> bool:
        return getattr(self.model.config, "type_vocab_size", 0) > 1

    def _run(
        self, words: Tensor, segments: Tensor | None, mask: Tensor | None, depths: Sequence[int]
    ) -> list[Tensor]:
        given = {"inputs_embeds": words} | ({} if segments is None else {"token_type_ids": segments})
        output = self.model(**given, attention_mask=mask, output_hidden_states=bool(depths))
        return [output[0], *(output.hidden_states[depth] for depth in depths)]


def _side_by_side(tokens: slice, texts: int, values: Tensor) -> Tensor:
    return values[tokens].unflatten(0, (texts, -1))


def _load(encoder: Encoder) -> Any:
    # The library reports every tensor of the language head as unexpected.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        folder = encoder.locate()
        plain = {"dtype": torch.float32, "weights_only": True, "trust_remote_code": encoder.remote_code}
        plain |= {
            "use_safetensors": not any(map(is_pickle, weight_files(folder))),
            "output_loading_info": True,
        }
        if encoder.remote_code:
            model, found = AutoModel.from_pretrained(folder, **plain)
        else:
            with _refusing_hub_kernels():
                # On a GPU the library would swap layers for kernels from the hub.
                config = _plain_config(folder)
                model, found = AutoModel.from_pretrained(folder, **plain, config=config, use_kernels=False)
    except (ValueError, OSError, pickle.UnpicklingError) as error:
        raise ModelError(f"transformers cannot load {encoder.name!r}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
    # The library would fill in random numbers. Its pooler is never used.
    if missing := sorted(name for name in found["missing_keys"] if not name.startswith("pooler")):
        raise ModelError(f"the weights of {encoder.name!r} have no tensor {missing[0]!r}")
    model.config.use_cache = False
    return model


def _plain_config(folder: Path) -> Any:
    """A config.json can name a repository of code as its attention."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config._attn_implementation not in ("eager", "sdpa"):
        config._attn_implementation = None
    config._experts_implementation = None
    return config


@contextmanager
def _refusing_hub_kernels() -> Iterator[None]:
    """MRA, YOSO and RWKV fetch a kernel while they are built, and the library has no switch for that."""

    def refuse(name: str, *_: Any, **__: Any) -> None:
        raise ValueError(f"it asks for the kernel {name!r}, which is code from the hub")

    fetch, hub_kernels.get_kernel = hub_kernels.get_kernel, refuse
    try:
        yield
    finally:
        hub_kernels.get_kernel = fetch
