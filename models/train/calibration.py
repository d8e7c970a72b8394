"""What is fitted to a trained model's logits: a temperature, and a shift to other class frequencies."""

import torch
from torch import Tensor

from models.metrics.joint import log_mean_exp

_WIDEST, _POINTS, _ZOOMS = 6.0, 9, 5
"""The search starts between 2⁻⁶ and 2⁶, and ends within 0.2% of the optimum."""
_ROUNDS = 100
_TRUST = 0.2
"""The training rows' frequencies count as this share of the unlabelled rows. Without that pull, a model
whose probabilities are too flat drives its weaker classes to zero."""


def fit_temperature(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The T that minimises the weighted NLL of softmax(logits / T), averaged over the indices (Guo et al.).

    logits: [indices, rows, classes]; labels and weights: [rows]. When every row is right, NLL would fall for
    ever as T does. Each of n rows then counts as right with Platt's probability, (n + 1) / (n + 2).
    """
    logits = logits.mT.contiguous()  # A softmax over a short last axis is slow on a CPU.
    is_label = labels == torch.arange(logits.shape[1], device=logits.device)[:, None]
    is_perfect = (logits.softmax(1).mean(0).argmax(0) == labels).all()
    doubt = is_perfect / (len(labels) + 2)

    def loss(exponent: Tensor) -> Tensor:
        log_p = log_mean_exp((logits / 2**exponent).log_softmax(1))
        right = log_p.gather(0, labels[None])[0]
        wrong = log_p.masked_fill(is_label, -torch.inf).logsumexp(0).clamp(min=-1e6)
        return -((1 - doubt) * right + doubt * wrong).double() @ weights

    best, reach = logits.new_zeros(()), _WIDEST
    for _ in range(_ZOOMS):
        tried = best + torch.linspace(-reach, reach, _POINTS, device=logits.device)
        best = tried.gather(0, torch.stack([loss(each) for each in tried]).argmin()[None])[0]
        reach *= 2 / (_POINTS - 1)
    return 2**best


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
