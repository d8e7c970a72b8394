"""Prompt vectors that are learned. Each module gives [length, size] when called."""

import torch
from torch import Tensor, nn

_HIDDEN = 128


class SoftPrompt(nn.Module):
    """Free vectors, after Lester et al. They start as the vectors of random tokens."""

    def __init__(self, words: Tensor, length: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(words[torch.randint(len(words), (length,))])

    def forward(self) -> Tensor:
        return self.vectors


class PTuning(nn.Module):
    """Vectors from a BiLSTM and an MLP, which tie each to its neighbours, after Liu et al."""

    def __init__(self, words: Tensor, length: int) -> None:
        super().__init__()
        self.inputs = nn.Parameter(torch.randn(length, _HIDDEN))
        self.lstm = nn.LSTM(_HIDDEN, _HIDDEN, bidirectional=True)
        self.mlp = nn.Sequential(
            nn.Linear(2 * _HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, words.shape[1])
        )

    def forward(self) -> Tensor:
        return self.mlp(self.lstm(self.inputs)[0])


LEARNED_PROMPTS = {"soft": SoftPrompt, "p_tuning": PTuning}
