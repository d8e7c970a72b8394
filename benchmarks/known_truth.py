"""A classification problem whose true probabilities are known, and a model's joint KL from them.

After the Neural Testbed of Osband et al.: Gaussian inputs, and labels drawn from a random ReLU network.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import models
from models.head import checked
from models.metrics.joint import TAU, log_mean_exp
from models.runtime import fast_arithmetic, own_randomness
from models.train.fitting import fit

SIZE = 10
"""Of an input. Heads are built for an encoder of this width, which is never run."""
REPEATS = ("near", "exact")
"""A pair's τ draws are close to its two inputs, as paraphrases are, or are those very inputs."""

_NAMES = ("a", "b", "c")
_WORDS = tuple((name,) for name in _NAMES)
_LABELS = models.Labels(_NAMES, _WORDS, _NAMES, _WORDS, (0, 1, 2))
_HIDDEN = 50
_LOGIT_SD = 3.0
_PAIRS = 150
_NEAR_SD = 0.1


class Problem:
    """One true function. The first rows of a larger training set are those of a smaller one."""

    def __init__(self, seed: int, repeats: str = "near") -> None:
        self.seed = seed
        generator = np.random.default_rng([seed, 0])
        self._first = generator.normal(size=(SIZE, _HIDDEN))
        self._second = generator.normal(size=(_HIDDEN, len(_NAMES)))
        inputs = generator.normal(size=(2 * _PAIRS, SIZE))
        raw = self._network(inputs)
        self._mean, self._scale = raw.mean(0), _LOGIT_SD / raw.std(0)
        draws = 2 * np.arange(_PAIRS)[:, None] + generator.integers(2, size=(_PAIRS, TAU))
        if repeats == "near":
            inputs = inputs[draws.ravel()] + _NEAR_SD * generator.normal(size=(draws.size, SIZE))
            draws = np.arange(draws.size).reshape(draws.shape)
        self._inputs = torch.tensor(inputs, dtype=torch.float32)
        self.truth = torch.tensor(self._logits(inputs), dtype=torch.float32)[None]
        # Even an exact repeat draws its label afresh.
        self._draws = torch.tensor(draws)
        self._labels = torch.tensor(_draw_labels(self._logits(inputs)[draws], generator))

    def _network(self, inputs: np.ndarray) -> np.ndarray:
        return np.maximum(inputs @ self._first, 0) @ self._second

    def _logits(self, inputs: np.ndarray) -> np.ndarray:
        return (self._network(inputs) - self._mean) * self._scale

    def learn(self, settings: Mapping[str, Any], rows: int) -> Tensor:
        """Trains on this many rows, and gives the logits on the scored inputs: [indices, rows, classes]."""
        config, cpu = models.resolve(settings), torch.device("cpu")
        x = np.random.default_rng([self.seed, 1]).normal(size=(rows, SIZE)).astype(np.float32)
        labels = _draw_labels(self._logits(x), np.random.default_rng([self.seed, 2]))
        train = models.Rows([""] * rows, labels, features={config.recipes[0].key: x})
        task = models.Task(_LABELS, train, models.Rows([], labels[:0]))
        with fast_arithmetic(), own_randomness(cpu):
            head = fit([models.TrialSpec(config, task, self.seed)], cpu)[0].model.head.eval()
        with torch.no_grad():
            answers = (checked(head(some[:, None]), head, len(some)) for some in self._inputs.split(64))
            return torch.cat([answer.logits for answer in answers], 1)

    def joint_kl(self, logits: Tensor) -> float:
        """The mean over pairs of log p(τ labels) under the truth, less that under the model."""
        return float((self._log_likelihood(self.truth) - self._log_likelihood(logits)).mean())

    def _log_likelihood(self, logits: Tensor) -> Tensor:
        return log_mean_exp(_log_p(logits)[:, self._labels, self._draws].sum(2))

    def marginal_kl(self, logits: Tensor) -> float:
        truth = _log_p(self.truth)[0]
        return float((truth.exp() * (truth - log_mean_exp(_log_p(logits)))).sum(0).mean())


def epistemic(logits: Tensor) -> float:
    """The mean over rows of the mutual information between the label and the index."""
    p = _log_p(logits).exp()
    return float(torch.special.entr(p.mean(0)).sum(0).mean() - torch.special.entr(p).sum(1).mean())


def _log_p(logits: Tensor) -> Tensor:
    """[indices, classes, rows]: a softmax over a short last axis is slow on a CPU."""
    return logits.transpose(1, 2).contiguous().log_softmax(1)


def _draw_labels(logits: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return (logits + generator.gumbel(size=logits.shape)).argmax(-1)
