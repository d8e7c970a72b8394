"""Converts a loaded model, and runs the result as its card says to."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.converting import hard_texts, to_onnx, to_transformers
from models.converting.formats import ONNX
from models.converting.tokenizing import plan_tokenization
from models.converting.usage import Text
from models.encoders.library import quietly
from models.errors import ModelError
from models.saved.card import model_card
from models.saved.folder import CARD, CONVERSION
from models.saved.predictor import Predictor
from models.settings.whole import AnyConfig
from models.train.model import Classifier

FORMAT = 1
_BATCH = 16


class Conversion:
    """Writes all of the folder but what `finish` does. The model must be loaded on the CPU."""

    def __init__(self, predictor: Predictor, kind: str, folder: Path, max_characters: int) -> None:
        model = predictor.model
        assert isinstance(model, Classifier)
        self._predictor, self._model, self._kind, self._folder = predictor, model, kind, folder
        cleans = bool(predictor.about.get("clean"))
        self._tokenization = plan_tokenization(model.config, cleans, max_characters)
        self._writer = to_onnx if kind == ONNX else to_transformers
        folder.mkdir()
        self._usage = self._writer.write(folder, predictor, model, self._tokenization)

    def texts_to_check(self) -> list[Text]:
        vocabulary = self._tokenization.vocabulary
        texts = [*hard_texts.TEXTS, *hard_texts.with_added_tokens(vocabulary)[:2]]
        # Only a graph can spell out the special tokens that a tokenizer finds. The card says so.
        if self._kind == ONNX or not vocabulary.spellings():
            texts += hard_texts.with_special_tokens(vocabulary)
        long = hard_texts.long_texts(self._model.config.inputs[0].max_length)
        if not self._model.config.is_paired:
            return [*texts, *long]
        uneven = [(long[0], long[1]), (long[1], long[0]), (long[0], "a"), ("a", long[0]), (long[2], "a")]
        return [*zip(texts, [texts[-1], *texts[:-1]], strict=True), *uneven]

    def answers(self, texts: Sequence[Text]) -> dict[str, NDArray]:
        """By the card's lines. The first text goes alone, and the rest in padded batches."""
        batches = [texts[:1], *(texts[start : start + _BATCH] for start in range(1, len(texts), _BATCH))]
        try:
            with quietly():
                classify = self._usage.load(self._folder)
                found = [self._writer.answers(classify, own, self._model.labels.names) for own in batches]
        # The runtimes' errors share no class.
        except Exception as error:
            raise ModelError(f"the converted model does not run: {str(error)[:300]}") from error
        return {name: np.concatenate([own[name] for own in found]) for name in found[0]}

    def finish(self, config: AnyConfig, checked: Mapping[str, Any], note: str) -> None:
        """Writes the card and the description. `config` has the precision that it was trained in."""
        model, about = self._model, self._predictor.about
        description = {
            "format": FORMAT,
            "kind": self._kind,
            "labels": model.labels.names,
            "thresholds": model.calibration["thresholds"].tolist() if config.target.has_several else None,
            "checked": dict(checked),
            "settings": dict(config.values),
            "encoder_revision": config.encoders[0].revision,
            "about": dict(about),
        }
        text = json.dumps(description, indent=2, default=str) + "\n"
        (self._folder / CONVERSION).write_text(text, encoding="utf-8")
        card = model_card(config, model.labels, about, [*self._usage.lines(), "", note])
        (self._folder / CARD).write_text(card, encoding="utf-8")
