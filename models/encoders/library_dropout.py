"""Gives an encoder that the transformers library runs our dropout masks in place of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from models.encoders.attention import attention_keeping
from models.encoders.masks import Site

_OTHER_DRAWS = ("rand", "bernoulli", "dropout", "normal", "uniform")


class GivenDropout(TorchFunctionMode):
    """Asks `mask_for` at each dropout on a batch of [texts, width]. With no answer, torch draws as usual."""

    def __init__(self, shape: Sequence[int], mask_for: Callable[[Site | None], Tensor | None]) -> None:
        """`mask_for` is given None for a draw that does not go text by text."""
        super().__init__()
        (self._texts, self._width), self._mask_for = shape, mask_for

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = None
        if func is functional.dropout:
            result = self._dropout(*args, **(kwargs or {}))
        elif func is functional.scaled_dot_product_attention:
            result = self._attention(*args, **(kwargs or {}))
        elif any(word in getattr(func, "__name__", "") for word in _OTHER_DRAWS):
            self._mask_for(None)
        return func(*args, **(kwargs or {})) if result is None else result

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, **_: Any) -> Tensor | None:
        kept = self._mask_for(self._site(input.shape, p)) if training and p else None
        return None if kept is None else input * kept

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor | None:
        if not dropout_p:
            return None
        plain = not is_causal and not enable_gqa
        kept = self._mask_for(self._site((*query.shape[:-1], key.shape[-2]), dropout_p) if plain else None)
        return None if kept is None else attention_keeping(query, key, value, attn_mask, kept, scale)

    def _site(self, shape: Sequence[int], rate: float) -> Site | None:
        if len(shape) == 3 and tuple(shape[:2]) == (self._texts, self._width):
            return Site(False, shape[2], rate)
        if len(shape) == 4 and (shape[0], *shape[2:]) == (self._texts, self._width, self._width):
            return Site(True, shape[1], rate)
        return None


def survey(adapted: Iterable[nn.Module], run: Callable[[tuple[int, int]], object]) -> Counter[Site] | None:
    """The dropout sites of a model in training, which `run` calls on a batch of [texts, width].

    None if it draws, or calls a layer that takes adapters, on something other than the batch's texts.
    DeBERTa does so with its table of relative positions, which trials then could not share.
    """
    shape = 3, 11
    met: Counter[Site | None] = Counter()

    def check(_: nn.Module, given: tuple[Tensor, ...]) -> None:
        if given[0].shape[:-1] != shape:
            met[None] += 1

    hooks = [layer.register_forward_pre_hook(check) for layer in adapted]
    try:
        with torch.no_grad(), GivenDropout(shape, lambda site: met.update([site])):
            run(shape)
    finally:
        for hook in hooks:
            hook.remove()
    return None if None in met else Counter({site: count for site, count in met.items() if site})
