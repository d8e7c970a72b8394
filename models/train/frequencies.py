"""Moves a model from the class frequencies of its training rows to those of unlabelled texts."""

import torch
from torch import Tensor

_ROUNDS = 100
_TRUST = 0.2
"""The training rows' frequencies count as this share of the unlabelled rows. Without that pull, a model
whose probabilities are too flat drives its weaker classes to zero."""


def frequency_shift(probabilities: Tensor, train_labels: Tensor) -> Tensor:
    """log π − log π_train, with π estimated by the EM of Saerens, Latinne and Decaestecker (2002).

    probabilities: [unlabelled rows, classes]. Gives what to add to the logits, [classes].
    """
    counts = torch.bincount(train_labels, minlength=probabilities.shape[1]).clamp(min=1)
    trained_on = estimate = (counts / counts.sum()).to(probabilities)
    for _ in range(_ROUNDS):
        joint = probabilities * (estimate / trained_on)
        expected = (joint / joint.sum(1, keepdim=True)).mean(0)
        estimate = (expected + _TRUST * trained_on) / (1 + _TRUST)
    return (estimate / trained_on).log()
