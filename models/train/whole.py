"""A whole model, which fits and predicts by itself. It gets texts, and the labels of training rows alone."""

import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from models.errors import DivergedError, ModelError
from models.metrics.joint import plain_pairs
from models.metrics.measuring import entropy, ood_auroc, requested_scores, usual_scores
from models.runtime import own_randomness
from models.settings.keywords import arguments, keywords
from models.settings.whole import FILES, WholeConfig
from models.targets.several import tuned_thresholds
from models.train.temperature import fit_temperature
from models.types import PAIR_JOINER, Answers, Labels, Outcome, Predictions, Rows, Tested, TrialSpec
from models.user_code.importing import importable, printing_aside

Probabilities = NDArray[np.float64]


class WholeModel:
    """Puts the model's probabilities in the order of our classes, then calibrates them and decides."""

    def __init__(
        self, config: WholeConfig, labels: Labels, model: Any, fitted: Mapping[str, NDArray[Any]]
    ) -> None:
        self.config, self.labels, self._model = config, labels, model
        self._name = config.method.name
        self._fitted = dict(fitted)
        """`temperature` and `thresholds`, where it has them."""

    @classmethod
    def fit(cls, config: WholeConfig, labels: Labels, train: Rows, seed: int, device: str) -> Self:
        given = arguments(config.model, config.given, seed, device if config.method.uses_gpu else "cpu")
        for encoder in config.encoders:
            given["encoder"] = str(encoder.locate())
        model = cls(config, labels, config.model(**given), {})
        named = train.labels.copy() if config.target.has_several else np.array(labels.names)[train.labels]
        model._model.fit(model._texts(train.texts), named)
        return model

    @classmethod
    def load(
        cls, config: WholeConfig, labels: Labels, files: Path, fitted: Mapping[str, NDArray[Any]], device: str
    ) -> Self:
        config.check_can_be_saved()
        where = {"device": device} if "device" in keywords(config.model.load) else {}
        try:
            with importable(config.source) if config.source else nullcontext(), printing_aside():
                model = config.model.load(files, **where)
        # A user's `load` may raise anything.
        except Exception as error:
            raise ModelError(f"{config.method.name}.load failed: {type(error).__name__}: {error}") from error
        if not hasattr(model, "predict_proba"):
            raise ModelError(f"{config.method.name}.load must be a classmethod that returns the model")
        return cls(config, labels, model, fitted)

    def weights(self) -> bytes:
        self.config.check_can_be_saved()
        source = self.config.source
        with tempfile.TemporaryDirectory() as folder, importable(source) if source else nullcontext():
            with printing_aside():
                self._model.save(Path(folder))
            files = {
                FILES + path.relative_to(folder).as_posix(): np.fromfile(path, np.uint8)
                for path in Path(folder).rglob("*")
                if path.is_file()
            }
        return safetensors.numpy.save(files | self._fitted)

    def _texts(self, texts: Sequence[str]) -> list[Any]:
        return [text.partition(PAIR_JOINER)[::2] for text in texts] if self.config.is_paired else list(texts)

    def raw(self, texts: Sequence[str]) -> Probabilities:
        """[texts, classes], as the model gives them."""
        if not len(texts):
            return np.empty((0, len(self.labels.names)))
        with printing_aside():
            has_several, found = self.config.target.has_several, self._model.predict_proba(self._texts(texts))
        found = np.asarray(found.detach().cpu().double() if torch.is_tensor(found) else found, float)
        if has_several and found.ndim == 3:
            found = found[..., -1].T  # scikit-learn's MultiOutputClassifier gives [rows, 2] for each label.
        columns = list(range(len(self.labels.names))) if has_several else self._columns()
        if found.shape != (len(texts), len(columns)):
            raise ModelError(
                f"{self._name}.predict_proba gave the shape {found.shape} for {len(texts)} texts and "
                f"{len(columns)} classes"
            )
        if not np.isfinite(found).all():
            raise DivergedError(f"{self._name}.predict_proba gave numbers that are not finite")
        if found.min() < 0 or found.max() > 1 + 1e-3 or not (has_several or _sum_to_one(found)):
            rule = "" if has_several else " that add up to 1 in each row"
            raise ModelError(f"{self._name}.predict_proba must give numbers from 0 to 1{rule}")
        placed = np.zeros((len(texts), len(self.labels.names)))
        placed[:, columns] = found.clip(max=1)
        return placed

    def _columns(self) -> list[int]:
        """The class of each of the model's columns."""
        if not hasattr(self._model, "classes_"):
            raise ModelError(f"{self._name} must set `classes_` in `fit`: the label of each column")
        own = [str(name) for name in self._model.classes_]
        if len(set(own)) < len(own) or not set(own) <= set(self.labels.names):
            raise ModelError(
                f"{self._name}.classes_ must hold labels as `fit` got them, each once, such as "
                f"{self.labels.names[0]!r}; it holds {own!r:.100}"
            )
        return list(map(self.labels.names.index, own))

    def tune(self, raw: Probabilities, rows: Rows) -> None:
        """Chooses the temperature and the thresholds on validation rows."""
        target = self.config.target
        if self.config.settings.calibrate != "none":
            weights = np.ones(len(raw)) if rows.weights is None else rows.weights
            tensors = map(torch.tensor, (target.logits_of(raw)[None], rows.labels, weights))
            self._fitted["temperature"] = fit_temperature(*target.as_choices(*tensors)).numpy()
        if target.has_several:
            rule, calibrated = self.config.settings.thresholds, self._calibrated(raw)
            self._fitted["thresholds"] = tuned_thresholds(rule, calibrated, rows.labels, rows.weights)

    def _calibrated(self, raw: Probabilities) -> Probabilities:
        if "temperature" not in self._fitted:
            return raw
        logits = torch.tensor(self.config.target.logits_of(raw) / self._fitted["temperature"])
        return self.config.target.probabilities(logits, -1).numpy()

    def answers(self, raw: Probabilities, *, keep_h: bool = False) -> Answers:
        """It shows no vectors of its own, so the probabilities stand in for `h`."""
        exact = self._calibrated(raw)
        p, target = exact.astype(np.float32), self.config.target
        # Rounding must not change a class, and thresholds lie between rounded probabilities.
        prediction = target.decide(p if target.has_several else exact, self._fitted.get("thresholds"))
        total, nothing = entropy(target, p), np.zeros(len(p), np.float32)
        return Answers(prediction, p, total, total, nothing, nothing, total, p if keep_h else None)


