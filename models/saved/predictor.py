"""Labels new texts with a saved model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray

from models.encoders.precision import does_bf16
from models.encoders.template import CHARACTERS_PER_TOKEN, load_template
from models.errors import ModelError
from models.runtime import fast_arithmetic, own_randomness
from models.saved.checking import abstention_threshold
from models.saved.folder import WEIGHTS, WHOLE_MODEL, read_saved
from models.saved.migration import migrated
from models.settings.config import Config
from models.settings.in_context import tokens_of
from models.settings.whole import AnyConfig, WholeConfig
from models.streams import Stream
from models.train.evaluation import Evaluation
from models.train.model import Classifier, Model
from models.train.stack import Stack
from models.train.whole import WholeModel
from models.types import PAIR_JOINER, Labels, Predictions, Rows, pair

_Config = TypeVar("_Config", Config, WholeConfig)


class Predictor:
    """A trained model, ready to answer."""

    def __init__(self, model: Model, about: Mapping[str, Any]) -> None:
        self.model, self._stack = model, Stack([model])
        self.config: AnyConfig = model.config
        self.labels: Labels = model.labels
        self.epistemic: bool = model.config.method.epistemic
        self.about = about
        self.threshold = abstention_threshold(about)
        """Set if the model was exported to abstain: the least probability at which it answers."""

    @property
    def uncertainties(self) -> dict[str, str]:
        """The columns that `episweep predict` gives for this model, and each one's field of `Predictions`."""
        if not self.config.target.has_classes:
            return {"spread": "spread"} if self.epistemic else {}
        parts = {"aleatoric": "aleatoric", "epistemic": "epistemic"} if self.epistemic else {}
        has_unknown = bool((self.about.get("reading") or {}).get("unknown"))
        return {"uncertainty": "total", **parts, **({"novelty": "novelty"} if has_unknown else {})}

    def abstains(self, answers: Predictions) -> NDArray[np.bool_]:
        """[rows]: true where its prediction is not to be used."""
        return answers.probabilities.max(1, initial=0).astype(float) < (self.threshold or 0.0)

    def predict(
        self, texts: Sequence[str] | Sequence[tuple[str, str]], *, keep_h: bool = False
    ) -> Predictions:
        """A model of pairs takes pairs. Memory grows with their number: pass a few thousand at a time."""
        if isinstance(texts, str):
            raise ModelError("predict takes a list of texts, not one text")
        rows = Rows(list(map(self._joined, texts)), np.zeros(len(texts), np.int64))
        with nullcontext() if self.config.method.whole else fast_arithmetic():
            x = self._stack.joined([self.model.inputs(rows)]).read()
            return Evaluation(self._stack, x, [Stream(torch.device("cpu"))]).predict(keep_h=keep_h)[0]

    def cuts(self, text: str | tuple[str, str]) -> bool:
        """Whether the text is longer than `max_length` allows, so that its end goes unread."""
        if llm := self.config.llm:
            most = self.config.settings.max_length
            return tokens_of(" ".join(self._joined(text).split())[: CHARACTERS_PER_TOKEN * most], llm) > most
        learned = self.config.settings.prompt_length
        return any(load_template(recipe, learned).cuts(self._joined(text)) for recipe in self.config.inputs)

    def _joined(self, text: str | tuple[str, str]) -> str:
        is_paired = self.config.is_paired
        if isinstance(text, str) and (PAIR_JOINER in text or not is_paired):
            return text
        if isinstance(text, str) or not is_paired or len(text) != 2:
            raise ModelError(
                f"this model takes {'pairs of texts' if is_paired else 'texts'}, not {text!r:.60}"
            )
        return pair(*text)


def load_model(folder: str | Path, device: str | None = None, trust_code: bool = False) -> Predictor:
    """Loads the folder that `export` wrote, to label texts with its `predict`.

    `device` is `cpu`, `cuda` or `cuda:N`; by default it is a GPU if there is one. `trust_code` lets the code
    of a user's method or of an encoder, kept in the folder, run.
    """
    folder = Path(folder)
    saved = read_saved(folder, trust_code)
    try:
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{folder / WEIGHTS} cannot be read: {error}") from error
    where = _device(device)
    if isinstance(saved.config, WholeConfig):
        config = saved.config if saved.config.source else _suited(saved.config, where)
        whole = WholeModel.load(config, saved.labels, folder / WHOLE_MODEL, weights, str(where))
        return Predictor(whole, saved.about)
    with own_randomness(where):
        model = Classifier(_suited(saved.config, where), saved.labels, where)
    model.restore(migrated(weights, model))
    return Predictor(model, saved.about)


def _suited(config: _Config, device: torch.device) -> _Config:
    """In float32 on a CPU, so that all CPUs and converted copies agree, and where bf16 would be emulated."""
    names = [name for name in ("precision", "feature_precision") if name in config.values]
    if device.type != "cpu":
        names = [name for name in names if config.values[name] == "bf16" and not does_bf16(device)]
    return replace(config, values={**config.values, **dict.fromkeys(names, "fp32")})


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise ModelError(f"device cannot be {name!r}: use cpu, cuda or cuda:N") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ModelError(f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device
