"""How likely a causal language model finds each of some answers to a prompt.

The prompt is read once. The answers then form a tree, in which each token sees the prompt and its own
ancestors, so one pass scores them all.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

from models.encoders.description import Encoder
from models.encoders.encoding import run_groups
from models.encoders.library import load_model
from models.limits import LLM_TOKENS, TREE_TOKENS
from models.runtime import free_memory, using_threads

Ids = Sequence[int]

_loaded: dict[tuple[Encoder, torch.device, torch.dtype], Any] = {}


def load_llm(llm: Encoder, device: torch.device, dtype: torch.dtype) -> Any:
    """A process keeps one for its next trial. That goes before another is loaded, as two may not fit."""
    if (llm, device, dtype) not in _loaded:
        _loaded.clear()
        free_memory(device)
        with torch.random.fork_rng(devices=[]):
            _loaded[llm, device, dtype] = load_model(llm, AutoModelForCausalLM, dtype, device).eval()
    return _loaded[llm, device, dtype]


def tokens_in_common(one: Ids, other: Ids) -> int:
    """How many they both start with."""
    shorter = min(len(one), len(other))
    return next((place for place in range(shorter) if one[place] != other[place]), shorter)


@dataclass(frozen=True)
class _Tree:
    """Node 0 is the prompt's last token. Each other is a token that some answers go on from."""

    tokens: Tensor
    """[nodes - 1]"""
    sees: Tensor
    """[nodes, nodes]: a node's ancestors, and itself."""
    sources: Tensor
    targets: Tensor
    is_step: Tensor
    """[answers, longest]: each token of an answer, the node that predicts it, and whether there is one."""

    @classmethod
    def of(cls, answers: Sequence[Ids], device: torch.device) -> "_Tree":
        starts = dict.fromkeys(tuple(own[:length]) for own in answers for length in range(len(own)))
        nodes = {start: number for number, start in enumerate(starts)}
        sees = np.zeros((len(nodes), len(nodes)), bool)
        sources, targets = np.full((2, len(answers), max(map(len, answers))), -1)
        for row, own in enumerate(answers):
            path = [nodes[tuple(own[:length])] for length in range(len(own))]
            sees[np.ix_(path, path)] |= np.tri(len(path), dtype=bool)
            sources[row, : len(own)], targets[row, : len(own)] = path, own
        tokens = np.array([start[-1] for start in nodes if start], np.int64)
        parts = tokens, sees, sources.clip(0), targets.clip(0), sources >= 0
        return cls(*(torch.from_numpy(part).to(device) for part in parts))


def _portions(answers: Sequence[Ids]) -> Iterator[list[Ids]]:
    """As many at a time as one tree may hold."""
    portion: list[Ids] = []
    for answer in answers:
        if portion and sum(map(len, portion)) + len(answer) > TREE_TOKENS:
            yield portion
            portion = []
        portion.append(answer)
    yield portion


