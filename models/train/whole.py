"""A whole model, which fits and predicts by itself. It never gets the labels of test rows."""

import random
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import safetensors.numpy
import scipy  # Its submodules load on first use, so a head's first trial does not wait for them.
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from models.errors import DivergedError, ModelError
from models.head import Output
from models.settings.keywords import arguments, keywords
from models.settings.whole import FILES, WholeConfig
from models.streams import seed_torch
from models.targets.one import OneClass
from models.train.model import Model
from models.types import PAIR_JOINER, Labels, Rows, Task
from models.user_code.importing import importable, printing_aside

Probabilities = NDArray[np.float64]
_IS_SEEN = "is_seen"


class _Answered(nn.Module):
    """Stands where a head would. A whole model shows no vectors, so its probabilities stand in for `h`."""

    def __init__(self, config: WholeConfig, labels: Labels) -> None:
        super().__init__()
        self.context = SimpleNamespace(classes=len(labels.names), target=config.target)

    def forward(self, x: Tensor) -> Output:
        return Output(x[:, 0], self.context.target.probabilities(x[:, 0], 1).float())


class WholeModel(Model):
    """Its features are the logits of its answers, so it is calibrated and scored as a head is."""

    config: WholeConfig

    def __init__(self, config: WholeConfig, labels: Labels, model: Any) -> None:
        super().__init__(config, labels, torch.device("cpu"))
        self.head, self._model, self._name = _Answered(config, labels), model, config.method.name
        self._is_seen = np.ones(len(labels.names), bool)
        """With several labels to a row: whether any training row had the label."""

    @classmethod
    def build(cls, config: WholeConfig, labels: Labels, seed: int, device: torch.device) -> Self:
        if config.llm:
            return cls(config, labels, config.model(config, labels, str(device)))
        given = arguments(config.model, config.method, config.given, seed % 2**32, device_for(config, device))
        return cls(config, labels, config.model(**given | local_encoder(config)))

    def fit(self, task: Task, report: Callable[..., None]) -> None:
        if self.config.target.has_several:
            self._is_seen[:] = task.train.labels.any(0) | (not len(task.train.labels))
        further = {
            "validation": self._labelled(task.validation),
            "report": report,
            "classes": [*self.labels.names],
        }
        self._model.fit(
            *self._labelled(task.train), **{name: further[name] for name in self.config.method.asks}
        )

    @property
    def can_answer(self) -> bool:
        """In the middle of its `fit`."""
        return not isinstance(self.target, OneClass) or hasattr(self._model, "classes_")

    @classmethod
    def load(
        cls, config: WholeConfig, labels: Labels, files: Path, calibration: Mapping[str, Tensor], device: str
    ) -> Self:
        config.check_can_be_saved()
        where = {"device": device} if "device" in keywords(config.model.load) else {}
        built_from = (config, labels) if config.llm else ()
        try:
            with importable(config.source) if config.source else nullcontext(), printing_aside():
                model = config.model.load(files, *built_from, **where)
        # A user's `load` may raise anything.
        except Exception as error:
            raise ModelError(f"{config.method.name}.load failed: {type(error).__name__}: {error}") from error
        if not hasattr(model, "predict_proba" if config.target.has_classes else "predict"):
            raise ModelError(f"{config.method.name}.load must be a classmethod that returns the model")
        loaded = cls(config, labels, model)
        loaded.calibration |= calibration
        loaded._is_seen = np.asarray(loaded.calibration.pop(_IS_SEEN, loaded._is_seen))
        return loaded

    def weights(self) -> bytes:
        self.config.check_can_be_saved()
        source = self.config.source
        with tempfile.TemporaryDirectory() as folder, importable(source) if source else nullcontext():
            with printing_aside():
                self._model.save(Path(folder))
            files = {FILES + name: content for name, content in files_in(Path(folder)).items()}
        files |= {_IS_SEEN: self._is_seen} if not self._is_seen.all() else {}
        return safetensors.numpy.save(files | {name: own.numpy() for name, own in self.calibration.items()})

    def inputs(self, rows: Rows, *, borrows: bool = False) -> Tensor:
        if not self.target.has_classes:
            return torch.from_numpy(self._numbers(rows.texts))[:, None, None]
        return torch.from_numpy(self.config.target.logits_of(self._probabilities(rows.texts)))[:, None]

    def _labelled(self, rows: Rows) -> tuple[list[Any], NDArray[Any]]:
        are_names = isinstance(self.target, OneClass)
        labels = np.array(self.labels.names)[rows.labels] if are_names else rows.labels.copy()
        return self._texts(rows.texts), labels

    def _texts(self, texts: Sequence[str]) -> list[Any]:
        return [text.partition(PAIR_JOINER)[::2] for text in texts] if self.config.is_paired else list(texts)

    def _numbers(self, texts: Sequence[str]) -> NDArray[np.float64]:
        with printing_aside():
            found = self._model.predict(self._texts(texts)) if len(texts) else []
        try:
            found = _as_array(found).reshape(len(texts)).copy()
        except (TypeError, ValueError) as error:
            raise ModelError(f"{self._name}.predict must give one number for each text: {error}") from error
        if not np.isfinite(found).all():
            raise DivergedError(f"{self._name}.predict gave numbers that are not finite")
        return found

    def _probabilities(self, texts: Sequence[str]) -> Probabilities:
        """[texts, classes], as the model gives them."""
        if not len(texts):
            return np.empty((0, len(self.labels.names)))
        has_several = self.config.target.has_several
        if has_several and len(texts) == len(self.labels.names):
            # Or the axis of texts could not be told from that of labels.
            return self._probabilities([*texts, texts[0]])[:-1]
        with printing_aside():
            found = self._model.predict_proba(self._texts(texts))
        try:
            found = self._of_yes(found, len(texts)) if has_several else _as_array(found)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{self._name}.predict_proba gave no numbers of one shape: {error}") from error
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

    def _of_yes(self, found: Any, rows: int) -> Probabilities:
        """scikit-learn gives [rows, 2] for each label, of no and yes, and SetFit [rows, labels, 2].

        A label that never varied in training has one column, which is that of no if no row had it.
        """
        if isinstance(found, list | tuple) and len(found) == len(self._is_seen):
            parts = zip(map(_as_array, found), self._is_seen, strict=True)
            found = [
                np.c_[1 - own * seen, own * seen] if own.shape == (rows, 1) else own for own, seen in parts
            ]
        array = _as_array(found)
        if array.ndim != 3 or array.shape[2] > 2:
            return array
        return array[..., -1] if len(array) == rows else array[..., -1].T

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


