"""`export --format`: converts a saved model, and refuses the result unless it answers as `predict` does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import models
from data_prep.cleaning import PAIR_JOINER
from data_prep.errors import DataError
from models.errors import ModelError
from models.settings.whole import AnyConfig
from models.targets.number import UNITS
from search.errors import StudyError
from search.planning.rows import RowSource
from search.serving.inputs import Input, OnNote, max_characters, trained_reading
from search.serving.predicting import predictions

if TYPE_CHECKING:
    from models.converting.usage import Text

TOLERANCE = 1e-4
_NOVELTY_TOLERANCE = 1e-3
"""It may be a logit, which is tens of times as large as a probability and rounded as much more."""
_REAL_TEXTS = 48


@dataclass(frozen=True)
class Checked:
    """How a converted model compared with the original, on a CPU."""

    texts: int
    difference: float
    """The largest in a probability, or in a number as a share of the labels' standard deviation."""

    def __str__(self) -> str:
        return f"on {self.texts} texts, its answers are within {self.difference:.1e} of episweep's"


def real_texts(source: Callable[[], RowSource], on_note: OnNote) -> list[str]:
    """Some of the study's own. An export of kept weights does not need the data, so there may be none."""
    try:
        texts = source().dataset.train.texts
    except (DataError, StudyError) as error:
        on_note(f"The converted model is checked on built-in texts alone, and not on the study's: {error}")
        return []
    rows = np.random.default_rng(0).permutation(len(texts))[:_REAL_TEXTS]
    return list(texts.take(rows).to_pylist())


def convert(saved: Path, config: AnyConfig, to: Path, kind: str, texts: Sequence[str]) -> Checked:
    """Runs any code that the saved model holds. The caller removes `to` if this raises.

    `config` is the one that it was saved with, which still names the encoder that it came from.
    """
    from models.converting.conversion import Conversion

    predictor = models.load_model(saved, "cpu", trust_code=True)
    given: list[Text] = [text.partition(PAIR_JOINER)[::2] if config.is_paired else text for text in texts]
    try:
        conversion = Conversion(predictor, kind, to, max_characters(trained_reading(saved)))
        given += conversion.texts_to_check()
        wanted = _predicted(predictor, saved, given)
        # `predict` gives no answer for a text that is empty once cleaned.
        answered = np.flatnonzero(wanted[[*predictor.uncertainties, "prediction"][0]].is_valid().to_numpy())
        given, wanted = [given[at] for at in answered], wanted.take(answered)
        found = conversion.answers(given)
        difference = _compared(found, wanted, predictor, given)
    except ModelError as error:
        raise StudyError(f"cannot export as {kind}, so nothing was saved: {error}") from error

    checked = Checked(len(given), difference)
    conversion.finish(config, vars(checked), f"It was checked with these lines: {checked}.")
    return checked


def _predicted(predictor: "models.Predictor", saved: Path, texts: Sequence["Text"]) -> pa.Table:
    return predictions(predictor, Input(saved, texts, (), lambda _: None), ()).read_all()  # type: ignore[arg-type]


def _compared(
    found: dict[str, NDArray], table: pa.Table, predictor: "models.Predictor", texts: Sequence["Text"]
) -> float:
    """The largest difference in the first output, if all are near enough."""
    if predictor.config.target.has_classes:
        columns = [table[f"p_{name}"].to_numpy() for name in predictor.labels.names]
        wanted, unit = {"probabilities": np.stack(columns, 1)}, 1.0
    else:
        wanted, unit = (
            {"prediction": table["prediction"].to_numpy()},
            predictor.model.calibration[UNITS][1].item(),
        )
    first = next(iter(wanted))
    wanted |= {name: table[name].to_numpy() for name in predictor.uncertainties if name in found}
    for name, values in wanted.items():
        if found[name].shape != values.shape:
            raise ModelError(
                f"the converted model's {name} has the shape {found[name].shape}, not {values.shape}"
            )
        gaps = np.abs(found[name] - values).reshape(len(texts), -1).max(1) / unit
        allowed = _NOVELTY_TOLERANCE if name == "novelty" else TOLERANCE
        if not gaps.max() <= allowed:
            raise ModelError(
                f"the converted model differs from `predict` by {gaps.max():.1e} in {name}, where "
                f"{allowed:.0e} is allowed, on the text {texts[gaps.argmax()]!r:.80}"
            )
    return float(np.abs(found[first] - wanted[first]).max() / unit)