class Answering:
    """`shared` are the tokens that prompts usually start with, which are read only once."""

    def __init__(self, llm: Encoder, model: Any, answers: Sequence[Ids], shared: Ids) -> None:
        self._model, self._answers, self._shared = model, answers, list(shared)
        self._trees = [_Tree.of(portion, model.device) for portion in _portions(answers)]
        self._takes_trees = llm.architecture.takes_trees
        if self._takes_trees:
            # The library has renamed it, and a model would take the wrong one in silence.
            is_renamed = "cache" in inspect.signature(model.forward).parameters
            self._cache_keyword = "cache" if is_renamed else "past_key_values"
            self._start = DynamicCache()
            with torch.no_grad(), using_threads(1):
                self._read([shared], self._start)

    def log_likelihoods(self, prompts: Sequence[Ids]) -> NDArray[np.float64]:
        """[prompts, answers]. On a CPU a row is the same, bit for bit, in any company and threads."""
        device, found = self._model.device, np.empty((len(prompts), len(self._answers)))
        score = self._by_trees if self._takes_trees else self._one_by_one

        @torch.no_grad()
        def run(group: list[int]) -> Tensor:
            return score([prompts[row] for row in group]).cpu()

        # Like lengths need the least padding.
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        widest = max(map(len, prompts)) + max(len(tree.sees) for tree in self._trees)
        size = 1 if device.type == "cpu" or not self._takes_trees else max(LLM_TOKENS // widest, 1)
        groups = [order[start : start + size] for start in range(0, len(order), size)]
        for group, scores in run_groups(run, groups, device):
            found[group] = scores.numpy()
        return found

    def _by_trees(self, prompts: Sequence[Ids]) -> Tensor:
        # Each prompt keeps a token to read, beside its last.
        known = min(tokens_in_common(self._shared, own[:-2]) for own in prompts)
        cache = DynamicCache()
        for number, layer in enumerate(self._start.layers if known else ()):
            parts = (
                part[:, :, :known].expand(len(prompts), -1, -1, -1) for part in (layer.keys, layer.values)
            )
            cache.update(*parts, number)
        self._read([own[known:-1] for own in prompts], cache)
        last, place = self._tensor([[own[-1], len(own) - 1] for own in prompts]).split(1, 1)
        return torch.cat([self._by_tree(tree, cache, last, place) for tree in self._trees], 1)

    def _read(self, rows: Sequence[Ids], cache: DynamicCache) -> None:
        """Padding comes last, where no real token sees it."""
        width = max(map(len, rows))
        ids = self._tensor([[*own, *[0] * (width - len(own))] for own in rows])
        self._logits(cache, input_ids=ids, logits_to_keep=1)

    def _logits(self, cache: DynamicCache, **inputs: Any) -> Any:
        return self._model(**inputs, **{self._cache_keyword: cache}, use_cache=True).logits

    def _by_tree(self, tree: _Tree, cache: DynamicCache, last: Tensor, place: Tensor) -> Tensor:
        """[prompts, its answers]. `last` and `place` are [prompts, 1]: the last token, and its position."""
        count, positions = len(last), place + tree.sees.sum(1) - 1
        earlier = torch.arange(cache.get_seq_length(), device=last.device).expand(count, -1)
        is_real = (earlier < place)[:, None].expand(-1, len(tree.sees), -1)
        sees = torch.cat([is_real, tree.sees.expand(count, -1, -1)], 2)
        distances = positions[:, :, None] - torch.cat([earlier, positions], 1)[:, None]
        logits = self._logits(
            cache,
            input_ids=torch.cat([last, tree.tokens.expand(count, -1)], 1),
            position_ids=positions,
            attention_mask=self._masks(sees, distances),
        )
        cache.crop(-len(tree.sees))
        # A prompt at a time, since full precision takes twice the memory again.
        steps = torch.stack([own.float().log_softmax(1)[tree.sources, tree.targets] for own in logits])
        return steps.double().where(tree.is_step, 0).sum(2)

    def _masks(self, sees: Tensor, distances: Tensor) -> Tensor | dict[str, Tensor]:
        """The library takes a mask as it is, so a layer's sliding window must be in it."""
        config, dtype = self._model.config, self._model.dtype

        def added(allowed: Tensor) -> Tensor:
            return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)[
                :, None
            ]

        if not (window := getattr(config, "sliding_window", None)):
            return added(sees)
        near = added(sees & (distances < window))
        is_mixed = getattr(config, "layer_types", None)
        return {"full_attention": added(sees), "sliding_attention": near} if is_mixed else near

    def _one_by_one(self, prompts: Sequence[Ids]) -> Tensor:
        """For a model that may not heed a tree's mask or positions, such as one with recurrent layers."""
        [prompt], scores = prompts, []
        for answer in self._answers:
            ids = self._tensor([[*prompt, *answer]])
            logits = self._model(input_ids=ids[:, :-1]).logits[0, -len(answer) :]
            scores.append(
                logits.float().log_softmax(1).gather(1, ids[0, -len(answer) :, None]).double().sum()
            )
        return torch.stack(scores)[None]

    def _tensor(self, rows: Sequence[Ids]) -> Tensor:
        return torch.tensor(rows).to(self._model.device)
