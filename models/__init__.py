"""Encoders, prompts, heads, losses, training, metrics and saved models.

Names load on first use, so that checking a study never imports torch.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from models.errors import DivergedError, ModelError
from models.metrics.declared import METRICS, SCORES, Metric

if TYPE_CHECKING:
    from models.encoders.description import Encoder, fetch
    from models.encoders.encoding import encode
    from models.encoders.recipe import FeatureRecipe
    from models.head import Context, Head, Output, Sample
    from models.pinning import as_first_read
    from models.saved.folder import save_model
    from models.saved.predictor import Predictor, load_model
    from models.settings.config import Config
    from models.settings.declaration import Setting, when
    from models.settings.methods import METHODS
    from models.settings.resolution import check_setting, reads, resolve, revise, setting_names
    from models.train.acquisition import ACQUISITIONS, acquisition_scores
    from models.train.running import run_trial, run_trials
    from models.types import Hooks, Labels, Outcome, Predictions, Rows, Task, TrialSpec, pair

_HOMES = {
    "encoders.description": ("Encoder", "fetch"),
    "encoders.encoding": ("encode",),
    "encoders.recipe": ("FeatureRecipe",),
    "settings.methods": ("METHODS",),
    "head": ("Context", "Head", "Output", "Sample"),
    "pinning": ("as_first_read",),
    "saved.folder": ("save_model",),
    "saved.predictor": ("Predictor", "load_model"),
    "settings.config": ("Config",),
    "settings.declaration": ("Setting", "when"),
    "settings.resolution": ("check_setting", "reads", "resolve", "revise", "setting_names"),
    "train.acquisition": ("ACQUISITIONS", "acquisition_scores"),
    "train.running": ("run_trial", "run_trials"),
    "types": ("Hooks", "Labels", "Outcome", "Predictions", "Rows", "Task", "TrialSpec", "pair"),
}

__all__ = [
    "Context", "DivergedError", "Head", "ModelError", "Output", "Predictor", "Sample", "Setting",
    "load_model", "when",
]  # fmt: skip
"""Those that the manual shows. The others are for `search`."""


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"models.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'models' has no attribute {name!r}")
