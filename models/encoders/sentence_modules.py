"""A sentence encoder's steps after pooling. They are small, and always compute in full precision."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.files import weight_files
from models.encoders.operands import Operands
from models.encoders.recipe import FeatureRecipe
from models.encoders.sentence import Sentence
from models.encoders.weights import read_tensors
from models.errors import ModelError

_NORM_EPSILON = 1e-5


def sentence_vectors(sentence: Sentence, tensors: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """From pooled vectors of [trials, texts, size]. With no trained tensors, [texts, size] serves too."""
    operands = Operands(tensors, x.dtype)
    for number, module in enumerate(sentence.modules):
        name = f"sentence.steps.{number}"
        if module.kind == "Normalize":
            x = functional.normalize(x, dim=-1)
        elif module.kind == "LayerNorm":
            x = operands.norm(f"{name}.norm", x, _NORM_EPSILON)
        else:
            mapped = getattr(nn, module.activation)()(operands.linear(f"{name}.linear", x))
            if module.residual:
                is_projected = f"{name}.residual.weight" in tensors
                mapped = mapped + (operands.linear(f"{name}.residual", x) if is_projected else x)
            x = mapped
    return x[..., : sentence.size]


@lru_cache(maxsize=8)
def sentence_tensors(recipe: FeatureRecipe, device: torch.device) -> dict[str, Tensor]:
    """The pretrained ones, which nothing may write to. Empty unless the recipe reads through these steps."""
    if recipe.sentence is None:
        return {}
    folder, tensors = recipe.encoder.locate(), {}
    for number, module in enumerate(recipe.sentence.modules):
        for file in weight_files(folder / module.folder) if module.kind != "Normalize" else ():
            for name, tensor in read_tensors(file).items():
                tensors[f"sentence.steps.{number}.{name}"] = tensor.detach().to(torch.float32, copy=True)
    recipe.encoder.check_unchanged()
    try:
        pooled = torch.ones(1, len(recipe.sentence.modes) * recipe.encoder.hidden_size)
        sentence_vectors(recipe.sentence, tensors, pooled).view(recipe.size)
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"{folder} does not hold the weights of its sentence modules: {error}") from error
    return {name: tensor.to(device) for name, tensor in tensors.items()}
