"""How evenly a set of vectors fills its space."""

import torch
from torch import Tensor
from torch.nn import functional


def geometry(h: Tensor) -> dict[str, float]:
    """The mean cosine between different rows of h: [rows, size], and moments of its singular values.

    The singular values are those of h as it is, not centred, each divided by their mean.
    """
    h = h.double()
    rows, size = h.shape
    units = functional.normalize(h)
    cosines = units.sum(0).square().sum() - units.square().sum()
    singular = torch.linalg.eigvalsh(h.T @ h if rows >= size else h @ h.T).clamp(min=0).sqrt()
    singular = singular / singular.mean().clamp(min=1e-300)
    deviations = singular - singular.mean()
    variance = deviations.square().mean()
    return {
        "mean_cosine": float(cosines / (rows * (rows - 1))) if rows > 1 else 1.0,
        "singular_median": float(singular.quantile(0.5)),
        "singular_variance": float(variance),
        "singular_skewness": float(deviations.pow(3).mean() / variance**1.5) if variance > 1e-12 else 0.0,
    }
