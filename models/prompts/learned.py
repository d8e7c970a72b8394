"""Prompt vectors that are learned."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_HIDDEN = 128


def first_prompt(kind: str, length: int, words: Tensor) -> dict[str, Tensor]:
    """One trial's tensors, by name.

    A `soft` prompt has free vectors, after Lester et al., which start as those of random tokens. `p_tuning`
    takes them from a BiLSTM and an MLP, which tie each to its neighbours, after Liu et al.
    """
    if kind == "soft":
        return {"prompt.vectors": words[torch.randint(len(words), (length,))]}
    inputs, lstm = torch.randn(length, _HIDDEN), nn.LSTM(_HIDDEN, _HIDDEN, bidirectional=True)
    mlp = nn.Sequential(nn.Linear(2 * _HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, words.shape[1]))
    return (
        {"prompt.inputs": inputs}
        | lstm.state_dict(prefix="prompt.lstm.")
        | mlp.state_dict(prefix="prompt.mlp.")
    )


def prompt_vectors(tensors: Mapping[str, Tensor]) -> Tensor:
    """[trials, length, size], from the tensors of any number of trials, each [trials, ...]."""
    if "prompt.vectors" in tensors:
        return tensors["prompt.vectors"]

    def both(name: str) -> Tensor:
        return torch.cat([tensors[f"prompt.lstm.{name}_l0"], tensors[f"prompt.lstm.{name}_l0_reverse"]])

    inputs = tensors["prompt.inputs"]
    both_ways = torch.cat([inputs, inputs.flip(1)])
    driven = _affine(both_ways, both("weight_ih"), both("bias_ih") + both("bias_hh"))
    ahead, back = _lstm(driven, both("weight_hh")).chunk(2)
    states = torch.cat([ahead, back.flip(1)], 2)
    hidden = _affine(states, tensors["prompt.mlp.0.weight"], tensors["prompt.mlp.0.bias"]).relu()
    return _affine(hidden, tensors["prompt.mlp.2.weight"], tensors["prompt.mlp.2.bias"])


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias[:, None], x, weight.mT)


def _lstm(driven: Tensor, recurrent: Tensor) -> Tensor:
    """Many LSTMs, each with weights of its own, which torch's cannot run together.

    (i, f, g, o) = driven + W h;  c ← σ(f) c + σ(i) tanh(g);  h ← σ(o) tanh(c).
    `driven` is [networks, length, 4 × size], W is [networks, 4 × size, size], and h [networks, length, size].
    """
    h = c = driven.new_zeros(len(driven), 1, _HIDDEN)
    states = []
    for step in driven.split(1, 1):
        i, f, g, o = torch.baddbmm(step, h, recurrent.mT).chunk(4, 2)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return torch.cat(states, 1)