def _as_array(found: Any) -> Probabilities:
    if torch.is_tensor(found):
        found = found.detach().cpu().double()
    return np.asarray(found.toarray() if scipy.sparse.issparse(found) else found, float)


def _sum_to_one(probabilities: Probabilities) -> bool:
    return bool(np.allclose(probabilities.sum(1), 1, rtol=0, atol=0.01))


def device_for(config: WholeConfig, device: torch.device) -> str:
    return str(device) if config.method.uses_gpu else "cpu"


def local_encoder(config: WholeConfig) -> dict[str, str]:
    return {"encoder": str(config.encoders[0].locate())} if config.encoders else {}


def files_in(folder: Path) -> dict[str, NDArray[np.uint8]]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): np.fromfile(path, np.uint8) for path in paths}


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()


@contextmanager
def as_in_a_script(config: WholeConfig, seed: int, device: torch.device) -> Iterator[None]:
    """Seeds Python, NumPy and torch. The caller gets back the random numbers of the first two."""
    config.model  # noqa: B018 (its libraries must be loaded before their threads can be limited)
    python, numpy, seed = random.getstate(), np.random.get_state(), seed % 2**32
    try:
        random.seed(seed)
        np.random.seed(seed)
        for each in {torch.device("cpu"), device}:
            seed_torch(each, seed)
        with _thread_pools(len(sys.modules)).limit(limits=torch.get_num_threads()), printing_aside():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
