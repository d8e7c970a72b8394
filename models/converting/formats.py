"""The formats of an export, and what each refuses by the settings alone. Imports without torch."""

import sys
from importlib.util import find_spec

from models.converting.stock import check_adds_prefix, check_has_stock_head
from models.converting.tokenizing import plan_tokenization
from models.errors import ModelError
from models.settings.config import Config
from models.settings.declaration import suggest
from models.settings.whole import AnyConfig

OWN, ONNX, TRANSFORMERS = FORMATS = ("episweep", "onnx", "transformers")
_ONNX_LIBRARIES = ("onnx", "onnxruntime")


def check_format(kind: str) -> None:
    """It is known, and its libraries are installed."""
    if kind not in FORMATS:
        raise ModelError(f"--format cannot be {kind!r}: {suggest(kind, FORMATS)}")
    if kind == ONNX and (missing := [name for name in _ONNX_LIBRARIES if find_spec(name) is None]):
        raise ModelError(
            f"--format onnx needs {' and '.join(missing)}: run `pip install {' '.join(missing)}`, "
            "or `pip install '.[onnx]'` in a clone of episweep"
        )


def check_convertible(config: AnyConfig, kind: str, classes: int) -> None:
    if kind == OWN:
        return
    if not isinstance(config, Config):
        raise ModelError(
            f"--format {kind} needs a head on an encoder, and {config.settings.method} is not one. Export "
            "it without --format, or choose another method with --where"
        )
    family = config.encoder.architecture.family
    if family == "longformer" or config.encoder.architecture.reads_padding:
        raise ModelError(
            f"--format {kind} cannot hold the architecture {family}, whose steps depend on each text's "
            "length. Export it without --format"
        )
    if kind == TRANSFORMERS:
        check_has_stock_head(config, classes)
        if config.settings.prefix:
            check_adds_prefix(plan_tokenization(config, cleans=False, max_characters=sys.maxsize))