def _sum_to_one(probabilities: Probabilities) -> bool:
    return bool(np.allclose(probabilities.sum(1), 1, rtol=0, atol=0.01))


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """As a script would seed them. The caller's random numbers come back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with own_randomness(device):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if device.type != "cpu":
                torch.get_device_module(device).manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def run_whole(trial: TrialSpec, device: torch.device) -> Outcome:
    config, task, seed = trial.config, trial.task, trial.seed % 2**32
    assert isinstance(config, WholeConfig)
    config.model  # noqa: B018 (its libraries must be loaded before their threads can be limited)
    found: dict[str, Tested] = {}
    errors: list[str] = []
    with _seeded(seed, device), threadpool_limits(torch.get_num_threads()), printing_aside():
        model = WholeModel.fit(config, task.labels, task.train, seed, str(device))
        for part in ["validation"] * bool(len(task.validation.labels)) + task.tests:
            raw = model.raw(task.parts[part].texts)
            if part == "validation":
                model.tune(raw, task.validation)
            found[part] = _tested(model, trial, part, model.answers(raw), errors)
    validation, test = found.pop("validation", None), found.pop("test", None)
    return Outcome(
        validation=validation.scores if validation else {},
        test=test.scores if test else {},
        curves=[],
        epochs_run=0,
        pruned=False,
        labels_used=len(task.train.labels),
        predictions=test.predictions if test else None,
        h=None,
        weights=model.weights,
        answers=test.answers if test else None,
        unknown_answers=test.unknown if test else None,
        further=found,
        metric_errors=errors,
        validated=validation.predictions if validation else None,
    )


def _tested(model: WholeModel, trial: TrialSpec, part: str, answers: Answers, errors: list[str]) -> Tested:
    rows, others, target = (
        trial.task.parts[part],
        trial.task.parts.get(f"unknown_{part}"),
        model.config.target,
    )
    weights = None if rows.weights is None else rows.weights[None]
    scored = target.scored(rows.labels[None], answers.probabilities[None], weights, answers.prediction[None])
    pairs = plain_pairs(scored.nlls)
    predictions = Predictions(answers.probabilities, pairs[0].astype(np.float32), answers.prediction)
    scores = usual_scores(scored, scored.nlls, pairs)[0] | requested_scores(
        trial.metrics, target, rows, predictions, errors
    )
    if others is None or not len(others.labels):
        return Tested(scores, predictions, answers)
    unknown = model.answers(model.raw(others.texts))
    return Tested(
        scores | ood_auroc(answers, unknown, rows.weights, others.weights), predictions, answers, unknown
    )
