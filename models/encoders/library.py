"""Any other encoder, run by the transformers library."""

import copy
import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import repeat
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
from models.encoders.library_dropout import GivenDropout, survey
from models.encoders.masks import Site
from models.encoders.operands import EMBEDDINGS, LORA_DOWN, LORA_UP, Operands, with_low_rank
from models.errors import ModelError

_BLOCK = 128
"""Smaller than the packed pass's block, since here texts of different lengths cannot share one."""
_TRIED_TOKENS = 8
_QUERIES_AND_VALUES = {
    *("query", "value", "q", "v", "q_proj", "v_proj", "query_proj", "value_proj", "Wq", "Wv"),
    *("query_global", "value_global", "q_b_proj", "kv_b_proj", "kv_proj"),
    *("Wqkv", "c_attn", "query_key_value", "qkv_proj"),
}
"""The linear layers that give queries or values, alone or with the keys. peft adapts those."""
_ALSO_ADAPTED = {"deberta": {"in_proj"}, "phi": {"fc1", "fc2"}, "nemotron_h": {"k_proj", "o_proj"}}
"""By peft, in these families alone."""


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
        return result.reshape(*states.shape[:-1], result.shape[-1])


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
    """Everything above the table of word vectors. Its tensors' names start with `network.model`."""

    _drops_from: int | None = None
    _operands = Operands({})
    """Those of the latest pass. The library calls its layers with their input alone."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self._name, self._shape = encoder.name, encoder.architecture
        self._global_attention = encoder.global_attention
        self.model = load_model(encoder)
        if isinstance(getattr(self.model, "pooler", None), nn.Module):
            self.model.pooler = nn.Identity()
        table = self.model.get_input_embeddings()
        self._word_scale = (
            float(getattr(table, "embed_scale", 1.0)) if encoder.architecture.scales_words else 1.0
        )
        self._check_word_vectors(table.weight)
        self._places: list[tuple[nn.Module, str, str]] = []
        self._sites: list[Counter[Site] | None] = []

    def _check_word_vectors(self, table: Tensor) -> None:
        """The model is given word vectors, and so must not do anything else with token ids."""
        ids = torch.arange(_TRIED_TOKENS)[None] + len(table) // 2
        try:
            [ours], theirs = self.run(table[ids]), self.model(input_ids=ids, **self._for_longformer(ids))[0]
        except (ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
            raise ModelError(f"transformers cannot run {self._name!r} on a plain text: {error}") from error
        if not torch.allclose(ours, theirs, rtol=1e-3, atol=1e-3):
            raise ModelError(
                f"episweep cannot reproduce the vectors of {self._name!r}: "
                "it reads token ids in a way of its own"
            )

    def for_one_reader(self) -> "LibraryNetwork":
        """A copy that shares the weights' memory, and computes with the operands of each pass."""
        own = copy.deepcopy(self, {id(shared): shared for shared in (*self.parameters(), self._sites)})
        names = {id(parameter): name for name, parameter in own.named_parameters("network")}
        for module in own.modules():
            own._places += [(module, key, names[id(p)]) for key, p in module.named_parameters(recurse=False)]
        for name, layer in own._linear_layers().items():
            layer.register_forward_hook(partial(_adapt, weakref.proxy(own), name))
        return own

    @property
    def layers(self) -> list[str]:
        for name, module in self.named_modules(prefix="network"):
            if isinstance(module, nn.ModuleList) and len(module) == self._shape.layers:
                return [f"{name}.{number}" for number in range(len(module))]
        raise ModelError(f"train: top cannot find the layers of {self._name!r}; use train: lora or all")

    def adapted(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each layer that LoRA changes."""
        if not (layers := self._adapted_layers()):
            raise ModelError(f"train: lora finds no linear layers in {self._name!r}; use train: top or all")
        return {name: _linear_shape(layer) or (0, 0) for name, layer in layers.items()}

    def _linear_layers(self) -> dict[str, nn.Module]:
        return {name: each for name, each in self.named_modules(prefix="network") if _linear_shape(each)}

    def _adapted_layers(self) -> dict[str, nn.Module]:
        """The linear layers that give queries and values; all of them, if those cannot be told."""
        linear, chosen = (
            self._linear_layers(),
            {*_QUERIES_AND_VALUES, *_ALSO_ADAPTED.get(self._shape.family, ())},
        )
        return {name: each for name, each in linear.items() if name.split(".")[-1] in chosen} or linear

    def dropout_sites(self, words: Tensor, first: int) -> Counter[Site] | None:
        """Of all its layers. None if they cannot be given masks trial by trial."""

        def run(shape: tuple[int, int]) -> None:
            # One text is short, since the library may take another path for a batch with no padding.
            present = torch.ones(shape, dtype=torch.int64, device=words.device)
            present[-1, 1:] = 0
            with torch.autocast(words.device.type, half, enabled=half is not None):
                self.train().run(words[present], None, present)
            self.eval()

        if self._shape.reads_padding:
            return None
        if not self._sites:
            half = next((p.dtype for p in self.parameters() if p.dtype != torch.float32), None)
            self._sites.append(survey(self._adapted_layers().values(), run))
        return self._sites[0]

    def states(self, words: Tensor, batch: Batch, operands: Operands, depths: Sequence[int]) -> list[Tensor]:
        """The last states, then those after each of these numbers of layers.

        Where the batch has places that are read, the last states are theirs alone.
        """
        self._adopt(operands)
        is_half = operands.dtype != torch.float32
        with torch.autocast(words.device.type, operands.dtype if is_half else None, enabled=is_half):
            inexactly = self._one_by_one if self._shape.reads_padding else self._padded
            run = self._exactly if isinstance(batch, ExactBatch) else inexactly
            last, *inner = run(words, batch, depths)
        return [batch.read(last) if batch.has_reads else last, *inner]

    def _adopt(self, operands: Operands) -> None:
        self._operands, first = operands, operands.drops_from
        for module, key, name in self._places:
            if name in operands.tensors:  # Only a lone trial trains the encoder's own weights.
                module._parameters[key] = operands.tensors[name].squeeze(0)  # type: ignore[assignment]
        if first != self._drops_from:
            self.train(first == EMBEDDINGS)
            for layer in () if first in (None, EMBEDDINGS) else self.layers[first:]:
                self.get_submodule(layer.removeprefix("network.")).train()
            self._drops_from = first

    def _padded(self, words: Tensor, batch: Batch, depths: Sequence[int]) -> list[Tensor]:
        present, masks = (batch.owners_in_rows() > 0).long(), self._operands.masks
        if not words.is_cpu:
            present = _Present.of(present, min(map(min, batch.lengths)) == batch.width)

        def mask_for(site: Site | None) -> Tensor | None:
            kept = masks.take(site) if masks else None
            return batch.in_rows(kept) if kept is not None and site and not site.pairs else kept

        segments = batch.in_rows(batch.segments) if batch.has_segments else None
        with GivenDropout(present.shape, mask_for) if masks else nullcontext():
            return list(map(batch.from_rows, self.run(batch.in_rows(words), segments, present, depths)))

    def _one_by_one(self, words: Tensor, batch: Batch, depths: Sequence[int]) -> list[Tensor]:
        if batch.trials > 1:
            raise NotImplementedError(f"{self._name!r} reads padding, so it is given one text at a time")
        texts = []
        for own, segments, length in zip(
            *map(batch.in_rows, (words, batch.segments)), *batch.lengths, strict=False
        ):
            given = own[None, :length], segments[None, :length] if batch.has_segments else None
            states = torch.cat(self.run(*given, None, depths))
            texts.append(functional.pad(states, (0, 0, 0, batch.width - length)))
        return list(map(batch.from_rows, torch.stack(texts, 1)))

    def _exactly(self, words: Tensor, batch: Any, depths: Sequence[int]) -> list[Tensor]:
        segments = batch.runs(batch.segments) if batch.has_segments else repeat(None)
        with _FixedBlocks():
            runs = [self.run(*run, None, depths) for run in zip(batch.runs(words), segments, strict=False)]
        return [torch.cat([each.flatten(0, 1) for each in parts])[None] for parts in zip(*runs, strict=True)]

    def run(
        self,
        words: Tensor,
        segments: Tensor | None = None,
        mask: Tensor | None = None,
        depths: Sequence[int] = (),
    ) -> list[Tensor]:
        """As `states`, for word vectors of [texts, width, size] and with all their last states."""
        if mask is not None and self._shape.family == "mobilebert":
            words = words * mask[..., None]  # It joins each word to the next, and the last to zeros.
        given = {"inputs_embeds": words if self._word_scale == 1 else words * self._word_scale}
        given |= self._for_longformer(words)
        if segments is not None and getattr(self.model.config, "type_vocab_size", 0) > 1:
            given["token_type_ids"] = segments
        output = self.model(**given, attention_mask=mask, output_hidden_states=bool(depths))
        states = [output[0], *(output.hidden_states[depth] for depth in depths)]
        if any(own.shape[-1] != self._shape.hidden_size for own in states):
            raise ModelError(f"the vectors of {self._name!r} are not as long as its `hidden_size` says")
        return states

    def _for_longformer(self, texts: Tensor) -> dict[str, Tensor]:
        """It pads texts to a multiple of its window, and would number the padding past its last position."""
        if self._shape.family != "longformer":
            return {}
        places = torch.arange(texts.shape[1], device=texts.device).repeat(len(texts), 1)
        given = {"position_ids": places + self._shape.first_position}
        return given | ({"global_attention_mask": (places == 0).long()} if self._global_attention else {})


def _adapt(network: Any, name: str, _: nn.Module, given: Sequence[Tensor], base: Tensor) -> Tensor:
    tensors, scales = network._operands.tensors, network._operands.lora_scales
    if f"{name}.{LORA_UP}" not in tensors:
        return base
    return with_low_rank(
        base, given[0], tensors[f"{name}.{LORA_DOWN}"], tensors[f"{name}.{LORA_UP}"] * scales
    )


def _linear_shape(module: Any) -> tuple[int, int] | None:
    """Outputs and inputs. GPT-2's `Conv1D` is a linear layer with its weight transposed."""
    if isinstance(module, nn.Linear):
        return module.out_features, module.in_features
    return module.weight.shape[::-1] if type(module).__name__ == "Conv1D" else None


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


@quietly()  # The library reports every tensor of the language head as unexpected.
def load_model(
    encoder: Encoder,
    kind: Any = AutoModel,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Any:
    """Frozen, and in memory of its own."""
    try:
        folder = encoder.locate()
        plain = {"dtype": dtype, "weights_only": True, "trust_remote_code": encoder.remote_code}
        plain |= {
            "use_safetensors": not any(map(is_pickle, weight_files(folder))),
            "output_loading_info": True,
        }
        if encoder.remote_code:
            model, found = kind.from_pretrained(folder, **plain)
        else:
            with _refusing_hub_kernels():
                # On a GPU the library would swap layers for kernels from the hub.
                config = _plain_config(folder)
                model, found = kind.from_pretrained(folder, **plain, config=config, use_kernels=False)
    except (ValueError, OSError, pickle.UnpicklingError) as error:
        raise ModelError(f"transformers cannot load {encoder.name!r}: {error}") from error
    # The library would fill in random numbers. Its pooler is never used.
    if missing := sorted(name for name in found["missing_keys"] if not name.startswith("pooler")):
        raise ModelError(f"the weights of {encoder.name!r} have no tensor {missing[0]!r}")
    model.config.use_cache = False
    model.requires_grad_(False).to(device)
    # On a CPU the library's tensors are views of the file, and would change if that were overwritten.
    for tensor in (*model.parameters(), *model.buffers()) if torch.device(device).type == "cpu" else ():
        tensor.data = tensor.data.clone()
    encoder.check_unchanged()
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
